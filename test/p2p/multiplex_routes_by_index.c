/* On a multiplex communicator a message goes from one stream index to another, behind the work of
 * the local stream. 2 ranks, with different numbers of streams. */
#include "../lib/harness.h"

enum {
    MAX_STREAMS = 3
};

static const int stream_counts[] = {MAX_STREAMS, 2};
static struct test_queue *queues[MAX_STREAMS];
static char *buffers[MAX_STREAMS * MAX_STREAMS];
static MPI_Comm comm;

/* All messages have one tag, and are received in the opposite order. */
static void every_pair(int bytes)
{
    MPI_Request requests[MAX_STREAMS * MAX_STREAMS];
    int messages = stream_counts[0] * stream_counts[1];

    test_case("every pair of indices, %d bytes", bytes);
    for (int n = 0; n < messages; n++) {
        int i = test_rank == 0 ? n : messages - 1 - n;
        int from = i / stream_counts[1], to = i % stream_counts[1];

        if (test_rank == 0) {
            test_produce(queues[from], buffers[i], bytes, bytes + i);
            MPIX_Stream_isend(buffers[i], bytes, MPI_BYTE, 1, 0, comm, from, to, &requests[i]);
        } else {
            test_produce(queues[to], buffers[i], bytes, 0);
            MPIX_Stream_irecv(buffers[i], bytes, MPI_BYTE, 0, 0, comm, from, to, &requests[i]);
        }
    }
    MPI_Waitall(messages, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < messages; i++)
        EXPECT(queues[0], buffers[i], bytes, bytes + i);
    test_sync(queues[0]);
}

static void any_index(int bytes)
{
    MPI_Status status;

    test_case("MPIX_ANY_INDEX, %d bytes", bytes);
    if (test_rank == 0) {
        test_produce(queues[2], buffers[0], bytes, 1);
        MPIX_Stream_send(buffers[0], bytes, MPI_BYTE, 1, 4, comm, 2, 1);
        return;
    }
    MPIX_Stream_recv(buffers[0], bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, MPIX_ANY_INDEX,
                     1, &status);
    CHECK_STATUS(&status, 0, 4, bytes);
    EXPECT(queues[0], buffers[0], bytes, 1);
    test_sync(queues[0]);
}

static void large_count_forms(void)
{
#ifdef MS_HAVE_LARGE_COUNT
    MPI_Request request;

    test_case("the _c forms");
    test_produce(queues[1], buffers[0], TEST_LARGE, 2 + test_rank);
    if (test_rank == 0) {
        MPIX_Stream_irecv_c(buffers[1], TEST_LARGE, MPI_BYTE, 1, 0, comm, 1, 0, &request);
        MPIX_Stream_send_c(buffers[0], TEST_LARGE, MPI_BYTE, 1, 0, comm, 1, 0);
    } else {
        MPIX_Stream_isend_c(buffers[0], TEST_LARGE, MPI_BYTE, 0, 0, comm, 1, 0, &request);
        MPIX_Stream_recv_c(buffers[1], TEST_LARGE, MPI_BYTE, 0, 0, comm, 1, 0, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(queues[0], buffers[1], TEST_LARGE, 2 + test_peer);
    test_sync(queues[0]);
#endif
}

static void handles(const MPIX_Stream *streams, int count)
{
    MPIX_Stream stream;

    test_case("MPIX_Comm_get_stream and the progress calls");
    for (int i = 0; i < count; i++) {
        MPIX_Comm_get_stream(comm, i, &stream);
        CHECK(stream == streams[i]);
        OK(MPIX_Start_progress_thread(stream));
        OK(MPIX_Stream_progress(stream));
        OK(MPIX_Stop_progress_thread(stream));
    }
    MPIX_Comm_get_stream(MPI_COMM_WORLD, 0, &stream);
    CHECK(stream == MPIX_STREAM_NULL);
    OK(MPIX_Stream_progress(MPIX_STREAM_NULL));
}

static void bad_indices(int count)
{
    test_case("indices that do not exist");
    test_return_errors(comm);
    CHECK(MPIX_Stream_send(buffers[0], 1, MPI_BYTE, test_peer, 0, comm, count, 0) != MPI_SUCCESS);
    CHECK(MPIX_Stream_send(buffers[0], 1, MPI_BYTE, test_peer, 0, comm, 0,
                           stream_counts[test_peer]) != MPI_SUCCESS);
}

int main(void)
{
    MPIX_Stream streams[MAX_STREAMS];

    test_init();
    int count = stream_counts[test_rank];
    for (int i = 0; i < count; i++) {
        queues[i] = test_queue_create(MPI_COMM_NULL);
        streams[i] = queues[i]->stream;
    }
    for (int i = 0; i < COUNT_OF(buffers); i++)
        buffers[i] = test_alloc(TEST_DEVICE, TEST_LARGE);
    OK(MPIX_Stream_comm_create_multiplex(MPI_COMM_WORLD, count, streams, &comm));

    handles(streams, count);
    for (int i = 0; i < COUNT_OF(test_lengths); i++) {
        every_pair(test_lengths[i]);
        any_index(test_lengths[i]);
    }
    large_count_forms();
    bad_indices(count);
    MPI_Comm_free(&comm);
    for (int i = 0; i < count; i++)
        test_queue_destroy(queues[i]);
    return test_finish();
}
