/* A receive whose message never comes is reported by call, communicator, peer and tag. 2 ranks. */
#include <unistd.h>

#include "../lib/harness.h"

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    char *buffer = test_alloc(TEST_DEVICE, 8);

    test_case("a receive that nobody sends to");
    MPI_Comm_set_name(q->comm, "halo");
    if (test_rank == 1)
        MPIX_Recv_enqueue(buffer, 8, MPI_BYTE, 0, 77, q->comm, MPI_STATUS_IGNORE);
    sleep(15);
    test_fail(HERE, "the job is still running");
}
