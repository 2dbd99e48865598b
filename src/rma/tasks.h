/* The tasks of a direct window. place is that of an enqueue call, or NULL. The caller releases the
 * task, if it got one, even after a failure.
 *
 * Every call that opens an epoch waits until its targets may be accessed, so an operation never
 * waits for a peer's program. */
#ifndef MS_RMA_TASKS_H
#define MS_RMA_TASKS_H

#include "rma/window.h"

/* Complete once its origin buffer has been read; on mapped memory, once all is done. */
int ms_rma_operation(const struct ms_call *call, struct ms_win *win, const struct ms_place *place,
                     struct ms_task **task);

int ms_rma_sync(const struct ms_call *call, struct ms_win *win, const struct ms_place *place,
                struct ms_task **task);

/* Complete once what has been fetched from the call's target is in its buffers. */
int ms_rma_await_fetches(const struct ms_call *call, struct ms_win *win, struct ms_task **task);

#endif
