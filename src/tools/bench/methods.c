/* The ways of communicating that are compared: the library's, and its peers'. */

#include "config.h"

#include "bench.h"

#include <dlfcn.h>

/* In the order of struct calls. The second macro is for those that communicate. */
#define CALLS(local, moving)                                                                       \
    {                                                                                              \
        MPI_Type_commit, local(Type_free), moving(Irecv), moving(Isend), moving(Waitall),          \
            moving(Sendrecv), moving(Allreduce), moving(Bcast), moving(Allgather),                 \
            moving(Alltoall), moving(Reduce_scatter), local(Win_create), local(Win_free),          \
            moving(Put), moving(Win_fence)                                                         \
    }
#define LEGACY(name) MPI_##name
#define ENQUEUE(name) MPIX_##name##_enqueue
#define BARE(name) (__typeof__(&PMPI_##name))mpistream_bare("MPI_" #name)

void *mpistream_bare(const char *name);

const struct calls calls_enqueue = CALLS(LEGACY, ENQUEUE);
const struct calls calls_legacy = CALLS(LEGACY, LEGACY);
struct calls calls_bare;

/* The PMPI_ names lead to the library too. */
__attribute__((constructor)) static void find_bare_calls(void)
{
    calls_bare = (struct calls)CALLS(BARE, BARE);
}

/* The library answers both queries for itself. The second can abort in MPICH 3.4. */
static bool mpi_is_cuda_aware(void)
{
    void *mpi = dlopen(MS_MPI_SONAME, RTLD_LAZY | RTLD_NOLOAD);
    if (!mpi)
        return false;

    int (*general)(int, int *) = (int (*)(int, int *))dlsym(mpi, "MPIX_GPU_query_support");
    int (*for_cuda)(void) = (int (*)(void))dlsym(mpi, "MPIX_Query_cuda_support");
    int aware = !general && for_cuda && for_cuda();
    if (general)
        general(MPIX_GPU_SUPPORT_CUDA, &aware);
    dlclose(mpi);
    return aware;
}

static const char *open_aware(void)
{
    return job_any(job.device != &device_cpu && !mpi_is_cuda_aware()) ? "a CUDA-aware MPI" : NULL;
}

static const char *open_graph(void)
{
    return job_any(!job.device->begin_graph) ? "a GPU" : NULL;
}

const struct method methods[] = {
    {"enqueue", "enqueue calls", &calls_enqueue, .ordered = true},
    {"graph", "enqueue calls, captured once and replayed; needs a GPU", &calls_enqueue, open_graph,
     .ordered = true, .replayed = true},
    {"persistent", "exchanges with persistent requests, started and awaited on the stream",
     &calls_enqueue, .ordered = true, .persistent = true},
    {"stream", "legacy calls on a stream communicator", &calls_legacy, .ordered = true},
    {"plain", "synchronize, then legacy calls on a plain communicator", &calls_legacy,
     .ordered = false},
    {"staged", "peer: copy to pinned memory, synchronize, call the MPI itself, copy back",
     &calls_bare, .peer = true, .staged = true},
    {"aware", "peer: synchronize, then hand the buffers to the MPI itself, if it takes them",
     &calls_bare, open_aware, .peer = true},
    {"nccl", "peer: NCCL, if libnccl.so.2 can be loaded", &calls_nccl, nccl_open, .peer = true,
     .ordered = true},
    {"nccl-graph", "peer: NCCL, captured once and replayed", &calls_nccl, nccl_open, .peer = true,
     .ordered = true, .replayed = true},
    {"nccl-window", "peer: NCCL, with its buffers registered as symmetric windows", &calls_nccl,
     nccl_open_with_windows, .peer = true, .ordered = true, .registered = true},
    {"nccl-window-graph", "peer: the same, captured once and replayed", &calls_nccl,
     nccl_open_with_windows, .peer = true, .ordered = true, .replayed = true, .registered = true},
    {"grouped", "exchanges whose enqueue calls are one group", &calls_enqueue, .ordered = true,
     .grouped = true},
    {0},
};

MPI_Comm method_comm(const struct method *method)
{
    if (method->peer)
        return MPI_COMM_WORLD;
    return method->ordered ? job.stream_comm : job.plain_comm;
}
