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

const struct method methods[] = {
    {"enqueue", "enqueue calls", &calls_enqueue, .ordered = true},
    {"graph", "enqueue calls, captured once and replayed; needs a GPU", &calls_enqueue,
     .ordered = true, .replayed = true},
    {"stream", "legacy calls on a stream communicator", &calls_legacy, .ordered = true},
    {"plain", "synchronize, then legacy calls on a plain communicator", &calls_legacy,
     .ordered = false},
    {"staged", "peer: copy to pinned memory, synchronize, call the MPI itself, copy back",
     &calls_bare, .peer = true, .staged = true},
    {"aware", "peer: synchronize, then hand the buffers to the MPI itself, if it takes them",
     &calls_bare, .peer = true},
    {0},
};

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

/* Collective, so that ranks agree even if only some have a GPU. */
bool method_is_available(const struct method *method)
{
    bool here = true;

    if (method->replayed)
        here = job.device->begin_graph;
    else if (method->peer && !method->staged)
        here = job.device == &device_cpu || mpi_is_cuda_aware();
    return job_max(!here) == 0;
}

MPI_Comm method_comm(const struct method *method)
{
    if (method->peer)
        return MPI_COMM_WORLD;
    return method->ordered ? job.stream_comm : job.plain_comm;
}
