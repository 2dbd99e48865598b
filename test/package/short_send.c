/* Preloaded into mpistream-info: rank 1 leaves out the last byte of a large message to rank 2. */
#include <dlfcn.h>
#include <mpi.h>
#include <string.h>

int MPIX_Sendrecv_enqueue(const void *sendbuf, int sendcount, MPI_Datatype sendtype, int dest,
                          int sendtag, void *recvbuf, int recvcount, MPI_Datatype recvtype,
                          int source, int recvtag, MPI_Comm comm, MPI_Status *status)
{
    void *symbol = dlsym(RTLD_NEXT, "MPIX_Sendrecv_enqueue");
    __typeof__(MPIX_Sendrecv_enqueue) *real;
    int rank;

    memcpy(&real, &symbol, sizeof real);
    PMPI_Comm_rank(comm, &rank);
    sendcount -= rank == 1 && dest == 2 && sendcount > 65536;
    return real(sendbuf, sendcount, sendtype, dest, sendtag, recvbuf, recvcount, recvtype, source,
                recvtag, comm, status);
}
