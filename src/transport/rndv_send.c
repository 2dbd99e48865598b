/* The sender's side of rndv.h. */
#include "config.h"

#include "transport/rndv.h"

#include <string.h>

#include "datatype/locate.h"
#include "transport/endpoint.h"
#include "transport/reach.h"

enum {
    SHORTEST_REMOTE_RUN = 128
};

static struct ms_lock lock; /* for the rest */
static bool is_open[MS_RNDVS];
static size_t open_count, ever_used, cursor;

_Atomic uint64_t ms_ring_flowed_at;

static bool is_free(size_t number)
{
    return !is_open[number] && ms_self->inbox->rndvs[number].state == MS_RNDV_DONE;
}

/* Those that have been used come first, but a search among them is short only if half are free. */
static size_t find_free(void)
{
    bool should_grow = ever_used < MS_RNDVS && 2 * open_count >= ever_used;

    for (size_t tried = 0; !should_grow && open_count < MS_RNDVS && tried < ever_used; tried++)
        if (is_free(cursor = (cursor + 1) % ever_used))
            return cursor;
    return ever_used < MS_RNDVS ? ever_used++ : MS_RNDVS;
}

static struct ms_rndv *take_descriptor(void)
{
    ms_lock(&lock);
    size_t number = find_free();
    if (number < MS_RNDVS) {
        is_open[number] = true;
        open_count++;
    }
    ms_unlock(&lock);
    return number < MS_RNDVS ? &ms_self->inbox->rndvs[number] : NULL;
}

uint32_t ms_rndv_number(const struct ms_rndv_send *send)
{
    return (uint32_t)(send->rndv - ms_self->inbox->rndvs);
}

void ms_rndv_close(struct ms_rndv_send *send)
{
    if (!send->rndv)
        return;
    if (!send->rndv->has_moved)
        atomic_store_explicit(&send->rndv->state, MS_RNDV_DONE, memory_order_relaxed);
    ms_block_release(send->block);
    ms_lock(&lock);
    is_open[ms_rndv_number(send)] = false;
    open_count--;
    ms_unlock(&lock);
    *send = (struct ms_rndv_send){0};
}

void ms_rndv_forget_all(void)
{
    memset(is_open, 0, ever_used);
    open_count = ever_used = cursor = 0;
}

/* Short runs would waste most of what crosses the link between two GPUs. */
static bool suits_peer(const struct ms_view *view, const struct ms_endpoint *peer)
{
    const struct ms_layout_copy *copy = ms_layout_copy_on(view->layout, view->device);

    return copy && copy->words->region->exported &&
           (ms_locate(view->layout->words, 0).run >= SHORTEST_REMOTE_RUN ||
            ms_reach_shares_gpu(peer, view->device));
}

bool ms_rndv_can_offer(const struct ms_endpoint *to, const struct ms_buffer *buffer,
                       const struct ms_rkey *rkey)
{
    return rkey->id && (!buffer->view.layout || suits_peer(&buffer->view, to));
}

bool ms_rndv_may_pack(size_t bytes)
{
    return bytes <= ms_staging_window();
}

struct ms_reservation ms_rndv_staging_for(struct ms_device *device, size_t bytes)
{
    if (ms_rndv_may_pack(bytes) && ms_pool_has_room(&device->arena, bytes))
        return (struct ms_reservation){&device->arena, bytes};
    if (ms_pool_has_room(&device->rings, ms_staging_window()))
        return (struct ms_reservation){&device->rings, ms_staging_window()};
    return (struct ms_reservation){0};
}

static void offer_buffer(struct ms_rndv_send *send, const struct ms_rkey *rkey)
{
    const struct ms_view *message = &send->message;
    struct ms_rndv *rndv = send->rndv;

    rndv->rkey = *rkey;
    send->queued = send->bytes;
    if (!message->layout)
        return;
    rndv->layout.unit = message->layout->unit;
    rndv->layout.origin = (int64_t)((uintptr_t)message->at - (rkey->base + rkey->offset));
    ms_rkey_of_block(ms_layout_copy_on(message->layout, message->device)->words,
                     &rndv->layout.words);
}

/* Takes the block over, also when it fails. */
static bool open_send(struct ms_rndv_send *send, struct ms_endpoint *to,
                      const struct ms_buffer *buffer, const struct ms_rkey *rkey,
                      struct ms_block *packed)
{
    struct ms_rndv *rndv = take_descriptor();

    if (!rndv) {
        ms_block_release(packed);
        return false;
    }
    *send = (struct ms_rndv_send){rndv, to, buffer->view, packed, .bytes = buffer->bytes};
    rndv->is_pipelined = !rkey && !packed;
    rndv->is_long = rndv->is_pipelined || !ms_rndv_may_pack(buffer->bytes);
    rndv->capacity = rndv->is_pipelined ? ms_staging_window() : buffer->bytes;
    rndv->layout.unit = 0;
    if (rkey)
        offer_buffer(send, rkey);
    else if (packed)
        ms_rkey_of_block(packed, &rndv->rkey);

    /* The RTS publishes all of this. */
    atomic_store_explicit(&rndv->is_awaited, false, memory_order_relaxed);
    atomic_store_explicit(&rndv->wants_push, false, memory_order_relaxed);
    atomic_store_explicit(&rndv->has_moved, false, memory_order_relaxed);
    atomic_store_explicit(&rndv->filled, send->queued, memory_order_relaxed);
    atomic_store_explicit(&rndv->drained, 0, memory_order_relaxed);
    atomic_store_explicit(&rndv->state, MS_RNDV_READY, memory_order_release);
    return true;
}

bool ms_rndv_open(struct ms_rndv_send *send, struct ms_endpoint *to, const struct ms_buffer *buffer,
                  const struct ms_rkey *rkey)
{
    return open_send(send, to, buffer, rkey, NULL);
}

bool ms_rndv_open_relayed(struct ms_rndv_send *send, struct ms_endpoint *to,
                          const struct ms_buffer *buffer)
{
    struct ms_device *device = buffer->view.device;
    struct ms_block *packed =
        ms_rndv_may_pack(buffer->bytes) ? ms_pool_take(&device->arena, buffer->bytes) : NULL;

    return (packed || device->rings.bytes) && open_send(send, to, buffer, NULL, packed);
}

/* Its bytes, or 0 if all are queued or the ring is full. */
static size_t next_step(const struct ms_rndv_send *send)
{
    const struct ms_rndv *rndv = send->rndv;
    size_t step = rndv->is_pipelined ? rndv->capacity / MS_RING_STEPS : rndv->capacity;

    step = MS_MIN(step, send->bytes - send->queued);
    return send->queued + step <= rndv->drained + rndv->capacity ? step : 0;
}

static bool is_still_offered(const struct ms_rndv *rndv)
{
    enum ms_rndv_state state = rndv->state;

    return (state == MS_RNDV_READY || state == MS_RNDV_CLAIMED) && !rndv->has_moved;
}

bool ms_rndv_is_refused(const struct ms_rndv_send *send)
{
    bool is = send->rndv->state == MS_RNDV_REFUSED;

    if (is && send->rndv->is_unmappable)
        send->to->unmappable = true;
    return is;
}

static void release_block(struct ms_rndv_send *send)
{
    ms_block_release(send->block);
    send->block = NULL;
}

/* There are few rings, so a message gets one only when its receiver has come. */
static bool take_ring(struct ms_rndv_send *send)
{
    if (send->rndv->is_awaited)
        send->block = ms_pool_take(&send->message.device->rings, send->rndv->capacity);
    if (send->block)
        ms_rkey_of_block(send->block, &send->rndv->rkey);
    return send->block;
}

void ms_rndv_release_ring(struct ms_rndv_send *send)
{
    if (send->rndv->is_pipelined)
        release_block(send);
}

void ms_rndv_publish(struct ms_rndv_send *send)
{
    struct ms_rndv *rndv = send->rndv;

    if (ms_rndv_is_filling(send) || rndv->filled == send->queued)
        return;
    rndv->filled = send->queued; /* the receiver that sees this also sees the rkey */
    if (rndv->is_pipelined)
        ms_ring_flowed_at = send->flowed_at = ms_now_ns();
}

int ms_rndv_fill(struct ms_rndv_send *send, struct ms_copier *copier)
{
    struct ms_rndv *rndv = send->rndv;

    if (ms_rndv_is_filling(send))
        return MPI_SUCCESS;
    ms_rndv_publish(send);

    size_t step = next_step(send);
    if (!step || !is_still_offered(rndv) || (!send->block && !take_ring(send)))
        return MPI_SUCCESS;

    struct ms_copy copy = {
        ms_view_from(ms_view_of_block(send->block), send->queued % rndv->capacity),
        ms_view_from(send->message, send->queued), step, .shared = true, .pending = &send->pending};
    send->queued += step;
    return ms_copier_add(copier, &copy);
}

uint64_t ms_rndv_idle_ns(struct ms_rndv_send *send)
{
    const struct ms_rndv *rndv = send->rndv;
    bool lacks_ring = rndv->is_awaited && !rndv->filled;
    uint64_t since = MS_MAX(send->flowed_at, lacks_ring ? ms_ring_flowed_at : 0);
    uint64_t now = ms_now_ns();
    bool is_copying = ms_rndv_is_filling(send) || rndv->state == MS_RNDV_CLAIMED;

    if (send->flowed_at && !is_copying)
        return now - since;
    atomic_store_explicit(&send->flowed_at, now, memory_order_relaxed);
    return 0;
}

bool ms_rndv_begin_move(struct ms_rndv_send *send)
{
    struct ms_rndv *rndv = send->rndv;
    enum ms_rndv_state state = rndv->state;

    return (state == MS_RNDV_READY || state == MS_RNDV_REFUSED) && !rndv->has_moved &&
           atomic_compare_exchange_strong(&rndv->state, &state, MS_RNDV_MOVING);
}

struct ms_view ms_rndv_rest(const struct ms_rndv_send *send)
{
    const struct ms_rndv *rndv = send->rndv;
    bool is_packed = send->block && !rndv->is_pipelined && rndv->filled == send->bytes;

    return ms_view_from(is_packed ? ms_view_of_block(send->block) : send->message, rndv->drained);
}

void ms_rndv_end_move(struct ms_rndv_send *send, bool has_moved)
{
    if (has_moved)
        release_block(send);
    send->rndv->has_moved = has_moved;
    send->rndv->state = MS_RNDV_READY;
}
