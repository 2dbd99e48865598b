/* The receiver's side of rndv.h. */
#include "config.h"

#include "bypass/rndv.h"

#include "bypass/spill.h"
#include "engine/engine.h"
#include "transport/ipc.h"
#include "transport/reach.h"

/* The unclaimed descriptors, oldest first. Each has the link before its number. */
static struct ms_link links[MS_MOST_NEIGHBOURS * MS_RNDVS];
static bool is_listed[MS_MOST_NEIGHBOURS * MS_RNDVS];
static struct ms_list unclaimed;
static struct ms_link *cursor;

static struct ms_rndv *rndv_at(size_t index)
{
    return &ms_neighbours.all[index / MS_RNDVS].segment->rndvs[index % MS_RNDVS];
}

static struct ms_rndv *rndv_of(const struct ms_link *link)
{
    return rndv_at((size_t)(link - links));
}

static void list_new(void)
{
    _Atomic uint32_t *newest = &ms_own_segment()->newest;
    struct ms_link *oldest = NULL;

    for (uint32_t number = *newest ? atomic_exchange(newest, 0) : 0; number;
         number = rndv_at(number - 1)->next) {
        is_listed[number - 1] = true;
        links[number - 1].next = oldest;
        oldest = &links[number - 1];
    }
    MS_EACH(link, &(struct ms_list){.first = oldest})
        ms_list_append(&unclaimed, link);
}

static bool is_like(const struct ms_rndv *rndv, const struct ms_comm *comm,
                    const MPI_Status *status)
{
    return rndv->context == comm->context && rndv->source == status->MPI_SOURCE &&
           rndv->tag == status->MPI_TAG;
}

struct ms_rndv *ms_rndv_find(const struct ms_comm *comm, const MPI_Status *status)
{
    list_new();
    MS_EACH(link, &unclaimed)
        if (is_like(rndv_of(link), comm, status))
            return rndv_of(link);
    return NULL;
}

bool ms_rndv_may_be_placeholder(struct ms_comm *comm, const MPI_Status *status)
{
    int bytes = 0;
    int cancelled = 0;

    if (!ms_rndv_is_expected())
        return false;
    PMPI_Get_count(status, MPI_BYTE, &bytes);
    PMPI_Test_cancelled(status, &cancelled);
    return bytes == MS_PLACEHOLDER_BYTES && !cancelled && ms_bypass_peer(comm, status->MPI_SOURCE);
}

struct ms_rndv *ms_rndv_claim(struct ms_comm *comm, const MPI_Status *status, uint64_t bytes)
{
    const struct ms_neighbour *sender = ms_bypass_peer(comm, status->MPI_SOURCE);
    size_t index = (size_t)(sender - ms_neighbours.all) * MS_RNDVS + bytes % MS_RNDVS;
    struct ms_rndv *rndv = rndv_at(index);

    list_new();
    if (!is_listed[index] || rndv->placeholder != bytes || !is_like(rndv, comm, status))
        return NULL;
    if (cursor == &links[index])
        cursor = cursor->prev;
    is_listed[index] = false;
    ms_list_remove(&unclaimed, &links[index]);
    ms_own_segment()->unclaimed--;
    return rndv;
}

const struct ms_rndv *ms_rndv_next_unclaimed(void)
{
    list_new();
    cursor = cursor ? cursor->next : unclaimed.first;
    return cursor ? rndv_of(cursor) : NULL;
}

/* A receive into host memory borrows a device, which the program may have reset since. */
static struct ms_device *device_for(const struct ms_rndv *rndv, const struct ms_buffer *to)
{
    struct ms_device *device = ms_device_newest((int)rndv->rkey.backend);

    if (to->view.device)
        return to->view.device;
    if (rndv->sender == ms_neighbours.self)
        return (struct ms_device *)(uintptr_t)rndv->rkey.device;
    if (device && device->ops->check(device)) {
        ms_error_forget();
        return NULL;
    }
    return device;
}

static bool map(struct ms_rndv *rndv, const struct ms_buffer *to, struct ms_view *from,
                struct ms_pull *pull)
{
    struct ms_endpoint *sender = ms_neighbours.all[rndv->sender].endpoint;
    struct ms_device *device = device_for(rndv, to);

    if (device && ms_reach_is_untried(sender, &rndv->rkey, device))
        ms_engine_look_around();
    if (device && ms_ipc_open(sender, &rndv->rkey, device, from, &pull->mapping))
        return true;
    rndv->is_unmappable = sender->unmappable;
    rndv->state = MS_RNDV_REFUSED;
    return false;
}

bool ms_rndv_begin_pull(struct ms_rndv *rndv, const struct ms_buffer *to, struct ms_copier *copier,
                        struct ms_pull *pull)
{
    struct ms_copy copy = {to->view, .bytes = to->bytes};
    enum ms_rndv_state ready = MS_RNDV_READY;

    if (!atomic_compare_exchange_strong(&rndv->state, &ready, MS_RNDV_PULLING))
        return false;
    *pull = (struct ms_pull){0};
    switch ((enum ms_rndv_place)rndv->place) {
    case MS_RNDV_ON_DEVICE:
        if (!map(rndv, to, &copy.from, pull))
            return false;
        break;
    case MS_RNDV_INLINE:
        copy.from = ms_rndv_inline_view(rndv);
        break;
    case MS_RNDV_IN_FILE:
        pull->err = ms_spill_read(&rndv->spill, to->view, to->bytes);
        return true;
    case MS_RNDV_PUSHED:
        return true;
    case MS_RNDV_PUSHED_TAIL:
        copy.from = ms_view_of_host(&rndv->head);
        copy.bytes = MS_MIN(copy.bytes, sizeof rndv->head);
        break;
    }
    pull->err = ms_copier_add(copier, &copy);
    return true;
}

void ms_rndv_end_pull(struct ms_rndv *rndv, const struct ms_pull *pull)
{
    ms_ipc_release(pull->mapping);
    rndv->state = MS_RNDV_DONE; /* the sender may use it again, so this is our last touch */
}
