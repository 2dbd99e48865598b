/* A receive or a large send that no kernel has waited for yet is started all the same, and keeps
 * its place among later calls of any kind. 2 ranks, where streams may spin. */
#include "../lib/harness.h"

enum {
    SMALL = TEST_SMALL,
    LARGE = TEST_LARGE,
    FLOOD = 400 /* more messages than a FIFO holds */
};

static struct test_queue *q;
static struct test_pair pair, other;
static bool captures;

static void warm_up(void)
{
    for (int i = 0; i < 3; i++) {
        test_exchange(q, q->comm, TEST_ENQUEUED, pair, i);
        test_sync(q);
        test_barrier();
    }
}

static void begin(const char *name)
{
    test_case("%s, captured %d", name, captures);
    q = test_queue_create(MPI_COMM_WORLD);
    warm_up();
}

/* Rank 0's calls between these two run in stream order. */
static void open_script(void)
{
    if (captures)
        test_capture_begin(q);
}

static struct test_exec *run_script(void)
{
    struct test_exec *exec = captures ? test_instantiate(test_capture_end(q)) : NULL;

    if (exec)
        test_replay(q, exec, 1);
    return exec;
}

static void end(struct test_exec *exec)
{
    test_sync(q);
    if (exec)
        test_exec_destroy(exec);
    warm_up();
    test_queue_destroy(q);
}

/* Rank 0 stays between its start and its wait until rank 1 is done. */
static void peer_needs_no_wait(bool receives, int bytes, enum test_form form)
{
    struct test_exec *exec = NULL;
    MPI_Request request;

    begin(receives ? "a send to a suspended receive" : "a receive from a suspended send");
    test_fill(q, pair.out, bytes, 7);
    if (test_rank == 0) {
        open_script();
        if (receives)
            OK(MPIX_Irecv_enqueue(pair.in, bytes, MPI_BYTE, 1, 0, q->comm, &request));
        else
            OK(MPIX_Isend_enqueue(pair.out, bytes, MPI_BYTE, 1, 0, q->comm, &request));
        test_hold(q);
        OK(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE));
        exec = run_script();
    } else {
        if (receives)
            OK((form == TEST_LEGACY ? MPI_Ssend : MPIX_Ssend_enqueue)(pair.out, bytes, MPI_BYTE, 0,
                                                                      0, q->comm));
        else
            OK(test_recv(q, form, pair.in, bytes, 0, MPI_STATUS_IGNORE));
        test_sync(q);
    }
    test_barrier();
    if (test_rank == 0)
        test_release();
    if (test_rank == !receives)
        EXPECT(q, pair.in, bytes, 7);
    end(exec);
}

/* Both messages have one tag. The second call on rank 0 is a wildcard, or a small send. */
static void later_call_stays_later(bool receives)
{
    struct test_exec *exec = NULL;
    int first = receives ? SMALL : LARGE;
    MPI_Request request;

    begin(receives ? "a wildcard behind a suspended receive"
                   : "a small send behind a suspended one");
    test_fill(q, pair.out, first, 1);
    test_fill(q, other.out, SMALL, 2);
    if (test_rank == 0) {
        open_script();
        if (receives) {
            OK(MPIX_Irecv_enqueue(pair.in, first, MPI_BYTE, 1, 0, q->comm, &request));
            OK(MPIX_Recv_enqueue(other.in, SMALL, MPI_BYTE, MPI_ANY_SOURCE, 0, q->comm,
                                 MPI_STATUS_IGNORE));
        } else {
            OK(MPIX_Isend_enqueue(pair.out, first, MPI_BYTE, 1, 0, q->comm, &request));
            OK(test_send(q, TEST_ENQUEUED, other.out, SMALL, 0));
        }
        OK(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE));
        exec = run_script();
    } else if (receives) {
        OK(test_send(q, TEST_ENQUEUED, pair.out, first, 0));
        OK(test_send(q, TEST_ENQUEUED, other.out, SMALL, 0));
    } else {
        OK(test_recv(q, TEST_ENQUEUED, pair.in, first, 0, MPI_STATUS_IGNORE));
        OK(test_recv(q, TEST_ENQUEUED, other.in, SMALL, 0, MPI_STATUS_IGNORE));
    }
    if (test_rank == !receives) {
        EXPECT(q, pair.in, first, 1);
        EXPECT(q, other.in, SMALL, 2);
    }
    end(exec);
}

static void sender_runs_ahead(int bytes)
{
    begin("a sender that fills its FIFO");
    for (int i = 0; i < FLOOD && test_rank == 0; i++) {
        test_fill(q, pair.out, bytes, i);
        OK(test_send(q, TEST_ENQUEUED, pair.out, bytes, 0));
    }
    test_sync(q);
    test_barrier();
    for (int i = 0; i < FLOOD && test_rank == 1; i++) {
        OK(test_recv(q, i % 50 ? TEST_ENQUEUED : TEST_LEGACY, pair.in, bytes, 0,
                     MPI_STATUS_IGNORE));
        EXPECT(q, pair.in, bytes, i);
    }
    end(NULL);
}

static void receive_is_cancelled(void)
{
    MPI_Request request;
    MPI_Status status;
    int cancelled;

    begin("a suspended receive that is cancelled");
    OK(MPIX_Irecv_enqueue(pair.in, SMALL, MPI_BYTE, test_peer, 0, q->comm, &request));
    OK(MPI_Cancel(&request));
    OK(MPIX_Wait_enqueue(&request, &status));
    test_sync(q);
    OK(MPI_Test_cancelled(&status, &cancelled));
    CHECK(cancelled);
    test_barrier();
    end(NULL);
}

static void message_is_too_long(int bytes)
{
    MPI_Status status;

    begin("a message that is too long");
    test_return_errors(q->comm);
    test_fill(q, pair.out, bytes, 1);
    test_fill(q, pair.in, bytes, 2);
    OK(MPIX_Sendrecv_enqueue(pair.out, bytes, MPI_BYTE, test_peer, 0, pair.in, bytes - 4, MPI_BYTE,
                             test_peer, 0, q->comm, &status));
    EXPECT(q, pair.in, bytes - 4, 1);
    EXPECT_RANGE(q, pair.in, bytes - 4, bytes, 2);
    CHECK_CLASS(MPI_Send(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, q->comm), MPI_ERR_TRUNCATE);
    CHECK_CLASS(status.MPI_ERROR, MPI_ERR_TRUNCATE);
    end(NULL);
}

int main(void)
{
    test_init();
    pair = test_pair_alloc(TEST_DEVICE, LARGE);
    other = test_pair_alloc(TEST_DEVICE, SMALL);

    sender_runs_ahead(8);
    sender_runs_ahead(TEST_INLINE - 4);
    receive_is_cancelled();
    message_is_too_long(SMALL);
    message_is_too_long(LARGE);
    for (int i = 0; i < 2; i++, captures = true) {
        for (int form = TEST_ENQUEUED; form <= TEST_LEGACY; form++) {
            peer_needs_no_wait(true, SMALL, form);
            peer_needs_no_wait(true, LARGE, form);
            peer_needs_no_wait(false, LARGE, form);
        }
        later_call_stays_later(true);
        later_call_stays_later(false);
    }
    return test_finish();
}
