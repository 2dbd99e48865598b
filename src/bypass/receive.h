/* Receives that may get a placeholder. */
#ifndef MS_BYPASS_RECEIVE_H
#define MS_BYPASS_RECEIVE_H

#include "bypass/op.h"

/* Makes the side that the MPI is to get the receive's target. It may get another datatype. */
int ms_receive_aim(struct ms_bypass_op *receive, struct ms_side *side);

/* These need the lock of the bypass. */

/* For one whose request has just been started in the MPI, and the reverse. */
void ms_receive_post(struct ms_bypass_op *receive);
void ms_receive_unpost(struct ms_bypass_op *receive);

/* For one that has the status and the code of the MPI's call. */
void ms_receive_arrive(struct ms_bypass_op *receive);

/* For one with the status of a message whose RTS has been claimed. */
void ms_receive_rts(struct ms_bypass_op *receive, struct ms_rts *rts);

/* For one with the status of a message that has been read already. It is done after this. */
void ms_receive_bytes(struct ms_bypass_op *receive, const void *data, size_t bytes);

/* Without the lock: looks for receives whose senders wait, and makes all copies that are due with
 * one launch. With may_wait, not while placeholders keep coming. */
void ms_receive_progress(bool may_wait);

/* False only if the MPI completes every receive into host memory by itself. */
bool ms_receive_is_any_unfinished(void);

#endif
