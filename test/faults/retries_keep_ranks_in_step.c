/* On rank 0, one allocation fails in a collective on a stream communicator, and the call is made
 * again. It and the collectives after it give their results. That is tried for each allocation in
 * each form of the call, as the communicator's first and as a later one. 2 to 4 ranks.
 *
 * Argument: the file of failing_memory_start(). */
#include <stdio.h>

#include "../lib/collective.h"
#include "failing_memory.h"

enum {
    FEW = 16,
    MANY = 6000,
    MOST_BYTES = sizeof(int[4][MANY])
};

/* The last is a persistent collective that is started and waited for on the stream. */
enum {
    STARTED_ON_STREAM = TEST_ON_STREAM + 1
};

struct trial {
    enum test_collective which;
    int form, count;
    enum test_kind kind;
    bool has_own_op;
};

static const struct trial trials[] = {
    {TEST_ALLREDUCE, .count = FEW, .kind = TEST_DEVICE},
    {TEST_ALLREDUCE, .count = MANY, .kind = TEST_DEVICE},
    {TEST_ALLREDUCE, .count = MANY, .kind = TEST_PAGEABLE, .has_own_op = true},
    {TEST_REDUCE_SCATTER_BLOCK, .count = MANY, .kind = TEST_POOL},
    {TEST_BCAST, .count = MANY, .kind = TEST_POOL},
    {TEST_ALLGATHER, .count = FEW, .kind = TEST_DEVICE}};

static struct test_queue *q;
static struct test_pair pairs[TEST_MAX_KINDS];
static MPI_Op own_op;
static int refusals;

#define RETRY(call)                                                                                \
    for (int err; (err = (call)); refusals++)                                                      \
    CHECK_CLASS(err, MPI_ERR_NO_MEM)

// NOLINTNEXTLINE(readability-non-const-parameter): it is an MPI_User_function
static void add(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

static void call(const struct trial *trial, const struct test_arguments *a)
{
    bool on_stream = trial->form == STARTED_ON_STREAM;
    enum test_call form = on_stream ? TEST_PERSISTENT : (enum test_call)trial->form;
    MPI_Request request = MPI_REQUEST_NULL;

    RETRY(test_collective_call(trial->which, form, false, a, &request));
    if (form == TEST_PERSISTENT)
        RETRY((on_stream ? MPIX_Start_enqueue : MPI_Start)(&request));
    RETRY((on_stream ? MPIX_Wait_enqueue : MPI_Wait)(&request, MPI_STATUS_IGNORE));
    RETRY(MPIX_Stream_synchronize(q->stream));
    if (form == TEST_PERSISTENT)
        OK(MPI_Request_free(&request));
}

/* The allreduces are in place, so one that was done twice would show. True if a place failed. */
static bool run(const struct trial *trial, MPI_Comm comm, int failures)
{
    static int seed;
    const struct test_pair pair = pairs[trial->kind];
    const size_t bytes = trial->count * sizeof(int);
    struct test_arguments a = {
        .send = {trial->which == TEST_ALLREDUCE ? MPI_IN_PLACE : pair.out, trial->count, MPI_INT},
        .recv = {pair.in, trial->count, MPI_INT},
        .op = trial->has_own_op ? own_op : MPI_SUM,
        .comm = comm};

    test_fill_ints(q, pair.in, trial->count, ++seed, test_rank + 1);
    for (int rank = 0; rank < test_size; rank++)
        test_fill_ints(q, pair.out + rank * bytes, trial->count, seed, test_rank + 1);
    test_sync(q);

    failing_memory_allow(failures);
    call(trial, &a);
    bool has_failed = failing_memory_allow(0) < failures;

    for (int rank = 0; rank < (trial->which == TEST_ALLGATHER ? test_size : 1); rank++)
        EXPECT_INTS(q, pair.in + rank * bytes, trial->count, seed,
                    trial->which >= TEST_REDUCE ? test_size * (test_size + 1) / 2 : rank + 1);
    test_sync(q);
    return has_failed;
}

static bool fail_once(const struct trial *trial, bool is_first)
{
    MPI_Request request;
    MPI_Comm comm;

    OK(MPI_Comm_dup(q->comm, &comm));
    if (!is_first)
        run(trial, comm, 0);
    int has_failed = run(trial, comm, test_rank == 0);
    run(trial, comm, 0);
    run(&(struct trial){TEST_ALLREDUCE, TEST_ON_STREAM, FEW, TEST_DEVICE, false}, comm, 0);
    run(&(struct trial){TEST_BCAST, TEST_BLOCKING, FEW, TEST_PAGEABLE, false}, comm, 0);
    OK(MPI_Comm_free(&comm));

    BARE(Ibcast)(&has_failed, 1, MPI_INT, 0, MPI_COMM_WORLD, &request);
    test_await_bare(&request);
    return has_failed;
}

static void fail_each(struct trial trial, int number)
{
    for (trial.form = TEST_BLOCKING; trial.form <= STARTED_ON_STREAM; trial.form++) {
#ifndef MS_HAVE_PERSISTENT_COLL
        if (trial.form == TEST_PERSISTENT || trial.form == STARTED_ON_STREAM)
            continue;
#endif
        for (int is_first = 0; is_first < 2; is_first++) {
            int before = refusals, failure = 0;

            failing_memory_rewind();
            do
                test_case("trial %d, form %d, %s, failure %d", number, trial.form,
                          is_first ? "first" : "later", failure++);
            while (fail_once(&trial, is_first));
            CHECK(test_rank || refusals > before);
        }
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    test_init();
    CHECK(test_size <= 4);
    q = test_queue_create(MPI_COMM_WORLD);
    test_return_errors(q->comm);
    OK(MPI_Op_create(add, 1, &own_op));
    for (int kind = 0; kind < test_kinds; kind++)
        pairs[kind] = test_pair_alloc(kind, MOST_BYTES);

    failing_memory_allow(0);
    if (test_rank == 0)
        failing_memory_start(argv[1]);
    for (int i = 0; i < COUNT_OF(trials); i++)
        fail_each(trials[i], i);

    for (int kind = 0; kind < test_kinds; kind++)
        test_pair_free(pairs[kind]);
    OK(MPI_Op_free(&own_op));
    test_queue_destroy(q);
    test_finish();
    CHECK_EQ(failing_memory_leaks(), 0);
    if (test_rank == 0)
        printf("%d calls were refused\n", refusals);
    return 0;
}
