/* A call that has no place in a group fails with its cause, and the group's messages still arrive.
 */
#include <pthread.h>
#include <string.h>

#include "../lib/harness.h"

static struct test_queue *q;
static struct test_pair pair;
static MPI_Request pending;
static int word;

#define SEND pair.out, pair.bytes, MPI_BYTE, test_peer, 0, q->comm
#define RECEIVE pair.in, pair.bytes, MPI_BYTE, test_peer, 0, q->comm
#define REFUSED(call, class, cause) check_refused(HERE, call, class, cause)
#define REFUSED_AS_OTHER_WORK(call) REFUSED(call, MPI_ERR_OTHER, "takes only point-to-point")

static void check_refused(const char *file, int line, int err, int class, const char *cause)
{
    char text[MPI_MAX_ERROR_STRING];
    int length;

    test_check_class(file, line, err, class);
    OK(MPI_Error_string(err, text, &length));
    if (!strstr(text, cause))
        test_fail(file, line, "\"%s\" does not say \"%s\"", text, cause);
}

static void open_exchange(const char *name)
{
    test_case("%s", name);
    test_fill(q, pair.in, pair.bytes, 0);
    test_fill(q, pair.out, pair.bytes, 1 + test_rank);
    OK(MPIX_Stream_group_start(q->stream));
    OK(MPIX_Irecv_enqueue(RECEIVE, &pending));
    OK(MPIX_Send_enqueue(SEND));
}

static void close_exchange(void)
{
    OK(MPIX_Stream_group_end(q->stream));
    OK(MPI_Wait(&pending, MPI_STATUS_IGNORE));
    EXPECT(q, pair.in, pair.bytes, 1 + test_peer);
    test_allreduce(q, q->comm, TEST_ENQUEUED, pair, 3);
    test_sync(q);
}

static void bad_streams(void)
{
    MPIX_Stream serial;

    test_case("bad streams");
    REFUSED(MPIX_Stream_group_end(q->stream), MPI_ERR_OTHER, "no group is open");
    REFUSED(MPIX_Stream_group_start(MPIX_STREAM_NULL), MPI_ERR_ARG, "MPIX_STREAM_NULL");
    OK(MPIX_Stream_create(MPI_INFO_NULL, &serial));
    REFUSED(MPIX_Stream_group_start(serial), MPI_ERR_OTHER, "no queue");
    OK(MPIX_Stream_free(&serial));
}

static void do_nothing(void *arg)
{
    (void)arg;
}

/* Only one rank errs, so a collective that had counted would put the ranks out of step. */
static void other_work(void)
{
    MPIX_Stream stream = q->stream;
    MPI_Win win;
    void *base;

    OK(MPI_Win_allocate(8, 1, MPI_INFO_NULL, q->comm, &base, &win));
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    OK(MPI_Win_fence(0, win));
    open_exchange("other work");
    if (test_rank == 0) {
        REFUSED_AS_OTHER_WORK(MPIX_Barrier_enqueue(q->comm));
        REFUSED_AS_OTHER_WORK(MPI_Allreduce(pair.out, pair.in, 1, MPI_INT, MPI_SUM, q->comm));
        REFUSED_AS_OTHER_WORK(MPI_Send(SEND));
        REFUSED_AS_OTHER_WORK(MPI_Iprobe(test_peer, 0, q->comm, &word, MPI_STATUS_IGNORE));
        REFUSED_AS_OTHER_WORK(MPIX_Put_enqueue(&word, 1, MPI_INT, 1, 0, 1, MPI_INT, win));
        REFUSED_AS_OTHER_WORK(MPI_Put(&word, 1, MPI_INT, 1, 0, 1, MPI_INT, win));
        REFUSED_AS_OTHER_WORK(MPIX_Win_fence_enqueue(0, win));
        REFUSED_AS_OTHER_WORK(MPIX_Host_func_enqueue(do_nothing, NULL, stream));
        REFUSED_AS_OTHER_WORK(MPIX_Stream_synchronize(stream));
        REFUSED(MPIX_Stream_free(&stream), MPI_ERR_OTHER, "a group is open");
        REFUSED(MPI_Finalize(), MPI_ERR_OTHER, "a group is open");
        CHECK_CLASS(MPIX_Send_enqueue(&word, 1, MPI_INT, 2, 0, q->comm), MPI_ERR_RANK);
    }
    close_exchange();
    OK(MPI_Win_fence(0, win));
    OK(MPI_Win_free(&win));
}

static void waits_of_the_host(void)
{
    open_exchange("waits of the host");
    REFUSED(MPI_Wait(&pending, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "still open");
    REFUSED(MPI_Testall(1, &pending, &word, MPI_STATUSES_IGNORE), MPI_ERR_REQUEST, "still open");
    REFUSED(MPI_Cancel(&pending), MPI_ERR_REQUEST, "still open");
    close_exchange();
}

static void bad_starts(void)
{
    MPI_Request request, buffered;

    OK(MPI_Send_init(&word, 1, MPI_INT, MPI_PROC_NULL, 0, q->comm, &request));
    OK(MPI_Bsend_init(&word, 1, MPI_INT, test_peer, 0, q->comm, &buffered));
#ifdef MS_HAVE_PERSISTENT_COLL
    MPI_Request both[] = {request, MPI_REQUEST_NULL};
    OK(MPI_Barrier_init(q->comm, MPI_INFO_NULL, &both[1]));
#endif
    open_exchange("bad starts");
#ifdef MS_HAVE_PERSISTENT_COLL
    REFUSED_AS_OTHER_WORK(MPIX_Startall_enqueue(2, both));
    OK(MPI_Request_free(&both[1]));
#endif
    REFUSED_AS_OTHER_WORK(MPI_Start(&request));
    REFUSED(MPIX_Start_enqueue(&buffered), MPI_ERR_REQUEST, "buffered");
    OK(MPIX_Start_enqueue(&request));
    OK(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE));
    REFUSED(MPIX_Start_enqueue(&request), MPI_ERR_REQUEST, "come before its waits");
    close_exchange();
    OK(MPI_Request_free(&request));
    OK(MPI_Request_free(&buffered));
}

static void *intrude(void *arg)
{
    REFUSED(MPIX_Stream_group_start(q->stream), MPI_ERR_OTHER, "another thread");
    REFUSED(MPIX_Stream_group_end(q->stream), MPI_ERR_OTHER, "another thread");
    REFUSED(MPIX_Send_enqueue(SEND), MPI_ERR_OTHER, "another thread");
    REFUSED(MPIX_Wait_enqueue(&pending, MPI_STATUS_IGNORE), MPI_ERR_OTHER, "another thread");
    REFUSED(MPIX_Stream_synchronize(q->stream), MPI_ERR_OTHER, "another thread");
    return arg;
}

static void another_thread(void)
{
    pthread_t thread;

    open_exchange("another thread");
    CHECK(!pthread_create(&thread, NULL, intrude, NULL) && !pthread_join(thread, NULL));
    close_exchange();
}

static void capture_begins_inside(void)
{
    open_exchange("a capture begins inside");
    test_capture_begin(q);
    REFUSED(MPIX_Send_enqueue(SEND), MPI_ERR_PENDING, "capture has begun");
    REFUSED(MPIX_Stream_group_end(q->stream), MPI_ERR_PENDING, "capture has begun");
    test_capture_abandon(q);
    close_exchange();
}

static void capture_ends_inside(void)
{
    MPI_Status status;

    test_case("a capture ends inside");
    test_capture_begin(q);
    OK(MPIX_Stream_group_start(q->stream));
    OK(MPIX_Recv_enqueue(RECEIVE, &status));
    test_capture_abandon(q);
    REFUSED(MPIX_Send_enqueue(SEND), MPI_ERR_OTHER, "capture has ended");
    REFUSED(MPIX_Stream_group_end(q->stream), MPI_ERR_OTHER, "capture has ended");
    CHECK_CLASS(status.MPI_ERROR, MPI_ERR_OTHER);
    open_exchange("after that");
    close_exchange();
}

/* An error on the stream is its own receive's alone. */
static void truncation(void)
{
    MPI_Status statuses[2];

    test_case("truncation");
    OK(MPIX_Stream_group_start(q->stream));
    OK(MPIX_Recv_enqueue(pair.in, 4, MPI_BYTE, test_peer, 0, q->comm, &statuses[0]));
    OK(MPIX_Recv_enqueue(pair.in + 8, 8, MPI_BYTE, test_peer, 0, q->comm, &statuses[1]));
    for (int i = 0; i < 2; i++)
        OK(MPIX_Send_enqueue(pair.out, 8, MPI_BYTE, test_peer, 0, q->comm));
    OK(MPIX_Stream_group_end(q->stream));
    CHECK_CLASS(MPIX_Stream_synchronize(q->stream), MPI_ERR_TRUNCATE);
    CHECK_CLASS(statuses[0].MPI_ERROR, MPI_ERR_TRUNCATE);
    OK(statuses[1].MPI_ERROR);
}

int main(void)
{
    int provided;

    OK(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided));
    test_start();
    q = test_queue_create(MPI_COMM_WORLD);
    pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);
    test_return_errors(q->comm);

    bad_streams();
    other_work();
    waits_of_the_host();
    bad_starts();
    another_thread();
    capture_begins_inside();
    capture_ends_inside();
    truncation();

    test_pair_free(pair);
    test_queue_destroy(q);
    return test_finish();
}
