/* A large send gets through while its sender is elsewhere, though all descriptors of the rendezvous
 * are taken. 2 ranks. */
#include "../lib/summary.h"

enum {
    DESCRIPTORS = 16384,
    BYTES = TEST_INLINE + 1,
    SEED = 5
};

static MPI_Request unmatched[DESCRIPTORS];

static void send_one_more(struct test_queue *q, char *buffer)
{
    MPI_Request request;

    test_fill(q, buffer, BYTES, SEED);
    for (int i = 0; i < DESCRIPTORS; i++)
        OK(MPI_Isend(buffer, BYTES, MPI_BYTE, 1, 0, q->comm, &unmatched[i]));
    OK(MPI_Issend(buffer, BYTES, MPI_BYTE, 1, 1, q->comm, &request));
    test_barrier();
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));

    for (int i = 0; i < DESCRIPTORS; i++)
        OK(MPI_Cancel(&unmatched[i]));
    OK(MPI_Waitall(DESCRIPTORS, unmatched, MPI_STATUSES_IGNORE));
}

int main(void)
{
    summary_init(MPI_THREAD_MULTIPLE);
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    char *buffer = test_alloc(TEST_DEVICE, BYTES);

    if (test_rank) {
        OK(MPI_Recv(buffer, BYTES, MPI_BYTE, 0, 1, q->comm, MPI_STATUS_IGNORE));
        EXPECT(q, buffer, BYTES, SEED);
        test_barrier();
    } else {
        send_one_more(q, buffer);
    }
    test_barrier();
    test_queue_destroy(q);
    summary_finish();
    CHECK_EQ(summary_bypassed("MPI_Issend"), 0); /* it went in bulk */
    return 0;
}
