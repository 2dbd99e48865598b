/* The Wait and Test family on the MPI's own requests, some of which may be watched. */
#ifndef MS_REQUEST_IN_MPI_H
#define MS_REQUEST_IN_MPI_H

#include "request/complete.h"

/* Raises its own errors, and leaves the description of the call unusable. */
int ms_complete_in_mpi(struct ms_completion *call);

#endif
