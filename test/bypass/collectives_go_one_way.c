/* On a plain communicator, all ranks send a collective the same way, whatever memory each has and
 * however far some run ahead. The argument is the number of rounds. */
#include "../lib/summary.h"

enum {
    AT_ONCE = 6,
    MOST_INTS = 30000,
    REPEATS = 40
};

static uint64_t shared;
static struct test_queue *q;
static char *buffers[AT_ONCE][TEST_MAX_KINDS];

struct collective {
    char *at;
    int count, root, seed; /* an allreduce has no root */
};

static enum test_kind draw_kind(void)
{
    enum test_kind kind = test_random(&shared, 2) ? TEST_DEVICE : TEST_PAGEABLE;

    if (test_random(&shared, 3))
        return kind;
    for (int rank = 0; rank < test_size; rank++) {
        enum test_kind drawn = test_random(&shared, test_kinds);
        kind = rank == test_rank ? drawn : kind;
    }
    return kind;
}

static struct collective start(int slot, int seed, MPI_Comm comm, MPI_Request *request)
{
    struct collective c = {.at = buffers[slot][draw_kind()], .seed = seed};
    bool blocks = test_random(&shared, 2);

    c.count = test_random(&shared, 2) ? 3 : MOST_INTS;
    c.root = test_random(&shared, test_size + 1) - 1;
    test_fill_ints(q, c.at, c.count, seed, test_rank + 1);
    *request = MPI_REQUEST_NULL;
    if (c.root >= 0)
        OK(blocks ? MPI_Bcast(c.at, c.count, MPI_INT, c.root, comm)
                  : MPI_Ibcast(c.at, c.count, MPI_INT, c.root, comm, request));
    else
        OK(blocks ? MPI_Allreduce(MPI_IN_PLACE, c.at, c.count, MPI_INT, MPI_SUM, comm)
                  : MPI_Iallreduce(MPI_IN_PLACE, c.at, c.count, MPI_INT, MPI_SUM, comm, request));
    return c;
}

static void run_round(int round, MPI_Comm comm)
{
    struct collective started[AT_ONCE];
    MPI_Request requests[AT_ONCE];

    for (int i = 0; i < AT_ONCE; i++)
        started[i] = start(i, round + i, comm, &requests[i]);
    /* One rank waits first, while the others are in a call of the MPI's. */
    if (test_random(&shared, test_size) == test_rank)
        OK(MPI_Waitall(AT_ONCE, requests, MPI_STATUSES_IGNORE));
    if (!test_random(&shared, 4))
        test_barrier();
    OK(MPI_Waitall(AT_ONCE, requests, MPI_STATUSES_IGNORE));

    for (const struct collective *c = started; c < started + AT_ONCE; c++)
        EXPECT_INTS(q, c->at, c->count, c->seed,
                    c->root >= 0 ? c->root + 1 : test_size * (test_size + 1) / 2);
    test_sync(q);
}

/* The two halves of a split have a parent and a place in its order in common. */
static void halves_go_their_own_ways(void)
{
    MPI_Comm half;
    int size;

    test_case("the halves of a split");
    OK(MPI_Comm_split(MPI_COMM_WORLD, test_rank / 2, 0, &half));
    OK(MPI_Comm_size(half, &size));
    for (int i = 0; i < REPEATS; i++) {
        char *at = buffers[0][(i + test_rank / 2) % 3 ? TEST_DEVICE : TEST_PAGEABLE];
        test_fill_ints(q, at, 3, i, 1);
        OK(MPI_Allreduce(MPI_IN_PLACE, at, 3, MPI_INT, MPI_SUM, half));
        EXPECT_INTS(q, at, 3, i, size);
        test_sync(q);
    }
    OK(MPI_Comm_free(&half));
}

static void refused_calls_do_not_count(void)
{
    MPI_Comm comm;

    test_case("refused calls on one rank");
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    test_return_errors(comm);
    for (int i = 0; i < REPEATS; i++) {
        char *at = buffers[0][i % 2 ? TEST_DEVICE : TEST_PAGEABLE];
        if (!test_rank && i < 2)
            CHECK_CLASS(MPI_Bcast(at, 3, MPI_INT, test_size, comm), MPI_ERR_ROOT);
        test_fill_ints(q, at, 3, i, 1);
        OK(MPI_Allreduce(MPI_IN_PLACE, at, 3, MPI_INT, MPI_SUM, comm));
        EXPECT_INTS(q, at, 3, i, test_size);
        test_sync(q);
    }
    OK(MPI_Comm_free(&comm));
}

/* The root gets to the broadcast only once its peer, which is already in it, has let the MPI match
 * a message. */
static void mpi_progresses_meanwhile(void)
{
    char *at = buffers[0][TEST_DEVICE];

    test_case("a synchronous send to a rank in a broadcast");
    for (int i = 0; i < 3; i++) {
        MPI_Request request = MPI_REQUEST_NULL;
        int value = test_rank ? -1 : i;

        test_fill_ints(q, at, 3, i, test_rank + 1);
        if (test_rank == 1)
            OK(MPI_Irecv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request));
        if (test_rank == 0) {
            test_linger();
            OK(MPI_Ssend(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD));
        }
        OK(MPI_Bcast(at, 3, MPI_INT, 0, MPI_COMM_WORLD));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        CHECK(test_rank > 1 || value == i);
        EXPECT_INTS(q, at, 3, i, 1);
        test_sync(q);
    }
}

int main(int argc, char **argv)
{
    MPI_Comm comm;

    summary_init(MPI_THREAD_SINGLE);
    shared = test_seed(0);
    q = test_queue_create_plain();
    for (int i = 0; i < AT_ONCE; i++)
        for (int kind = 0; kind < test_kinds; kind++)
            buffers[i][kind] = test_alloc(kind, MOST_INTS * sizeof(int));

    for (int round = 0, rounds = test_argument(argc, argv, 1, 300); round < rounds; round += 10) {
        OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
        for (int i = round; i < round + 10; i++) {
            test_case("round %d", i);
            run_round(i, test_random(&shared, 2) ? comm : MPI_COMM_WORLD);
        }
        OK(MPI_Comm_free(&comm));
    }
    halves_go_their_own_ways();
    refused_calls_do_not_count();
    mpi_progresses_meanwhile();
    test_queue_destroy(q);
    summary_finish();
    CHECK(summary_bypassed("MPI_Allreduce") > 0 && summary_bypassed("MPI_Iallreduce") > 0);
    CHECK(summary_bypassed("MPI_Bcast") > 0 && summary_bypassed("MPI_Ibcast") > 0);
    return 0;
}
