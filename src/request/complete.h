/* The Wait and Test family, and Start, over arrays that mix our requests with the MPI's. */
#ifndef MS_REQUEST_COMPLETE_H
#define MS_REQUEST_COMPLETE_H

#include "request/request.h"

enum ms_completion_kind {
    MS_ONE,
    MS_ALL,
    MS_ANY,
    MS_SOME
};

/* A call of the family. It sets the outputs that it has. */
struct ms_completion {
    enum ms_completion_kind kind;
    bool waits;
    bool keeps; /* MPI_Request_get_status and its kin leave the requests alone */
    int count;
    MPI_Request *handles;
    int *flag, *index, *outcount, *indices;
    MPI_Status *statuses; /* one for MS_ONE and MS_ANY */
};

bool ms_complete_search(int count, const MPI_Request *handles);

static inline bool ms_complete_has_ours(int count, const MPI_Request *handles)
{
    return atomic_load_explicit(&ms_requests.count, memory_order_relaxed) &&
           ms_complete_search(count, handles);
}

static inline bool ms_complete_has_many_statuses(const struct ms_completion *call)
{
    return call->kind == MS_ALL || call->kind == MS_SOME;
}

/* Names the argument that is NULL but may not be, if there is one. */
const char *ms_complete_lacks(const struct ms_completion *call);

/* These raise their own errors. */
int ms_complete(const struct ms_completion *call);
int ms_complete_on_stream(int count, MPI_Request *handles, MPI_Status *statuses);
int ms_start(int count, MPI_Request *handles, bool enqueue);

#endif
