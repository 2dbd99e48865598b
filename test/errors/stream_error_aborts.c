/* Under a fatal handler an error on the stream ends the job with no further call. 2 ranks. */
#include <unistd.h>

#include "../lib/harness.h"

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    char *buffer = test_alloc(TEST_DEVICE, 4321);

    test_case("a receive that is too small");
    MPI_Comm_set_errhandler(q->comm, MPI_ERRORS_ARE_FATAL);
    if (test_rank == 0)
        test_send(q, TEST_ENQUEUED, buffer, 4321, 0);
    else
        test_recv(q, TEST_ENQUEUED, buffer, 10, 0, MPI_STATUS_IGNORE);
    sleep(15);
    test_fail(HERE, "the job is still running");
}
