/* A few operations of known sizes, for the script of this name. 2 ranks. */
#include "../lib/harness.h"

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_LARGE);
    MPI_Win win;

    /* A rank that waits long for its peer may leave the message to the engine. */
    for (int i = 0; i < 3; i++) {
        OK(MPIX_Sendrecv_enqueue(pair.out, TEST_SMALL, MPI_BYTE, test_peer, 0, pair.in, TEST_SMALL,
                                 MPI_BYTE, test_peer, 0, q->comm, MPI_STATUS_IGNORE));
        test_sync(q);
        test_barrier();
    }
    OK(MPI_Sendrecv(pair.out, TEST_LARGE, MPI_BYTE, test_peer, 0, pair.in, TEST_LARGE, MPI_BYTE,
                    test_peer, 0, q->comm, MPI_STATUS_IGNORE));
    OK(MPI_Allreduce(pair.out, pair.in, 10, MPI_INT, MPI_MAX, MPI_COMM_WORLD));

    OK(MPI_Win_create(pair.in, TEST_LARGE, 1, MPI_INFO_NULL, q->comm, &win));
    OK(MPI_Win_fence(0, win));
    OK(MPIX_Put_enqueue(pair.out, 64, MPI_BYTE, test_peer, 0, 64, MPI_BYTE, win));
    OK(MPI_Win_fence(0, win));
    OK(MPI_Win_free(&win));
    test_queue_destroy(q);
    return test_finish();
}
