/* Grows the pool of credits for a program that counts on more buffering than there is.
 *
 * Such a program has a pending send, and every rank waits. While some rank is busy, it may merely
 * be late. But it may also wait in a way that we cannot see, so once the send counts as stalled,
 * the pool stretches a little, at ever longer intervals. */
#ifndef MS_P2P_GROWTH_H
#define MS_P2P_GROWTH_H

#include "transport/transport.h"

/* For the watchdog, ten times a second, without the engine's lock. */
void ms_growth_patrol(void);

/* The handler of MS_PROTOCOL_GROWTH. */
ms_deliver_fn ms_growth_deliver;

#endif
