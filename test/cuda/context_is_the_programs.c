/* MPI_Init and host messages create no CUDA context, the device may be chosen afterwards, and it
 * may be reset before MPI_Finalize. */
#include <mpi-ext.h>

#include "../lib/cuda_calls.h"

static int active_contexts(void)
{
    int devices, total = 0;

    if (cudaGetDeviceCount(&devices) != cudaSuccess)
        return 0;
    for (int device = 0; device < devices; device++) {
        unsigned flags;
        int active;

        DRIVER(cuDevicePrimaryCtxGetState, device, &flags, &active);
        total += active;
    }
    return total;
}

int main(void)
{
    int value = 1, supported = 0;

    MPI_Init(NULL, NULL);
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPIX_GPU_query_support(MPIX_GPU_SUPPORT_CUDA, &supported);
    int contexts = active_contexts();

    test_start();
    if (!test_on_cuda)
        test_skip("this test needs TEST_BACKEND=cuda");
    CHECK_EQ(contexts, 0);
    CHECK(supported && MPIX_Query_cuda_support() && MPIX_CUDA_AWARE_SUPPORT);

    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    for (int i = 0; i < COUNT_OF(test_lengths); i++) {
        struct test_pair pair = test_pair_alloc(TEST_DEVICE, test_lengths[i]);

        test_case("the device chosen after MPI_Init, %d bytes", pair.bytes);
        test_slow(q);
        test_exchange(q, q->comm, TEST_ENQUEUED, pair, 1);
        test_allreduce(q, q->comm, TEST_ENQUEUED, pair, 2);
        test_exchange(q, q->comm, TEST_LEGACY, pair, 3);
        test_sync(q);
    }

    test_case("cudaDeviceReset with a communicator and a stream left");
    test_barrier();
    CUDA(cudaDeviceReset());
    return test_finish();
}
