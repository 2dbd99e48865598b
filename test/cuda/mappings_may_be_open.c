/* The program may map a peer's buffer itself, and unmap it, while the library has it mapped. */
#include "drill.h"

int main(void)
{
    cudaIpcMemHandle_t handle;
    void *theirs;

    test_init_cuda();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, DRILL_BYTES);

    CUDA(cudaIpcGetMemHandle(&handle, pair.out));
    MPI_Sendrecv_replace(&handle, sizeof handle, MPI_BYTE, test_peer, 0, test_peer, 0,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int round = 0; round < 2; round++) {
        CUDA(cudaIpcOpenMemHandle(&theirs, handle, cudaIpcMemLazyEnablePeerAccess));
        drill(q, pair);
        CUDA(cudaIpcCloseMemHandle(theirs));
        drill(q, pair);
    }
    test_queue_destroy(q);
    return test_finish();
}
