/* Each context has a default stream of its own, as each GPU of a process has. A call that waits on
 * one holds up none on another. 1 rank. */
#include "../lib/cuda_calls.h"

int main(void)
{
    CUresult (*create)(CUcontext *, unsigned, CUdevice);
    int sent[] = {11, 22};
    int received;
    CUcontext other;

    test_init_cuda();
    struct test_queue *q = test_queue_adopt(TEST_CUDA_LEGACY, test_stream_create(TEST_CUDA_LEGACY));
    OK(MPIX_Stream_comm_create(MPI_COMM_WORLD, q->stream, &q->comm));
    *(void **)&create = test_driver_symbol("cuCtxCreate_v2");
    CHECK(!create(&other, 0, 0));
    OK(MPIX_Barrier_enqueue(q->comm)); /* loads the kernels there */
    OK(MPI_Barrier(q->comm));
    DRIVER(cuCtxPopCurrent_v2, &other);

    test_hold(q);
    OK(MPIX_Send_enqueue(&sent[0], 1, MPI_INT, 0, 0, q->comm));
    DRIVER(cuCtxPushCurrent_v2, other);
    OK(MPIX_Send_enqueue(&sent[1], 1, MPI_INT, 0, 1, q->comm));
    OK(MPI_Recv(&received, 1, MPI_INT, 0, 1, q->comm, MPI_STATUS_IGNORE));
    CHECK_EQ(received, 22);
    DRIVER(cuCtxPopCurrent_v2, &other);

    test_release();
    OK(MPI_Recv(&received, 1, MPI_INT, 0, 0, q->comm, MPI_STATUS_IGNORE));
    CHECK_EQ(received, 11);
    return test_finish();
}
