/* A stream and its communicator, on CUDA or on the CPU. */

#include "queue.h"

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void fail(const char *why)
{
    fprintf(stderr, "%s\n", why);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    exit(EXIT_FAILURE);
}

static void *allocate(size_t bytes)
{
    void *memory = malloc(bytes);

    if (!memory)
        fail("out of host memory");
    return memory;
}

#ifdef USE_CUDA
static int own_multiprocessors;

static void check(cudaError_t err)
{
    if (err != cudaSuccess)
        fail(cudaGetErrorString(err));
}
#endif

bool select_gpu(void)
{
    int gpus = 0;

#ifdef USE_CUDA
    MPI_Comm node;
    int local_rank, local_ranks;

    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &local_rank);
    MPI_Comm_size(node, &local_ranks);
    MPI_Comm_free(&node);

    if (cudaGetDeviceCount(&gpus) != cudaSuccess)
        gpus = 0;
    if (gpus > 0) {
        check(cudaSetDevice(local_rank % gpus));
        check(cudaDeviceGetAttribute(&own_multiprocessors, cudaDevAttrMultiProcessorCount,
                                     local_rank % gpus));
        own_multiprocessors /= (local_ranks + gpus - 1) / gpus;
    }
#endif
    MPI_Allreduce(MPI_IN_PLACE, &gpus, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    return gpus > 0;
}

void queue_create(bool gpu, struct queue *queue)
{
    MPI_Info info;

    memset(queue, 0, sizeof *queue);
    queue->gpu = gpu;

    MPI_Info_create(&info);
    MPI_Info_set(info, "type", gpu ? "cudaStream_t" : "cpu");
#ifdef USE_CUDA
    if (gpu) {
        check(cudaStreamCreateWithFlags(&queue->cuda, cudaStreamNonBlocking));
        check(cudaEventCreateWithFlags(&queue->event, cudaEventDisableTiming));
        MPIX_Info_set_hex(info, "value", &queue->cuda, sizeof queue->cuda);
        queue->blocks = own_multiprocessors > 0 ? own_multiprocessors : 1;
    }
#endif
    MPIX_Stream_create(info, &queue->stream);
    MPI_Info_free(&info);

    MPIX_Stream_comm_create(MPI_COMM_WORLD, queue->stream, &queue->comm);
}

void queue_destroy(struct queue *queue)
{
    queue_synchronize(queue);
    MPI_Comm_free(&queue->comm);
    MPIX_Stream_free(&queue->stream);
#ifdef USE_CUDA
    if (queue->graph)
        check(cudaGraphExecDestroy(queue->graph));
    if (queue->gpu) {
        check(cudaEventDestroy(queue->event));
        check(cudaStreamDestroy(queue->cuda));
    }
#endif
}

void *queue_alloc(const struct queue *queue, size_t bytes)
{
    void *buffer = NULL;

    if (!queue->gpu)
        return allocate(bytes);
#ifdef USE_CUDA
    check(cudaMalloc(&buffer, bytes));
#endif
    return buffer;
}

void queue_free(const struct queue *queue, void *buffer)
{
    if (!queue->gpu)
        free(buffer);
#ifdef USE_CUDA
    else
        check(cudaFree(buffer));
#endif
}

void *queue_alloc_host(const struct queue *queue, size_t bytes)
{
    void *buffer = NULL;

    if (!queue->gpu)
        return allocate(bytes);
#ifdef USE_CUDA
    check(cudaMallocHost(&buffer, bytes));
#endif
    return buffer;
}

void queue_free_host(const struct queue *queue, void *buffer)
{
    if (!queue->gpu)
        free(buffer);
#ifdef USE_CUDA
    else
        check(cudaFreeHost(buffer));
#endif
}

struct call {
    void (*function)(void *);
    void *args;
};

static void run_call(void *arg)
{
    struct call *call = (struct call *)arg;

    call->function(call->args);
    free(call->args);
    free(call);
}

void queue_call(const struct queue *queue, void (*function)(void *), const void *args, size_t bytes)
{
    struct call *call = (struct call *)allocate(sizeof *call);

    call->function = function;
    call->args = memcpy(allocate(bytes), args, bytes);
    MPIX_Host_func_enqueue(run_call, call, queue->stream);
}

struct copy {
    void *to;
    const void *from;
    size_t bytes;
};

static void run_copy(void *args)
{
    const struct copy *copy = (const struct copy *)args;

    memcpy(copy->to, copy->from, copy->bytes);
}

void queue_copy(const struct queue *queue, void *to, const void *from, size_t bytes)
{
#ifdef USE_CUDA
    if (queue->gpu) {
        check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue->cuda));
        return;
    }
#endif
    struct copy copy = {to, from, bytes};
    queue_call(queue, run_copy, &copy, sizeof copy);
}

static void record_event(void *event)
{
    sem_post((sem_t *)event);
}

static void await_event(void *event)
{
    while (sem_wait((sem_t *)event) != 0)
        continue; /* interrupted by a signal */
    sem_destroy((sem_t *)event);
    free(event);
}

void queue_follow(const struct queue *queue, const struct queue *leader)
{
#ifdef USE_CUDA
    if (queue->gpu) {
        check(cudaEventRecord(leader->event, leader->cuda));
        check(cudaStreamWaitEvent(queue->cuda, leader->event, 0));
        return;
    }
#endif
    sem_t *event = (sem_t *)allocate(sizeof *event);
    sem_init(event, 0, 0);
    MPIX_Host_func_enqueue(record_event, event, leader->stream);
    MPIX_Host_func_enqueue(await_event, event, queue->stream);
}

void queue_synchronize(const struct queue *queue)
{
    if (MPIX_Stream_synchronize(queue->stream) != MPI_SUCCESS)
        fail("an operation on the stream failed");
}

#ifdef USE_CUDA
void queue_begin_graph(struct queue *queue)
{
    check(cudaStreamBeginCapture(queue->cuda, cudaStreamCaptureModeGlobal));
}

void queue_end_graph(struct queue *queue)
{
    cudaGraph_t graph;

    check(cudaStreamEndCapture(queue->cuda, &graph));
    if (queue->graph)
        check(cudaGraphExecDestroy(queue->graph));
    check(cudaGraphInstantiate(&queue->graph, graph, 0));
    check(cudaGraphDestroy(graph));
}

void queue_launch_graph(const struct queue *queue)
{
    check(cudaGraphLaunch(queue->graph, queue->cuda));
}
#endif
