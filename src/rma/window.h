/* Windows: what the library keeps beside the program's handle.
 *
 * A direct window uses our protocol, and its handle serves only for attributes and the error
 * handler. Any other is the MPI's own, and has a record only if it has a stream, exposes device
 * memory, or has been used with a device buffer. */
#ifndef MS_RMA_WINDOW_H
#define MS_RMA_WINDOW_H

#include <pthread.h>

#include "call/call.h"
#include "comm/comm.h"
#include "engine/engine.h"

struct ms_win {
    struct ms_comm comm; /* private, for the stream. Its last reference frees the record. */
    MPI_Win handle;

    /* This rank's memory, as the program knows it. */
    void *base;
    MPI_Aint size;
    int disp_unit, flavor, model;
    struct ms_buffer memory;
    bool owns_memory;
    atomic_bool reachable;              /* by a GPU */
    _Atomic(struct ms_device *) device; /* on which a synchronization may have to copy */

    pthread_mutex_t lock; /* for the epochs, the mirror and the outstanding operations */
    struct ms_rma *rma;   /* of a direct window */

    /* Of the MPI's own. */
    struct ms_mirror *mirror;
    struct ms_list outstanding;
    _Atomic uint64_t ops_staged;
};

extern struct ms_map ms_wins;

static inline struct ms_win *ms_win_find(MPI_Win handle)
{
    return ms_map_get(&ms_wins, MS_KEY(handle));
}

static inline struct ms_win *ms_win_of(const struct ms_task *task)
{
    return MS_CONTAINER(task->comm, struct ms_win, comm);
}

static inline bool ms_win_has_enqueued(const struct ms_win *win)
{
    return win->comm.queued || win->comm.captured;
}

/* The same, once the engine has caught up with the stream. Without the engine's lock. */
bool ms_win_is_busy(const struct ms_win *win);

/* A record with the stream of parent, which may be NULL. It has no handle yet. */
int ms_win_new(const struct ms_comm *parent, struct ms_win **win);

int ms_win_list(struct ms_win *win, MPI_Win handle);

/* The record of a handle, made if it has none. */
int ms_win_find_or_add(MPI_Win handle, struct ms_win **win);

/* Gives back all that a window which is not listed holds. Tasks may keep the bare record. */
void ms_win_close(struct ms_win *win);

/* For a task's start: fails and completes it if its window is gone. */
bool ms_win_task_is_stale(struct ms_task *task);

/* For MPI_Finalize, of the windows that the program has not freed. */
void ms_win_close_all(void);

/* Whether an operation sends its origin buffer. */
static inline bool ms_rma_writes(const struct ms_call *call)
{
    return call->verb != MS_GET && (!ms_verb_has(call->verb, MS_FETCHES) || call->op != MPI_NO_OP);
}

/* Makes a request that is complete already. */
int ms_rma_complete_request(MPI_Request *request);

#endif
