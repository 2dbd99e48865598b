/* Reductions between nodes take no fresh pages once they have run, also when the host has enqueued
 * them all before the first begins. Such pages cost more than the reduction. 2 ranks. */
#include <sys/resource.h>

#include "../lib/harness.h"

enum {
    STEPS = 8,
    PAGE_BYTES = 4096,
    STRAY_FAULTS = 512 /* of the MPI's queues, and of threads that start */
};

static long count_page_faults(void)
{
    struct rusage usage;

    CHECK(!getrusage(RUSAGE_SELF, &usage));
    return usage.ru_minflt;
}

static void enqueue_steps(struct test_queue *q, struct test_pair pair, int steps)
{
    test_hold(q);
    for (int step = 0; step < steps; step++)
        OK(MPIX_Allreduce_enqueue(pair.out, pair.in, pair.bytes / (int)sizeof(int), MPI_INT,
                                  MPI_SUM, q->comm));
    test_release();
    test_sync(q);
}

/* A rank receives half of the bytes to reduce them. An eighth of those pages may be fresh. */
static void reduce(struct test_queue *q, enum test_kind kind, int bytes)
{
    struct test_pair pair = test_pair_alloc(kind, bytes);

    test_case("%d bytes of %s memory", bytes, test_kind_names[kind]);
    test_allreduce(q, q->comm, TEST_ENQUEUED, pair, 1);
    enqueue_steps(q, pair, STEPS);

    const long before = count_page_faults();
    enqueue_steps(q, pair, STEPS);
    const long faults = count_page_faults() - before;
    if (faults > STRAY_FAULTS + STEPS * (bytes / 2 / PAGE_BYTES) / 8)
        test_fail(HERE, "%d steps had %ld page faults", STEPS, faults);
    test_allreduce(q, q->comm, TEST_ENQUEUED, pair, 2);
    test_sync(q);
    test_pair_free(pair);
}

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);

    for (int bytes = MIB; bytes <= 64 * MIB; bytes *= 4) {
        reduce(q, TEST_DEVICE, bytes);
        reduce(q, TEST_PAGEABLE, bytes);
    }
    test_queue_destroy(q);
    return test_finish();
}
