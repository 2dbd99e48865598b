/* The arguments of each rank's call, and what the MPI standard says its buffers hold afterwards. */
#include "simulator.h"

#include <stdlib.h>
#include <string.h>

#include "device/guarded.h"

enum {
    HEAP_BYTES = 256 << 20, /* of which a trial touches what it needs */
    SLACK = 3,              /* elements between blocks of varied length, and after a buffer */
    UNTOUCHED = 0xa5
};

/* Where a block of a receive buffer comes from. */
struct origin {
    int rank, block;
};

struct side {
    char *at;
    int blocks;
    size_t bytes;
    int counts[MOST_RANKS], displs[MOST_RANKS];
};

static struct {
    struct side send, recv;
} ranks[MOST_RANKS];

static char *heaps[UNEXPORTABLE + 1];
static size_t heap_used;
static MPI_Datatype gapped, types[MOST_RANKS];
static MPI_Op ops[OPS];
static uint32_t *expected, *reduced;

/* The elements of a block count up in steps, from a start that is the block's own. */
struct sequence {
    uint32_t first, step;
};

static struct sequence sequence_of(int rank, int block)
{
    uint64_t bits = ms_mix(trial.salt, (uint64_t)rank * MOST_RANKS + (uint64_t)block);

    return (struct sequence){(uint32_t)bits, (uint32_t)(bits >> 32) | 1};
}

/* The ordered op composes maps x -> a x + b of 16-bit numbers. a is odd, so none is forgotten. */
static uint32_t apply(uint32_t left, uint32_t right)
{
    uint32_t a = left >> 16 | 1;

    if (trial.op != USER_ORDERED)
        return left + right;
    return a * (right >> 16 | 1) << 16 | ((a * right + left) & 0xffff);
}

static size_t word_of(size_t element)
{
    return trial.gaps ? 2 * element + 1 : element;
}

static void user_op(void *in, void *inout, int *count, MPI_Datatype *type)
{
    const uint32_t *left = in;
    uint32_t *right = inout;

    CHECK(*type == types[0]);
    for (size_t i = 0; i < (size_t)*count; i++)
        right[word_of(i)] = apply(left[word_of(i)], right[word_of(i)]);
}

void model_open(void)
{
    MPI_Datatype second;

    CHECK((heaps[HOST] = aligned_alloc(64, HEAP_BYTES)));
    CHECK(!ms_guarded_alloc(HEAP_BYTES, true, (void **)&heaps[DEVICE]));
    CHECK(!ms_guarded_alloc(HEAP_BYTES, false, (void **)&heaps[UNEXPORTABLE]));
    ms_memory_devices_seen = true;
    CHECK((expected = malloc(HEAP_BYTES / 16)) && (reduced = malloc(HEAP_BYTES / 16)));

    PMPI_Type_create_indexed_block(1, 1, (int[]){1}, MPI_UINT32_T, &second);
    PMPI_Type_create_resized(second, 0, 2 * sizeof(uint32_t), &gapped);
    PMPI_Type_commit(&gapped);
    PMPI_Type_free(&second);
    ops[SUM] = MPI_SUM;
    PMPI_Op_create(user_op, true, &ops[USER_SUM]);
    PMPI_Op_create(user_op, false, &ops[USER_ORDERED]);
}

void model_close(void)
{
    PMPI_Op_free(&ops[USER_SUM]);
    PMPI_Op_free(&ops[USER_ORDERED]);
    ms_layout_forget(gapped);
    PMPI_Type_free(&gapped);
    ms_guarded_free(heaps[DEVICE]);
    ms_guarded_free(heaps[UNEXPORTABLE]);
    free(heaps[HOST]);
    free(expected);
    free(reduced);
}

static bool is(enum ms_verb a, enum ms_verb b)
{
    return trial.verb == a || trial.verb == b;
}

static bool has(unsigned trait)
{
    return ms_verb_has(trial.verb, trait);
}

static bool has_types(void)
{
    return is(MS_ALLTOALLW, MS_NEIGHBOR_ALLTOALLW);
}

static bool is_varied(void)
{
    return is(MS_GATHERV, MS_SCATTERV) || is(MS_ALLGATHERV, MS_ALLTOALLV) || has_types() ||
           is(MS_NEIGHBOR_ALLGATHERV, MS_NEIGHBOR_ALLTOALLV) || trial.verb == MS_REDUCE_SCATTER;
}

static bool scatters_result(void)
{
    return is(MS_REDUCE_SCATTER, MS_REDUCE_SCATTER_BLOCK);
}

/* Symmetric, as an all-to-all in place needs. */
int block_length(int rank, int block)
{
    int kind = (rank + block) % 5;

    if (!is_varied())
        return trial.count;
    return kind == 3 ? 0 : trial.count + kind % SLACK;
}

static int send_blocks(int rank)
{
    if (has(MS_PERSONALIZED))
        return has(MS_NEIGHBORLY) ? edge_count()
                                  : (!has(MS_ROOTED) || rank == trial.root) * trial.ranks;
    return trial.verb != MS_BARRIER && (trial.verb != MS_BCAST || rank == trial.root);
}

static int receive_blocks(int rank)
{
    if (is(MS_GATHER, MS_GATHERV))
        return rank == trial.root ? trial.ranks : 0;
    if (trial.verb == MS_BARRIER || has(MS_ROOTED) || has(MS_REDUCES))
        return trial.verb != MS_BARRIER;
    return has(MS_NEIGHBORLY) ? edge_count() : trial.ranks;
}

static struct origin origin_of(int rank, int block)
{
    bool personal = has(MS_PERSONALIZED);

    if (has(MS_NEIGHBORLY))
        return (struct origin){neighbour(rank, block, true),
                               personal * (trial.topology == MULTIGRAPH ? block : block ^ 1)};
    if (has(MS_ROOTED) && !is(MS_GATHER, MS_GATHERV))
        return (struct origin){trial.root, personal * rank};
    return (struct origin){block, personal * rank};
}

/* Of a reduction's input, the elements before a rank's block. */
static int elements_before(int rank)
{
    int sum = 0;

    for (int block = 0; block < rank; block++)
        sum += block_length(0, block);
    return sum;
}

static int input_length(void)
{
    return scatters_result() ? elements_before(trial.ranks) : trial.count;
}

static bool is_in_place(int rank)
{
    return trial.in_place && (rank == trial.root || !(has(MS_ROOTED) || trial.verb == MS_REDUCE));
}

/* Blocks of varied length lie in reverse order. */
static size_t start_of(const struct side *side, int block)
{
    return (size_t)(is_varied() ? (side->blocks - 1 - block) * (trial.count + SLACK)
                                : block * trial.count);
}

static struct ms_side place(int rank, struct side *side, int blocks, bool by_blocks)
{
    bool on_host = trial.memory == HOST || (trial.memory == ODD_ON_HOST && rank == trial.odd);
    bool exportable = trial.memory != UNEXPORTABLE && trial.memory != ODD_WITHOUT_POOL;
    size_t extent = (trial.gaps ? 2 : 1) * sizeof(uint32_t);
    int elements = has(MS_REDUCES) ? input_length() + SLACK : blocks * (trial.count + SLACK);

    side->blocks = blocks;
    side->bytes = (size_t)elements * extent;
    side->at = heaps[on_host ? HOST : exportable ? DEVICE : UNEXPORTABLE] + heap_used;
    heap_used += (side->bytes + 63) / 64 * 64;
    CHECK(heap_used <= HEAP_BYTES && side->bytes <= HEAP_BYTES / 16);
    for (int block = 0; block < blocks; block++)
        side->displs[block] = (int)(start_of(side, block) * (has_types() ? extent : 1));

    if (!by_blocks || !is_varied())
        return (struct ms_side){.buf = side->at, .count = side->counts[0], .type = types[0]};
    return (struct ms_side){.buf = side->at,
                            .type = types[0],
                            .counts = {side->counts, sizeof(int)},
                            .displs = {side->displs, sizeof(int)},
                            .types = has_types() ? types : NULL};
}

struct ms_call model_call(int rank)
{
    struct side *send = &ranks[rank].send;
    struct side *recv = &ranks[rank].recv;
    struct ms_call call = {.name = trial.name,
                           .verb = trial.verb,
                           .timing = trial.timing,
                           .comm = MPI_COMM_WORLD,
                           .op = ops[trial.op],
                           .root = trial.root};

    if (!rank)
        heap_used = 0;
    for (int block = 0; !rank && block < MOST_RANKS; block++)
        types[block] = trial.gaps ? gapped : MPI_UINT32_T;
    for (int block = 0; block < send_blocks(rank); block++)
        send->counts[block] = block_length(rank, block);
    for (int block = 0; block < (has(MS_REDUCES) ? trial.ranks : receive_blocks(rank)); block++) {
        struct origin origin = origin_of(rank, block);
        recv->counts[block] = block_length(MS_MAX(origin.rank, 0), origin.block);
    }

    call.send = place(rank, send, send_blocks(rank), has(MS_PERSONALIZED));
    call.recv = place(rank, recv, receive_blocks(rank), trial.verb != MS_SCATTERV);
    if (scatters_result())
        call.send.count = 0; /* these calls have no such argument */
    if (trial.verb == MS_BCAST)
        call.send = call.recv;
    if (is_in_place(rank))
        (is(MS_SCATTER, MS_SCATTERV) ? &call.recv : &call.send)->buf = MPI_IN_PLACE;
    return call;
}

static void write_block(uint32_t *words, size_t start, int length, struct origin origin)
{
    struct sequence sequence = sequence_of(origin.rank, origin.block);
    size_t stride = word_of(1) - word_of(0);
    uint32_t *word = words + word_of(start);

    for (int i = 0; i < length; i++, word += stride, sequence.first += sequence.step)
        *word = sequence.first;
}

static void write_send_buffer(int rank, uint32_t *words)
{
    const struct side *send = &ranks[rank].send;

    memset(words, UNTOUCHED, send->bytes);
    for (int block = 0; block < send->blocks; block++)
        write_block(words, start_of(send, block),
                    has(MS_REDUCES) ? input_length() : send->counts[block],
                    (struct origin){rank, block});
}

/* As it is before the call. */
static void write_receive_buffer(int rank, uint32_t *words)
{
    const struct side *recv = &ranks[rank].recv;
    struct origin own = {rank, 0};

    memset(words, UNTOUCHED, recv->bytes);
    if (trial.verb == MS_BCAST && rank == trial.root)
        write_block(words, 0, trial.count, own);
    if (!is_in_place(rank) || is(MS_SCATTER, MS_SCATTERV))
        return;
    if (has(MS_REDUCES) || has(MS_PERSONALIZED))
        write_send_buffer(rank, words);
    else
        write_block(words, start_of(recv, rank), recv->counts[rank], own);
}

static uint32_t *words_of(const struct side *side)
{
    return (uint32_t *)ms_guarded_open((uintptr_t)side->at);
}

void model_fill(int rank)
{
    write_send_buffer(rank, words_of(&ranks[rank].send));
    write_receive_buffer(rank, words_of(&ranks[rank].recv));
}

static void reduce_ranks(int first, int end)
{
    int length = input_length();

    for (int rank = first; rank < end; rank++) {
        struct sequence sequence = sequence_of(rank, 0);
        for (int i = 0; i < length; i++, sequence.first += sequence.step)
            reduced[i] = rank ? apply(reduced[i], sequence.first) : sequence.first;
    }
}

static void expect_reduction(int rank)
{
    int first = scatters_result() ? elements_before(rank) : 0;
    int length = block_length(0, rank);

    if (trial.verb == MS_SCAN)
        reduce_ranks(rank, rank + 1);
    else if (trial.verb == MS_EXSCAN)
        reduce_ranks(MS_MAX(rank - 1, 0), rank);
    else if (!rank)
        reduce_ranks(0, trial.ranks);

    if ((trial.verb == MS_EXSCAN && !rank) || (trial.verb == MS_REDUCE && rank != trial.root))
        return;
    for (int i = 0; i < length; i++)
        expected[word_of((size_t)i)] = reduced[first + i];
}

static void expect_blocks(int rank)
{
    const struct side *recv = &ranks[rank].recv;

    if (is_in_place(rank) && is(MS_SCATTER, MS_SCATTERV))
        return;
    for (int block = 0; block < recv->blocks; block++)
        if (origin_of(rank, block).rank != MPI_PROC_NULL)
            write_block(expected, start_of(recv, block), recv->counts[block],
                        origin_of(rank, block));
}

static void compare(int rank, const char *which, const struct side *side)
{
    const uint32_t *got = words_of(side);
    size_t word = 0;

    if (!memcmp(got, expected, side->bytes))
        return;
    while (got[word] == expected[word])
        word++;
    fail("word %zu of rank %d's %s buffer is %#x, not %#x", word, rank, which, got[word],
         expected[word]);
}

void model_check(int rank)
{
    write_send_buffer(rank, expected);
    compare(rank, "send", &ranks[rank].send);

    write_receive_buffer(rank, expected);
    (has(MS_REDUCES) ? expect_reduction : expect_blocks)(rank);
    compare(rank, "receive", &ranks[rank].recv);
}
