/* A program that is not linked with the library, and sums guarded memory. It can only succeed with
 * the library preloaded. */
#include <stddef.h>

#include <mpi.h>
#include <mpistream.h>

int main(void)
{
    enum {
        COUNT = 10000
    };
    int *values, rank, size, wrong = 0;
    MPI_Info info;

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpistream_guarded", "true");
    MPI_Alloc_mem(COUNT * sizeof *values, info, &values);
    MPI_Info_free(&info);

    int *twin = (int *)((char *)values + MPIX_GUARDED_TWIN);
    for (int i = 0; i < COUNT; i++)
        twin[i] = i + rank;
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < COUNT; i++)
        wrong += twin[i] != i * size + size * (size - 1) / 2;

    MPI_Free_mem(values);
    MPI_Finalize();
    return wrong != 0;
}
