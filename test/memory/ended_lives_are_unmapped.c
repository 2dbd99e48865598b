/* A buffer beyond MPISTREAM_MAP_LIMIT, which is 8 MiB here, is mapped only while its life is
 * declared. The call that ends that life waits for the neighbour to close its mapping, also if that
 * one holds a graph; and staging is unmapped before it is freed. 2 ranks, with the recorder and
 * MPISTREAM_CACHE=0. */
#include <unistd.h>

#include "../lib/summary.h"

enum {
    HALO = 100 * KIB,
    FIELD = 24 * MIB,
    RING = 16 * MIB,
    STEPS = 4,
    LAG_US = 200000,
    TRIES = 5 /* the waits are bounded, and the machine may be busy */
};

static struct test_queue *q;
static int seed;
static bool expects_mapping = true;

static bool is_mapped_anywhere(long bytes)
{
    return !test_all_agree(test_guarded_mappings(bytes) < 2);
}

static void use_requests(MPI_Comm comm, char *field, long bytes, bool enqueues)
{
    MPI_Request requests[2];

    OK(MPI_Recv_init(field + HALO, HALO, MPI_BYTE, test_peer, 0, comm, &requests[0]));
    OK(MPI_Send_init(field, HALO, MPI_BYTE, test_peer, 0, comm, &requests[1]));
    for (int step = 0; step < STEPS; step++) {
        test_fill(q, field, HALO, ++seed);
        test_sync(q);
        OK((enqueues ? MPIX_Startall_enqueue : MPI_Startall)(2, requests));
        OK((enqueues ? MPIX_Waitall_enqueue : MPI_Waitall)(2, requests, MPI_STATUSES_IGNORE));
        EXPECT(q, field + HALO, HALO, seed);
    }
    test_sync(q);
    CHECK_EQ(is_mapped_anywhere(bytes), expects_mapping);
    OK(MPI_Request_free(&requests[0]));
    OK(MPI_Request_free(&requests[1]));
}

static void plain_requests(char *field, long bytes)
{
    use_requests(MPI_COMM_WORLD, field, bytes, false);
}

static void enqueued_requests(char *field, long bytes)
{
    use_requests(q->comm, field, bytes, true);
}

static void window(char *field, long bytes)
{
    MPI_Win win;

    OK(MPI_Win_create(field, bytes, 1, MPI_INFO_NULL, q->comm, &win));
    CHECK(is_mapped_anywhere(bytes));
    OK(MPI_Win_free(&win));
}

static struct test_exec *capture_exchange(char *field, int bytes)
{
    test_capture_begin(q);
    test_exchange(q, q->comm, TEST_ENQUEUED, (struct test_pair){field, field + bytes, bytes}, 1);
    return test_instantiate(test_capture_end(q));
}

/* Its end comes in no call of MPI's, so the next one waits. */
static void graph(char *field, long bytes)
{
    struct test_exec *exec = capture_exchange(field, HALO);

    test_replay(q, exec, STEPS);
    test_sync(q);
    CHECK(is_mapped_anywhere(bytes));
    test_exec_destroy(exec);
    OK(MPI_Barrier(MPI_COMM_WORLD));
}

static bool is_unmapped_after(void (*life)(char *field, long bytes))
{
    static long bytes = FIELD;
    char *field = test_alloc(TEST_DEVICE, bytes += MIB);

    life(field, bytes);
    test_barrier(); /* a rank sees its own mappings, for which its peer has waited */
    bool is = !is_mapped_anywhere(bytes);
    test_free(field);
    return is;
}

static void check(const char *name, void (*life)(char *field, long bytes))
{
    test_case("%s", name);
    for (int tries = 1; !is_unmapped_after(life); tries++)
        CHECK(tries < TRIES);
}

/* With a call enqueued, a rank closes nothing. */
static void busy_peer_keeps_only_one(void)
{
    struct test_queue *held = test_queue_create(MPI_COMM_WORLD);

    test_case("a peer that stays busy");
    test_hold(held);
    OK(MPIX_Barrier_enqueue(held->comm));
    CHECK(!is_unmapped_after(plain_requests));
    usleep(LAG_US);
    expects_mapping = false;
    CHECK(is_unmapped_after(plain_requests));
    test_release();
    test_queue_destroy(held);
}

static void staging_goes_with_its_mappings(void)
{
    struct test_pair pair = test_pair_alloc(TEST_POOL, FIELD);

    test_case("staging");
    test_exchange(q, q->comm, TEST_LEGACY, pair, ++seed);
    test_sync(q);
    CHECK(is_mapped_anywhere(RING));
    while (is_mapped_anywhere(RING))
        test_linger();
    CHECK_EQ(test_guarded_mappings(RING), 1); /* its own */
    while (!test_all_agree(!test_guarded_mappings(RING)))
        test_linger();
    test_pair_free(pair);
}

int main(void)
{
    summary_init(MPI_THREAD_MULTIPLE);
    q = test_queue_create(MPI_COMM_WORLD);
    check("persistent requests", plain_requests);
    check("a window", window);
    check("enqueued starts", enqueued_requests);
    check("a graph", graph);

    char *small = test_alloc(TEST_DEVICE, 2L * TEST_SMALL);
    struct test_exec *kept = capture_exchange(small, TEST_SMALL);
    check("persistent requests beside a graph", plain_requests);
    check("a window beside a graph", window);
    test_replay(q, kept, STEPS);
    test_sync(q);
    test_exec_destroy(kept);

    busy_peer_keeps_only_one();
    staging_goes_with_its_mappings();
    test_queue_destroy(q);
    summary_finish();
    return 0;
}
