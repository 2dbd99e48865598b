/* The MPI serves accesses to its own windows only while it is polled, so a rank that has one must
 * not nap in a blocking call. Without one it naps again. 2 ranks. */
#include <sys/resource.h>
#include <time.h>

#include "lib/harness.h"

static long sleeps_so_far(void)
{
    struct rusage usage;

    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

/* How often this thread sleeps in a barrier for which rank 0 is late. */
static long sleeps_in_barrier(const struct test_queue *q)
{
    test_barrier();
    long before = sleeps_so_far();
    if (test_rank == 0)
        nanosleep(&(struct timespec){.tv_nsec = 500000000}, NULL);
    OK(MPI_Barrier(q->comm));
    return sleeps_so_far() - before;
}

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);

    for (int plain = 0; plain < 2; plain++) {
        MPI_Win win;
        void *base;

        test_case("a window on a %s communicator", plain ? "plain" : "stream");
        OK(MPI_Win_allocate(8, 1, MPI_INFO_NULL, plain ? MPI_COMM_WORLD : q->comm, &base, &win));
        long with_window = sleeps_in_barrier(q);
        OK(MPI_Win_free(&win));
        long without = sleeps_in_barrier(q);
        CHECK(test_rank == 0 || 2 * with_window < without);
    }
    test_queue_destroy(q);
    return test_finish();
}
