/* Messages in new buffers of every kind move while a kernel waits for them, on whichever stream,
 * and spoil no capture. That holds for the first message too, whose kind is the argument. 2 ranks.
 */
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
    return test_pair_alloc(kind, TEST_SMALL);
}

/* Neither a graph nor a memset of another buffer, behind the kernel, changes that. */
static void begin_behind_kernel(enum test_kind kind)
{
    struct test_queue *legacy = test_queue_adopt(cudaStreamLegacy, MPIX_STREAM_NULL);
    struct test_pair pair = start_afresh(kind);
    char *other = test_alloc(TEST_POOL, TEST_SMALL);

    test_case("a first message in %s, behind a kernel", test_kind_names[kind]);
    test_capture_begin(q);
    test_graph_destroy(test_capture_end(q));
    CUDA(cudaMemset(other, 0, TEST_SMALL));
    test_fill(q, pair.out, pair.bytes, 0);
    test_hold(legacy);
    CUDA(cudaMemset(other, 0, TEST_SMALL));
    exchange(pair);
    test_release();
}

/* Making a request uses no buffer yet, so it can follow work that waits for its start. */
static void make_requests_behind_kernel(void)
{
    struct test_queue *full =
        test_queue_adopt(cudaStreamLegacy, test_stream_create(cudaStreamLegacy));
    MPI_Request requests[2];

    test_case("persistent requests are made behind a kernel");
    OK(MPIX_Stream_comm_create(MPI_COMM_WORLD, full->stream, &full->comm));

    struct test_pair pair = start_afresh(TEST_POOL);
    test_hold(full);
    OK(MPI_Send_init(pair.out, pair.bytes, MPI_BYTE, test_peer, 0, full->comm, &requests[0]));
#ifdef MS_HAVE_PERSISTENT_COLL
    OK(MPI_Allreduce_init(pair.out, pair.in, pair.bytes, MPI_BYTE, MPI_BOR, full->comm,
                          MPI_INFO_NULL, &requests[1]));
#else
    OK(MPI_Recv_init(pair.in, pair.bytes, MPI_BYTE, test_peer, 0, full->comm, &requests[1]));
#endif
    test_release();
    for (int i = 0; i < 2; i++)
        OK(MPI_Request_free(&requests[i]));
    test_queue_destroy(full);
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

int main(int argc, char **argv)
{
    cudaStream_t blocking, nonblocking;

    test_init_cuda();
    test_check_driver_age();
    CUDA(cudaStreamCreate(&blocking));
    CUDA(cudaStreamCreateWithFlags(&nonblocking, cudaStreamNonBlocking));
    q = test_queue_create_plain();
    begin_behind_kernel(test_argument(argc, argv, 1, TEST_DEVICE));
    CUDA(cudaDeviceSynchronize());
    exchange(test_pair_alloc(TEST_DEVICE, TEST_SMALL));

    beside_kernel("a non-blocking stream", nonblocking);
    beside_kernel("a blocking stream", blocking);
    beside_kernel("the legacy stream", cudaStreamLegacy);
    beside_kernel("the per-thread stream", cudaStreamPerThread);
    make_requests_behind_kernel();
    beside_capture("a capture on a non-blocking stream", nonblocking);
    beside_capture("a capture on a blocking stream", blocking);
    beside_capture("a capture on the per-thread stream", cudaStreamPerThread);
    return test_finish();
}
