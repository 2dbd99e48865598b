/* What a stream does at a gate once it has rung, one step at a time and on the caller's thread: the
 * stream memory waits and the launches of the copy kernel that engine/enqueue.c puts there. Device
 * memory is plain host memory. */
#ifndef TEST_MODEL_STREAM_H
#define TEST_MODEL_STREAM_H

#include <stdbool.h>

#include "device/batch.h"

struct model_stream {
    struct ms_mailbox *mailbox;
    unsigned launches;
    bool spins; /* no stream memory wait precedes a launch */
    bool has_tail;
    uint32_t first_go; /* the mailbox's count before the gate */
    uint32_t served;   /* batches, for the life of the mailbox */

    unsigned waits_over, launches_over;
};

/* Starts at the top of the gate, as each launch of a graph does. */
void model_stream_rewind(struct model_stream *stream);

/* Gets past one wait or serves one batch. False if it cannot. */
bool model_stream_step(struct model_stream *stream);

/* Whether later work on the stream may be running. */
bool model_stream_is_past(const struct model_stream *stream);

#endif
