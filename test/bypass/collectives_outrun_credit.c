/* A root may be further ahead of a neighbour than its credits reach: before that has a progress
 * thread, and with nonblocking calls, which all return. 2 ranks. */
#include <stdlib.h>

#include "../lib/summary.h"

enum {
    AHEAD = 200, /* collectives: fewer than would be left to the MPI, and several windows' worth */
    SEEDS = 7
};

static struct test_queue *q;
static char *buffers;

static void broadcast_ahead(bool blocks)
{
    static MPI_Request requests[AHEAD];

    test_case("%s", blocks ? "MPI_Bcast" : "MPI_Ibcast");
    for (long i = 0; i < AHEAD; i++)
        test_fill(q, buffers + i * TEST_INLINE, TEST_INLINE, test_rank ? SEEDS : (int)i % SEEDS);
    if (test_rank)
        test_barrier();
    for (long i = 0; i < AHEAD; i++) {
        char *at = buffers + i * TEST_INLINE;
        OK(blocks ? MPI_Bcast(at, TEST_INLINE, MPI_BYTE, 0, MPI_COMM_WORLD)
                  : MPI_Ibcast(at, TEST_INLINE, MPI_BYTE, 0, MPI_COMM_WORLD, &requests[i]));
    }
    if (!test_rank)
        test_barrier();
    OK(MPI_Waitall(blocks ? 0 : AHEAD, requests, MPI_STATUSES_IGNORE));
    for (long i = 0; i < AHEAD; i++)
        EXPECT(q, buffers + i * TEST_INLINE, TEST_INLINE, (int)i % SEEDS);
    test_sync(q);
    test_barrier();
}

int main(void)
{
    setenv("MPISTREAM_SUMMARY", "1", 1);
    test_init();
    q = test_queue_create_plain();
    buffers = test_alloc(TEST_DEVICE, (size_t)AHEAD * TEST_INLINE);

    broadcast_ahead(true);
    broadcast_ahead(false);

    test_free(buffers);
    test_queue_destroy(q);
    summary_finish();
    CHECK(test_rank || summary_bypassed("MPI_Bcast") == (long)AHEAD * TEST_INLINE);
    CHECK(test_rank || summary_bypassed("MPI_Ibcast") == (long)AHEAD * TEST_INLINE);
    return 0;
}
