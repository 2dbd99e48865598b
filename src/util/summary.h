/* Counts of what the library has served, which MPISTREAM_SUMMARY prints at the end. */
#ifndef MS_UTIL_SUMMARY_H
#define MS_UTIL_SUMMARY_H

#include "util/settings.h"

enum ms_column {
    MS_CALLS,
    MS_BYTES_SHARED,  /* sent through shared memory */
    MS_BYTES_MAPPED,  /* copied out of, or into, a peer's memory */
    MS_BYTES_MPI,     /* sent through the MPI: by our protocol, or from device memory */
    MS_BYTES_STAGED,  /* copied to and from the host, for the MPI's call or the host's arithmetic */
    MS_BY_KERNELS,    /* sends, receives and collectives that the kernel route has done */
    MS_BY_NCCL,       /* collectives */
    MS_BYTES_RELAYED, /* of the mapped ones: those that took one more copy, in our device memory */
    MS_BYTES_ON_DEVICE, /* given to NCCL, or packed or reduced within a device */
    MS_COLUMNS
};

void ms_summary_count(const char *name, enum ms_column column, size_t amount);

/* name lasts as long as the library. It is NULL for a step of a call that is counted already. */
static inline void ms_summary_add(const char *name, enum ms_column column, size_t amount)
{
    if (ms_settings.summary.value && name)
        ms_summary_count(name, column, amount);
}

/* Prints the counts, and forgets them. */
void ms_summary_close(void);

#endif
