/* The calls of a group are all started, in their order, before any is waited for: on every kind of
 * communicator and memory, eagerly and in a graph. The argument 0 leaves the graphs out. */
#include <stdlib.h>

#include "../lib/harness.h"

enum {
    MESSAGES = 6,
    HUNDREDS = 300,
    THOUSANDS = 1500,
    STRIDE = TEST_LARGE + 12,
    BYTES = MESSAGES * STRIDE
};

static struct test_queue *q;
static char *out, *in, *host_out;
static MPI_Status statuses[THOUSANDS];

/* A communicator, and the other rank in it. */
struct link {
    const char *name;
    MPI_Comm comm;
    int peer;
};

static struct link links[3];

#define SEND(link, i, bytes)                                                                       \
    out + (size_t)(i)*STRIDE, bytes, MPI_BYTE, (link)->peer, 7, (link)->comm
#define RECEIVE(link, i)                                                                           \
    in + (size_t)(i)*STRIDE, TEST_LARGE, MPI_BYTE, (link)->peer, 7, (link)->comm

static void produce(int seed)
{
    test_slow(q);
    test_fill(q, in, BYTES, 0);
    for (int i = 0; i < MESSAGES; i++)
        test_fill(q, out + (size_t)i * STRIDE, TEST_LARGE, seed + 2 * i + test_rank);
}

static void expect(int i, int bytes, int seed)
{
    EXPECT(q, in + (size_t)i * STRIDE, bytes, seed + 2 * i + test_peer);
}

/* Without the group, each rank would wait in its first call. */
static void put_blocking_calls(const struct link *link, int bytes)
{
    OK(MPIX_Stream_group_start(q->stream));
    OK(MPIX_Recv_enqueue(RECEIVE(link, 0), &statuses[0]));
    OK(MPIX_Stream_group_start(q->stream));
    OK(MPIX_Recv_enqueue(RECEIVE(link, 1), &statuses[1]));
    OK(MPIX_Stream_group_end(q->stream));
    OK(MPIX_Ssend_enqueue(SEND(link, 0, bytes)));
    OK(MPIX_Sendrecv_enqueue(out + STRIDE, bytes - 1, MPI_BYTE, link->peer, 7, in + 2L * STRIDE,
                             TEST_LARGE, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, link->comm,
                             &statuses[2]));
    OK(MPIX_Send_enqueue(SEND(link, 2, bytes - 2)));
    OK(MPIX_Recv_enqueue(in, 1, MPI_BYTE, MPI_PROC_NULL, 0, link->comm, &statuses[3]));
    OK(MPIX_Stream_group_end(q->stream));
}

static void check_blocking_calls(const struct link *link, int bytes, int seed)
{
    for (int i = 0; i < 3; i++)
        expect(i, bytes - i, seed);
    test_sync(q);
    for (int i = 0; i < 3; i++)
        CHECK_STATUS(&statuses[i], link->peer, 7, bytes - i);
    CHECK_STATUS(&statuses[3], MPI_PROC_NULL, MPI_ANY_TAG, 0);
    for (int i = 0; i < 4; i++)
        statuses[i].MPI_TAG = statuses[i].MPI_SOURCE = 99;
}

static void blocking_calls(const struct link *link, int bytes)
{
    produce(10);
    put_blocking_calls(link, bytes);
    check_blocking_calls(link, bytes, 10);
}

static void captured(const struct link *link, int bytes)
{
    test_capture_begin(q);
    put_blocking_calls(link, bytes);
    struct test_exec *exec = test_instantiate(test_capture_end(q));

    for (int launch = 0; launch < 3; launch++) {
        produce(20 + launch);
        if (launch == test_rank) /* a peer need not capture */
            put_blocking_calls(link, bytes);
        else
            test_replay(q, exec, 1);
        check_blocking_calls(link, bytes, 20 + launch);
    }
    test_exec_destroy(exec);
}

/* One request comes from before the group, one is waited for inside it, one after it on the stream,
 * and one by the host. */
static void requests_cross_its_edges(const struct link *link, int bytes)
{
    MPI_Request receives[4], sends[4];

    produce(30);
    OK(MPIX_Irecv_enqueue(RECEIVE(link, 0), &receives[0]));
    OK(MPIX_Stream_group_start(q->stream));
    for (int i = 1; i < 4; i++)
        OK(MPIX_Irecv_enqueue(RECEIVE(link, i), &receives[i]));
    OK(MPIX_Waitall_enqueue(2, receives, statuses));
    CHECK(receives[0] == MPI_REQUEST_NULL && receives[1] == MPI_REQUEST_NULL);
    for (int i = 0; i < 4; i++)
        OK(MPIX_Isend_enqueue(SEND(link, i, bytes - i), &sends[i]));
    if (bytes == TEST_SMALL) /* which is packed at its start */
        OK(MPI_Request_free(&sends[1]));
    OK(MPIX_Stream_group_end(q->stream));
    expect(0, bytes, 30);
    expect(1, bytes - 1, 30);
    OK(MPIX_Wait_enqueue(&receives[2], &statuses[2]));
    OK(MPI_Wait(&receives[3], &statuses[3]));
    OK(MPI_Waitall(4, sends, MPI_STATUSES_IGNORE));
    expect(2, bytes - 2, 30);
    expect(3, bytes - 3, 30);
    test_sync(q);
    for (int i = 0; i < 4; i++)
        CHECK_STATUS(&statuses[i], link->peer, 7, bytes - i);
}

/* The group waits for only the first of its receives, whose answer brings the second message. */
static void leaves_the_rest_running(const struct link *link, int bytes)
{
    MPI_Request late;

    produce(40);
    OK(MPIX_Stream_group_start(q->stream));
    OK(MPIX_Recv_enqueue(RECEIVE(link, 0), MPI_STATUS_IGNORE));
    OK(MPIX_Irecv_enqueue(RECEIVE(link, 1), &late));
    OK(MPIX_Send_enqueue(SEND(link, 0, bytes)));
    OK(MPIX_Stream_group_end(q->stream));
    OK(MPIX_Stream_group_start(q->stream));
    OK(MPIX_Wait_enqueue(&late, MPI_STATUS_IGNORE));
    OK(MPIX_Send_enqueue(SEND(link, 1, bytes)));
    OK(MPIX_Stream_group_end(q->stream));
    expect(0, bytes, 40);
    expect(1, bytes, 40);
    test_sync(q);
}

static void persistent_requests(const struct link *link, int bytes)
{
    MPI_Request requests[2];

    OK(MPI_Recv_init(RECEIVE(link, 0), &requests[0]));
    OK(MPI_Send_init(SEND(link, 0, bytes), &requests[1]));
    for (int round = 0; round < 3; round++) {
        produce(50 + round);
        OK(MPIX_Stream_group_start(q->stream));
        for (int i = 0; i < 2; i++) {
            OK(MPIX_Start_enqueue(&requests[i]));
            OK(MPIX_Wait_enqueue(&requests[i], &statuses[2 * round + i]));
        }
        OK(MPIX_Stream_group_end(q->stream));
        expect(0, bytes, 50 + round);
    }
    for (int i = 0; i < 2; i++)
        OK(MPI_Request_free(&requests[i]));
    test_sync(q);
    CHECK_STATUS(&statuses[4], link->peer, 7, bytes);
}

/* Messages with one tag, of which some need a copy before they can go. The peer has no group. */
static void sends_keep_order(const struct link *link, int bytes)
{
    const int lengths[MESSAGES] = {bytes, 8, 0, TEST_LARGE, 12, 16};

    produce(60);
    OK(MPIX_Stream_group_start(q->stream));
    for (int i = 0; i < MESSAGES && test_rank == 0; i++)
        OK(MPIX_Send_enqueue(i % 4 == 1 ? host_out : out + (size_t)i * STRIDE, lengths[i], MPI_BYTE,
                             link->peer, 7, link->comm));
    OK(MPIX_Stream_group_end(q->stream));
    for (int i = 0; i < MESSAGES && test_rank == 1; i++) {
        OK(MPI_Recv(RECEIVE(link, i), statuses));
        CHECK_STATUS(statuses, link->peer, 7, lengths[i]);
        expect(i, i % 4 == 1 ? 0 : lengths[i], 60);
    }
    test_sync(q);
}

/* The ranks go through the communicators in opposite orders, and free one on the way. */
static void several_communicators(void)
{
    struct link passing = links[0];

    test_case("several communicators");
    OK(MPI_Comm_dup(q->comm, &passing.comm));
    produce(70);
    OK(MPIX_Stream_group_start(q->stream));
    for (int n = 0; n <= COUNT_OF(links); n++) {
        int i = test_rank ? COUNT_OF(links) - n : n;
        const struct link *link = i < COUNT_OF(links) ? &links[i] : &passing;
        OK(MPIX_Recv_enqueue(RECEIVE(link, i), MPI_STATUS_IGNORE));
        OK(MPIX_Ssend_enqueue(SEND(link, i, test_lengths[i % 2])));
    }
    OK(MPI_Comm_free(&passing.comm));
    OK(MPIX_Stream_group_end(q->stream));
    for (int i = 0; i <= COUNT_OF(links); i++)
        expect(i, test_lengths[i % 2], 70);
    test_sync(q);
}

static void many_calls(const struct link *link, enum test_kind kind, int count, int bytes)
{
    struct test_pair pair = test_pair_alloc(kind, count * bytes);

    test_case("%d messages, %s, %s, %d bytes", count, link->name, test_kind_names[kind], bytes);
    test_produce(q, pair.out, pair.bytes, 80 + test_rank);
    OK(MPIX_Stream_group_start(q->stream));
    for (long i = 0; i < count; i++)
        OK(MPIX_Recv_enqueue(pair.in + i * bytes, bytes, MPI_BYTE, link->peer, 7, link->comm,
                             &statuses[i]));
    for (long i = 0; i < count; i++)
        OK(MPIX_Send_enqueue(pair.out + i * bytes, bytes, MPI_BYTE, link->peer, 7, link->comm));
    OK(MPIX_Stream_group_end(q->stream));
    EXPECT(q, pair.in, pair.bytes, 80 + test_peer);
    test_sync(q);
    for (int i = 0; i < count; i++)
        CHECK_STATUS(&statuses[i], link->peer, 7, bytes);
    test_pair_free(pair);
}

static void make_links(void)
{
    MPI_Comm alone;

    links[0] = (struct link){"full", q->comm, test_peer};
    links[1] = (struct link){"intercommunicator", .peer = 0};
    links[2] = (struct link){"merged", .peer = test_peer};
    OK(MPI_Comm_split(q->comm, test_rank, 0, &alone));
    OK(MPI_Intercomm_create(alone, 0, MPI_COMM_WORLD, test_peer, 1, &links[1].comm));
    OK(MPI_Intercomm_merge(links[1].comm, test_rank, &links[2].comm));
    OK(MPI_Comm_free(&alone));
}

int main(int argc, char **argv)
{
    static void (*const cases[])(const struct link *, int) = {
        blocking_calls,      requests_cross_its_edges, leaves_the_rest_running,
        persistent_requests, sends_keep_order,         captured};
    int case_count = COUNT_OF(cases) - !test_argument(argc, argv, 1, true);

    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    out = test_alloc(TEST_DEVICE, BYTES);
    in = test_alloc(TEST_DEVICE, BYTES);
    CHECK((host_out = calloc(1, TEST_SMALL)));
    make_links();

    for (int i = 0; i < 2 * case_count; i++)
        for (const struct link *link = links; link < links + 2; link++) {
            test_case("case %d, %s, %d bytes", i / 2, link->name, test_lengths[i % 2]);
            cases[i / 2](link, test_lengths[i % 2]);
        }
    several_communicators();
    many_calls(&links[0], TEST_DEVICE, THOUSANDS, 8);
    many_calls(&links[0], TEST_DEVICE, HUNDREDS, TEST_INLINE + 4);
    many_calls(&links[0], TEST_POOL, HUNDREDS, TEST_INLINE + 4);
    many_calls(&links[2], TEST_DEVICE, THOUSANDS, 8);

    OK(MPI_Comm_free(&links[1].comm));
    OK(MPI_Comm_free(&links[2].comm));
    free(host_out);
    test_queue_destroy(q);
    return test_finish();
}
