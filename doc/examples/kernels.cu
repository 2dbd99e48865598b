/* The examples' CUDA kernels. They know nothing of MPI. */

#ifndef USE_CUDA
#define USE_CUDA
#endif
#include "kernels.h"

static const int threads = 256;

static dim3 blocks_of(const sweep &s)
{
    return dim3((s.width - 2 + threads - 1) / threads, s.last - s.first + 1);
}

static __global__ void relax(sweep s)
{
    int column = 1 + blockIdx.x * threads + threadIdx.x;
    size_t i = (size_t)(s.first + blockIdx.y) * s.width + column;

    if (column < s.width - 1)
        s.next[i] = 0.25 * (s.now[i - 1] + s.now[i + 1] + s.now[i - s.width] + s.now[i + s.width]);
}

static __global__ void residual(sweep s)
{
    int column = 1 + blockIdx.x * threads + threadIdx.x;
    size_t i = (size_t)(s.first + blockIdx.y) * s.width + column;
    double change = column < s.width - 1 ? fabs(s.next[i] - s.now[i]) : 0;

    for (int lanes = warpSize / 2; lanes > 0; lanes /= 2)
        change = fmax(change, __shfl_down_sync(~0U, change, lanes));
    /* Doubles that are not negative order as their bits do. */
    if (threadIdx.x % warpSize == 0)
        atomicMax((long long *)s.residual, __double_as_longlong(change));
}

static __global__ void scale(scaling s)
{
    size_t i = (size_t)blockIdx.x * threads + threadIdx.x;

    if (i < s.count)
        s.data[i] = s.data[i] * s.factor + s.offset;
}

void launch_relax(sweep s, cudaStream_t stream)
{
    relax<<<blocks_of(s), threads, 0, stream>>>(s);
}

void launch_residual(sweep s, cudaStream_t stream)
{
    cudaMemsetAsync(s.residual, 0, sizeof *s.residual, stream);
    residual<<<blocks_of(s), threads, 0, stream>>>(s);
}

void launch_scale(scaling s, cudaStream_t stream)
{
    scale<<<(s.count + threads - 1) / threads, threads, 0, stream>>>(s);
}
