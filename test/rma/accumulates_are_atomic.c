/* No update is lost when all ranks change one counter in device memory, by accumulates or under
 * the window's lock. The argument is the number of additions that each rank makes. */
#include "../lib/window.h"

enum {
    ROUNDS = 40
};

static struct test_queue *q;
static struct test_window w;

static void reset(void)
{
    const long zero = 0;

    test_upload(q, w.base, &zero, sizeof zero);
    test_sync(q);
    test_barrier();
}

static void expect_total(long total)
{
    test_barrier();
    if (test_rank == 0)
        EXPECT_SAME(q, w.base, &total, sizeof total);
    test_sync(q);
}

/* Odd ranks enqueue, and the last has its operand on the host. */
static void accumulate(int additions)
{
    const long one = 1;
    char *operand =
        test_alloc(test_rank == test_size - 1 ? TEST_PAGEABLE : TEST_DEVICE, sizeof one);
    enum test_form form = test_rank % 2 ? TEST_ENQUEUED : TEST_LEGACY;

    test_case("%d accumulates", additions);
    test_upload(q, operand, &one, sizeof one);
    reset();
    OK(MPI_Win_lock_all(0, w.win));
    for (int i = 0; i < additions; i++)
        RMA(form, Accumulate, operand, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, w.win);
    OK(MPI_Win_unlock_all(w.win));
    expect_total((long)additions * test_size);
    test_free(operand);
}

static void fetch_and_add(void)
{
    const long one = 1;
    const long total = (long)ROUNDS * test_size;
    long tickets[ROUNDS];
    long sum = 0;
    MPI_Request request;

    test_case("MPI_Fetch_and_op");
    reset();
    OK(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win));
    for (int i = 0; i < ROUNDS; i++)
        OK(MPI_Fetch_and_op(&one, &tickets[i], MPI_LONG, 0, 0, MPI_SUM, w.win));
    OK(MPI_Win_flush_local(0, w.win));
    for (int i = 0; i < ROUNDS; i++) {
        CHECK(!i || tickets[i] > tickets[i - 1]);
        sum += tickets[i];
    }
    OK(MPI_Win_unlock(0, w.win));
    BARE(Iallreduce)(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD, &request);
    test_await_bare(&request);
    CHECK_EQ(sum, total * (total - 1) / 2);
    expect_total(total);
}

static void compare_and_swap(void)
{
    long guess = 0;

    test_case("MPI_Compare_and_swap");
    reset();
    OK(MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win));
    for (int won = 0; won < ROUNDS;) {
        long next = guess + 1;
        long seen = -1;
        OK(MPI_Compare_and_swap(&next, &guess, &seen, MPI_LONG, 0, 0, w.win));
        OK(MPI_Win_flush_local_all(w.win));
        won += seen == guess;
        guess = seen == guess ? next : seen;
    }
    OK(MPI_Win_unlock_all(w.win));
    expect_total((long)ROUNDS * test_size);
}

static void lock_exclusively(void)
{
    MPI_Request request;

    test_case("a get and a put under an exclusive lock");
    reset();
    for (int i = 0; i < ROUNDS; i++) {
        long value = -1;
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win));
        OK(MPI_Rget(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, w.win, &request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        value++;
        OK(MPI_Put(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, w.win));
        OK(MPI_Win_unlock(0, w.win));
    }
    expect_total((long)ROUNDS * test_size);
}

int main(int argc, char **argv)
{
    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    w = test_window_create(q, TEST_DEVICE, sizeof(long), MPI_INFO_NULL);
    accumulate(test_argument(argc, argv, 1, 10000));
    fetch_and_add();
    compare_and_swap();
    lock_exclusively();
    test_window_free(&w);
    test_queue_destroy(q);
    return test_finish();
}
