/* Messages within a node, through the ring in the receiver's inbox.
 *
 * A record starts a cache line, with its length; a length of 0 ends the ring for now. Writers take
 * turns, and each clears the length after its record before it sets its own. */
#include "config.h"

#include "transport/endpoint.h"
#include <sys/param.h>

#include "transport/transport.h"

#include "device/copier.h"
#include "util/error.h"
#include "util/memory.h"

enum {
    LINE = 64,
    MOST_AT_ONCE = 64
};

#define WRAP UINT64_MAX /* in place of a length: go on at the start of the ring */

struct record {
    _Atomic uint64_t length;
    struct ms_envelope envelope;
    char payload[];
};

struct waiting {
    struct ms_link link;
    struct ms_envelope envelope;
    char payload[];
};

static size_t backlog; /* of all peers together */

static struct record *record_at(struct ms_inbox *inbox, uint64_t position)
{
    return (struct record *)(inbox->ring + position % MS_RING_BYTES);
}

static bool has_room(struct ms_inbox *inbox, uint64_t end)
{
    if (end + LINE - inbox->known_head > MS_RING_BYTES)
        inbox->known_head = inbox->head;
    return end + LINE - inbox->known_head <= MS_RING_BYTES;
}

static bool push(struct ms_inbox *inbox, const struct ms_envelope *envelope, struct ms_view payload)
{
    uint64_t length = roundup(sizeof(struct record) + envelope->payload_bytes, LINE);

    /* Another writer holds the lock only for a moment, unless it has lost its core. */
    for (int tries = 0; !ms_lock_try(&inbox->writing); tries++, ms_relax())
        if (tries == 256)
            return false;

    uint64_t to_end = MS_RING_BYTES - inbox->tail % MS_RING_BYTES;
    uint64_t start = inbox->tail + (length > to_end ? to_end : 0);
    bool fits = has_room(inbox, start + length);
    if (fits) {
        struct record *record = record_at(inbox, start);
        atomic_store_explicit(&record_at(inbox, start + length)->length, 0, memory_order_relaxed);
        record->envelope = *envelope;
        ms_copy_on_host(ms_view_of_host(record->payload), payload, envelope->payload_bytes);
        /* The acquire in drain() then sees the record, and the zero after it. */
        atomic_store_explicit(&record->length, length, memory_order_release);
        if (start != inbox->tail)
            atomic_store_explicit(&record_at(inbox, inbox->tail)->length, WRAP,
                                  memory_order_release);
        inbox->tail = start + length;
    }
    ms_unlock(&inbox->writing);
    return fits;
}

static int send_message(const struct ms_peer *peer, const struct ms_envelope *envelope,
                        struct ms_view payload)
{
    struct ms_endpoint *endpoint = peer->endpoint;

    if (!endpoint->backlog.first && push(endpoint->inbox, envelope, payload))
        return MPI_SUCCESS;

    struct waiting *waiting = ms_malloc(sizeof *waiting + envelope->payload_bytes);
    if (!waiting)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a message whose receiver is busy");
    waiting->envelope = *envelope;
    ms_copy_on_host(ms_view_of_host(waiting->payload), payload, envelope->payload_bytes);
    ms_list_append(&endpoint->backlog, &waiting->link);
    backlog++;
    endpoint->backlog_bytes += sizeof *waiting + envelope->payload_bytes;
    return MPI_SUCCESS;
}

static bool flush(struct ms_endpoint *endpoint)
{
    bool moved = false;

    MS_EACH(link, &endpoint->backlog) {
        struct waiting *waiting = MS_CONTAINER(link, struct waiting, link);
        if (!endpoint->inbox->closed &&
            !push(endpoint->inbox, &waiting->envelope, ms_view_of_host(waiting->payload)))
            break;
        ms_list_remove(&endpoint->backlog, link);
        endpoint->backlog_bytes -= sizeof *waiting + waiting->envelope.payload_bytes;
        free(waiting);
        backlog--;
        moved = true;
    }
    return moved;
}

static bool drain(struct ms_inbox *inbox, ms_deliver_fn *deliver)
{
    uint64_t start = atomic_load_explicit(&inbox->head, memory_order_relaxed);
    uint64_t head = start;

    for (int i = 0; i < MOST_AT_ONCE; i++) {
        struct record *record = record_at(inbox, head);
        uint64_t length = atomic_load_explicit(&record->length, memory_order_acquire);
        if (length == WRAP)
            length = MS_RING_BYTES - head % MS_RING_BYTES;
        else if (!length || !deliver(&record->envelope, record->payload))
            break;
        head += length;
    }
    if (head != start)
        atomic_store_explicit(&inbox->head, head, memory_order_release);
    return head != start;
}

static bool poll_all(ms_deliver_fn *deliver)
{
    struct ms_endpoint *self = ms_self;
    bool moved = self && drain(self->inbox, deliver);

    for (struct ms_endpoint *endpoint = ms_endpoints; endpoint && backlog;
         endpoint = endpoint->next)
        moved |= flush(endpoint);
    return moved;
}

static bool is_sending(void)
{
    return backlog;
}

static size_t backlog_of(const struct ms_peer *peer)
{
    return peer->endpoint->backlog_bytes;
}

const struct ms_transport ms_transport_shm = {
    .name = "shared memory",
    .send = send_message,
    .poll = poll_all,
    .is_sending = is_sending,
    .backlog = backlog_of,
};
