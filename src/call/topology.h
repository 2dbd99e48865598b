/* The kind of a communicator's topology. Open MPI 5 reports that of its parent, if that has one. */
#ifndef MS_CALL_TOPOLOGY_H
#define MS_CALL_TOPOLOGY_H

#include <mpi.h>

/* After a constructor that gives a topology of this kind. comm may be MPI_COMM_NULL. */
int ms_call_note_topology(MPI_Comm comm, int kind);

/* As MPI_Topo_test. */
int ms_call_topology(MPI_Comm comm);

void ms_call_forget_topologies(void);

#endif
