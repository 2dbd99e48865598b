/* Our requests. The program holds them by handles that the MPI made, so they mix with its own.
 *
 * A request has tasks, which the engine runs; or an operation of the MPI's, whose device buffers we
 * stage; or both, when that operation was started on a stream; or passages. */
#ifndef MS_REQUEST_REQUEST_H
#define MS_REQUEST_REQUEST_H

#include "call/call.h"
#include "comm/comm.h"
#include "engine/engine.h"

enum {
    MS_EARLIER_ROUNDS = 8
};

struct ms_request {
    MPI_Request handle;
    struct ms_comm *comm;     /* NULL on a plain communicator */
    struct ms_stream *stream; /* comm keeps it alive */
    MPI_Comm reports_to;
    bool persistent, buffered, active;
    uint64_t capture; /* that it was started in, or 0 */
    struct ms_task *tasks[2];
    size_t count;
    struct ms_task *earlier[MS_EARLIER_ROUNDS]; /* of a persistent request, which has one task */
    unsigned rounds;
    struct ms_staged *staged;
    struct ms_passage *passages[2];
    struct ms_request *next_spare;
    atomic_bool is_spare;
};

/* It has the spare ones too, since the program may have kept a copy of a handle. */
extern struct ms_map ms_requests;

static inline struct ms_request *ms_request_find(MPI_Request handle)
{
    struct ms_request *request = ms_map_get(&ms_requests, MS_KEY(handle));

    return request && !atomic_load_explicit(&request->is_spare, memory_order_relaxed) ? request
                                                                                      : NULL;
}

/* For a handle that ms_request_find() does not know: fails if it was ours. */
static inline int ms_request_check_foreign(MPI_Request handle)
{
    return ms_map_get(&ms_requests, MS_KEY(handle))
               ? ms_fail(MPI_ERR_REQUEST,
                         "the request has been completed or freed already; this is a "
                         "stale copy of its handle")
               : MPI_SUCCESS;
}

/* An inactive request with nothing in it. */
int ms_request_create(const struct ms_call *call, struct ms_comm *comm,
                      struct ms_request **request);

/* Takes an active request too: its operation goes on. */
void ms_request_destroy(struct ms_request *request);

/* Starts inactive requests, whose streams have been synchronized. */
int ms_request_start(struct ms_request *const *requests, size_t count);

/* Starts inactive requests of one stream, which is at place. */
int ms_request_start_on(struct ms_request *const *requests, size_t count,
                        const struct ms_place *place);

/* Ends an active request's round: a persistent one becomes inactive, and any other is destroyed and
 * its handle nulled. */
void ms_request_retire(struct ms_request *request, MPI_Request *handle);

int ms_request_cancel(struct ms_request *request);

/* The communicator whose handler gets the request's errors. Takes NULL. */
MPI_Comm ms_request_comm(const struct ms_request *request);

void ms_request_close_all(void);

#endif
