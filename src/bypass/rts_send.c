/* The sender's side of rts.h: the life of a send. */
#include "config.h"

#include "bypass/rts_send.h"

#include "bypass/spill.h"
#include "engine/engine.h"
#include "engine/progress.h"
#include "util/log.h"
#include "util/runtime.h"
#include "util/settings.h"
#include "util/summary.h"

enum {
    REMEMBERED = 256
};

struct ms_rts_send ms_rts_sends[MS_RTS_COUNT];
atomic_size_t ms_rts_send_count;

static struct ms_lock lock = {.rank = MS_LOCK_TABLE}; /* for the rest */
static struct ms_list unused, released;
static uint64_t seen_allocations[REMEMBERED];
static uint64_t seed, drawn;

static struct ms_rts_send *send_of(struct ms_link *link)
{
    return MS_CONTAINER(link, struct ms_rts_send, link);
}

static bool is_received(const struct ms_rts_send *send)
{
    return !send->data.rndv || !send->data.rndv->has_moved ||
           send->data.rndv->state == MS_RNDV_DONE;
}

static void recycle(struct ms_rts_send *send)
{
    const struct ms_rts *rts = ms_rts_of(send);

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
    const struct ms_rts *rts = ms_rts_of(send);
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
    if (send->is_published)
        ms_rts_end_serving(send);
    if (send->staging.pool)
        ms_pool_unreserve(send->staging.pool, send->staging.bytes);

    ms_lock(&lock);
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
    return ms_mix(seed, ++drawn) / MS_RTS_COUNT * MS_RTS_COUNT + (uint64_t)(send - ms_rts_sends);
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
        else if (ms_rts_send_count < MS_RTS_COUNT)
            send = &ms_rts_sends[ms_rts_send_count++];
    }
    if (send)
        ms_rts_of(send)->placeholder = draw_placeholder(send);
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

    if (staging.pool && !ms_pool_reserve(staging.pool, staging.bytes))
        send->staging = staging;
    send->is_relayed = ms_rndv_open_relayed(&send->data, send->to->endpoint, buffer) &&
                       !ms_rndv_fill(&send->data, copier);
    ms_error_forget();
    return send->is_relayed;
}

/* A small message is no quicker through our device memory than through the host. */
static bool open_data(struct ms_rts_send *send, const struct ms_buffer *buffer,
                      struct ms_exported **held, struct ms_copier *copier)
{
    struct ms_endpoint *to = send->to->endpoint;
    bool is_large = buffer->bytes > MS_EAGER_BYTES;
    struct ms_rkey rkey;

    ms_export_buffer(buffer, true, held, &rkey);
    if (ms_rndv_can_offer(to, buffer, &rkey))
        return ms_rndv_open(&send->data, to, buffer, &rkey);
    return is_large && open_relayed(send, buffer, copier);
}

int ms_rts_prepare(struct ms_comm *comm, int rank, int tag, const struct ms_buffer *buffer,
                   struct ms_exported **held, struct ms_copier *copier, struct ms_rts_send **out)
{
    struct ms_neighbour *to = ms_bypass_peer(comm, rank);
    struct ms_rts_send *send;

    *out = NULL;
    ms_engine_look_around();
    if (!to || !may_bypass(to, tag, buffer))
        return MPI_SUCCESS;
    int err = ms_progress_start(); /* for the patrol */
    err = err ? err : (held ? ms_buffer_prepare : ms_buffer_prepare_new)(buffer, NULL);
    if (err || !(send = take_unused(buffer)))
        return err;

    struct ms_rts *rts = ms_rts_of(send);
    send->to = to;
    send->staging.pool = NULL;
    send->is_published = send->is_relayed = false;
    rts->context = comm->context;
    rts->bytes = buffer->bytes;
    rts->source = comm->bypass->rank;
    rts->tag = tag;
    rts->sender = (uint16_t)ms_neighbours.self;
    atomic_store_explicit(&rts->place, MS_RTS_ON_DEVICE, memory_order_relaxed);
    if (open_data(send, buffer, held, copier))
        *out = send;
    else
        ms_rts_release(send);
    return MPI_SUCCESS;
}

const uint64_t *ms_rts_publish(struct ms_rts_send *send)
{
    struct ms_rts *rts = ms_rts_of(send);
    struct ms_segment *receiver = send->to->segment;
    uint32_t older = 0;

    rts->rndv = ms_rndv_number(&send->data);
    ms_rndv_publish(&send->data);
    send->is_published = true;
    ms_rts_begin_serving(send);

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
    return !send->to->segment->is_probing && !ms_rts_of(send)->is_only_probed;
}

void ms_rts_patrol(void)
{
    for (size_t i = 0; i < ms_rts_send_count; i++)
        ms_rts_serve(&ms_rts_sends[i]);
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
    ms_rts_send_count = 0; /* a session may patrol again, when the segments are gone */
    unused = released = (struct ms_list){0};
    ms_unlock(&lock);
    ms_rts_stop_serving();
    ms_spill_close();
}
