/* A probe sees enqueued sends, but not a message that an earlier enqueued receive could match, even
 * if the stream has not reached that receive. 2 ranks. */
#include <sched.h>

#include "../lib/harness.h"

static struct test_queue *q;
static char *first, *second;

/* The lengths tell the two messages apart. */
static void send_two(int bytes, int second_tag)
{
    MPI_Request requests[2];

    test_produce(q, first, bytes, bytes);
    test_fill(q, second, bytes + 1, bytes + 1);
    MPIX_Isend_enqueue(first, bytes, MPI_BYTE, 1, 1, q->comm, &requests[0]);
    MPIX_Isend_enqueue(second, bytes + 1, MPI_BYTE, 1, second_tag, q->comm, &requests[1]);
    MPIX_Waitall_enqueue(2, requests, MPI_STATUSES_IGNORE);
}

static void check_two(int bytes)
{
    EXPECT(q, first, bytes, bytes);
    EXPECT(q, second, bytes + 1, bytes + 1);
    test_sync(q);
    test_fill(q, first, bytes, 0);
    test_fill(q, second, bytes + 1, 0);
}

static void nothing_enqueued(int bytes)
{
    MPI_Status status;
    int found = 0;

    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, q->comm, &status);
    CHECK_STATUS(&status, 0, 1, bytes);
    while (!found) {
        MPI_Iprobe(0, 2, q->comm, &found, &status);
        sched_yield();
    }
    CHECK_STATUS(&status, 0, 2, bytes + 1);
    test_recv(q, TEST_ENQUEUED, second, bytes + 1, 2, MPI_STATUS_IGNORE);
    test_recv(q, TEST_ENQUEUED, first, bytes, 1, MPI_STATUS_IGNORE);
}

static void other_tag(int bytes)
{
    MPI_Status status;
    int found;

    test_hold(q);
    test_recv(q, TEST_ENQUEUED, first, bytes, 1, MPI_STATUS_IGNORE);
    MPI_Probe(0, 2, q->comm, &status);
    CHECK_STATUS(&status, 0, 2, bytes + 1);
    MPI_Probe(0, MPI_ANY_TAG, q->comm, &status);
    CHECK_STATUS(&status, 0, 2, bytes + 1);
    MPI_Iprobe(0, 1, q->comm, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    test_release();
    test_recv(q, TEST_LEGACY, second, bytes + 1, 2, MPI_STATUS_IGNORE);
}

static void same_tag(int bytes)
{
    MPI_Message message;
    MPI_Status status;
    int found;

    test_hold(q);
    MPIX_Recv_enqueue(first, bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, q->comm,
                      MPI_STATUS_IGNORE);
    test_linger();
    MPI_Iprobe(0, 1, q->comm, &found, &status);
    if (found)
        CHECK_STATUS(&status, 0, 1, bytes + 1);
    test_release();
    MPI_Mprobe(0, 1, q->comm, &message, &status);
    CHECK_STATUS(&status, 0, 1, bytes + 1);
    MPI_Mrecv(second, bytes + 1, MPI_BYTE, &message, MPI_STATUS_IGNORE);
}

/* The stream gets to the receive while the probe waits, and nothing else starts it. */
static void reached_during_probe(int bytes)
{
    MPI_Request request;
    MPI_Status status;

    test_hold(q);
    MPIX_Irecv_enqueue(first, bytes, MPI_BYTE, 0, 1, q->comm, &request);
    test_linger();
    test_release();
    MPI_Probe(0, 1, q->comm, &status);
    CHECK_STATUS(&status, 0, 1, bytes + 1);
    MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE);
    test_recv(q, TEST_LEGACY, second, bytes + 1, 1, MPI_STATUS_IGNORE);
}

/* Of two messages with tag 1, one is left for the probe, and a third must not overtake it. */
static void no_overtaking(int source)
{
    static const int tags[] = {1, 1, 2};
    MPI_Status status;
    int found;

    test_case("a receive enqueued from rank %d for one of two messages", source);
    for (int i = 0; i < COUNT_OF(tags) && test_rank == 0; i++)
        test_send(q, TEST_LEGACY, first, i, tags[i]);
    if (test_rank == 1) {
        test_hold(q);
        MPIX_Recv_enqueue(first, 0, MPI_BYTE, source, 1, q->comm, MPI_STATUS_IGNORE);
        MPI_Probe(0, 2, q->comm, MPI_STATUS_IGNORE);
        MPI_Iprobe(0, MPI_ANY_TAG, q->comm, &found, &status);
        if (found)
            CHECK_STATUS(&status, 0, 1, 1);
        test_release();
        for (int i = 1; i < COUNT_OF(tags); i++) {
            MPI_Probe(0, MPI_ANY_TAG, q->comm, &status);
            CHECK_STATUS(&status, 0, tags[i], i);
            test_recv(q, TEST_LEGACY, first, i, tags[i], MPI_STATUS_IGNORE);
        }
    }
    test_barrier();
}

static void run(const char *name, void (*receive)(int bytes), int bytes, int second_tag)
{
    test_case("%s, %d bytes", name, bytes);
    if (test_rank == 0) {
        send_two(bytes, second_tag);
    } else {
        receive(bytes);
        check_two(bytes);
    }
    test_sync(q);
    test_barrier();
}

int main(void)
{
    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    first = test_alloc(TEST_DEVICE, TEST_LARGE);
    second = test_alloc(TEST_DEVICE, TEST_LARGE + 1);
    for (int i = 0; i < COUNT_OF(test_lengths); i++) {
        run("no receive enqueued", nothing_enqueued, test_lengths[i], 2);
        run("a receive enqueued for the other tag", other_tag, test_lengths[i], 2);
        run("a receive enqueued that could match both", same_tag, test_lengths[i], 1);
        run("a receive reached during the probe", reached_during_probe, test_lengths[i], 1);
    }
    no_overtaking(0);
    no_overtaking(MPI_ANY_SOURCE);
    test_queue_destroy(q);
    return test_finish();
}
