/* The primitives of the collectives' kernels on a GPU. */
#ifndef MS_KERNEL_ROUTE_DEVICE_COLLECTIVE_KERNEL_CUH
#define MS_KERNEL_ROUTE_DEVICE_COLLECTIVE_KERNEL_CUH

#include "kernel_route/device/attempt_kernel.cuh"

#define MS_BLOCK_THREADS MS_THREADS
#define MS_WARP_THREADS WARP

#include "kernel_route/device/plain_kernel.h"

enum {
    LARGE_DEPTH = 2 * DEPTH /* these kernels have the registers for it */
};

MS_SHARED_CODE unsigned ms_thread(void)
{
    return threadIdx.x;
}

MS_SHARED_CODE unsigned ms_block(void)
{
    return blockIdx.x;
}

MS_SHARED_CODE unsigned ms_blocks(void)
{
    return gridDim.x;
}

MS_SHARED_CODE unsigned ms_staying_blocks(void)
{
    return stayers();
}

MS_SHARED_CODE void ms_await_stream(void)
{
    await_earlier_kernel();
}

MS_SHARED_CODE void ms_set_if_zero(uint64_t *word, uint32_t value)
{
    asm volatile("{ .reg .b32 old; atom.global.cas.b32 old, [%0], 0, %1; }"
                 :
                 : "l"(word), "r"(value));
}

MS_SHARED_CODE void ms_count_up(uint64_t *word, uint64_t amount)
{
    asm volatile("red.global.add.u64 [%0], %1;" : : "l"(word), "l"(amount));
}

MS_SHARED_CODE uint32_t ms_warp_or(uint32_t bits)
{
#if __CUDA_ARCH__ >= 800
    return __reduce_or_sync(~0U, bits);
#else
    for (int reach = WARP / 2; reach; reach /= 2)
        bits |= __shfl_xor_sync(~0U, bits, reach);
    return bits;
#endif
}

MS_SHARED_CODE unsigned ms_lowest_bit(uint64_t bits)
{
    return __ffsll(bits) - 1;
}

/* ---- Vectors ---- */

/* Loads or stores a vector that has gaps, or is not in whole words. */
MS_ASIDE uint4 access_in_bytes(ms_source source, uint32_t first, unsigned bytes, bool stores,
                               uint4 value)
{
    const unsigned unit = source.layout ? source.layout % MS_GRAIN : MS_VECTOR_BYTES;
    char pieces[MS_VECTOR_BYTES];
    char *at = nullptr;

    memcpy(pieces, &value, sizeof pieces);
#pragma unroll
    for (unsigned k = 0; k < sizeof pieces; k++, at++) {
        if (k >= bytes)
            continue;
        if (!(k & (unit - 1)))
            at = (char *)source.at + place(source.layout / MS_GRAIN * MS_GRAIN, 0, first + k);
        if (stores)
            __stwb(at, pieces[k]);
        else
            pieces[k] = __ldcv(at);
    }
    memcpy(&value, pieces, sizeof pieces);
    return value;
}

/* How a vector of a part is reached. */
struct vector_access {
    uint64_t at;
    in_words words;
    bool has_words;

    __device__ vector_access(const ms_attempt_part *part, uint32_t index)
    {
        const unsigned bytes =
            min(part->bytes - index * MS_VECTOR_BYTES, (unsigned)MS_VECTOR_BYTES);

        at = part->source.at + index * MS_VECTOR_BYTES;
        words = {bytes, (at | bytes) % MS_VECTOR_BYTES == 0};
        has_words = !part->source.layout && (at | bytes) % sizeof(uint32_t) == 0;
    }
};

MS_SHARED_CODE ms_vector ms_load_vector(const ms_attempt_part *part, uint32_t index)
{
    const vector_access access(part, index);

    return ms_as_vector(MS_USUALLY(access.has_words)
                            ? access.words.load(access.at)
                            : access_in_bytes(part->source, index * MS_VECTOR_BYTES,
                                              access.words.bytes, false, {}));
}

MS_SHARED_CODE void ms_store_vector(const ms_attempt_part *part, uint32_t index, ms_vector vector)
{
    const vector_access access(part, index);

    if (MS_USUALLY(access.has_words))
        access.words.store(access.at, ms_as_uint4(vector));
    else
        access_in_bytes(part->source, index * MS_VECTOR_BYTES, access.words.bytes, true,
                        ms_as_uint4(vector));
}

MS_SHARED_CODE ms_vector ms_combine(const ms_collective_attempt *collective,
                                    const ms_vector *operands, unsigned most)
{
    const unsigned count = collective->operands;
    ms_vector in_memory[MS_CHANNEL_RANKS];

    if (MS_USUALLY(collective->op == MS_SUM && collective->type == MS_F32))
        return ms_as_vector(ms_fold_as<ms_as_is>(operands, count, most, MS_F32, MS_SUM));
    if (MS_USUALLY(collective->op == MS_SUM && collective->type == MS_F64))
        return ms_as_vector(ms_fold_as<ms_as_is>(operands, count, most, MS_F64, MS_SUM));
#pragma unroll
    for (unsigned k = 0; k < most; k++)
        in_memory[k] = operands[k];
    return ms_as_vector(ms_fold_any(in_memory, count, collective->type, collective->op));
}

/* ---- Shares of large data ---- */

MS_ASIDE void run_share_of_moves(unsigned share, unsigned shares)
{
    run_moves<false>(the_run.batch.move, the_run.batch.moves, nullptr, share, shares);
}

/* A function of its own, which has the registers for its loads. Data that could be plain is shared
 * out as in copy_plain(). In longer data a warp's vectors are adjacent, which is faster. */
MS_ASIDE void copy_share_of_vectors(unsigned share, unsigned shares)
{
    const unsigned own = (share * MS_THREADS + threadIdx.x) * MS_VECTOR_BYTES;
    const unsigned step = shares * MS_THREADS * MS_VECTOR_BYTES;

#pragma unroll 1
    for (const ms_move *move = the_run.batch.move; move < the_run.batch.move + the_run.batch.moves;
         move++) {
        const unsigned bytes = (unsigned)move->bytes;
        const bool is_tiled = bytes > MS_SMALL_GRID_BYTES;
        const unsigned pitch = is_tiled ? MS_WARP_BYTES : step;
        const unsigned first =
            is_tiled ? own / MS_WARP_BYTES * MS_WARP_BYTES * LARGE_DEPTH + own % MS_WARP_BYTES
                     : own;
        const uint64_t from = move->src, to = move->dst;

#pragma unroll 1
        for (unsigned at = first; at < bytes; at += LARGE_DEPTH * step) {
            uint4 values[LARGE_DEPTH] = {};
#pragma unroll
            for (unsigned k = 0; k < LARGE_DEPTH; k++)
                if (at + k * pitch < bytes)
                    values[k] = __ldcv((const uint4 *)(from + (at + k * pitch)));
#pragma unroll
            for (unsigned k = 0; k < LARGE_DEPTH; k++)
                if (at + k * pitch < bytes)
                    __stwb((uint4 *)(to + (at + k * pitch)), values[k]);
        }
    }
}

MS_ASIDE void run_share_of_reduction(unsigned share, unsigned shares)
{
    run_reduction<LARGE_DEPTH>(ms_reduction_of(&the_run), share * MS_THREADS + threadIdx.x,
                               shares * MS_THREADS);
}

MS_SHARED_CODE void ms_run_moves(const ms_batch *batch, unsigned share, unsigned shares)
{
    const ms_move *move = &batch->move[threadIdx.x % WARP];

    static_assert(2 * MS_EDGES <= WARP, "a lane looks at each move");
    __syncthreads();
    if (__any_sync(~0U, threadIdx.x % WARP < batch->moves &&
                            (move->dst_layout | move->src_layout ||
                             (move->dst | move->src | move->bytes) % MS_VECTOR_BYTES)))
        run_share_of_moves(share, shares);
    else
        copy_share_of_vectors(share, shares);
}

MS_SHARED_CODE void ms_run_reduction(const ms_reduction *, unsigned share, unsigned shares)
{
    __syncthreads();
    run_share_of_reduction(share, shares);
}

template <unsigned Most>
static __device__ __forceinline__ void copy_plain(const ms_collective_attempt *collective,
                                                  const ms_plain_copies *copies, unsigned ranks)
{
    constexpr unsigned vectors = LARGE_DEPTH / Most;
    const unsigned step = gridDim.x * MS_THREADS * MS_VECTOR_BYTES;
    const unsigned sources = collective->operands ? collective->operands : ranks;

#pragma unroll 1
    for (unsigned first = (blockIdx.x * MS_THREADS + threadIdx.x) * MS_VECTOR_BYTES;
         first < collective->longest; first += vectors * step) {
        ms_vector values[vectors][Most] = {};

#pragma unroll
        for (unsigned k = 0; k < Most; k++) {
            const ms_plain_end from = copies->from[k];
#pragma unroll
            for (unsigned v = 0; v < vectors; v++)
                if (k < sources && first + v * step < from.bytes)
                    values[v][k] =
                        ms_as_vector(__ldcv((const uint4 *)(from.at + (first + v * step))));
        }

        const bool sums_floats = collective->op == MS_SUM && collective->type == MS_F32;
        ms_vector results[vectors];
#pragma unroll
        for (unsigned v = 0; v < vectors; v++)
            results[v] =
                ms_as_vector(ms_fold_as<ms_as_is>(values[v], sources, Most, MS_F32, MS_SUM));
        if (!sums_floats)
#pragma unroll
            for (unsigned v = 0; v < vectors; v++)
                results[v] = ms_combine(collective, values[v], Most);

#pragma unroll
        for (unsigned k = 0; k < Most; k++) {
            const ms_plain_end to = copies->to[k];
#pragma unroll
            for (unsigned v = 0; v < vectors; v++)
                if (k < ranks && first + v * step < to.bytes)
                    __stwb((uint4 *)(to.at + (first + v * step)),
                           ms_as_uint4(collective->operands ? results[v] : values[v][k]));
        }
    }
}

MS_SHARED_CODE void ms_copy_plain(const ms_attempt *attempt, const ms_run *run, unsigned most)
{
    if (most == 2)
        copy_plain<2>(&attempt->collective, &run->plain, attempt->ranks);
    else if (most == 4)
        copy_plain<4>(&attempt->collective, &run->plain, attempt->ranks);
    else
        copy_plain<8>(&attempt->collective, &run->plain, attempt->ranks);
}

/* ---- The whole ---- */

/* The first so many blocks go on as the copy kernel. */
template <bool Reduces> MS_ASIDE void serve_after_collective(ms_slot_view slot, unsigned servers)
{
    if (threadIdx.x == 0) {
        begin_relay_state(slot, &the_relay_state);
        the_relay_state.helpers = servers - 1;
        the_relay_state.shares = servers > 1 ? gridDim.x : 1;
    }
    __syncthreads();
    help_or_serve<Reduces>(slot);
}

template <ms_attempt_kind Kind, unsigned Parts>
static __device__ __forceinline__ void attempt_collective(const ms_attempt *attempt)
{
    constexpr bool is_large = Kind == MS_ATTEMPT_LARGE_COLLECTIVE;
    constexpr bool reduces = Kind == MS_ATTEMPT_ONE_SHOT_REDUCTION;
    constexpr unsigned ranks = Parts / (is_large ? 4 : 2);
    constexpr unsigned most = ranks < MS_CHANNEL_RANKS ? ranks : (unsigned)MS_CHANNEL_RANKS;

    if (is_large ? ms_try_mapped(attempt, &the_run, most) : ms_try_one_shot(attempt, reduces, most))
        return;

    const unsigned servers = is_large ? ms_run_large_collective(attempt, &the_run)
                                      : ms_run_one_shot(attempt, &the_run, reduces, most);
    if (servers)
        serve_after_collective<is_large || reduces>(attempt->slot, servers);
}

#endif
