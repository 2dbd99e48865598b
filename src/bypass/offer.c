/* The sender's side of handoff.h.
 *
 * The data is offered where it lies, if the receiver can map that. It is spilled if it cannot, or
 * if the program wants its buffer back first. A small message then goes on the desk, where it
 * outlasts a reset of the device. A large one goes to our own device memory, or failing that to a
 * shared file. */
#include "config.h"

#include "bypass/handoff.h"

#include <sys/mman.h>
#include <unistd.h>

#include "engine/engine.h"
#include "engine/progress.h"
#include "util/runtime.h"
#include "util/settings.h"

enum {
    REMEMBERED = 256
};

struct ms_offered {
    struct ms_link link;
    struct ms_neighbour *to;
    struct ms_view data; /* contiguous */
    struct ms_block *spill;
    atomic_bool has_left;
};

static struct ms_offered table[MS_HANDOFFS];

static struct ms_lock lock = {.rank = MS_LOCK_TABLE}; /* for the rest */
static struct ms_list unused, released;
static atomic_size_t ever_used;
static uint64_t seen_allocations[REMEMBERED];

static struct ms_handoff *handoff_of(const struct ms_offered *offered)
{
    return &ms_own_desk()->handoffs[offered - table];
}

static struct ms_offered *offered_of(struct ms_link *link)
{
    return MS_CONTAINER(link, struct ms_offered, link);
}

static void recycle(struct ms_offered *offered)
{
    ms_block_release(offered->spill);
    if (handoff_of(offered)->place == MS_IN_FILE)
        close(handoff_of(offered)->file.fd);
    ms_list_append(&unused, &offered->link);
}

static void recycle_taken(void)
{
    MS_EACH(link, &released) {
        struct ms_offered *offered = offered_of(link);
        if (handoff_of(offered)->state == MS_HANDOFF_TAKEN) {
            ms_list_remove(&released, link);
            recycle(offered);
        }
    }
}

void ms_handoff_release(struct ms_offered *offered)
{
    ms_lock(&lock);
    if (handoff_of(offered)->state == MS_HANDOFF_TAKEN)
        recycle(offered);
    else
        ms_list_append(&released, &offered->link);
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

static struct ms_offered *take_unused(const struct ms_buffer *buffer)
{
    struct ms_offered *offered = NULL;

    ms_lock(&lock);
    if (!unused.first || buffer->bytes > MS_EAGER_BYTES) /* which may need their memory */
        recycle_taken();
    if (is_worth_mapping(buffer)) {
        if (unused.last)
            ms_list_remove(&unused, &(offered = offered_of(unused.last))->link);
        else if (ever_used < MS_HANDOFFS)
            offered = &table[ever_used++];
    }
    ms_unlock(&lock);
    return offered;
}

void ms_handoff_count_empty(struct ms_circle *circle, int rank, int tag, bool persistent)
{
    struct ms_neighbour *to = circle ? ms_circle_peer(circle, rank) : NULL;

    if (to)
        to->empties[ms_tag_group(circle, tag)] += persistent ? UINT64_C(1) << 40 : 1;
}

static bool may_hand_off(const struct ms_circle *circle, const struct ms_neighbour *to, int tag,
                         struct ms_device *device)
{
    unsigned group = ms_tag_group(circle, tag);

    return tag >= 0 && tag <= ms_tag_ub && ms_settings.native.value != MS_ON &&
           ms_endpoint_can_map(to->endpoint, device) &&
           to->empties[group] == to->desk->empties[ms_neighbours.self][group];
}

/* False without device memory that the receiver can map. */
static bool queue_spill(struct ms_offered *offered, struct ms_copier *copier)
{
    struct ms_handoff *handoff = handoff_of(offered);
    struct ms_view from = offered->data;
    struct ms_block *block = NULL;

    if (ms_pool_get(&from.device->arena, handoff->bytes, &block) || !block->region->exported ||
        ms_copier_add(copier, &(struct ms_copy){ms_view_of_block(block), from,
                                                .bytes = handoff->bytes, .shared = true})) {
        ms_error_forget();
        ms_block_release(block);
        return false;
    }
    offered->spill = block;
    offered->data = ms_view_of_block(block);
    ms_rkey_of_block(block, &handoff->rkey);
    return true;
}

int ms_handoff_prepare(struct ms_circle *circle, int rank, int tag, const struct ms_buffer *buffer,
                       struct ms_copier *copier, struct ms_offered **out)
{
    struct ms_neighbour *to = ms_circle_peer(circle, rank);
    struct ms_offered *offered;

    *out = NULL;
    ms_engine_look_around();
    if (!to || !may_hand_off(circle, to, tag, buffer->view.device))
        return MPI_SUCCESS;
    int err = ms_progress_start(); /* for the patrol */
    err = err ? err : ms_buffer_prepare(buffer, NULL);
    if (err || !(offered = take_unused(buffer)))
        return err;

    struct ms_handoff *handoff = handoff_of(offered);
    *offered = (struct ms_offered){.to = to, .data = buffer->view};
    handoff->context = circle->context;
    handoff->bytes = buffer->bytes;
    handoff->tag = tag;
    handoff->sender = (uint16_t)ms_neighbours.self;
    handoff->place = MS_ON_DEVICE;
    handoff->rkey.id = 0;
    if (!to->endpoint->inbox->map_cache_full)
        ms_buffer_rkey(buffer, false, &handoff->rkey);

    /* A small message is no quicker through our device memory than through the host. */
    offered->has_left = !handoff->rkey.id;
    if (handoff->rkey.id || (buffer->bytes > MS_EAGER_BYTES && queue_spill(offered, copier)))
        *out = offered;
    else
        ms_handoff_release(offered);
    return MPI_SUCCESS;
}

void ms_handoff_publish(struct ms_offered *offered)
{
    struct ms_handoff *handoff = handoff_of(offered);
    _Atomic uint32_t *newest = &offered->to->desk->newest;
    uint32_t number = (uint32_t)(ms_neighbours.self * MS_HANDOFFS + (int)(offered - table) + 1);
    uint32_t older = 0;

    handoff->state = MS_HANDOFF_OFFERED;
    do
        handoff->next = older;
    while (!atomic_compare_exchange_weak(newest, &older, number));
}

static bool begin_move(struct ms_offered *offered, enum ms_handoff_state from)
{
    struct ms_handoff *handoff = handoff_of(offered);

    return handoff->state == from &&
           atomic_compare_exchange_strong(&handoff->state, &from, MS_HANDOFF_MOVING);
}

void ms_handoff_reoffer(struct ms_offered *offered)
{
    offered->has_left = true;
    handoff_of(offered)->state = MS_HANDOFF_OFFERED;
}

/* The receiver has been promised the data, so a failure ends the job. */
static void queue_spill_to_desk(struct ms_offered *offered, struct ms_copier *copier)
{
    struct ms_handoff *handoff = handoff_of(offered);
    struct ms_copy copy = {ms_handoff_desk_view(handoff), offered->data, .bytes = handoff->bytes};

    ms_must(ms_copier_add(copier, &copy));
    handoff->place = MS_ON_DESK;
}

static void spill_to_host(struct ms_offered *offered)
{
    struct ms_handoff *handoff = handoff_of(offered);
    struct ms_copier copier = {0};
    void *at;

    if (handoff->bytes <= MS_DESK_BYTES) {
        queue_spill_to_desk(offered, &copier);
        ms_must(ms_copier_flush(&copier, MPI_SUCCESS));
    } else {
        ms_must(ms_shared_create(handoff->bytes, &handoff->file));
        ms_must(ms_shared_map(&handoff->file, handoff->bytes, &at));
        ms_must(ms_copy_now(ms_view_of_host(at), offered->data, handoff->bytes));
        munmap(at, handoff->bytes);
        handoff->place = MS_IN_FILE;
    }
    ms_handoff_reoffer(offered);
}

static void answer_refusal(struct ms_offered *offered)
{
    if (!begin_move(offered, MS_HANDOFF_REFUSED))
        return;
    if (handoff_of(offered)->is_unmappable)
        offered->to->endpoint->unmappable = true;
    spill_to_host(offered);
}

bool ms_handoff_has_left(struct ms_offered *offered)
{
    answer_refusal(offered);
    return offered->has_left || handoff_of(offered)->state == MS_HANDOFF_TAKEN;
}

bool ms_handoff_spill(struct ms_offered *offered, struct ms_copier *copier)
{
    if (offered->has_left || !begin_move(offered, MS_HANDOFF_OFFERED))
        return false;
    if (handoff_of(offered)->bytes <= MS_DESK_BYTES) {
        queue_spill_to_desk(offered, copier);
        return true;
    }
    if (queue_spill(offered, copier))
        return true;
    spill_to_host(offered);
    return false;
}

void ms_handoff_patrol(void)
{
    for (size_t i = 0; i < ever_used; i++)
        answer_refusal(&table[i]);
    ms_lock(&lock);
    recycle_taken();
    ms_unlock(&lock);
}

static bool is_any_awaited(void)
{
    bool is = false;

    ms_lock(&lock);
    MS_EACH(link, &released)
        is = is || !offered_of(link)->to->desk->has_left;
    ms_unlock(&lock);
    return is;
}

void ms_handoff_drain(void)
{
    for (struct ms_backoff backoff = {0}; is_any_awaited(); ms_backoff_pause(&backoff)) {
        ms_handoff_patrol();
        ms_runtime_poke();
    }
    ms_lock(&lock);
    ever_used = 0; /* a session may patrol again, when the desks are gone */
    unused = released = (struct ms_list){0};
    ms_unlock(&lock);
}
