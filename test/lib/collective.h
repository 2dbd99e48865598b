/* Every collective in every form, behind one call. */
#ifndef TEST_COLLECTIVE_H
#define TEST_COLLECTIVE_H

#include "harness.h"

enum {
    TEST_MAX_PEERS = 64
};

enum test_collective {
    TEST_BARRIER,
    TEST_BCAST,
    TEST_GATHER,
    TEST_GATHERV,
    TEST_SCATTER,
    TEST_SCATTERV,
    TEST_ALLGATHER,
    TEST_ALLGATHERV,
    TEST_ALLTOALL,
    TEST_ALLTOALLV,
    TEST_ALLTOALLW,
    TEST_REDUCE,
    TEST_ALLREDUCE,
    TEST_REDUCE_SCATTER,
    TEST_REDUCE_SCATTER_BLOCK,
    TEST_SCAN,
    TEST_EXSCAN,
    TEST_NEIGHBOR_ALLGATHER,
    TEST_NEIGHBOR_ALLGATHERV,
    TEST_NEIGHBOR_ALLTOALL,
    TEST_NEIGHBOR_ALLTOALLV,
    TEST_NEIGHBOR_ALLTOALLW,
    TEST_COLLECTIVES
};

/* TEST_BARE is the nonblocking call of the MPI underneath. */
enum test_call {
    TEST_BARE,
    TEST_BLOCKING,
    TEST_NONBLOCKING,
    TEST_PERSISTENT,
    TEST_ON_STREAM
};

/* One buffer's arguments. A call uses either the single values or the arrays. */
struct test_side {
    void *buffer;
    int count;
    MPI_Datatype type;
    int counts[TEST_MAX_PEERS], displs[TEST_MAX_PEERS];
    MPI_Count wide_counts[TEST_MAX_PEERS];
    MPI_Aint wide_displs[TEST_MAX_PEERS];
    MPI_Datatype types[TEST_MAX_PEERS];
};

/* Bcast uses recv alone. Reductions take their type from recv, and the scattering ones their
 * counts from send. */
struct test_arguments {
    struct test_side send, recv;
    MPI_Op op;
    int root;
    MPI_Comm comm;
};

/* `wide` chooses the _c form, where the MPI has one. */
int test_collective_call(enum test_collective collective, enum test_call call, bool wide,
                         const struct test_arguments *a, MPI_Request *request);

#endif
