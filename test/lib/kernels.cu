/* Jobs on the GPU. */
#include "job.h"

enum {
    THREADS = 256,
    MAX_BLOCKS = 512,
    SLOW_NS = 300000
};

__device__ static uint64_t now_ns()
{
    uint64_t ns;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

__device__ static void visit_data(const test_job &job)
{
    __shared__ uint64_t key;

    if (threadIdx.x == 0)
        key = test_job_key(&job);
    __syncthreads();

    size_t stride = (size_t)gridDim.x * blockDim.x;
    for (size_t at = job.from + blockIdx.x * blockDim.x + threadIdx.x; at < job.to; at += stride) {
        if (job.action == TEST_READ) {
            job.host[at] = job.data[at];
        } else if (job.action == TEST_WRITE) {
            job.data[at] = test_job_byte(&job, key, at);
        } else {
            unsigned char got = job.data[at], want = test_job_byte(&job, key, at);
            if (got == want)
                continue;
            if (!atomicExch(&job.board->failed, 1))
                test_job_blame(&job, at, got, want);
            return;
        }
    }
}

__global__ static void run_job(test_job job)
{
    volatile test_board *board = job.board;

    if (job.action == TEST_SLOW) {
        for (uint64_t start = now_ns(); now_ns() - start < SLOW_NS;)
            __nanosleep(1000);
    } else if (job.action == TEST_HOLD) {
        while (board->released < job.ticket)
            __nanosleep(10000);
    } else if (job.action == TEST_ADVANCE) {
        board->step = board->step + 1;
    } else {
        visit_data(job);
    }
}

__global__ static void await_primary()
{
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
}

template <int N> __global__ static void never_run_before()
{
    __nanosleep(N);
}

/* Loading a kernel may wait for every stream, so only the tests of that leave it to the launch. */
int test_kernels_load(void)
{
    cudaFuncAttributes attributes;

    return cudaFuncGetAttributes(&attributes, run_job);
}

int test_kernels_launch(const test_job *job, void *stream)
{
    size_t bytes = job->to - job->from;
    size_t blocks = bytes / THREADS / 16 + 1;
    void *args[] = {(void *)job};

    return cudaLaunchKernel(run_job, blocks < MAX_BLOCKS ? blocks : (size_t)MAX_BLOCKS,
                            bytes ? THREADS : 1, args, 0, (cudaStream_t)stream);
}

int test_kernels_launch_new(void *stream)
{
    static void (*const kernels[])() = {never_run_before<1>, never_run_before<2>,
                                        never_run_before<3>, never_run_before<4>};
    static size_t used;

    if (used == sizeof kernels / sizeof *kernels)
        return cudaErrorInvalidDeviceFunction;
    return cudaLaunchKernel(kernels[used++], 1, 1, nullptr, 0, (cudaStream_t)stream);
}

int test_kernels_launch_dependent(void *stream)
{
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;

    const cudaLaunchConfig_t config = {1, 1, 0, (cudaStream_t)stream, &early, 1};
    return cudaLaunchKernelEx(&config, await_primary);
}
