/* Legacy calls that touch a buffer synchronize the stream first; waits, tests, probes and local
 * queries do not. 2 ranks. */
#include <stdatomic.h>

#include "../lib/harness.h"

static struct test_queue *q, *reader;

static void send_and_recv(enum test_kind kind, int bytes, int sender_form, int receiver_form)
{
    static int seed;
    char *buffer = test_alloc(kind, bytes);

    test_case("%s send, %s receive, %d bytes of %s memory", test_form_names[sender_form],
              test_form_names[receiver_form], bytes, test_kind_names[kind]);
    seed++;
    if (test_rank == 0) {
        test_produce(q, buffer, bytes, seed);
        test_send(q, sender_form, buffer, bytes, 0);
    } else {
        test_slow(q);
        test_slow(q);
        test_produce(q, buffer, bytes, 0);
        test_recv(q, receiver_form, buffer, bytes, 0, MPI_STATUS_IGNORE);
        if (receiver_form == TEST_LEGACY)
            EXPECT(reader, buffer, bytes, seed);
        EXPECT(q, buffer, bytes, seed);
    }
    test_sync(reader);
    test_sync(q);
    test_free(buffer);
}

static atomic_bool reached;

static void mark(void *unused)
{
    (void)unused;
    reached = true;
}

static void begin(const char *call)
{
    test_case("%s", call);
    reached = false;
    test_slow(q);
    test_slow(q);
    MPIX_Host_func_enqueue(mark, NULL, q->stream);
}

/* The buffers are the host's own, so only the marker tells whether the call waited. */
static void calls_that_wait(void)
{
    int out = 1, in = 0, position = 0;
    char packed[64];
    MPI_Request requests[2];

    begin("MPI_Barrier");
    MPI_Barrier(q->comm);
    CHECK(reached);
    begin("MPI_Scan");
    MPI_Scan(&out, &in, 1, MPI_INT, MPI_SUM, q->comm);
    CHECK(reached);
    begin("MPI_Ibcast");
    MPI_Ibcast(&in, 1, MPI_INT, 0, q->comm, &requests[0]);
    CHECK(reached);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    begin("MPI_Irecv");
    MPI_Irecv(&in, 1, MPI_INT, test_peer, 0, q->comm, &requests[0]);
    CHECK(reached);
    begin("MPI_Isend");
    MPI_Isend(&out, 1, MPI_INT, test_peer, 0, q->comm, &requests[1]);
    CHECK(reached);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    begin("MPI_Pack");
    MPI_Pack(&out, 1, MPI_INT, packed, sizeof packed, &position, q->comm);
    CHECK(reached);
    begin("MPI_Unpack");
    position = 0;
    MPI_Unpack(packed, sizeof packed, &position, &in, 1, MPI_INT, q->comm);
    CHECK(reached);
}

static void calls_that_do_not(void)
{
    int out = 5, in = 0, flag, size;
    MPI_Request requests[3];
    MPI_Status status;

    test_case("waits, tests, probes and queries while the stream is held");
    MPI_Irecv(&in, 1, MPI_INT, test_peer, 1, q->comm, &requests[0]);
    MPI_Isend(&out, 1, MPI_INT, test_peer, 1, q->comm, &requests[1]);
    MPI_Isend(&out, 1, MPI_INT, test_peer, 2, q->comm, &requests[2]);
    test_hold(q);
    MPI_Comm_size(q->comm, &size);
    MPI_Test(&requests[0], &flag, MPI_STATUS_IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK_EQ(in, 5);
    MPI_Probe(test_peer, 2, q->comm, &status);
    CHECK_STATUS(&status, test_peer, 2, sizeof in);
    MPI_Iprobe(test_peer, 3, q->comm, &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);
    test_release();
    MPI_Recv(&in, 1, MPI_INT, test_peer, 2, q->comm, MPI_STATUS_IGNORE);
    MPI_Wait(&requests[2], MPI_STATUS_IGNORE);
}

static void one_allreduce(enum test_kind kind, int bytes)
{
    struct test_pair pair = test_pair_alloc(test_rank == 0 ? TEST_DEVICE : kind, bytes);

    test_case("an enqueued allreduce meets a legacy one on %d bytes of %s memory", bytes,
              test_kind_names[kind]);
    test_slow(q);
    test_allreduce(q, q->comm, test_rank == 0 ? TEST_ENQUEUED : TEST_LEGACY, pair, kind);
    test_sync(q);
    test_pair_free(pair);
}

int main(void)
{
    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    reader = test_queue_create(MPI_COMM_NULL);
    for (int kind = 0; kind < test_kinds; kind++) {
        for (int i = 0; i < COUNT_OF(test_lengths); i++) {
            send_and_recv(kind, test_lengths[i], TEST_LEGACY, TEST_LEGACY);
            send_and_recv(kind, test_lengths[i], TEST_LEGACY, TEST_ENQUEUED);
            send_and_recv(kind, test_lengths[i], TEST_ENQUEUED, TEST_LEGACY);
            one_allreduce(kind, test_lengths[i]);
        }
    }
    calls_that_wait();
    calls_that_do_not();
    test_queue_destroy(reader);
    test_queue_destroy(q);
    return test_finish();
}
