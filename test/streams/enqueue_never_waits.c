/* An enqueue call returns while its stream stands still and its peer is absent, and does nothing
 * until the stream gets there. 2 ranks. */
#include <stdatomic.h>

#include "../lib/harness.h"

static struct test_queue *q;

static void enqueue_all(struct test_pair pair, int seed)
{
    test_exchange(q, q->comm, TEST_ENQUEUED, pair, seed);
    test_allreduce(q, q->comm, TEST_ENQUEUED, pair, seed + 1);
    MPIX_Barrier_enqueue(q->comm);
}

static void stream_held(struct test_pair pair)
{
    int arrived;

    test_case("a stream that is held, %d bytes", pair.bytes);
    if (test_rank == 0) {
        test_hold(q);
        enqueue_all(pair, 1);
    }
    test_barrier();
    if (test_rank == 1) {
        test_linger();
        MPI_Iprobe(0, MPI_ANY_TAG, q->comm, &arrived, MPI_STATUS_IGNORE);
        CHECK(!arrived);
        enqueue_all(pair, 1);
    }
    test_barrier();
    if (test_rank == 0)
        test_release();
    test_sync(q);
}

static void peer_absent(struct test_pair pair)
{
    test_case("a peer that comes later, %d bytes", pair.bytes);
    if (test_rank == 0)
        enqueue_all(pair, 3);
    test_barrier();
    if (test_rank == 1)
        enqueue_all(pair, 3);
    test_sync(q);
}

static atomic_int calls;

static void note_turn(void *turn)
{
    *(int *)turn = calls++;
}

static void host_functions(void)
{
    int turns[50];

    test_case("host functions run once each, in order");
    test_hold(q);
    for (int i = 0; i < COUNT_OF(turns); i++)
        OK(MPIX_Host_func_enqueue(note_turn, &turns[i], q->stream));
    test_linger();
    CHECK_EQ(calls, 0);
    test_release();
    OK(MPIX_Stream_synchronize(q->stream));
    CHECK_EQ(calls, COUNT_OF(turns));
    for (int i = 0; i < COUNT_OF(turns); i++)
        CHECK_EQ(turns[i], i);
}

int main(void)
{
    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    for (int i = 0; i < COUNT_OF(test_lengths); i++) {
        struct test_pair pair = test_pair_alloc(TEST_DEVICE, test_lengths[i]);

        stream_held(pair);
        peer_absent(pair);
        test_pair_free(pair);
    }
    host_functions();
    test_queue_destroy(q);
    return test_finish();
}
