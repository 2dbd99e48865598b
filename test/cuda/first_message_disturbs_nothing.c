/* A process's first messages neither wait for a kernel that is running, nor spoil a capture. The
 * argument chooses the capture. No MPIX_Stream is made, since that loads the library's kernels. */
#include "drill.h"

int main(int argc, char **argv)
{
    bool captures = test_argument(argc, argv, 1, 0);
    cudaStream_t streams[2];
    cudaGraph_t graph;

    test_init_cuda();
    for (int i = 0; i < 2; i++)
        CUDA(cudaStreamCreateWithFlags(&streams[i], i || !captures ? cudaStreamNonBlocking : 0));

    struct test_pair pair = test_pair_alloc(captures ? TEST_POOL : TEST_DEVICE, DRILL_BYTES);
    struct test_queue *other = test_queue_adopt(streams[0], MPIX_STREAM_NULL);
    struct test_queue *q = test_queue_adopt(streams[1], MPIX_STREAM_NULL);
    q->plain = true;
    MPI_Comm_dup(MPI_COMM_WORLD, &q->comm);

    if (captures)
        CUDA(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeRelaxed));
    else
        test_hold(other);
    drill(q, pair);
    if (captures)
        CUDA(cudaStreamEndCapture(streams[0], &graph));
    else
        test_release();

    CUDA(cudaDeviceSynchronize());
    drill(q, pair);
    return test_finish();
}
