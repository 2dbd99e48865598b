/* How a block does its share of some moves. */
#ifndef MS_DEVICE_MOVES_CUH
#define MS_DEVICE_MOVES_CUH

#include "device/batch.h"
#include "device/reduce.cuh"
#include "device/strided.cuh"

/* Copies the tiles first, first + step, ... of a move; a tile is one warp's DEPTH loads. */
template <class T>
static __device__ __forceinline__ void copy_tiles(const ms_move &move, const char *src,
                                                  unsigned first, unsigned step)
{
    const bool in_batch = move.flags & MS_MOVE_INLINE;
    const uint64_t units = move.bytes / sizeof(T);
    const unsigned lane = threadIdx.x % WARP;
    char *dst = (char *)move.dst;

    for (uint64_t i = first * WARP * DEPTH + lane; i < units; i += step * WARP * DEPTH) {
        T value[DEPTH];
        if (sizeof(T) < 16) /* as in copy_as(), but clearing vectors makes long allgathers slower */
            for (int k = 0; k < DEPTH; k++)
                value[k] = T();
#pragma unroll
        for (int k = 0; k < DEPTH; k++)
            if (i + k * WARP < units)
                value[k] = load((const T *)src + i + k * WARP, in_batch);
#pragma unroll
        for (int k = 0; k < DEPTH; k++)
            if (i + k * WARP < units)
                ((T *)dst)[i + k * WARP] = value[k];
    }

    uint64_t tail = units * sizeof(T) + lane;
    if (first == 0 && tail < move.bytes)
        dst[tail] = load(src + tail, in_batch);
}

/* The 16 bytes that start skew bytes into this lane's vector, and end in the next lane's. */
static __device__ __forceinline__ uint4 realign(uint4 own, unsigned skew)
{
    unsigned words[] = {own.x, own.y, own.z, own.w};

    /* By two words, by one, and then by bytes. */
#pragma unroll
    for (int reach = 2; reach; reach /= 2) {
        if (!(skew & 4 * reach))
            continue;
        unsigned passed[2];
#pragma unroll
        for (int k = 0; k < reach; k++)
            passed[k] = __shfl_down_sync(~0U, words[k], 1);
#pragma unroll
        for (int k = 0; k < 4; k++)
            words[k] = k + reach < 4 ? words[k + reach] : passed[k + reach - 4];
    }

    const unsigned last = __shfl_down_sync(~0U, words[0], 1), bits = skew % 4 * 8;
    return {__funnelshift_r(words[0], words[1], bits), __funnelshift_r(words[1], words[2], bits),
            __funnelshift_r(words[2], words[3], bits), __funnelshift_r(words[3], last, bits)};
}

enum {
    REALIGN_FROM = 16 << 10, /* bytes */
    SECTOR = 32,
    WRITERS = WARP - 2 /* lanes that have a next one, and fill whole sectors */
};

/* As copy_tiles<uint4>(), for contiguous bytes at any addresses. The two ends go byte by byte, and
 * are long enough that no vector reaches past the source. */
static __device__ __forceinline__ void copy_realigned(const ms_move &move, unsigned first,
                                                      unsigned step)
{
    const unsigned lane = threadIdx.x % WARP;
    const unsigned head = 16 + -(move.dst + 16) % SECTOR;
    const unsigned skew = (move.src + head) % 16;
    const uint64_t end = head + (move.bytes - head) / 16 * 16 - 16;

    if (first == 0)
#pragma unroll 1
        for (unsigned i = lane; i < head + (move.bytes - end); i += WARP) {
            const uint64_t at = i < head ? i : i - head + end;
            *(char *)(move.dst + at) = __ldcv((const char *)(move.src + at));
        }

#pragma unroll 1
    for (uint64_t at = head + first * (DEPTH * WRITERS * 16); at < end;
         at += step * (DEPTH * WRITERS * 16)) {
        const int left = (int)min((end - at) / 16, (uint64_t)DEPTH * WARP) - (int)lane;
        uint4 value[DEPTH] = {};
#pragma unroll
        for (int k = 0; k < DEPTH; k++)
            if (k * WRITERS <= left)
                value[k] = __ldcv((const uint4 *)(move.src + at - skew) + lane + k * WRITERS);
#pragma unroll
        for (int k = 0; k < DEPTH; k++) {
            const uint4 whole = realign(value[k], skew);
            if (k * WRITERS < left && lane < WRITERS)
                ((uint4 *)(move.dst + at))[lane + k * WRITERS] = whole;
        }
    }
}

/* Each further case takes registers, which the attempts around this code would spill. */
static __device__ __forceinline__ void copy_move(const ms_move &move, const char *src,
                                                 unsigned first, unsigned step)
{
    if (move.unit == 16)
        copy_tiles<uint4>(move, src, first, step);
    else if (move.bytes >= REALIGN_FROM)
        copy_realigned(move, first, step);
    else if (move.unit >= 4)
        copy_tiles<unsigned>(move, src, first, step);
    else
        copy_tiles<char>(move, src, first, step);
}

/* The warps for a move with a layout, which is one of count. It gets enough that each thread has
 * one turn, and to spread its searches and scattered accesses, more up to an even share. */
static __device__ __forceinline__ unsigned strided_warps(const ms_move &move, unsigned count,
                                                         unsigned warps)
{
    const uint64_t most = ((move.bytes - 1) >> (__ffs(move.unit * WARP) - 1)) + 1;
    const uint64_t share = warps >> (32 - __clz(count - 1));

    return (unsigned)min(max((most + DEPTH - 1) / DEPTH, min(most, share)), (uint64_t)warps);
}

static __device__ __forceinline__ unsigned contiguous_warps(const ms_move &move, unsigned warps)
{
    const unsigned least = move.unit == 16 ? 16 : move.unit >= 4 ? 4 : 1;
    const unsigned tile = __ffs(least * WARP * DEPTH) - 1; /* at most the bytes of a warp's turn */

    return (unsigned)min(((move.bytes - 1) >> tile) + 1, (uint64_t)warps);
}

static __device__ __forceinline__ unsigned warps_for(const ms_move &move, unsigned count,
                                                     unsigned warps)
{
    return __builtin_expect(move.dst_layout | move.src_layout, false)
               ? strided_warps(move, count, warps)
               : contiguous_warps(move, warps);
}

/* The sum of the terms of the lanes before this one, which is among the first so many. */
static __device__ __forceinline__ unsigned sum_before(unsigned term, unsigned lanes)
{
    unsigned sum = term;

#pragma unroll 1
    for (unsigned reach = 1; reach < min(lanes, (unsigned)WARP); reach *= 2) {
        const unsigned earlier = __shfl_up_sync(~0U, sum, reach);
        sum += threadIdx.x % WARP >= reach ? earlier : 0;
    }
    return sum - term;
}

/* The warp is number first of the so many that the move uses. */
template <bool Reduces>
static __device__ __forceinline__ void run_move(const ms_move &move, const char *batch,
                                                unsigned first, unsigned used, unsigned share,
                                                unsigned shares)
{
    const char *src = (move.flags & MS_MOVE_INLINE ? batch : nullptr) + move.src;

    if (Reduces && move.flags & MS_MOVE_REDUCE)
        run_reduction<DEPTH>((const ms_reduction *)(batch + move.src),
                             share * MS_THREADS + threadIdx.x, shares * MS_THREADS);
    else if (__builtin_expect(move.dst_layout | move.src_layout, false))
        copy_strided(move, src, 0, first * WARP + threadIdx.x % WARP, used * WARP);
    else
        copy_move(move, src, first, shares * WARPS);
}

/* Does one block's share of the moves. Each move starts at the warp after the last that the one
 * before it needs, so that their latencies overlap. A lane looks at each, to find the warp's own.
 */
template <bool Reduces>
static __device__ __forceinline__ void run_moves(const ms_move *moves, unsigned count,
                                                 const char *batch, unsigned share, unsigned shares)
{
    const unsigned warps = shares * WARPS;
    unsigned warp =
        share * WARPS + threadIdx.x / WARP; /* counted from where the next move starts */

#pragma unroll 1
    for (unsigned seen = 0; seen < count; seen += WARP) {
        const bool has_move = seen + threadIdx.x % WARP < count;
        const ms_move &move = moves[has_move ? seen + threadIdx.x % WARP : seen];
        const bool reduces = Reduces && move.flags & MS_MOVE_REDUCE;
        const unsigned used = reduces ? 0 : warps_for(move, count, warps);
        const unsigned first =
            count > 1 ? (warp + WARP * warps - sum_before(used, count - seen)) % warps : warp;

        warp = __shfl_sync(~0U, first + warps - used, WARP - 1);
#pragma unroll 1
        for (unsigned own = __ballot_sync(~0U, has_move && (reduces || first < used)); own;
             own &= own - 1)
            run_move<Reduces>(moves[seen + __ffs(own) - 1], batch,
                              __shfl_sync(~0U, first, __ffs(own) - 1),
                              __shfl_sync(~0U, used, __ffs(own) - 1), share, shares);
    }
}

#endif
