/* A receiver that waits by a file looks busy. Its pool grows only once the send counts as stalled,
 * and the program then ends. 2 ranks, with MPISTREAM_STALL=1 and MPISTREAM_LOG=info. */
#include <stdio.h>
#include <unistd.h>

#include "../lib/summary.h"

enum {
    MESSAGES = 44 * MIB / TEST_INLINE
};

int main(void)
{
    static char message[TEST_INLINE];
    int pid = getpid();
    char path[64];

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    OK(MPI_Bcast(&pid, 1, MPI_INT, 0, q->comm));
    snprintf(path, sizeof path, "/tmp/mpistream-test-%d", pid);

    log_begin();
    while (test_rank && unlink(path))
        test_linger();
    for (int i = 0; i < MESSAGES; i++)
        OK(test_rank ? test_recv(q, TEST_LEGACY, message, TEST_INLINE, 0, MPI_STATUS_IGNORE)
                     : test_send(q, TEST_LEGACY, message, TEST_INLINE, 0));
    CHECK(test_rank || !fclose(fopen(path, "w")));
    log_end();
    CHECK_EQ(log_count("has stalled, so"), test_rank);
    CHECK_EQ(log_count("all ranks wait"), 0);

    test_queue_destroy(q);
    return test_finish();
}
