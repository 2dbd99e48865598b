/* Point-to-point steps.
 *
 * Ranks make their calls in the order of one list of messages, so any call may block. A tag names
 * its sender, and receives are posted in the order of the sends, so every wildcard has one match.
 */
#include "stress.h"

enum {
    GUARD = 32, /* bytes on either side of a receive buffer */
    GUARD_PIECE = MOST_MESSAGES
};

/* This rank's part in a message. */
struct end {
    int piece;
    bool sends, guarded, persistent, synchronous;
    bool opens_loop; /* the other end is this rank's next call */
    int peer, tag, bytes;
    int block; /* if not 0, both sides walk their buffers backwards in blocks of this length */
    int asked_peer, asked_tag, room;
    char *buffer;
    MPI_Request request;
};

struct ends {
    struct end at[2 * MOST_MESSAGES];
    int count;
    bool unordered; /* tags alone tell the messages apart */
    bool at_once;   /* this rank starts all its calls before it waits */
};

struct data {
    char *at;
    int count;
    MPI_Datatype type;
};

static void add_end(struct step *step, struct ends *ends, struct end end)
{
    bool any_tag = !ends->unordered && !step->channel->shared;

    end.asked_peer = !end.sends && choose_odd(step, 3) ? MPI_ANY_SOURCE : end.peer;
    end.asked_tag = !end.sends && any_tag && end.asked_peer == end.peer && choose_odd(step, 3)
                        ? MPI_ANY_TAG
                        : end.tag;
    end.room = end.bytes;
    if (!end.sends && !end.block && choose(step, 3))
        end.room += test_random(&step->thread->own, SLACK / 2);
    end.guarded = !end.sends && choose(step, 4);
    end.persistent = choose(step, step->rounds > 1 ? 2 : 16);
    end.synchronous = choose_odd(step, 6);
    end.buffer = take(step, (size_t)end.room + 2UL * GUARD, 1) + GUARD;
    end.request = MPI_REQUEST_NULL;
    ends->at[ends->count++] = end;
}

static void shuffle(struct step *step, struct end *ends, int count)
{
    for (int i = count - 1; i > 0; i--) {
        int other = test_random(&step->thread->own, i + 1);
        struct end kept = ends[i];
        ends[i] = ends[other];
        ends[other] = kept;
    }
}

static void draw(struct step *step, struct ends *ends)
{
    const struct channel *channel = step->channel;

    ends->count = 0;
    ends->unordered = agree(step, 3);
    ends->at_once = ends->unordered && !choose(step, 3);
    for (int i = 0; i < step->count; i++) {
        int from = test_random(&step->common, channel->size), to = from;
        if (channel->size > 1 && !agree(step, 12))
            to = (from + 1 + test_random(&step->common, channel->size - 1)) % channel->size;

        int label = ends->unordered ? i : test_random(&step->common, 2);
        struct end end = {
            .piece = i,
            .tag = (label * MOST_THREADS + step->thread->index) * channel->size + from,
            .bytes = agree_length(step, 2),
        };
        if (agree(step, 16) && end.bytes >= 512) {
            end.block = 4 << test_random(&step->common, 7);
            end.bytes -= end.bytes % end.block;
        }

        bool receive_first = choose(step, 2);
        for (int side = 0; side < 2; side++) {
            end.sends = side == receive_first;
            end.peer = end.sends ? to : from;
            end.opens_loop = from == to && side == 0;
            if (channel->rank == (end.sends ? from : to))
                add_end(step, ends, end);
        }
    }
    if (ends->at_once)
        shuffle(step, ends->at, ends->count);
}

static struct data open_data(const struct end *end)
{
    struct data data = {end->buffer, end->room, MPI_BYTE};

    if (end->block) {
        OK(MPI_Type_vector(end->bytes / end->block, end->block, -end->block, MPI_BYTE, &data.type));
        OK(MPI_Type_commit(&data.type));
        data.at += end->bytes - end->block;
        data.count = 1;
    }
    return data;
}

static void close_data(struct data data)
{
    if (data.type != MPI_BYTE)
        OK(MPI_Type_free(&data.type));
}

#define ARGUMENTS(data, end)                                                                       \
    (data).at, (data).count, (data).type, (end)->asked_peer, (end)->asked_tag

static struct claim claim_of(const struct step *step, const struct end *end)
{
    return (struct claim){step->number, !end->sends, end->peer, end->tag, end->bytes};
}

static MPI_Status *status_for(struct step *step, const struct end *end)
{
    struct claim claim = claim_of(step, end);

    return choose(step, 3) ? MPI_STATUS_IGNORE : claim_statuses(step, 1, &claim);
}

static void produce(struct step *step, const struct end *end)
{
    struct test_queue *q = step->channel->line->q;

    trace(step, "%s %d bytes, blocks of %d, rank %d (%d), tag %d (%d)",
          end->sends ? "send" : "receive", end->bytes, end->block, end->peer, end->asked_peer,
          end->tag, end->asked_tag);
    if (end->sends && end->bytes)
        test_fill(q, end->buffer, (size_t)end->bytes, seed_of(step, end->piece));
    if (end->guarded)
        test_fill(q, end->buffer - GUARD, (size_t)end->room + 2UL * GUARD,
                  seed_of(step, GUARD_PIECE));
    step->thread->operations++;
}

/* A send buffer is checked, or spoilt, which shows a send that ended before it was read. */
static void consume(struct step *step, const struct end *end)
{
    size_t bytes = (size_t)end->bytes;
    int guard = seed_of(step, GUARD_PIECE);

    if (!end->sends || choose(step, 8))
        expect(step, end->buffer, 0, bytes, seed_of(step, end->piece));
    else if (choose(step, 4))
        test_fill(step->channel->line->q, end->buffer, bytes, guard);
    if (end->guarded) {
        expect(step, end->buffer - GUARD, 0, GUARD, guard);
        expect(step, end->buffer - GUARD, GUARD + bytes, (size_t)end->room + 2UL * GUARD, guard);
    }
}

static void probe_and_receive(struct step *step, const struct end *end, struct data data)
{
    struct claim claim = claim_of(step, end);
    MPI_Comm comm = step->channel->comm;
    MPI_Message message;

    trace(step, "probe");
    before_legacy(step);
    if (choose(step, 2)) {
        OK(MPI_Probe(end->asked_peer, end->asked_tag, comm, claim_statuses(step, 1, &claim)));
        OK(MPI_Recv(ARGUMENTS(data, end), comm, status_for(step, end)));
    } else {
        OK(MPI_Mprobe(end->asked_peer, end->asked_tag, comm, &message,
                      claim_statuses(step, 1, &claim)));
        OK(MPI_Mrecv(data.at, data.count, data.type, &message, status_for(step, end)));
    }
}

static void call_blocking(struct step *step, const struct end *end)
{
    struct data data = open_data(end);
    MPI_Comm comm = step->channel->comm;

    if (end->sends && end->synchronous) {
        OK((enqueues(step, "Ssend") ? MPIX_Ssend_enqueue : MPI_Ssend)(ARGUMENTS(data, end), comm));
    } else if (end->sends) {
        OK((enqueues(step, "Send") ? MPIX_Send_enqueue : MPI_Send)(ARGUMENTS(data, end), comm));
    } else if (choose_odd(step, 8)) {
        probe_and_receive(step, end, data);
    } else {
        bool enqueue = enqueues(step, "Recv");
        OK((enqueue ? MPIX_Recv_enqueue : MPI_Recv)(ARGUMENTS(data, end), comm,
                                                    status_for(step, end)));
    }
    close_data(data);
    consume(step, end);
}

static void call_sendrecv(struct step *step, const struct end *send, const struct end *receive)
{
    struct data out = open_data(send), in = open_data(receive);
    bool enqueue = enqueues(step, "Sendrecv");

    OK((enqueue ? MPIX_Sendrecv_enqueue : MPI_Sendrecv)(ARGUMENTS(out, send),
                                                        ARGUMENTS(in, receive), step->channel->comm,
                                                        status_for(step, receive)));
    close_data(out);
    close_data(in);
    consume(step, send);
    consume(step, receive);
}

static void call_nonblocking(struct step *step, struct end *end)
{
    struct data data = open_data(end);
    MPI_Comm comm = step->channel->comm;

    if (!end->sends)
        OK((enqueues(step, "Irecv") ? MPIX_Irecv_enqueue : MPI_Irecv)(ARGUMENTS(data, end), comm,
                                                                      &end->request));
    else if (end->synchronous)
        OK((enqueues(step, "Issend") ? MPIX_Issend_enqueue : MPI_Issend)(ARGUMENTS(data, end), comm,
                                                                         &end->request));
    else
        OK((enqueues(step, "Isend") ? MPIX_Isend_enqueue : MPI_Isend)(ARGUMENTS(data, end), comm,
                                                                      &end->request));
    close_data(data);
}

static void make_persistent(struct step *step, struct end *end)
{
    struct data data = open_data(end);
    MPI_Comm comm = step->channel->comm;

    if (end->sends)
        OK((end->synchronous ? MPI_Ssend_init : MPI_Send_init)(ARGUMENTS(data, end), comm,
                                                               &end->request));
    else
        OK(MPI_Recv_init(ARGUMENTS(data, end), comm, &end->request));
    close_data(data);
}

/* Copies the ends that are left to wait for to `open`, and counts them. */
static int start(struct step *step, struct ends *ends, struct end *open)
{
    MPI_Request together[2 * MOST_MESSAGES];
    int opened = 0, gathered = 0;

    for (struct end *end = ends->at, *last = end + ends->count - 1; end <= last; end++) {
        bool may_block = !ends->at_once && !end->opens_loop && !end->persistent;

        produce(step, end);
        if (may_block && end < last && end[1].sends != end->sends && !end[1].persistent &&
            !end[1].opens_loop && choose(step, 3)) {
            produce(step, ++end);
            call_sendrecv(step, end->sends ? end : end - 1, end->sends ? end - 1 : end);
            continue;
        }
        if (may_block && choose(step, step->thread->is_calm ? 8 : 2)) {
            call_blocking(step, end);
            continue;
        }

        if (!end->persistent)
            call_nonblocking(step, end);
        else if (ends->at_once)
            together[gathered++] = end->request;
        else
            OK((enqueues(step, "Start") ? MPIX_Start_enqueue : MPI_Start)(&end->request));
        open[opened++] = *end;
    }
    if (gathered)
        OK((enqueues(step, "Startall") ? MPIX_Startall_enqueue : MPI_Startall)(gathered, together));
    return opened;
}

static void finish(struct step *step, struct end *open, int count)
{
    MPI_Request requests[2 * MOST_MESSAGES];
    struct claim claims[2 * MOST_MESSAGES];

    shuffle(step, open, count);
    for (int taken; count; open += taken, count -= taken) {
        taken = !choose_odd(step, 2) ? count : 1 + test_random(&step->thread->own, count);
        for (int i = 0; i < taken; i++) {
            requests[i] = open[i].request;
            claims[i] = claim_of(step, &open[i]);
        }
        complete(step, taken, requests, claims);
        for (int i = 0; i < taken; i++) {
            CHECK(requests[i] == (open[i].persistent ? open[i].request : MPI_REQUEST_NULL));
            consume(step, &open[i]);
        }
    }
}

void step_messages(struct step *step)
{
    struct end open[2 * MOST_MESSAGES];
    struct ends ends;

    draw(step, &ends);
    for (int i = 0; i < ends.count; i++)
        if (ends.at[i].persistent)
            make_persistent(step, &ends.at[i]);
    for (step->round = 0; step->round < step->rounds; step->round++) {
        int count = start(step, &ends, open);
        if (!step->round)
            meanwhile(step);
        finish(step, open, count);
    }
    for (int i = 0; i < ends.count; i++)
        if (ends.at[i].persistent)
            OK(MPI_Request_free(&ends.at[i].request));
}

/* The root's statuses say which message is where. */
static void receive_from_all(struct step *step, int root, int bytes)
{
    const struct channel *channel = step->channel;
    MPI_Status statuses[TEST_MAX_PEERS];
    char *buffers[TEST_MAX_PEERS];
    unsigned heard = 1U << root;

    for (int i = 0; i < channel->size - 1; i++) {
        buffers[i] = take(step, (size_t)bytes, 1);
        OK((enqueues(step, "Recv from any rank") ? MPIX_Recv_enqueue : MPI_Recv)(
            buffers[i], bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, channel->comm, &statuses[i]));
        step->thread->operations++;
    }
    test_sync(channel->line->q);
    for (int i = 0; i < channel->size - 1; i++) {
        int source = statuses[i].MPI_SOURCE;
        CHECK(source >= 0 && source < channel->size && !(heard >> source & 1));
        CHECK_STATUS(&statuses[i], source, source, bytes);
        heard |= 1U << source;
        expect(step, buffers[i], 0, (size_t)bytes, seed_of(step, source));
    }
}

/* All send to one rank, which takes the messages as they come. The barrier keeps later ones away.
 */
void step_race(struct step *step)
{
    const struct channel *channel = step->channel;
    int root = test_random(&step->common, channel->size);
    int bytes = agree_length(step, channel->size);

    if (channel->rank == root) {
        receive_from_all(step, root, bytes);
    } else {
        struct end end = {.piece = channel->rank, .sends = true, .bytes = bytes, .room = bytes};
        end.peer = end.asked_peer = root;
        end.tag = end.asked_tag = channel->rank;
        end.buffer = take(step, (size_t)bytes, 1);
        produce(step, &end);
        call_blocking(step, &end);
    }
    OK((enqueues(step, "Barrier") ? MPIX_Barrier_enqueue : MPI_Barrier)(channel->comm));
    step->thread->operations++;
    meanwhile(step);
}
