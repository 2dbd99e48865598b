/* What a program gets for PMPI_Barrier and PMPI_Ibarrier: the MPI's own, which wait for no stream,
 * in their order among the communicator's deferred collectives. */
#ifndef MS_INTERPOSE_BARRIERS_H
#define MS_INTERPOSE_BARRIERS_H

#include <mpi.h>

int ms_pmpi_barrier(MPI_Comm comm);
int ms_pmpi_ibarrier(MPI_Comm comm, MPI_Request *request);

#endif
