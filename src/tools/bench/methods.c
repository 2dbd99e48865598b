/* The ways of communicating that are compared: the library's, and its peers'. */

#include "config.h"

#include "bench.h"

#include <dlfcn.h>

/* In the order of struct calls. The second prefix and the suffix are for those that communicate. */
#define CALLS(local, prefix, suffix)                                                               \
    {                                                                                              \
        local##Type_commit, local##Type_free, prefix##Irecv##suffix, prefix##Isend##suffix,        \
            prefix##Waitall##suffix, prefix##Sendrecv##suffix, prefix##Allreduce##suffix,          \
            prefix##Bcast##suffix, prefix##Allgather##suffix, prefix##Alltoall##suffix,            \
            prefix##Reduce_scatter##suffix, local##Win_create, local##Win_free,                    \
            prefix##Put##suffix, prefix##Win_fence##suffix                                         \
    }

const struct calls calls_enqueue = CALLS(MPI_, MPIX_, _enqueue);
const struct calls calls_legacy = CALLS(MPI_, MPI_, );
const struct calls calls_bare = CALLS(PMPI_, PMPI_, );

/* The library answers MPIX_Query_cuda_support for itself, and Open MPI has no PMPIX_ form. */
static bool mpi_is_cuda_aware(void)
{
    void *mpi = dlopen(MS_MPI_SONAME, RTLD_LAZY | RTLD_NOLOAD);
    if (!mpi)
        return false;

    int (*query)(void) = (int (*)(void))dlsym(mpi, "MPIX_Query_cuda_support");
    bool aware = query && query() == 1;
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
    {0},
};

MPI_Comm method_comm(const struct method *method)
{
    if (method->peer)
        return MPI_COMM_WORLD;
    return method->ordered ? job.stream_comm : job.plain_comm;
}
