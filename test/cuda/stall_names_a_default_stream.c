/* A first call on pool memory waits for the legacy stream, where a copy may be pending. If that
 * never ends, the report gives the remedy. 2 ranks. */
#include "../lib/cuda_calls.h"

int main(void)
{
    test_init_cuda();
    struct test_queue *legacy = test_queue_adopt(cudaStreamLegacy, MPIX_STREAM_NULL);
    char *buffer = test_alloc(TEST_POOL, TEST_SMALL);

    test_case("a broadcast behind a kernel that never ends");
    test_hold(legacy);
    OK(MPI_Bcast(buffer, TEST_SMALL, MPI_BYTE, 0, MPI_COMM_WORLD));
    test_fail(HERE, "the call has not waited");
}
