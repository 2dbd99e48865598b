/* Collective steps. Moved blocks have a pattern each. Reductions add multiples of one pattern. */
#include "stress.h"

enum {
    GAP = 8 /* bytes between the blocks of a v-collective */
};

struct collective {
    enum test_collective which;
    enum test_call call;
    struct test_arguments a;
    int rank, size;
    int bytes;
    bool in_place;
    char *in, *out; /* a.send.buffer may be MPI_IN_PLACE */
};

static bool reduces(const struct collective *c)
{
    return c->which >= TEST_REDUCE;
}

static bool scatters_sum(const struct collective *c)
{
    return c->which == TEST_REDUCE_SCATTER || c->which == TEST_REDUCE_SCATTER_BLOCK;
}

static bool is_varied(const struct collective *c)
{
    return c->which == TEST_GATHERV || c->which == TEST_SCATTERV || c->which == TEST_ALLGATHERV ||
           c->which == TEST_ALLTOALLV || c->which == TEST_ALLTOALLW;
}

/* Whether a rank sends each other rank a block of its own, or has room for one from each. */
static bool sends_many(const struct collective *c)
{
    return c->which == TEST_SCATTER || c->which == TEST_SCATTERV ||
           (c->which >= TEST_ALLTOALL && c->which <= TEST_ALLTOALLW);
}

static bool receives_many(const struct collective *c)
{
    return c->which != TEST_BCAST && c->which != TEST_SCATTER && c->which != TEST_SCATTERV;
}

static bool flows(const struct collective *c, int from, int to)
{
    if (c->which == TEST_GATHER || c->which == TEST_GATHERV)
        return to == c->a.root;
    return c->which != TEST_BARRIER && (receives_many(c) || from == c->a.root);
}

static int piece_of(const struct collective *c, int from, int to)
{
    return from * TEST_MAX_PEERS + (sends_many(c) ? to : 0);
}

static int length_of(const struct collective *c, int from, int to)
{
    return is_varied(c) ? c->bytes >> (from + (sends_many(c) ? 2 * to : 0)) % 3 * 2 : c->bytes;
}

static void describe(const struct collective *c, struct test_side *side, bool sends)
{
    side->type = MPI_BYTE;
    side->count = sends ? length_of(c, c->rank, c->a.root) : length_of(c, c->a.root, c->rank);
    for (int peer = 0; peer < c->size; peer++) {
        side->counts[peer] = sends ? length_of(c, c->rank, peer) : length_of(c, peer, c->rank);
        side->displs[peer] =
            is_varied(c) ? (c->size - 1 - peer) * (c->bytes + GAP) : peer * c->bytes;
        side->types[peer] = MPI_BYTE;
    }
}

static void draw_move(struct step *step, struct collective *c)
{
    size_t whole = (size_t)c->size * (size_t)(c->bytes + GAP);

    describe(c, &c->a.send, true);
    describe(c, &c->a.recv, false);
    c->in_place = c->in_place && (c->which == TEST_ALLGATHER || c->which == TEST_ALLGATHERV ||
                                  c->which == TEST_ALLTOALL);
    c->out = c->in = take(step, whole, 1);
    if (!c->in_place && c->which != TEST_BCAST)
        c->out = take(step, whole, 1);
}

static void add_ints(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

static void draw_reduction(struct step *step, struct collective *c)
{
    int count = c->bytes / (int)sizeof(int);
    size_t whole = (size_t)count * sizeof(int) * (size_t)(scatters_sum(c) ? c->size : 1);

    c->bytes = count * (int)sizeof(int);
    c->a.recv.type = MPI_INT;
    c->a.send.count = c->a.recv.count = count;
    for (int peer = 0; peer < c->size; peer++)
        c->a.send.counts[peer] = count;
    if (agree(step, 8))
        OK(MPI_Op_create(add_ints, agree(step, 2), &c->a.op));
    c->in_place = c->in_place && (c->which != TEST_REDUCE || c->rank == c->a.root);
    c->out = c->in = take(step, whole + sizeof(int), sizeof(int));
    if (!c->in_place)
        c->out = take(step, whole + sizeof(int), sizeof(int));
}

static void draw(struct step *step, struct collective *c)
{
    const struct channel *channel = step->channel;

    *c = (struct collective){.rank = channel->rank, .size = channel->size};
    c->which = agree(step, 4) ? TEST_ALLREDUCE : test_random(&step->common, TEST_EXSCAN + 1);
    c->call = agree(step, 5) ? TEST_NONBLOCKING : TEST_BLOCKING;
#ifdef MS_HAVE_PERSISTENT_COLL
    if (step->rounds > 1 && agree(step, 2) && !channel->plain)
        c->call = TEST_PERSISTENT;
#endif
    c->a.comm = channel->comm;
    c->a.op = MPI_SUM;
    c->a.root = test_random(&step->common, c->size);
    c->in_place = agree(step, 3) && !channel->plain;
    c->bytes = agree_length(step, reduces(c) && !scatters_sum(c) ? 2 : 2 * c->size);
    (reduces(c) ? draw_reduction : draw_move)(step, c);
    c->a.send.buffer = c->in_place ? MPI_IN_PLACE : c->out;
    c->a.recv.buffer = c->in;
}

static void produce(struct step *step, const struct collective *c)
{
    struct test_queue *q = step->channel->line->q;

    for (int to = 0; reduces(c) && to < (scatters_sum(c) ? c->size : 1); to++)
        test_fill_ints(q, c->out + (size_t)to * (size_t)c->bytes, (size_t)c->a.recv.count,
                       seed_of(step, to), c->rank + 1);
    for (int to = 0; !reduces(c) && to < c->size; to++) {
        int at = sends_many(c) ? c->a.send.displs[to] : c->in_place ? c->a.recv.displs[c->rank] : 0;
        if (!flows(c, c->rank, to))
            continue;
        test_fill(q, c->out + at, (size_t)length_of(c, c->rank, to),
                  seed_of(step, piece_of(c, c->rank, to)));
        if (!sends_many(c))
            break;
    }
}

static void consume(struct step *step, const struct collective *c)
{
    int ranks = c->which == TEST_SCAN ? c->rank + 1 : c->which == TEST_EXSCAN ? c->rank : c->size;

    if (reduces(c) && ranks && (c->which != TEST_REDUCE || c->rank == c->a.root))
        expect_ints(step, c->in, (size_t)c->a.recv.count,
                    seed_of(step, scatters_sum(c) ? c->rank : 0), ranks * (ranks + 1) / 2);
    for (int from = 0; !reduces(c) && from < c->size; from++)
        if (flows(c, from, c->rank))
            expect(step, c->in + (receives_many(c) ? c->a.recv.displs[from] : 0), 0,
                   (size_t)length_of(c, from, c->rank), seed_of(step, piece_of(c, from, c->rank)));
}

static void start(struct step *step, const struct collective *c, MPI_Request *request)
{
    bool enqueue = c->call != TEST_NONBLOCKING && choose_enqueue(step);

    trace(step, "collective %d, form %d, %s, %d bytes, root %d%s%s", c->which, c->call,
          test_form_names[!enqueue], c->bytes, c->a.root, c->in_place ? ", in place" : "",
          c->a.op == MPI_SUM ? "" : ", own op");
    if (!enqueue)
        before_legacy(step);
    if (c->call == TEST_PERSISTENT)
        OK((enqueue ? MPIX_Start_enqueue : MPI_Start)(request));
    else
        OK(test_collective_call(c->which, enqueue ? TEST_ON_STREAM : c->call, false, &c->a,
                                request));
    step->thread->operations++;
}

void step_collective(struct step *step)
{
    MPI_Request request = MPI_REQUEST_NULL;
    struct collective c;

    draw(step, &c);
    if (c.call == TEST_PERSISTENT)
        OK(test_collective_call(c.which, c.call, false, &c.a, &request));
    for (step->round = 0; step->round < step->rounds; step->round++) {
        produce(step, &c);
        start(step, &c, &request);
        if (!step->round)
            meanwhile(step);
        if (c.call != TEST_BLOCKING)
            complete(step, 1, &request, &(struct claim){0});
        consume(step, &c);
    }
    if (c.call == TEST_PERSISTENT)
        OK(MPI_Request_free(&request));
    if (c.a.op != MPI_SUM)
        OK(MPI_Op_free(&c.a.op));
}
