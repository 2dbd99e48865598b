/* Buffers that are freed and allocated again, mostly at the same address, deliver what they hold
 * now, and the old ones do not stay mapped. */
#include "../lib/harness.h"

enum {
    ROUNDS = 1000
};

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    /* CUDA gives smaller buffers a shared block, which is not freed with them. */
    int bytes = test_on_cuda ? 2 * MIB : 128 * KIB;
    long halfway = 0;

    for (int round = 0; round < ROUNDS; round++) {
        struct test_pair pair = test_pair_alloc(TEST_DEVICE, bytes);

        test_case("round %d", round);
        if (round % 100 == 0)
            test_slow(q);
        test_exchange(q, q->comm, round % 8 == 7 ? TEST_LEGACY : TEST_ENQUEUED, pair, round);
        if (round % 10 == 0)
            test_allreduce(q, q->comm, TEST_ENQUEUED, pair, round);
        test_sync(q);
        test_pair_free(pair);
        if (round == ROUNDS / 2)
            halfway = test_device_memory();
    }

    test_case("memory in use");
    long growth = test_device_memory() - halfway, if_all_were_kept = (long)ROUNDS / 2 * bytes;
    if (growth > if_all_were_kept / 4)
        test_fail(HERE, "the second half of the rounds took %ld MiB more", growth / MIB);
    test_queue_destroy(q);
    return test_finish();
}
