/* Where a message's floats lie and what they should hold. Shared by C and the kernels. */

#ifndef MS_BENCH_DATA_H
#define MS_BENCH_DATA_H

#include <stddef.h>

#ifdef __CUDACC__
#define BENCH_ANYWHERE __host__ __device__
#else
#define BENCH_ANYWHERE
#endif

enum {
    MAX_SLICES = 6
};

/* A plane of floats within a buffer. All fields count floats. */
struct slice {
    size_t first;
    unsigned rows, row_stride;
    unsigned columns, column_stride;
};

/* Slices of equal size, each of which is one message. */
struct layout {
    int count;
    struct slice slices[MAX_SLICES];
};

/* The sum of the send buffers of some ranks, read shift floats further on. Summands are small
 * positive integers, so sums are exact in any order, and only the sum of no ranks is zero. */
struct pattern {
    unsigned seed;
    int first_rank, ranks;
    ptrdiff_t shift;
};

static inline BENCH_ANYWHERE size_t slice_size(const struct slice *slice)
{
    return (size_t)slice->rows * slice->columns;
}

static inline BENCH_ANYWHERE size_t slice_at(const struct slice *slice, unsigned i)
{
    return slice->first + (size_t)(i / slice->columns) * slice->row_stride +
           (size_t)(i % slice->columns) * slice->column_stride;
}

static inline BENCH_ANYWHERE float pattern_at(const struct pattern *pattern, size_t index)
{
    unsigned sum = 0;

    for (int rank = pattern->first_rank; rank < pattern->first_rank + pattern->ranks; rank++) {
        unsigned mix = ((unsigned)(index + pattern->shift) + pattern->seed * 7919U) * 2654435761U;

        mix = (mix ^ (mix >> 15) ^ (unsigned)rank * 40503U) * 2246822519U;
        sum += 1 + (mix >> 24);
    }
    return (float)sum;
}

#endif
