/* A collective on a full stream communicator, as a task. Blocking, nonblocking, persistent and
 * enqueued calls all run the same schedules. */
#ifndef MS_COLL_COLLECTIVE_H
#define MS_COLL_COLLECTIVE_H

#include "call/parts.h"
#include "coll/reducer.h"
#include "coll/schedule.h"
#include "comm/comm.h"
#include "engine/user_op.h"
#include "transport/export.h"

/* A part of the call, opened. */
struct ms_end {
    struct ms_buffer buffer;
    struct ms_rkey rkey;
    struct ms_exported *exported; /* if its life is declared */
    char *at;                     /* as the program gave it */
    int peer, edge;
    bool early;      /* it is packed before the start... */
    size_t early_at; /* ...to this place */
};

/* What does not change from one start to the next. */
struct ms_plan {
    atomic_int refs;
    const struct ms_choice *choice;
    enum ms_verb verb;
    bool blocking, in_place, persistent;
    int root, tag;
    size_t send_count, receive_count;
    struct ms_end *sends, *receives;
    size_t early_bytes;

    size_t bytes; /* of a broadcast, or of the input of a reduction */

    /* A long collective is cut into segments, whose copies and messages overlap. So many are under
     * way at once, and a schedule that is through with one goes on to another. */
    int segments;
    size_t segment_bytes;
    size_t length; /* that is cut: the bytes, or in a swap those of the longest block */
    bool is_swap;  /* a blocking all-to-all in place */

    struct ms_reducer reducer;
    int owners;              /* the ranks of each node that take a share */
    struct ms_range *blocks; /* in a reduce-scatter: each rank's part of the input */
    struct ms_end ends[];
};

struct ms_collective {
    struct ms_task task;
    struct ms_plan *plan;
    struct ms_block *early;
    unsigned number;               /* of those that the communicator has issued */
    size_t moved, relayed;         /* bytes that its attempt sends, for the summary */
    struct ms_schedule *offloaded; /* the segment that the task's offloaded work is for */
    struct ms_user_op user_op;
    struct ms_schedule segments[];
};

static inline struct ms_collective *ms_collective_of(const struct ms_task *task)
{
    return MS_CONTAINER(task, struct ms_collective, task);
}

extern const struct ms_kernel_route ms_collective_route;

static inline enum ms_sequence ms_plan_sequence(const struct ms_plan *plan)
{
    return plan->persistent ? MS_SEQUENCE_PERSISTENT : MS_SEQUENCE_ORDERED;
}

/* Whether two ends in a row are the same bytes, as the sends of an allgather are. */
static inline bool ms_end_repeats(const struct ms_end *end, const struct ms_end *first)
{
    return end > first && end[-1].buffer.view.at == end->buffer.view.at &&
           end[-1].buffer.view.layout == end->buffer.view.layout &&
           end[-1].buffer.bytes == end->buffer.bytes;
}

/* Where a schedule reads a send. */
struct ms_view ms_collective_source(const struct ms_task *task, const struct ms_end *end);

/* The rkey of an end, from so many bytes on; or NULL. It lasts as long as the schedule. */
const struct ms_rkey *ms_collective_rkey(struct ms_schedule *schedule, const struct ms_end *end,
                                         size_t first);

/* Estimates copies of the buffers to and from the host, a launch for each segment. */
void ms_collective_estimate_staging(struct ms_collective *collective);

/* The task for a call. place is NULL for a legacy one. */
int ms_collective_make(const struct ms_call *call, struct ms_comm *comm,
                       const struct ms_place *place, struct ms_task **task);

/* The caller releases the plan, which may be NULL, also after a failure. */
int ms_plan_create(const struct ms_call *call, const struct ms_parts *parts, struct ms_comm *comm,
                   const struct ms_place *place, struct ms_plan **plan);
void ms_plan_refresh(struct ms_plan *plan, bool for_good); /* see ms_buffer_refresh() */
void ms_plan_release(struct ms_plan *plan);

/* Whether kernels on the device can do collectives of a full communicator among themselves. */
bool ms_collective_may_attempt(const struct ms_comm *comm, const struct ms_device *device);

/* Of a reduction: whether kernels can reduce its buffers as they lie. */
static inline bool ms_plan_is_dense(const struct ms_plan *plan)
{
    bool can = ms_reducer_is_dense(&plan->reducer);

    for (const struct ms_end *end = plan->ends; end < plan->receives + plan->receive_count; end++)
        can = can && !end->buffer.view.layout && (uintptr_t)end->at % plan->reducer.alignment == 0;
    return can;
}

#endif
