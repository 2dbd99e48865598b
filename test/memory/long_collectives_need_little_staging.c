/* A long collective on memory that peers may not map takes a few windows of staging, and maps none
 * of it, in whatever form it is called. With MPISTREAM_CACHE=0, and an MPISTREAM_MAP_LIMIT below
 * the buffers' size. The first argument is 1 for what has segments, and is longer; the second is 1
 * for a plain communicator. */
#include <stdlib.h>

#include "../lib/summary.h"

enum {
    WINDOW = 16 * MIB,
    MOST_RANKS = 8,
    BUCKETS = 9, /* of which the packed copies' five windows take seven */
    BUCKET = 9 * MIB
};

static struct test_queue *q;
static char *out, *in;
static int count, seed, total;
static long bytes;

static void begin(const char *name, char *input)
{
    test_case("%s", name);
    test_fill_ints(q, input, count, ++seed, test_rank + 1);
}

static void check(size_t ints, int weight)
{
    EXPECT_INTS(q, in, ints, seed, weight);
    test_sync(q);
}

/* A rank has so many windows, and maps as many of each other rank. */
static void check_memory(int windows)
{
    CHECK(test_on_cuda ||
          test_guarded_memory() < 2 * bytes + (long)WINDOW * windows * test_size + 18 * MIB);
}

static void blocking_reductions(void)
{
    begin("a reduction in place", in);
    OK(MPI_Reduce(test_rank == 1 ? MPI_IN_PLACE : in, in, count, MPI_INT, MPI_SUM, 1, q->comm));
    check(count, test_rank == 1 ? total : test_rank + 1);

    begin("a scan", out);
    OK(MPI_Scan(out, in, count, MPI_INT, MPI_SUM, q->comm));
    check(count, (test_rank + 1) * (test_rank + 2) / 2);
}

/* The last rank's result is longer than the blocks before it, which it overwrites. */
static void uneven_reduce_scatter_in_place(bool blocks)
{
    int counts[MOST_RANKS] = {count / 4};
    MPI_Request request = MPI_REQUEST_NULL;
    size_t first = 0;

    test_case("a reduce-scatter in place");
    counts[test_size - 1] = count - counts[0];
    seed++;
    for (int rank = 0; rank < test_size; first += counts[rank++])
        test_fill_ints(q, in + first * sizeof(int), counts[rank], seed, test_rank + 1);
    OK(blocks ? MPI_Reduce_scatter(MPI_IN_PLACE, in, counts, MPI_INT, MPI_SUM, q->comm)
              : MPI_Ireduce_scatter(MPI_IN_PLACE, in, counts, MPI_INT, MPI_SUM, q->comm, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    check(counts[test_rank], total);
}

static void padded_pairs(long size)
{
    struct pair {
        double value;
        int index, padding;
    } *host = malloc(size);
    int pairs = (int)(size / sizeof *host);

    test_case("pairs with padding");
    for (int i = 0; i < pairs; i++)
        host[i] = (struct pair){(i + test_rank) % test_size, test_rank, -test_rank};
    test_memcpy(in, host, size);
    OK(MPI_Allreduce(MPI_IN_PLACE, in, pairs, MPI_DOUBLE_INT, MPI_MINLOC, q->comm));
    test_memcpy(host, in, size);
    for (int i = 0; i < pairs; i++)
        CHECK(!host[i].value && !((i + host[i].index) % test_size) &&
              host[i].padding == -test_rank);
    free(host);
}

/* Rank 0 comes to its wait only after rank 1 is through. */
static void wait_comes_late(void)
{
    MPI_Request request;

    begin("a rank that is elsewhere", out);
    OK(MPI_Iallreduce(out, in, count, MPI_INT, MPI_SUM, q->comm, &request));
    if (!test_rank)
        OK(MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    if (test_rank == 1)
        OK(MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD));
    check(count, total);
}

#ifdef MS_HAVE_PERSISTENT_COLL
/* Only rank 0's output is not mapped. Its start does all the work, while the others are absent. */
static void start_does_it_all(void)
{
    MPI_Request request;

    OK(MPI_Allreduce_init(out, in, count, MPI_INT, MPI_SUM, q->comm, MPI_INFO_NULL, &request));
    begin("an enqueued start", out);
    if (!test_rank)
        test_barrier();
    OK(MPIX_Start_enqueue(&request));
    test_sync(q);
    if (test_rank)
        test_barrier();
    else
        check(count, total);
    test_barrier();
    OK(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE));
    check(count, total);
    OK(MPI_Request_free(&request));
}

/* Rank 1 starts only after rank 0's start has ended, so that has to give up. */
static void start_gives_up(void)
{
    MPI_Request request;

    OK(MPI_Scan_init(out, in, count, MPI_INT, MPI_SUM, q->comm, MPI_INFO_NULL, &request));
    begin("a rank that starts late", out);
    if (test_rank == 1)
        OK(MPIX_Recv_enqueue(NULL, 0, MPI_BYTE, 0, 0, q->comm, MPI_STATUS_IGNORE));
    OK(MPIX_Start_enqueue(&request));
    if (!test_rank)
        OK(MPIX_Send_enqueue(NULL, 0, MPI_BYTE, 1, 0, q->comm));
    OK(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE));
    test_sync(q);
    /* A rank warns once. On a busy host an earlier case may have waited in vain for a ring. */
    if (!log_count("no staging is free"))
        CHECK_EQ(log_count("another rank has not started"), !test_rank);
    check(count, (test_rank + 1) * (test_rank + 2) / 2);
    OK(MPI_Request_free(&request));
}
#endif

static void enqueued_reductions(void)
{
    begin("an enqueued allreduce", out);
    OK(MPIX_Allreduce_enqueue(out, in, count, MPI_INT, MPI_SUM, q->comm));
    check(count, total);
#ifdef MS_HAVE_PERSISTENT_COLL
    start_does_it_all();
    start_gives_up();
#endif
}

static void many_at_once(void)
{
    char *buckets = test_alloc(TEST_POOL, BUCKETS * (long)BUCKET);
    MPI_Request requests[BUCKETS];

    test_case("many at once");
    for (long i = 0; i < BUCKETS; i++) {
        test_fill_ints(q, buckets + i * BUCKET, BUCKET / sizeof(int), (int)i, test_rank + 1);
        OK(MPI_Iallreduce(MPI_IN_PLACE, buckets + i * BUCKET, BUCKET / sizeof(int), MPI_INT,
                          MPI_SUM, q->comm, &requests[i]));
    }
    for (long i = BUCKETS; i--;) {
        OK(MPI_Wait(&requests[i], MPI_STATUS_IGNORE));
        EXPECT_INTS(q, buckets + i * BUCKET, BUCKET / sizeof(int), (int)i, total);
    }
    test_sync(q);
    CHECK(test_on_cuda || test_guarded_mappings(10 * MIB) <= 8L * test_size);
    test_free(buckets);
}

static void through_rings(void)
{
    log_begin();
    blocking_reductions();
    uneven_reduce_scatter_in_place(true);
    uneven_reduce_scatter_in_place(false);
    padded_pairs(bytes);
    padded_pairs(TEST_LARGE);
    wait_comes_late();
    check_memory(2); /* a ring, and that of the kernel route */
    many_at_once();
    if (!q->plain)
        enqueued_reductions();
    log_end();
}

/* Ranks 0 and 1 swap nearly all, so the blocks end in different segments. */
static void swap_in_place(void)
{
    int counts[MOST_RANKS], displs[MOST_RANKS], first = 0;

    test_case("an all-to-all in place");
    for (int rank = 0; rank < test_size; first += counts[rank++]) {
        counts[rank] = rank + test_rank == 1 ? count - test_size * TEST_LARGE : TEST_LARGE;
        displs[rank] = first;
        test_fill_ints(q, in + first * sizeof(int), counts[rank], rank, test_rank + 1);
    }
    OK((q->plain ? MPI_Alltoallv : MPIX_Alltoallv_enqueue)(MPI_IN_PLACE, NULL, NULL, MPI_INT, in,
                                                           counts, displs, MPI_INT, q->comm));
    for (int rank = 0; rank < test_size; rank++)
        EXPECT_INTS(q, in + displs[rank] * sizeof(int), counts[rank], test_rank, rank + 1);
    test_sync(q);
}

/* Rank 0 is one group. */
static void between_groups(void)
{
    int counts[MOST_RANKS] = {test_rank ? count / 3 : count, count - count / 3};
    MPI_Comm group, across;
    size_t first = 0;

    OK(MPI_Comm_split(q->comm, !test_rank, 0, &group));
    OK(MPI_Intercomm_create(group, 0, q->comm, !test_rank, 0, &across));
    begin("an allreduce between groups", out);
    OK(MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, across));
    check(count, test_rank ? 1 : total - 1);

    test_case("a reduce-scatter between groups");
    for (int i = 0; !test_rank && i < 2; first += count / 3, i++)
        test_fill_ints(q, out + first * sizeof(int), i ? counts[1] : count / 3, seed, 1);
    OK(MPI_Reduce_scatter(out, in, counts, MPI_INT, MPI_SUM, across));
    check(counts[test_rank == 2], test_rank ? 1 : total - 1);
    OK(MPI_Comm_free(&across));
    OK(MPI_Comm_free(&group));
}

static void in_segments(void)
{
    begin("an allreduce", out);
    OK((q->plain ? MPI_Allreduce : MPIX_Allreduce_enqueue)(out, in, count, MPI_INT, MPI_SUM,
                                                           q->comm));
    check(count, total);

    begin("a broadcast", in);
    OK(MPI_Bcast(in, count, MPI_INT, 0, q->comm));
    check(count, 1);
    swap_in_place();
    between_groups();

    test_case("memory");
    for (long size = 20 * MIB; size + MIB < bytes && !test_on_cuda; size += 4 * MIB)
        CHECK_EQ(test_guarded_mappings(size), 0);
    CHECK(test_on_cuda || test_guarded_mappings(bytes) == 2);
    check_memory(7);
}

int main(int argc, char **argv)
{
    bool has_segments = test_argument(argc, argv, 1, 0);
    bool is_plain = test_argument(argc, argv, 2, 0);

    summary_init(MPI_THREAD_MULTIPLE);
    CHECK_EQ(test_size, 3);
    q = is_plain ? test_queue_create_plain() : test_queue_create(MPI_COMM_WORLD);
    total = test_size * (test_size + 1) / 2;
    count = (has_segments ? 17 : 5) * (int)MIB + 5; /* which ends within a round or a segment */
    bytes = count * (long)sizeof(int);
    out = test_alloc(TEST_DEVICE, bytes);
    in = test_alloc(test_rank ? TEST_DEVICE : TEST_POOL, bytes);

    (has_segments ? in_segments : through_rings)();
    test_queue_destroy(q);
    summary_finish();
    if (has_segments)
        return 0;

    const char *const calls[] = {"MPI_Scan", "MPI_Allreduce", "MPI_Iallreduce",
                                 "MPIX_Allreduce_enqueue"};
    for (int i = 0; i < COUNT_OF(calls) - is_plain; i++)
        CHECK(summary_relayed(calls[i]) >= bytes / 2);
    CHECK_EQ(summary_relayed("MPI_Scan_init"), 0);
    return 0;
}
