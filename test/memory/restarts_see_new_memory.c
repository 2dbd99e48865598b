/* Between two starts of a persistent request, its buffer may be allocated anew at the same address.
 */
#include "../lib/harness.h"

static void renew(struct test_queue *q, struct test_pair pair)
{
    test_sync(q);
    test_barrier();
    test_free(pair.out);
    for (int tries = 0; test_alloc(TEST_DEVICE, 2 * (size_t)pair.bytes) != pair.out; tries++)
        CHECK(tries < 16); /* an earlier gap may fit too */
    test_barrier();
}

/* Right after another that stays, so that the gap which it leaves begins where it did. */
static char *alloc_hemmed_in(void)
{
    char *before = NULL, *memory = test_alloc(TEST_DEVICE, 8 * MIB);

    for (int tries = 0; tries < 8 && (uintptr_t)memory - (uintptr_t)before > 8 * MIB + 64 * KIB;
         tries++) {
        before = memory;
        memory = test_alloc(TEST_DEVICE, 8 * MIB);
    }
    return memory;
}

static void cases(struct test_queue *q)
{
    char *memory = alloc_hemmed_in();
    struct test_pair pair = {memory, memory + 4 * MIB, 4 * MIB};
    MPI_Request requests[2];

    OK(MPI_Recv_init(pair.in, pair.bytes, MPI_BYTE, test_peer, 0, q->comm, &requests[0]));
    OK(MPI_Send_init(pair.out, pair.bytes, MPI_BYTE, test_peer, 0, q->comm, &requests[1]));
    for (int round = 1; round <= 6; round++) {
        test_case("messages, round %d", round);
        test_fill(q, pair.out, pair.bytes, 2 * round + test_rank);
        OK(MPI_Startall(2, requests));
        OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
        EXPECT(q, pair.in, pair.bytes, 2 * round + test_peer);
        if (round % 3 == 0)
            renew(q, pair);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);

#ifdef MS_HAVE_PERSISTENT_COLL
    int count = pair.bytes / (int)sizeof(int);
    OK(MPI_Allreduce_init(pair.out, pair.in, count, MPI_INT, MPI_SUM, q->comm, MPI_INFO_NULL,
                          requests));
    for (int round = 1; round <= 4; round++) {
        test_case("an allreduce, round %d", round);
        test_fill_ints(q, pair.out, count, round, test_rank + 1);
        OK(MPI_Start(requests));
        OK(MPI_Wait(requests, MPI_STATUS_IGNORE));
        EXPECT_INTS(q, pair.in, count, round, 3);
        if (round % 2 == 0)
            renew(q, pair);
    }
    MPI_Request_free(requests);
#endif
}

int main(void)
{
    test_init();
    test_on_both_comms(cases);
    return test_finish();
}
