/* Messages from rank 0 to rank 1, which have different GPUs, come to go from device to device
 * however they are sent, and only between GPUs whose trial has passed. TEST_CASE says how. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "../graphs/recorder.h"
#include "../lib/summary.h"

enum {
    BYTES = TEST_LARGE,
    FIRST_ROUNDS = 3, /* in which the ranks announce their GPUs, show beacons and try them */
    ROUNDS = 8,
    MOST_ROUNDS = 500
};

static const struct test_recorder *recorder;
static struct test_queue *q;
static bool sends;

static void pass(char *buffer, int seed, __typeof__(MPI_Send) *send)
{
    test_fill(q, buffer, BYTES, sends ? seed : 0);
    if (sends)
        OK(send(buffer, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD));
    else
        OK(MPI_Recv(buffer, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    EXPECT(q, buffer, BYTES, seed);
    test_barrier();
}

static void pass_nonblocking(char *buffer, int seed, int sender)
{
    bool is_sender = test_rank == sender;
    MPI_Request request;

    test_fill(q, buffer, BYTES, is_sender ? seed : 0);
    OK(is_sender ? MPI_Isend(buffer, BYTES, MPI_BYTE, test_peer, 0, MPI_COMM_WORLD, &request)
                 : MPI_Irecv(buffer, BYTES, MPI_BYTE, test_peer, 0, MPI_COMM_WORLD, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT(q, buffer, BYTES, seed);
}

/* A trial is the first thing for which a rank maps another's memory. */
static bool have_both_tried(void)
{
    int have = recorder->count_mappings() > 0;

    OK(MPI_Allreduce(MPI_IN_PLACE, &have, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD));
    return have;
}

/* The receiver makes its request before the sender has a GPU. */
static void send_persistently(void)
{
    MPI_Request request;

    if (sends)
        test_barrier();
    q = test_queue_create(MPI_COMM_NULL);
    q->plain = true;

    char *buffer = test_alloc(TEST_DEVICE, BYTES);
    if (sends) {
        OK(MPI_Send_init(buffer, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request));
    } else {
        OK(MPI_Recv_init(buffer, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request));
        test_barrier();
    }
    for (int round = 1; round <= ROUNDS; round++) {
        test_fill(q, buffer, BYTES, sends ? round : 0);
        OK(MPI_Start(&request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        EXPECT(q, buffer, BYTES, round);
        test_barrier();
    }
    OK(MPI_Request_free(&request));
    test_sync(q);
    summary_finish();
    CHECK(!sends || summary_bypassed("MPI_Send_init") >= (long)(ROUNDS - FIRST_ROUNDS) * BYTES);
}

/* The receiver shows its beacon first, and then makes no more calls on device memory. */
static void receive_on_host(void)
{
    q = test_queue_create_plain();
    char *buffer = test_alloc(TEST_DEVICE, BYTES);
    MPI_Request request;

    test_barrier();
    if (!sends) {
        OK(MPI_Recv_init(buffer, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request));
        OK(MPI_Request_free(&request));
        buffer = test_alloc(TEST_PAGEABLE, BYTES);
    }
    test_barrier();
    for (int round = 1; !have_both_tried(); round++) {
        CHECK(round < MOST_ROUNDS);
        pass(buffer, round, MPI_Send);
    }
    test_sync(q);
    summary_finish();
}

static void send_beside_graph(void)
{
    if (!sends)
        test_barrier();
    struct test_queue *captured = test_queue_create(MPI_COMM_SELF);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);

    test_capture_begin(captured);
    OK(MPIX_Sendrecv_enqueue(pair.out, pair.bytes, MPI_BYTE, 0, 0, pair.in, pair.bytes, MPI_BYTE, 0,
                             0, captured->comm, MPI_STATUS_IGNORE));
    struct test_exec *exec = test_instantiate(test_capture_end(captured));
    if (sends)
        test_barrier();

    q = test_queue_create_plain();
    char *buffer = test_alloc(TEST_DEVICE, BYTES);
    for (int round = 1; !have_both_tried(); round++) {
        CHECK(round < MOST_ROUNDS);
        test_replay(captured, exec, 1);
        test_linger();
    }
    /* A window is set up only once the trials that are under way have ended. */
    MPI_Win win;
    OK(MPI_Win_create(buffer, BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win));
    OK(MPI_Win_free(&win));
    pass(buffer, 1, MPI_Send);
    test_sync(captured);
    test_exec_destroy(exec);
    test_sync(q);
    summary_finish();
    CHECK(!sends || summary_bypassed("MPI_Send") == BYTES);
}

/* The sender's oldest GPU and its newest are reached, and the one between is not. */
static void send_from_several(void)
{
    q = test_queue_create_plain();
    char *buffers[3];

    for (int i = 0; i < COUNT_OF(buffers); i++) {
        buffers[i] = test_alloc(TEST_DEVICE, BYTES);
        if (sends && i)
            recorder->move_to_new_gpu(buffers[i], i == 1 ? TEST_CUT_OFF_GPU : 'c');
    }
    for (int round = 1; round <= ROUNDS; round++) {
        pass(buffers[0], round, MPI_Send);
        pass(buffers[1], ROUNDS + round, MPI_Ssend);
        pass(buffers[2], 2 * ROUNDS + round, MPI_Send);
    }

    /* Now the cut-off GPU is one of the receiver's too, so the sender offers what lies on it. */
    if (!sends)
        recorder->move_to_new_gpu(buffers[2] = test_alloc(TEST_DEVICE, BYTES), TEST_CUT_OFF_GPU);
    for (int round = 1; round <= ROUNDS; round++)
        for (int i = 0; i < 2 * COUNT_OF(buffers); i++)
            pass_nonblocking(buffers[i / 2], round + i, i % 2);
    test_sync(q);
    summary_finish();
    CHECK(test_rank || summary_bypassed("MPI_Send") >= (2L * ROUNDS - FIRST_ROUNDS) * BYTES);
    CHECK(!summary_bypassed("MPI_Ssend"));
}

/* The first trials fail, because the sender has no room for a beacon, or no mapping succeeds. */
static void send_after_failure(bool lacks_room)
{
    if (!sends)
        test_barrier();
    q = test_queue_create(MPI_COMM_NULL);
    q->plain = true;

    char *buffer = test_alloc(TEST_DEVICE, BYTES);
    MPI_Request request;
    OK(MPI_Recv_init(buffer, BYTES, MPI_BYTE, test_peer, 0, MPI_COMM_WORLD, &request));
    OK(MPI_Request_free(&request));
    recorder->set_gpu_full(lacks_room && sends);
    recorder->refuse_mappings(lacks_room ? 0 : MOST_ROUNDS);
    if (sends)
        test_barrier();

    log_begin();
    for (int round = 1; round <= ROUNDS; round++)
        pass(buffer, round, MPI_Ssend);
    CHECK(sends || log_count("is reached through the host"));
    recorder->set_gpu_full(false);
    recorder->refuse_mappings(0);
    for (int round = 1; !test_all_agree(sends || log_count("is now reached")); round++) {
        CHECK(round < MOST_ROUNDS);
        pass(buffer, round, MPI_Ssend);
        test_linger();
    }
    log_end();

    for (int round = 1; round <= ROUNDS; round++)
        pass(buffer, round, MPI_Send);
    test_sync(q);
    summary_finish();
    CHECK(!sends || summary_bypassed("MPI_Send") > 0);
}

int main(void)
{
    const char *name = getenv("TEST_CASE");

    setenv("MPISTREAM_SUMMARY", "1", true);
    test_init();
    recorder = dlsym(RTLD_DEFAULT, "test_recorder");
    CHECK(recorder && name);
    sends = test_rank == 0;
    if (!strcmp(name, "persistent"))
        send_persistently();
    else if (!strcmp(name, "host"))
        receive_on_host();
    else if (!strcmp(name, "graph"))
        send_beside_graph();
    else if (!strcmp(name, "several"))
        send_from_several();
    else
        send_after_failure(!strcmp(name, "full"));
    return 0;
}
