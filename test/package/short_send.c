/* Preloaded into mpistream-info: rank 1 leaves out the last byte of a large message to rank 2. */
#include <mpi.h>

int MPIX_Sendrecv_enqueue(const void *sendbuf, int sendcount, MPI_Datatype sendtype, int dest,
                          int sendtag, void *recvbuf, int recvcount, MPI_Datatype recvtype,
                          int source, int recvtag, MPI_Comm comm, MPI_Status *status)
{
    int rank;

    MPI_Comm_rank(comm, &rank);
    sendcount -= rank == 1 && dest == 2 && sendcount > 65536;
    return MPIX_Sendrecv_enqueue_c(sendbuf, sendcount, sendtype, dest, sendtag, recvbuf, recvcount,
                                   recvtype, source, recvtag, comm, status);
}
