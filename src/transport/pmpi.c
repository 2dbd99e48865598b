/* Messages between nodes, through the MPI, on each fabric's private communicator.
 *
 * The MPI may call the program from within any call that makes progress. So the engine only fills
 * and empties two queues, and progress() carries them to and from the MPI. */
#include "config.h"

#include "transport/fabric.h"

#include "device/copier.h"
#include "transport/bulk.h"
#include "util/error.h"
#include "util/memory.h"

enum {
    MOST_AT_ONCE = 64,
    MOST_UNCHECKED = 4 << 20, /* bytes between two synchronous sends */
    MOST_POSTED = 256,        /* on a fabric: with more, Open MPI 5 leaks in each pass */
    FEW_FABRICS = 8,          /* which are all probed in every pass */
    ACTIVE_NS = 10000000,     /* after its last message, a fabric is probed in every pass */
    IDLE_SHARE_NS = 1000      /* each fabric adds this to the period in which all are probed */
};

struct ms_pmpi_message {
    struct ms_link link;
    struct ms_peer peer;
    MPI_Request request;
    struct ms_envelope envelope; /* the MPI carries this and the payload */
    char payload[];
};

static struct ms_lock lock;
static struct ms_list outgoing, incoming;
static atomic_int unsent, undelivered;
static struct ms_list active; /* fabrics; guarded by ms_mpi_lock */

static struct ms_pmpi_message *message_of(struct ms_link *link)
{
    return link ? MS_CONTAINER(link, struct ms_pmpi_message, link) : NULL;
}

/* The engine cannot go on without its own messages. */
static void must(int code)
{
    ms_must(ms_error_from_mpi(code, "passing a message between nodes"));
}

static void enqueue(struct ms_list *queue, struct ms_pmpi_message *message)
{
    ms_lock(&lock);
    ms_list_append(queue, &message->link);
    ms_unlock(&lock);
}

static int send_message(const struct ms_peer *peer, const struct ms_envelope *envelope,
                        struct ms_view payload)
{
    struct ms_pmpi_message *message = ms_malloc(sizeof *message + envelope->payload_bytes);

    if (!message)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a message to another node");
    message->peer = *peer;
    message->envelope = *envelope;
    ms_copy_on_host(ms_view_of_host(message->payload), payload, envelope->payload_bytes);
    peer->fabric->backlog_bytes += sizeof *message + envelope->payload_bytes;
    peer->fabric->unsent++;
    unsent++;
    enqueue(&outgoing, message);
    return MPI_SUCCESS;
}

static bool deliver_all(ms_deliver_fn *deliver)
{
    bool moved = false;

    while (undelivered) {
        ms_lock(&lock);
        struct ms_pmpi_message *message = message_of(incoming.first);
        ms_unlock(&lock);
        if (!deliver(&message->envelope, message->payload))
            break;
        ms_lock(&lock);
        ms_list_remove(&incoming, &message->link);
        ms_unlock(&lock);
        free(message);
        undelivered--;
        moved = true;
    }
    return moved;
}

static void activate(struct ms_fabric *fabric, uint64_t now)
{
    if (!fabric->is_active)
        ms_list_append(&active, &fabric->link);
    fabric->is_active = true;
    fabric->active_at = now;
}

static void deactivate(struct ms_fabric *fabric)
{
    if (fabric->is_active)
        ms_list_remove(&active, &fabric->link);
    fabric->is_active = false;
}

static void sort_outgoing(uint64_t now)
{
    ms_lock(&lock);
    struct ms_list due = ms_list_take(&outgoing);
    ms_unlock(&lock);

    MS_EACH(link, &due) {
        struct ms_fabric *fabric = message_of(link)->peer.fabric;
        ms_list_append(&fabric->waiting, link);
        activate(fabric, now);
    }
}

static void forget(struct ms_pmpi_message *message)
{
    struct ms_fabric *fabric = message->peer.fabric;

    fabric->backlog_bytes -= sizeof *message + message->envelope.payload_bytes;
    free(message);
    fabric->unsent--;
    unsent--;
}

/* Nothing at its receiver waits for such a message, which would be left in the MPI if the fabric
 * ended first. So this rank leaves only once it has been received, and then sends no more. */
static bool is_unsolicited(const struct ms_pmpi_message *message)
{
    return message->envelope.protocol == MS_PROTOCOL_CREDIT ||
           message->envelope.protocol == MS_PROTOCOL_GROWTH;
}

static void post(struct ms_fabric *fabric, struct ms_pmpi_message *message)
{
    int bytes = (int)sizeof message->envelope + message->envelope.payload_bytes;

    /* The receiver's MPI would buffer without a bound what the engine there is slow to take. */
    fabric->unchecked += sizeof *message + message->envelope.payload_bytes;
    bool checks = fabric->unchecked > MOST_UNCHECKED || is_unsolicited(message);
    fabric->unchecked %= MOST_UNCHECKED + 1;
    must((checks ? PMPI_Issend : PMPI_Isend)(&message->envelope, bytes, MPI_BYTE,
                                             message->peer.rank, MS_CONTROL_TAG, fabric->comm,
                                             &message->request));
    ms_list_append(&fabric->sent, &message->link);
    fabric->posted++;
}

static void post_sends(struct ms_fabric *fabric)
{
    while (fabric->waiting.first && fabric->posted < MOST_POSTED) {
        struct ms_pmpi_message *message = message_of(fabric->waiting.first);

        ms_list_remove(&fabric->waiting, &message->link);
        if (fabric->has_left && is_unsolicited(message))
            forget(message);
        else
            post(fabric, message);
    }
}

static bool is_done(struct ms_pmpi_message *message)
{
    int done = 0;

    if (message)
        must(PMPI_Test(&message->request, &done, MPI_STATUS_IGNORE));
    return done;
}

static void reap(struct ms_fabric *fabric)
{
    for (struct ms_pmpi_message *message; is_done(message = message_of(fabric->sent.first));) {
        ms_list_remove(&fabric->sent, &message->link);
        fabric->posted--;
        forget(message);
    }
}

/* On MPICH 5.0 over UCX, a receive from any source can hang if its message is already there. So a
 * probe finds the sender first. */
static void start_receive(struct ms_fabric *fabric)
{
    MPI_Status status;
    int found;
    int bytes;

    must(PMPI_Iprobe(MPI_ANY_SOURCE, MS_CONTROL_TAG, fabric->comm, &found, &status));
    if (!found)
        return;
    PMPI_Get_count(&status, MPI_BYTE, &bytes);
    if ((fabric->arriving = ms_malloc(offsetof(struct ms_pmpi_message, envelope) + (size_t)bytes)))
        must(PMPI_Irecv(&fabric->arriving->envelope, bytes, MPI_BYTE, status.MPI_SOURCE,
                        MS_CONTROL_TAG, fabric->comm, &fabric->arriving->request));
}

static void receive(struct ms_fabric *fabric, uint64_t now)
{
    for (int i = 0; i < MOST_AT_ONCE && undelivered < MOST_AT_ONCE; i++) {
        if (!fabric->arriving)
            start_receive(fabric);
        if (fabric->arriving)
            activate(fabric, now);
        if (!is_done(fabric->arriving))
            return;
        enqueue(&incoming, fabric->arriving);
        fabric->arriving = NULL;
        undelivered++;
    }
}

static void serve_active(uint64_t now)
{
    MS_EACH(link, &active) {
        struct ms_fabric *fabric = MS_CONTAINER(link, struct ms_fabric, link);
        post_sends(fabric);
        receive(fabric, now);
        reap(fabric);
        if (now - fabric->active_at > ACTIVE_NS && !fabric->unsent && !fabric->arriving)
            deactivate(fabric);
    }
}

static void progress(void)
{
    static uint64_t all_probed_at, spanning;
    uint64_t now = spanning > FEW_FABRICS ? ms_now_ns() : 0;

    ms_bulk_progress();
    sort_outgoing(now);
    serve_active(now);
    if (now && now - all_probed_at < spanning * IDLE_SHARE_NS)
        return;

    spanning = 0;
    for (struct ms_fabric *fabric = ms_fabrics; fabric; fabric = fabric->next) {
        spanning += fabric->spans_nodes;
        if (fabric->spans_nodes && !fabric->is_active)
            receive(fabric, now);
    }
    all_probed_at = now ? ms_now_ns() : 0;
}

static bool is_sending(void)
{
    return unsent;
}

static size_t backlog_of(const struct ms_peer *peer)
{
    return peer->fabric->backlog_bytes;
}

void ms_transport_pmpi_close(struct ms_fabric *fabric)
{
    if (fabric->arriving)
        PMPI_Wait(&fabric->arriving->request, MPI_STATUS_IGNORE);
    free(fabric->arriving);
    deactivate(fabric);
}

const struct ms_transport ms_transport_pmpi = {
    .name = "MPI",
    .send = send_message,
    .poll = deliver_all,
    .is_sending = is_sending,
    .backlog = backlog_of,
    .progress = progress,
};
