/* The calls on a GPU, by blocks of an odd shape. */
#include "calls.h"

__global__ static void run_calls(calls all)
{
    const int threads = blockDim.x * blockDim.y;
    const int thread = threadIdx.y * blockDim.x + threadIdx.x;

    if (all.by_blocks)
        make_calls(&all, blockIdx.x, gridDim.x, !thread);
    else
        make_calls(&all, blockIdx.x * threads + thread, gridDim.x * threads, !thread);
}

int load_calls(void)
{
    cudaFuncAttributes attributes;

    return cudaFuncGetAttributes(&attributes, run_calls);
}

int launch_calls(const calls *all, void *stream)
{
    void *args[] = {(void *)all};

    return cudaLaunchKernel(run_calls, all->partitions ? 3 : 1, dim3(50, 2), args, 0,
                            (cudaStream_t)stream);
}
