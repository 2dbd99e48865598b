/* A task: one operation, as the engine sees it, whether it was enqueued or called.
 *
 * The program's thread prepares a task. The engine starts it when the stream gets there, and moves
 * its host side along. A task cannot touch device memory by itself: it gets that done when a gate
 * serves it. The engine's lock guards a started task. */
#ifndef MS_ENGINE_TASK_H
#define MS_ENGINE_TASK_H

#include <mpi.h>

#include "comm/comm.h"
#include "device/copier.h"
#include "transport/transport.h"
#include "util/error.h"
#include "util/worker.h"

struct ms_gate;
struct ms_task;

/* What stands between a task and the goal of the gate that serves it, once the copies that it has
 * queued are done. */
enum ms_need {
    MS_NEED_MATCH = 1,  /* a call that a peer's program has yet to make */
    MS_NEED_ANSWER = 2, /* a reply that a peer's engine gives soon; copies may follow */
    MS_NEED_COPIES = 4, /* copies that it cannot queue yet */
    MS_NEED_PEER = 8,   /* something else, but no more copies */
    MS_NEED_HASTE = 16  /* not an obstacle: a peer waits for the copies that are queued */
};

/* What a stream should hold ready for a task. Too little costs time, never correctness; but only a
 * task that asks for a start launch is served before its wait. */
struct ms_estimate {
    unsigned start_launches, wait_launches; /* launches of the copy kernel */
    unsigned blocks;
    size_t bytes;  /* that they move */
    bool outlasts; /* it may end well after its last copy */
    bool reduces;
    bool instant; /* it is complete, as far as the program can tell, once started */
    bool vacuous; /* it does nothing, so it can start before the stream gets there */
    bool follows; /* in a group, a task that needs a start launch, which it must not overtake */
};

struct ms_task_ops {
    const struct ms_kernel_route *route; /* may be NULL */
    /* On the program's thread, before each start: fills the estimate. With no place, the caller
     * will serve the task. */
    int (*prepare)(struct ms_task *task, const struct ms_place *place);
    /* Then, on any thread: adds the copies that must be made before the start. May be NULL. */
    int (*pack)(struct ms_task *task, struct ms_copier *early);
    void (*start)(struct ms_task *task);
    unsigned (*serve)(struct ms_task *task, struct ms_gate *gate);
    /* Called while the task is watched. True if polling it moves data. */
    bool (*poll)(struct ms_task *task);
    void (*cancel)(struct ms_task *task); /* may be NULL */
    /* An idle clone, for a persistent request whose task is still in use. */
    int (*clone)(struct ms_task *task, struct ms_task **clone);
    /* Says what it waits for. */
    void (*describe)(const struct ms_task *task, char *text, size_t room);
    /* What it accepts, if it is a receive that is not posted; or NULL. May be NULL. */
    const struct ms_pattern *(*expects)(const struct ms_task *task);
    /* Whether it is a receive whose data is on its way, so that its send may be over. May be NULL.
     */
    bool (*is_arriving)(const struct ms_task *task);
    void (*destroy)(struct ms_task *task);
};

enum ms_task_state {
    MS_TASK_IDLE,
    MS_TASK_ACTIVE,
    MS_TASK_DONE
};

struct ms_task {
    const struct ms_task_ops *ops;
    atomic_int refs;
    _Atomic enum ms_task_state state;
    struct ms_comm *comm;     /* holds a reference */
    const char *name;         /* of the call */
    struct ms_device *device; /* of its buffers, if any is in device memory */
    struct ms_estimate estimate;
    struct ms_reservation *reservations;
    size_t reservation_count, reservation_room;

    struct ms_gate *server;
    struct ms_task *parent; /* is polled when this one completes */
    struct ms_link watch_link, deferred_link;
    uint64_t deferred_at; /* or 0 */
    struct ms_job job;
    void (*offloaded)(struct ms_task *task); /* what the job is doing, or NULL */
    uint64_t range;                          /* for NVTX */
    bool watched;
    bool blocks;           /* it is a legacy call's, whose thread waits for it */
    bool queued, captured; /* it counts in that field of its communicator */
    bool lingers;          /* MPI_Finalize waits for it, should its request be freed */
    /* How the latest start was enqueued. These are not the engine's to change. */
    atomic_bool attempted; /* a wait may look while another thread makes a deferred start */
    bool is_suspended, is_cancelling;
    uint32_t grouped_at; /* among the starts of an open group that has no wait for it, from 1 */

    struct ms_error error;
    int source, tag;
    size_t bytes;
    bool cancelled, cancel_at_start;
    bool is_forsaken; /* it is cancelled because the library ends */
};

void ms_task_init(struct ms_task *task, const struct ms_task_ops *ops, struct ms_comm *comm,
                  const char *name);
void ms_task_release(struct ms_task *task);

/* Notes a buffer of the task's, when the task is made. */
int ms_task_own(struct ms_task *task, const struct ms_buffer *buffer);

int ms_task_prepare(struct ms_task *task, const struct ms_place *place);

/* After a failure between that and the start. Later attempts would count on the task. */
static inline void ms_task_fail_to_start(const struct ms_task *task)
{
    task->comm->shuns_kernels = true;
}

static inline void ms_task_set_attempted(struct ms_task *task, bool attempted)
{
    atomic_store_explicit(&task->attempted, attempted, memory_order_relaxed);
}

static inline int ms_task_pack(struct ms_task *task, struct ms_copier *early)
{
    return task->ops->pack ? task->ops->pack(task, early) : MPI_SUCCESS;
}

/* For prepare: has a block wait in the pool until the reservations are withdrawn. Failing to is no
 * error, since there is always a slower way, and gives false. */
bool ms_task_reserve(struct ms_task *task, struct ms_pool *pool, size_t bytes);
void ms_task_unreserve(struct ms_task *task);

/* With the engine's lock. */
void ms_task_start(struct ms_task *task);
void ms_task_complete(struct ms_task *task); /* may destroy it */
void ms_task_finish(struct ms_task *task);   /* in place of both: an attempt has done it */

/* With the engine's lock: has work run without it, since that may block, take long or call the
 * program. Until it returns, task->offloaded is set and what it uses must be left alone. Then the
 * task is watched. */
void ms_task_offload(struct ms_task *task, void (*work)(struct ms_task *task));

/* Of a task whose result is settled. Leaves MPI_ERROR alone, and takes MPI_STATUS_IGNORE. */
void ms_task_status(const struct ms_task *task, MPI_Status *status);
void ms_status_set(MPI_Status *status, int source, int tag, size_t bytes, bool cancelled);

static inline bool ms_task_is_done(const struct ms_task *task)
{
    return atomic_load_explicit(&task->state, memory_order_acquire) == MS_TASK_DONE;
}

#endif
