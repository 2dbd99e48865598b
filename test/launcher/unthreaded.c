/* A program with no use for streams. Its callbacks call MPI, which MPICH does not allow with
 * MPI_THREAD_MULTIPLE. It prints the MPI's real thread level, unless its argument is "callbacks".
 */
#include <stdio.h>

#include <mpi.h>

static int handled;

static int query(void *inner, MPI_Status *status)
{
    (void)inner;
    MPI_Status_set_cancelled(status, 0);
    return MPI_Status_set_elements(status, MPI_INT, 1);
}

static int release(void *inner)
{
    return MPI_Wait(inner, MPI_STATUS_IGNORE);
}

static int cancel(void *inner, int complete)
{
    (void)inner, (void)complete;
    return MPI_SUCCESS;
}

static void handle(MPI_Comm *comm, int *code, ...) // NOLINT(readability-non-const-parameter)
{
    MPI_Comm copy;

    (void)comm, (void)code;
    handled += !MPI_Comm_dup(MPI_COMM_SELF, &copy) && !MPI_Comm_free(&copy);
}

static int run_callbacks(void)
{
    MPI_Request outer, inner;
    MPI_Errhandler handler;
    int rank, got = -1;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Irecv(&got, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, &inner);
    MPI_Grequest_start(query, release, cancel, &inner, &outer);
    MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
    MPI_Grequest_complete(outer);
    MPI_Wait(&outer, MPI_STATUS_IGNORE);

    MPI_Comm_create_errhandler(handle, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Errhandler_free(&handler);
    MPI_Send(&rank, 1, MPI_INT, 2, 0, MPI_COMM_WORLD);
    return got != 1 - rank || handled != 1;
}

int main(int argc, char **argv)
{
    int level;

    MPI_Init(&argc, &argv);
    PMPI_Query_thread(&level);
    int failed =
        argc > 1 ? run_callbacks() : puts(level == MPI_THREAD_MULTIPLE ? "raised" : "left") < 0;
    MPI_Finalize();
    return failed;
}
