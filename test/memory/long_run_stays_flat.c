/* Many steps with one final synchronize take steady time and steady memory.
 * Arguments: the number of steps, and the bytes that every hundredth of them exchanges. */
#include <time.h>

#include "../lib/harness.h"

enum {
    PARTS = 10,
    MEMORY_MARGIN = 96 * MIB,
    TIME_MARGIN = 10
};

static void stamp(void *seconds)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    *(double *)seconds = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void check_growth(const char *where, long bytes)
{
    if (bytes > MEMORY_MARGIN)
        test_fail(HERE, "%s memory grew by %ld MiB", where, bytes / MIB);
}

/* Comparing the quickest late part with the slowest early one leaves out a busy machine's noise. */
static void check_times(const double *stamps)
{
    double early = 0, late = stamps[PARTS] - stamps[0];

    for (int i = 0; i < 3; i++) {
        double first = stamps[i + 1] - stamps[i], last = stamps[PARTS - i] - stamps[PARTS - i - 1];
        early = first > early ? first : early;
        late = last < late ? last : late;
    }
    if (late > TIME_MARGIN * early)
        test_fail(HERE, "a tenth of the steps took %g s at first and %g s at last", early, late);
}

int main(int argc, char **argv)
{
    int steps = test_argument(argc, argv, 1, 100000);
    double stamps[PARTS + 1];
    long host = 0, device = 0;

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair small = test_pair_alloc(TEST_DEVICE, 8);
    struct test_pair large = test_pair_alloc(TEST_POOL, test_argument(argc, argv, 2, 256 * KIB));

    MPIX_Host_func_enqueue(stamp, &stamps[0], q->stream);
    for (int part = 0, step = 0; part < PARTS; part++) {
        test_case("from step %d", step);
        for (; step < steps / PARTS * (part + 1); step++) {
            if (step % 100 == 50)
                test_allreduce(q, q->comm, TEST_ENQUEUED, small, step);
            else
                test_exchange(q, q->comm, TEST_ENQUEUED, step % 100 ? small : large, step);
        }
        MPIX_Host_func_enqueue(stamp, &stamps[part + 1], q->stream);
        if (part == 0) {
            host = test_host_memory();
            device = test_device_memory();
        }
    }

    test_case("the end");
    check_growth("host", test_host_memory() - host);
    test_sync(q);
    check_growth("device", test_device_memory() - device);
    check_times(stamps);
    test_queue_destroy(q);
    return test_finish();
}
