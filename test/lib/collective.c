/* Every collective in every form, behind one call. */
#include "collective.h"

#define ONE(side) a->side.buffer, a->side.count, a->side.type
#define VARIED(side, counts, displs) a->side.buffer, a->side.counts, a->side.displs, a->side.type
#define TYPED(side, counts, displs) a->side.buffer, a->side.counts, a->side.displs, a->side.types
#define REDUCTION(count) a->send.buffer, a->recv.buffer, a->count, a->recv.type, a->op

/* `c` and `d` name the arrays of counts and displacements. */
#define WITH_COUNTS(X, c, d)                                                                       \
    X(BCAST, Bcast, Ibcast, ONE(recv), a->root)                                                    \
    X(GATHER, Gather, Igather, ONE(send), ONE(recv), a->root)                                      \
    X(GATHERV, Gatherv, Igatherv, ONE(send), VARIED(recv, c, d), a->root)                          \
    X(SCATTER, Scatter, Iscatter, ONE(send), ONE(recv), a->root)                                   \
    X(SCATTERV, Scatterv, Iscatterv, VARIED(send, c, d), ONE(recv), a->root)                       \
    X(ALLGATHER, Allgather, Iallgather, ONE(send), ONE(recv))                                      \
    X(ALLGATHERV, Allgatherv, Iallgatherv, ONE(send), VARIED(recv, c, d))                          \
    X(ALLTOALL, Alltoall, Ialltoall, ONE(send), ONE(recv))                                         \
    X(ALLTOALLV, Alltoallv, Ialltoallv, VARIED(send, c, d), VARIED(recv, c, d))                    \
    X(ALLTOALLW, Alltoallw, Ialltoallw, TYPED(send, c, d), TYPED(recv, c, d))                      \
    X(REDUCE, Reduce, Ireduce, REDUCTION(recv.count), a->root)                                     \
    X(ALLREDUCE, Allreduce, Iallreduce, REDUCTION(recv.count))                                     \
    X(REDUCE_SCATTER, Reduce_scatter, Ireduce_scatter, REDUCTION(send.c))                          \
    X(REDUCE_SCATTER_BLOCK, Reduce_scatter_block, Ireduce_scatter_block, REDUCTION(send.count))    \
    X(SCAN, Scan, Iscan, REDUCTION(recv.count))                                                    \
    X(EXSCAN, Exscan, Iexscan, REDUCTION(recv.count))                                              \
    X(NEIGHBOR_ALLGATHER, Neighbor_allgather, Ineighbor_allgather, ONE(send), ONE(recv))           \
    X(NEIGHBOR_ALLGATHERV, Neighbor_allgatherv, Ineighbor_allgatherv, ONE(send),                   \
      VARIED(recv, c, d))                                                                          \
    X(NEIGHBOR_ALLTOALL, Neighbor_alltoall, Ineighbor_alltoall, ONE(send), ONE(recv))              \
    X(NEIGHBOR_ALLTOALLV, Neighbor_alltoallv, Ineighbor_alltoallv, VARIED(send, c, d),             \
      VARIED(recv, c, d))                                                                          \
    X(NEIGHBOR_ALLTOALLW, Neighbor_alltoallw, Ineighbor_alltoallw, TYPED(send, c, wide_displs),    \
      TYPED(recv, c, wide_displs))

#ifdef MS_HAVE_PERSISTENT_COLL
#define PERSISTENT(function, ...) function(__VA_ARGS__, MPI_INFO_NULL, request)
#else
#define PERSISTENT(function, ...) MPI_ERR_UNSUPPORTED_OPERATION
#endif

#define FORMS(suffix, name, iname, ...)                                                            \
    (call == TEST_BARE          ? BARE(iname##suffix)(__VA_ARGS__, request)                        \
     : call == TEST_BLOCKING    ? MPI_##name##suffix(__VA_ARGS__)                                  \
     : call == TEST_NONBLOCKING ? MPI_##iname##suffix(__VA_ARGS__, request)                        \
     : call == TEST_PERSISTENT  ? PERSISTENT(MPI_##name##_init##suffix, __VA_ARGS__)               \
                                : MPIX_##name##_enqueue##suffix(__VA_ARGS__))

#define NARROW(id, name, iname, ...)                                                               \
    case TEST_##id:                                                                                \
        return FORMS(, name, iname, __VA_ARGS__, a->comm);
#define WIDE(id, name, iname, ...)                                                                 \
    case TEST_##id:                                                                                \
        return FORMS(_c, name, iname, __VA_ARGS__, a->comm);

int test_collective_call(enum test_collective collective, enum test_call call, bool wide,
                         const struct test_arguments *a, MPI_Request *request)
{
#ifdef MS_HAVE_LARGE_COUNT
    switch (wide ? collective : TEST_BARRIER) {
        WITH_COUNTS(WIDE, wide_counts, wide_displs)
    default:
        break;
    }
#else
    (void)wide;
#endif
    switch (collective) {
        WITH_COUNTS(NARROW, counts, displs)
    default:
        return FORMS(, Barrier, Ibarrier, a->comm);
    }
}
