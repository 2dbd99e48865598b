/* Values in the program's info objects. */
#ifndef MS_UTIL_HINT_H
#define MS_UTIL_HINT_H

#include <mpi.h>
#include <stdbool.h>
#include <string.h>

/* Whether info, which may be null, has the key. MPICH 4.0 fails on a buffer that is too short. */
static inline bool ms_hint_read(MPI_Info info, const char *key, char value[MPI_MAX_INFO_VAL + 1])
{
    int found = 0;

    if (info != MPI_INFO_NULL)
        PMPI_Info_get(info, key, MPI_MAX_INFO_VAL, value, &found);
    return found;
}

static inline bool ms_hint_is(MPI_Info info, const char *key, const char *wanted)
{
    char value[MPI_MAX_INFO_VAL + 1];

    return ms_hint_read(info, key, value) && !strcmp(value, wanted);
}

#endif
