/* Which GPU a rank should use. */

#ifndef MS_TOOLS_RUN_NEAREST_H
#define MS_TOOLS_RUN_NEAREST_H

#include <hwloc.h>

/* The index of a GPU for one of a node's ranks. near holds the cores near each GPU, in the order of
 * their PCI addresses; an empty set means that they are unknown. */
int nearest_gpu(hwloc_topology_t topology, const hwloc_cpuset_t *near, int gpus,
                hwloc_const_cpuset_t binding, int rank, int ranks);

#endif
