/* mpistream: MPI operations on CUDA streams, and device memory on any MPI.
 *
 * Unless a declaration says otherwise, any thread that may call MPI may call it, and errors go to
 * the communicator's handler (MPI_COMM_WORLD's where there is no communicator). */
#include <mpi.h>

#ifndef MPISTREAM_H
#define MPISTREAM_H

#ifdef __cplusplus
extern "C" {
#endif

#define MPISTREAM_VERSION_MAJOR 0
#define MPISTREAM_VERSION_MINOR 1

/* MPICH 4.1 and later define the handle themselves, in the same way. */
#ifndef MPIX_STREAM_NULL
typedef int MPIX_Stream;
#define MPIX_STREAM_NULL ((MPIX_Stream)0x3c000000)
#endif

#ifndef MPIX_ANY_INDEX
#define MPIX_ANY_INDEX (-1)
#endif

#ifndef MPIX_GPU_SUPPORT_CUDA
#define MPIX_GPU_SUPPORT_CUDA (0)
#define MPIX_GPU_SUPPORT_ZE (1)
#define MPIX_GPU_SUPPORT_HIP (2)
#endif

#undef MPIX_CUDA_AWARE_SUPPORT
#define MPIX_CUDA_AWARE_SUPPORT 1

/* MPI_Alloc_mem with the info key "mpistream_guarded" gives the device memory of the cpu back end.
 * It faults when touched; host functions reach its bytes at this offset from the address. */
#define MPIX_GUARDED_TWIN ((MPI_Aint)1 << 36)

/* Makes a stream from the info keys "type" ("cudaStream_t", "cpu", or absent for a plain serial
 * context) and "value" (the cudaStream_t, set with MPIX_Info_set_hex). Local. The first stream of a
 * CUDA context loads the library's kernels, which may wait for work running in that context. */
int MPIX_Stream_create(MPI_Info info, MPIX_Stream *stream);

/* Gives up the handle without waiting. Communicators and enqueued work keep the stream alive. */
int MPIX_Stream_free(MPIX_Stream *stream);

/* Blocks until the stream is idle, then returns its first deferred error, once. */
int MPIX_Stream_synchronize(MPIX_Stream stream);

/* Runs fn(arg) on another thread when the stream gets there. fn must not call CUDA, nor wait for
 * its own stream. */
int MPIX_Host_func_enqueue(void (*fn)(void *), void *arg, MPIX_Stream stream);

/* Collective over comm. Ranks may pass different streams, or MPIX_STREAM_NULL. */
int MPIX_Stream_comm_create(MPI_Comm comm, MPIX_Stream stream, MPI_Comm *newcomm);

/* Collective over comm. MPIX_Stream_send and its kin address the streams by index; other calls use
 * the stream at index 0. */
int MPIX_Stream_comm_create_multiplex(MPI_Comm comm, int count, MPIX_Stream array_of_streams[],
                                      MPI_Comm *newcomm);

/* Gives MPIX_STREAM_NULL where comm has no stream at idx. The handle is not a new reference. */
int MPIX_Comm_get_stream(MPI_Comm comm, int idx, MPIX_Stream *stream);

/* Never required, since the library runs its own progress thread. None of these blocks. */
int MPIX_Stream_progress(MPIX_Stream stream);
int MPIX_Start_progress_thread(MPIX_Stream stream);
int MPIX_Stop_progress_thread(MPIX_Stream stream);

/* Holds the stream, not the caller, until the requests are complete. Non-persistent handles are
 * nulled at once. Buffers are free again, and statuses written, when the stream gets past. */
int MPIX_Wait_enqueue(MPI_Request *request, MPI_Status *status);
int MPIX_Waitall_enqueue(int count, MPI_Request array_of_requests[], MPI_Status *array_of_statuses);

/* Starts persistent requests when the stream gets there. Any wait or test completes them. */
int MPIX_Start_enqueue(MPI_Request *request);
int MPIX_Startall_enqueue(int count, MPI_Request array_of_requests[]);

/* Sets key to the bytes at value, in memory order, as hex. */
int MPIX_Info_set_hex(MPI_Info info, const char *key, const void *value, int value_size);

/* True where the library was built with CUDA and finds a driver. Creates no CUDA context. */
int MPIX_Query_cuda_support(void);
int MPIX_GPU_query_support(int gpu_type, int *is_supported);

/* The enqueue and multiplex forms of MPI's calls, generated from the call table. */
#include <mpistream-calls.h>

#ifdef __cplusplus
}
#endif

#endif
