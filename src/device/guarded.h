/* Guarded memory: the device memory of the cpu back end. Its addresses fault when touched, and the
 * same bytes lie MPIX_GUARDED_TWIN further on. */
#ifndef MS_DEVICE_GUARDED_H
#define MS_DEVICE_GUARDED_H

#include <mpistream.h>

#include "device/memory.h"

/* The start of the addresses, or 0 before the first allocation. */
extern atomic_uintptr_t ms_guarded_base;

static inline bool ms_guarded_holds(const void *at)
{
    uintptr_t base = ms_guarded_base;

    return base && (uintptr_t)at - base < (uintptr_t)MPIX_GUARDED_TWIN;
}

/* Where the host finds the bytes of an address, guarded or not. */
static inline char *ms_guarded_open(uint64_t at)
{
    return (char *)(uintptr_t)(at +
                               (ms_guarded_holds((void *)(uintptr_t)at) ? MPIX_GUARDED_TWIN : 0));
}

int ms_guarded_alloc(size_t bytes, bool exportable, void **at);
int ms_guarded_share(void *base, struct ms_export *export);
int ms_guarded_map(const struct ms_export *export, void **base);

/* Ends an allocation or a mapping. */
int ms_guarded_free(void *base);

int ms_guarded_query(const void *at, struct ms_memory *memory);

#endif
