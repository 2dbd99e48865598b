/* Sends of device memory to a neighbour: a rendezvous if they can be, and else staged. */
#ifndef MS_BYPASS_SEND_H
#define MS_BYPASS_SEND_H

#include "bypass/op.h"

/* Sets send->rts_send, or leaves it NULL. It may queue a copy, which has to be done before the
 * post. */
int ms_send_prepare(struct ms_bypass_op *send, struct ms_copier *copier);

/* Publishes the RTS, and sends its placeholder. */
void ms_send_post(struct ms_bypass_op *send);

/* Once the MPI's request is complete. */
void ms_send_deliver(struct ms_bypass_op *send);

/* Completes the sends among these whose data has left, and moves that of the overdue ones. A large
 * one that nobody waits for is left to its receiver. So is a small one while its wait has to go on
 * for messages anyway, since their sender is mostly about to pull. */
void ms_send_progress(struct ms_bypass_op *const *ops, size_t count, bool are_awaited,
                      bool awaits_messages);

/* Traces that a send of device memory falls back to the MPI. */
void ms_send_trace_fallback(const struct ms_bypass_op *send, const char *why);

#endif
