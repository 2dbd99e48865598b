/* In a graph, only a start lets the next kernel begin early, even if the program asks for that. The
 * graphs of a context share what passes such edges, so one from a kernel that may wait would hold
 * up those of other streams. */
#include "../lib/job.h"
#include "drill.h"

#if CUDART_VERSION >= 13000
enum {
    MOST_EDGES = 32
};

static int count_programmatic_edges(struct test_graph *graph)
{
    cudaGraphNode_t from[MOST_EDGES], to[MOST_EDGES];
    cudaGraphEdgeData edges[MOST_EDGES];
    size_t count = MOST_EDGES;
    int programmatic = 0;

    CUDA(cudaGraphGetEdges((cudaGraph_t)graph, from, to, edges, &count));
    CHECK(count > 0 && count < MOST_EDGES);
    for (size_t i = 0; i < count; i++)
        programmatic += edges[i].type == cudaGraphDependencyTypeProgrammatic;
    test_graph_destroy(graph);
    return programmatic;
}

static void launch_dependent(struct test_queue *q)
{
    CUDA(test_kernels_launch_dependent(q->native));
}

static struct test_graph *capture_own_kernels(struct test_queue *q)
{
    test_capture_begin(q);
    launch_dependent(q);
    launch_dependent(q);
    return test_capture_end(q);
}

static struct test_graph *capture_blocking_calls(struct test_queue *q, struct test_pair pair)
{
    test_capture_begin(q);
    test_fill(q, pair.out, (size_t)pair.bytes, 1);
    OK(MPIX_Sendrecv_enqueue(pair.out, pair.bytes, MPI_BYTE, test_peer, 0, pair.in, pair.bytes,
                             MPI_BYTE, test_peer, 0, q->comm, MPI_STATUS_IGNORE));
    launch_dependent(q);
    OK(MPIX_Barrier_enqueue(q->comm));
    launch_dependent(q);
    test_allreduce(q, q->comm, TEST_ENQUEUED, pair, 2);
    return test_capture_end(q);
}

static struct test_graph *capture_start_and_wait(struct test_queue *q, struct test_pair pair,
                                                 MPI_Request requests[2])
{
    test_capture_begin(q);
    test_fill(q, pair.out, (size_t)pair.bytes, 1);
    OK(MPIX_Startall_enqueue(2, requests));
    OK(MPIX_Waitall_enqueue(2, requests, MPI_STATUSES_IGNORE));
    launch_dependent(q);
    OK(MPIX_Barrier_enqueue(q->comm));
    return test_capture_end(q);
}

int main(void)
{
    MPI_Request requests[2];
    int device, major;

    test_init_cuda();
    CUDA(cudaGetDevice(&device));
    CUDA(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
    if (!test_all_agree(major >= 9))
        test_skip("this test needs programmatic dependent launch");

    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);
    CHECK_EQ(count_programmatic_edges(capture_own_kernels(q)), 1);
    CHECK_EQ(count_programmatic_edges(capture_blocking_calls(q, pair)), 0);

    OK(MPI_Recv_init(pair.in, pair.bytes, MPI_BYTE, test_peer, 0, q->comm, &requests[0]));
    OK(MPI_Send_init(pair.out, pair.bytes, MPI_BYTE, test_peer, 0, q->comm, &requests[1]));
    CHECK_EQ(count_programmatic_edges(capture_start_and_wait(q, pair, requests)), 1);
    OK(MPIX_Matchall(2, requests));
    CHECK_EQ(count_programmatic_edges(capture_start_and_wait(q, pair, requests)), 1);

    for (int i = 0; i < 2; i++)
        OK(MPI_Request_free(&requests[i]));
    test_queue_destroy(q);
    test_pair_free(pair);
    return test_finish();
}
#else
int main(void)
{
    test_init();
    test_skip("this test needs CUDA 13");
}
#endif
