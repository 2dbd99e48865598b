/* Keeps the library between the MPI and all that calls it. */
#ifndef MS_INTERPOSE_REDIRECT_H
#define MS_INTERPOSE_REDIRECT_H

#include "interpose/object.h"

/* Redirects what has been loaded since the last time. Ends the process if it cannot. */
void ms_redirect(void);

/* After that, within dl_iterate_phdr(): false for the MPI, its bindings and the library itself. */
bool ms_redirect_is_programs(const struct ms_object *object);

/* Rewrites other imports of the MPI's C library. Ends the process if it cannot. */
void ms_redirect_mpi_imports(ms_chooser *choose, const void *arg);

#endif
