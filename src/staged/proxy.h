/* Enqueued operations in the MPI's wire format, for intercommunicators and its own windows. */
#ifndef MS_STAGED_PROXY_H
#define MS_STAGED_PROXY_H

#include "engine/engine.h"
#include "staged/staged.h"

/* What differs for a call on a window. */
struct ms_proxy_window {
    bool (*is_stale)(struct ms_task *task); /* then it has failed the task */
    int (*call)(struct ms_task *task, struct ms_staged *staged);
};

/* The task for one run of the call. window may be NULL. */
int ms_proxy_create(struct ms_staged *staged, struct ms_comm *comm,
                    const struct ms_proxy_window *window, struct ms_task **task);

/* The task for one side of a point-to-point call, and that for a collective. */
int ms_proxy_of_message(const struct ms_call *call, struct ms_comm *comm,
                        const struct ms_place *place, bool sends, struct ms_task **task);
int ms_proxy_of_collective(const struct ms_call *call, struct ms_comm *comm,
                           const struct ms_place *place, struct ms_task **task);

#endif
