/* The primitives of attempt_kernel.h on a GPU, and the attempts that the first block makes while
 * the others help. */
#ifndef MS_KERNEL_ROUTE_DEVICE_ATTEMPT_KERNEL_CUH
#define MS_KERNEL_ROUTE_DEVICE_ATTEMPT_KERNEL_CUH

#include "device/slot.cuh"

/* The leader is the last warp, which is the least likely to have something to copy. */
#define MS_LEADS (threadIdx.x >= MS_THREADS - WARP)
#define MS_SIGNALS (threadIdx.x / WARP == WARPS - 2)
#define MS_PLAIN_TILES 8
#define MS_FIRST (threadIdx.x % WARP == 0)
#define MS_LOCKS (threadIdx.x == 2 * WARP)
#define MS_FOR(i, count) for (unsigned i = threadIdx.x, once = 1; once && i < (count); once = 0)
#define MS_FOR_MANY(i, count) for (unsigned i = threadIdx.x; i < (count); i += MS_THREADS)
#define MS_FOR_LANES(i, count)                                                                     \
    for (unsigned i = threadIdx.x % WARP, once = 1; once && i < (count); once = 0)
#define MS_FOR_TILES(i, count)                                                                     \
    for (unsigned shift = tile_shift(count); shift; shift = 0)                                     \
        for (ms_tile tile = {threadIdx.x & ((1U << shift) - 1), 1U << shift}; tile.threads;        \
             tile.threads = 0)                                                                     \
    _Pragma("unroll 1") for (unsigned i = threadIdx.x >> shift; i < (count);                       \
                             i += MS_THREADS >> shift)

static __device__ __forceinline__ unsigned tile_shift(unsigned parts)
{
    return parts > 4 ? 5 : parts > 2 ? 6 : parts > 1 ? 7 : 8;
}

#include "kernel_route/device/message_kernel.h"

static __shared__ __align__(16) ms_run the_run;
static __shared__ relay_state the_relay_state;

MS_SHARED_CODE uint64_t ms_swap(uint64_t *word, uint64_t value)
{
    asm volatile("atom.global.exch.b64 %0, [%1], %0;" : "+l"(value) : "l"(word));
    return value;
}

MS_SHARED_CODE uint32_t ms_add(uint32_t *in_run, uint32_t amount)
{
    return atomicAdd(in_run, amount);
}

MS_SHARED_CODE unsigned ms_count_bits(uint64_t bits)
{
    return __popcll(bits);
}

MS_SHARED_CODE void ms_ring(const ms_doorbell_view *doorbell, uint32_t state)
{
    ring(*doorbell, take_turn(*doorbell), state);
}

/* As copy_tiles(), for what is short and contiguous. The tail is on its way while the rest is. */
template <class T>
static __device__ __forceinline__ void copy_brief(ms_tile tile, char *to, char *also_to,
                                                  const char *from, uint32_t bytes)
{
    const unsigned units = bytes / sizeof(T);
    const unsigned tail = units * sizeof(T) + tile.thread;
    const char last = tail < bytes ? __ldcv(from + tail) : 0;

#pragma unroll 1
    for (unsigned i = tile.thread / WARP * WARP * DEPTH + tile.thread % WARP; i < units;
         i += tile.threads * DEPTH) {
        T value[DEPTH];
#pragma unroll
        for (int k = 0; k < DEPTH; k++)
            if (i + k * WARP < units)
                value[k] = __ldcv((const T *)from + i + k * WARP);
#pragma unroll
        for (int k = 0; k < DEPTH; k++)
            if (i + k * WARP < units) {
                __stwb((T *)to + i + k * WARP, value[k]);
                if (also_to)
                    __stwb((T *)also_to + i + k * WARP, value[k]);
            }
    }
    if (tail < bytes) {
        __stwb(to + tail, last);
        if (also_to)
            __stwb(also_to + tail, last);
    }
}

MS_ASIDE void copy_askew(ms_tile tile, ms_source to, uint64_t also_to, ms_source from,
                         uint32_t bytes)
{
    if (to.layout | from.layout) {
        ms_move move = {};
        ms_describe_move(&move, to, from, bytes);
        copy_strided(move, (const char *)move.src, also_to, tile.thread, tile.threads);
    } else if ((to.at | from.at) % 4 == 0) {
        copy_brief<unsigned>(tile, (char *)to.at, (char *)also_to, (const char *)from.at, bytes);
    } else {
        copy_brief<char>(tile, (char *)to.at, (char *)also_to, (const char *)from.at, bytes);
    }
}

/* What is shorter than a vector is all tail. */
MS_SHARED_CODE void ms_copy(ms_tile tile, ms_source to, uint64_t also_to, ms_source from,
                            uint32_t bytes)
{
    if (to.layout | from.layout || ((to.at | from.at) % 16 && bytes >= 16))
        copy_askew(tile, to, also_to, from, bytes);
    else
        copy_brief<uint4>(tile, (char *)to.at, (char *)also_to, (const char *)from.at, bytes);
}

MS_SHARED_CODE ms_vector ms_load_plain(const ms_attempt_part *part, uint32_t index)
{
    const uint32_t first = index * MS_VECTOR_BYTES;

    return ms_read_words(part->source.at + first, (int)(part->bytes - first));
}

MS_SHARED_CODE void ms_store_plain(const ms_attempt_part *part, uint32_t index, ms_vector vector)
{
    const uint32_t first = index * MS_VECTOR_BYTES;

    ms_write_words(part->source.at + first, (int)(part->bytes - first), vector);
}

/* The first half of the block. */
MS_SHARED_CODE unsigned ms_deal_threads(unsigned count, ms_tile *tile)
{
    const unsigned shift = __clz(max(count, 1U) - 1) - __clz(MS_THREADS / 2 - 1);

    *tile = {threadIdx.x & ((1U << shift) - 1), 1U << shift};
    return threadIdx.x >> shift;
}

MS_SHARED_CODE bool ms_warp_any(bool claim)
{
    __syncwarp();
    return __any_sync(~0U, claim);
}

MS_SHARED_CODE uint32_t ms_warp_sum(uint32_t term)
{
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(~0U, term);
#else
    for (int reach = WARP / 2; reach; reach /= 2)
        term += __shfl_xor_sync(~0U, term, reach);
    return term;
#endif
}

MS_SHARED_CODE uint32_t ms_warp_clock(void)
{
    return __shfl_sync(~0U, (uint32_t)clock(), 0);
}

/* By warps that have nothing else to load, and past the constant cache, whose misses take slice. */
MS_SHARED_CODE void ms_load_parts(const ms_attempt *attempt, ms_run *run)
{
    const unsigned i = threadIdx.x - 3 * WARP;
    const uint64_t *words = (const uint64_t *)attempt->parts + 2 * i;

    static_assert(sizeof run->parts == 4 * WARP * 2 * sizeof *words, "four warps load them");
    asm("" : "+l"(words));
    if (i < attempt->part_count * 2U) {
        const uint64_t first = words[0], second = words[1];
        ((uint64_t *)run->parts)[2 * i] = first;
        ((uint64_t *)run->parts)[2 * i + 1] = second;
    }
}

template <bool Reduces> MS_ASIDE void do_batch(ms_slot_view slot)
{
    share_out<Reduces>(slot, &the_run.batch, &the_relay_state);
}

MS_ASIDE void run_batch(ms_slot_view slot, uint32_t flags)
{
    const bool is_last = flags & MS_BATCH_LEAVE;
    ms_batch *batch = &the_run.batch;

    __syncthreads();
    if (threadIdx.x == 0) {
        batch->bytes += offsetof(ms_batch, move) + batch->moves * sizeof(ms_move);
        batch->flags = flags;
    }
    __syncthreads();
    do_batch<false>(slot);
    __syncthreads();
    if (threadIdx.x == 0) {
        batch->moves = batch->bytes = 0;
        the_relay_state.shares = is_last ? 1 : the_relay_state.shares;
    }
}

MS_SHARED_CODE void ms_run_batch(const ms_attempt *attempt, ms_run *, bool is_last)
{
    const uint32_t flags =
        (is_last ? MS_BATCH_LEAVE : 0) | (attempt->flags & MS_FAR ? MS_BATCH_FAR : 0);

    run_batch(attempt->slot, flags);
}

MS_ASIDE void dismiss_helpers(ms_slot_view slot)
{
    dismiss(slot, &the_relay_state);
}

MS_SHARED_CODE void ms_dismiss_helpers(const ms_attempt *attempt)
{
    if (the_relay_state.shares > 1)
        dismiss_helpers(attempt->slot);
}

/* One load from each line of the constant cache. */
MS_SHARED_CODE void ms_fetch_argument(const ms_attempt *attempt, unsigned parts)
{
    uint32_t any = 0;

#pragma unroll
    for (unsigned at = 0; at < ms_attempt_bytes(parts); at += 64)
        any |= *(const uint32_t *)((const char *)attempt + at);
    if (any == UINT32_MAX) /* which only keeps the loads */
        __nanosleep(0);
}

MS_SHARED_CODE void ms_stop_waiting(void)
{
    let_next_kernel_begin();
}

/* As the copy kernel does. */
template <bool Reduces>
static __device__ __forceinline__ void help_or_serve(const ms_slot_view &slot)
{
    uint32_t number = blockIdx.x ? 0 : ((const volatile ms_counters *)slot.counters)->served;

    do {
        if (!blockIdx.x)
            receive(slot, ++number, &the_run.batch);
        do_batch<Reduces>(slot);
    } while (!blockIdx.x && finish_batch(slot, &the_run.batch, number));
}

template <bool HasPlainPath, bool IsLong>
static __device__ __forceinline__ void attempt_messages(const ms_attempt *attempt)
{
    ms_fetch_argument(attempt, 4);
    await_earlier_kernel();
    if (attempt->flags & MS_HURRIED && gridDim.x == 1) /* its wait takes as little room */
        let_next_kernel_begin();
    if (threadIdx.x == MS_THREADS - 2 * WARP - 1)
        begin_relay_state(attempt->slot, &the_relay_state);

    const ms_message_stage stage =
        HasPlainPath && !blockIdx.x ? ms_try_messages(attempt, &the_run, IsLong) : MS_STAGE_OUTSIDE;
    if (stage == MS_STAGE_ENDED)
        return;
    if (blockIdx.x || !attempt->lock)
        __syncthreads(); /* as the others soon do */
    if (blockIdx.x || ms_attempt_messages(attempt, &the_run, stage))
        help_or_serve<false>(attempt->slot);
}

static __device__ __forceinline__ void attempt_completion(const ms_attempt *attempt)
{
    ms_fetch_argument(attempt, 0);
    await_earlier_kernel();
    if (MS_USUALLY(ms_is_known_complete(attempt) && (blockIdx.x || attempt->doorbell.counter)))
        return;
    if (threadIdx.x == 0)
        begin_relay_state(attempt->slot, &the_relay_state);
    __syncthreads();
    if (blockIdx.x || ms_check_completion(attempt, &the_run))
        help_or_serve<true>(attempt->slot);
}

#endif
