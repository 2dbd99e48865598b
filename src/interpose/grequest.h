/* The program's generalized requests, whose free and cancel callbacks may have to be deferred. */
#ifndef MS_INTERPOSE_GREQUEST_H
#define MS_INTERPOSE_GREQUEST_H

#include <mpi.h>
#include <stdbool.h>

int ms_grequest_start(MPI_Grequest_query_function *query_fn, MPI_Grequest_free_function *free_fn,
                      MPI_Grequest_cancel_function *cancel_fn, void *extra_state,
                      MPI_Request *request);

/* Says that the callbacks of this thread's latest request are Fortran's. False if the MPI calls
 * them itself, and so has to be told. */
bool ms_grequest_note_fortran(void);

#endif
