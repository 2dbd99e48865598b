/* Keeps the library between the MPI and all that lies on it: Fortran bindings and profilers. */
#ifndef MS_INTERPOSE_REDIRECT_H
#define MS_INTERPOSE_REDIRECT_H

/* Redirects what has been loaded since the last time. Ends the process if it cannot. */
void ms_redirect(void);

/* Names, on one rank, a profiler that cannot be served. */
void ms_redirect_warn(void);

#endif
