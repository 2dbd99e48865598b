/* Within a node, a long collective on memory that peers may not map takes a few windows of staging,
 * and maps none of it. With MPISTREAM_CACHE=0, and an MPISTREAM_MAP_LIMIT below the buffers' size.
 */
#include "../lib/summary.h"

enum {
    WINDOW = 16 * MIB,
    COUNT = 9 * MIB + 5, /* ints, which end within the third round */
    BYTES = COUNT * sizeof(int),
    MOST_RANKS = 8
};

static struct test_queue *q;
static char *out, *in;
static int seed, total;

static void begin(const char *name, char *input)
{
    test_case("%s", name);
    test_fill_ints(q, input, COUNT, ++seed, test_rank + 1);
}

static void check(size_t count, int weight)
{
    EXPECT_INTS(q, in, count, seed, weight);
    test_sync(q);
}

static void reductions(void)
{
    begin("an enqueued allreduce", out);
    OK(MPIX_Allreduce_enqueue(out, in, COUNT, MPI_INT, MPI_SUM, q->comm));
    check(COUNT, total);

    begin("a reduction in place", in);
    OK(MPI_Reduce(test_rank == 1 ? MPI_IN_PLACE : in, in, COUNT, MPI_INT, MPI_SUM, 1, q->comm));
    check(COUNT, test_rank == 1 ? total : test_rank + 1);

    begin("a scan", out);
    OK(MPI_Scan(out, in, COUNT, MPI_INT, MPI_SUM, q->comm));
    check(COUNT, (test_rank + 1) * (test_rank + 2) / 2);
}

/* The last rank's result is longer than the blocks before it, which it overwrites. */
static void uneven_reduce_scatter_in_place(void)
{
    int counts[MOST_RANKS] = {COUNT / 4};
    size_t first = 0;

    test_case("a reduce-scatter in place");
    counts[test_size - 1] = COUNT - counts[0];
    seed++;
    for (int rank = 0; rank < test_size; first += counts[rank++])
        test_fill_ints(q, in + first * sizeof(int), counts[rank], seed, test_rank + 1);
    OK(MPI_Reduce_scatter(MPI_IN_PLACE, in, counts, MPI_INT, MPI_SUM, q->comm));
    check(counts[test_rank], total);
}

/* Its own is a window, and it maps one of each other rank. */
static void check_memory(int windows)
{
    test_case("memory");
    CHECK(test_on_cuda || test_guarded_memory() < 2 * BYTES + windows * WINDOW + 14 * MIB);
}

int main(void)
{
    summary_init(MPI_THREAD_MULTIPLE);
    CHECK(test_size <= MOST_RANKS);
    q = test_queue_create(MPI_COMM_WORLD);
    total = test_size * (test_size + 1) / 2;
    out = test_alloc(TEST_DEVICE, BYTES);
    in = test_alloc(test_rank ? TEST_DEVICE : TEST_POOL, BYTES);

    reductions();
    uneven_reduce_scatter_in_place();
    check_memory(test_size);

    begin("a broadcast", in);
    OK(MPI_Bcast(in, COUNT, MPI_INT, 0, q->comm));
    check(COUNT, 1);
    check_memory(test_size + 2); /* and the root's two rings */

    test_queue_destroy(q);
    summary_finish();
    CHECK(summary_bypassed("MPIX_Allreduce_enqueue") >= BYTES);
    return 0;
}
