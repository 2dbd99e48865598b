/* A profiler that looks the MPI's function up as it runs, and so has no import to redirect. */
#include <dlfcn.h>

#include <mpi.h>

int MPI_Send(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm)
{
    __typeof__(PMPI_Send) *send = (__typeof__(PMPI_Send) *)dlsym(RTLD_NEXT, "PMPI_Send");

    return send(buf, count, datatype, dest, tag, comm);
}
