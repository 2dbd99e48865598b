/* Receives that may get a placeholder. All of this needs the lock of the bypass. */
#ifndef MS_BYPASS_RECEIPT_H
#define MS_BYPASS_RECEIPT_H

#include "bypass/passage.h"

/* The place in the order of receives that one would get now. It needs no lock. */
uint64_t ms_receipt_order(void);

/* For one whose request has just been started in the MPI, and that has its "after". */
void ms_receipt_post(struct ms_passage *receive);

/* For a blocking one, or one that a wait has reported, with the status and code of the MPI's call.
 */
void ms_receipt_arrive(struct ms_passage *receive);

/* For one whose message is a handoff that a matched probe has claimed. */
void ms_receipt_give(struct ms_passage *receive, struct ms_handoff *handoff);

void ms_receipt_poll(struct ms_passage *receive);

/* Makes the copies that are due for any receive, with one launch. With may_wait, not while
 * placeholders keep coming. */
void ms_receipt_serve_all(bool may_wait);

/* For an empty message that the MPI has shown at a place in the order: has the receives before that
 * claim their handoffs. False if one has yet to complete. */
bool ms_receipt_settle_earlier(const struct ms_circle *circle, const MPI_Status *status,
                               uint64_t order);

/* The neighbour that has sent the message of a status, if that is empty. It needs no lock. */
struct ms_neighbour *ms_receipt_sender_if_empty(struct ms_circle *circle, const MPI_Status *status);

#endif
