/* Refuses to start a program that loads the MPI before this library. Its MPI calls would pass us
 * by, and so would wait for no stream and hand device memory to the MPI. Some MPIs have the MPIX
 * calls too, so no call of ours may ever run: only the loader can be relied on. */
#include "config.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#include "util/log.h"

/* A library that dlopen brings in joins the global scope only after its constructors have run. */
static bool came_with_program(void)
{
    void *program = dlopen(NULL, RTLD_LAZY);

    if (!program)
        return false;
    bool found = dlsym(program, "MPIX_Comm_describe");
    dlclose(program);
    return found;
}

__attribute__((constructor)) static void check_link_order(void)
{
    if (dlsym(RTLD_NEXT, "PMPI_Get_version") || !came_with_program())
        return;
    ms_warn("this program loads the MPI (" MS_MPI_SONAME ") before libmpistream, so its MPI calls "
            "would bypass the library; link the program itself with mpistream's flags ahead of "
            "the MPI's, or start it with mpistream-run");
    _exit(EXIT_FAILURE);
}
