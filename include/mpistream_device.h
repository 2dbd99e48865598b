/* mpistream: matched requests, started and waited for inside a kernel.
 *
 * In device code these are inline functions, which need no relocatable device code and nothing more
 * to link. NVRTC compiles them too. In host code they are the library's, for the host functions of
 * a cpu stream, where a block is the calling thread.
 *
 * Each gives MPI_SUCCESS, which is 0, or an error class; no handler is called. Once a wait has been
 * released, because a peer is gone or MPI is finalized, all later calls give that error. */
#ifndef MPISTREAM_DEVICE_H
#define MPISTREAM_DEVICE_H

/* A file that has only kernels can do without the MPI's headers. */
#if defined(__CUDACC_RTC__) || !__has_include(<mpi.h>)
typedef struct ms_prequest *MPIX_Prequest;
#else
#include "mpistream.h"
#endif

#if defined(__CUDA_ARCH__)
#define MS_CALL static __host__ __device__ __forceinline__
#elif defined(__CUDACC__)
#define MS_CALL extern "C" __host__ __device__
#elif defined(__cplusplus)
#define MS_CALL extern "C"
#else
#define MS_CALL
#endif

/* Start and complete one round of a matched request. All threads of one block call each, with the
 * same handle, as they would __syncthreads(). The start waits for no peer, and sends what the block
 * had written or seen before it. After the wait the block sees what has been received, and may
 * write the buffers again. A wait for a request that is not active returns at once.
 *
 * Different blocks and kernels may take turns with a request, if the program orders their calls. A
 * round that a kernel starts, a kernel completes. */
MS_CALL int MPIX_Pstart(MPIX_Prequest prequest);
MS_CALL int MPIX_Pwait(MPIX_Prequest prequest);

/* Send one partition of a partitioned send that has been started, in whatever way. Neither waits
 * for a peer. With the first, the calling thread copies what it has written or seen. All threads of
 * a block call the second, and share the copy. */
MS_CALL int MPIX_Pready(int partition, MPIX_Prequest prequest);
MS_CALL int MPIX_Pready_block(int partition, MPIX_Prequest prequest);

/* Tell whether a partition of a partitioned receive is in its buffer, where the caller then sees
 * it. The caller that first finds it there makes the copy: one thread, or all threads of a block.
 */
MS_CALL int MPIX_Parrived(MPIX_Prequest prequest, int partition, int *flag);
MS_CALL int MPIX_Parrived_block(MPIX_Prequest prequest, int partition, int *flag);

#ifdef __CUDA_ARCH__
#include "mpistream_device/calls.h"

MS_CALL int MPIX_Pstart(MPIX_Prequest prequest)
{
    return ms_prequest_start(prequest);
}

MS_CALL int MPIX_Pwait(MPIX_Prequest prequest)
{
    return ms_prequest_wait(prequest);
}

MS_CALL int MPIX_Pready(int partition, MPIX_Prequest prequest)
{
    return ms_prequest_ready(prequest, {0, 1}, partition);
}

MS_CALL int MPIX_Pready_block(int partition, MPIX_Prequest prequest)
{
    return ms_prequest_ready(prequest, ms_whole_block(), partition);
}

MS_CALL int MPIX_Parrived(MPIX_Prequest prequest, int partition, int *flag)
{
    return ms_prequest_arrived(prequest, {0, 1}, partition, MS_BY_PROGRAM, flag);
}

MS_CALL int MPIX_Parrived_block(MPIX_Prequest prequest, int partition, int *flag)
{
    return ms_prequest_arrived(prequest, ms_whole_block(), partition, MS_BY_PROGRAM, flag);
}
#endif

#undef MS_CALL
#endif
