/* Both ranks may wait for their send before they wait for their receive. 2 ranks. */
#include "../lib/harness.h"

enum {
    BYTES = 32 * MIB
};

static void exchange(struct test_queue *q, struct test_pair pair, bool on_host, int seed)
{
    MPI_Request send, recv;

    test_produce(q, pair.out, BYTES, seed + test_rank);
    MPIX_Irecv_enqueue(pair.in, BYTES, MPI_BYTE, test_peer, 0, q->comm, &recv);
    MPIX_Isend_enqueue(pair.out, BYTES, MPI_BYTE, test_peer, 0, q->comm, &send);
    if (on_host)
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    else
        MPIX_Wait_enqueue(&send, MPI_STATUS_IGNORE);
    test_fill(q, pair.out, BYTES, 0);
    if (on_host)
        MPI_Wait(&recv, MPI_STATUS_IGNORE);
    else
        MPIX_Wait_enqueue(&recv, MPI_STATUS_IGNORE);
    EXPECT(q, pair.in, BYTES, seed + test_peer);
    test_sync(q);
}

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);

    for (int kind = 0; kind < test_kinds; kind++) {
        struct test_pair pair = test_pair_alloc(kind, BYTES);

        test_case("%s memory, waits enqueued", test_kind_names[kind]);
        exchange(q, pair, false, 10 * kind + 1);
        test_case("%s memory, waits on the host", test_kind_names[kind]);
        exchange(q, pair, true, 10 * kind + 3);
        test_pair_free(pair);
    }
    test_queue_destroy(q);
    return test_finish();
}
