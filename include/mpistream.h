/* mpistream: MPI operations on CUDA streams, and device memory on any MPI.
 *
 * Unless a declaration says otherwise, any thread that may call MPI may call it, and errors go to
 * the communicator's handler (MPI_COMM_WORLD's where there is no communicator). */
#include <mpi.h>

#ifndef MPISTREAM_H
#define MPISTREAM_H

/* Open MPI has its MPIX_C_FLOAT16 there. */
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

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

/* A matched request, as a kernel takes it: see mpistream_device.h. */
typedef struct ms_prequest *MPIX_Prequest;
#define MPIX_PREQUEST_NULL ((MPIX_Prequest)0)

/* MPI_Alloc_mem with the info key "mpistream_guarded" gives the device memory of the cpu back end.
 * It faults when touched; host functions reach its bytes at this offset from the address. */
#define MPIX_GUARDED_TWIN ((MPI_Aint)1 << 36)

/* The comments from here on are also the calls' man pages, named by their first sentences. */

/* Makes a stream. The info key "type" says which kind:
 *
 * - cudaStream_t: the CUDA stream in the key "value", which MPIX_Info_set_hex sets. It may be 0,
 *   cudaStreamLegacy or cudaStreamPerThread.
 * - cpu: an in-order queue run by a thread of the library's. It needs no GPU.
 * - absent: a plain serial context, on which enqueue calls are an error.
 *
 * With "mpistream_background" set to true, large collectives take at most 32 blocks of a GPU that
 * ranks share, and leave the rest to other streams.
 *
 * The call is local. The first stream of a CUDA context loads the library's kernels, which may wait
 * for work running in that context. */
int MPIX_Stream_create(MPI_Info info, MPIX_Stream *stream);

/* Gives up a stream's handle. It does not wait: communicators and enqueued work keep the stream
 * alive. */
int MPIX_Stream_free(MPIX_Stream *stream);

/* Blocks until a stream is idle. Then it returns the stream's first deferred error, once. */
int MPIX_Stream_synchronize(MPIX_Stream stream);

/* Runs a function when the stream gets there. fn(arg) runs on another thread, and must not call
 * CUDA, nor wait for its own stream. */
int MPIX_Host_func_enqueue(void (*fn)(void *), void *arg, MPIX_Stream stream);

/* Makes one launch of the point-to-point enqueue calls in between. They act as if all were started,
 * in their order, before any is waited for. Neither call waits for the stream or a peer, and peers
 * need no groups. Groups nest, and nothing starts before the outermost end.
 *
 * A group takes sends, receives, starts of persistent messages and enqueued waits, on any
 * communicators of the stream. Until its end, the thread that has started it puts no other work on
 * the stream, and other threads put none. A call that breaks this rule fails, and leaves the group
 * as it was. A graph capture has to contain the whole group. */
int MPIX_Stream_group_start(MPIX_Stream stream);
int MPIX_Stream_group_end(MPIX_Stream stream);

/* Makes a communicator whose calls follow a stream. Collective over comm. Ranks may pass different
 * streams, or MPIX_STREAM_NULL. MPI_Comm_free frees the result. */
int MPIX_Stream_comm_create(MPI_Comm comm, MPIX_Stream stream, MPI_Comm *newcomm);

/* Makes a communicator with several streams a rank. Collective over comm. MPIX_Stream_send and its
 * kin address the streams by index; other calls use the stream at index 0. */
int MPIX_Stream_comm_create_multiplex(MPI_Comm comm, int count, MPIX_Stream array_of_streams[],
                                      MPI_Comm *newcomm);

/* Gives a communicator's stream. That is MPIX_STREAM_NULL where comm has no stream at idx. The
 * handle is not a new reference. */
int MPIX_Comm_get_stream(MPI_Comm comm, int idx, MPIX_Stream *stream);

/* Describes the settings in force, and the route to a rank. The call is local and waits for no
 * stream. The caller frees the new info, which has these keys:
 *
 * - version: the library's.
 * - MPISTREAM_WORLD, and so on: the value of each setting, unless that is empty.
 *
 * If comm is a full stream communicator, it also has:
 *
 * - crowded: true if the progress thread has to share a core.
 * - side_by_side: true if the stream's device runs work of several processes at once, as a GPU does
 *   under MPS. This key and the next are absent for MPIX_STREAM_NULL and CUDA's default streams.
 * - device_sharers: the processes that may be using that device, this one included.
 *
 * rank is MPI_PROC_NULL, or a rank of a full stream communicator, which adds:
 *
 * - transport: what carries small messages to it, "shared memory" or "MPI".
 * - route: how the last large message to it went. "direct" is from the program's device buffer, by
 *   mapping; "relayed" is through device memory of the library's; "host" is through host memory and
 *   the MPI; "gpudirect" is from the program's device buffer, through a CUDA-aware MPI. Within a
 * node it is "untried" at first. All ranks on other nodes have one value.
 * - place: "this GPU", "another GPU" or "another node"; or "this node" if its GPU is not known.
 * - remedy: what would give a better route, if that is known. */
int MPIX_Comm_describe(MPI_Comm comm, int rank, MPI_Info *info);

/* Drives the MPI, once or from a thread. The thread needs MPI_THREAD_MULTIPLE, and polls until each
 * stream that has started it has stopped it. Enqueue calls need none of these. Only the stop
 * blocks, for the poll that is under way. */
int MPIX_Stream_progress(MPIX_Stream stream);
int MPIX_Start_progress_thread(MPIX_Stream stream);
int MPIX_Stop_progress_thread(MPIX_Stream stream);

/* Holds the stream, not the caller, until requests are complete. Non-persistent handles are nulled
 * at once. Buffers are free again, and statuses written, when the stream gets past. */
int MPIX_Wait_enqueue(MPI_Request *request, MPI_Status *status);
int MPIX_Waitall_enqueue(int count, MPI_Request array_of_requests[], MPI_Status *array_of_statuses);

/* Starts persistent requests when the stream gets there. Any wait or test completes them. */
int MPIX_Start_enqueue(MPI_Request *request);
int MPIX_Startall_enqueue(int count, MPI_Request array_of_requests[]);

/* Matches persistent requests once, for their whole lives. Each inactive send of a full stream
 * communicator is paired with a receive by MPI's rules, as if the array were started in its order.
 * Partitioned requests and persistent collectives may be among them, and MPI_REQUEST_NULL is passed
 * over. The call returns when the peers have made it for the other sides. It waits for no stream.
 *
 * From then on the two meet only each other, and each may be started in any way: by MPI_Start, on a
 * stream, in a graph or by a kernel. A pair that fails, as with MPI_ERR_TRUNCATE, fails on both
 * sides and stays unmatched; the others are matched. */
int MPIX_Matchall(int count, MPI_Request requests[]);

/* Make and free the handle by which kernels use a matched request. That is a send, a receive, one
 * of their partitioned forms, an allreduce or a barrier, and its device buffers are contiguous.
 * info has no keys yet. Both calls are local. A kernel takes the handle by value.
 *
 * The handle keeps what it needs, so the request may be freed first. Free the handle once the
 * kernels that use it have ended, and the graphs that have it will not be launched again. */
int MPIX_Prequest_create(MPI_Request request, MPI_Info info, MPIX_Prequest *prequest);
int MPIX_Prequest_free(MPIX_Prequest *prequest);

/* Stores bytes in an info. It sets key to the bytes at value, in memory order, as hex. */
int MPIX_Info_set_hex(MPI_Info info, const char *key, const void *value, int value_size);

/* Tells whether MPI calls take CUDA memory. They do where the library was built with CUDA and finds
 * a driver. MPIX_Query_cuda_support returns the answer, not an error code. gpu_type is
 * MPIX_GPU_SUPPORT_CUDA; for _ZE and _HIP the answer is no. Neither call creates a CUDA context. */
int MPIX_Query_cuda_support(void);
int MPIX_GPU_query_support(int gpu_type, int *is_supported);

/* Gives the datatypes of half precision. float16 is IEEE 754's binary16, and bfloat16 the upper
 * half of a float. Each is the MPI's own where it has one, and lasts until MPI is finalized. They
 * have MPI_SUM, MPI_PROD, MPI_MIN and MPI_MAX. In C they are also MPIX_C_FLOAT16 and MPIX_BFLOAT16,
 * which are not constants where the MPI lacks them. */
int MPIX_Type_get_half(MPI_Datatype *float16, MPI_Datatype *bfloat16);

static __inline__ MPI_Datatype mpistream_half_type(int index)
{
    MPI_Datatype types[2] = {MPI_DATATYPE_NULL, MPI_DATATYPE_NULL};

    MPIX_Type_get_half(&types[0], &types[1]);
    return types[index];
}

#ifndef MPIX_C_FLOAT16
#define MPISTREAM_MAKES_FLOAT16 1
#define MPIX_C_FLOAT16 mpistream_half_type(0)
#endif

#ifndef MPIX_BFLOAT16
#define MPISTREAM_MAKES_BFLOAT16 1
#define MPIX_BFLOAT16 mpistream_half_type(1)
#endif

/* The enqueue and multiplex forms of MPI's calls, generated from the call table. */
#include <mpistream-calls.h>

#ifdef __cplusplus
}
#endif

#endif
