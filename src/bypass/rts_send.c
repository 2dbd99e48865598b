/* The sender's side of rts.h.
 *
 * A send completes only once the data has left the device, which the program may then reset. So if
 * the receiver does not pull it in time, it is pushed into the receive buffer or spilled to shared
 * host memory. While the program is elsewhere, a worker fills the rings. */
#include "config.h"

#include "bypass/rts.h"

#include "bypass/push.h"
#include "bypass/spill.h"
#include "engine/engine.h"
#include "engine/progress.h"
#include "util/log.h"
#include "util/runtime.h"
#include "util/settings.h"
#include "util/summary.h"

enum {
    REMEMBERED = 256,
    FILL_GRACE_NS = 200000,  /* for the program to come to its wait */
    RING_GRACE_NS = 10000000 /* for rings that others have, and that stand still */
};

struct ms_rts_send {
    struct ms_link link;
    struct ms_neighbour *to;
    struct ms_rndv_send data;
    struct ms_reservation staging;
    bool is_relayed, is_published;
    atomic_bool is_available; /* it is published, and no thread is working on its data */
    atomic_bool has_ring;     /* or will have: it counts in ring_count */
    _Atomic uint64_t served_at;
};

static struct ms_rts_send table[MS_RTS_COUNT];

static struct ms_lock lock = {.rank = MS_LOCK_TABLE}; /* for the rest */
static struct ms_list unused, released;
static atomic_size_t ever_used;
static uint64_t seen_allocations[REMEMBERED];
static uint64_t seed, drawn;
static size_t ring_count;
static bool has_worker;

static struct ms_rts *rts_of(const struct ms_rts_send *send)
{
    return &ms_own_segment()->rts[send - table];
}

static struct ms_rts_send *send_of(struct ms_link *link)
{
    return MS_CONTAINER(link, struct ms_rts_send, link);
}

static bool take(struct ms_rts_send *send)
{
    return send->is_available && atomic_exchange(&send->is_available, false);
}

static void put_back(struct ms_rts_send *send)
{
    atomic_store_explicit(&send->is_available, true, memory_order_release);
}

/* ---- Moving the data ---- */

static void end_move(struct ms_rts_send *send)
{
    bool has_moved = rts_of(send)->place != MS_RTS_ON_DEVICE;

    if (has_moved)
        send->to->polls_at_move = send->to->segment->polls + 1;
    ms_rndv_end_move(&send->data, has_moved);
}

bool ms_rts_is_receiver_away(const struct ms_rts_send *send)
{
    return send->to->polls_at_move == send->to->segment->polls + 1;
}

/* A receiver that has drained some has taken its buffer off the list. */
void ms_rts_push(struct ms_rts_send *send)
{
    if (!take(send))
        return;
    if (!send->data.rndv->drained && ms_rndv_begin_move(&send->data)) {
        ms_push(rts_of(send), ms_rndv_rest(&send->data), send->to);
        end_move(send);
    }
    put_back(send);
}

/* The receiver has been promised the data, so a failure ends the job. */
static bool begin_spill(struct ms_rts_send *send, struct ms_copier *copier)
{
    struct ms_rts *rts = rts_of(send);

    if (!ms_rndv_begin_move(&send->data))
        return false;

    struct ms_copy copy = {ms_rts_inline_view(rts), ms_rndv_rest(&send->data),
                           .bytes = rts->bytes - send->data.rndv->drained};
    bool fits = copy.bytes <= MS_RTS_INLINE_BYTES;
    ms_must(fits ? ms_copier_add(copier, &copy)
                 : ms_spill_write(copy.from, copy.bytes, &rts->spill));
    rts->place = fits ? MS_RTS_INLINE : MS_RTS_IN_FILE;
    return true;
}

bool ms_rts_begin_spill(struct ms_rts_send *send, struct ms_copier *copier)
{
    if (!take(send))
        return false;

    bool has_begun = begin_spill(send, copier);
    if (!has_begun)
        put_back(send);
    return has_begun;
}

void ms_rts_end_spill(struct ms_rts_send *send)
{
    end_move(send);
    put_back(send);
}

uint64_t ms_rts_idle_ns(struct ms_rts_send *send)
{
    uint64_t idle_ns = 0;

    if (take(send)) {
        idle_ns = ms_rndv_idle_ns(&send->data);
        put_back(send);
    }
    return idle_ns;
}

/* ---- What a receiver waits for ---- */

static bool is_stuck(struct ms_rndv_send *data)
{
    return ms_rndv_is_refused(data) ||
           (ms_rndv_is_fill_due(data) && !data->block && ms_rndv_idle_ns(data) > RING_GRACE_NS);
}

/* True if it has made a copy. */
static bool serve(struct ms_rts_send *send)
{
    struct ms_copier copier = {0};

    if (!take(send))
        return false;

    bool spills = is_stuck(&send->data) && begin_spill(send, &copier);
    ms_must(ms_rndv_fill(&send->data, &copier));
    bool copies = spills || !ms_copier_is_empty(&copier);
    ms_must(ms_copier_flush(&copier, MPI_SUCCESS));
    ms_rndv_fill(&send->data, NULL);
    if (spills)
        end_move(send);
    put_back(send);
    return copies;
}

bool ms_rts_has_left(struct ms_rts_send *send)
{
    const struct ms_rndv *rndv = send->data.rndv;

    if (rndv->is_pipelined)
        send->served_at = ms_now_ns();
    if (rndv->is_pipelined || rndv->state == MS_RNDV_REFUSED)
        serve(send);
    return rndv->has_moved || rndv->state == MS_RNDV_DONE;
}

static bool keeps_worker(void)
{
    ms_lock(&lock);
    bool keeps = has_worker = ring_count;
    ms_unlock(&lock);
    return keeps;
}

static void fill_rings(struct ms_job *job)
{
    struct ms_backoff backoff = {0};

    (void)job;
    for (; keeps_worker(); ms_backoff_pause_helper(&backoff))
        for (struct ms_rts_send *send = table; send < table + ever_used; send++)
            if (send->has_ring && ms_now_ns() > send->served_at + FILL_GRACE_NS && serve(send))
                backoff = (struct ms_backoff){0};
}

static void count_ring(struct ms_rts_send *send)
{
    static struct ms_job job = {.run = fill_rings};

    send->served_at = ms_now_ns();
    ms_lock(&lock);
    bool calls_worker = !has_worker;
    has_worker = send->has_ring = true;
    ring_count++;
    ms_unlock(&lock);
    if (calls_worker)
        ms_worker_submit(&job);
}

/* ---- The life of a send ---- */

static bool is_received(const struct ms_rts_send *send)
{
    return !send->data.rndv || !send->data.rndv->has_moved ||
           send->data.rndv->state == MS_RNDV_DONE;
}

static void recycle(struct ms_rts_send *send)
{
    const struct ms_rts *rts = rts_of(send);

    if (rts->place == MS_RTS_IN_FILE)
        ms_spill_free(&rts->spill, rts->bytes - send->data.rndv->drained);
    ms_rndv_close(&send->data);
    ms_list_append(&unused, &send->link);
}

static void recycle_received(void)
{
    MS_EACH(link, &released)
        if (is_received(send_of(link))) {
            ms_list_remove(&released, link);
            recycle(send_of(link));
        }
}

void ms_rts_count(const struct ms_rts_send *send, const char *name)
{
    const struct ms_rts *rts = rts_of(send);
    const struct ms_rndv *rndv = send->data.rndv;
    bool is_mapped = rts->place == MS_RTS_ON_DEVICE || rts->place == MS_RTS_PUSHED;
    bool is_pushed_whole = rndv->is_pipelined && rts->place == MS_RTS_PUSHED;
    size_t mapped = is_mapped ? rts->bytes : rndv->drained;

    ms_trace("%s: %zu bytes have gone from device to device, and %zu through the host", name,
             mapped, (size_t)rts->bytes - mapped);
    ms_summary_add(name, MS_BYTES_MAPPED, mapped);
    ms_summary_add(name, MS_BYTES_RELAYED, send->is_relayed && !is_pushed_whole ? mapped : 0);
    ms_summary_add(name, MS_BYTES_SHARED, rts->bytes - mapped);
}

void ms_rts_release(struct ms_rts_send *send)
{
    for (struct ms_backoff backoff = {0}; send->is_published && !take(send);)
        ms_backoff_pause(&backoff);
    if (send->staging.pool)
        ms_pool_unreserve(send->staging.pool, send->staging.bytes);

    ms_lock(&lock);
    ring_count -= send->has_ring;
    send->has_ring = false;
    if (is_received(send))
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

static uint64_t draw_placeholder(const struct ms_rts_send *send)
{
    if (!drawn)
        seed = ms_random_id();
    return ms_mix(seed, ++drawn) / MS_RTS_COUNT * MS_RTS_COUNT + (uint64_t)(send - table);
}

/* Those that have been used come first, since their inline data has memory already. */
static struct ms_rts_send *take_unused(const struct ms_buffer *buffer)
{
    struct ms_rts_send *send = NULL;

    ms_lock(&lock);
    if (!unused.first || buffer->bytes > MS_RTS_INLINE_BYTES) /* which may need the spill file */
        recycle_received();
    if (is_worth_mapping(buffer)) {
        if (unused.last)
            ms_list_remove(&unused, &(send = send_of(unused.last))->link);
        else if (ever_used < MS_RTS_COUNT)
            send = &table[ever_used++];
    }
    if (send)
        rts_of(send)->placeholder = draw_placeholder(send);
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
static bool open_relayed(struct ms_rts_send *send, const struct ms_buffer *buffer,
                         struct ms_copier *copier)
{
    struct ms_device *device = buffer->view.device;
    struct ms_reservation staging = ms_rndv_staging_for(device, buffer->bytes);
    struct ms_block *packed = NULL;

    if (staging.pool && !ms_pool_reserve(staging.pool, staging.bytes))
        send->staging = staging;
    if (ms_rndv_may_pack(buffer->bytes))
        packed = ms_pool_take(&device->arena, buffer->bytes);
    send->is_relayed = (packed || device->rings.bytes) &&
                       ms_rndv_open(&send->data, send->to->endpoint, buffer, NULL, packed) &&
                       !ms_rndv_fill(&send->data, copier);
    ms_error_forget();
    return send->is_relayed;
}

/* A small message is no quicker through our device memory, or with gaps, than through the host. */
static bool open_data(struct ms_rts_send *send, const struct ms_buffer *buffer,
                      struct ms_copier *copier)
{
    struct ms_endpoint *to = send->to->endpoint;
    bool is_large = buffer->bytes > MS_EAGER_BYTES;
    struct ms_rkey rkey;

    ms_buffer_rkey(buffer, is_large, &rkey);
    if (ms_rndv_can_offer(to, buffer, &rkey))
        return ms_rndv_open(&send->data, to, buffer, &rkey, NULL);
    return is_large && open_relayed(send, buffer, copier);
}

int ms_rts_prepare(struct ms_comm *comm, int rank, int tag, const struct ms_buffer *buffer,
                   struct ms_copier *copier, struct ms_rts_send **out)
{
    struct ms_neighbour *to = ms_bypass_peer(comm, rank);
    struct ms_rts_send *send;

    *out = NULL;
    ms_engine_look_around();
    if (!to || !may_bypass(to, tag, buffer))
        return MPI_SUCCESS;
    int err = ms_progress_start(); /* for the patrol */
    err = err ? err : ms_buffer_prepare(buffer, NULL);
    if (err || !(send = take_unused(buffer)))
        return err;

    struct ms_rts *rts = rts_of(send);
    send->to = to;
    send->staging.pool = NULL;
    send->is_published = send->is_relayed = false;
    rts->context = comm->context;
    rts->bytes = buffer->bytes;
    rts->source = comm->bypass->rank;
    rts->tag = tag;
    rts->sender = (uint16_t)ms_neighbours.self;
    atomic_store_explicit(&rts->place, MS_RTS_ON_DEVICE, memory_order_relaxed);
    if (open_data(send, buffer, copier))
        *out = send;
    else
        ms_rts_release(send);
    return MPI_SUCCESS;
}

const uint64_t *ms_rts_publish(struct ms_rts_send *send)
{
    struct ms_rts *rts = rts_of(send);
    struct ms_segment *receiver = send->to->segment;
    uint32_t older = 0;

    rts->rndv = ms_rndv_number(&send->data);
    ms_rndv_fill(&send->data, NULL);
    send->is_published = true;
    put_back(send);
    if (send->data.rndv->is_pipelined)
        count_ring(send);

    receiver->unclaimed++;
    do
        rts->next = older;
    while (!atomic_compare_exchange_weak(&receiver->newest, &older, ms_rts_number(rts)));
    return &rts->placeholder;
}

/* A probe sets the first flag before the MPI delivers, and the second before it clears the first.
 */
bool ms_rts_is_matched(const struct ms_rts_send *send)
{
    return !send->to->segment->is_probing && !rts_of(send)->is_only_probed;
}

void ms_rts_patrol(void)
{
    for (size_t i = 0; i < ever_used; i++)
        serve(&table[i]);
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

void ms_rts_drain(void)
{
    if (!ms_neighbours.count)
        return;
    ms_own_segment()->has_left = true;
    for (struct ms_backoff backoff = {0}; is_any_awaited(); ms_backoff_pause(&backoff)) {
        ms_rts_patrol();
        ms_runtime_poke();
    }
    ms_lock(&lock);
    ever_used = 0; /* a session may patrol again, when the segments are gone */
    ring_count = 0;
    unused = released = (struct ms_list){0};
    ms_unlock(&lock);
    ms_spill_close();
}
