/* Sends whose receiver has found that it cannot map what they offer. Only the sender's device can
 * then move the message, yet the sender's program may never reach its wait before the receiver has
 * it. After a while, a worker waits in its place. Nothing else depends on that worker. */
#ifndef MS_P2P_RESCUE_H
#define MS_P2P_RESCUE_H

#include "p2p/transfer.h"

/* With the engine's lock. */
void ms_rescue_add(struct ms_transfer *send);

void ms_rescue_stop(void);

#endif
