/* An engine that catches up with its stream does not start a receive that a kernel has done, which
 * would take the next message with that tag. Ranks 0 and 1 share a node, and rank 2 has another. */
#include "../lib/harness.h"
#include "freeze.h"

enum {
    ROUNDS = 10,
    EXCHANGES = 3,
    FAR = 2
};

/* The send to the other node makes the engine start whatever is suspended, when it gets there. */
static void exchange(struct test_queue *q, struct test_pair pair, int seed)
{
    MPI_Request request;

    test_fill(q, pair.out, pair.bytes, seed);
    OK(MPIX_Irecv_enqueue(pair.in, pair.bytes, MPI_BYTE, !test_rank, 0, q->comm, &request));
    OK(MPIX_Send_enqueue(NULL, 0, MPI_BYTE, FAR, 0, q->comm));
    OK(MPIX_Send_enqueue(pair.out, pair.bytes, MPI_BYTE, !test_rank, 0, q->comm));
    OK(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE));
    EXPECT(q, pair.in, pair.bytes, seed);
}

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);

    for (int round = 0; round < ROUNDS; round++) {
        test_case("round %d", round);
        test_barrier();
        for (int i = 0; i < 2 * EXCHANGES && test_rank == FAR; i++)
            OK(MPI_Recv(NULL, 0, MPI_BYTE, i % 2, 0, q->comm, MPI_STATUS_IGNORE));
        if (test_rank == FAR)
            continue;
        freeze_engine();
        for (int i = 0; i < EXCHANGES; i++)
            exchange(q, pair, round * EXCHANGES + i);
        test_sync(q);
        thaw_engine();
    }
    test_queue_destroy(q);
    return test_finish();
}
