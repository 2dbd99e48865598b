/* What the launcher tells a process about its job, before MPI_Init. */
#ifndef MS_BYPASS_LAUNCHER_H
#define MS_BYPASS_LAUNCHER_H

#include <stdint.h>

/* The same for a job's processes on this node, and for no others. 0 if the launcher does not say.
 */
uint64_t ms_launcher_job(void);

/* The rank in MPI_COMM_WORLD that it has given this process, or -1. */
int ms_launcher_rank(void);

#endif
