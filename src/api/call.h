/* An MPI call with its arguments, as the generated wrappers hand it on. */
#ifndef MS_API_CALL_H
#define MS_API_CALL_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

enum ms_verb {
    MS_SEND,
    MS_SSEND,
    MS_BSEND,
    MS_RECV,
    MS_SENDRECV,
    MS_REPLACE,
    MS_BARRIER,
    MS_BCAST,
    MS_GATHER,
    MS_GATHERV,
    MS_SCATTER,
    MS_SCATTERV,
    MS_ALLGATHER,
    MS_ALLGATHERV,
    MS_ALLTOALL,
    MS_ALLTOALLV,
    MS_ALLTOALLW,
    MS_NEIGHBOR_ALLGATHER,
    MS_NEIGHBOR_ALLGATHERV,
    MS_NEIGHBOR_ALLTOALL,
    MS_NEIGHBOR_ALLTOALLV,
    MS_NEIGHBOR_ALLTOALLW,
    MS_REDUCE,
    MS_ALLREDUCE,
    MS_REDUCE_SCATTER,
    MS_REDUCE_SCATTER_BLOCK,
    MS_SCAN,
    MS_EXSCAN,
    MS_REDUCE_LOCAL,
    MS_PACK,
    MS_UNPACK,
    MS_PUT,
    MS_GET,
    MS_ACCUMULATE,
    MS_GET_ACCUMULATE,
    MS_FETCH_AND_OP,
    MS_COMPARE_AND_SWAP,
    MS_FENCE, /* from here on, they synchronize a window */
    MS_POST,
    MS_START,
    MS_COMPLETE,
    MS_WIN_WAIT,
    MS_WIN_TEST,
    MS_WIN_SYNC,
    MS_LOCK,
    MS_LOCK_ALL,
    MS_UNLOCK, /* from here on, they complete a passive epoch's operations */
    MS_UNLOCK_ALL,
    MS_FLUSH,
    MS_FLUSH_ALL,
    MS_FLUSH_LOCAL,
    MS_FLUSH_LOCAL_ALL
};

enum ms_timing {
    MS_BLOCKING,
    MS_NONBLOCKING,
    MS_PERSISTENT,
    MS_SPLIT
};

/* An array of int, MPI_Count or MPI_Aint. */
struct ms_ints {
    void *at;
    size_t width;
};

static inline MPI_Count ms_ints_get(struct ms_ints ints, int index)
{
    return ints.width == sizeof(int) ? ((int *)ints.at)[index] : ((MPI_Count *)ints.at)[index];
}

struct ms_side {
    void *buf;
    MPI_Count count;
    MPI_Datatype type;
    int rank, tag;
    struct ms_ints counts, displs;
    const MPI_Datatype *types;
};

/* A call sets the fields that it has; the rest are zero. */
struct ms_call {
    const char *name;
    enum ms_verb verb;
    enum ms_timing timing;
    bool enqueue, indexed;
    /* Makes the MPI's own call with these arguments. For an enqueue call, that is the call that it
     * is named after; NULL if the MPI lacks it. */
    int (*forward)(const struct ms_call *call);
    struct ms_side send, recv;
    MPI_Comm comm;
    MPI_Op op;
    int root, from_index, to_index, partitions;
    MPI_Info info;
    MPI_Status *status;
    MPI_Request *request;
    MPI_Message *message;
    MPI_File fh;
    MPI_Offset offset;
    struct ms_ints position;
    const char *datarep;
    MPI_Win win;
    MPI_Group group;
    struct ms_side target, compare;
    int assertion, lock_type;
    struct ms_ints flag;
};

/* One for each family of the call table. */
int ms_call_p2p(struct ms_call *call);
int ms_call_mrecv(struct ms_call *call); /* raises its own errors */
int ms_call_part(struct ms_call *call);
int ms_call_coll(struct ms_call *call);
int ms_call_local(struct ms_call *call);
int ms_call_file(struct ms_call *call);
int ms_call_rma(struct ms_call *call);
int ms_call_rma_request(struct ms_call *call);

#endif
