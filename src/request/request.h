/* Our requests. The program holds them by handles that mix with the MPI's own.
 *
 * A request's table of operations says what it has: tasks, which the engine runs; an operation of
 * the MPI's, whose device buffers we stage; operations of the bypass; a deferred collective; or a
 * match for life, whose rounds kernels run. */
#ifndef MS_REQUEST_REQUEST_H
#define MS_REQUEST_REQUEST_H

#include "call/call.h"
#include "comm/comm.h"
#include "engine/engine.h"
#include "engine/stream_group.h"

enum {
    MS_EARLIER_ROUNDS = 8
};

struct ms_request;

struct ms_round {
    enum ms_wait_mode mode;
    enum ms_activity activity;
    bool has_tested_mpi;
    struct ms_task **tasks; /* those that it has served. There is room for two of each request */
    size_t task_count;
};

/* What a request that the program has freed has yet to do. */
enum ms_remainder {
    MS_REMAINS_NOTHING,
    MS_REMAINS_SENDING,
    MS_REMAINS_HOST_RECEIVE, /* which the MPI completes by itself, unless it gets a placeholder */
    MS_REMAINS_RECEIVE,
    MS_REMAINS_SENDING_TASK, /* these two are the engine's */
    MS_REMAINS_TASK,
    MS_REMAINDERS
};

/* The functions that take an array pass over NULL, and over requests with another table. */
struct ms_request_ops {
    int (*start)(struct ms_request *const *requests, size_t count);
    int (*progress)(struct ms_request *const *requests, size_t count, struct ms_round *round);
    bool (*is_done)(const struct ms_request *request);
    /* Sets *is_ours for a failure that we have described. The MPI has raised its own. */
    int (*result)(struct ms_request *request, MPI_Status *status, bool *is_ours);
    int (*cancel)(struct ms_request *request);
    /* For an active request that the program frees. */
    enum ms_remainder (*let_go)(struct ms_request *request);
    /* At MPI_Finalize, for a freed receive that no peer will match: has it be done soon. */
    void (*abandon)(struct ms_request *request);
    void (*release)(struct ms_request *request);
};

struct ms_request {
    const struct ms_request_ops *ops;
    MPI_Request handle;
    struct ms_comm *comm;     /* NULL on a plain communicator */
    struct ms_stream *stream; /* comm keeps it alive */
    MPI_Comm reports_to;
    bool persistent, buffered, active;
    bool is_message;     /* and not a partitioned one */
    bool borrows_handle; /* of a persistent request of the MPI's, for one round */
    uint64_t capture;    /* that it was started in, or 0 */
    uint64_t group;      /* the latest that has waited for it, or 0 */
    struct ms_task *tasks[2];
    size_t count;
    struct ms_task *earlier[MS_EARLIER_ROUNDS]; /* of a persistent request, which has one task */
    unsigned rounds;
    struct ms_staged *staged; /* also beside a task, when that was started on a stream */
    struct ms_bypass_op *sides[2];
    struct ms_deferred *deferred;
    struct ms_matched *matched; /* with any table, once MPIX_Matchall has had it */
    struct ms_task *whole; /* for that: of a partitioned one, a transfer of all partitions... */
    uint64_t number;       /* ...and its place among the process's, from 1 */
    struct ms_link link;   /* among the spare or the freed ones */
    atomic_bool is_stale;  /* it is one of those */
};

/* It has the stale ones too, since the program may have kept a copy of a handle. */
extern struct ms_map ms_requests;

static inline struct ms_request *ms_request_find(MPI_Request handle)
{
    struct ms_request *request = ms_map_get(&ms_requests, MS_KEY(handle));

    return request && !atomic_load_explicit(&request->is_stale, memory_order_relaxed) ? request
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

int ms_request_check_array(int count, const MPI_Request *handles);

/* An inactive request with nothing in it. */
int ms_request_create(const struct ms_request_ops *ops, const struct ms_call *call,
                      struct ms_comm *comm, struct ms_request **request);

/* Likewise, under a handle of the MPI's. */
int ms_request_borrow(const struct ms_request_ops *ops, MPI_Request handle,
                      struct ms_request **request);

/* An active one that has no handle. */
int ms_request_create_internal(const struct ms_request_ops *ops, struct ms_request **request);

/* Gives a request that has nothing in it all that another has, and destroys that one. */
void ms_request_move(struct ms_request *to, struct ms_request *from);

/* Takes an active request too: its operation goes on. */
void ms_request_free(struct ms_request *request);

/* For one that has nothing left to do. */
void ms_request_destroy(struct ms_request *request);

/* Starts inactive requests, whose streams have been synchronized. */
int ms_request_start(struct ms_request *const *requests, size_t count);

/* Moves active requests along. It passes over NULL. */
int ms_request_progress(struct ms_request *const *requests, size_t count, struct ms_round *round);

/* Ends an active request's round: a persistent one becomes inactive, and any other is destroyed and
 * its handle nulled. */
void ms_request_retire(struct ms_request *request, MPI_Request *handle);

/* For the host's waits, tests and cancellations: fails if an open group has yet to start it. */
static inline int ms_request_check_enqueued(const struct ms_request *request)
{
    return request->count && request->tasks[0]->grouped_at
               ? ms_stream_group_check_task(request->tasks[0], NULL)
               : MPI_SUCCESS;
}

static inline int ms_request_cancel(struct ms_request *request)
{
    int err = ms_request_check_enqueued(request);

    return err || !request->active ? err : request->ops->cancel(request);
}

/* The communicator whose handler gets the request's errors. Takes NULL. */
MPI_Comm ms_request_comm(const struct ms_request *request);

void ms_request_close_all(void);

#endif
