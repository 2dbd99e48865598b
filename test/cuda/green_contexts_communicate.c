/* A stream of a green context with a few SMs carries messages of any length, whichever context is
 * current, and the calls leave that as it was. */
#include "drill.h"

#if CUDA_VERSION >= 12050
static void drill_on(void *native, struct test_pair pair)
{
    struct test_queue *q = test_queue_adopt(native, test_stream_create(native));
    CUcontext before, after;

    DRIVER(cuCtxGetCurrent, &before);
    OK(MPIX_Stream_comm_create(MPI_COMM_WORLD, q->stream, &q->comm));
    drill(q, pair);
    DRIVER(cuCtxGetCurrent, &after);
    CHECK(before == after);
}

int main(void)
{
    CUdevResourceDesc description;
    CUdevResource all, few;
    CUcontext context;
    CUgreenCtx green;
    CUstream narrow;
    unsigned groups = 1;

    test_init_cuda();
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, DRILL_BYTES);
    struct test_pair pool = test_pair_alloc(TEST_POOL, DRILL_BYTES);
    DRIVER(cuDeviceGetDevResource, 0, &all, CU_DEV_RESOURCE_TYPE_SM);
    DRIVER(cuDevSmResourceSplitByCount, &few, &groups, &all, NULL, 0, 8);
    DRIVER(cuDevResourceGenerateDesc, &description, &few, 1);
    DRIVER(cuGreenCtxCreate, &green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
    DRIVER(cuGreenCtxStreamCreate, &narrow, green, CU_STREAM_NON_BLOCKING, 0);
    drill_on(narrow, pair);

    DRIVER(cuCtxFromGreenCtx, &context, green);
    DRIVER(cuCtxSetCurrent, context);
    drill_on(narrow, pool);
    drill_on(TEST_CUDA_LEGACY, test_pair_alloc(TEST_DEVICE, DRILL_BYTES));
    return test_finish();
}
#else
int main(void)
{
    test_init();
    test_skip("this test needs CUDA 12.5");
}
#endif
