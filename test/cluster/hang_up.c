/* Preloaded on the test hosts. Over UCX's TCP, an older MPICH often hangs in MPI_Finalize, with or
 * without this library: a rank waits to close a connection whose other end no longer polls. This
 * leaves the connections to be closed with UCX's worker. */
#include <stddef.h>

#include <mpi.h>

#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40200000
void *ucp_disconnect_nb(void *endpoint)
{
    (void)endpoint;
    return NULL;
}
#endif
