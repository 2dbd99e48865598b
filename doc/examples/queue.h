/* The examples' stream: a CUDA stream where there is a GPU, and a cpu stream elsewhere.
 * Compile with -DUSE_CUDA for the former. Any failure ends the job. */

#ifndef QUEUE_H
#define QUEUE_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef USE_CUDA
#include <cuda_runtime_api.h>
#endif

struct queue {
    MPIX_Stream stream;
    MPI_Comm comm; /* MPI_COMM_WORLD's ranks, ordered by the stream */
    bool gpu;
#ifdef USE_CUDA
    cudaStream_t cuda;
    cudaEvent_t event;
    cudaGraphExec_t graph;
    int blocks; /* this rank's share of the GPU's multiprocessors */
#endif
};

/* Selects a GPU for this rank, and returns whether every rank has one. Collective. */
bool select_gpu(void);

/* Both are collective. */
void queue_create(bool gpu, struct queue *queue);
void queue_destroy(struct queue *queue);

/* Memory for the queue's kernels, and host memory that it can copy to and from asynchronously. */
void *queue_alloc(const struct queue *queue, size_t bytes);
void queue_free(const struct queue *queue, void *buffer);
void *queue_alloc_host(const struct queue *queue, size_t bytes);
void queue_free_host(const struct queue *queue, void *buffer);

/* Enqueues a copy. */
void queue_copy(const struct queue *queue, void *to, const void *from, size_t bytes);
/* Enqueues a host function with its own copy of the arguments: a cpu stream's kernel launch. */
void queue_call(const struct queue *queue, void (*function)(void *), const void *args,
                size_t bytes);
/* Makes later work on queue wait for what is on leader now. */
void queue_follow(const struct queue *queue, const struct queue *leader);
void queue_synchronize(const struct queue *queue);

#ifdef USE_CUDA
/* Records what is enqueued between the first two, and replays it with the third. GPU only. */
void queue_begin_graph(struct queue *queue);
void queue_end_graph(struct queue *queue);
void queue_launch_graph(const struct queue *queue);
#endif

#endif
