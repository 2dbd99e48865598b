/* A communicator has deferred collectives only if it keeps the MPI's wire format. */
#include "config.h"

#include "interpose/barriers.h"

#include "dispatch/deferred.h"
#include "request/catch_up.h"

int ms_pmpi_barrier(MPI_Comm comm)
{
    MS_HEARS_FROM_PEERS("PMPI_Barrier");
    ms_deferred_flush(ms_bypass_of(ms_comm_find(comm)));
    return PMPI_Barrier(comm);
}

int ms_pmpi_ibarrier(MPI_Comm comm, MPI_Request *request)
{
    const struct ms_bypass_comm *bypass = ms_bypass_of(ms_comm_find(comm));

    return bypass && bypass->deferred_count ? MPI_Ibarrier(comm, request)
                                            : PMPI_Ibarrier(comm, request);
}
