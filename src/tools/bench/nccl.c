/* NCCL as a peer, behind MPI's signatures. It is loaded at run time, so a build needs none of it.
 * All data is floats, all reductions are sums, and there is one communicator. */

#include "bench.h"

#include <dlfcn.h>

#include "nccl/abi.h"

static struct ms_nccl_calls nccl; /* only those that load() finds */
static void *nccl_comm, *stream;
static bool in_group;

/* From NCCL 2.27 on. */
enum {
    WINDOW_IS_SYMMETRIC = 1,
    MOST_WINDOWS = 2
};

static struct {
    int (*MemAlloc)(void **, size_t);
    int (*MemFree)(void *);
    int (*CommWindowRegister)(void *, void *, size_t, void **, int);
    int (*CommWindowDeregister)(void *, void *);
} windows;

static struct {
    void *buffer, *handle;
} registered[MOST_WINDOWS];
static int registered_count;

static bool load(void)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW);

#define FIND_IN(table, name) (*(void **)&(table).name = dlsym(library, "nccl" #name))
#define FIND(name) FIND_IN(nccl, name)
    if (library && FIND_IN(windows, MemAlloc) && FIND_IN(windows, MemFree) &&
        FIND_IN(windows, CommWindowDeregister))
        FIND_IN(windows, CommWindowRegister);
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

const char *nccl_open_with_windows(void)
{
    const char *lacking = nccl_open();

    return lacking || !job_any(!windows.CommWindowRegister) ? lacking : "NCCL 2.27 or later";
}

float *nccl_alloc_window(size_t count)
{
    void **buffer = &registered[registered_count].buffer;
    void **handle = &registered[registered_count++].handle;
    const size_t bytes = (size_t)job_max((double)(count * sizeof(float)));

    check(windows.MemAlloc(buffer, bytes));
    check(windows.CommWindowRegister(nccl_comm, *buffer, bytes, handle, WINDOW_IS_SYMMETRIC));
    return *buffer;
}

void nccl_close(void)
{
    for (int i = 0; i < registered_count; i++) {
        check(windows.CommWindowDeregister(nccl_comm, registered[i].handle));
        check(windows.MemFree(registered[i].buffer));
    }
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
