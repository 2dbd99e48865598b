/* A captured exchange follows cudaGraphExecUpdate, and works as a child node. 2 ranks. */
#include "../lib/harness.h"

static struct test_queue *q;

static struct test_graph *capture_exchange(struct test_pair pair, int peer, int tag)
{
    MPI_Request requests[2];

    test_capture_begin(q);
    MPIX_Irecv_enqueue(pair.in, pair.bytes, MPI_BYTE, peer, tag, q->comm, &requests[0]);
    MPIX_Isend_enqueue(pair.out, pair.bytes, MPI_BYTE, peer, tag, q->comm, &requests[1]);
    MPIX_Waitall_enqueue(2, requests, MPI_STATUSES_IGNORE);
    return test_capture_end(q);
}

static void launch_exchange(struct test_exec *exec, struct test_pair pair, int peer)
{
    static int seed;

    for (int launch = 0; launch < 2; launch++) {
        seed += 2;
        test_produce(q, pair.out, pair.bytes, seed + test_rank);
        test_fill(q, pair.in, pair.bytes + 1, 0);
        test_replay(q, exec, 1);
        EXPECT(q, pair.in, pair.bytes, seed + peer);
        EXPECT_RANGE(q, pair.in, pair.bytes, pair.bytes + 1, 0);
    }
}

static void update(struct test_exec **exec, struct test_graph *graph)
{
    if (*exec)
        test_exec_update(*exec, graph);
    else
        *exec = test_instantiate(graph);
}

/* No update waits for the launches before it. */
static void updated_exchange(const struct test_pair *buffers)
{
    static const struct {
        const char *change;
        int buffers, bytes;
        bool with_self;
    } versions[] = {
        {"nothing", 0, TEST_SMALL, false},
        {"the buffers", 1, TEST_SMALL, false},
        {"the count", 1, 8, false},
        {"the peer", 1, 8, true},
        {"everything, past the inline limit", 0, TEST_LARGE, false},
        {"the buffers of a large message", 1, TEST_LARGE, false},
        {"the count of a large message", 1, 3 * MIB, false},
        {"the count, back under the inline limit", 1, TEST_SMALL, false},
    };
    struct test_exec *exec = NULL;

    for (int i = 0; i < COUNT_OF(versions); i++) {
        struct test_pair pair = buffers[versions[i].buffers];
        int peer = versions[i].with_self ? test_rank : test_peer;

        test_case("an update of %s", versions[i].change);
        pair.bytes = versions[i].bytes;
        update(&exec, capture_exchange(pair, peer, i));
        launch_exchange(exec, pair, peer);
    }
    test_sync(q);
    test_exec_destroy(exec);
}

static void updated_allreduce(const struct test_pair *buffers, int bytes)
{
    struct test_exec *exec = NULL;

    test_case("an update of the buffers and count of an allreduce, from %d bytes", bytes);
    for (int i = 0; i < 3; i++) {
        struct test_pair pair = buffers[i % 2];

        pair.bytes = bytes + 64 * i;
        test_capture_begin(q);
        test_advance(q);
        test_allreduce(q, q->comm, TEST_ENQUEUED, pair, i);
        update(&exec, test_capture_end(q));
        test_replay(q, exec, 2);
    }
    test_sync(q);
    test_exec_destroy(exec);
}

static void child_node(struct test_pair pair, int bytes)
{
    test_case("a child node, %d bytes", bytes);
    pair.bytes = bytes;
    struct test_graph *exchange = capture_exchange(pair, test_peer, 0);
    struct test_exec *exec = test_instantiate(test_graph_nest(exchange));
    launch_exchange(exec, pair, test_peer);
    test_sync(q);
    test_exec_destroy(exec);
}

int main(void)
{
    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair buffers[] = {test_pair_alloc(TEST_DEVICE, 4 * MIB),
                                  test_pair_alloc(TEST_DEVICE, 4 * MIB)};

    for (int i = 0; i < COUNT_OF(test_lengths); i++) {
        child_node(buffers[0], test_lengths[i]);
        updated_allreduce(buffers, test_lengths[i]);
    }
    updated_exchange(buffers);
    test_queue_destroy(q);
    return test_finish();
}
