/* The receiver's side of rts.h. */
#include "config.h"

#include "bypass/rts.h"

#include "bypass/spill.h"

/* The unclaimed RTSs, oldest first. Each has the link before its number. */
static struct ms_link links[MS_MOST_NEIGHBOURS * MS_RTS_COUNT];
static bool is_listed[MS_MOST_NEIGHBOURS * MS_RTS_COUNT];
static struct ms_list unclaimed;
static struct ms_link *cursor;

static struct ms_rts *rts_at(size_t index)
{
    return &ms_neighbours.all[index / MS_RTS_COUNT].segment->rts[index % MS_RTS_COUNT];
}

static struct ms_rts *rts_of(const struct ms_link *link)
{
    return rts_at((size_t)(link - links));
}

static void list_new(void)
{
    _Atomic uint32_t *newest = &ms_own_segment()->newest;
    struct ms_link *oldest = NULL;

    for (uint32_t number = *newest ? atomic_exchange(newest, 0) : 0; number;
         number = rts_at(number - 1)->next) {
        is_listed[number - 1] = true;
        links[number - 1].next = oldest;
        oldest = &links[number - 1];
    }
    MS_EACH(link, &(struct ms_list){.first = oldest})
        ms_list_append(&unclaimed, link);
}

static bool is_like(const struct ms_rts *rts, const struct ms_comm *comm, const MPI_Status *status)
{
    return rts->context == comm->context && rts->source == status->MPI_SOURCE &&
           rts->tag == status->MPI_TAG;
}

struct ms_rts *ms_rts_find(const struct ms_comm *comm, const MPI_Status *status)
{
    list_new();
    MS_EACH(link, &unclaimed)
        if (is_like(rts_of(link), comm, status))
            return rts_of(link);
    return NULL;
}

bool ms_rts_may_be_placeholder(struct ms_comm *comm, const MPI_Status *status)
{
    int bytes = 0;
    int cancelled = 0;

    if (!ms_rts_is_expected())
        return false;
    PMPI_Get_count(status, MPI_BYTE, &bytes);
    PMPI_Test_cancelled(status, &cancelled);
    return bytes == MS_PLACEHOLDER_BYTES && !cancelled && ms_bypass_peer(comm, status->MPI_SOURCE);
}

struct ms_rts *ms_rts_claim(struct ms_comm *comm, const MPI_Status *status, uint64_t bytes)
{
    const struct ms_neighbour *sender = ms_bypass_peer(comm, status->MPI_SOURCE);
    size_t index = (size_t)(sender - ms_neighbours.all) * MS_RTS_COUNT + bytes % MS_RTS_COUNT;
    struct ms_rts *rts = rts_at(index);

    list_new();
    if (!is_listed[index] || rts->placeholder != bytes || !is_like(rts, comm, status))
        return NULL;
    if (cursor == &links[index])
        cursor = cursor->prev;
    is_listed[index] = false;
    ms_list_remove(&unclaimed, &links[index]);
    ms_own_segment()->unclaimed--;
    return rts;
}

const struct ms_rts *ms_rts_next_unclaimed(void)
{
    list_new();
    cursor = cursor ? cursor->next : unclaimed.first;
    return cursor ? rts_of(cursor) : NULL;
}

void ms_rts_attach(const struct ms_rts *rts, struct ms_rndv_receive *receive)
{
    ms_rndv_attach(receive, ms_neighbours.all[rts->sender].endpoint, rts->rndv);
}

int ms_rts_take_moved(const struct ms_rts *rts, const struct ms_buffer *to, size_t pulled,
                      struct ms_copier *copier)
{
    struct ms_copy copy = {ms_view_from(to->view, pulled), .bytes = to->bytes - pulled};

    switch ((enum ms_rts_place)rts->place) {
    case MS_RTS_INLINE:
        copy.from = ms_rts_inline_view(rts);
        return ms_copier_add(copier, &copy);
    case MS_RTS_IN_FILE:
        return ms_spill_read(&rts->spill, copy.to, copy.bytes);
    case MS_RTS_PUSHED_TAIL:
        copy.from = ms_view_of_host(&rts->head);
        copy.bytes = MS_MIN(copy.bytes, sizeof rts->head);
        return ms_copier_add(copier, &copy);
    default:
        return MPI_SUCCESS;
    }
}
