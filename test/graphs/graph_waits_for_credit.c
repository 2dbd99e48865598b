/* Launches of a graph that sends, and enqueued sends, wait for a receiver that is late. It has a
 * receive posted meanwhile, for which its engine looks at what kernels have sent. 2 ranks. */
#include <unistd.h>

#include "../lib/harness.h"

enum {
    MESSAGES = 72 * MIB / TEST_INLINE,
    MOST_GROWTH = 68 * MIB, /* the pool, which the sender holds while the receiver has no core */
    LATE_US = 700000
};

enum form {
    CAPTURED_SEND,
    CAPTURED_ISEND,
    ENQUEUED_SEND,
    FORMS
};

enum tag {
    FLOOD,
    END
};

static struct test_queue *q;
static char *buffer;

static void enqueue_send(enum form form)
{
    MPI_Request request;

    test_advance(q);
    test_fill(q, buffer, TEST_SMALL, 1);
    if (form != CAPTURED_ISEND) {
        OK(MPIX_Send_enqueue(buffer, TEST_INLINE, MPI_BYTE, 1, FLOOD, q->comm));
        return;
    }
    OK(MPIX_Isend_enqueue(buffer, TEST_INLINE, MPI_BYTE, 1, FLOOD, q->comm, &request));
    test_fill(q, buffer + TEST_INLINE, TEST_SMALL, 2); /* so that the wait has a node of its own */
    OK(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE));
}

/* Keeps the host no further ahead than on a GPU. The probe does the engine's part, in case the
 * progress thread has no core. */
static void catch_up(void)
{
    int flag;

    test_sync(q);
    OK(MPI_Iprobe(1, END, q->comm, &flag, MPI_STATUS_IGNORE));
}

static void send_flood(enum form form)
{
    struct test_exec *exec = NULL;

    if (form != ENQUEUED_SEND) {
        test_capture_begin(q);
        enqueue_send(form);
        exec = test_instantiate(test_capture_end(q));
    }
    for (int i = 0; i < MESSAGES; i++) {
        if (exec)
            test_replay(q, exec, 1);
        else
            enqueue_send(form);
        if (i % 256 == 0)
            catch_up();
    }
    test_sync(q);
    OK(MPI_Send(NULL, 0, MPI_BYTE, 1, END, q->comm));
    if (exec)
        test_exec_destroy(exec);
}

static void receive_flood(void)
{
    MPI_Request end;
    int has_ended;

    OK(MPI_Irecv(NULL, 0, MPI_BYTE, 0, END, q->comm, &end));
    usleep(LATE_US);
    OK(MPI_Test(&end, &has_ended, MPI_STATUS_IGNORE));
    CHECK(!has_ended);
    for (int i = 0; i < MESSAGES; i++) {
        OK(MPI_Recv(buffer, TEST_INLINE, MPI_BYTE, 0, FLOOD, q->comm, MPI_STATUS_IGNORE));
        test_advance(q);
        if (i % 16 == 0)
            EXPECT(q, buffer, TEST_SMALL, 1);
    }
    OK(MPI_Wait(&end, MPI_STATUS_IGNORE));
}

int main(void)
{
    test_init();
    q = test_queue_create(MPI_COMM_WORLD);

    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_INLINE);
    buffer = test_alloc(TEST_DEVICE, 2L * TEST_INLINE);
    for (int i = 0; i < 4; i++) { /* connects the kernel route */
        test_exchange(q, q->comm, TEST_ENQUEUED, pair, 1);
        test_sync(q);
    }

    long before = test_host_memory();
    for (enum form form = 0; form < FORMS; form++) {
        test_case("form %d", form);
        if (test_rank)
            receive_flood();
        else
            send_flood(form);
        test_sync(q);
        CHECK(test_host_memory() - before < MOST_GROWTH);
        test_barrier();
    }
    test_free(buffer);
    test_pair_free(pair);
    test_queue_destroy(q);
    return test_finish();
}
