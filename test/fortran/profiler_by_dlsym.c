/* A profiler that looks the next function up as it runs, in each usual way, and so imports none. */
#include <dlfcn.h>
#include <stdio.h>

#include <mpi.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static int inits, sends, receives;
static __typeof__(PMPI_Recv) *receive;

__attribute__((constructor)) static void find(void)
{
    receive = NEXT(PMPI_Recv);
}

__attribute__((destructor)) static void report(void)
{
    printf("seen %d %d %d\n", inits, sends, receives);
}

int MPI_Init(int *argc, char ***argv)
{
    inits++;
    return NEXT(PMPI_Init)(argc, argv);
}

int MPI_Send(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm)
{
    sends++;
    return NEXT(MPI_Send)(buf, count, datatype, dest, tag, comm);
}

int MPI_Recv(void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
             MPI_Status *status)
{
    receives++;
    return receive(buf, count, datatype, source, tag, comm, status);
}

#ifdef BOTH_NAMES /* as some profilers do, to see the calls of Fortran's bindings */
__typeof__(MPI_Init) PMPI_Init __attribute__((alias("MPI_Init")));
__typeof__(MPI_Recv) PMPI_Recv __attribute__((alias("MPI_Recv")));
#endif
