/* A program that computes for long between two steps finds its buffers, and the rings, still
 * mapped. Where streams may spin. */
#include <unistd.h>

#include "../lib/summary.h"

enum {
    BYTES = 400 * KIB, /* too long for one shot */
    QUICK_STEPS = 5,   /* which connect and map */
    SLOW_STEPS = 3,
    PAUSE_US = 300000
};

int main(int argc, char **argv)
{
    summary_init(MPI_THREAD_MULTIPLE);
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair =
        test_pair_alloc(test_argument(argc, argv, 1, false) ? TEST_POOL : TEST_DEVICE, BYTES);

    for (int step = 0; step < QUICK_STEPS; step++) {
        test_allreduce(q, q->comm, TEST_ENQUEUED, pair, step);
        test_sync(q);
        test_linger();
    }
    for (int step = 0; step < SLOW_STEPS; step++) {
        usleep(PAUSE_US);
        test_fill(q, pair.out, BYTES, test_rank ? 0 : step);
        OK(MPIX_Allgather_enqueue(pair.out, BYTES / 2, MPI_BYTE, pair.in, BYTES / 2, MPI_BYTE,
                                  q->comm));
        EXPECT(q, pair.in, BYTES / 2, step);
        test_sync(q);
    }
    test_queue_destroy(q);
    summary_finish();
    CHECK_EQ(summary_count("MPIX_Allgather_enqueue", SUMMARY_BY_KERNELS), SLOW_STEPS);
    return 0;
}
