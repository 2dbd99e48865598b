/* A call that the MPI carries is reported too. The argument chooses it. 2 ranks. */
#include <unistd.h>

#include "../lib/harness.h"

int main(int argc, char **argv)
{
    MPI_Request request;
    int value;

    test_init();
    test_case("a call that the other rank does not make");
    if (!test_rank && test_argument(argc, argv, 1, 0)) {
        MPI_Irecv(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (!test_rank) {
        MPI_Barrier(MPI_COMM_WORLD);
    }
    sleep(15);
    test_fail(HERE, "the job is still running");
}
