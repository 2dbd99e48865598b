/* A receiver that turns out unable to map the sender's memory gets its messages, though the sender
 * waits for them only afterwards. 2 ranks, of which rank 1 is refused. Only the first message
 * finds that out, so the argument 1 puts another case first. */
#include "../lib/harness.h"

/* The sender is at its wait, but that also covers the receive of the answer. */
static void answer_follows(struct test_queue *q, char *buffer)
{
    if (test_rank == 0) {
        test_fill(q, buffer, TEST_LARGE, 9);
        MPIX_Sendrecv_enqueue(buffer, TEST_LARGE, MPI_BYTE, 1, 0, NULL, 0, MPI_BYTE, 1, 1, q->comm,
                              MPI_STATUS_IGNORE);
    } else {
        test_recv(q, TEST_ENQUEUED, buffer, TEST_LARGE, 0, MPI_STATUS_IGNORE);
        test_send(q, TEST_ENQUEUED, NULL, 0, 1);
    }
    EXPECT(q, buffer, TEST_LARGE, 9);
    test_sync(q);
}

int main(int argc, char **argv)
{
    MPI_Request requests[3];

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    char *direct = test_alloc(TEST_DEVICE, TEST_LARGE), *pooled = test_alloc(TEST_POOL, TEST_LARGE);
    char *common = test_alloc(TEST_DEVICE, TEST_LARGE);

    if (test_argument(argc, argv, 1, 0))
        answer_follows(q, direct);

    /* The second time, the sender knows. */
    for (int seed = 0; seed < 6; seed += 3) {
        test_barrier();
        if (test_rank == 0) {
            test_fill(q, direct, TEST_LARGE, seed);
            test_fill(q, pooled, TEST_LARGE, seed + 1);
            test_fill(q, common, TEST_LARGE, seed + 2);
            MPIX_Isend_enqueue(direct, TEST_LARGE, MPI_BYTE, 1, 0, q->comm, &requests[0]);
            MPI_Isend(pooled, TEST_LARGE, MPI_BYTE, 1, 0, q->comm, &requests[1]);
            MPI_Ibcast(common, TEST_LARGE, MPI_BYTE, 0, q->comm, &requests[2]);
            test_barrier();
            test_recv(q, TEST_ENQUEUED, NULL, 0, 1, MPI_STATUS_IGNORE);
            MPIX_Waitall_enqueue(3, requests, MPI_STATUSES_IGNORE);
        } else {
            test_barrier();
            test_recv(q, TEST_ENQUEUED, direct, TEST_LARGE, 0, MPI_STATUS_IGNORE);
            test_recv(q, TEST_LEGACY, pooled, TEST_LARGE, 0, MPI_STATUS_IGNORE);
            MPI_Ibcast(common, TEST_LARGE, MPI_BYTE, 0, q->comm, requests);
            MPI_Wait(requests, MPI_STATUS_IGNORE);
            test_send(q, TEST_ENQUEUED, NULL, 0, 1);
        }
        EXPECT(q, direct, TEST_LARGE, seed);
        EXPECT(q, pooled, TEST_LARGE, seed + 1);
        EXPECT(q, common, TEST_LARGE, seed + 2);
        test_sync(q);
    }
    test_queue_destroy(q);
    return test_finish();
}
