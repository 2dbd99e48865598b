/* An event recorded after a large enqueued allreduce means that the result is there. */
#include "../lib/harness.h"

enum {
    COUNT = 16 * MIB
};

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_queue *reader = test_queue_create(MPI_COMM_NULL);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, COUNT * sizeof(int));

    for (int in_place = 0; in_place < 2; in_place++) {
        test_case(in_place ? "in place" : "into another buffer");
        test_slow(q);
        test_fill_ints(q, in_place ? pair.in : pair.out, COUNT, in_place, test_rank + 1);
        MPIX_Allreduce_enqueue(in_place ? MPI_IN_PLACE : pair.out, pair.in, COUNT, MPI_INT, MPI_SUM,
                               q->comm);
        test_depend(reader, q);
        EXPECT_INTS(reader, pair.in, COUNT, in_place, test_size * (test_size + 1) / 2);
        test_sync(reader);
    }
    test_queue_destroy(reader);
    test_queue_destroy(q);
    return test_finish();
}
