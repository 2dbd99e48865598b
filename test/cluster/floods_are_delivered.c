/* More small messages than an MPI has requests reach a rank that is busy at first. 2 ranks. */
#include <unistd.h>

#include "../lib/harness.h"

enum {
    MESSAGES = 600000
};

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);

    if (test_rank)
        sleep(1);
    for (int i = 0; i < MESSAGES; i++) {
        int value = test_rank ? -1 : i;
        OK(MPI_Bcast(&value, 1, MPI_INT, 0, q->comm));
        CHECK_EQ(value, i);
    }
    test_queue_destroy(q);
    return test_finish();
}
