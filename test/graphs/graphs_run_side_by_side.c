/* A graph that waits on one stream does not hold up one that was launched before it on another.
 * Rank 1 captures. Rank 0 makes legacy calls in the order of those launches, and is late. */
#include <unistd.h>

#include "../lib/harness.h"

enum {
    LAUNCHES = 3,
    LATE_US = 2000
};

static struct test_pair pair;

static void exchange(MPI_Comm comm, int bytes, enum test_form form)
{
    OK((form == TEST_LEGACY ? MPI_Sendrecv : MPIX_Sendrecv_enqueue)(
        pair.out, bytes, MPI_BYTE, test_peer, 0, pair.in, bytes, MPI_BYTE, test_peer, 0, comm,
        MPI_STATUS_IGNORE));
    OK((form == TEST_LEGACY ? MPI_Barrier : MPIX_Barrier_enqueue)(comm));
}

static void replay(struct test_queue *q, int bytes, int late_launch)
{
    struct test_exec *exec = NULL;

    if (test_rank) {
        test_capture_begin_in(q, TEST_CAPTURE_RELAXED);
        exchange(q->comm, bytes, TEST_ENQUEUED);
        exec = test_instantiate(test_capture_end(q));
    }
    for (int launch = 0; launch < LAUNCHES; launch++) {
        if (bytes)
            test_fill(q, pair.out, (size_t)bytes, 2 * launch + test_rank);
        if (!test_rank && launch == late_launch)
            usleep(LATE_US);
        if (exec)
            test_replay(q, exec, 1);
        else
            exchange(q->comm, bytes, TEST_LEGACY);
        if (bytes)
            EXPECT(q, pair.in, (size_t)bytes, 2 * launch + test_peer);
    }
    if (exec)
        test_exec_destroy(exec);
}

int main(void)
{
    test_init();
    struct test_queue *first = test_queue_create(MPI_COMM_WORLD);
    struct test_queue *second = test_queue_create(MPI_COMM_WORLD);

    pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);
    for (int round = 0; round < 4 * LAUNCHES; round++) {
        test_case("round %d", round);
        replay(first, TEST_SMALL, round % LAUNCHES);
        replay(second, 0, -1);
        test_sync(first);
        test_sync(second);
        if (round == LAUNCHES) /* which gives it a channel */
            test_exchange(second, second->comm, TEST_ENQUEUED, pair, 1);
        test_sync(second);
    }
    test_pair_free(pair);
    test_queue_destroy(second);
    test_queue_destroy(first);
    return test_finish();
}
