/* For code that calls CUDA itself: checked calls, driver symbols and stream capture. */
#ifndef TEST_CUDA_CALLS_H
#define TEST_CUDA_CALLS_H

#include <dlfcn.h>

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "harness.h"

#define CUDA(call) test_check_cuda(HERE, (cudaError_t)(call))
/* Calls the driver, which programs are not linked with. */
#define DRIVER(name, ...) CHECK_EQ(((__typeof__(name) *)test_driver_symbol(#name))(__VA_ARGS__), 0)

static inline void test_check_cuda(const char *file, int line, cudaError_t err)
{
    if (err != cudaSuccess)
        test_fail(file, line, "CUDA says: %s", cudaGetErrorString(err));
}

static inline void *test_driver_symbol(const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    CHECK(driver);

    void *symbol = dlsym(driver, name);
    CHECK(symbol);
    return symbol;
}

/* Like test_init(), but skips the test on the cpu back end. */
static inline void test_init_cuda(void)
{
    test_init();
    if (!test_on_cuda)
        test_skip("this test needs TEST_BACKEND=cuda");
}

static inline void test_capture_begin(struct test_queue *q)
{
    CUDA(cudaStreamBeginCapture(q->native, cudaStreamCaptureModeGlobal));
}

static inline cudaGraph_t test_capture_end(struct test_queue *q)
{
    cudaGraph_t graph;

    CUDA(cudaStreamEndCapture(q->native, &graph));
    return graph;
}

/* Destroys the graph, so that what it held has to live on with the result alone. */
static inline cudaGraphExec_t test_instantiate(cudaGraph_t graph)
{
    cudaGraphExec_t exec;

    CUDA(cudaGraphInstantiate(&exec, graph, 0));
    CUDA(cudaGraphDestroy(graph));
    return exec;
}

static inline void test_replay(struct test_queue *q, cudaGraphExec_t exec, int launches)
{
    for (int i = 0; i < launches; i++)
        CUDA(cudaGraphLaunch(exec, q->native));
}

#endif
