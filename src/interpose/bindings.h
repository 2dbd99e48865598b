/* Where the MPIs' Fortran bindings go past the C interface, and what we put there instead. */
#ifndef MS_INTERPOSE_BINDINGS_H
#define MS_INTERPOSE_BINDINGS_H

#include <mpi.h>
#include <stdint.h>

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION >= 5
#define MS_HAVE_DECOYS 1
#endif

struct ms_replacement {
    const char *name;
    void (*function)(void);
};

/* What a binding's import has to point at, where a wrapper will not do; otherwise 0. */
uintptr_t ms_binding_replacement(const char *name, const void *slot);

#ifdef MS_HAVE_DECOYS
/* Generated: the collectives that take arrays and give a request. A NULL name ends it. */
extern const struct ms_replacement ms_decoyed_calls[];

/* Swaps a request of ours, which a call has just given with this code, for the decoy. */
int ms_binding_decoy(int code, MPI_Request *request);
#endif

#endif
