/* What MPI_THREAD_MULTIPLE would do to the MPI's network, found out before MPI_Init. */
#ifndef MS_INTERPOSE_NETWORK_H
#define MS_INTERPOSE_NETWORK_H

#include <stdbool.h>

/* Whether Open MPI would use UCX, but drop it at that level, since UCX was built without threads.
 */
bool ms_network_refuses_threads(void);

#endif
