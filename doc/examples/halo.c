/* A halo exchange with both neighbours on a ring, as one group on a cpu stream. */

#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    enum {
        neighbours = 2,
        n = 4
    };
    double edge[neighbours][n], halo[neighbours][n];
    int rank, size;
    MPIX_Stream stream;
    MPI_Info info;
    MPI_Comm comm;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    MPI_Info_create(&info);
    MPI_Info_set(info, "type", "cpu");
    MPIX_Stream_create(info, &stream);
    MPI_Info_free(&info);
    MPIX_Stream_comm_create(MPI_COMM_WORLD, stream, &comm);

    const int peer[neighbours] = {(rank + size - 1) % size, (rank + 1) % size};
    for (int k = 0; k < n; k++)
        edge[0][k] = edge[1][k] = rank;

    MPIX_Stream_group_start(stream);
    for (int i = 0; i < neighbours; i++) {
        MPIX_Recv_enqueue(halo[i], n, MPI_DOUBLE, peer[i], 0, comm, MPI_STATUS_IGNORE);
        MPIX_Send_enqueue(edge[i], n, MPI_DOUBLE, peer[i], 0, comm);
    }
    MPIX_Stream_group_end(stream);
    MPIX_Stream_synchronize(stream);
    printf("rank %d lies between %g and %g\n", rank, halo[0][0], halo[1][0]);

    MPI_Comm_free(&comm);
    MPIX_Stream_free(&stream);
    MPI_Finalize();
    return halo[0][n - 1] != peer[0] || halo[1][n - 1] != peer[1];
}
