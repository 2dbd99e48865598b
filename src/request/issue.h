/* The one way from a call's tasks to their running: at once or on the stream, blocking, nonblocking
 * or persistent. */
#ifndef MS_REQUEST_ISSUE_H
#define MS_REQUEST_ISSUE_H

#include "call/call.h"
#include "comm/comm.h"

struct ms_issue {
    struct ms_comm *comm;
    struct ms_stream *stream;
    struct ms_place place;    /* of an enqueue call */
    struct ms_task *tasks[2]; /* the first gives the status */
    size_t count;
};

/* Finds an enqueue call's place, or synchronizes the stream at index for a legacy call. */
int ms_issue_begin(struct ms_issue *issue, const struct ms_call *call, struct ms_comm *comm,
                   int index);

/* Issues the tasks, unless err is a failure, and gives up the references to them. */
int ms_issue_end(struct ms_issue *issue, const struct ms_call *call, int err);

/* Of tasks that are done: fills the status from the first, and gives the first error. */
int ms_issue_result(struct ms_task *const *tasks, size_t count, MPI_Status *status);

#endif
