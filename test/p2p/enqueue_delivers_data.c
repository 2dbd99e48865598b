/* Every enqueued send and receive delivers in stream order, at every length. 2 ranks. */
#include "../lib/harness.h"

static struct test_queue *q;
static char *out, *in;

static void blocking(int bytes, int seed)
{
    MPI_Status status;

    test_case("Send and Recv, %d bytes", bytes);
    test_produce(q, out, bytes, seed + test_rank);
    if (test_rank == 0)
        MPIX_Send_enqueue(out, bytes, MPI_BYTE, test_peer, 1, q->comm);
    MPIX_Recv_enqueue(in, bytes, MPI_BYTE, test_peer, 1, q->comm, &status);
    if (test_rank == 1)
        MPIX_Ssend_enqueue(out, bytes, MPI_BYTE, test_peer, 1, q->comm);
    test_fill(q, out, bytes, 0);
    EXPECT(q, in, bytes, seed + test_peer);
    test_sync(q);
    CHECK_STATUS(&status, test_peer, 1, bytes);
}

static void nonblocking(int bytes, int seed, int peer)
{
    MPI_Request requests[2];
    MPI_Status statuses[2];

    test_case("Isend before Irecv with rank %d, %d bytes", peer, bytes);
    test_produce(q, out, bytes, seed + test_rank);
    if (test_rank == 0)
        MPIX_Isend_enqueue(out, bytes, MPI_BYTE, peer, 2, q->comm, &requests[0]);
    else
        MPIX_Issend_enqueue(out, bytes, MPI_BYTE, peer, 2, q->comm, &requests[0]);
    MPIX_Irecv_enqueue(in, bytes, MPI_BYTE, peer, 2, q->comm, &requests[1]);
    MPIX_Waitall_enqueue(2, requests, statuses);
    CHECK(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
    test_fill(q, out, bytes, 0);
    EXPECT(q, in, bytes, seed + peer);
    test_sync(q);
    CHECK_STATUS(&statuses[1], peer, 2, bytes);
}

static void sendrecv(int bytes, int seed)
{
    MPI_Status status;

    test_case("Sendrecv, %d bytes", bytes);
    test_produce(q, out, bytes, seed + test_rank);
    MPIX_Sendrecv_enqueue(out, bytes, MPI_BYTE, test_peer, test_rank, in, bytes, MPI_BYTE,
                          test_peer, test_peer, q->comm, &status);
    EXPECT(q, in, bytes, seed + test_peer);
    test_sync(q);
    CHECK_STATUS(&status, test_peer, test_peer, bytes);
}

static void receive_behind_writer(int bytes, int seed)
{
    test_case("a message that arrives before the stream has done with the buffer, %d bytes", bytes);
    if (test_rank == 0) {
        test_fill(q, out, bytes, seed);
        test_send(q, TEST_ENQUEUED, out, bytes, 3);
    } else {
        test_produce(q, in, bytes, 0);
        test_slow(q);
        EXPECT(q, in, bytes, 0);
        test_recv(q, TEST_ENQUEUED, in, bytes, 3, MPI_STATUS_IGNORE);
        EXPECT(q, in, bytes, seed);
    }
    test_sync(q);
}

static void nothing_to_do(void)
{
    MPI_Request requests[3] = {MPI_REQUEST_NULL};
    MPI_Status status, statuses[3];

    test_case("MPI_PROC_NULL, null requests and no requests");
    test_fill(q, in, TEST_SMALL, 7);
    MPIX_Send_enqueue(out, TEST_SMALL, MPI_BYTE, MPI_PROC_NULL, 0, q->comm);
    MPIX_Recv_enqueue(in, TEST_SMALL, MPI_BYTE, MPI_PROC_NULL, 0, q->comm, &status);
    MPIX_Isend_enqueue(out, TEST_SMALL, MPI_BYTE, MPI_PROC_NULL, 0, q->comm, &requests[1]);
    MPIX_Irecv_enqueue(in, TEST_SMALL, MPI_BYTE, MPI_PROC_NULL, 0, q->comm, &requests[2]);
    MPIX_Waitall_enqueue(3, requests, statuses);
    OK(MPIX_Waitall_enqueue(0, NULL, MPI_STATUSES_IGNORE));
    OK(MPIX_Wait_enqueue(&requests[0], MPI_STATUS_IGNORE));
    EXPECT(q, in, TEST_SMALL, 7);
    test_sync(q);
    CHECK_STATUS(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    CHECK_STATUS(&statuses[0], MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    CHECK_STATUS(&statuses[2], MPI_PROC_NULL, MPI_ANY_TAG, 0);
}

static void many_at_once(void)
{
    enum {
        MESSAGES = 200,
        BYTES = 5000
    };
    MPI_Request requests[2 * MESSAGES];

    test_case("%d requests in one wait", 2 * MESSAGES);
    test_produce(q, out, (size_t)MESSAGES * BYTES, test_rank);
    for (long i = 0; i < MESSAGES; i++)
        MPIX_Isend_enqueue(out + i * BYTES, BYTES, MPI_BYTE, test_peer, (int)i, q->comm,
                           &requests[i]);
    for (long i = MESSAGES - 1; i >= 0; i--)
        MPIX_Irecv_enqueue(in + i * BYTES, BYTES, MPI_BYTE, test_peer, (int)i, q->comm,
                           &requests[MESSAGES + i]);
    MPIX_Waitall_enqueue(2 * MESSAGES, requests, MPI_STATUSES_IGNORE);
    EXPECT(q, in, (size_t)MESSAGES * BYTES, test_peer);
    test_sync(q);
}

static void large_count_forms(void)
{
#ifdef MS_HAVE_LARGE_COUNT
    MPI_Request request;

    test_case("the _c forms");
    test_produce(q, out, TEST_LARGE, 50 + test_rank);
    MPIX_Irecv_enqueue_c(in, TEST_LARGE, MPI_BYTE, test_peer, 4, q->comm, &request);
    MPIX_Send_enqueue_c(out, TEST_LARGE, MPI_BYTE, test_peer, 4, q->comm);
    MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE);
    MPIX_Isend_enqueue_c(in, TEST_LARGE, MPI_BYTE, test_peer, 4, q->comm, &request);
    MPIX_Recv_enqueue_c(in + MIB, TEST_LARGE, MPI_BYTE, test_peer, 4, q->comm, MPI_STATUS_IGNORE);
    MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE);
    EXPECT(q, in + MIB, TEST_LARGE, 50 + test_rank);
    test_sync(q);
#endif
}

int main(void)
{
    static const int lengths[] = {0, 1, 8, 4099, TEST_INLINE, TEST_INLINE + 1, 3 * MIB + 3};

    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    out = test_alloc(TEST_DEVICE, 4 * MIB);
    in = test_alloc(TEST_DEVICE, 4 * MIB);
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        blocking(lengths[i], 100 * i + 10);
        nonblocking(lengths[i], 100 * i + 20, test_peer);
        nonblocking(lengths[i], 100 * i + 30, test_rank);
        sendrecv(lengths[i], 100 * i + 40);
        receive_behind_writer(lengths[i], 100 * i + 50);
    }
    nothing_to_do();
    many_at_once();
    large_count_forms();
    test_queue_destroy(q);
    return test_finish();
}
