/* Matching follows MPI whatever the lengths and forms: no overtaking, tags select, wildcards take
 * anything, and communicators stay apart. Every other rank sends to rank 0. */
#include "../lib/harness.h"

enum {
    MESSAGES = 24,
    MAX_SENDERS = 4,
    TAGS = 3
};

static struct test_queue *q;
static char *slots;

static char *slot(int index)
{
    return slots + (long)index * TEST_LARGE;
}

static int length_of(int message)
{
    static const int lengths[] = {TEST_LARGE, 4, TEST_INLINE + 1, TEST_SMALL, 0};

    return lengths[message % COUNT_OF(lengths)];
}

static int seed_of(int round, int sender, int message)
{
    return (round * 8 + sender) * MESSAGES + message;
}

static void send_all(int round)
{
    MPI_Request requests[MESSAGES];

    for (int i = 0; i < MESSAGES; i++) {
        if (i % 8 == 0)
            test_slow(q);
        test_fill(q, slot(i), length_of(i), seed_of(round, test_rank, i));
        if (i % 4 == 3)
            MPI_Isend(slot(i), length_of(i), MPI_BYTE, 0, i % TAGS, q->comm, &requests[i]);
        else
            MPIX_Isend_enqueue(slot(i), length_of(i), MPI_BYTE, 0, i % TAGS, q->comm, &requests[i]);
    }
    MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
}

static void receive_with_wildcards(int round)
{
    MPI_Request requests[MAX_SENDERS * MESSAGES];
    MPI_Status statuses[MAX_SENDERS * MESSAGES];
    int total = (test_size - 1) * MESSAGES, next[MAX_SENDERS + 1] = {0};

    for (int i = 0; i < total; i++) {
        (i % 7 == 6 ? MPI_Irecv : MPIX_Irecv_enqueue)(slot(i), TEST_LARGE, MPI_BYTE, MPI_ANY_SOURCE,
                                                      MPI_ANY_TAG, q->comm, &requests[i]);
    }
    MPI_Waitall(total, requests, statuses);
    for (int i = 0; i < total; i++) {
        int sender = statuses[i].MPI_SOURCE;

        CHECK(sender > 0 && sender < test_size);
        int message = next[sender]++;
        CHECK_STATUS(&statuses[i], sender, message % TAGS, length_of(message));
        EXPECT(q, slot(i), length_of(message), seed_of(round, sender, message));
    }
}

static void receive_last_tag_first(int round)
{
    for (int sender = test_size - 1; sender > 0; sender--) {
        for (int tag = TAGS - 1; tag >= 0; tag--) {
            for (int i = tag; i < MESSAGES; i += TAGS) {
                MPIX_Recv_enqueue(slots, TEST_LARGE, MPI_BYTE, sender, tag, q->comm,
                                  MPI_STATUS_IGNORE);
                EXPECT(q, slots, length_of(i), seed_of(round, sender, i));
            }
        }
    }
}

static void run(const char *name, void (*receive)(int round), bool receiver_late)
{
    static int round;

    test_case("%s, with the %s late", name, receiver_late ? "receiver" : "senders");
    round++;
    if ((test_rank == 0) == receiver_late)
        test_linger();
    if (test_rank == 0)
        receive(round);
    else
        send_all(round);
    test_sync(q);
    test_barrier();
}

static void communicators_and_largest_tag(void)
{
    MPI_Request requests[2];
    MPI_Status status;
    MPI_Comm other;
    int *largest, found;

    test_case("two communicators on one stream, and the largest tag");
    MPI_Comm_dup(q->comm, &other);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &largest, &found);
    if (test_rank == 1) {
        test_produce(q, slot(0), TEST_SMALL, 1);
        test_fill(q, slot(1), TEST_LARGE, 2);
        MPIX_Isend_enqueue(slot(0), TEST_SMALL, MPI_BYTE, 0, *largest, q->comm, &requests[0]);
        MPIX_Isend_enqueue(slot(1), TEST_LARGE, MPI_BYTE, 0, *largest, other, &requests[1]);
        MPIX_Waitall_enqueue(2, requests, MPI_STATUSES_IGNORE);
    } else if (test_rank == 0) {
        MPIX_Recv_enqueue(slot(1), TEST_LARGE, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, other,
                          &status);
        test_recv(q, TEST_ENQUEUED, slot(0), TEST_LARGE, *largest, MPI_STATUS_IGNORE);
        EXPECT(q, slot(0), TEST_SMALL, 1);
        EXPECT(q, slot(1), TEST_LARGE, 2);
        test_sync(q);
        CHECK_STATUS(&status, 1, *largest, TEST_LARGE);
    }
    test_sync(q);
    MPI_Comm_free(&other);
}

int main(void)
{
    test_init();
    CHECK(test_size >= 2 && test_size <= MAX_SENDERS + 1);
    q = test_queue_create(MPI_COMM_WORLD);
    slots = test_alloc(TEST_DEVICE, (size_t)(test_size - 1) * MESSAGES * TEST_LARGE);
    for (int late = 0; late < 2; late++) {
        run("wildcards", receive_with_wildcards, late);
        run("the last tag first", receive_last_tag_first, late);
    }
    communicators_and_largest_tag();
    test_queue_destroy(q);
    return test_finish();
}
