/* Messages in new buffers of every kind move while a kernel waits for them, on whichever stream,
 * and spoil no capture. 2 ranks. */
#include "../lib/cuda_calls.h"

static const enum test_kind kinds[] = {TEST_DEVICE, TEST_POOL, TEST_VMM};
static struct test_queue *q;

static void exchange(struct test_pair pair)
{
    for (int seed = 1; seed < 4; seed++)
        test_exchange(q, q->comm, TEST_LEGACY, pair, seed);
    test_sync(q);
}

static struct test_pair start_afresh(enum test_kind kind)
{
    CUDA(cudaDeviceSynchronize());
    CUDA(cudaSetDeviceFlags(0)); /* undoes what earlier calls did to the context */
    return test_pair_alloc(kind, TEST_SMALL);
}

static void beside_kernel(const char *name, cudaStream_t stream)
{
    struct test_queue *other = test_queue_adopt(stream, MPIX_STREAM_NULL);

    for (int i = 0; i < COUNT_OF(kinds); i++) {
        struct test_pair pair = start_afresh(kinds[i]);

        test_case("%s beside %s", test_kind_names[kinds[i]], name);
        test_hold(other);
        exchange(pair);
        test_release();
    }
}

static void beside_capture(const char *name, cudaStream_t stream)
{
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        struct test_pair pair = start_afresh(kinds[i]);
        cudaGraph_t graph;

        test_case("%s beside %s", test_kind_names[kinds[i]], name);
        CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
        exchange(pair);
        CUDA(cudaStreamEndCapture(stream, &graph));
    }
}

int main(void)
{
    cudaStream_t blocking, nonblocking;

    test_init_cuda();
    CUDA(cudaStreamCreate(&blocking));
    CUDA(cudaStreamCreateWithFlags(&nonblocking, cudaStreamNonBlocking));
    q = test_queue_create_plain();
    exchange(test_pair_alloc(TEST_DEVICE, TEST_SMALL));

    beside_kernel("a non-blocking stream", nonblocking);
    beside_kernel("a blocking stream", blocking);
    beside_kernel("the legacy stream", cudaStreamLegacy);
    beside_kernel("the per-thread stream", cudaStreamPerThread);
    beside_capture("a capture on a non-blocking stream", nonblocking);
    beside_capture("a capture on a blocking stream", blocking);
    beside_capture("a capture on the per-thread stream", cudaStreamPerThread);
    return test_finish();
}
