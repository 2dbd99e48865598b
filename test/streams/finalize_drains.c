/* MPI_Finalize completes what is still enqueued, with nothing synchronized or freed. 2 ranks. */
#include <string.h>

#include "../lib/harness.h"

int main(void)
{
    static char sent[TEST_LARGE], received[2][TEST_LARGE];
    uint64_t random = test_seed(0);

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    char *buffer = test_alloc(TEST_DEVICE, TEST_LARGE);

    test_random_bytes(&random, sent, sizeof sent);
    if (test_rank == 0) {
        test_upload(q, buffer, sent, sizeof sent);
        for (int i = 0; i < 50; i++)
            test_slow(q);
    }
    for (int i = 0; i < COUNT_OF(test_lengths); i++) {
        if (test_rank == 0)
            test_send(q, TEST_ENQUEUED, buffer, test_lengths[i], 0);
        else
            test_recv(q, TEST_ENQUEUED, received[i], test_lengths[i], 0, MPI_STATUS_IGNORE);
    }
    test_finish();

    for (int i = 0; i < COUNT_OF(test_lengths) && test_rank == 1; i++)
        CHECK(memcmp(received[i], sent, test_lengths[i]) == 0);
    return 0;
}
