/* The receiver's side of a pending send: see flow.h. With the engine's lock. */
#ifndef MS_P2P_FETCH_H
#define MS_P2P_FETCH_H

#include "p2p/transfer.h"

/* Takes a HEADER or a DATA. */
ms_deliver_fn ms_fetch_deliver;

/* For a receive that has matched a HEADER, whose payload this is. */
void ms_fetch_match(struct ms_transfer *receive, const void *payload);

/* For a kept message of any kind that its sender cancels: gives back its credits. False if that is
 * too late, since its data has been fetched. */
bool ms_fetch_cancel(const struct ms_peer *peer, const struct ms_arrival *arrival);

void ms_fetch_close(void);

#endif
