/* A nonblocking send without credit returns at once and keeps its data. Nothing else waits behind
 * it, and it is matched, probed and cancelled like any other. Rank 1 sends to rank 0. 3 ranks. */
#include <stdlib.h>
#include <string.h>

#include "../lib/harness.h"

enum {
    MESSAGES = 80 * MIB / TEST_INLINE,
    MOST_GROWTH = 56 * MIB,
    SEEDS = 7,
    BURST = 256
};

/* The flood's tags are below these. */
enum tag {
    SETTLE = MESSAGES,
    CANCELLED,
    SYNCHRONOUS,
    BUFFERED,
    EMPTY,
    TRUNCATED,
    REPLY
};

static struct test_queue *q;
static MPI_Request requests[MESSAGES];
static char *in;
static char on_host[TEST_INLINE];

static bool is_complete(MPI_Request request)
{
    int flag;

    OK(MPI_Request_get_status(request, &flag, MPI_STATUS_IGNORE));
    return flag;
}

/* Keeps the host no further ahead than on a GPU, and lets the credits that have been granted
 * arrive, so that the flood uses them all. */
static void settle(void)
{
    test_sync(q);
    OK(MPI_Ssend(NULL, 0, MPI_BYTE, 0, SETTLE, q->comm));
}

static void cancel_behind_flood(const char *out)
{
    MPI_Request cancelled;
    MPI_Status status;
    int flag;

    OK(MPI_Isend(out, TEST_INLINE, MPI_BYTE, 0, CANCELLED, q->comm, &cancelled));
    OK(MPI_Cancel(&cancelled));
    OK(MPI_Wait(&cancelled, &status));
    OK(MPI_Test_cancelled(&status, &flag));
    CHECK(flag);
}

static void send_behind_flood(const char *out)
{
    MPI_Request others[3], reply;

    OK(MPI_Issend(out, TEST_INLINE, MPI_BYTE, 0, SYNCHRONOUS, q->comm, &others[0]));
    memset(on_host, 'b', sizeof on_host);
    OK(MPI_Bsend(on_host, TEST_INLINE, MPI_BYTE, 0, BUFFERED, q->comm));
    memset(on_host, 0, sizeof on_host);
    OK(MPI_Isend(out, TEST_INLINE, MPI_BYTE, 0, TRUNCATED, q->comm, &others[1]));
    OK(MPI_Isend(NULL, 0, MPI_BYTE, 0, EMPTY, q->comm, &others[2]));

    OK(MPI_Recv_init(NULL, 0, MPI_BYTE, 0, REPLY, q->comm, &reply));
    OK(MPI_Start(&reply));
    OK(MPI_Wait(&reply, MPI_STATUS_IGNORE));
    OK(MPI_Request_free(&reply));
    OK(MPI_Waitall(COUNT_OF(others), others, MPI_STATUSES_IGNORE));
}

static void receive_behind_flood(void)
{
    MPI_Message message;
    MPI_Status status;
    int flag;

    for (int i = 0; i < MESSAGES; i += BURST)
        OK(MPI_Recv(NULL, 0, MPI_BYTE, 1, SETTLE, q->comm, MPI_STATUS_IGNORE));
    OK(MPI_Recv(NULL, 0, MPI_BYTE, 1, EMPTY, q->comm, MPI_STATUS_IGNORE));
    OK(MPI_Iprobe(1, CANCELLED, q->comm, &flag, MPI_STATUS_IGNORE));
    CHECK(!flag);
    CHECK_CLASS(MPI_Recv(in, 1, MPI_BYTE, 1, TRUNCATED, q->comm, MPI_STATUS_IGNORE),
                MPI_ERR_TRUNCATE);
    OK(MPI_Recv(on_host, TEST_INLINE, MPI_BYTE, 1, BUFFERED, q->comm, MPI_STATUS_IGNORE));
    CHECK(on_host[0] == 'b' && on_host[TEST_INLINE - 1] == 'b');

    OK(MPI_Mprobe(MPI_ANY_SOURCE, SYNCHRONOUS, q->comm, &message, &status));
    CHECK_STATUS(&status, 1, SYNCHRONOUS, TEST_INLINE);
    OK(MPI_Mrecv(in, TEST_INLINE, MPI_BYTE, &message, MPI_STATUS_IGNORE));
    EXPECT(q, in, TEST_INLINE, 0);
    OK(MPI_Send(NULL, 0, MPI_BYTE, 1, REPLY, q->comm));
}

static void receive_flood(void)
{
    MPI_Status status;

    for (int i = 0; i < MESSAGES; i++) {
        OK(MPI_Recv(in, TEST_INLINE, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, q->comm, &status));
        CHECK_STATUS(&status, 1, i, TEST_INLINE);
        if (i % 64 == 0)
            EXPECT(q, in, TEST_INLINE, i % SEEDS);
    }
}

static void flood(enum test_kind kind, enum test_form form, long memory)
{
    char *out = test_alloc(kind, (size_t)SEEDS * TEST_INLINE);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_LARGE);

    test_case("%s, %s", test_kind_names[kind], test_form_names[form]);
    for (long seed = 0; seed < SEEDS; seed++)
        test_fill(q, out + seed * TEST_INLINE, TEST_INLINE, (int)seed);
    for (long i = 0; i < MESSAGES && test_rank == 1; i++) {
        OK((form == TEST_LEGACY ? MPI_Isend : MPIX_Isend_enqueue)(out + i % SEEDS * TEST_INLINE,
                                                                  TEST_INLINE, MPI_BYTE, 0, (int)i,
                                                                  q->comm, &requests[i]));
        if (i % BURST == 0)
            settle();
    }
    /* Enqueued sends that are pending leave credits unused, which a later send may take. */
    if (test_rank == 1 && form == TEST_LEGACY)
        cancel_behind_flood(out);
    if (test_rank == 1)
        send_behind_flood(out);
    else if (test_rank == 0)
        receive_behind_flood();
    test_allreduce(q, q->comm, TEST_LEGACY, pair, 1);
    test_exchange(q, q->comm, TEST_LEGACY, pair, REPLY);
    test_sync(q);

    CHECK(test_rank != 1 || !is_complete(requests[MESSAGES - 1]));
    if (test_rank == 0 || form == TEST_LEGACY) /* a stream packs what it passes */
        CHECK(test_host_memory() - memory < MOST_GROWTH);
    test_barrier();
    if (test_rank == 0)
        receive_flood();
    else if (test_rank == 1 && form == TEST_LEGACY)
        OK(MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE));
    else if (test_rank == 1)
        OK(MPIX_Waitall_enqueue(MESSAGES, requests, MPI_STATUSES_IGNORE));
    test_sync(q);
    OK(MPI_Barrier(q->comm));
    test_pair_free(pair);
    test_free(out);
}

int main(void)
{
    int room = TEST_INLINE + MPI_BSEND_OVERHEAD;
    void *attached = malloc((size_t)room);

    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    test_return_errors(q->comm);
    OK(MPI_Buffer_attach(attached, room));
    in = test_alloc(TEST_DEVICE, TEST_INLINE);

    flood(TEST_PAGEABLE, TEST_LEGACY, test_host_memory());
    flood(TEST_DEVICE, TEST_LEGACY, test_host_memory());
    flood(TEST_DEVICE, TEST_ENQUEUED, test_host_memory());

    OK(MPI_Buffer_detach(&attached, &room));
    free(attached);
    test_free(in);
    test_queue_destroy(q);
    return test_finish();
}
