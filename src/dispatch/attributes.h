/* Runs the delete callbacks of a communicator's attributes in the call that frees it.
 *
 * MPICH runs them when the last request on the communicator goes. A thread that completes a
 * nonblocking collective keeps its request for a moment, so they could run later, on that thread,
 * and under a lock with which they cannot call MPI. */
#ifndef MS_DISPATCH_ATTRIBUTES_H
#define MS_DISPATCH_ATTRIBUTES_H

#include <mpi.h>
#include <stdbool.h>

/* After the MPI has set or deleted an attribute. */
void ms_attributes_add(MPI_Comm comm, int keyval);
void ms_attributes_remove(MPI_Comm comm, int keyval);

/* After the MPI has run the copy callbacks. */
void ms_attributes_inherit(MPI_Comm parent, MPI_Comm duplicate);

/* True if an attribute still has the keyval, which will then be freed after the last one. */
bool ms_attributes_defer_free(int keyval);

/* Deletes the attributes, newest first. Stops at a callback's error, which the MPI has raised. */
int ms_attributes_delete_all(MPI_Comm comm);

/* These leave the attributes to the MPI: those of one communicator, or of all. */
void ms_attributes_forget(MPI_Comm comm);
void ms_attributes_close(void);

#endif
