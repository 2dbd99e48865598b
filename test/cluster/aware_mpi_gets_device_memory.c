/* Between nodes, a CUDA-aware MPI gets device memory until the program has a stream, unless it
 * imports the calls for one. The first enqueue call sees through what the MPI then still has, and
 * waits for no peer that waits for it. Each rank's peer is on the other of two nodes. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../graphs/aware_mpi.h"
#include "../lib/harness.h"

enum {
    BYTES = TEST_LARGE
};

static __typeof__(test_aware_operations) *operations;
static int peer, source;
static char *out, *in;
static int seed;

/* These two need no stream. */
static void fill(void)
{
    memset(out + MPIX_GUARDED_TWIN, ++seed + test_rank, BYTES);
}

static bool has_arrived(void)
{
    const char *bytes = in + MPIX_GUARDED_TWIN;

    return *bytes == seed + peer && !memcmp(bytes, bytes + 1, BYTES - 1);
}

static void expect_native(int count)
{
    CHECK_EQ(atomic_exchange(operations, 0), count);
}

static void post(MPI_Request *requests)
{
    fill();
    OK(MPI_Irecv(in, BYTES, MPI_BYTE, source, 0, MPI_COMM_WORLD, &requests[0]));
    OK(MPI_Isend(out, BYTES, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[1]));
}

static void start(MPI_Request *requests)
{
    fill();
    OK(MPI_Startall(2, requests));
}

static void finish(MPI_Request *requests, int native)
{
    MPI_Status statuses[2];

    OK(MPI_Waitall(2, requests, statuses));
    CHECK_STATUS(statuses, peer, 0, BYTES);
    CHECK(has_arrived());
    test_barrier(); /* a send that was freed has then been made too */
    expect_native(native);
}

static void block(int native)
{
    fill();
    for (int turn = 0; turn < 2; turn++)
        if (turn == (test_rank < peer))
            OK(MPI_Send(out, BYTES, MPI_BYTE, peer, 0, MPI_COMM_WORLD));
        else
            OK(MPI_Recv(in, BYTES, MPI_BYTE, source, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    CHECK(has_arrived());
    expect_native(native);
}

static void cancel_and_free(void)
{
    MPI_Request requests[2];
    MPI_Status status;
    int is_cancelled;

    test_case("a receive that is cancelled, and a send that is freed");
    OK(MPI_Irecv(in, BYTES, MPI_BYTE, source, 1, MPI_COMM_WORLD, requests));
    OK(MPI_Cancel(requests));
    OK(MPI_Wait(requests, &status));
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(is_cancelled);
    *operations = 0;
    post(requests);
    OK(MPI_Request_free(&requests[1]));
    finish(requests, 2);
}

/* Gives whether the first enqueue call has warned. */
static bool enqueue_first(struct test_queue *q)
{
    char text[KIB] = "";
    int caught = memfd_create("warning", 0);
    int original = dup(STDERR_FILENO);

    dup2(caught, STDERR_FILENO);
    int code = MPIX_Barrier_enqueue(q->comm);
    dup2(original, STDERR_FILENO);
    OK(code);
    CHECK(pread(caught, text, sizeof text - 1, 0) >= 0);
    return strstr(text, "create a stream before");
}

/* Each rank sends only after its first enqueue call, so that cannot wait for the receive. */
static void leave_unmatched(void)
{
    MPI_Request requests[2];

    fill();
    OK(MPI_Irecv(in, BYTES, MPI_BYTE, source, 0, MPI_COMM_WORLD, &requests[0]));
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    CHECK(enqueue_first(q));
    test_sync(q);
    OK(MPI_Isend(out, BYTES, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[1]));
    finish(requests, 1);
    test_queue_destroy(q);
}

static void come_to_enqueue(bool is_threaded, bool is_direct)
{
    MPI_Request requests[2], persistent[2];

    OK(MPI_Recv_init(in, BYTES, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &persistent[0]));
    OK(MPI_Send_init(out, BYTES, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &persistent[1]));
    test_case("without a stream");
    post(requests);
    finish(requests, 2);
    for (int round = 0; round < 2; round++) {
        start(persistent);
        finish(persistent, 2);
    }
    block(2);
    cancel_and_free();
    if (!is_direct) {
        OK(MPI_Allreduce(out, in, BYTES, MPI_INT8_T, MPI_MAX, MPI_COMM_WORLD));
        CHECK_EQ(in[MPIX_GUARDED_TWIN], seed + test_size - 1);
        expect_native(1);
    }

    test_case("with messages under way at the first enqueue call");
    MPI_Request *under_way = is_threaded ? persistent : requests;
    test_barrier();
    if (is_direct) /* whose receives decide when they are matched */
        OK(MPI_Barrier(MPI_COMM_WORLD));
    (is_threaded ? start : post)(under_way);
    if (is_direct)
        OK(MPI_Barrier(MPI_COMM_WORLD));
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    CHECK(!enqueue_first(q));
    CHECK(has_arrived());
    test_sync(q);
    finish(under_way, 2);

    test_case("afterwards");
    post(requests);
    finish(requests, 0);
    start(persistent);
    finish(persistent, 0);
    block(0);
    OK(MPI_Request_free(&persistent[0]));
    OK(MPI_Request_free(&persistent[1]));
    test_queue_destroy(q);
}

/* The bypass has these receives, since they could hear a neighbour. */
static void receive_from_any(void)
{
    MPI_Request requests[2];

    source = MPI_ANY_SOURCE;
    post(requests);
    finish(requests, 2);
    test_barrier();
    block(2);
    test_barrier();

    test_case("with a stream");
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    post(requests);
    finish(requests, 0);
    test_barrier();
    block(2);
    CHECK(!enqueue_first(q));
    test_queue_destroy(q);
}

/* No enqueue call can then find a receive in the MPI. */
static void import_streams(void)
{
    MPI_Request requests[2];

    post(requests);
    finish(requests, 0);
    block(2);
}

int main(void)
{
    const char *name = getenv("TEST_CASE");
    CHECK(name);

    bool is_threaded = !strcmp(name, "threads");
    bool is_direct = !strcmp(name, "direct");
    int provided;

    setenv("MPISTREAM_WORLD_DIRECT", is_direct ? "1" : "0", true);
    MPI_Init_thread(NULL, NULL, is_threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    test_start();
    CHECK((operations = dlsym(RTLD_DEFAULT, "test_aware_operations")));
    source = peer = (test_rank + test_size / 2) % test_size;
    out = test_alloc(TEST_DEVICE, BYTES);
    in = test_alloc(TEST_DEVICE, BYTES);
    if (strcmp(name, "imports") != 0)
        aware_mpi_forget_imports();

    if (!strcmp(name, "imports"))
        import_streams();
    else if (!strcmp(name, "unmatched"))
        leave_unmatched();
    else if (!strcmp(name, "wildcard"))
        receive_from_any();
    else
        come_to_enqueue(is_threaded, is_direct);
    return test_finish();
}
