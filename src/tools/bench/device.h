/* The stream that the benchmark runs on, CUDA or cpu, with its memory and its kernels.
 * Any failure ends the job. */

#ifndef MS_BENCH_DEVICE_H
#define MS_BENCH_DEVICE_H

#include "data.h"

#include <mpi.h>
#include <stddef.h>

struct device {
    const char *(*name)(void);
    /* Equal on the ranks of a node for which memory_used() counts the same memory. */
    int (*memory_id)(void);
    size_t (*memory_used)(void);

    /* The caller frees the stream. The cpu device runs nothing until it has made one. */
    MPIX_Stream (*create_stream)(void);
    void (*synchronize)(void);
    void *(*cuda_stream)(void); /* NULL on the cpu device */

    float *(*alloc)(size_t count);
    void (*free)(float *buffer);
    float *(*alloc_pinned)(size_t count);
    void (*free_pinned)(float *buffer);

    /* These are enqueued. */
    void (*store)(float *cell, float value);
    void (*copy)(float *to, const float *from, size_t count);
    void (*pack)(float *packed, const float *array, const struct layout *layout);
    void (*unpack)(float *array, const float *packed, const struct layout *layout);

    /* These wait for the stream, and are done when they return. */
    void (*fill)(float *buffer, size_t count, struct pattern pattern);
    size_t (*count_matches)(const float *buffer, struct slice slice, struct pattern pattern);

    /* One graph at a time. NULL where there are no graphs. */
    void (*begin_graph)(void);
    void (*end_graph)(void);
    void (*launch_graph)(void);
    void (*destroy_graph)(void);
};

extern const struct device device_cpu;

/* Creates a context on this rank's GPU, or returns NULL if there is none. Needs no MPI. */
const struct device *device_cuda_open(void);

#endif
