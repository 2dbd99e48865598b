/* A partition of device memory is read when it is marked ready, at each start, and is there when it
 * is said to have arrived. 2 ranks. */
#include <sched.h>

#include "../lib/harness.h"

#ifdef MS_HAVE_PARTITIONED

enum {
    PARTITIONS = 4,
    ROUNDS = 3
};

static void send_rounds(struct test_queue *q, char *buffer, long share, MPI_Request *request)
{
    MPI_Psend_init(buffer, PARTITIONS, share, MPI_BYTE, 1, 6, q->comm, MPI_INFO_NULL, request);
    for (int round = 0; round < ROUNDS; round++) {
        int seed = round * PARTITIONS, first[] = {0}, done;

        MPI_Start(request);
        test_produce(q, buffer + 3 * share, share, seed + 3);
        MPI_Pready(3, *request);
        MPI_Test(request, &done, MPI_STATUS_IGNORE);
        CHECK(!done);
        test_produce(q, buffer + share, share, seed + 1);
        test_fill(q, buffer + 2 * share, share, seed + 2);
        MPI_Pready_range(1, 2, *request);
        test_produce(q, buffer, share, seed);
        MPI_Pready_list(1, first, *request);
        MPI_Wait(request, MPI_STATUS_IGNORE);
    }
}

/* The receiver cuts the message into half as many partitions. */
static void receive_rounds(struct test_queue *q, char *buffer, long share, MPI_Request *request)
{
    MPI_Precv_init(buffer, PARTITIONS / 2, 2 * share, MPI_BYTE, 0, 6, q->comm, MPI_INFO_NULL,
                   request);
    for (int round = 0; round < ROUNDS; round++) {
        int seed = round * PARTITIONS;

        test_produce(q, buffer, PARTITIONS * share, 99);
        MPI_Start(request);
        if (round == 1) {
            for (int arrived = 0; !arrived; sched_yield())
                MPI_Parrived(*request, 1, &arrived);
            EXPECT(q, buffer + 3 * share, share, seed + 3);
            test_sync(q);
        }
        MPI_Wait(request, MPI_STATUS_IGNORE);
        for (int i = 0; i < PARTITIONS; i++)
            EXPECT(q, buffer + i * share, share, seed + i);
    }
}

static void cases(struct test_queue *q)
{
    for (int i = 0; i < 2 * COUNT_OF(test_lengths); i++) {
        long share = test_lengths[i / 2];
        enum test_kind kind = i % 2 ? TEST_PAGEABLE : TEST_DEVICE;
        char *buffer = test_alloc(kind, PARTITIONS * share);
        MPI_Request request;

        test_case("partitions of %ld bytes in %s memory", share, test_kind_names[kind]);
        (test_rank == 0 ? send_rounds : receive_rounds)(q, buffer, share, &request);
        MPI_Request_free(&request);
        test_sync(q);
        test_free(buffer);
    }
}

#endif

int main(void)
{
    test_init();
#ifdef MS_HAVE_PARTITIONED
    test_on_both_comms(cases);
#else
    test_skip("the MPI has no partitioned communication");
#endif
    return test_finish();
}
