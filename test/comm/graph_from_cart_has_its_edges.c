/* A graph that is made from a Cartesian communicator is a graph, though Open MPI calls it
 * Cartesian.
 */
#include "../lib/harness.h"

int main(void)
{
    int periodic = 1, weight = 1, got = -1;
    MPI_Comm cart, graph;

    test_init();
    int to = (test_rank + 1) % test_size, from = (test_rank + test_size - 1) % test_size;
    OK(MPI_Cart_create(MPI_COMM_WORLD, 1, &test_size, &periodic, 0, &cart));
    struct test_queue *q = test_queue_create(cart);
    OK(MPI_Dist_graph_create_adjacent(q->comm, 1, &from, &weight, 1, &to, &weight, MPI_INFO_NULL, 0,
                                      &graph));

    OK(MPIX_Neighbor_alltoall_enqueue(&test_rank, 1, MPI_INT, &got, 1, MPI_INT, graph));
    test_sync(q);
    CHECK_EQ(got, from);

    OK(MPI_Comm_free(&graph));
    test_queue_destroy(q);
    OK(MPI_Comm_free(&cart));
    return test_finish();
}
