/* A collective that a peer never calls is reported by call, communicator and peer, also when its
 * kernel waits in a graph. With the argument 1, the peer only comes late, and MPI_Finalize waits
 * for it. 2 ranks, where streams may spin. */
#include <unistd.h>

#include "../lib/harness.h"

int main(int argc, char **argv)
{
    bool comes = test_argument(argc, argv, 1, 0);

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, 8);

    MPI_Comm_set_name(q->comm, "grid");
    test_capture_begin(q);
    test_allreduce(q, q->comm, TEST_ENQUEUED, pair, 1);
    struct test_exec *exec = test_instantiate(test_capture_end(q));
    test_replay(q, exec, 3);
    test_sync(q);
    test_barrier();

    test_case("an allreduce that rank 0 is late for");
    if (test_rank == 1)
        test_replay(q, exec, 1);
    if (!comes) {
        sleep(15);
        test_fail(HERE, "the job is still running");
    }
    if (test_rank == 0) {
        sleep(1);
        test_allreduce(q, q->comm, TEST_LEGACY, pair, 1);
        test_sync(q);
    }
    return test_finish();
}
