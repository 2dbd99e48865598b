/* Keeps the library's threads out of Open MPI's file I/O, which is not thread-safe. */
#ifndef MS_INTERPOSE_OMPIO_H
#define MS_INTERPOSE_OMPIO_H

#include <stdint.h>

/* What an import of the MPI's has to point at for that, or 0. */
uintptr_t ms_ompio_replacement(const char *name);

#endif
