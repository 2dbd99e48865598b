/* The smallest whole program: the ranks count themselves, in the order of a cpu stream. */

#include <mpi.h>
#include <stdio.h>

static void add_one(void *number)
{
    ++*(int *)number;
}

int main(int argc, char **argv)
{
    int rank, size, out = 0, in = 0;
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

    /* None of these three waits, yet each sees what the one before it wrote. */
    MPIX_Host_func_enqueue(add_one, &out, stream);
    MPIX_Sendrecv_enqueue(&out, 1, MPI_INT, (rank + 1) % size, 0, &in, 1, MPI_INT,
                          (rank + size - 1) % size, 0, comm, MPI_STATUS_IGNORE);
    MPIX_Allreduce_enqueue(MPI_IN_PLACE, &in, 1, MPI_INT, MPI_SUM, comm);
    MPIX_Stream_synchronize(stream);
    printf("rank %d counted %d ranks\n", rank, in);

    MPI_Comm_free(&comm);
    MPIX_Stream_free(&stream);
    MPI_Finalize();
    return in != size;
}
