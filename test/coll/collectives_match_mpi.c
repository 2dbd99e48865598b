/* Random collectives give what the bare MPI gives on host copies. A trial draws the communicator,
 * counts, type, op and root for all ranks, and memory, layout and form for each.
 * Arguments: the trials on stream communicators and on plain ones, and the one trial to run. */
#include <sched.h>
#include <string.h>

#include "../lib/collective.h"

enum {
    ROOM = 3 * MIB,
    MARGIN = 64,
    MAX_BLOCK = 96 * KIB,
    MAX_VECTOR = MIB,
    ANYONE = -2
};

/* ---- What each collective does with its arguments ---- */

enum blocks {
    NONE,
    ONE,
    EACH
};
enum varying {
    FIXED,
    BY_SENDER,
    BY_RECEIVER,
    BY_PAIR
};
enum {
    TO_ROOT = 1,
    FROM_ROOT = 2,
    REDUCES = 4,
    SCANS = 8,
    NEIGHBORS = 16,
    TYPED = 32
};

static const struct trait {
    const char *name;
    enum blocks send, recv;
    enum varying varying;
    int flags;
} traits[TEST_COLLECTIVES] = {
    [TEST_BARRIER] = {"Barrier", NONE, NONE, FIXED, 0},
    [TEST_BCAST] = {"Bcast", NONE, ONE, FIXED, FROM_ROOT},
    [TEST_GATHER] = {"Gather", ONE, EACH, FIXED, TO_ROOT},
    [TEST_GATHERV] = {"Gatherv", ONE, EACH, BY_SENDER, TO_ROOT},
    [TEST_SCATTER] = {"Scatter", EACH, ONE, FIXED, FROM_ROOT},
    [TEST_SCATTERV] = {"Scatterv", EACH, ONE, BY_RECEIVER, FROM_ROOT},
    [TEST_ALLGATHER] = {"Allgather", ONE, EACH, FIXED, 0},
    [TEST_ALLGATHERV] = {"Allgatherv", ONE, EACH, BY_SENDER, 0},
    [TEST_ALLTOALL] = {"Alltoall", EACH, EACH, FIXED, 0},
    [TEST_ALLTOALLV] = {"Alltoallv", EACH, EACH, BY_PAIR, 0},
    [TEST_ALLTOALLW] = {"Alltoallw", EACH, EACH, BY_PAIR, TYPED},
    [TEST_REDUCE] = {"Reduce", ONE, ONE, FIXED, REDUCES | TO_ROOT},
    [TEST_ALLREDUCE] = {"Allreduce", ONE, ONE, FIXED, REDUCES},
    [TEST_REDUCE_SCATTER] = {"Reduce_scatter", EACH, ONE, BY_RECEIVER, REDUCES},
    [TEST_REDUCE_SCATTER_BLOCK] = {"Reduce_scatter_block", EACH, ONE, FIXED, REDUCES},
    [TEST_SCAN] = {"Scan", ONE, ONE, FIXED, REDUCES | SCANS},
    [TEST_EXSCAN] = {"Exscan", ONE, ONE, FIXED, REDUCES | SCANS},
    [TEST_NEIGHBOR_ALLGATHER] = {"Neighbor_allgather", ONE, EACH, FIXED, NEIGHBORS},
    [TEST_NEIGHBOR_ALLGATHERV] = {"Neighbor_allgatherv", ONE, EACH, BY_SENDER, NEIGHBORS},
    [TEST_NEIGHBOR_ALLTOALL] = {"Neighbor_alltoall", EACH, EACH, FIXED, NEIGHBORS},
    [TEST_NEIGHBOR_ALLTOALLV] = {"Neighbor_alltoallv", EACH, EACH, BY_PAIR, NEIGHBORS},
    [TEST_NEIGHBOR_ALLTOALLW] = {"Neighbor_alltoallw", EACH, EACH, BY_PAIR, NEIGHBORS | TYPED},
};

/* ---- Communicators ---- */

enum {
    WHOLE,
    ALONE,
    HALVES,
    LINE,
    GRAPH,
    SHAPES
};

static const char *const shape_names[] = {"all ranks", "one rank", "an intercommunicator",
                                          "a Cartesian line", "a graph"};

/* World ranks, in the order of a collective's blocks. */
struct peers {
    int count, ranks[TEST_MAX_PEERS];
};

static struct peers targets[SHAPES], sources[SHAPES];
static MPI_Comm plain_comms[SHAPES], stream_comms[SHAPES];

static void add_peer(struct peers *peers, int rank)
{
    peers->ranks[peers->count++] = rank;
}

/* A ring, and chords from the even ranks, so that degrees differ. */
static bool has_edge(int from, int to)
{
    return to == (from + 1) % test_size || (from % 2 == 0 && to == (from + 2) % test_size);
}

static void find_peers(void)
{
    for (int rank = 0; rank < test_size; rank++) {
        add_peer(&targets[WHOLE], rank);
        if (rank % 2 != test_rank % 2)
            add_peer(&targets[HALVES], rank);
        if (has_edge(test_rank, rank))
            add_peer(&targets[GRAPH], rank);
        if (has_edge(rank, test_rank))
            add_peer(&sources[GRAPH], rank);
    }
    add_peer(&targets[ALONE], test_rank);
    add_peer(&targets[LINE], test_rank - 1);
    add_peer(&targets[LINE], test_rank + 1);
    memcpy(sources, targets, GRAPH * sizeof *sources);
}

static void make_comms(MPI_Comm whole, MPI_Comm alone, MPI_Comm *comms)
{
    int periodic = false, weights[TEST_MAX_PEERS] = {0};
    MPI_Comm half;

    comms[WHOLE] = whole;
    comms[ALONE] = alone;
    MPI_Cart_create(whole, 1, &test_size, &periodic, false, &comms[LINE]);
    MPI_Dist_graph_create_adjacent(whole, sources[GRAPH].count, sources[GRAPH].ranks, weights,
                                   targets[GRAPH].count, targets[GRAPH].ranks, weights,
                                   MPI_INFO_NULL, false, &comms[GRAPH]);
    if (test_size == 1)
        return;
    MPI_Comm_split(whole, test_rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, whole, 1 - test_rank % 2, 0, &comms[HALVES]);
    MPI_Comm_free(&half);
}

static void free_comms(MPI_Comm *comms)
{
    for (int shape = test_size == 1 ? LINE : HALVES; shape < SHAPES; shape++)
        MPI_Comm_free(&comms[shape]);
}

/* ---- Drawing a trial ---- */

/* Data comes in units of UNIT predefined elements, which a rank describes in one of three ways. */
enum {
    UNIT = 2
};
enum layout {
    PREDEFINED,
    CONTIGUOUS,
    STRIDED,
    LAYOUTS
};

struct trial {
    const struct trait *trait;
    bool plain;
    int shape, root; /* the root's world rank */
    uint64_t shared, own, counts_key;
    int units; /* of a block, or the most of any */
    bool in_place;
    int element_bytes;
    MPI_Datatype types[LAYOUTS];
    struct test_arguments arguments;
    size_t send_bytes, recv_bytes, defined_bytes;
};

static MPI_Op compose_op;

/* Composes the maps x -> a x + b, which does not commute. */
static void compose(void *in, void *inout, int *count, MPI_Datatype *type)
{
    MPI_Aint lower, extent;

    MPI_Type_get_extent(*type, &lower, &extent);
    for (long i = 0, b = extent / (long)sizeof(unsigned) - 1; i < *count; i++) {
        const unsigned *f = (unsigned *)((char *)in + i * extent);
        unsigned *g = (unsigned *)((char *)inout + i * extent);

        g[b] = (f[0] | 1) * g[b] + f[b];
        g[0] = (f[0] | 1) * (g[0] | 1);
    }
}

static bool has(const struct trial *t, int flags)
{
    return t->trait->flags & flags;
}

static bool is(const struct trial *t, enum test_collective collective)
{
    return t->trait == &traits[collective];
}

static int units_between(const struct trial *t, int from, int to)
{
    enum varying varying = t->trait->varying;

    if (varying == FIXED)
        return t->units;
    if (varying == BY_SENDER)
        to = ANYONE;
    if (varying == BY_RECEIVER)
        from = ANYONE;

    bool swap = varying == BY_PAIR && t->in_place && from > to;
    uint64_t state = t->counts_key + 4L * (swap ? to * 64 + from : from * 64 + to);
    return test_random(&state, 5) ? test_random(&state, t->units + 1) : 0;
}

static int unit_bytes(const struct trial *t, enum layout layout)
{
    return t->element_bytes * (layout == STRIDED ? UNIT + 1 : UNIT);
}

static int count_of(enum layout layout, int units)
{
    return layout == PREDEFINED ? units * UNIT : units;
}

/* Describes blocks of `units`, and returns the bytes that they span. Blocks with displacements lie
 * in reverse order, with gaps. */
static size_t describe(struct trial *t, struct test_side *side, enum layout layout, int blocks,
                       const int *units)
{
    bool gaps = blocks > 1 && t->trait->varying != FIXED && !has(t, REDUCES);
    int place = 0;

    side->type = t->types[layout];
    side->count = count_of(layout, units[0]);
    for (int i = blocks - 1; i >= 0; i--) {
        enum layout own =
            has(t, TYPED) && !(t->in_place && t->plain) && i % 2 ? PREDEFINED : layout;

        place += gaps ? test_random(&t->own, 3) : 0;
        side->types[i] = t->types[own];
        side->wide_counts[i] = side->counts[i] = count_of(own, units[i]);
        side->displs[i] = has(t, TYPED) ? place * unit_bytes(t, layout) : count_of(layout, place);
        side->wide_displs[i] = side->displs[i];
        place += units[i];
    }
    return (size_t)place * unit_bytes(t, layout);
}

static size_t describe_side(struct trial *t, bool sending, enum layout layout)
{
    const struct peers *peers = sending ? &targets[t->shape] : &sources[t->shape];
    enum blocks blocks = sending ? t->trait->send : t->trait->recv;
    int count = blocks == EACH ? peers->count : blocks == ONE, units[TEST_MAX_PEERS] = {0};
    /* Each group of an intercommunicator scatters the same total among its own ranks. */
    bool scatters_locally = t->shape == HALVES && has(t, REDUCES) && t->trait->send == EACH;

    if (scatters_locally && sending)
        count = test_size - peers->count;
    for (int i = 0; i < count; i++) {
        int peer = blocks == EACH ? peers->ranks[i] : ANYONE;

        units[i] = scatters_locally ? t->units * peers->count
                   : sending        ? units_between(t, test_rank, peer)
                                    : units_between(t, peer, test_rank);
    }
    return describe(t, sending ? &t->arguments.send : &t->arguments.recv, layout, count, units);
}

static void draw_types(struct trial *t)
{
    const struct {
        MPI_Datatype type;
        MPI_Op op;
    } choices[] = {{MPI_UNSIGNED, compose_op}, {MPI_UNSIGNED, MPI_SUM}, {MPI_UINT64_T, MPI_PROD},
                   {MPI_INT, MPI_MAX},         {MPI_BYTE, MPI_BXOR},    {MPI_SHORT, MPI_MIN}};
    int choice = test_random(&t->shared, COUNT_OF(choices));

    t->arguments.op = choices[choice].op;
    t->types[PREDEFINED] = choices[choice].type;
    MPI_Type_size(t->types[PREDEFINED], &t->element_bytes);
    MPI_Type_contiguous(UNIT, t->types[PREDEFINED], &t->types[CONTIGUOUS]);
    MPI_Type_vector(UNIT, 1, 2, t->types[PREDEFINED], &t->types[STRIDED]);
    MPI_Type_commit(&t->types[CONTIGUOUS]);
    MPI_Type_commit(&t->types[STRIDED]);
}

static void draw_size(struct trial *t)
{
    bool one_block = t->trait->send != EACH && t->trait->recv != EACH;
    int most[] = {0, 64, 64, 2048, 2 * TEST_INLINE, one_block ? MAX_VECTOR : MAX_BLOCK};
    int units = most[test_random(&t->shared, COUNT_OF(most))] / (UNIT * t->element_bytes);

    int eights = (test_size + 7) / 8; /* the blocks of eight ranks fill the room */
    if (!one_block)
        units /= t->shape == HALVES && has(t, REDUCES) ? 2 * eights * eights : eights;
    t->units = units ? 1 + test_random(&t->shared, units) : 0;
    t->counts_key = test_seed(test_random(&t->shared, 1 << 30));
}

/* The MPIs' blocking calls, and those that they cut into segments by count, go wrong if the ranks'
 * layouts differ. Their all-to-all calls in place are only safe without gaps. */
static enum layout draw_layout(struct trial *t, enum layout common)
{
    enum layout any = test_random(&t->own, LAYOUTS);

    if (has(t, REDUCES))
        return t->arguments.op != compose_op ? PREDEFINED
               : common == STRIDED           ? STRIDED
                                             : CONTIGUOUS;
    if (t->plain && t->in_place && t->trait->varying == BY_PAIR)
        return CONTIGUOUS;
    bool in_mpi = t->plain || t->shape == HALVES;
    return in_mpi || is(t, TEST_BCAST) || is(t, TEST_ALLGATHERV) ? common : any;
}

static int root_argument(const struct trial *t)
{
    if (t->shape != HALVES)
        return t->shape == ALONE ? 0 : t->root;
    if (t->root % 2 != test_rank % 2)
        return t->root / 2;
    return t->root == test_rank ? MPI_ROOT : MPI_PROC_NULL;
}

static void draw(struct trial *t)
{
    int pick = test_random(&t->shared, 8);
    enum layout common = test_random(&t->shared, LAYOUTS);

    /* MPICH 4.0's own MPI_Neighbor_alltoallw needs as many sources as targets. */
    if (has(t, NEIGHBORS))
        t->shape = pick % 2 || (t->plain && has(t, TYPED)) ? LINE : GRAPH;
    else
        t->shape = pick == 0 ? ALONE : pick < 3 && test_size > 1 && !has(t, SCANS) ? HALVES : WHOLE;
    t->root = test_random(&t->shared, test_size);
    /* With a root that does not lead its group, MPICH's MPI_Ibcast on an intercommunicator
     * delivers nothing, and its 4.0 crashes in an MPI_Reduce in place. */
    if (t->plain && (is(t, TEST_BCAST) || is(t, TEST_REDUCE)))
        t->root = t->shape == HALVES ? t->root % 2 : is(t, TEST_REDUCE) ? 0 : t->root;
    if (t->shape == ALONE)
        t->root = test_rank;
    t->arguments.root = root_argument(t);
    t->in_place = test_random(&t->shared, 3) == 0 && t->shape <= ALONE && t->trait->send != NONE &&
                  (!has(t, TO_ROOT | FROM_ROOT) || t->root == test_rank);

    draw_types(t);
    draw_size(t);
    t->send_bytes = describe_side(t, true, draw_layout(t, common)) + MARGIN;
    t->defined_bytes = t->recv_bytes = describe_side(t, false, draw_layout(t, common)) + MARGIN;
    if (t->in_place && has(t, REDUCES) && t->trait->send == EACH) {
        t->defined_bytes -= MARGIN;
        t->recv_bytes = t->send_bytes;
    }
    if (is(t, TEST_EXSCAN) && (test_rank == 0 || t->shape == ALONE))
        t->defined_bytes = 0;
    CHECK(t->send_bytes <= ROOM - MARGIN && t->recv_bytes <= ROOM - MARGIN);
}

/* ---- Running it ---- */

static char *sends[TEST_MAX_KINDS], *recvs[TEST_MAX_KINDS];
static _Alignas(16) char host_send[ROOM], host_recv[ROOM];

/* Buffers that mean nothing on this rank are null. */
static struct test_arguments with_buffers(const struct trial *t, char *send, char *recv,
                                          MPI_Comm comm)
{
    struct test_arguments a = t->arguments;
    bool bystander = t->shape == WHOLE && t->root != test_rank;

    a.comm = comm;
    a.send.buffer = bystander && has(t, FROM_ROOT) ? NULL : send;
    a.recv.buffer = bystander && has(t, TO_ROOT) ? NULL : recv;
    if (t->in_place)
        *(has(t, FROM_ROOT) ? &a.recv.buffer : &a.send.buffer) = MPI_IN_PLACE;
    return a;
}

/* Puts new data in the buffers, and what should come of it in the host's. */
static void prepare(struct test_queue *q, struct trial *t, char *send, char *recv)
{
    struct test_arguments a = with_buffers(t, host_send, host_recv, plain_comms[t->shape]);
    MPI_Request request;

    test_random_bytes(&t->own, host_send, t->send_bytes);
    test_random_bytes(&t->own, host_recv, t->recv_bytes);
    void *old_recv = memcpy(test_alloc(TEST_PAGEABLE, t->recv_bytes), host_recv, t->recv_bytes);

    /* The MPIs' all-to-all calls are more trustworthy with a send buffer. */
    if (t->in_place && t->trait->varying == BY_PAIR) {
        a.send = a.recv;
        a.send.buffer = old_recv;
    }
    /* Here and in the choice of the _c forms, the reference avoids MPICH's faults named above. */
    if (is(t, TEST_BCAST) && t->shape == HALVES) {
        OK(BARE(Bcast)(a.recv.buffer, a.recv.count, a.recv.type, a.root, a.comm));
    } else {
        OK(test_collective_call(t->trait - traits, TEST_BARE, true, &a, &request));
        test_await_bare(&request);
    }
    if (test_random(&t->own, 2))
        test_slow(q);
    test_upload(q, send, host_send, t->send_bytes);
    test_upload(q, recv, old_recv, t->recv_bytes);
    test_free(old_recv);
}

static void check(struct test_queue *q, const struct trial *t, char *send, char *recv)
{
    EXPECT_SAME(q, recv, host_recv, t->defined_bytes);
    EXPECT_SAME(q, send, host_send, t->send_bytes);
    test_sync(q);
}

static void await(MPI_Request *request)
{
    for (int done = 0; !done; sched_yield())
        OK(MPI_Test(request, &done, MPI_STATUS_IGNORE));
}

#ifdef MS_HAVE_PERSISTENT_COLL
/* On plain communicators and intercommunicators persistent collectives are the MPI's, and these
 * fail in MPICH 4.0. */
static bool mpi_cannot_restart(const struct trial *t)
{
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40100000
    return t->shape == HALVES || is(t, TEST_GATHER) || is(t, TEST_SCATTER) || is(t, TEST_ALLGATHER);
#else
    (void)t;
    return false;
#endif
}
#endif

/* Enqueued and blocking calls match each other; the other forms match only themselves. */
static enum test_call draw_call(struct trial *t)
{
    int pick = test_random(&t->shared, t->plain ? 3 : 6);

    /* Only a blocking broadcast escapes MPICH's fault on intercommunicators, named above. */
    if (is(t, TEST_BCAST) && t->shape == HALVES && t->root > 1)
        pick = 2;
    if (pick == 0)
        return TEST_NONBLOCKING;
#ifdef MS_HAVE_PERSISTENT_COLL
    if (pick == 1 && !((t->plain || t->shape == HALVES) && mpi_cannot_restart(t)))
        return TEST_PERSISTENT;
#endif
    return !t->plain && test_random(&t->own, 3) ? TEST_ON_STREAM : TEST_BLOCKING;
}

static enum test_kind draw_kind(struct trial *t)
{
    return test_random(&t->own, 2) ? TEST_DEVICE : test_random(&t->own, test_kinds);
}

static void run_persistent(struct test_queue *q, struct trial *t, MPI_Request *request, char *send,
                           char *recv)
{
    for (int start = 0; start < 2; start++) {
        prepare(q, t, send, recv);
        if (!q->plain && test_random(&t->own, 2)) {
            OK(MPIX_Start_enqueue(request));
            OK(MPIX_Wait_enqueue(request, MPI_STATUS_IGNORE));
        } else {
            OK(MPI_Start(request));
            await(request);
        }
        check(q, t, send, recv);
    }
    MPI_Request_free(request);
}

static void run_trial(struct test_queue *q, const MPI_Comm *comms, int number)
{
    static const char *const call_names[] = {"", "blocking", "nonblocking", "persistent",
                                             "enqueued"};
    int sequence = ((number * 2 + q->plain) * TEST_MAX_PEERS + test_size) * (TEST_MAX_PEERS + 1);
    struct trial t = {.trait = &traits[number % TEST_COLLECTIVES],
                      .plain = q->plain,
                      .shared = test_seed(sequence),
                      .own = test_seed(sequence + 1 + test_rank)};
    MPI_Request request;

    draw(&t);
    enum test_call call = draw_call(&t);
    enum test_kind from = draw_kind(&t), to = draw_kind(&t);
    char *send = sends[from] + (long)test_random(&t.own, 4) * t.element_bytes;
    char *recv = recvs[to] + (long)test_random(&t.own, 4) * t.element_bytes;
    struct test_arguments a = with_buffers(&t, send, recv, comms[t.shape]);
    bool wide = test_random(&t.own, 4) == 0;

    test_case("%s trial %d: %s %s%s on %s, root %d, up to %d pairs of %d-byte elements%s, from %s "
              "to %s memory",
              q->plain ? "plain" : "stream", number, call_names[call], t.trait->name,
              wide ? "_c" : "", shape_names[t.shape], t.root, t.units, t.element_bytes,
              t.in_place ? ", in place" : "", test_kind_names[from], test_kind_names[to]);
    if (call != TEST_PERSISTENT)
        prepare(q, &t, send, recv);
    OK(test_collective_call(t.trait - traits, call, wide, &a, &request));
    if (call == TEST_PERSISTENT)
        run_persistent(q, &t, &request, send, recv);
    else if (call == TEST_NONBLOCKING)
        await(&request);

    explicit_bzero(&a, sizeof a);
    MPI_Type_free(&t.types[CONTIGUOUS]);
    MPI_Type_free(&t.types[STRIDED]);
    check(q, &t, send, recv);
}

static void run_trials(struct test_queue *q, const MPI_Comm *comms, int trials, int only)
{
    for (int number = 0; number < trials; number++)
        if (only < 0 || number == only)
            run_trial(q, comms, number);
}

int main(int argc, char **argv)
{
    int only = test_argument(argc, argv, 3, -1);
    MPI_Comm alone;

    test_init();
    CHECK(test_size <= TEST_MAX_PEERS);
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD), *plain = test_queue_create_plain();
    for (int kind = 0; kind < test_kinds; kind++) {
        sends[kind] = test_alloc(kind, ROOM);
        recvs[kind] = test_alloc(kind, ROOM);
    }
    MPI_Op_create(compose, false, &compose_op);
    MPIX_Stream_comm_create(MPI_COMM_SELF, q->stream, &alone);
    find_peers();
    make_comms(q->comm, alone, stream_comms);
    make_comms(plain->comm, MPI_COMM_SELF, plain_comms);

    run_trials(q, stream_comms, test_argument(argc, argv, 1, 220), only);
    run_trials(plain, plain_comms, test_argument(argc, argv, 2, 110), only);

    test_case("the end");
    free_comms(stream_comms);
    free_comms(plain_comms);
    MPI_Comm_free(&alone);
    MPI_Op_free(&compose_op);
    test_queue_destroy(plain);
    test_queue_destroy(q);
    return test_finish();
}
