/* Enqueue calls can be captured into the body of a conditional node, however streams wait. */
#include "drill.h"

#if CUDART_VERSION >= 13000
static cudaGraphExec_t capture_body(struct test_queue *q, struct test_pair pair)
{
    struct cudaGraphNodeParams choice = {.type = cudaGraphNodeTypeConditional};
    cudaGraphNode_t node;
    cudaGraphExec_t exec;
    cudaGraph_t graph;

    choice.conditional.type = cudaGraphCondTypeIf;
    choice.conditional.size = 1;
    CUDA(cudaGraphCreate(&graph, 0));
    CUDA(cudaGraphConditionalHandleCreate(&choice.conditional.handle, graph, 1,
                                          cudaGraphCondAssignDefault));
    CUDA(cudaGraphAddNode(&node, graph, NULL, NULL, 0, &choice));
    CUDA(cudaStreamBeginCaptureToGraph(q->native, choice.conditional.phGraph_out[0], NULL, NULL, 0,
                                       cudaStreamCaptureModeGlobal));
    test_exchange(q, q->comm, TEST_ENQUEUED, pair, 1);
    test_allreduce(q, q->comm, TEST_ENQUEUED, pair, 2);
    CUDA(cudaStreamEndCapture(q->native, NULL));
    CUDA(cudaGraphInstantiate(&exec, graph, 0));
    CUDA(cudaGraphDestroy(graph));
    return exec;
}

int main(void)
{
    test_init_cuda();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);

    for (int i = 0; i < COUNT_OF(test_lengths); i++) {
        struct test_pair pair = test_pair_alloc(TEST_DEVICE, test_lengths[i]);

        test_case("%d bytes", pair.bytes);
        cudaGraphExec_t exec = capture_body(q, pair);
        for (int launch = 0; launch < 3; launch++) {
            test_advance(q);
            CUDA(cudaGraphLaunch(exec, q->native));
            EXPECT_INTS(q, pair.in, pair.bytes / sizeof(int), 2, 3);
        }
        test_sync(q);
        CUDA(cudaGraphExecDestroy(exec));
    }
    return test_finish();
}
#else
int main(void)
{
    test_init();
    test_skip("this test needs CUDA 13");
}
#endif
