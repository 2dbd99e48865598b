/* The sender's side of rndv.h.
 *
 * The data is offered where it lies, if the receiver can map that, and else from a packed copy in
 * our own device memory. A send completes only once the data has left the device, which the program
 * may then reset. So if the receiver does not pull it in time, it is pushed into the receive buffer
 * or spilled to shared host memory. */
#include "config.h"

#include "bypass/rndv.h"

#include "bypass/push.h"
#include "bypass/spill.h"
#include "engine/engine.h"
#include "engine/progress.h"
#include "util/runtime.h"
#include "util/settings.h"

enum {
    REMEMBERED = 256
};

struct ms_rndv_send {
    struct ms_link link;
    struct ms_neighbour *to;
    struct ms_view data; /* contiguous */
    struct ms_block *packed;
    atomic_bool has_left;
};

static struct ms_rndv_send table[MS_RNDVS];

static struct ms_lock lock = {.rank = MS_LOCK_TABLE}; /* for the rest */
static struct ms_list unused, released;
static atomic_size_t ever_used;
static uint64_t seen_allocations[REMEMBERED];
static uint64_t seed, drawn;

static struct ms_rndv *rndv_of(const struct ms_rndv_send *send)
{
    return &ms_own_segment()->rndvs[send - table];
}

static struct ms_rndv_send *send_of(struct ms_link *link)
{
    return MS_CONTAINER(link, struct ms_rndv_send, link);
}

static void recycle(struct ms_rndv_send *send)
{
    const struct ms_rndv *rndv = rndv_of(send);

    if (rndv->place == MS_RNDV_IN_FILE)
        ms_spill_free(&rndv->spill, rndv->bytes);
    ms_list_append(&unused, &send->link);
}

static void recycle_received(void)
{
    MS_EACH(link, &released)
        if (rndv_of(send_of(link))->state == MS_RNDV_DONE) {
            ms_list_remove(&released, link);
            recycle(send_of(link));
        }
}

void ms_rndv_release(struct ms_rndv_send *send)
{
    ms_block_release(send->packed);
    ms_lock(&lock);
    if (rndv_of(send)->state == MS_RNDV_DONE)
        recycle(send);
    else
        ms_list_append(&released, &send->link);
    ms_unlock(&lock);
}

/* Mapping an allocation costs more than staging a small message, so it has to be one that recurs.
 */
static bool is_worth_mapping(const struct ms_buffer *buffer)
{
    uint64_t *seen = &seen_allocations[buffer->memory.id % REMEMBERED];
    bool recurs = *seen == buffer->memory.id;

    *seen = buffer->memory.id;
    return recurs || buffer->bytes > MS_EAGER_BYTES;
}

static uint64_t draw_placeholder(const struct ms_rndv_send *send)
{
    if (!drawn)
        seed = ms_random_id();
    return ms_mix(seed, ++drawn) / MS_RNDVS * MS_RNDVS + (uint64_t)(send - table);
}

/* Descriptors that have been used come first, since their inline data has memory already. */
static struct ms_rndv_send *take_unused(const struct ms_buffer *buffer)
{
    struct ms_rndv_send *send = NULL;

    ms_lock(&lock);
    if (!unused.first || buffer->bytes > MS_RNDV_INLINE_BYTES) /* which may need the spill file */
        recycle_received();
    if (is_worth_mapping(buffer)) {
        if (unused.last)
            ms_list_remove(&unused, &(send = send_of(unused.last))->link);
        else if (ever_used < MS_RNDVS)
            send = &table[ever_used++];
    }
    if (send)
        rndv_of(send)->placeholder = draw_placeholder(send);
    ms_unlock(&lock);
    return send;
}

static bool may_bypass(const struct ms_neighbour *to, int tag, const struct ms_buffer *buffer)
{
    return buffer->bytes >= MS_PLACEHOLDER_BYTES && tag >= 0 && tag <= ms_tag_ub &&
           ms_settings.native.value != MS_ON &&
           ms_endpoint_can_map(to->endpoint, buffer->view.device);
}

/* False without device memory that the receiver can map. */
static bool queue_packing(struct ms_rndv_send *send, struct ms_copier *copier)
{
    struct ms_rndv *rndv = rndv_of(send);
    struct ms_view from = send->data;

    if (ms_pool_get(&from.device->arena, rndv->bytes, &send->packed) ||
        !send->packed->region->exported ||
        ms_copier_add(copier, &(struct ms_copy){ms_view_of_block(send->packed), from,
                                                .bytes = rndv->bytes, .shared = true})) {
        ms_error_forget();
        return false;
    }
    send->data = ms_view_of_block(send->packed);
    ms_rkey_of_block(send->packed, &rndv->rkey);
    return true;
}

int ms_rndv_prepare(struct ms_comm *comm, int rank, int tag, const struct ms_buffer *buffer,
                    struct ms_copier *copier, struct ms_rndv_send **out)
{
    struct ms_neighbour *to = ms_bypass_peer(comm, rank);
    struct ms_rndv_send *send;

    *out = NULL;
    ms_engine_look_around();
    if (!to || !may_bypass(to, tag, buffer))
        return MPI_SUCCESS;
    int err = ms_progress_start(); /* for the patrol */
    err = err ? err : ms_buffer_prepare(buffer, NULL);
    if (err || !(send = take_unused(buffer)))
        return err;

    struct ms_rndv *rndv = rndv_of(send);
    *send = (struct ms_rndv_send){.to = to, .data = buffer->view};
    rndv->context = comm->context;
    rndv->bytes = buffer->bytes;
    rndv->source = comm->bypass->rank;
    rndv->tag = tag;
    rndv->sender = (uint16_t)ms_neighbours.self;
    atomic_store_explicit(&rndv->place, MS_RNDV_ON_DEVICE, memory_order_relaxed);
    rndv->rkey.id = 0;
    if (!to->endpoint->inbox->map_cache_full)
        ms_buffer_rkey(buffer, false, &rndv->rkey);

    /* A small message is no quicker through our device memory than through the host. */
    if (rndv->rkey.id || (buffer->bytes > MS_EAGER_BYTES && queue_packing(send, copier)))
        *out = send;
    else
        ms_rndv_release(send);
    return MPI_SUCCESS;
}

const uint64_t *ms_rndv_publish(struct ms_rndv_send *send)
{
    struct ms_rndv *rndv = rndv_of(send);
    struct ms_segment *receiver = send->to->segment;
    uint32_t older = 0;

    atomic_store_explicit(&rndv->state, MS_RNDV_READY, memory_order_release);
    receiver->unclaimed++;
    do
        rndv->next = older;
    while (!atomic_compare_exchange_weak(&receiver->newest, &older, ms_rndv_number(rndv)));
    return &rndv->placeholder;
}

/* A probe sets the first flag before the MPI delivers, and the second before it clears the first.
 */
bool ms_rndv_is_matched(const struct ms_rndv_send *send)
{
    return !send->to->segment->is_probing && !rndv_of(send)->is_only_probed;
}

static bool begin_move(struct ms_rndv_send *send, enum ms_rndv_state from)
{
    struct ms_rndv *rndv = rndv_of(send);

    return rndv->state == from &&
           atomic_compare_exchange_strong(&rndv->state, &from, MS_RNDV_MOVING);
}

static void end_move(struct ms_rndv_send *send)
{
    struct ms_rndv *rndv = rndv_of(send);
    bool has_left = rndv->place != MS_RNDV_ON_DEVICE;

    if (has_left)
        send->to->polls_at_move = send->to->segment->polls + 1;
    send->has_left = has_left;
    rndv->state = MS_RNDV_READY;
}

bool ms_rndv_is_receiver_away(const struct ms_rndv_send *send)
{
    return send->to->polls_at_move == send->to->segment->polls + 1;
}

void ms_rndv_push(struct ms_rndv_send *send)
{
    if (send->has_left || !begin_move(send, MS_RNDV_READY))
        return;
    ms_push(rndv_of(send), send->data, send->to);
    end_move(send);
}

/* The receiver has been promised the data, so a failure ends the job. */
static void spill(struct ms_rndv_send *send, struct ms_copier *copier)
{
    struct ms_rndv *rndv = rndv_of(send);
    struct ms_copy copy = {ms_rndv_inline_view(rndv), send->data, .bytes = rndv->bytes};
    bool fits = rndv->bytes <= MS_RNDV_INLINE_BYTES;

    ms_must(fits ? ms_copier_add(copier, &copy)
                 : ms_spill_write(send->data, rndv->bytes, &rndv->spill));
    rndv->place = fits ? MS_RNDV_INLINE : MS_RNDV_IN_FILE;
}

bool ms_rndv_begin_spill(struct ms_rndv_send *send, struct ms_copier *copier)
{
    if (send->has_left || !begin_move(send, MS_RNDV_READY))
        return false;
    spill(send, copier);
    return true;
}

void ms_rndv_end_spill(struct ms_rndv_send *send)
{
    end_move(send);
}

static void answer_refusal(struct ms_rndv_send *send)
{
    struct ms_copier copier = {0};

    if (!begin_move(send, MS_RNDV_REFUSED))
        return;
    if (rndv_of(send)->is_unmappable)
        send->to->endpoint->unmappable = true;
    spill(send, &copier);
    ms_must(ms_copier_flush(&copier, MPI_SUCCESS));
    end_move(send);
}

bool ms_rndv_has_left(struct ms_rndv_send *send)
{
    answer_refusal(send);
    return send->has_left || rndv_of(send)->state == MS_RNDV_DONE;
}

void ms_rndv_patrol(void)
{
    for (size_t i = 0; i < ever_used; i++)
        answer_refusal(&table[i]);
    ms_lock(&lock);
    recycle_received();
    ms_unlock(&lock);
}

static bool is_any_awaited(void)
{
    bool is = false;

    ms_lock(&lock);
    MS_EACH(link, &released)
        is = is || !send_of(link)->to->segment->has_left;
    ms_unlock(&lock);
    return is;
}

void ms_rndv_drain(void)
{
    if (!ms_neighbours.count)
        return;
    ms_own_segment()->has_left = true;
    for (struct ms_backoff backoff = {0}; is_any_awaited(); ms_backoff_pause(&backoff)) {
        ms_rndv_patrol();
        ms_runtime_poke();
    }
    ms_lock(&lock);
    ever_used = 0; /* a session may patrol again, when the segments are gone */
    unused = released = (struct ms_list){0};
    ms_unlock(&lock);
    ms_spill_close();
}
