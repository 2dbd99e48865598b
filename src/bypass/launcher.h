/* What the launcher tells a process about its job, before MPI_Init. */
#ifndef MS_BYPASS_LAUNCHER_H
#define MS_BYPASS_LAUNCHER_H

#include <stdint.h>

/* The same for a job's processes on this node, and for no others. 0 if the launcher does not say.
 */
uint64_t ms_launcher_job(void);

/* The launchers that name a job and have given the process this rank, a bit for each. An outer one
 * may have done so by chance, but not for two processes of a job. */
unsigned ms_launchers_of_rank(int world_rank);

/* About how many of the job's ranks are on this node, or -1. */
long ms_launcher_local_size(void);

#endif
