/* The receiver's side of handoff.h. */
#include "config.h"

#include "bypass/handoff.h"

#include <sys/mman.h>

#include "transport/ipc.h"

/* The unclaimed handoffs from each neighbour, oldest first, by their numbers. */
static struct queue {
    uint32_t first, last;
} queues[MS_ROLL_MOST];
static size_t unclaimed;

static void append(uint32_t number)
{
    struct ms_handoff *handoff = ms_handoff_at(number);
    struct queue *queue = &queues[handoff->sender];

    handoff->next = 0;
    *(queue->first ? &ms_handoff_at(queue->last)->next : &queue->first) = number;
    queue->last = number;
    unclaimed++;
}

bool ms_handoff_any(void)
{
    _Atomic uint32_t *newest = &ms_own_desk()->newest;
    uint32_t oldest = 0;

    for (uint32_t number = *newest ? atomic_exchange(newest, 0) : 0, next; number; number = next) {
        next = ms_handoff_at(number)->next;
        ms_handoff_at(number)->next = oldest;
        oldest = number;
    }
    for (uint32_t next; oldest; oldest = next) {
        next = ms_handoff_at(oldest)->next;
        append(oldest);
    }
    return unclaimed;
}

static struct queue *queue_of(const struct ms_neighbour *from)
{
    return &queues[from - ms_neighbours.all];
}

/* Also gives the number of the one before it in its queue, or 0. */
static struct ms_handoff *find(const struct ms_circle *circle, const struct ms_neighbour *from,
                               int tag, uint32_t *before)
{
    *before = 0;
    for (uint32_t number = ms_handoff_any() ? queue_of(from)->first : 0; number;) {
        struct ms_handoff *handoff = ms_handoff_at(number);
        if (handoff->context == circle->context && handoff->tag == tag)
            return handoff;
        *before = number;
        number = handoff->next;
    }
    return NULL;
}

struct ms_handoff *ms_handoff_peek(const struct ms_circle *circle, const struct ms_neighbour *from,
                                   int tag)
{
    return find(circle, from, tag, &(uint32_t){0});
}

struct ms_handoff *ms_handoff_claim(const struct ms_circle *circle, const struct ms_neighbour *from,
                                    int tag)
{
    struct queue *queue = queue_of(from);
    uint32_t before;
    struct ms_handoff *handoff = find(circle, from, tag, &before);

    if (!handoff) {
        ms_own_desk()->empties[from - ms_neighbours.all][ms_tag_group(circle, tag)]++;
        return NULL;
    }
    *(before ? &ms_handoff_at(before)->next : &queue->first) = handoff->next;
    if (!handoff->next)
        queue->last = before;
    unclaimed--;
    return handoff;
}

bool ms_handoff_begin_pull(struct ms_handoff *handoff, struct ms_device *device,
                           struct ms_pull *pull)
{
    struct ms_endpoint *sender = ms_neighbours.all[handoff->sender].endpoint;
    enum ms_handoff_state offered = MS_HANDOFF_OFFERED;
    void *at;

    if (!atomic_compare_exchange_strong(&handoff->state, &offered, MS_HANDOFF_PULLING))
        return false;
    if (handoff->place == MS_ON_DESK) {
        *pull = (struct ms_pull){.from = ms_handoff_desk_view(handoff)};
        return true;
    }
    if (handoff->place == MS_IN_FILE) {
        ms_must(ms_shared_map(&handoff->file, handoff->bytes, &at));
        *pull = (struct ms_pull){.from = ms_view_of_host(at)};
        return true;
    }
    if (ms_ipc_open(sender, &handoff->rkey, device, &pull->from, &pull->mapping))
        return true;
    handoff->is_unmappable = sender->unmappable;
    handoff->state = MS_HANDOFF_REFUSED;
    return false;
}

void ms_handoff_end_pull(struct ms_handoff *handoff, const struct ms_pull *pull)
{
    if (handoff->place == MS_IN_FILE)
        munmap(pull->from.at, handoff->bytes);
    ms_ipc_release(pull->mapping);
    handoff->state = MS_HANDOFF_TAKEN; /* the sender may use it again, so this is our last touch */
}
