/* When a wait counts as a stall, and what follows its report. */
#ifndef MS_UTIL_STALL_H
#define MS_UTIL_STALL_H

#include "util/error.h"
#include "util/settings.h"
#include "util/wait.h"

/* since is 0 for a wait that has only just begun. */
static inline bool ms_stall_is_due(uint64_t since)
{
    return since && ms_settings.stall.value &&
           ms_now_ns() - since > ms_settings.stall.value * UINT64_C(1000000000);
}

static inline void ms_stall_conclude(void)
{
    if (ms_settings.stall_abort.value)
        ms_error_abort(ms_fail(MPI_ERR_OTHER, "ending the job, as MPISTREAM_STALL_ABORT asks"));
}

#endif
