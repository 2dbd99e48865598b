/* An error on the stream goes into the status, releases the stream, and is returned once by the
 * next call that synchronizes it. 2 ranks. */
#include "../lib/harness.h"

static struct test_queue *q;
static struct test_pair pair;
static int handled;

static void count_error(MPI_Comm *comm, int *err, ...)
{
    (void)comm;
    CHECK_CLASS(*err, MPI_ERR_TRUNCATE);
    handled++;
}

static int pack_something(void)
{
    int value = 1, position = 0;
    char packed[64];

    return MPI_Pack(&value, 1, MPI_INT, packed, sizeof packed, &position, q->comm);
}

static void by_stream_synchronize(void)
{
    MPI_Status status;

    OK(test_recv(q, TEST_ENQUEUED, pair.in, pair.bytes - 1, 0, &status));
    test_fill(q, pair.in, pair.bytes, 9);
    CHECK_CLASS(MPIX_Stream_synchronize(q->stream), MPI_ERR_TRUNCATE);
    CHECK_CLASS(status.MPI_ERROR, MPI_ERR_TRUNCATE);
    EXPECT(q, pair.in, pair.bytes, 9);
}

static void by_legacy_call(void)
{
    MPI_Errhandler handler;

    MPI_Comm_create_errhandler(count_error, &handler);
#ifdef MPICH
    MPI_Comm_set_errhandler(q->comm, MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_set(q->comm, handler); /* MPI 1's name has to reach the stream too */
#else
    MPI_Comm_set_errhandler(q->comm, handler);
#endif
    MPI_Errhandler_free(&handler);
    handled = 0;
    OK(test_recv(q, TEST_ENQUEUED, pair.in, pair.bytes - 1, 0, MPI_STATUS_IGNORE));
    CHECK_CLASS(pack_something(), MPI_ERR_TRUNCATE);
    OK(pack_something());
    CHECK_EQ(handled, 1);
    MPI_Comm_set_errhandler(q->comm, MPI_ERRORS_RETURN);
}

static void in_one_of_two_statuses(void)
{
    MPI_Request requests[2];
    MPI_Status statuses[2];

    OK(MPIX_Irecv_enqueue(pair.out, 1, MPI_BYTE, MPI_PROC_NULL, 0, q->comm, &requests[0]));
    OK(MPIX_Irecv_enqueue(pair.in, pair.bytes - 1, MPI_BYTE, 0, 0, q->comm, &requests[1]));
    OK(MPIX_Waitall_enqueue(2, requests, statuses));
    CHECK(MPIX_Stream_synchronize(q->stream) != MPI_SUCCESS);
    CHECK_CLASS(statuses[0].MPI_ERROR, MPI_SUCCESS);
    CHECK_CLASS(statuses[1].MPI_ERROR, MPI_ERR_TRUNCATE);
}

static void by_wait(void)
{
    MPI_Request request;

    OK(MPIX_Irecv_enqueue(pair.in, pair.bytes - 1, MPI_BYTE, 0, 0, q->comm, &request));
    CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
}

static void by_waitall(void)
{
    MPI_Request request;
    MPI_Status status;

    OK(MPIX_Irecv_enqueue(pair.in, pair.bytes - 1, MPI_BYTE, 0, 0, q->comm, &request));
    CHECK_CLASS(MPI_Waitall(1, &request, &status), MPI_ERR_IN_STATUS);
    CHECK_CLASS(status.MPI_ERROR, MPI_ERR_TRUNCATE);
}

static void overflow(const char *name, void (*receive)(void))
{
    test_case("%s, %d bytes", name, pair.bytes);
    if (test_rank == 0) {
        test_produce(q, pair.out, pair.bytes, 1);
        OK(test_send(q, TEST_ENQUEUED, pair.out, pair.bytes, 0));
    } else {
        receive();
    }
    test_exchange(q, q->comm, TEST_ENQUEUED, pair, 2);
    test_sync(q);
}

int main(void)
{
    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    test_return_errors(q->comm);
    for (int i = 0; i < COUNT_OF(test_lengths); i++) {
        pair = test_pair_alloc(TEST_DEVICE, test_lengths[i]);
        overflow("MPIX_Stream_synchronize", by_stream_synchronize);
        overflow("a legacy call, through the handler", by_legacy_call);
        overflow("MPIX_Waitall_enqueue", in_one_of_two_statuses);
        overflow("MPI_Wait", by_wait);
        overflow("MPI_Waitall", by_waitall);
        test_pair_free(pair);
    }
    test_queue_destroy(q);
    return test_finish();
}
