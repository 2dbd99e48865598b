/* NCCL as a peer, behind MPI's signatures. It is loaded at run time, so a build needs none of it.
 * All data is floats, all reductions are sums, and there is one communicator. */

#include "bench.h"

#include <dlfcn.h>

#include "nccl/abi.h"

static struct ms_nccl_calls nccl; /* only those that load() finds */
static void *nccl_comm, *stream;
static bool in_group;

static bool load(void)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW);

#define FIND(name) (*(void **)&nccl.name = dlsym(library, "nccl" #name))
    return library && FIND(GetErrorString) && FIND(GetUniqueId) && FIND(CommInitRank) &&
           FIND(CommDestroy) && FIND(GroupStart) && FIND(GroupEnd) && FIND(Send) && FIND(Recv) &&
           FIND(AllReduce) && FIND(Broadcast) && FIND(AllGather) && FIND(ReduceScatter);
}

static int check(int result)
{
    if (result != MS_NCCL_SUCCESS)
        job_abort("NCCL failed: %s", nccl.GetErrorString(result));
    return MPI_SUCCESS;
}

const char *nccl_open(void)
{
    struct ms_nccl_id id;

    if (nccl_comm)
        return NULL;
    if (job_any(!job.device->cuda_stream))
        return "a GPU";
    if (job_any(!load()))
        return "libnccl.so.2 on the library path";

    stream = job.device->cuda_stream();
    if (job.rank == 0)
        check(nccl.GetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    if (!job_any(nccl.CommInitRank(&nccl_comm, job.ranks, id, job.rank) != MS_NCCL_SUCCESS))
        return NULL;
    nccl_comm = NULL;
    return "ranks that NCCL accepts; NCCL_DEBUG=WARN says why it refused these";
}

void nccl_close(void)
{
    if (nccl_comm)
        check(nccl.CommDestroy(nccl_comm));
}

/* NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* The messages up to a wait are one group. They match in order, as the benchmark's tags do. */
static void join_group(void)
{
    if (!in_group)
        check(nccl.GroupStart());
    in_group = true;
}

static int irecv(void *buffer, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm,
                 MPI_Request *request)
{
    join_group();
    return check(nccl.Recv(buffer, count, MS_NCCL_FLOAT, source, nccl_comm, stream));
}

static int isend(const void *buffer, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm,
                 MPI_Request *request)
{
    join_group();
    return check(nccl.Send(buffer, count, MS_NCCL_FLOAT, dest, nccl_comm, stream));
}

static int waitall(int count, MPI_Request *requests, MPI_Status *statuses)
{
    in_group = false;
    return check(nccl.GroupEnd());
}

static int sendrecv(const void *send, int send_count, MPI_Datatype send_type, int dest,
                    int send_tag, void *recv, int recv_count, MPI_Datatype recv_type, int source,
                    int recv_tag, MPI_Comm comm, MPI_Status *status)
{
    irecv(recv, recv_count, recv_type, source, recv_tag, comm, NULL);
    isend(send, send_count, send_type, dest, send_tag, comm, NULL);
    return waitall(2, NULL, NULL);
}

static int allreduce(const void *send, void *recv, int count, MPI_Datatype type, MPI_Op op,
                     MPI_Comm comm)
{
    return check(nccl.AllReduce(send, recv, count, MS_NCCL_FLOAT, MS_NCCL_SUM, nccl_comm, stream));
}

static int bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm)
{
    return check(nccl.Broadcast(buffer, buffer, count, MS_NCCL_FLOAT, root, nccl_comm, stream));
}

static int allgather(const void *send, int count, MPI_Datatype type, void *recv, int recv_count,
                     MPI_Datatype recv_type, MPI_Comm comm)
{
    return check(nccl.AllGather(send, recv, count, MS_NCCL_FLOAT, nccl_comm, stream));
}

/* A group, which is what ncclAlltoAll makes in the releases that have it. */
static int alltoall(const void *send, int count, MPI_Datatype type, void *recv, int recv_count,
                    MPI_Datatype recv_type, MPI_Comm comm)
{
    for (int rank = 0; rank < job.ranks; rank++) {
        isend((const float *)send + (size_t)rank * count, count, type, rank, 0, comm, NULL);
        irecv((float *)recv + (size_t)rank * count, count, type, rank, 0, comm, NULL);
    }
    return waitall(2 * job.ranks, NULL, NULL);
}

static int reduce_scatter(const void *send, void *recv, const int *counts, MPI_Datatype type,
                          MPI_Op op, MPI_Comm comm)
{
    return check(
        nccl.ReduceScatter(send, recv, counts[0], MS_NCCL_FLOAT, MS_NCCL_SUM, nccl_comm, stream));
}

/* NOLINTEND(misc-unused-parameters, readability-non-const-parameter) */

const struct calls calls_nccl = {
    .irecv = irecv,
    .isend = isend,
    .waitall = waitall,
    .sendrecv = sendrecv,
    .allreduce = allreduce,
    .bcast = bcast,
    .allgather = allgather,
    .alltoall = alltoall,
    .reduce_scatter = reduce_scatter,
};
