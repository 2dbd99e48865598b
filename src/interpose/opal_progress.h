/* Keeps the library's threads out of those parts of Open MPI that are not thread-safe. */
#ifndef MS_INTERPOSE_OPAL_PROGRESS_H
#define MS_INTERPOSE_OPAL_PROGRESS_H

#include "interpose/object.h"

/* For each object, before the MPI uses it. Returns an errno. */
int ms_opal_progress_redirect(const struct ms_object *object, bool is_mpi);

#endif
