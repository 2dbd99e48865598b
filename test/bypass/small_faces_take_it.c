/* A small message with gaps takes the bypass, as a contiguous one does. 2 ranks. */
#include "../lib/summary.h"

enum {
    EDGE = 64,
    ROUNDS = 5
};

static int sent[2][EDGE][EDGE], received[EDGE][EDGE];

int main(void)
{
    uint64_t state = test_seed(0);
    MPI_Request requests[2];
    MPI_Datatype column;

    summary_init(MPI_THREAD_SINGLE);
    struct test_queue *q = test_queue_create_plain();
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, sizeof received);

    MPI_Type_vector(EDGE, 1, EDGE, MPI_INT, &column);
    MPI_Type_commit(&column);
    test_upload(q, pair.in, received, sizeof received);
    for (int round = 0; round < ROUNDS; round++) {
        test_random_bytes(&state, sent, sizeof sent);
        test_upload(q, pair.out, sent[test_rank], sizeof *sent);
        test_sync(q);
        OK(MPI_Irecv((int *)pair.in + round, 1, column, test_peer, 0, q->comm, &requests[0]));
        OK(MPI_Isend(pair.out, 1, column, test_peer, 0, q->comm, &requests[1]));
        OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
        for (int row = 0; row < EDGE; row++)
            received[row][round] = sent[test_peer][row][0];
        EXPECT_SAME(q, pair.in, received, sizeof received);
        test_sync(q);
    }
    MPI_Type_free(&column);

    summary_finish();
    /* The first from an allocation does not. */
    CHECK_EQ(summary_bypassed("MPI_Isend"), (ROUNDS - 1) * sizeof(int[EDGE]));
    return 0;
}
