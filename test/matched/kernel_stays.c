/* One kernel makes many rounds of an exchange, of an allreduce, and of a send that is far ahead of
 * its receiver. The argument is 1 where no progress thread may be needed for that, nor for a
 * stream. */
#include "../channel/freeze.h"
#include "rounds.h"

enum {
    MANY = 40
};

static unsigned *input, *output;
static bool is_direct;

static void expect_output(unsigned value)
{
    EXPECT_SAME(q, output, &value, sizeof value);
    test_sync(q);
}

/* The thread goes on by itself after a while, so on a busy host this takes several tries. Gives
 * the number of rounds. */
static unsigned stay(struct batch *batch)
{
    struct calls calls = calls_on(batch, ROUNDS);
    unsigned rounds = 0;

    calls.rounds = MANY;
    calls.input = input;
    calls.output = output;
    test_upload(q, output, &(unsigned){0}, sizeof *output);
    for (bool was_alone = false; !was_alone; rounds += MANY) {
        CHECK(rounds < 100 * MANY);
        test_sync(q);
        if (is_direct)
            freeze_engine();
        test_barrier();
        launch(calls);
        run_round(batch, ON_STREAM);
        CHECK_EQ(kernel_error(), 0);
        was_alone = test_all_agree(!is_direct || thaw_engine());
    }
    return rounds;
}

static void exchange(void)
{
    struct batch batch = {.count = 2};

    test_case("an exchange whose send is waited for first");
    OK(MPI_Send_init(input, 1, MPI_UNSIGNED, (test_rank + 1) % test_size, 0, q->comm,
                     batch.requests));
    OK(MPI_Recv_init(output, 1, MPI_UNSIGNED, (test_rank + test_size - 1) % test_size, 0, q->comm,
                     &batch.requests[1]));
    match(&batch, true);
    expect_output(stay(&batch));
    free_batch(&batch);
}

#ifdef MS_HAVE_PERSISTENT_COLL
static void allreduce(void)
{
    struct batch batch = {.count = 2};
    unsigned sum = 0;

    test_case("an allreduce and a barrier");
    OK(MPI_Allreduce_init(input, output, 1, MPI_UNSIGNED, MPI_SUM, q->comm, MPI_INFO_NULL,
                          batch.requests));
    OK(MPI_Barrier_init(q->comm, MPI_INFO_NULL, &batch.requests[1]));
    match(&batch, true);
    for (unsigned rounds = stay(&batch); rounds; rounds--)
        sum = (sum + 1) * (unsigned)test_size;
    expect_output(sum);
    free_batch(&batch);
}
#endif

/* The receiver checks every round, and is slow. */
static void sender_runs_ahead(void)
{
    struct batch batch = {.count = test_rank < 2};

    test_case("a sender that is ahead");
    if (test_rank == 0)
        OK(MPI_Send_init(output, 1, MPI_UNSIGNED, 1, 0, q->comm, batch.requests));
    if (test_rank == 1)
        OK(MPI_Recv_init(output, 1, MPI_UNSIGNED, 0, 0, q->comm, batch.requests));
    match(&batch, true);
    test_upload(q, output, &(unsigned){0}, sizeof *output);

    struct calls calls = calls_on(&batch, ROUNDS);
    calls.rounds = MANY;
    calls.input = calls.output = output;
    if (test_rank == 0)
        launch(calls);
    for (unsigned round = 1; round <= MANY && test_rank == 1; round++) {
        test_slow(q);
        run_round(&batch, round % 2 ? ON_STREAM : IN_KERNEL);
        EXPECT_SAME(q, output, &round, sizeof round);
    }
    free_batch(&batch);
}

int main(int argc, char **argv)
{
    rounds_init();
    is_direct = test_argument(argc, argv, 1, false) && !test_is_time_sliced(q);
    input = (unsigned *)test_alloc(TEST_DEVICE, sizeof *input);
    output = (unsigned *)test_alloc(TEST_POOL, sizeof *output);
    exchange();
#ifdef MS_HAVE_PERSISTENT_COLL
    allreduce();
#endif
    sender_runs_ahead();
    rounds_finish();
    CHECK(!is_direct || summary_count("MPI_Send_init", SUMMARY_BY_KERNELS) > 0);
    return 0;
}
