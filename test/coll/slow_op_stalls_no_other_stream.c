/* While a user-defined op computes for one stream, messages and collectives of another go on. */
#include <stdatomic.h>
#include <unistd.h>

#include "../lib/harness.h"

enum {
    PATIENCE_MS = 10000
};

static atomic_bool computing, others_done;

/* Does not return before the other stream is through. */
static void slow_add(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)type;
    computing = true;
    for (int waited = 0; !others_done; waited++) {
        if (waited == PATIENCE_MS)
            test_fail(HERE, "the other stream waits for this op to return");
        usleep(1000);
    }
    for (int i = 0; i < *count; i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

int main(void)
{
    MPI_Op op;

    test_init();
    struct test_queue *slow = test_queue_create(MPI_COMM_WORLD);
    struct test_queue *other = test_queue_create(MPI_COMM_WORLD);
    struct test_pair reduced = test_pair_alloc(TEST_DEVICE, TEST_LARGE);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_LARGE);
    OK(MPI_Op_create(slow_add, 0, &op));

    /* The first use of a route may allocate, which on a GPU waits for every stream. */
    test_exchange(other, other->comm, TEST_ENQUEUED, pair, 0);
    test_allreduce(other, other->comm, TEST_ENQUEUED, pair, 0);
    test_sync(other);

    for (int i = 0; i < COUNT_OF(test_lengths); i++) {
        int count = test_lengths[i] / (int)sizeof(int);

        test_case("an op on %d ints", count);
        computing = others_done = false;
        test_fill_ints(slow, reduced.out, count, i, test_rank + 1);
        OK(MPIX_Allreduce_enqueue(reduced.out, reduced.in, count, MPI_INT, op, slow->comm));
        while (!computing)
            usleep(1000);

        test_exchange(other, other->comm, TEST_ENQUEUED, pair, i + 1);
        test_allreduce(other, other->comm, TEST_ENQUEUED, pair, i + 1);
        test_sync(other);
        others_done = true;
        EXPECT_INTS(slow, reduced.in, count, i, test_size * (test_size + 1) / 2);
        test_sync(slow);
    }

    OK(MPI_Op_free(&op));
    test_pair_free(pair);
    test_pair_free(reduced);
    test_queue_destroy(other);
    test_queue_destroy(slow);
    return test_finish();
}
