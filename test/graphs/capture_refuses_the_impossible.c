/* A legacy call on a capturing stream, and a request that crosses the edge of a capture, give an
 * error that says so, and the communicator goes on working. 2 ranks. */
#include <string.h>

#include "../lib/harness.h"

#define CHECK_REFUSED(call) check_refused(HERE, call)

static struct test_queue *q;
static struct test_pair pair;

static void check_refused(const char *file, int line, int err)
{
    char message[MPI_MAX_ERROR_STRING];
    int length;

    MPI_Error_string(err, message, &length);
    if (err == MPI_SUCCESS || !strstr(message, "captur"))
        test_fail(file, line, "the call gave '%s', not an error about capture", message);
}

static void check_still_works(void)
{
    static int seed;

    test_exchange(q, q->comm, TEST_ENQUEUED, pair, ++seed);
    test_allreduce(q, q->comm, TEST_LEGACY, pair, ++seed);
    test_sync(q);
}

static void legacy_calls(void)
{
    MPI_Request request;

    test_case("legacy calls on a capturing stream");
    test_capture_begin(q);
    CHECK_REFUSED(MPI_Send(pair.out, pair.bytes, MPI_BYTE, test_peer, 0, q->comm));
    CHECK_REFUSED(MPI_Irecv(pair.in, pair.bytes, MPI_BYTE, test_peer, 0, q->comm, &request));
    CHECK_REFUSED(MPI_Barrier(q->comm));
    test_capture_abandon(q);
    check_still_works();
}

static void request_from_before(void)
{
    MPI_Request request;

    test_case("a captured wait for a request from before the capture");
    OK(MPIX_Irecv_enqueue(pair.in, pair.bytes, MPI_BYTE, test_peer, 100, q->comm, &request));
    test_capture_begin(q);
    CHECK_REFUSED(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE));
    test_capture_abandon(q);

    test_produce(q, pair.out, pair.bytes, 100 + test_rank);
    OK(test_send(q, TEST_ENQUEUED, pair.out, pair.bytes, 100));
    OK(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE));
    EXPECT(q, pair.in, pair.bytes, 100 + test_peer);
    check_still_works();
}

static void request_from_inside(const char *name, int (*wait)(MPI_Request *, MPI_Status *))
{
    MPI_Request request;

    test_case("%s after the capture for a request from inside it", name);
    test_capture_begin(q);
    OK(MPIX_Irecv_enqueue(pair.in, pair.bytes, MPI_BYTE, test_peer, 101, q->comm, &request));
    struct test_graph *graph = test_capture_end(q);
    CHECK_REFUSED(wait(&request, MPI_STATUS_IGNORE));
    if (request != MPI_REQUEST_NULL)
        MPI_Request_free(&request);
    test_graph_destroy(graph);
    check_still_works();
}

int main(void)
{
    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);
    test_return_errors(q->comm);
    legacy_calls();
    request_from_before();
    request_from_inside("MPIX_Wait_enqueue", MPIX_Wait_enqueue);
    request_from_inside("MPI_Wait", MPI_Wait);
    test_queue_destroy(q);
    return test_finish();
}
