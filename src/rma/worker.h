/* Enqueue calls on a window of the MPI's own. The MPI's synchronization calls block, and have no
 * nonblocking form, so a thread of the window's makes the calls. It never touches a device. */
#ifndef MS_RMA_WORKER_H
#define MS_RMA_WORKER_H

#include "rma/window.h"

/* The caller releases the task, if it got one, even after a failure. */
int ms_worker_task(const struct ms_call *call, struct ms_win *win, const struct ms_place *place,
                   struct ms_task **task);

/* Once nothing is enqueued. The window need not have a worker. */
void ms_worker_stop(struct ms_win *win);

#endif
