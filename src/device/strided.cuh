/* How warps make a move that has a layout at either end, or at both. */
#ifndef MS_DEVICE_STRIDED_CUH
#define MS_DEVICE_STRIDED_CUH

#include "datatype/locate.h"
#include "device/batch.h"
#include "device/reduce.cuh"

enum : unsigned {
    /* Packed bytes up to which a thread's offsets fit 32 bits, also those a turn past the end. */
    LONGEST_NESTED = UINT32_MAX - 2 * DEPTH * MS_MOST_BLOCKS * MS_THREADS * 16
};

/* Sources are loaded past the caches: the host and peers rewrite them while this kernel lives. */
template <class T> static __device__ T load(const T *at, bool in_batch)
{
    return in_batch ? *at : __ldcv(at);
}

/* ---- Any layout: a search for each unit ---- */

static __device__ __noinline__ int64_t locate(uint64_t layout, uint64_t offset)
{
    return ms_locate((const int64_t *)layout, offset).disp;
}

static __device__ int64_t place(uint64_t layout, uint64_t skip, uint64_t offset)
{
    return layout ? locate(layout, skip + offset) : (int64_t)offset;
}

/* Makes the first count of N copies, all their loads first. also_to is as in copy_strided(). */
template <class T, int N>
static __device__ __forceinline__ void copy_as(const uint64_t (&to)[N], const uint64_t (&from)[N],
                                               unsigned count, bool in_batch, uint64_t also_to,
                                               unsigned spacing)
{
    T values[N] = {}; /* left undefined, they would hold their registers throughout the kernel */

#pragma unroll
    for (int k = 0; k < N; k++)
        if (k < count)
            values[k] = load((const T *)from[k], in_batch);
#pragma unroll
    for (int k = 0; k < N; k++)
        if (k < count) {
            __stwb((T *)to[k], values[k]);
            if (also_to)
                __stwb((T *)(also_to + k * spacing), values[k]);
        }
}

template <int N>
static __device__ __forceinline__ void copy_units(const ms_move &move, const uint64_t (&to)[N],
                                                  const uint64_t (&from)[N], unsigned count,
                                                  uint64_t also_to, unsigned spacing)
{
    const bool in_batch = move.flags & MS_MOVE_INLINE;

    if (move.unit == 4)
        copy_as<unsigned>(to, from, count, in_batch, also_to, spacing);
    else if (move.unit == 8)
        copy_as<uint2>(to, from, count, in_batch, also_to, spacing);
    else if (move.unit == 16)
        copy_as<uint4>(to, from, count, in_batch, also_to, spacing);
    else if (move.unit == 2)
        copy_as<unsigned short>(to, from, count, in_batch, also_to, spacing);
    else
        copy_as<char>(to, from, count, in_batch, also_to, spacing);
}

static __device__ __forceinline__ void copy_searching(const ms_move &move, const char *src,
                                                      uint64_t also_to, unsigned first,
                                                      unsigned spacing)
{
#pragma unroll 1
    for (uint64_t at = first; at < move.bytes; at += spacing) {
        const uint64_t from[] = {(uint64_t)src + place(move.src_layout, move.skip, at)};
        const uint64_t to[] = {move.dst + place(move.dst_layout, move.skip, at)};

        copy_units(move, to, from, 1, also_to ? also_to + at : 0, 0);
    }
}

/* ---- Nested loops, as of subarrays and vectors: several units at once, in 32 bits ---- */

/* Each lane holds a word of a layout, so the warp has all its loops after one trip to memory. */
static __device__ __forceinline__ int64_t hold_word(uint64_t layout)
{
    static_assert((int)MS_LAYOUT_WORDS == (int)WARP, "a lane holds one");
    return layout ? __ldca((const int64_t *)layout + threadIdx.x % WARP) : 0;
}

template <class T> static __device__ __forceinline__ T held_word(int64_t held, unsigned index)
{
    return __shfl_sync(~0U, (T)held, index);
}

/* For a whole warp: gives the addresses of each lane's units at one end of a move. False unless the
 * words that it holds are loops down to the run. */
static __device__ __forceinline__ bool place_in_loops(const ms_move &move, uint64_t origin,
                                                      uint64_t layout, int64_t held, unsigned first,
                                                      unsigned spacing, uint64_t (&at)[DEPTH])
{
    uint32_t offsets[DEPTH];
    bool is_run = !layout;

#pragma unroll
    for (int k = 0; k < DEPTH; k++) {
        offsets[k] = first + (layout ? (uint32_t)move.skip : 0) + k * spacing;
        at[k] = origin;
    }
#pragma unroll 1
    for (unsigned node = 0; !is_run; is_run = !node) {
        const unsigned kind = held_word<unsigned>(held, node + MS_LOOP_KIND);
        const uint64_t size = held_word<uint64_t>(held, node + MS_LOOP_SIZE);
        const uint64_t stride = held_word<uint64_t>(held, node + MS_LOOP_STRIDE);
        const uint64_t reciprocal = held_word<uint64_t>(held, node + MS_LOOP_RECIPROCAL);

        if (node + MS_LOOP_WORDS > MS_LAYOUT_WORDS || kind != MS_NODE_LOOP)
            return false;
        node = held_word<unsigned>(held, node + MS_LOOP_CHILD);
        if (size >= move.skip + move.bytes) /* mostly the header, of a single element */
            continue;
#pragma unroll
        for (int k = 0; k < DEPTH; k++) {
            const uint32_t index = ms_divide(offsets[k], reciprocal);
            offsets[k] -= index * (uint32_t)size;
            at[k] += index * stride;
        }
    }
#pragma unroll
    for (int k = 0; k < DEPTH; k++)
        at[k] += offsets[k];
    return true;
}

/* False, with nothing done, if the move needs more than that. */
static __device__ __forceinline__ bool copy_nested(const ms_move &move, const char *src,
                                                   uint64_t also_to, unsigned first,
                                                   unsigned spacing)
{
    if (move.skip + move.bytes > LONGEST_NESTED)
        return false;

    const int64_t src_word = hold_word(move.src_layout), dst_word = hold_word(move.dst_layout);
    const unsigned bytes = (unsigned)move.bytes;
#pragma unroll 1
    for (unsigned at = first; __any_sync(~0U, at < bytes); at += DEPTH * spacing) {
        uint64_t from[DEPTH], to[DEPTH];
        unsigned count = 0;

        if (!place_in_loops(move, (uint64_t)src, move.src_layout, src_word, at, spacing, from) ||
            !place_in_loops(move, move.dst, move.dst_layout, dst_word, at, spacing, to))
            return false;
#pragma unroll
        for (int k = 0; k < DEPTH; k++)
            count += at + k * spacing < bytes;
        copy_units(move, to, from, count, also_to ? also_to + at : 0, spacing);
    }
    return true;
}

/* The share of one of so many threads, which are whole warps. src stands for the move's. also_to is
 * 0, or gets the packed bytes too. */
static __device__ __forceinline__ void copy_strided(const ms_move &move, const char *src,
                                                    uint64_t also_to, unsigned thread,
                                                    unsigned threads)
{
    const unsigned first = thread * move.unit, spacing = threads * move.unit;

    if (!copy_nested(move, src, also_to, first, spacing))
        copy_searching(move, src, also_to, first, spacing);
}

#endif
