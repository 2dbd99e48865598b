/* A receive that waits on the stream for a late sender completes although the application is in a
 * call that stalls the GPU. 2 ranks. */
#include "../lib/harness.h"

enum stall {
    FREE_DEVICE,
    FREE_PINNED,
    FIRST_LAUNCH,
    STALLS
};

static const char *const stall_names[] = {"cudaFree", "cudaFreeHost", "a kernel's first launch"};

static void receive_through(struct test_queue *q, enum stall stall, enum test_kind kind, int bytes)
{
    char *buffer = test_alloc(kind, bytes);
    char *spare = test_alloc(stall == FREE_PINNED ? TEST_PINNED : TEST_DEVICE, MIB);
    int seed = (int)stall * 10 + (int)kind + bytes;

    test_case("%s, %d bytes of %s memory", stall_names[stall], bytes, test_kind_names[kind]);
    test_barrier();
    if (test_rank == 0) {
        test_linger();
        test_produce(q, buffer, bytes, seed);
        test_send(q, TEST_ENQUEUED, buffer, bytes, 0);
    } else {
        test_recv(q, TEST_ENQUEUED, buffer, bytes, 0, MPI_STATUS_IGNORE);
        EXPECT(q, buffer, bytes, seed);
    }
    if (stall == FIRST_LAUNCH)
        test_launch_new_kernel(q);
    test_free(spare);
    test_sync(q);
    test_free(buffer);
}

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);

    for (int stall = 0; stall < STALLS; stall++) {
        receive_through(q, stall, TEST_DEVICE, TEST_SMALL);
        receive_through(q, stall, TEST_DEVICE, 4 * MIB);
        receive_through(q, stall, TEST_POOL, 4 * MIB);
        receive_through(q, stall, TEST_PAGEABLE, TEST_LARGE);
    }
    for (int i = 0; i < COUNT_OF(test_lengths); i++) {
        struct test_pair pair = test_pair_alloc(TEST_DEVICE, test_lengths[i]);
        char *spare = test_alloc(TEST_DEVICE, MIB);

        test_case("cudaFree behind an exchange and an allreduce of %d bytes", pair.bytes);
        if (test_rank == 0)
            test_linger();
        test_exchange(q, q->comm, TEST_ENQUEUED, pair, i);
        test_allreduce(q, q->comm, TEST_ENQUEUED, pair, i);
        test_free(spare);
        test_sync(q);
        test_pair_free(pair);
    }
    test_queue_destroy(q);
    return test_finish();
}
