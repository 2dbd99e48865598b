/* Legacy calls on device memory, whose starts are deferred to their wait: they keep their order,
 * and arrive while their rank is elsewhere. legacy_calls_are_counted.sh reads its summary. 2 ranks.
 */
#include "../lib/harness.h"

enum {
    PIECES = 40, /* with their receives, more than one launch takes */
    STEPS = 20
};

static struct test_queue *q;

static void halo(struct test_pair pair, int pieces, int seed)
{
    MPI_Request requests[2 * PIECES];
    MPI_Status statuses[2 * PIECES];
    int each = pair.bytes / PIECES;

    for (int i = 0; i < pieces; i++)
        test_fill(q, pair.out + (size_t)i * each, each, seed + i);
    for (int i = 0; i < pieces; i++) {
        OK(MPI_Irecv(pair.in + (size_t)i * each, each, MPI_BYTE, test_peer, i % 3, q->comm,
                     &requests[i]));
        OK(MPI_Isend(pair.out + (size_t)i * each, each - i % 2, MPI_BYTE, test_peer, i % 3, q->comm,
                     &requests[pieces + i]));
    }
    OK(MPI_Waitall(2 * pieces, requests, statuses));
    for (int i = 0; i < pieces; i++) {
        CHECK_STATUS(&statuses[i], test_peer, i % 3, each - i % 2);
        EXPECT(q, pair.in + (size_t)i * each, each - i % 2, seed + i);
    }
}

/* The sender makes no call of ours until the message is there. */
static void send_arrives_unaided(struct test_pair pair, int seed)
{
    MPI_Request request = MPI_REQUEST_NULL;

    test_fill(q, pair.out, pair.bytes, seed);
    if (test_rank)
        OK(MPI_Recv(pair.in, pair.bytes, MPI_BYTE, 0, 0, q->comm, MPI_STATUS_IGNORE));
    else
        OK(MPI_Isend(pair.out, pair.bytes, MPI_BYTE, 1, 0, q->comm, &request));
    test_barrier();
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT(q, pair.in, (size_t)test_rank * pair.bytes, seed);
}

/* A message from the host is not deferred, and must not get ahead of one that is. */
static void host_send_comes_second(struct test_pair pair, int seed)
{
    MPI_Request requests[2];
    MPI_Status status;
    char byte = 0;

    test_fill(q, pair.out, pair.bytes, seed);
    OK(MPI_Isend(pair.out, pair.bytes, MPI_BYTE, test_peer, 0, q->comm, &requests[0]));
    OK(MPI_Isend("", 1, MPI_BYTE, test_peer, 0, q->comm, &requests[1]));
    OK(MPI_Recv(pair.in, pair.bytes, MPI_BYTE, test_peer, 0, q->comm, &status));
    CHECK_STATUS(&status, test_peer, 0, pair.bytes);
    OK(MPI_Recv(&byte, 1, MPI_BYTE, test_peer, 0, q->comm, MPI_STATUS_IGNORE));
    OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    EXPECT(q, pair.in, pair.bytes, seed);
}

int main(void)
{
    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    for (int i = 0; i < COUNT_OF(test_lengths); i++) {
        struct test_pair pair = test_pair_alloc(TEST_DEVICE, test_lengths[i]);
        for (int step = 0; step < STEPS; step++) {
            test_case("%d bytes, step %d", pair.bytes, step);
            halo(pair, step % 4 ? 1 + step : PIECES, step);
            test_allreduce(q, q->comm, TEST_LEGACY, pair, step);
            if (step % 5 == 4) {
                send_arrives_unaided(pair, step);
                host_send_comes_second(pair, step + 1);
            }
            test_sync(q);
        }
        test_pair_free(pair);
    }
    test_queue_destroy(q);
    return test_finish();
}
