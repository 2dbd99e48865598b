/* After the origin's MPI_Win_complete and a barrier, one MPI_Win_test of a host window succeeds, as
 * on the MPI alone. There the barrier makes the MPI's progress, and ours need not. 2 ranks. */
#include "../lib/harness.h"

enum {
    ROUNDS = 200
};

int main(void)
{
    MPI_Group world, peer;
    MPI_Win win;
    int word = 0;

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    MPI_Comm_group(q->comm, &world);
    MPI_Group_incl(world, 1, &test_peer, &peer);
    OK(MPI_Win_create(&word, sizeof word, sizeof word, MPI_INFO_NULL, q->comm, &win));
    for (int round = 0; round < ROUNDS; round++) {
        int is_over = 0;

        test_case("round %d", round);
        OK(test_rank ? MPI_Win_post(peer, 0, win) : MPI_Win_start(peer, 0, win));
        if (!test_rank)
            OK(MPI_Win_complete(win));
        OK(MPI_Barrier(q->comm));
        if (test_rank)
            OK(MPI_Win_test(win, &is_over));
        CHECK_EQ(is_over, test_rank);
    }
    MPI_Win_free(&win);
    MPI_Group_free(&peer);
    MPI_Group_free(&world);
    test_queue_destroy(q);
    return test_finish();
}
