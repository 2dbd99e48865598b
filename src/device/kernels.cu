/* The entry points of all the kernels. */
#include "device/copy_kernel.cuh"
#include "kernel_route/device/collective_kernel.cuh"
#include "kernel_route/device/prequest_kernel.cuh"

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

/* The start of a struct ms_attempt. */
template <unsigned Parts> struct attempt_argument {
    uint64_t words[(offsetof(ms_attempt, parts) + Parts * sizeof(ms_attempt_part)) / 8];
};

template <ms_attempt_kind Kind, unsigned Parts, unsigned Flags>
static __device__ __forceinline__ void attempt(const attempt_argument<Parts> &argument)
{
    if constexpr (Kind == MS_ATTEMPT_MESSAGES)
        attempt_messages < Parts<MS_PARTS, Flags != MS_PLAIN_PUTS>((const ms_attempt *)&argument);
    else if constexpr (Kind == MS_ATTEMPT_COMPLETION)
        attempt_completion((const ms_attempt *)&argument);
    else
        attempt_collective<Kind, Parts>((const ms_attempt *)&argument);
}

#define MS_DEFINE_KERNEL(name, kind, parts, flags)                                                 \
    extern "C" __global__ void __launch_bounds__(MS_THREADS, 2)                                    \
        name(const __grid_constant__ attempt_argument<parts> argument)                             \
    {                                                                                              \
        attempt<kind, parts, flags>(argument);                                                     \
    }
MS_ATTEMPT_KERNELS(MS_DEFINE_KERNEL)

extern "C" __global__ void __launch_bounds__(MS_THREADS, 3)
    ms_prequest_kernel(const __grid_constant__ ms_prequest_launch launch)
{
    ms_run_prequests(&launch, blockIdx.x, gridDim.x);
}
