/* Deferred collectives: nonblocking ones whose selection is pending, and those behind them.
 *
 * Such a call returns at once. It is issued, in its turn, by the thread that waits for it, or by a
 * worker while the program is elsewhere. Whatever else is collective on the communicator has to
 * come after it. */
#ifndef MS_DISPATCH_DEFERRED_H
#define MS_DISPATCH_DEFERRED_H

#include "bypass/comm.h"
#include "call/call.h"

/* Gives the call a request. Its selection is pending, or has not been begun. */
int ms_deferred_add(const struct ms_call *call, struct ms_comm *comm);

/* Waits until all of a communicator's have been issued. Takes NULL. */
void ms_deferred_flush(struct ms_bypass_comm *bypass);

/* Pauses a wait for the other ranks to get to a collective. */
void ms_deferred_pause(struct ms_backoff *backoff);

#endif
