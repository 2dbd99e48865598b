/* Matched messages of random lengths, at any address and in any memory, arrive whole however each
 * side starts them and whichever rank is late. The argument is the number of matches. */
#include "rounds.h"

enum {
    LONGEST = 300 * KIB, /* which no longer goes in cells */
    ROOM = LONGEST + 64,
    ROUNDS_OF_MATCH = 7
};

static uint64_t common, own; /* random sequences */
static char *memory[3][2];   /* by kind: out and in */

static int draw_length(void)
{
    static const int most[] = {1, 40, 5000, 5000, 70000, LONGEST};

    return test_random(&common, most[test_random(&common, COUNT_OF(most))]);
}

/* The receive is longer than the message, and may have wildcards. */
static void try_a_match(int number)
{
    const int bytes = draw_length();
    const int distance = test_random(&common, test_size);
    const int source = (test_rank + test_size - distance) % test_size;
    const bool is_synchronous = !test_random(&common, 4);
    const bool has_host_memory = !test_random(&common, 4);
    char *out = memory[test_random(&own, 2 + has_host_memory)][0] + 4L * test_random(&own, 3);
    char *in = memory[test_random(&own, 2 + has_host_memory)][1] + test_random(&own, 3);
    struct batch batch = {.count = 2};

    OK((is_synchronous ? MPI_Ssend_init : MPI_Send_init)(
        out, bytes, MPI_BYTE, (test_rank + distance) % test_size, number, q->comm, batch.requests));
    OK(MPI_Recv_init(in, bytes + 8, MPI_BYTE, test_random(&own, 2) ? source : MPI_ANY_SOURCE,
                     test_random(&own, 2) ? number : MPI_ANY_TAG, q->comm, &batch.requests[1]));
    test_barrier(); /* or a wildcard could take the next send */
    match(&batch, true);

    for (int round = 0; round < ROUNDS_OF_MATCH; round++) {
        const enum way way = (enum way)test_random(&own, WAYS);
        const int seed = 100 * (number * ROUNDS_OF_MATCH + round);

        test_case("match %d, of %d bytes, round %d, way %d", number, bytes, round, way);
        test_fill(q, in, (size_t)bytes + 8, 1);
        (test_random(&own, 4) ? test_fill : test_produce)(q, out, bytes, seed + test_rank);
        run_round(&batch, way);
        EXPECT(q, in, bytes, seed + source);
        EXPECT_RANGE(q, in, bytes, (size_t)bytes + 8, 1);
        if (way == IN_KERNEL || test_random(&own, 2))
            continue;
        test_sync(q);
        CHECK_STATUS(&batch.statuses[1], source, number, bytes);
    }
    free_batch(&batch);
}

/* A wildcard's match is for life, so the send does not meet another receive, nor the reverse. */
static void others_pass_by(void)
{
    const int next = (test_rank + 1) % test_size;
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);
    struct batch batch = {.count = 2};

    test_case("messages with the same tag");
    OK(MPI_Send_init(memory[0][0], TEST_SMALL, MPI_BYTE, next, 7, q->comm, batch.requests));
    OK(MPI_Recv_init(memory[0][1], TEST_SMALL, MPI_BYTE, MPI_ANY_SOURCE, 7, q->comm,
                     &batch.requests[1]));
    test_barrier();
    match(&batch, false);
    test_fill(q, memory[0][0], TEST_SMALL, 1);
    start_round(&batch, ON_STREAM);
    test_exchange(q, q->comm, TEST_ENQUEUED, pair, 7);
    end_round(&batch, ON_STREAM);
    EXPECT(q, memory[0][1], TEST_SMALL, 1);
    free_batch(&batch);
    test_pair_free(pair);
}

/* One side has gaps, and the other is a kernel's. A third request has no peer. */
static void gaps_meet_a_kernel(void)
{
    struct batch batch = {.count = 2};
    MPI_Datatype spaced;

    test_case("a send with gaps");
    OK(MPI_Type_vector(2, 8, 16, MPI_BYTE, &spaced));
    OK(MPI_Type_commit(&spaced));
    OK(MPI_Recv_init(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, q->comm, batch.requests));
    if (test_rank == 1)
        OK(MPI_Recv_init(memory[0][1], 16, MPI_BYTE, 0, 0, q->comm, &batch.requests[1]));
    else
        OK(MPI_Send_init(memory[0][0], 1, spaced, test_rank ? MPI_PROC_NULL : 1, 0, q->comm,
                         &batch.requests[1]));
    OK(MPI_Type_free(&spaced));
    match(&batch, test_rank == 1);
    test_fill(q, memory[0][0], 8, 2);
    test_fill(q, memory[0][0] + 16, 8, 3);
    run_round(&batch, test_rank == 1 ? IN_KERNEL : ON_STREAM);
    for (long i = 0; i < 2 && test_rank == 1; i++)
        EXPECT(q, memory[0][1] + 8 * i, 8, 2 + (int)i);
    test_sync(q);
    if (test_rank != 1)
        CHECK_STATUS(batch.statuses, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    free_batch(&batch);
}

int main(int argc, char **argv)
{
    rounds_init();
    common = test_seed(0);
    own = test_seed(1 + test_rank);
    for (int kind = 0; kind < COUNT_OF(memory); kind++)
        for (int i = 0; i < 2; i++)
            memory[kind][i] = test_alloc((enum test_kind)kind, ROOM);

    for (int number = 0; number < test_argument(argc, argv, 1, 30); number++)
        try_a_match(number);
    others_pass_by();
    gaps_meet_a_kernel();
    rounds_finish();
    return 0;
}
