/* Staging that has lain idle is given back, but not while a kernel runs: CUDA would hold every
 * launch of the program until that kernel ends. 2 ranks, with MPISTREAM_CACHE=0. */
#include <unistd.h>

#include "../lib/harness.h"

enum {
    BYTES = 64 * MIB,
    RING_BYTES = 16 * MIB, /* through which those go: two pieces, without a cache */
    PAST_A_TRIM = 3        /* seconds */
};

static long memory_in_use(void)
{
    return test_on_cuda ? test_device_memory() : test_guarded_memory();
}

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_queue *other = test_queue_create(MPI_COMM_NULL);
    struct test_pair pair = test_pair_alloc(test_on_cuda ? TEST_VMM : TEST_POOL, BYTES);
    struct test_pair small = test_pair_alloc(TEST_DEVICE, TEST_SMALL);

    test_exchange(q, q->comm, TEST_ENQUEUED, small, 1);
    test_sync(q);
    test_barrier();
    test_exchange(q, q->comm, TEST_ENQUEUED, pair, 2);
    long staged = memory_in_use(); /* on a busy host, the ring can go before the stream ends */
    test_sync(q);
    test_barrier();

    test_case("an enqueue beside a kernel that waits for the host");
    test_hold(other);
    sleep(PAST_A_TRIM);
    test_exchange(q, q->comm, TEST_ENQUEUED, small, 3);
    test_release();
    test_sync(q);

    test_case("giving back on an idle GPU");
    while (memory_in_use() > staged - RING_BYTES / 2) /* a channel may have come since */
        test_linger();

    test_pair_free(small);
    test_pair_free(pair);
    test_queue_destroy(other);
    test_queue_destroy(q);
    return test_finish();
}
