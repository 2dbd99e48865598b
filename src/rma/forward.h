/* Calls on a window of the MPI's own, staged like any other call of the MPI's.
 *
 * The MPI may use an operation's shadows until a synchronization call completes it, so until then
 * the window keeps them. That call copies the results to the device. */
#ifndef MS_RMA_FORWARD_H
#define MS_RMA_FORWARD_H

#include "rma/window.h"

/* A whole legacy call, once the stream has been waited for. win is NULL if it has no record. */
int ms_forward_run(const struct ms_call *call, struct ms_win *win);

/* The proxy of an enqueue call. It holds up its stream, which keeps the calls in order. */
int ms_forward_task(const struct ms_call *call, struct ms_win *win, const struct ms_place *place,
                    struct ms_task **task);

#endif
