/* Lets the Fortran module, which is a library of its own, raise errors as the wrappers do. */
#ifndef MS_FORTRAN_RAISE_H
#define MS_FORTRAN_RAISE_H

#include <mpi.h>

/* Gives the error to the handler of win or, if that is null, of comm, and returns its class. */
int mpistream_refuse(int class, const char *text, MPI_Comm comm, MPI_Win win);

#endif
