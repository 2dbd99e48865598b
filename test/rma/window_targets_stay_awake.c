/* The MPI serves accesses to its own windows only while it is polled, so a rank that has one must
 * not nap in a blocking call. Without one it naps again. 2 ranks. */
#include <sys/resource.h>
#include <time.h>

#include "../lib/harness.h"

enum {
    ATTEMPTS = 10
};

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
        nanosleep(&(struct timespec){.tv_nsec = 300000000}, NULL);
    OK(MPI_Barrier(q->comm));
    return sleeps_so_far() - before;
}

/* Collective. A busy machine can blur the counts, but not in every attempt. */
static bool window_stops_naps(const struct test_queue *q, MPI_Comm comm)
{
    int stops = 0;

    for (int attempt = 0; attempt < ATTEMPTS && !stops; attempt++) {
        MPI_Win win;
        void *base;

        OK(MPI_Win_allocate(8, 1, MPI_INFO_NULL, comm, &base, &win));
        long with_window = sleeps_in_barrier(q);
        OK(MPI_Win_free(&win));
        stops = 4 * with_window < sleeps_in_barrier(q);
        BARE(Bcast)(&stops, 1, MPI_INT, 1, MPI_COMM_WORLD);
    }
    return stops;
}

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);

    CHECK(window_stops_naps(q, q->comm));
    CHECK(window_stops_naps(q, MPI_COMM_WORLD));
    test_queue_destroy(q);
    return test_finish();
}
