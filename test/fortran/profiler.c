/* A PMPI profiler that counts calls, from C and, in both usual ways, from Fortran. */
#include <stdio.h>

#include <mpi.h>

enum {
    INIT,
    SEND,
    RECV,
    ISEND,
    WAIT,
    ALLREDUCE,
    FINALIZE,
    F_SEND,
    F_RECV,
    F08_WAIT,
    CALLS
};
static int seen[CALLS];

__attribute__((destructor)) static void report(void)
{
    char text[CALLS * 12];
    int length = 0;

    for (int i = 0; i < CALLS; i++)
        length += sprintf(text + length, " %d", seen[i]);
    printf("seen%s\n", text);
}

int MPI_Init(int *argc, char ***argv)
{
    seen[INIT]++;
    return PMPI_Init(argc, argv);
}

int MPI_Send(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm)
{
    seen[SEND]++;
    return PMPI_Send(buf, count, datatype, dest, tag, comm);
}

int MPI_Recv(void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
             MPI_Status *status)
{
    seen[RECV]++;
    return PMPI_Recv(buf, count, datatype, source, tag, comm, status);
}

int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    seen[ISEND]++;
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

int MPI_Wait(MPI_Request *request, MPI_Status *status)
{
    seen[WAIT]++;
    return PMPI_Wait(request, status);
}

int MPI_Allreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                  MPI_Comm comm)
{
    seen[ALLREDUCE]++;
    return PMPI_Allreduce(sendbuf, recvbuf, count, datatype, op, comm);
}

/* Without PIE, taking the address makes a stub in the program the address of PMPI_Comm_free for
 * everyone, the library included. */
int MPI_Finalize(void)
{
    int (*volatile free_comm)(MPI_Comm *) = PMPI_Comm_free;
    MPI_Comm own;

    seen[FINALIZE]++;
    PMPI_Comm_dup(MPI_COMM_WORLD, &own);
    PMPI_Barrier(own);
    free_comm(&own);
    return PMPI_Finalize();
}

#if !(MPI_ABI_VERSION > 0) /* which has no Fortran */
void pmpi_send_(void *buf, MPI_Fint *count, MPI_Fint *datatype, MPI_Fint *dest, MPI_Fint *tag,
                MPI_Fint *comm, MPI_Fint *ierror) __attribute__((weak));

void mpi_send_(void *buf, MPI_Fint *count, MPI_Fint *datatype, MPI_Fint *dest, MPI_Fint *tag,
               MPI_Fint *comm, MPI_Fint *ierror)
{
    seen[F_SEND]++;
    pmpi_send_(buf, count, datatype, dest, tag, comm, ierror);
}

/* The programs ignore no status in these two. */
void mpi_recv_(void *buf, const MPI_Fint *count, const MPI_Fint *datatype, const MPI_Fint *source,
               const MPI_Fint *tag, const MPI_Fint *comm, MPI_Fint *status, MPI_Fint *ierror)
{
    MPI_Status converted;

    seen[F_RECV]++;
    *ierror = PMPI_Recv(buf, *count, PMPI_Type_f2c(*datatype), *source, *tag, PMPI_Comm_f2c(*comm),
                        &converted);
    PMPI_Status_c2f(&converted, status);
}

void mpi_wait_f08_(MPI_Fint *request, MPI_Status *status, MPI_Fint *ierror)
{
    MPI_Request converted = PMPI_Request_f2c(*request);

    seen[F08_WAIT]++;
    *ierror = PMPI_Wait(&converted, status);
    *request = PMPI_Request_c2f(converted);
}
#endif
