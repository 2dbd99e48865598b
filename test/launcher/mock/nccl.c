/* A mock NCCL over the mock driver. Like NCCL, it picks an algorithm by the size and the op. */
#include "nccl.h"

#include <cuda.h>
#include <stdlib.h>

#include "nccl/abi.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC visibility push(default)
/* NOLINTBEGIN(misc-unused-parameters) */

enum algorithm {
    RING,
    TREE,
    SWITCH,
    PAIRS
};

struct mock_nccl mock_nccl;

/* A communicator is the set of algorithms that it has used. */
static int use(unsigned *comm, enum algorithm algorithm)
{
    mock_nccl.first_uses += !(*comm & 1U << algorithm);
    *comm |= 1U << algorithm;
    return MS_NCCL_SUCCESS;
}

int ncclCommInitRank(void **comm, int ranks, struct ms_nccl_id id, int rank)
{
    mock_nccl.connections++;
    *comm = calloc(1, sizeof(unsigned));
    return (int)cuCtxGetDevice(&mock_nccl.gpu);
}

int ncclCommDestroy(void *comm)
{
    free(comm);
    return MS_NCCL_SUCCESS;
}

int ncclSend(const void *from, size_t count, int type, int peer, void *comm, void *stream)
{
    mock_nccl.sends++;
    return use(comm, PAIRS);
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int op, void *comm,
                  void *stream)
{
    mock_nccl.allreduces++;
    return use(comm, count < 1000 ? TREE : op == MS_NCCL_SUM ? SWITCH : RING);
}

#define SUCCEEDS(name)                                                                             \
    int name(void)                                                                                 \
    {                                                                                              \
        return MS_NCCL_SUCCESS;                                                                    \
    }
SUCCEEDS(ncclGetUniqueId)
SUCCEEDS(ncclCommAbort)
SUCCEEDS(ncclCommGetAsyncError)
SUCCEEDS(ncclGetErrorString)
SUCCEEDS(ncclGetLastError)
SUCCEEDS(ncclGroupStart)
SUCCEEDS(ncclGroupEnd)
SUCCEEDS(ncclRecv)
SUCCEEDS(ncclBroadcast)
SUCCEEDS(ncclAllGather)
SUCCEEDS(ncclReduceScatter)
SUCCEEDS(ncclReduce)

/* NOLINTEND(misc-unused-parameters) */
