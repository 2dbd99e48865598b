/* Host memory. Every allocation of the library goes through here, and is given back by free(). */
#ifndef MS_UTIL_MEMORY_H
#define MS_UTIL_MEMORY_H

#include <stdlib.h>
#include <string.h>

#include "util/error.h"

static inline void *ms_malloc(size_t bytes)
{
    return malloc(bytes ? bytes : 1);
}

/* Small blocks come from malloc, which unlike calloc has a cache for each thread. */
static inline void *ms_calloc(size_t count, size_t size)
{
    if (count > 1 || size > 1024)
        return calloc(count ? count : 1, size);

    void *block = ms_malloc(size);
    if (block)
        explicit_bzero(block, size); /* the compiler would turn a memset back into calloc */
    return block;
}

/* At the start of a cache line; bytes is a multiple of its size. */
static inline void *ms_aligned_alloc(size_t bytes)
{
    return aligned_alloc(64, bytes);
}

/* Makes room for element number count in the array that *array points to. */
static inline int ms_make_room(void *array, size_t *room, size_t count, size_t size)
{
    void *grown;

    memcpy(&grown, array, sizeof grown);
    if (grown && count < *room)
        return MPI_SUCCESS;
    grown = realloc(grown, (2 * count + 4) * size);
    if (!grown)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for %zu bytes", (2 * count + 4) * size);
    memcpy(array, &grown, sizeof grown);
    *room = 2 * count + 4;
    return MPI_SUCCESS;
}

#endif
