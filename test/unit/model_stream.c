/* The stream's and the kernel's side of device/batch.h. */
#include "model_stream.h"

#include <string.h>

#include "unit.h"

void model_stream_rewind(struct model_stream *stream)
{
    stream->waits_over = stream->launches_over = 0;
    stream->mailbox->go = stream->first_go;
}

bool model_stream_is_past(const struct model_stream *stream)
{
    return stream->launches_over == stream->launches &&
           (!stream->has_tail || stream->waits_over > stream->launches);
}

static bool pass_wait(struct model_stream *stream)
{
    bool over = stream->mailbox->go - stream->first_go > stream->waits_over;

    stream->waits_over += over;
    return over;
}

static bool serve_batch(struct model_stream *stream)
{
    struct ms_mailbox *mailbox = stream->mailbox;
    const struct ms_batch *batch = &mailbox->batch;
    uint32_t number = (uint32_t)(mailbox->head[0] >> 32);

    if (number == stream->served) {
        /* A launch behind a wait must not hold the GPU before its first batch is there. */
        CHECK(stream->spins || !stream->served || !(batch->flags & MS_BATCH_LEAVE));
        return false;
    }
    CHECK_EQ(number, stream->served + 1);
    for (uint32_t i = 0; i < batch->moves; i++) {
        const struct ms_move *move = &batch->move[i];
        uintptr_t origin = move->flags & MS_MOVE_INLINE ? (uintptr_t)batch : 0;
        memcpy((void *)move->dst, (const void *)(origin + move->src), move->bytes);
    }
    stream->launches_over += !!(batch->flags & MS_BATCH_LEAVE);
    mailbox->done = ++stream->served;
    return true;
}

bool model_stream_step(struct model_stream *stream)
{
    if (model_stream_is_past(stream))
        return false;
    if (!stream->spins && stream->waits_over == stream->launches_over)
        return pass_wait(stream);
    return serve_batch(stream);
}
