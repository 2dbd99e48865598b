/* Calls nothing that the library wraps or adds, as a program does that leaves MPI to a solver
 * library. It passes if the solver's calls would reach mpistream. */
#define _GNU_SOURCE 1
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(void)
{
    Dl_info found = {0};
    int started;

    MPI_Initialized(&started);
    dladdr(dlsym(RTLD_DEFAULT, "MPI_Send"), &found);
    printf("MPI_Send is in %s\n", found.dli_fname ? found.dli_fname : "no library");
    return !found.dli_fname || !strstr(found.dli_fname, "libmpistream.so");
}
