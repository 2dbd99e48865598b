/* A push: the sender of a large message makes the copy, since the receiver is in some other call,
 * or has asked for that.
 *
 * A receiver lists its large contiguous buffers in its segment while their receives are in the MPI.
 * The sender finds the one that has matched by reading its own placeholder there, as the MPIs read
 * each other's memory. Where the system forbids that, nothing is pushed. */
#ifndef MS_BYPASS_PUSH_H
#define MS_BYPASS_PUSH_H

#include "bypass/rts.h"

/* The receiver's calls need the lock of the bypass. */

/* Gives the buffer's entry, or NULL if there is no room. rkey is NULL for host memory. */
struct ms_posted_buffer *ms_push_list(uint64_t key, const void *placeholder, size_t bytes,
                                      const struct ms_rkey *rkey);
void ms_push_unlist(struct ms_posted_buffer *posted);

/* For the sender, while it moves the data. Changes the RTS's place if it has pushed. */
void ms_push(struct ms_rts *rts, const struct ms_rndv_send *send, struct ms_neighbour *to);

#endif
