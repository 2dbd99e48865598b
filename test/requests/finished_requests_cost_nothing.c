/* Requests of the library's that have completed take none of the MPI's, of which MPICH has about
 * 262,000. */
#include "../lib/harness.h"

enum {
    REQUESTS = 150000
};

static void burst(MPI_Comm comm)
{
    static MPI_Request requests[REQUESTS];
    static int got[REQUESTS];

    for (int i = 0; i < REQUESTS; i++)
        OK(MPI_Irecv(&got[i], 1, MPI_INT, 0, 0, comm, &requests[i]));
    for (int i = 0; i < REQUESTS; i++)
        OK(MPI_Send(&i, 1, MPI_INT, 0, 0, comm));
    OK(MPI_Waitall(REQUESTS, requests, MPI_STATUSES_IGNORE));
    CHECK_EQ(got[REQUESTS - 1], REQUESTS - 1);
}

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    burst(q->comm);
    burst(MPI_COMM_WORLD);
    test_queue_destroy(q);
    return test_finish();
}
