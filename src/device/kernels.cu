/* The entry points of all the kernels. */
#include "device/copy_kernel.cuh"
#include "kernel_route/device/attempt_kernel.cuh"

extern "C" __global__ void __launch_bounds__(MS_THREADS, 3)
    ms_copy_kernel(const __grid_constant__ ms_launch launch)
{
    copy<false>(launch);
}

extern "C" __global__ void __launch_bounds__(MS_THREADS, 3)
    ms_reduce_kernel(const __grid_constant__ ms_launch launch)
{
    copy<true>(launch);
}

extern "C" __global__ void __launch_bounds__(MS_THREADS, 2)
    ms_collective_kernel(const __grid_constant__ attempt_argument<MS_FEW_PARTS> argument)
{
    attempt<false>(argument);
}

extern "C" __global__ void __launch_bounds__(MS_THREADS, 2)
    ms_wide_collective_kernel(const __grid_constant__ attempt_argument<MS_PARTS / 2> argument)
{
    attempt<false>(argument);
}

extern "C" __global__ void __launch_bounds__(MS_THREADS, 2)
    ms_message_kernel(const __grid_constant__ attempt_argument<MS_FEW_PARTS> argument)
{
    attempt<true>(argument);
}

extern "C" __global__ void __launch_bounds__(MS_THREADS, 2)
    ms_wide_message_kernel(const __grid_constant__ attempt_argument<MS_PARTS> argument)
{
    attempt<true>(argument);
}

/* Sets *is_busy unless all its blocks get to run at once. */
extern "C" __global__ void __launch_bounds__(MS_THREADS)
    ms_census_kernel(volatile uint32_t *is_busy)
{
    static unsigned long long arrived;

    if (threadIdx.x == 0) {
        const long long deadline = clock64() + LINGER;
        const unsigned long long all = (atomicAdd(&arrived, 1) / gridDim.x + 1) * gridDim.x;
        while (*(volatile unsigned long long *)&arrived < all && clock64() < deadline)
            ;
        if (*(volatile unsigned long long *)&arrived < all)
            *is_busy = 1;
    }
    __syncthreads();
}
