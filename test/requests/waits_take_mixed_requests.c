/* Every Wait and Test form completes enqueued requests, legacy ones and the MPI's own in one
 * array. 2 ranks. */
#include <sched.h>

#include "../lib/harness.h"

/* Request 2 * i receives in lane i, request 2 * i + 1 sends in it, and the last is null. */
enum {
    ENQUEUED_SMALL,
    ENQUEUED_LARGE,
    LEGACY,
    PLAIN_DEVICE,
    PLAIN_HOST,
    LANES
};
enum {
    REQUESTS = 2 * LANES + 1
};

static struct test_queue *q, *reader;
static struct test_pair pairs[LANES];
static MPI_Request requests[REQUESTS];
static bool reported[REQUESTS];
static int seed;

static void start_lane(int lane)
{
    struct test_pair pair = pairs[lane];
    MPI_Comm comm = lane >= PLAIN_DEVICE ? MPI_COMM_WORLD : q->comm;
    MPI_Request *recv = &requests[2L * lane], *send = recv + 1;

    test_produce(q, pair.out, pair.bytes, seed + 2 * lane + test_rank);
    if (lane < LEGACY) {
        MPIX_Irecv_enqueue(pair.in, pair.bytes, MPI_BYTE, test_peer, lane, comm, recv);
        MPIX_Isend_enqueue(pair.out, pair.bytes, MPI_BYTE, test_peer, lane, comm, send);
    } else {
        test_sync(q);
        MPI_Irecv(pair.in, pair.bytes, MPI_BYTE, test_peer, lane, comm, recv);
        MPI_Isend(pair.out, pair.bytes, MPI_BYTE, test_peer, lane, comm, send);
    }
}

/* The data must be there for any stream as soon as the call has reported the request. */
static void completed(int index, const MPI_Status *status)
{
    int lane = index / 2;

    CHECK(index >= 0 && index < REQUESTS && !reported[index]);
    reported[index] = true;
    if (lane == LANES) {
        CHECK_STATUS(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    } else if (index % 2 == 0) {
        CHECK_STATUS(status, test_peer, lane, pairs[lane].bytes);
        EXPECT(reader, pairs[lane].in, pairs[lane].bytes, seed + 2 * lane + test_peer);
    }
}

static void one_by_one(bool wait)
{
    for (int i = 0; i < REQUESTS; i++) {
        MPI_Status status;

        if (wait)
            MPI_Wait(&requests[i], &status);
        for (int done = wait; !done; sched_yield())
            MPI_Test(&requests[i], &done, &status);
        completed(i, &status);
    }
}

static void all(bool wait)
{
    MPI_Status statuses[REQUESTS];

    if (wait)
        MPI_Waitall(REQUESTS, requests, statuses);
    for (int done = wait; !done; sched_yield()) {
        /* A Testall that says no must leave every request as it was. */
        for (int i = 0; i < REQUESTS - 1; i++)
            CHECK(requests[i] != MPI_REQUEST_NULL);
        MPI_Testall(REQUESTS, requests, &done, statuses);
    }
    for (int i = 0; i < REQUESTS; i++)
        completed(i, &statuses[i]);
}

static void any(bool wait)
{
    for (;; sched_yield()) {
        MPI_Status status;
        int index, done = 1;

        if (wait)
            MPI_Waitany(REQUESTS, requests, &index, &status);
        else
            MPI_Testany(REQUESTS, requests, &index, &done, &status);
        if (done && index == MPI_UNDEFINED)
            return;
        if (done)
            completed(index, &status);
    }
}

static void some(bool wait)
{
    for (;; sched_yield()) {
        MPI_Status statuses[REQUESTS];
        int indices[REQUESTS], count;

        (wait ? MPI_Waitsome : MPI_Testsome)(REQUESTS, requests, &count, indices, statuses);
        if (count == MPI_UNDEFINED)
            return;
        CHECK(count > 0 || !wait);
        for (int i = 0; i < count; i++)
            completed(indices[i], &statuses[i]);
    }
}

static void get_status_first(bool wait)
{
    MPI_Status status;
    int done;

    for (int i = 0; i < REQUESTS - 1; i++) {
        for (done = 0; !done; sched_yield())
            MPI_Request_get_status(requests[i], &done, &status);
        completed(i, &status);
    }
    if (wait)
        MPI_Waitall(REQUESTS, requests, MPI_STATUSES_IGNORE);
    else
        MPI_Testall(REQUESTS, requests, &done, MPI_STATUSES_IGNORE);
}

static void run(const char *name, void (*complete)(bool wait), bool wait)
{
    test_case("%s", name);
    seed += 2 * LANES;
    for (int i = 0; i < REQUESTS; i++) {
        requests[i] = MPI_REQUEST_NULL;
        reported[i] = false;
    }
    for (int lane = LANES - 1; lane >= 0; lane--)
        start_lane(lane);
    complete(wait);
    for (int i = 0; i < REQUESTS - 1; i++)
        CHECK(reported[i] && requests[i] == MPI_REQUEST_NULL);
    test_sync(reader);
    test_sync(q);
}

int main(void)
{
    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    reader = test_queue_create(MPI_COMM_NULL);
    for (int lane = 0; lane < LANES; lane++)
        pairs[lane] = test_pair_alloc(lane == PLAIN_HOST ? TEST_PAGEABLE : TEST_DEVICE,
                                      lane == ENQUEUED_SMALL ? TEST_SMALL : TEST_LARGE);
    run("MPI_Wait", one_by_one, true);
    run("MPI_Test", one_by_one, false);
    run("MPI_Waitall", all, true);
    run("MPI_Testall", all, false);
    run("MPI_Waitany", any, true);
    run("MPI_Testany", any, false);
    run("MPI_Waitsome", some, true);
    run("MPI_Testsome", some, false);
    run("MPI_Request_get_status, then MPI_Waitall", get_status_first, true);
    run("MPI_Request_get_status, then MPI_Testall", get_status_first, false);
    test_queue_destroy(reader);
    test_queue_destroy(q);
    return test_finish();
}
