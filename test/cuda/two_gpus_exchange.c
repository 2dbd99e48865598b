/* A rank sends from one of its GPUs and receives on the other, whichever context is current. It
 * runs on the mock driver, which pins no memory and loads no kernels. 2 ranks. */
#include <cuda.h>

#include "../lib/harness.h"

enum {
    WORDS = TEST_LARGE / sizeof(int)
};

static void exchange(MPI_Comm comm, const CUcontext *gpus, const CUdeviceptr *buffers, int count)
{
    static int host[WORDS];
    CUcontext current;

    for (int i = 0; i < count; i++)
        host[i] = i + count + test_rank;
    cuMemcpyAsync(buffers[0], (CUdeviceptr)host, sizeof host, (CUstream)gpus[0]);
    OK(MPI_Sendrecv((void *)buffers[0], count, MPI_INT, test_peer, 0, (void *)buffers[1], count,
                    MPI_INT, test_peer, 0, comm, MPI_STATUS_IGNORE));
    OK(MPI_Allreduce(MPI_IN_PLACE, (void *)buffers[1], 1, MPI_INT, MPI_SUM, comm));
    cuMemcpyAsync((CUdeviceptr)host, buffers[1], sizeof host, (CUstream)gpus[1]);
    for (int i = 0; i < count; i++)
        CHECK_EQ(host[i], i ? i + count + test_peer : 2 * count + 1);
    cuCtxGetCurrent(&current);
    CHECK(current == gpus[1]);
}

int main(void)
{
    CUdeviceptr buffers[2];
    CUcontext gpus[2];
    MPI_Comm full;

    test_init();
    CHECK(!cuInit(0));
    for (int gpu = 0; gpu < 2; gpu++) {
        cuDevicePrimaryCtxRetain(&gpus[gpu], gpu);
        cuCtxPushCurrent(gpus[gpu]);
        cuMemAlloc(&buffers[gpu], TEST_LARGE);
    }
    OK(MPIX_Stream_comm_create(MPI_COMM_WORLD, MPIX_STREAM_NULL, &full));
    for (int i = 0; i < 4; i++)
        exchange(i % 2 ? full : MPI_COMM_WORLD, gpus, buffers, i < 2 ? 2 : WORDS);
    OK(MPI_Comm_free(&full));
    return test_finish();
}
