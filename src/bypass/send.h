/* Sends of device memory to a neighbour: handed off if they can be, and else staged. */
#ifndef MS_BYPASS_SEND_H
#define MS_BYPASS_SEND_H

#include "bypass/passage.h"

/* Sets send->offered, or leaves it NULL. It may queue a copy, which has to be done before the post.
 */
int ms_send_prepare(struct ms_passage *send, struct ms_copier *copier);

/* The rest needs the lock of the bypass. */

/* Publishes the handoff, and sends its placeholder. */
void ms_send_post(struct ms_passage *send);

void ms_send_poll(struct ms_passage *send);

/* Frees the buffers of those sends whose receivers are slow to pull, with one launch. */
void ms_send_spill_overdue(struct ms_passage *const *passages, size_t count);

#endif
