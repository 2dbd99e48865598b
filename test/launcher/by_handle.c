/* A binding that looks its calls up in a handle of the MPI's library. It sums guarded memory, which
 * only the library can, and prints the MPI's real thread level. */
#include <dlfcn.h>
#include <stdio.h>

#include <mpi.h>
#include <mpistream.h>

#include "config.h"

#define FOUND(name) (__extension__(__typeof__(&(name))) dlsym(mpi, #name))

int main(void)
{
    void *mpi = dlopen(MS_MPI_SONAME, RTLD_LAZY);
    int *sum, size, level;
    MPI_Info info;

    FOUND(MPI_Init)(NULL, NULL);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpistream_guarded", "true");
    FOUND(MPI_Alloc_mem)(sizeof *sum, info, &sum);
    MPI_Info_free(&info);

    int *twin = (int *)((char *)sum + MPIX_GUARDED_TWIN);
    *twin = 1;
    FOUND(MPI_Allreduce)(MPI_IN_PLACE, sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    PMPI_Query_thread(&level);
    printf("%s, %s\n", *twin == size ? "summed" : "wrong",
           level == MPI_THREAD_MULTIPLE ? "raised" : "left");
    FOUND(MPI_Free_mem)(sum);
    return FOUND(MPI_Finalize)();
}
