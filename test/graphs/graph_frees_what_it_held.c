/* Destroying a graph, launched or not, before or after its communicator, frees what it held.
 * Argument: the number of cycles. */
#include "../lib/harness.h"

enum {
    MEMORY_MARGIN = 64 * MIB
};

static struct test_graph *capture(struct test_queue *q, struct test_pair pair, int seed)
{
    test_capture_begin(q);
    test_exchange(q, q->comm, TEST_ENQUEUED, pair, seed);
    test_allreduce(q, q->comm, TEST_ENQUEUED, pair, seed);
    return test_capture_end(q);
}

static void with_communicator(struct test_pair pair, bool launched, bool graph_first)
{
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);

    test_case("a graph that was %s, destroyed %s its communicator",
              launched ? "launched" : "not launched", graph_first ? "before" : "after");
    struct test_exec *exec = test_instantiate(capture(q, pair, 2 * launched + graph_first));
    test_slow(q);
    test_replay(q, exec, launched);
    if (graph_first)
        test_exec_destroy(exec);
    test_queue_destroy(q);
    if (!graph_first)
        test_exec_destroy(exec);
}

/* Pool memory cannot be mapped, so each of its graphs holds staging. */
static void cycles(int count)
{
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pairs[] = {test_pair_alloc(TEST_DEVICE, TEST_INLINE),
                                test_pair_alloc(TEST_POOL, TEST_LARGE)};
    long host = 0, device = 0;

    for (int cycle = 0; cycle < count; cycle++) {
        test_case("cycle %d", cycle);
        struct test_exec *exec = test_instantiate(capture(q, pairs[cycle % 2], cycle));
        test_replay(q, exec, cycle % 25 == 0);
        test_exec_destroy(exec);
        if (cycle % 250 == 0) /* a launch that waits for a late peer rightly holds its graph */
            test_sync(q);
        if (cycle == count / 5) {
            test_sync(q);
            host = test_host_memory();
            device = test_device_memory();
        }
    }
    test_sync(q);
    host = test_host_memory() - host;
    device = test_device_memory() - device;
    if (host > MEMORY_MARGIN || device > MEMORY_MARGIN)
        test_fail(HERE, "host memory grew by %ld MiB, device memory by %ld MiB", host / MIB,
                  device / MIB);
    test_barrier();
    test_queue_destroy(q);
}

int main(int argc, char **argv)
{
    test_init();
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_LARGE);

    for (int choice = 0; choice < 4; choice++)
        with_communicator(pair, choice / 2, choice % 2);
    cycles(test_argument(argc, argv, 1, 10000));

    test_case("a graph that outlives MPI_Finalize");
    struct test_graph *graph = capture(test_queue_create(MPI_COMM_WORLD), pair, 0);
    test_finish();
    test_graph_destroy(graph);
    return 0;
}
