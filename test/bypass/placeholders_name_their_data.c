/* A receive gets the data of the very message that the MPI has matched it with, whatever else has
 * the same tag, and however the message was probed. Rank 0 sends, and rank 1 receives. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "../lib/summary.h"

enum {
    THREADS = 4,
    EACH = 250,
    ROOM = 2 * TEST_LARGE,
    POISON = 99,
    SEVERAL = 6
};

enum receiving {
    BLOCKING,
    NONBLOCKING,
    MATCHED,
    PERSISTENT,
    WITH_SEND,
    RECEIVINGS
};

static struct test_queue *q;
static char *device[SEVERAL], *host[SEVERAL];
static long bypassed; /* bytes that MPI_Isend has to have mapped */

static void start_send(char *from, int bytes, int tag, int seed, MPI_Request *request)
{
    test_fill(q, from, bytes, seed);
    OK(MPI_Isend(from, bytes, MPI_BYTE, 1, tag, q->comm, request));
    for (int i = 0; i < SEVERAL; i++)
        bypassed += from == device[i] ? bytes : 0;
}

static void receive(enum receiving how, void *to, int room, int tag, MPI_Status *status)
{
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Message message;

    if (how == BLOCKING)
        OK(MPI_Recv(to, room, MPI_BYTE, 0, tag, q->comm, status));
    if (how == WITH_SEND)
        OK(MPI_Sendrecv(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, to, room, MPI_BYTE, 0, tag, q->comm,
                        status));
    if (how == MATCHED) {
        OK(MPI_Mprobe(0, tag, q->comm, &message, status));
        OK(MPI_Mrecv(to, room, MPI_BYTE, &message, status));
    }
    if (how == NONBLOCKING)
        OK(MPI_Irecv(to, room, MPI_BYTE, 0, tag, q->comm, &request));
    if (how == PERSISTENT) {
        OK(MPI_Recv_init(to, room, MPI_BYTE, 0, tag, q->comm, &request));
        OK(MPI_Start(&request));
    }
    if (request != MPI_REQUEST_NULL)
        OK(MPI_Wait(&request, status));
    if (how == PERSISTENT)
        OK(MPI_Request_free(&request));
}

static atomic_long total;

/* Each message is a number, repeated a number of times that depends on it. */
static int copies_of(long number)
{
    return 1 + (int)(number % 3);
}

static void *take_numbers(void *arg)
{
    enum receiving how = (enum receiving)(intptr_t)arg;
    MPI_Status status;
    long last = -1;
    int found;

    for (int i = 0; i < EACH; i++) {
        long got[3] = {-1, -1, -1};
        if (i % 4 == 0)
            OK(MPI_Iprobe(0, 1, q->comm, &found, &status));
        receive(how, got, sizeof got, 1, &status);
        CHECK(got[0] > last && got[copies_of(got[0]) - 1] == got[0]);
        CHECK_STATUS(&status, 0, 1, copies_of(got[0]) * (int)sizeof *got);
        total += last = got[0];
    }
    return NULL;
}

static void threads_share_a_tag(enum receiving how)
{
    const long count = (long)THREADS * EACH;
    pthread_t threads[THREADS];

    test_case("threads that receive on one tag, in way %d", how);
    total = 0;
    for (long i = 0; i < count && !test_rank; i++) {
        char *from = i % 2 ? device[0] : host[0];
        test_upload(q, from, (long[]){i, i, i}, sizeof(long[3]));
        test_sync(q);
        OK(MPI_Send(from, copies_of(i), MPI_LONG, 1, 1, q->comm));
    }
    for (int i = 0; i < THREADS && test_rank; i++)
        pthread_create(&threads[i], NULL, take_numbers, (void *)(intptr_t)how);
    for (int i = 0; i < THREADS && test_rank; i++)
        pthread_join(threads[i], NULL);
    CHECK_EQ(total, test_rank * count * (count - 1) / 2);
}

/* The probes have to read messages that are as long as a placeholder, and some are one. */
static void probes_leave_the_order(enum receiving how, char **buffers)
{
    static const struct {
        bool is_on_device;
        int bytes, tag;
    } script[SEVERAL] = {{false, TEST_LARGE, 2}, {false, 8, 3}, {true, TEST_LARGE, 3},
                         {true, 8, 4},           {false, 8, 2}, {true, TEST_SMALL, 4}};
    MPI_Request requests[SEVERAL];
    MPI_Status status;

    test_case("receives in way %d after probes", how);
    for (int i = 0; i < SEVERAL && !test_rank; i++)
        start_send(script[i].is_on_device ? device[i] : host[i], script[i].bytes, script[i].tag, i,
                   &requests[i]);
    test_barrier();
    if (!test_rank) {
        OK(MPI_Waitall(SEVERAL, requests, MPI_STATUSES_IGNORE));
        return;
    }
    OK(MPI_Probe(0, 4, q->comm, &status));
    CHECK_STATUS(&status, 0, 4, 8);
    OK(MPI_Probe(0, 3, q->comm, &status));
    CHECK_STATUS(&status, 0, 3, 8);
    for (int i = 0; i < SEVERAL; i++) {
        OK(MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, q->comm, &status));
        CHECK_STATUS(&status, 0, script[i].tag, script[i].bytes);
        receive(how, buffers[i], ROOM, MPI_ANY_TAG, &status);
        CHECK_STATUS(&status, 0, script[i].tag, script[i].bytes);
        EXPECT(q, buffers[i], script[i].bytes, i);
    }
    test_sync(q);
}

static void probe_is_no_receive(void)
{
    MPI_Request request;
    int done = 0;

    test_case("a synchronous send that has only been probed");
    if (test_rank) {
        OK(MPI_Probe(0, 5, q->comm, MPI_STATUS_IGNORE));
    } else {
        test_fill(q, device[0], TEST_SMALL, 5);
        OK(MPI_Issend(device[0], TEST_SMALL, MPI_BYTE, 1, 5, q->comm, &request));
    }
    test_barrier();
    for (double end = MPI_Wtime() + 0.02; !test_rank && MPI_Wtime() < end; CHECK(!done))
        OK(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    test_barrier();
    if (test_rank)
        receive(BLOCKING, device[0], TEST_SMALL, 5, MPI_STATUS_IGNORE);
    else
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT(q, device[0], TEST_SMALL, 5);
    test_sync(q);
}

/* MPICH refuses a message that ends within a basic element, as a placeholder would in these. */
static void any_datatype_takes_one(MPI_Datatype type, char *to)
{
    static char packed[TEST_SMALL], expected[TEST_SMALL * 4];
    MPI_Request request;
    int size, position = 0;

    OK(MPI_Type_size(type, &size));
    test_case("elements of %d bytes", size);
    if (!test_rank) {
        start_send(device[0], 3 * size, 6, size, &request);
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        return;
    }
    test_fill(q, packed, sizeof packed, size);
    test_fill(q, expected, sizeof expected, POISON);
    test_fill(q, to, sizeof expected, POISON);
    OK(MPI_Unpack(packed, sizeof packed, &position, expected, 3, type, MPI_COMM_SELF));
    OK(MPI_Irecv(to, 4, type, 0, 6, q->comm, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT_SAME(q, to, expected, sizeof expected);
    test_sync(q);
}

static void awkward_datatypes(void)
{
    MPI_Datatype fields[] = {MPI_INT, MPI_DOUBLE};
    MPI_Datatype types[] = {0, 0, 0, 0, MPI_SHORT_INT, MPI_C_DOUBLE_COMPLEX};

    OK(MPI_Type_vector(3, 1, 2, MPI_C_DOUBLE_COMPLEX, &types[0]));
    OK(MPI_Type_create_struct(2, (int[]){1, 2}, (MPI_Aint[]){40, 8}, fields, &types[1]));
    OK(MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 4}, fields, &types[2]));
    OK(MPI_Type_vector(2, 2, 3, types[1], &types[3]));
    for (int i = 0; i < COUNT_OF(types); i++) {
        if (i < 4)
            OK(MPI_Type_commit(&types[i]));
        for (int k = 0; k < 3; k++)
            any_datatype_takes_one(types[i], k ? host[0] : device[0]);
    }
    for (int i = 0; i < 4; i++)
        OK(MPI_Type_free(&types[i]));
}

static void benchmarks_reuse_a_buffer(void)
{
    MPI_Request requests[SEVERAL];
    MPI_Status statuses[SEVERAL];

    test_case("several receives into one buffer");
    for (int i = 0; i < SEVERAL && test_rank; i++)
        OK(MPI_Irecv(host[0], TEST_SMALL, MPI_BYTE, 0, 7, q->comm, &requests[i]));
    test_barrier();
    for (int i = 0; i < SEVERAL && !test_rank; i++)
        start_send(device[i], TEST_SMALL, 7, 7, &requests[i]);
    test_barrier();
    OK(MPI_Waitall(SEVERAL, requests, statuses));
    for (int i = 0; i < SEVERAL && test_rank; i++)
        CHECK_STATUS(&statuses[i], 0, 7, TEST_SMALL);
    EXPECT(q, host[0], (size_t)test_rank * TEST_SMALL, 7);
    test_sync(q);
}

/* The first message is far too long to arrive before its sender is back in the MPI. */
static void later_message_needs_no_earlier(void)
{
    char *huge = test_alloc(TEST_PAGEABLE, 16 * MIB);
    MPI_Request requests[2];

    test_case("a message behind a long one");
    if (test_rank) {
        OK(MPI_Irecv(huge, 16 * MIB, MPI_BYTE, 0, 8, q->comm, &requests[0]));
        OK(MPI_Irecv(host[0], TEST_SMALL, MPI_BYTE, 0, 8, q->comm, &requests[1]));
    } else {
        OK(MPI_Isend(huge, 16 * MIB, MPI_BYTE, 1, 8, q->comm, &requests[0]));
        start_send(device[0], TEST_SMALL, 8, 8, &requests[1]);
    }
    for (int done = 0; !done;)
        OK(MPI_Test(&requests[1], &done, MPI_STATUS_IGNORE));
    EXPECT(q, host[0], (size_t)test_rank * TEST_SMALL, 8);
    test_sync(q);
    OK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
    test_free(huge);
}

int main(void)
{
    MPI_Request empty;

    summary_init(MPI_THREAD_MULTIPLE);
    q = test_queue_create_plain();
    for (int i = 0; i < SEVERAL; i++) {
        device[i] = test_alloc(TEST_DEVICE, ROOM);
        host[i] = test_alloc(TEST_PAGEABLE, ROOM);
        /* A small message is mapped only from an allocation that has been sent from. */
        OK(MPI_Sendrecv(device[i], TEST_SMALL, MPI_BYTE, test_peer, 0, host[i], TEST_SMALL,
                        MPI_BYTE, test_peer, 0, q->comm, MPI_STATUS_IGNORE));
    }
    OK(MPI_Send_init(NULL, 0, MPI_BYTE, test_peer, 3, q->comm, &empty));

    for (enum receiving how = BLOCKING; how < RECEIVINGS; how++) {
        threads_share_a_tag(how);
        probes_leave_the_order(how, host);
        probes_leave_the_order(how, device);
    }
    probe_is_no_receive();
    awkward_datatypes();
    benchmarks_reuse_a_buffer();
    later_message_needs_no_earlier();

    OK(MPI_Request_free(&empty));
    test_queue_destroy(q);
    summary_finish();
    CHECK_EQ(summary_bypassed("MPI_Isend"), bypassed);
    CHECK(test_rank || summary_bypassed("MPI_Send") > 0);
    return 0;
}
