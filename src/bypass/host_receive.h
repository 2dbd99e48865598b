/* Receives into host memory. The MPI gets them as they are, and the program keeps the MPI's
 * requests, so they cost little more than without us. We only watch for placeholders, since a
 * neighbour may have sent device data. The generated wrappers call these around the MPI's function.
 */
#ifndef MS_BYPASS_HOST_RECEIVE_H
#define MS_BYPASS_HOST_RECEIVE_H

#include "bypass/unexpected.h"

/* One call. The wrapper fills it up to the tag. */
struct ms_host_receive {
    const char *name;
    enum ms_timing timing;
    bool sends; /* too */
    struct ms_elements buffer;
    MPI_Datatype type; /* that the MPI is to get */
    int source, tag;

    struct ms_comm *comm; /* NULL if no neighbour's message can match */
    struct ms_blocking_receive blocking;
};

bool ms_host_receive_begin_in(struct ms_host_receive *receive, struct ms_comm *comm);

/* False if the call needs operations of the bypass. Otherwise one of the next two has to follow. */
static inline bool ms_host_receive_begin(struct ms_host_receive *receive, struct ms_comm *comm)
{
    return !ms_bypass_may_hear(comm, receive->source) || ms_host_receive_begin_in(receive, comm);
}

int ms_host_receive_finish_blocking(struct ms_host_receive *receive, MPI_Status *status, int code);

/* After a blocking receive that has returned code. status is not MPI_STATUS_IGNORE. */
static inline int ms_host_receive_end_blocking(struct ms_host_receive *receive, MPI_Status *status,
                                               int code)
{
    if (!receive->comm || (!receive->blocking.is_listed && !ms_rts_is_expected()))
        return code;
    return ms_host_receive_finish_blocking(receive, status, code);
}

/* After a nonblocking or a persistent one. */
int ms_host_receive_end_request(const struct ms_host_receive *receive, const MPI_Request *request,
                                int code);

extern atomic_size_t ms_host_receive_count;

static inline bool ms_host_receive_has_requests(void)
{
    return atomic_load_explicit(&ms_host_receive_count, memory_order_relaxed);
}

/* The rest needs the lock of the bypass. */

/* The operation of a request, or NULL. */
struct ms_bypass_op *ms_host_receive_find(MPI_Request request);

/* For a persistent one that the MPI has started. */
void ms_host_receive_start(struct ms_bypass_op *receive);

/* Likewise, if the unexpected queue has its message: starts a copy that is not watched. */
int ms_host_receive_start_unexpected(const struct ms_bypass_op *receive,
                                     struct ms_bypass_op **copy);

/* For one that is done, once the MPI has ended its request's round. */
void ms_host_receive_retire(struct ms_bypass_op *receive);

/* For one whose request the program frees. The caller gets the operation, and that the request. */
void ms_host_receive_release(struct ms_bypass_op *receive);

void ms_host_receive_close(void);

#endif
