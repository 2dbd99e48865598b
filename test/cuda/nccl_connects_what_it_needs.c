/* NCCL connects on the GPU that a rank chooses, joins all pairs only if asked to, leaves nothing to
 * connect in later calls, and keeps its variables. It runs on the mock driver and the mock NCCL.
 * 2 ranks. */
#include <cuda.h>
#include <stdlib.h>

#include "../launcher/mock/nccl.h"
#include "../lib/harness.h"

enum {
    COUNT = MIB / sizeof(int)
};

static MPIX_Stream stream;
static CUdeviceptr out, in;

static void set_device(int gpu)
{
    CUcontext context;

    cuDevicePrimaryCtxRetain(&context, gpu);
    cuCtxPushCurrent(context);
}

static MPI_Comm create(const char *use)
{
    MPI_Comm comm;
    MPI_Info info;

    MPI_Info_create(&info);
    MPI_Info_set(info, "mpistream_nccl", use);
    OK(MPI_Comm_set_info(MPI_COMM_WORLD, info));
    MPI_Info_free(&info);
    OK(MPIX_Stream_comm_create(MPI_COMM_WORLD, stream, &comm));
    return comm;
}

static void allreduce(MPI_Comm comm, int count, MPI_Op op)
{
    int before = mock_nccl.allreduces;

    OK(MPI_Allreduce((void *)out, (void *)in, count, MPI_INT, op, comm));
    CHECK(mock_nccl.allreduces > before);
}

static void alltoall(MPI_Comm comm)
{
    OK(MPI_Alltoall((void *)out, COUNT, MPI_INT, (void *)in, COUNT, MPI_INT, comm));
}

static MPIX_Stream default_stream(void)
{
    void *handle = TEST_CUDA_LEGACY;
    MPIX_Stream created;
    MPI_Info info;

    MPI_Info_create(&info);
    MPI_Info_set(info, "type", "cudaStream_t");
    OK(MPIX_Info_set_hex(info, "value", &handle, sizeof handle));
    OK(MPIX_Stream_create(info, &created));
    MPI_Info_free(&info);
    return created;
}

int main(void)
{
    MPI_Comm comms[4];

    test_init();
    stream = default_stream();

    test_case("before the ranks have chosen their GPUs");
    comms[0] = create("on");
    CHECK(!cuInit(0));
    set_device(0);
    comms[1] = create("on");
    CHECK_EQ(mock_nccl.connections, 0);
    set_device(test_rank);
    cuMemAlloc(&out, 2 * MIB);
    cuMemAlloc(&in, 2 * MIB);
    for (int i = 0; i < 2; i++) {
        allreduce(comms[i], 1, MPI_SUM);
        CHECK(mock_nccl.connections == i + 1 && mock_nccl.gpu == test_rank);
    }

    test_case("afterwards");
    comms[2] = create("on");
    CHECK_EQ(mock_nccl.connections, 3);
    int first_uses = mock_nccl.first_uses;
    allreduce(comms[2], 1, MPI_SUM);
    allreduce(comms[2], COUNT, MPI_SUM);
    allreduce(comms[2], COUNT, MPI_MAX);
    alltoall(comms[2]);
    alltoall(comms[2]);
    CHECK(mock_nccl.first_uses == first_uses && !mock_nccl.sends);

    test_case("all");
    comms[3] = create("all");
    first_uses = mock_nccl.first_uses;
    int sends = mock_nccl.sends;
    alltoall(comms[3]);
    CHECK(mock_nccl.first_uses == first_uses && mock_nccl.sends > sends);

    CHECK(!getenv("NCCL_RUNTIME_CONNECT"));
    for (int i = 0; i < COUNT_OF(comms); i++)
        OK(MPI_Comm_free(&comms[i]));
    OK(MPIX_Stream_free(&stream));
    return test_finish();
}
