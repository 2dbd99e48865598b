/* Flow control for the packets of accesses. With the engine's lock.
 *
 * With every so many bytes, an origin asks the target for credit, and it cannot ask again before it
 * has that. The target gives it once the packet that asked has been carried out, or sooner with a
 * loan from its pool: see p2p/flow.h. */
#ifndef MS_RMA_CREDIT_H
#define MS_RMA_CREDIT_H

#include "rma/packet.h"

/* The origin's, before it sends an access. False if that has to wait. */
bool ms_credit_charge(struct ms_rma *rma, struct ms_packet *packet);

/* The target's: for a packet that has arrived; in each poll; and for one that has been carried out.
 */
void ms_credit_hear(struct ms_rma *rma, struct ms_packet *packet);
void ms_credit_lend(struct ms_rma *rma);
void ms_credit_settle(struct ms_rma *rma, struct ms_packet *packet);

/* In place of the last, for one that is dropped with its window. */
void ms_credit_repay(const struct ms_packet *packet);

#endif
