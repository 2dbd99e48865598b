/* The primitives of prequest_kernel.h on a GPU. */
#ifndef MS_KERNEL_ROUTE_DEVICE_PREQUEST_KERNEL_CUH
#define MS_KERNEL_ROUTE_DEVICE_PREQUEST_KERNEL_CUH

#include "device/slot.cuh"
#include "kernel_route/device/prequest_kernel.h"

MS_SHARED_CODE ms_prequest *ms_open_prequest(uint64_t at)
{
    return (ms_prequest *)at;
}

MS_SHARED_CODE void ms_await_earlier_work(bool never_waits)
{
    await_earlier_kernel();
    if (never_waits)
        let_next_kernel_begin();
}

MS_SHARED_CODE uint64_t ms_count_arrival(uint64_t *arrivals)
{
    return atomicAdd((unsigned long long *)arrivals, 1) + 1;
}

#endif
