/* A persistent request moves the buffer's current data at each start, whether the host or the
 * stream starts and completes it. 2 ranks. */
#include "../lib/harness.h"

enum {
    ROUNDS = 8
};

static struct test_queue *q;
static int seed;

/* The rounds go through both ways to start and to complete, and in the later ones the ranks
 * differ. */
static bool stream_starts(int round)
{
    return !q->plain && (round + test_rank * (round / 4)) % 2 == 0;
}

static bool stream_completes(int round)
{
    return !q->plain && round / 2 % 2 == 0 && stream_starts(round);
}

static void cycle(int round, int count, MPI_Request *requests, MPI_Status *statuses)
{
    bool together = round % 3 == 0;

    if (together)
        OK((stream_starts(round) ? MPIX_Startall_enqueue : MPI_Startall)(count, requests));
    for (int i = 0; i < count && !together; i++)
        OK((stream_starts(round) ? MPIX_Start_enqueue : MPI_Start)(&requests[i]));
    if (stream_completes(round))
        OK(MPIX_Waitall_enqueue(count, requests, statuses));
    else
        OK(MPI_Waitall(count, requests, statuses));
    for (int i = 0; i < count; i++)
        CHECK(requests[i] != MPI_REQUEST_NULL);
}

static void free_requests(int count, MPI_Request *requests)
{
    for (int i = 0; i < count; i++) {
        OK(MPI_Request_free(&requests[i]));
        CHECK(requests[i] == MPI_REQUEST_NULL);
    }
}

static void init_exchange(struct test_pair pair, bool synchronous, MPI_Request *requests)
{
    MPI_Datatype type;

    MPI_Type_contiguous(pair.bytes, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    MPI_Recv_init(pair.in, 1, type, MPI_ANY_SOURCE, 3, q->comm, &requests[0]);
    (synchronous ? MPI_Ssend_init : MPI_Send_init)(pair.out, 1, type, test_peer, 3, q->comm,
                                                   &requests[1]);
    MPI_Type_free(&type);
}

static void point_to_point(struct test_pair pair, bool synchronous)
{
    MPI_Request requests[2];
    MPI_Status statuses[2];

    init_exchange(pair, synchronous, requests);
    for (int round = 0; round < ROUNDS; round++) {
        seed += 2;
        statuses[0].MPI_TAG = 0;
        test_produce(q, pair.out, pair.bytes, seed + test_rank);
        cycle(round, 2, requests, statuses);
        EXPECT(q, pair.in, pair.bytes, seed + test_peer);
        test_sync(q);
        CHECK_STATUS(&statuses[0], test_peer, 3, pair.bytes);
    }
    MPI_Wait(&requests[0], &statuses[0]);
    CHECK_STATUS(&statuses[0], MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    free_requests(2, requests);
}

/* The host enqueues every round, and frees the requests, while the stream is at the first. */
static void far_ahead(struct test_pair pair)
{
    MPI_Request requests[2];

    init_exchange(pair, false, requests);
    test_hold(q);
    for (int round = 0; round < 2 * ROUNDS; round++) {
        seed += 2;
        test_fill(q, pair.out, pair.bytes, seed + test_rank);
        MPIX_Startall_enqueue(2, requests);
        MPIX_Wait_enqueue(&requests[1], MPI_STATUS_IGNORE);
        MPIX_Wait_enqueue(&requests[0], MPI_STATUS_IGNORE);
        EXPECT(q, pair.in, pair.bytes, seed + test_peer);
    }
    free_requests(2, requests);
    test_release();
    test_sync(q);
}

static void collectives(struct test_pair pair, struct test_pair spare)
{
#ifdef MS_HAVE_PERSISTENT_COLL
    int count = pair.bytes / (int)sizeof(int);
    MPI_Request requests[3];

    MPI_Allreduce_init(pair.out, pair.in, count, MPI_INT, MPI_SUM, q->comm, MPI_INFO_NULL,
                       &requests[0]);
    MPI_Bcast_init(spare.in, spare.bytes, MPI_BYTE, 1, q->comm, MPI_INFO_NULL, &requests[1]);
    MPI_Barrier_init(q->comm, MPI_INFO_NULL, &requests[2]);
    for (int round = 0; round < ROUNDS; round++) {
        seed += 2;
        test_produce(q, spare.in, spare.bytes, seed + test_rank);
        test_fill_ints(q, pair.out, count, seed, test_rank + 1);
        cycle(round, 3, requests, MPI_STATUSES_IGNORE);
        EXPECT_INTS(q, pair.in, count, seed, 3);
        EXPECT(q, spare.in, spare.bytes, seed + 1);
    }
    test_sync(q);
    free_requests(3, requests);
#else
    (void)pair, (void)spare;
#endif
}

static void cases(struct test_queue *queue)
{
    q = queue;
    for (int kind = 0; kind <= TEST_PAGEABLE; kind++) {
        for (int i = 0; i < COUNT_OF(test_lengths); i++) {
            struct test_pair pair = test_pair_alloc(kind, test_lengths[i]);
            struct test_pair spare = test_pair_alloc(kind, test_lengths[i]);
            const char *memory = test_kind_names[kind];

            test_case("MPI_Send_init, %d bytes of %s memory", pair.bytes, memory);
            point_to_point(pair, false);
            test_case("MPI_Ssend_init, %d bytes of %s memory", pair.bytes, memory);
            point_to_point(pair, true);
            test_case("collectives, %d bytes of %s memory", pair.bytes, memory);
            collectives(pair, spare);
            test_case("the host far ahead, %d bytes of %s memory", pair.bytes, memory);
            if (!q->plain)
                far_ahead(pair);
            test_pair_free(spare);
            test_pair_free(pair);
        }
    }
}

int main(void)
{
    test_init();
    test_on_both_comms(cases);
    return test_finish();
}
