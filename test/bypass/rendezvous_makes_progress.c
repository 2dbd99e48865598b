/* A message that takes the bypass completes when the MPI's own would, whatever the other rank is
 * doing, and has the MPI's errors. 2 ranks. */
#include <stdlib.h>
#include <string.h>

#include "../lib/summary.h"

enum {
    POISON = 99,
    MANY = 1100 /* more than can take the bypass at once */
};

static struct test_queue *q;
static struct test_pair pair;

static void check(int bytes, int seed)
{
    EXPECT(q, pair.in, bytes, seed);
    test_sync(q);
}

static void send(int bytes, int tag)
{
    test_fill(q, pair.out, bytes, tag);
    OK(MPI_Send(pair.out, bytes, MPI_BYTE, test_peer, tag, q->comm));
    test_fill(q, pair.out, bytes, POISON);
}

static void post(int bytes, int tag, MPI_Request *request)
{
    OK(MPI_Irecv(pair.in, bytes, MPI_BYTE, test_peer, tag, q->comm, request));
}

static void sender_is_elsewhere(int bytes)
{
    MPI_Request request = MPI_REQUEST_NULL;

    test_case("%d bytes from a rank in a barrier", bytes);
    test_fill(q, pair.out, bytes, 1);
    if (test_rank)
        OK(MPI_Recv(pair.in, bytes, MPI_BYTE, 0, 1, q->comm, MPI_STATUS_IGNORE));
    else
        OK(MPI_Isend(pair.out, bytes, MPI_BYTE, 1, 1, q->comm, &request));
    test_barrier();
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    check(test_rank * bytes, 1);
}

static void receiver_is_elsewhere(int bytes)
{
    MPI_Request request = MPI_REQUEST_NULL;

    test_case("%d bytes to a rank in a barrier", bytes);
    if (test_rank)
        post(bytes, 2, &request);
    else
        send(bytes, 2);
    test_barrier();
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    check(test_rank * bytes, 2);
}

/* The sender makes the copy, or else leaves the data in host memory. Gives whether it was in the
 * receive buffer before the wait. */
static int receiver_stays_away(enum test_kind from, enum test_kind to, int gap)
{
    const int half = 3 * MIB / 2;
    char *buffer = test_alloc(test_rank ? to : from, 2 * half + gap);
    char *sent = test_alloc(TEST_PAGEABLE, half);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Datatype type;

    test_case("from %s to %s memory with a gap of %d, to a rank in MPI_Barrier",
              test_kind_names[from], test_kind_names[to], gap);
    OK(MPI_Type_vector(2, half, half + gap, MPI_BYTE, &type));
    OK(MPI_Type_commit(&type));
    test_fill(q, buffer, half, test_rank ? POISON : 1);
    test_fill(q, buffer + half + gap, half, test_rank ? POISON : 2);
    if (test_rank)
        OK(MPI_Irecv(buffer, 1, type, MPI_ANY_SOURCE, 2, q->comm, &request));
    test_barrier();
    if (!test_rank) {
        test_linger();
        OK(MPI_Send(buffer, 1, type, 1, 2, q->comm));
        test_fill(q, buffer, 2 * half + gap, POISON);
    }
    OK(MPI_Type_free(&type));
    OK(MPI_Barrier(q->comm));
    test_fill(q, sent, half, 2);
    const void *found = test_download(q, buffer + half + gap, half);
    test_sync(q);
    int was_pushed = !memcmp(found, sent, half);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT(q, buffer, (size_t)test_rank * half, 1);
    EXPECT(q, buffer + half + gap, (size_t)test_rank * half, 2);
    test_sync(q);
    test_free(buffer);
    test_free(sent);
    OK(MPI_Bcast(&was_pushed, 1, MPI_INT, 1, q->comm));
    return was_pushed;
}

/* A receiver that loses its core in the MPI's match gets a spill in place of the push. */
static void sender_pushes(enum test_kind from, enum test_kind to, int gap)
{
    bool can_push = to != TEST_POOL && !gap && !getenv("TEST_REFUSE");

    for (int tries = 1; !receiver_stays_away(from, to, gap) && can_push; tries++)
        CHECK(tries < 20);
}

static void small_sends_need_no_receive(void)
{
    test_case("small sends before any receive");
    for (int i = 0; i < MANY; i++)
        send(8, i % 7);
    for (int i = 0; i < MANY; i++) {
        OK(MPI_Recv(pair.in, 8, MPI_BYTE, test_peer, MPI_ANY_TAG, q->comm, MPI_STATUS_IGNORE));
        check(8, i % 7);
    }
}

static void ssend_waits(int bytes)
{
    MPI_Request request;
    int done = 0;

    test_case("a synchronous send of %d bytes", bytes);
    test_fill(q, pair.out, bytes, 3);
    OK(MPI_Issend(pair.out, bytes, MPI_BYTE, test_peer, 3, q->comm, &request));
    for (double end = MPI_Wtime() + 0.01; MPI_Wtime() < end; CHECK(!done))
        OK(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    test_barrier();
    OK(MPI_Recv(pair.in, bytes, MPI_BYTE, test_peer, 3, q->comm, MPI_STATUS_IGNORE));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    check(bytes, 3);
}

static void requests_may_be_freed(int bytes)
{
    MPI_Request requests[2];

    test_case("freed requests of %d bytes", bytes);
    test_fill(q, pair.out, bytes, 4);
    post(bytes, 4, requests);
    OK(MPI_Isend(pair.out, bytes, MPI_BYTE, test_peer, 4, q->comm, requests + 1));
    OK(MPI_Request_free(requests));
    OK(MPI_Request_free(requests + 1));
    for (int i = 0; i < 2; i++) /* the first finds the data there, and the second the buffer free */
        OK(MPI_Sendrecv(NULL, 0, MPI_BYTE, test_peer, 5, NULL, 0, MPI_BYTE, test_peer, 5, q->comm,
                        MPI_STATUS_IGNORE));
    if (bytes == TEST_SMALL) /* the MPI may take longer over a large one that is staged */
        check(bytes, 4);
    test_linger();
}

static void receive_may_be_cancelled(int bytes)
{
    MPI_Request request;
    MPI_Status status;
    int cancelled = 0;

    test_case("a cancelled receive of %d bytes", bytes);
    post(bytes, 6, &request);
    OK(MPI_Cancel(&request));
    OK(MPI_Wait(&request, &status));
    OK(MPI_Test_cancelled(&status, &cancelled));
    CHECK(cancelled);
    test_barrier();

    test_fill(q, pair.in, bytes, 6);
    OK(MPI_Sendrecv_replace(pair.in, bytes, MPI_BYTE, test_peer, 6, test_peer, 6, q->comm,
                            &status));
    CHECK_STATUS(&status, test_peer, 6, bytes);
    check(bytes, 6);
}

/* MPICH 5 takes a persistent request for inactive once MPI_Request_get_status has found it done. */
static void persistent_receive_is_reported(int bytes)
{
    char *host = test_alloc(TEST_PAGEABLE, bytes);
    MPI_Request request;
    int index;

    test_case("a persistent receive of %d bytes, which arrive during another wait", bytes);
    OK(MPI_Recv_init(host, bytes, MPI_BYTE, test_peer, 13, q->comm, &request));
    for (int round = 0; round < 3; round++) {
        OK(MPI_Start(&request));
        test_fill(q, pair.out, bytes, round);
        OK(MPI_Sendrecv(pair.out, bytes, MPI_BYTE, test_peer, 13, NULL, 0, MPI_BYTE, MPI_PROC_NULL,
                        0, q->comm, MPI_STATUS_IGNORE));
        for (int done = round != 1; !done;)
            OK(MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE));
        OK(MPI_Waitany(1, &request, &index, MPI_STATUS_IGNORE));
        CHECK(round == 1 || index == 0);
        EXPECT(q, host, bytes, round);
        test_sync(q);
    }
    OK(MPI_Request_free(&request));
    test_free(host);
}

static void both_ways_at_once(int bytes)
{
    MPI_Status status;

    test_case("a send and a receive of %d bytes in one call", bytes);
    test_fill(q, pair.out, bytes, 7 + test_rank);
    OK(MPI_Sendrecv(pair.out, bytes, MPI_BYTE, test_peer, 7, pair.in, TEST_LARGE, MPI_BYTE,
                    test_peer, 7, q->comm, &status));
    CHECK_STATUS(&status, test_peer, 7, bytes);
    check(bytes, 7 + test_peer);
#ifdef MS_HAVE_ISENDRECV
    MPI_Request request;

    if (test_rank)
        OK(MPI_Isendrecv_replace(pair.in, bytes, MPI_BYTE, 0, 8, 0, 8, q->comm, &request));
    else
        OK(MPI_Isendrecv(pair.out, bytes, MPI_BYTE, 1, 8, pair.in, bytes, MPI_BYTE, 1, 8, q->comm,
                         &request));
    OK(MPI_Wait(&request, &status));
    CHECK_STATUS(&status, test_peer, 8, bytes);
    check(bytes, 7);
#endif
}

static void long_message_is_truncated(int bytes)
{
    MPI_Request request;

    test_case("a truncated message of %d bytes", bytes);
    test_fill(q, pair.in, bytes, POISON);
    post(bytes / 2, 9, &request);
    send(bytes, 9);
    CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    EXPECT_RANGE(q, pair.in, bytes / 2, bytes, POISON);
    test_sync(q);
}

static void intercommunicator_has_them(int bytes)
{
    MPI_Comm inter;

    test_case("%d bytes on an intercommunicator", bytes);
    OK(MPI_Intercomm_create(MPI_COMM_SELF, 0, q->comm, test_peer, 10, &inter));
    test_fill(q, pair.out, bytes, 10);
    OK(MPI_Sendrecv(pair.out, bytes, MPI_BYTE, 0, 0, pair.in, bytes, MPI_BYTE, 0, 0, inter,
                    MPI_STATUS_IGNORE));
    check(bytes, 10);
    OK(MPI_Comm_free(&inter));
}

int main(void)
{
    void (*const cases[])(int) = {sender_is_elsewhere,
                                  receiver_is_elsewhere,
                                  both_ways_at_once,
                                  ssend_waits,
                                  receive_may_be_cancelled,
                                  long_message_is_truncated,
                                  intercommunicator_has_them,
                                  requests_may_be_freed,
                                  persistent_receive_is_reported};

    summary_init(MPI_THREAD_SINGLE);
    q = test_queue_create_plain();
    test_return_errors(q->comm);
    pair = test_pair_alloc(TEST_DEVICE, TEST_LARGE);
    for (int i = 0; i < COUNT_OF(cases); i++)
        for (int k = COUNT_OF(test_lengths) - 1; k >= 0; k--) {
            test_barrier();
            cases[i](test_lengths[k]);
        }
    for (int i = 0; i < 2 * 3 * 2; i++)
        sender_pushes(i % 2, i / 2 % 3, i / 6 * 24);
    small_sends_need_no_receive();

    test_case("a send that ends after its rank's MPI_Finalize has begun");
    MPI_Comm never_freed; /* MPICH refuses to free one that has a message */
    MPI_Comm_dup(MPI_COMM_WORLD, &never_freed);
    if (test_rank) {
        test_linger();
        OK(MPI_Recv(pair.in, TEST_SMALL, MPI_BYTE, 0, 11, q->comm, MPI_STATUS_IGNORE));
        check(TEST_SMALL, 11);
    } else {
        send(TEST_SMALL, 11);
        /* Nobody receives this one, as in some programs. */
        OK(MPI_Send(pair.out, TEST_SMALL, MPI_BYTE, 1, 12, never_freed));
    }
    test_queue_destroy(q);
    summary_finish();
    CHECK(test_rank || getenv("TEST_REFUSE") || summary_bypassed("MPI_Send") > 3 * MIB * 12);
    return 0;
}
