/* What plugin.c exports. */
#ifndef TEST_PLUGIN_H
#define TEST_PLUGIN_H

#include <mpi.h>

typedef __typeof__(MPI_Recv) receive;

struct plugin {
    receive *by_mpi, *by_pmpi; /* these call an import */
    receive *stored;           /* by the loader */
    receive *found;            /* by a constructor */
};

#endif
