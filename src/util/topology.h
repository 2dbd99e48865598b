/* What is near a GPU. Nothing here changes where the program's threads run or get their memory. */
#ifndef MS_UTIL_TOPOLOGY_H
#define MS_UTIL_TOPOLOGY_H

#include <sched.h>
#include <stdbool.h>
#include <stddef.h>

struct hwloc_topology;

/* Loads the sockets, cores and memory that the process may use. NULL if that fails. */
struct hwloc_topology *ms_topology_load(void);

/* The cores near the device with a PCI address such as 0000:3b:00.0. False if Linux does not say.
 * This reads one file, and loads no topology. */
bool ms_topology_near(const char *address, cpu_set_t *near);

/* The socket that has those cores, by its first core; or -1 unless one has them all. */
int ms_topology_socket(const char *address);

/* Asks that untouched pages come from the memory near the device. It does nothing unless the
 * process is bound to cores both near and far, and has no memory policy of its own. */
void ms_topology_place(const char *address, void *pages, size_t bytes);

#endif
