/* Calls on the MPI's own requests, some of which may be watched. */
#ifndef MS_REQUEST_IN_MPI_H
#define MS_REQUEST_IN_MPI_H

#include "request/complete.h"

/* Raises its own errors, and leaves the description of the call unusable. */
int ms_complete_in_mpi(struct ms_completion *call);

/* PMPI_Startall, and PMPI_Request_free. An active receive goes on. */
int ms_start_in_mpi(int count, MPI_Request *handles);
int ms_free_in_mpi(MPI_Request *handle);

#endif
