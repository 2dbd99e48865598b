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
    atomic_int refs;
    MPI_Win handle;
    struct ms_comm *comm; /* private: the stream, and what tasks report to */
    struct ms_link link;
    atomic_bool freed;
    atomic_int queued, captured; /* tasks that the stream is not past, and those in graphs */

    /* This rank's memory, as the program knows it. */
    void *base;
    MPI_Aint size;
    int disp_unit, flavor, model;
    struct ms_buffer memory;
    bool owns_memory;
    atomic_bool reachable;              /* by a GPU */
    _Atomic(struct ms_device *) device; /* on which a synchronization may have to copy */

    pthread_mutex_t lock; /* for the epochs, the mirror and the loans */
    struct ms_rma *rma;   /* of a direct window */

    /* Of the MPI's own. */
    struct ms_mirror *mirror;
    struct ms_worker *worker;
    struct ms_list loans;
    _Atomic uint64_t loans_made;
};

/* A task that belongs to a window. */
struct ms_win_task {
    struct ms_task task;
    struct ms_win *win;
    atomic_int *counted; /* the window's queued or captured, or NULL in a legacy call */
};

extern struct ms_map ms_wins;

static inline struct ms_win *ms_win_find(MPI_Win handle)
{
    return ms_map_get(&ms_wins, MS_KEY(handle));
}

static inline bool ms_win_has_enqueued(const struct ms_win *win)
{
    return win->queued || win->captured;
}

/* The same, once the engine has caught up with the stream. Without the engine's lock. */
bool ms_win_is_busy(const struct ms_win *win);

/* A record with the stream of parent, which may be NULL. It has no handle yet. */
int ms_win_new(const struct ms_comm *parent, struct ms_win **win);

int ms_win_list(struct ms_win *win, MPI_Win handle);
void ms_win_unlist(struct ms_win *win);

/* The record of a handle, made if it has none. */
int ms_win_find_or_add(MPI_Win handle, struct ms_win **win);

/* Gives back all that a window which is not listed holds. Tasks may keep the bare record. */
void ms_win_close(struct ms_win *win);

/* place is that of an enqueue call, or NULL. */
void ms_win_task_init(struct ms_win_task *task, const struct ms_task_ops *ops, struct ms_win *win,
                      const char *name, const struct ms_place *place);
void ms_win_task_destroy(struct ms_win_task *task);

/* With the engine's lock. It may destroy the task. */
void ms_win_task_complete(struct ms_win_task *task);

/* For a task's start: fails and completes it if its window is gone. */
bool ms_win_task_is_stale(struct ms_win_task *task);

/* For MPI_Finalize, of the windows that the program has not freed. */
void ms_win_stop_threads(void);
void ms_win_close_all(void);

#endif
