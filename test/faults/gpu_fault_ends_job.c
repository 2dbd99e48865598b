/* A kernel faults ahead of an enqueued send, and its rank never asks CUDA about it. The job ends
 * with a message, though the peer waits for that send. 2 ranks. */
#include <unistd.h>

#include "../lib/backend.h"
#include "../lib/harness.h"

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);

    test_case("waiting for a rank whose context is broken");
    test_exchange(q, q->comm, TEST_ENQUEUED, pair, 1);
    test_sync(q);
    if (test_rank == 1) {
        struct test_job wild = {
            .action = TEST_WRITE, .board = test_board, .data = (unsigned char *)4096, .to = 8};
        test_hold(q);
        CHECK_EQ(test_kernels_launch(&wild, q->native), 0);
    }
    test_send(q, TEST_ENQUEUED, pair.out, pair.bytes, 2);
    test_recv(q, TEST_ENQUEUED, pair.in, pair.bytes, 2, MPI_STATUS_IGNORE);
    test_release();
    sleep(15);
    test_fail(HERE, "the job is still running");
}
