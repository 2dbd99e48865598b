/* Takes messages out of the FIFOs when the engine has to match them, and keeps the counts. */
#include "config.h"

#include "kernel_route/p2p/fifo.h"

#include "engine/engine.h"
#include "kernel_route/p2p/suspended.h"
#include "p2p/flow.h"
#include "p2p/protocol.h"

enum extent {
    WHILE_POSTED,
    ALL
};

static void count_pending(const struct ms_channel *channel, int64_t change)
{
    ms_board_add(&ms_channel_board(channel)->engine.pending, change);
}

void ms_fifo_stamp(const struct ms_comm *comm, int rank, struct ms_envelope *envelope)
{
    struct ms_channel *channel = comm->channel;
    int place = channel && envelope->context == comm->context ? ms_channel_place(comm, rank) : -1;

    if (place < 0 || !channel->peers[place].control)
        return;
    envelope->flags |= MS_COUNTED;
    envelope->to = ms_cursor_count(ms_board_get(&channel->outbox->host.tails[place]));
    channel->outbox->envelopes[place]++;
    ms_board_add(&channel->peers[place].control->board.engine.pending, 1);
}

void ms_fifo_count_posted(const struct ms_transfer *receive, int change)
{
    struct ms_comm *comm = receive->task.comm;

    if (ms_transfer_has_own_context(receive))
        return;
    comm->posted += change;
    if (comm->channel && comm->channel->counts)
        count_pending(comm->channel, change);
}

void ms_fifo_remove(struct ms_arrival *arrival)
{
    const struct ms_channel *channel =
        arrival->envelope.flags & MS_COUNTED ? ms_channel_find(arrival->envelope.context) : NULL;

    ms_match_remove(arrival);
    if (channel)
        count_pending(channel, -1);
}

/* channel may be NULL. */
static bool match_or_keep(const struct ms_channel *channel, struct ms_envelope envelope,
                          const void *payload)
{
    struct ms_posted *posted = ms_match_receive(&envelope);
    bool was_counted = channel && envelope.flags & MS_COUNTED;

    if (posted) {
        struct ms_transfer *receive = MS_CONTAINER(posted, struct ms_transfer, posted);
        ms_fifo_count_posted(receive, -1);
        if (was_counted)
            count_pending(channel, -1);
        ms_receive_match(receive, &envelope, payload);
        return true;
    }

    bool counts = channel && channel->counts && !was_counted;
    bool is_put = channel && envelope.kind == MS_EAGER && !(envelope.flags & MS_CHARGED);
    envelope.flags |= (counts ? MS_COUNTED : 0) | (is_put ? MS_CHARGED : 0);
    if (!ms_match_keep(&envelope, payload))
        return false;
    if (counts)
        count_pending(channel, 1);
    if (is_put) {
        struct ms_peer peer = ms_group_peer(channel->comm->group, envelope.source);
        ms_flow_absorb(&peer, envelope.bytes);
    }
    return true;
}

static struct ms_envelope envelope_of(const struct ms_channel *channel, int place,
                                      const struct ms_descriptor *message)
{
    return (struct ms_envelope){.context = channel->comm->context,
                                .bytes = message->bytes,
                                .source = channel->comm->group->local[place],
                                .tag = message->tag,
                                .kind = MS_EAGER,
                                .payload_bytes = (uint16_t)message->bytes};
}

static bool take_message(const struct ms_channel *channel, int place,
                         const struct ms_descriptor *message)
{
    const char *fifo = channel->peers[place].outbox->host.fifos.payload +
                       ms_fifo_start((unsigned)channel->ranks, (unsigned)channel->rank);

    return match_or_keep(channel, envelope_of(channel, place, message), fifo + message->source.at);
}

/* Gives the head after the messages that it has taken. The sender of an offer sends nothing more
 * until it has an answer, so the rest are offers too. */
static uint64_t take_messages(const struct ms_channel *channel, int place, uint64_t head,
                              uint64_t until, enum extent extent)
{
    const struct ms_host_fifos *host = &channel->peers[place].outbox->host;

    while (ms_cursor_count(head) < until && (extent == ALL || channel->comm->posted)) {
        const uint64_t count = ms_cursor_count(head);
        const struct ms_descriptor *message =
            &host->fifos.messages[channel->rank][count % MS_FIFO_MESSAGES];

        if (message->step) {
            ms_board_set(&ms_channel_board(channel)->bounced[place], count + 1);
            return ms_board_get(&host->tails[channel->rank]);
        }
        if (!take_message(channel, place, message))
            break;
        head = ms_cursor(count + 1, message->end);
    }
    return head;
}

/* Takes a peer's messages up to a count. False if some are left, as while a kernel takes them: see
 * ms_ask_for_matching(). One that reads pending as 0 then has not read our head too early. */
static bool take(const struct ms_channel *channel, int place, uint64_t until, enum extent extent)
{
    struct ms_board *board = ms_channel_board(channel);
    uint64_t own = ms_board_get(&board->engine.heads[place]);
    uint64_t kernel = ms_board_get(&board->kernel_heads[place]);

    if (ms_cursor_count(ms_cursor_later(own, kernel)) >= until)
        return true;
    if (kernel & MS_TAKING || !channel->counts)
        return false;

    count_pending(channel, 1);
    ms_board_set(&board->engine.heads[place], own | MS_TAKING);
    kernel = ms_board_get(&board->kernel_heads[place]);
    if (!(kernel & MS_TAKING))
        own = take_messages(channel, place, ms_cursor_later(own, kernel), until, extent);
    ms_board_set(&board->engine.heads[place], own);
    count_pending(channel, -1);
    ms_engine.worked = true;
    return ms_cursor_count(own) >= until;
}

/* The count after the last of a peer's messages that a posted receive or the probe accepts, or 0.
 * Should a kernel take some meanwhile, the answer may be wrong, and the next pass makes up for it.
 */
static uint64_t last_wanted(const struct ms_channel *channel, int place, uint64_t until,
                            const struct ms_pattern *probe)
{
    const struct ms_board *board = ms_channel_board(channel);
    const struct ms_descriptor *messages =
        channel->peers[place].outbox->host.fifos.messages[channel->rank];
    uint64_t head = ms_cursor_count(ms_cursor_later(ms_board_get(&board->engine.heads[place]),
                                                    ms_board_get(&board->kernel_heads[place])));

    for (; until > head; until--) {
        struct ms_envelope envelope =
            envelope_of(channel, place, &messages[(until - 1) % MS_FIFO_MESSAGES]);
        if (ms_match_has_receive(&envelope) ||
            (probe && ms_pattern_accepts(probe, envelope.context, envelope.source, envelope.tag)))
            return until;
    }
    return 0;
}

/* The count of a peer's messages that no envelope has asked for, or 0. While an envelope is on its
 * way, some of the messages may be later than that. */
static uint64_t unasked(const struct ms_channel *channel, int place)
{
    const struct ms_channel_peer *peer = &channel->peers[place];

    if (!peer->control)
        return 0;

    uint64_t tail = ms_board_get(&peer->outbox->host.tails[channel->rank]);
    return peer->outbox->envelopes[channel->rank] == peer->delivered ? ms_cursor_count(tail) : 0;
}

/* Kernels know nothing of credits: what holds them back is a full FIFO. So once the pool is empty,
 * messages stay there until they are wanted. probe may be NULL. */
static void take_unasked(const struct ms_channel *channel, int place,
                         const struct ms_pattern *probe)
{
    uint64_t until = unasked(channel, place);

    if (until && ms_flow_is_pool_empty())
        until = last_wanted(channel, place, until, probe);
    if (until)
        take(channel, place, until, probe ? ALL : WHILE_POSTED);
}

bool ms_fifo_deliver(const struct ms_envelope *envelope, const void *payload)
{
    struct ms_channel *channel = ms_channel_find(envelope->context);

    if (!channel || !(envelope->flags & MS_COUNTED))
        return match_or_keep(channel, *envelope, payload);

    int place = ms_channel_place(channel->comm, envelope->source);
    if (!take(channel, place, envelope->to, ALL) || !match_or_keep(channel, *envelope, payload))
        return false;
    channel->peers[place].delivered++;
    return true;
}

void ms_fifo_drain(const struct ms_comm *comm, const struct ms_pattern *probe)
{
    struct ms_channel *channel = comm->channel;

    for (int place = 0; channel && place < channel->ranks; place++)
        take_unasked(channel, place, probe);
    if (channel)
        ms_suspended_poll(channel);
}

/* Of a new channel. */
static void start_counting(struct ms_channel *channel)
{
    const struct ms_pattern any = {channel->comm->context, MPI_ANY_SOURCE, MPI_ANY_TAG,
                                   MPIX_ANY_INDEX};
    int64_t count = channel->comm->posted;

    for (struct ms_arrival *arrival = NULL; (arrival = ms_match_find(&any, arrival));) {
        count += !(arrival->envelope.flags & MS_COUNTED);
        arrival->envelope.flags |= MS_COUNTED;
    }
    count_pending(channel, count - 1);
    channel->counts = true;
}

/* A sender knocks until it has an answer. */
static void answer_knock(const struct ms_channel *channel)
{
    struct ms_board *board = ms_channel_board(channel);

    ms_board_set(&board->knock, 0);
    for (int place = 0; place < channel->ranks; place++) {
        uint64_t priority =
            __atomic_exchange_n(&board->urgent[place], MS_PATIENT, __ATOMIC_SEQ_CST);
        if (priority == MS_INSISTING || (priority == MS_ASKING && ms_suspended_has_any(channel)))
            take(channel, place, unasked(channel, place), ALL);
    }
}

void ms_fifo_poll(void)
{
    MS_EACH(link, &ms_channels) {
        struct ms_channel *channel = MS_CONTAINER(link, struct ms_channel, link);

        if (!channel->counts)
            start_counting(channel);
        ms_suspended_poll(channel);
        for (int place = 0; place < channel->ranks && channel->comm->posted; place++)
            take_unasked(channel, place, NULL);
        if (ms_board_get(&ms_channel_board(channel)->knock))
            answer_knock(channel);
    }
}
