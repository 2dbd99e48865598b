/* A synchronous send, however short, is not complete before its receive has started. 2 ranks. */
#include <stdatomic.h>

#include "../lib/harness.h"

enum send {
    SSEND_ENQUEUE,
    ISSEND_ENQUEUE,
    ISSEND,
    SENDS
};

static const char *const send_names[] = {"MPIX_Ssend_enqueue", "MPIX_Issend_enqueue", "MPI_Issend"};

static void mark(void *passed)
{
    *(atomic_bool *)passed = true;
}

static void sender(struct test_queue *q, enum send send, char *buffer, int bytes)
{
    MPI_Request request = MPI_REQUEST_NULL;
    atomic_bool passed = false;
    int done = 0;

    test_fill(q, buffer, bytes, (int)send + bytes);
    if (send == SSEND_ENQUEUE) {
        MPIX_Ssend_enqueue(buffer, bytes, MPI_BYTE, 1, 0, q->comm);
        MPIX_Host_func_enqueue(mark, &passed, q->stream);
    } else if (send == ISSEND_ENQUEUE) {
        MPIX_Issend_enqueue(buffer, bytes, MPI_BYTE, 1, 0, q->comm, &request);
    } else {
        MPI_Issend(buffer, bytes, MPI_BYTE, 1, 0, q->comm, &request);
    }
    test_barrier();
    test_linger();
    if (send != SSEND_ENQUEUE)
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done && !passed);
    test_barrier();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    test_sync(q);
}

/* The receive is enqueued early, but starts only when the stream gets there. */
static void receiver(struct test_queue *q, enum send send, char *buffer, int bytes)
{
    test_hold(q);
    test_recv(q, TEST_ENQUEUED, buffer, bytes, 0, MPI_STATUS_IGNORE);
    test_barrier();
    test_barrier();
    test_release();
    EXPECT(q, buffer, bytes, (int)send + bytes);
    test_sync(q);
}

int main(void)
{
    static const int lengths[] = {0, TEST_SMALL, TEST_LARGE};

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    char *buffer = test_alloc(test_rank == 0 ? TEST_POOL : TEST_DEVICE, TEST_LARGE);

    for (int send = 0; send < SENDS; send++) {
        for (int i = 0; i < COUNT_OF(lengths); i++) {
            test_case("%s, %d bytes", send_names[send], lengths[i]);
            (test_rank == 0 ? sender : receiver)(q, send, buffer, lengths[i]);
        }
    }
    test_queue_destroy(q);
    return test_finish();
}
