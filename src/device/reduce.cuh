/* Reductions, as the copy kernel runs them. */
#ifndef MS_DEVICE_REDUCE_CUH
#define MS_DEVICE_REDUCE_CUH

#include <mpistream_device/sum.cuh>

#include "device/batch.h"

enum {
    WARP = 32,
    WARPS = MS_THREADS / WARP,
    DEPTH = 4 /* loads that a thread keeps in flight */
};

/* A pair is read and written part by part, so that its padding is left alone. */
template <class T> static __device__ T fetch(const T *at)
{
    return *(const volatile T *)at;
}

template <class T> static __device__ void put(T *at, T value)
{
    *at = value;
}

#define MS_PAIR(name, first, second)                                                               \
    static __device__ ms_##name fetch(const ms_##name *at)                                         \
    {                                                                                              \
        return {fetch(&at->first), fetch(&at->second)};                                            \
    }                                                                                              \
    static __device__ void put(ms_##name *at, ms_##name value)                                     \
    {                                                                                              \
        at->first = value.first;                                                                   \
        at->second = value.second;                                                                 \
    }
MS_PAIR(i16_int, value, index)
MS_PAIR(i32_int, value, index)
MS_PAIR(i64_int, value, index)
MS_PAIR(f32_int, value, index)
MS_PAIR(f64_int, value, index)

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

/* How a thread's 16 bytes, or the fewer at the end, are read and written. */
struct in_words {
    unsigned bytes;
    bool is_vector;

    __device__ uint4 load(uint64_t at) const
    {
        const unsigned *words = (const unsigned *)at;
        uint4 value = {};

        if (is_vector)
            return __ldcv((const uint4 *)at);
        value.x = __ldcv(words);
        value.y = bytes > 4 ? __ldcv(words + 1) : 0;
        value.z = bytes > 8 ? __ldcv(words + 2) : 0;
        value.w = bytes > 12 ? __ldcv(words + 3) : 0;
        return value;
    }

    __device__ void store(uint64_t at, uint4 value) const
    {
        const unsigned words[] = {value.x, value.y, value.z, value.w};

        if (is_vector)
            __stwb((uint4 *)at, value);
#pragma unroll
        for (unsigned k = 0; k < 4; k++)
            if (!is_vector && 4 * k < bytes)
                __stwb((unsigned *)at + k, words[k]);
    }
};

struct in_bytes {
    unsigned bytes;

    __device__ uint4 load(uint64_t at) const
    {
        unsigned char pieces[16];
        uint4 value;

#pragma unroll
        for (unsigned k = 0; k < 16; k++)
            pieces[k] = k < bytes ? __ldcv((const unsigned char *)at + k) : 0;
        memcpy(&value, pieces, 16);
        return value;
    }

    __device__ void store(uint64_t at, uint4 value) const
    {
        unsigned char pieces[16];

        memcpy(pieces, &value, 16);
#pragma unroll
        for (unsigned k = 0; k < 16; k++)
            if (k < bytes)
                __stwb((unsigned char *)at + k, pieces[k]);
    }
};

/* The vector at an offset of every source. Their loads overlap, Depth at a time. */
template <class Sum, int Depth, class Access>
static __device__ __forceinline__ void reduce_vector(const ms_reduction *reduction, uint64_t offset,
                                                     Access access)
{
    const int type = reduction->type, op = reduction->op, sources = reduction->sources;
    Sum sum = {};

#pragma unroll 1
    for (int next = sources - 1; next >= 0;) {
        uint4 values[Depth];
#pragma unroll
        for (int k = 0; k < Depth; k++)
            if (next - k >= 0)
                values[k] = access.load(reduction->at[next - k] + offset);
#pragma unroll 1
        for (const int end = max(next - Depth, -1); next > end; next--) {
            if (next == sources - 1)
                sum.start(values[0]);
            else
                sum.take(type, op, values[0]);
#pragma unroll
            for (int k = 1; k < Depth; k++)
                values[k - 1] = values[k];
        }
    }

    const uint4 result = sum.result();
#pragma unroll 1
    for (int t = 0; t < reduction->targets; t++)
        access.store(reduction->at[sources + t] + offset, result);
}

template <class Sum, class Access>
static __device__ __forceinline__ void scan_vector(const ms_reduction *reduction, uint64_t offset,
                                                   Access access)
{
    const uint64_t *target = reduction->at + reduction->sources;
    Sum sum = {};
    uint4 prefix = {};

#pragma unroll 1
    for (int s = 0; s < reduction->sources; s++) {
        const uint4 value = access.load(reduction->at[s] + offset);
        const uint4 lower = prefix;
        if (s)
            sum.take(reduction->type, reduction->op, value);
        else
            sum.start(value);
        prefix = s ? sum.result() : value;
        if (s || reduction->mode == MS_REDUCE_SCAN)
            access.store(target[s] + offset, reduction->mode == MS_REDUCE_SCAN ? prefix : lower);
    }
}

template <class Sum>
static __device__ __noinline__ void do_odd_vector(const ms_reduction *reduction, uint64_t offset,
                                                  in_words words, bool has_words)
{
    if (has_words)
        scan_vector<Sum>(reduction, offset, words);
    else if (reduction->mode == MS_REDUCE_ALL)
        reduce_vector<Sum, 1>(reduction, offset, in_bytes{words.bytes});
    else
        scan_vector<Sum>(reduction, offset, in_bytes{words.bytes});
}

template <class Sum, int Sources, int Vectors>
static __device__ __forceinline__ void fold_each(const uint4 (&values)[Vectors][Sources],
                                                 int sources, int type, int op, uint4 *results)
{
#pragma unroll
    for (int k = 0; k < Vectors; k++) {
        Sum sum;
        sum.start(values[k][0]);
#pragma unroll
        for (int s = 1; s < Sources; s++)
            if (s < sources)
                sum.take(type, op, values[k][s]);
        results[k] = sum.result();
    }
}

/* A sum of floats asks once what it is, and has no code of other ops in its way. */
template <class Sum, int Sources, int Vectors>
static __device__ __forceinline__ void fold_vectors(const uint4 (&values)[Vectors][Sources],
                                                    int sources, int type, int op, uint4 *results)
{
    if (__builtin_expect(op == MS_SUM && type == MS_F32, true))
        fold_each<ms_as_is>(values, sources, MS_F32, MS_SUM, results);
    else
        fold_each<Sum>(values, sources, type, op, results);
}

/* Whole vectors, from at most so many sources. A thread has all the loads of several in flight. */
template <class Sum, int Sources, int Vectors>
static __device__ __forceinline__ void reduce_vectors(const ms_reduction *reduction, uint64_t first,
                                                      uint64_t step, uint64_t end)
{
    const int type = reduction->type, op = reduction->op, sources = reduction->sources;

#pragma unroll 1
    for (uint64_t offset = first; offset < end; offset += Vectors * step) {
        uint4 values[Vectors][Sources] = {};
#pragma unroll
        for (int s = 0; s < Sources; s++) {
            const uint64_t at = reduction->at[max(sources - 1 - s, 0)] + offset;
#pragma unroll
            for (int k = 0; k < Vectors; k++)
                if (s < sources && offset + k * step < end)
                    values[k][s] = __ldcv((const uint4 *)(at + k * step));
        }

        uint4 results[Vectors];
        fold_vectors<Sum>(values, sources, type, op, results);
#pragma unroll 1
        for (int t = 0; t < reduction->targets; t++) {
            const uint64_t at = reduction->at[sources + t] + offset;
#pragma unroll
            for (int k = 0; k < Vectors; k++)
                if (offset + k * step < end)
                    __stwb((uint4 *)(at + k * step), results[k]);
        }
    }
}

/* Gives the bytes that it has reduced: none if there are more sources than loads. */
template <class Sum, int Loads>
static __device__ __forceinline__ uint64_t reduce_whole_vectors(const ms_reduction *reduction,
                                                                uint64_t length, uint64_t first,
                                                                uint64_t step)
{
    const uint64_t end = length / 16 * 16;

    if (reduction->sources == 2)
        reduce_vectors<Sum, 2, Loads / 2>(reduction, first, step, end);
    else if (Loads == DEPTH || reduction->sources > Loads)
        return 0;
    else if (reduction->sources == 1)
        reduce_vectors<ms_as_is, 1, Loads>(reduction, first, step, end);
    else if (reduction->sources <= Loads / 2)
        reduce_vectors<Sum, Loads / 2, 2>(reduction, first, step, end);
    else
        reduce_vectors<Sum, Loads, 1>(reduction, first, step, end);
    return end;
}

/* 16 bytes a thread, in the largest pieces that the addresses and the length allow. */
template <class Sum, int Loads>
static __device__ __forceinline__ void reduce_dense(const ms_reduction *reduction, uint64_t length,
                                                    uint64_t first, uint64_t step)
{
    const unsigned lane = threadIdx.x % WARP;
    const unsigned count = reduction->sources + reduction->targets;
    const unsigned bits = (lane < count ? (unsigned)reduction->at[lane] : 0) |
                          (lane + WARP < count ? (unsigned)reduction->at[lane + WARP] : 0);
    const bool has_vectors = !__any_sync(~0U, bits % 16);
    const bool has_words = !__any_sync(~0U, bits % 4);
    uint64_t offset = first * 16;

    if (has_vectors && reduction->mode == MS_REDUCE_ALL)
        offset += reduce_whole_vectors<Sum, Loads>(reduction, length, offset, step * 16);
#pragma unroll 1
    for (; offset < length; offset += step * 16) {
        const unsigned bytes = (unsigned)min(length - offset, (uint64_t)16);
        const in_words words = {bytes, has_vectors && bytes == 16};

        if (has_words && bytes % 4 == 0 && reduction->mode == MS_REDUCE_ALL)
            reduce_vector<Sum, DEPTH>(reduction, offset, words);
        else
            do_odd_vector<Sum>(reduction, offset, words, has_words && bytes % 4 == 0);
    }
}

static __device__ __noinline__ void reduce_padded(const ms_reduction *reduction, uint64_t first,
                                                  uint64_t step)
{
    switch (reduction->type) {
#define MS_PADDED(enumerator, name)                                                                \
    case enumerator:                                                                               \
        reduce_elements<ms_##name, ms_apply_##name>(reduction, first, step);                       \
        break;
        MS_PADDED_TYPES(MS_PADDED)
    }
}

static __device__ constexpr unsigned dense_code(unsigned size)
{
    return size ? 1 + dense_code(size / 2) : 0;
}

/* For whole warps. The calling thread is number first of step, and keeps so many loads in flight.
 * The halves are inlined too, since the registers that a call needs would be spilled from the loops
 * of float. */
template <int Loads>
static __device__ __forceinline__ void run_reduction(const ms_reduction *reduction, uint64_t first,
                                                     uint64_t step)
{
#define MS_SIZE(enumerator, name) | uint64_t(dense_code(sizeof(ms_##name))) << 3 * (enumerator)
    constexpr uint64_t codes = 0 MS_DENSE_TYPES(MS_SIZE);
    /* A lone operand is copied: widening it would lose a NaN's bits. */
    const bool is_lone_half = reduction->type >= MS_F16 && reduction->sources == 1;
    const unsigned size = is_lone_half ? 2 : 1U << (codes >> 3 * reduction->type & 7) >> 1;

    if (size)
        reduce_dense<ms_as_is, Loads>(reduction, reduction->count * size, first, step);
    else if (reduction->type == MS_F16)
        reduce_dense<ms_in_floats<__half2>, Loads>(reduction, reduction->count * 2, first, step);
    else if (reduction->type == MS_BF16)
        reduce_dense<ms_in_floats<__nv_bfloat162>, Loads>(reduction, reduction->count * 2, first,
                                                          step);
    else
        reduce_padded(reduction, first, step);
}

#endif
