/* The first cases of legacy.F90 in C, for a profiler to watch. */
#include <stdio.h>

#include "support.h"

enum {
    COUNT = 6000
};

/* Volatile, so that one call goes through a pointer that the loader has filled in. */
static int (*volatile wait_for)(MPI_Request *, MPI_Status *) = MPI_Wait;

static void exchange(MPI_Comm comm, int rank, int *a, int *b)
{
    MPI_Request request;

    test_produce(MPI_Comm_c2f(comm), a, COUNT, 10 + rank, 1);
    MPI_Isend(a, COUNT, MPI_INT, 1 - rank, 0, comm, &request);
    MPI_Recv(b, COUNT, MPI_INT, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
    wait_for(&request, MPI_STATUS_IGNORE);
    test_expect(__LINE__, b, COUNT, 1, 11 - rank, 1);

    test_produce(MPI_Comm_c2f(comm), a, COUNT, 20 + rank, 1);
    if (rank)
        MPI_Recv(a, COUNT, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
    else
        MPI_Send(a, COUNT, MPI_INT, 1, 0, comm);
    MPI_Allreduce(a, b, COUNT, MPI_INT, MPI_SUM, comm);
    test_expect(__LINE__, b, COUNT, 1, 40, 2);
}

int main(void)
{
    int rank;

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int *a = test_device_ints(COUNT);
    int *b = test_device_ints(COUNT);
    exchange(MPI_COMM_WORLD, rank, a, b);
    exchange(MPI_Comm_f2c(test_stream_comm()), rank, a, b);
    MPI_Finalize();
    printf("rank %d is done\n", rank);
    return 0;
}
