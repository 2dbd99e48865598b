/* Keeps the library between the MPI and all that lies on it: Fortran bindings and profilers. */
#ifndef MS_INTERPOSE_REDIRECT_H
#define MS_INTERPOSE_REDIRECT_H

#include "interpose/object.h"

/* Where an object stands to the library. */
enum ms_standing {
    MS_STANDS_BELOW,      /* the MPI, its bindings, or the library itself */
    MS_STANDS_REDIRECTED, /* its PMPI_ calls come to us */
    MS_STANDS_ABOVE,      /* they do not */
    MS_STANDS_BLIND       /* a program that wraps calls, and may find the MPI's by dlsym */
};

/* Redirects what has been loaded since the last time. Ends the process if it cannot. */
void ms_redirect(void);

/* After that, within dl_iterate_phdr(). */
enum ms_standing ms_redirect_standing(const struct ms_object *object);
bool ms_redirect_wraps(const char *name);

/* Names, on one rank, a profiler that cannot be served. */
void ms_redirect_warn(void);

#endif
