/* A window, a matched request, a communicator's kernels and a graph each map their peers once. A
 * mapping that fails at first does not cost them their route. The argument chooses one; all but the
 * first need the recorder. 2 ranks. */
#include <dlfcn.h>
#include <stdlib.h>

#include "../graphs/recorder.h"
#include "../lib/summary.h"
#include "../lib/window.h"

enum {
    BYTES = 256 * KIB,
    ROUNDS = 100
};

enum user {
    WINDOW,
    MATCHED_REQUESTS,
    KERNELS,
    GRAPH,
    GRAPH_AFTER_FAILURE
};

static const struct test_recorder *recorder;
static struct test_queue *q;

/* True if the peer's mapping of the freed buffers was still in the way. */
static bool window_in_regrown_buffer(void)
{
    char *neighbour = test_alloc(TEST_DEVICE, 1); /* which keeps CUDA's page allocated */
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, BYTES);

    test_case("a window");
    for (int seed = 1; seed < 4; seed++)
        test_exchange(q, q->comm, TEST_LEGACY, pair, seed);
    test_sync(q);
    test_barrier();
    test_pair_free(pair);
    test_barrier();

    log_begin();
    struct test_window window =
        test_window_create(q, TEST_DEVICE, test_on_cuda ? 2 * BYTES : BYTES, MPI_INFO_NULL);
    log_end();
    CHECK_EQ(log_count("is not mapped"), 0);
    test_window_free(&window);
    test_free(neighbour);
    return log_count(test_on_cuda ? "CUDA error 208" : "in the way");
}

static void windows(void)
{
    for (int round = 0; test_all_agree(!window_in_regrown_buffer()); round++)
        CHECK(round < ROUNDS);
}

static void matched_requests(void)
{
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);
    MPI_Request requests[2];

    test_case("matched requests");
    OK(MPI_Send_init(pair.out, pair.bytes, MPI_BYTE, test_peer, 0, q->comm, &requests[0]));
    OK(MPI_Recv_init(pair.in, pair.bytes, MPI_BYTE, test_peer, 0, q->comm, &requests[1]));
    recorder->refuse_mappings(3);
    log_begin();
    OK(MPIX_Matchall(2, requests));
    log_end();
    CHECK_EQ(log_count("the test refuses"), 3);
    CHECK_EQ(log_count("on the direct route"), 2);
    for (int i = 0; i < 2; i++)
        OK(MPI_Request_free(&requests[i]));
}

static void kernels(void)
{
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);

    test_case("kernels");
    recorder->refuse_mappings(1);
    log_begin();
    for (int round = 0; round < ROUNDS; round++) {
        test_allreduce(q, q->comm, TEST_ENQUEUED, pair, round);
        test_sync(q);
        test_linger();
    }
    log_end();
    CHECK_EQ(log_count("kernels cannot reach"), 1);
}

static void exchange(struct test_pair pair)
{
    OK(MPIX_Sendrecv_enqueue(pair.out, pair.bytes, MPI_BYTE, test_peer, 0, pair.in, pair.bytes,
                             MPI_BYTE, test_peer, 0, q->comm, MPI_STATUS_IGNORE));
}

/* A message of this length is read in place. The allreduces connect the kernels. */
static void graph(bool follows_failure)
{
    struct test_pair small = test_pair_alloc(TEST_DEVICE, TEST_SMALL);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, 4 * MIB);

    test_case("a graph");
    for (int seed = 1; seed < 4; seed++)
        test_allreduce(q, q->comm, TEST_ENQUEUED, small, seed);
    test_sync(q);
    recorder->refuse_mappings(ROUNDS);
    if (follows_failure)
        exchange(pair);
    test_sync(q);
    test_capture_begin(q);
    exchange(pair);

    struct test_exec *exec = test_instantiate(test_capture_end(q));
    for (int round = 0; round < ROUNDS; round++) {
        recorder->refuse_mappings(round < 3 ? ROUNDS : 0);
        test_replay(q, exec, 1);
        test_sync(q);
        test_linger();
    }
    test_exec_destroy(exec);
}

int main(int argc, char **argv)
{
    enum user user = test_argument(argc, argv, 1, WINDOW);

    setenv("MPISTREAM_LOG", "trace", 1);
    summary_init(MPI_THREAD_MULTIPLE);
    recorder = dlsym(RTLD_DEFAULT, "test_recorder");
    q = test_queue_create(MPI_COMM_WORLD);
    if (user == WINDOW)
        windows();
    else if (user == MATCHED_REQUESTS)
        matched_requests();
    else if (user == KERNELS)
        kernels();
    else
        graph(user == GRAPH_AFTER_FAILURE);
    test_queue_destroy(q);
    summary_finish();

    const char *call = user == KERNELS ? "MPIX_Allreduce_enqueue" : "MPIX_Sendrecv_enqueue";
    CHECK(user < KERNELS || summary_count(call, SUMMARY_BY_KERNELS) > 0);
    CHECK(summary_relayed(call) < 4 * MIB * ROUNDS / 2);
    return 0;
}
