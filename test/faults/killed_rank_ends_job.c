/* A rank is killed while its peer's stream waits for it. The job ends, and does not hang. 2 ranks.
 */
#include <signal.h>

#include "../lib/harness.h"

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_LARGE);

    test_case("waiting for a rank that has been killed");
    test_exchange(q, q->comm, TEST_ENQUEUED, pair, 1);
    test_sync(q);
    if (test_rank == 0)
        test_exchange(q, q->comm, TEST_ENQUEUED, pair, 2);
    test_barrier();
    if (test_rank == 1)
        raise(SIGKILL);
    test_sync(q);
    test_fail(HERE, "the exchange has completed");
}
