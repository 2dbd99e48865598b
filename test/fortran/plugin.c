/* A shared library that gives its addresses for the two names of a call. */
#include <dlfcn.h>

#include <mpi.h>

#include "plugin.h"

static int by_mpi(void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
                  MPI_Status *status)
{
    return MPI_Recv(buf, count, datatype, source, tag, comm, status);
}

static int by_pmpi(void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
                   MPI_Status *status)
{
    return PMPI_Recv(buf, count, datatype, source, tag, comm, status);
}

struct plugin plugin = {.by_mpi = by_mpi, .by_pmpi = by_pmpi, .stored = PMPI_Recv};

__attribute__((constructor)) static void find(void)
{
    plugin.found = (receive *)dlsym(RTLD_DEFAULT, "PMPI_Recv");
}
