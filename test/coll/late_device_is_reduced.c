/* A reduction is right if a peer shows its device between the enqueue call and the start. 2 ranks.
 */
#include "../lib/harness.h"

enum {
    INTS = 50000
};

int main(void)
{
    MPI_Comm comm;

    test_init();
    struct test_queue *q = test_rank ? NULL : test_queue_create(MPI_COMM_NULL);
    OK(MPIX_Stream_comm_create(MPI_COMM_WORLD, q ? q->stream : MPIX_STREAM_NULL, &comm));
    if (!q)
        q = test_queue_create(MPI_COMM_NULL);
    char *sum = test_alloc(TEST_DEVICE, INTS * sizeof(int));
    test_fill_ints(q, sum, INTS, 1, 1 + test_rank);
    test_sync(q);

    if (test_rank) {
        test_barrier();
        OK(MPI_Allreduce(MPI_IN_PLACE, sum, INTS, MPI_INT, MPI_SUM, comm));
    } else {
        test_hold(q);
        OK(MPIX_Allreduce_enqueue(MPI_IN_PLACE, sum, INTS, MPI_INT, MPI_SUM, comm));
        test_barrier();
        test_linger();
        test_release();
    }
    EXPECT_INTS(q, sum, INTS, 1, 3);
    test_queue_destroy(q);
    OK(MPI_Comm_free(&comm));
    return test_finish();
}
