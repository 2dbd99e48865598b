/* The examples' CUDA kernels. */

#ifndef USE_CUDA
#define USE_CUDA
#endif
#include "cg_kernel.h"
#include "jacobi_kernel.h"
#include "kernels.h"

#include <stdio.h>

static const int threads = 256, solver_threads = 512;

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

static __global__ void __launch_bounds__(solver_threads)
    run_jacobi(const __grid_constant__ jacobi j)
{
    jacobi_steps(&j);
}

static __global__ void __launch_bounds__(solver_threads) run_cg(const __grid_constant__ cg c)
{
    cg_solve(&c);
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

/* A cooperative launch has all its blocks on the GPU at once. */
static void launch_solver(const void *kernel, const void *args, int blocks, cudaStream_t stream)
{
    const cudaError_t err =
        cudaLaunchCooperativeKernel(kernel, blocks, solver_threads, (void **)&args, 0, stream);

    if (err != cudaSuccess) {
        fprintf(stderr, "%s\n", cudaGetErrorString(err));
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

void launch_jacobi(const jacobi *j, int blocks, cudaStream_t stream)
{
    launch_solver((const void *)run_jacobi, j, blocks, stream);
}

void launch_cg(const cg *c, int blocks, cudaStream_t stream)
{
    launch_solver((const void *)run_cg, c, blocks, stream);
}
