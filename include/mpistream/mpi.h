/* The MPI's own mpi.h, then mpistream's declarations. */
#ifndef MPISTREAM_OVERLAY_MPI_H
#define MPISTREAM_OVERLAY_MPI_H

#pragma GCC system_header
#include_next <mpi.h>

#include "../mpistream.h"

#endif
