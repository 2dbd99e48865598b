/* A receive on one stream may depend on a send that is enqueued later on another. 2 ranks. */
#include "../lib/harness.h"

static void echo(struct test_queue *inbound, struct test_queue *outbound, struct test_pair pair,
                 int seed)
{
    if (test_rank == 0) {
        test_recv(inbound, TEST_ENQUEUED, pair.in, pair.bytes, 0, MPI_STATUS_IGNORE);
        EXPECT(inbound, pair.in, pair.bytes, seed);
        test_linger();
        test_produce(outbound, pair.out, pair.bytes, seed);
        test_send(outbound, TEST_ENQUEUED, pair.out, pair.bytes, 0);
    } else {
        test_recv(outbound, TEST_ENQUEUED, pair.in, pair.bytes, 0, MPI_STATUS_IGNORE);
        test_depend(inbound, outbound);
        test_send(inbound, TEST_ENQUEUED, pair.in, pair.bytes, 0);
    }
    test_sync(inbound);
    test_sync(outbound);
}

int main(void)
{
    test_init();
    struct test_queue *inbound = test_queue_create(MPI_COMM_WORLD);
    struct test_queue *outbound = test_queue_create(MPI_COMM_WORLD);

    for (int kind = TEST_DEVICE; kind <= TEST_POOL; kind++) {
        for (int i = 0; i < COUNT_OF(test_lengths); i++) {
            struct test_pair pair = test_pair_alloc(kind, test_lengths[i]);

            test_case("%s memory, %d bytes", test_kind_names[kind], pair.bytes);
            echo(inbound, outbound, pair, 2 * kind + i);
            test_pair_free(pair);
        }
    }
    test_queue_destroy(inbound);
    test_queue_destroy(outbound);
    return test_finish();
}
