/* Refuses to start a program that loads the MPI before this library. Its MPI calls would pass us
 * by, and so would wait for no stream and hand device memory to the MPI. Some MPIs have the MPIX
 * calls too, so no call of ours may ever run: only the loader can be relied on. */
#include "config.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#include "interpose/object.h"
#include "util/log.h"

__attribute__((constructor)) static void check_link_order(void)
{
    if (dlsym(RTLD_NEXT, "PMPI_Get_version") || !ms_object_came_with_program())
        return;
    ms_warn("this program loads the MPI (" MS_MPI_SONAME ") before libmpistream, so its MPI calls "
            "would bypass the library; link the program itself with mpistream's flags ahead of "
            "the MPI's, or start it with mpistream-run");
    _exit(EXIT_FAILURE);
}
