/* Reductions, as the copy kernel runs them. */
#ifndef MS_DEVICE_REDUCE_CUH
#define MS_DEVICE_REDUCE_CUH

#include "device/batch.h"
#include "device/reduce_ops.h"

/* An element is read and written part by part, so it needs only the alignment of its parts, and
 * padding is left alone. */
template <class T> static __device__ T fetch(const T *at)
{
    return *(const volatile T *)at;
}

template <class T> static __device__ void put(T *at, T value)
{
    *at = value;
}

#define MS_PARTS(name, first, second)                                                              \
    static __device__ ms_##name fetch(const ms_##name *at)                                         \
    {                                                                                              \
        return {fetch(&at->first), fetch(&at->second)};                                            \
    }                                                                                              \
    static __device__ void put(ms_##name *at, ms_##name value)                                     \
    {                                                                                              \
        at->first = value.first;                                                                   \
        at->second = value.second;                                                                 \
    }
MS_PARTS(c32, re, im)
MS_PARTS(c64, re, im)
MS_PARTS(i16_int, value, index)
MS_PARTS(i32_int, value, index)
MS_PARTS(i64_int, value, index)
MS_PARTS(f32_int, value, index)
MS_PARTS(f64_int, value, index)

template <class T, T Apply(int, T, T)>
static __device__ void reduce_elements(const ms_reduction *reduction, uint64_t first, uint64_t step)
{
    const uint64_t *target = reduction->at + reduction->sources;
    const int last = reduction->sources - 1;

    for (uint64_t i = first; i < reduction->count; i += step) {
        if (reduction->mode == MS_REDUCE_ALL) {
            T sum = fetch((const T *)reduction->at[last] + i);
#pragma unroll 1
            for (int s = last - 1; s >= 0; s--)
                sum = Apply(reduction->op, fetch((const T *)reduction->at[s] + i), sum);
#pragma unroll 1
            for (int t = 0; t < reduction->targets; t++)
                put((T *)target[t] + i, sum);
            continue;
        }

        T sum = fetch((const T *)reduction->at[0] + i);
        if (reduction->mode == MS_REDUCE_SCAN)
            put((T *)target[0] + i, sum);
#pragma unroll 1
        for (int s = 1; s <= last; s++) {
            T next = Apply(reduction->op, sum, fetch((const T *)reduction->at[s] + i));
            put((T *)target[s] + i, reduction->mode == MS_REDUCE_SCAN ? next : sum);
            sum = next;
        }
    }
}

template <class T, T Apply(int, T, T)>
static __device__ __forceinline__ uint4 apply_vector(int op, uint4 a, uint4 b)
{
    T x[16 / sizeof(T)], y[16 / sizeof(T)];

    memcpy(x, &a, 16);
    memcpy(y, &b, 16);
#pragma unroll
    for (unsigned k = 0; k < 16 / sizeof(T); k++)
        y[k] = Apply(op, x[k], y[k]);
    memcpy(&b, y, 16);
    return b;
}

/* 16 bytes a thread, with two loads in flight. */
template <class T, T Apply(int, T, T)>
static __device__ void reduce_dense(const ms_reduction *reduction, uint64_t first, uint64_t step)
{
    const bool wide = reduction->aligned && reduction->mode == MS_REDUCE_ALL;
    const uint64_t vectors = wide ? reduction->count / (16 / sizeof(T)) : 0;
    const uint64_t *target = reduction->at + reduction->sources;
    const int last = reduction->sources - 1;
    const int op = reduction->op;

    for (uint64_t i = first; i < vectors; i += step) {
        uint4 sum = __ldcv((const uint4 *)reduction->at[last] + i);
        uint4 next = last ? __ldcv((const uint4 *)reduction->at[last - 1] + i) : sum;
#pragma unroll 1
        for (int s = last - 1; s >= 0; s--) {
            uint4 value = next;
            if (s)
                next = __ldcv((const uint4 *)reduction->at[s - 1] + i);
            sum = apply_vector<T, Apply>(op, value, sum);
        }
#pragma unroll 1
        for (int t = 0; t < reduction->targets; t++)
            ((uint4 *)target[t])[i] = sum;
    }
    reduce_elements<T, Apply>(reduction, vectors * (16 / sizeof(T)) + first, step);
}

/* The calling thread is number first of step. */
static __device__ __forceinline__ void run_reduction(const ms_reduction *reduction, uint64_t first,
                                                     uint64_t step)
{
    switch (reduction->type) {
#define MS_DENSE(enumerator, name)                                                                 \
    case enumerator:                                                                               \
        reduce_dense<ms_##name, ms_apply_##name>(reduction, first, step);                          \
        break;
#define MS_PADDED(enumerator, name)                                                                \
    case enumerator:                                                                               \
        reduce_elements<ms_##name, ms_apply_##name>(reduction, first, step);                       \
        break;
        MS_DENSE_TYPES(MS_DENSE)
        MS_PADDED_TYPES(MS_PADDED)
    }
}

#endif
