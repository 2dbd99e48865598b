/* While the watchdog closes mappings, the program keeps launching work that waits for its next
 * launch. CUDA would hold that launch up for ever if a close came between the two. 2 ranks. */
#include <unistd.h>

#include "../lib/cuda_calls.h"

enum {
    PAIRS = 32,
    BYTES = 4 * MIB,
    ALL_BYTES = 2 * PAIRS * BYTES,
    GAP_US = 500
};

static struct test_queue *q, *waiter;
static struct test_exec *graph;
static struct test_pair large;
static volatile uint32_t *flag;
static long usual_memory;

static void await_flag(void *arg)
{
    (void)arg;
    while (!*flag)
        usleep(50);
}

/* Each of these keeps the waiter's stream until the flag is set and test_release() is called. */

static void kernel(void)
{
    test_hold(waiter);
}

static void kernel_behind_copy(void)
{
    CUDA(cudaMemcpyAsync(large.in, large.out, ALL_BYTES, cudaMemcpyDefault, waiter->native));
    test_hold(waiter);
}

static void host_function(void)
{
    CUDA(cudaLaunchHostFunc(waiter->native, await_flag, NULL));
}

static void memory_wait(void)
{
    __typeof__(cuStreamWaitValue32) *wait = test_driver_symbol("cuStreamWaitValue32_v2");

    CHECK_EQ(wait(waiter->native, (CUdeviceptr)flag, 1, CU_STREAM_WAIT_VALUE_EQ), 0);
}

static void graph_launch(void)
{
    test_replay(waiter, graph, 1);
}

static void launch_both(void (*launch_first)(void))
{
    *flag = 0;
    launch_first();
    usleep(GAP_US);
    CUDA(cudaMemsetAsync(large.out, 0, 1, q->native));
    *flag = 1;
    test_release();
    test_sync(waiter);
    test_sync(q);
    usleep(GAP_US);
}

static void free_mapped_buffers(void)
{
    struct test_pair pairs[PAIRS];

    for (int i = 0; i < PAIRS; i++) {
        pairs[i] = test_pair_alloc(TEST_DEVICE, BYTES);
        pairs[i].bytes = TEST_LARGE;
        for (int seed = 1; seed < 3; seed++)
            test_exchange(q, q->comm, TEST_LEGACY, pairs[i], seed);
    }
    test_barrier();
    for (int i = 0; i < PAIRS; i++)
        test_pair_free(pairs[i]);
    test_barrier();
}

#define TRY(launch_first) try(#launch_first, launch_first)

static void try(const char *name, void (*launch_first)(void))
{
    test_case("%s", name);
    launch_both(launch_first);
    free_mapped_buffers();
    CHECK(test_device_memory() > usual_memory + ALL_BYTES / 2);
    test_barrier();
    test_exchange(q, q->comm, TEST_LEGACY, large, 1); /* lacks room, and so revokes the others */
    while (test_device_memory() > usual_memory + ALL_BYTES / 8)
        launch_both(launch_first);
    test_barrier();
}

int main(void)
{
    test_init_cuda();
    test_check_driver_age();
    q = test_queue_create_plain();
    waiter = test_queue_create(MPI_COMM_NULL);
    large = test_pair_alloc(TEST_DEVICE, 500 * MIB);
    large.bytes = TEST_LARGE;
    CUDA(cudaMallocHost((void **)&flag, sizeof *flag));
    test_capture_begin(waiter);
    memory_wait();
    graph = test_instantiate(test_capture_end(waiter));
    for (int seed = 1; seed < 3; seed++)
        test_exchange(q, q->comm, TEST_LEGACY, test_pair_alloc(TEST_POOL, TEST_LARGE), seed);
    test_barrier();
    usual_memory = test_device_memory();

    TRY(kernel);
    TRY(kernel_behind_copy);
    TRY(host_function);
    TRY(memory_wait);
    TRY(graph_launch);
    return test_finish();
}
