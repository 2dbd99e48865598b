/* Help for long receives, whose senders depend on their copies: those with a ring, and those with a
 * window of the bulk. A gate that stays for a long send makes such copies in passing, since the
 * peer may be doing the same, and then neither comes to its wait. With the engine's lock. */
#ifndef MS_P2P_HELP_H
#define MS_P2P_HELP_H

#include "p2p/transfer.h"

/* For a receive that has matched, while it may need help. */
void ms_help_add(struct ms_transfer *receive);
void ms_help_remove(struct ms_transfer *receive);

/* Has the gate copy for those that the device reaches, and that no other gate serves. */
void ms_help_receives(struct ms_device *device, struct ms_gate *gate);

/* Whether another gate's copies for it are in flight. Its own gate must not end before those. */
bool ms_help_is_under_way(struct ms_transfer *receive, const struct ms_gate *gate);

#endif
