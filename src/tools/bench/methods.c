/* The ways of communicating that are compared: the library's, and its peers'. */

#include "config.h"

#include "bench.h"

#include <dlfcn.h>

const struct calls calls_enqueue = {
    .type_commit = MPI_Type_commit,
    .type_free = MPI_Type_free,
    .irecv = MPIX_Irecv_enqueue,
    .isend = MPIX_Isend_enqueue,
    .waitall = MPIX_Waitall_enqueue,
    .sendrecv = MPIX_Sendrecv_enqueue,
    .allreduce = MPIX_Allreduce_enqueue,
    .bcast = MPIX_Bcast_enqueue,
    .allgather = MPIX_Allgather_enqueue,
    .alltoall = MPIX_Alltoall_enqueue,
    .reduce_scatter = MPIX_Reduce_scatter_enqueue,
    .win_create = MPI_Win_create,
    .win_free = MPI_Win_free,
    .put = MPIX_Put_enqueue,
    .fence = MPIX_Win_fence_enqueue,
};

const struct calls calls_legacy = {
    .type_commit = MPI_Type_commit,
    .type_free = MPI_Type_free,
    .irecv = MPI_Irecv,
    .isend = MPI_Isend,
    .waitall = MPI_Waitall,
    .sendrecv = MPI_Sendrecv,
    .allreduce = MPI_Allreduce,
    .bcast = MPI_Bcast,
    .allgather = MPI_Allgather,
    .alltoall = MPI_Alltoall,
    .reduce_scatter = MPI_Reduce_scatter,
    .win_create = MPI_Win_create,
    .win_free = MPI_Win_free,
    .put = MPI_Put,
    .fence = MPI_Win_fence,
};

const struct calls calls_bare = {
    .type_commit = PMPI_Type_commit,
    .type_free = PMPI_Type_free,
    .irecv = PMPI_Irecv,
    .isend = PMPI_Isend,
    .waitall = PMPI_Waitall,
    .sendrecv = PMPI_Sendrecv,
    .allreduce = PMPI_Allreduce,
    .bcast = PMPI_Bcast,
    .allgather = PMPI_Allgather,
    .alltoall = PMPI_Alltoall,
    .reduce_scatter = PMPI_Reduce_scatter,
    .win_create = PMPI_Win_create,
    .win_free = PMPI_Win_free,
    .put = PMPI_Put,
    .fence = PMPI_Win_fence,
};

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
