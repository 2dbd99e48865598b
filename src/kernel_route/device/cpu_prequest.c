/* Matched requests on the cpu back end: the library's kernel, and the calls of the program's. */
#include "config.h"

#include <mpistream_device.h>

#include "kernel_route/device/cpu_primitives.h"
#include "kernel_route/device/prequest_kernel.h"
#include "util/export.h"

static inline struct ms_prequest *ms_open_prequest(uint64_t at)
{
    return (struct ms_prequest *)ms_guarded_open(at);
}

static inline void ms_await_earlier_work(bool never_waits)
{
    (void)never_waits;
}

static inline uint64_t ms_count_arrival(uint64_t *arrivals)
{
    return ++*arrivals;
}

void ms_cpu_run_prequests(const struct ms_prequest_launch *launch)
{
    ms_run_prequests(launch, 0, 1);
}

/* NULL unless the handle is one of this back end's. */
static struct ms_prequest *open_handle(MPIX_Prequest handle)
{
    return ms_guarded_holds(handle) ? ms_open_prequest((uintptr_t)handle) : NULL;
}

MS_EXPORT int MPIX_Pstart(MPIX_Prequest prequest)
{
    return open_handle(prequest) ? ms_prequest_start(open_handle(prequest)) : MPI_ERR_REQUEST;
}

MS_EXPORT int MPIX_Pwait(MPIX_Prequest prequest)
{
    return open_handle(prequest) ? ms_prequest_wait(open_handle(prequest)) : MPI_ERR_REQUEST;
}

MS_EXPORT int MPIX_Pready(int partition, MPIX_Prequest prequest)
{
    return open_handle(prequest)
               ? ms_prequest_ready(open_handle(prequest), ms_whole_block(), partition)
               : MPI_ERR_REQUEST;
}

MS_EXPORT int MPIX_Pready_block(int partition, MPIX_Prequest prequest)
{
    return MPIX_Pready(partition, prequest);
}

MS_EXPORT int MPIX_Parrived(MPIX_Prequest prequest, int partition, int *flag)
{
    if (!open_handle(prequest) || !flag)
        return flag ? MPI_ERR_REQUEST : MPI_ERR_ARG;
    ms_pause(true); /* a caller that spins must not nap */
    return ms_prequest_arrived(open_handle(prequest), ms_whole_block(), partition, MS_BY_PROGRAM,
                               flag);
}

MS_EXPORT int MPIX_Parrived_block(MPIX_Prequest prequest, int partition, int *flag)
{
    return MPIX_Parrived(prequest, partition, flag);
}
