/* The mover: the one kernel that copies, packs, reduces and waits. batch.h has its protocol. */
#include "datatype/locate.h"
#include "device/batch.h"
#include "device/fold.cuh"

enum {
    WARP = 32,
    WARPS = MS_THREADS / WARP,
    DEPTH = 4,        /* loads that a thread keeps in flight */
    PATIENCE = 200000 /* clock ticks that a block waits, if another can do its share */
};

/* Sources are loaded past the caches: the host and peers rewrite them while this kernel lives. */
template <class T> static __device__ T load(const T *at, bool in_batch)
{
    return in_batch ? *at : __ldcv(at);
}

/* Copies the tiles first, first + step, ... of a move; a tile is one warp's DEPTH loads. */
template <class T>
static __device__ __forceinline__ void copy_tiles(const ms_move &move, const char *src,
                                                  unsigned first, unsigned step)
{
    const bool in_batch = move.flags & MS_MOVE_INLINE;
    const uint64_t units = move.bytes / sizeof(T);
    const unsigned lane = threadIdx.x % WARP;
    char *dst = (char *)move.dst;

    if (move.layout) {
        const bool pack = move.flags & MS_MOVE_PACK;
        for (uint64_t i = first * WARP + lane; i < units; i += step * WARP) {
            int64_t flat = i * sizeof(T);
            int64_t disp = ms_locate((const int64_t *)move.layout, move.skip + flat).disp;
            *(T *)(dst + (pack ? flat : disp)) =
                load((const T *)(src + (pack ? disp : flat)), in_batch);
        }
        return;
    }

    for (uint64_t i = first * WARP * DEPTH + lane; i < units; i += step * WARP * DEPTH) {
        T value[DEPTH];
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

/* Does one block's share of the moves. Each move starts at a later warp, so that the latencies of
 * small ones overlap. */
template <bool Folds>
static __device__ __forceinline__ void run_moves(const ms_move *moves, unsigned count,
                                                 const char *batch, unsigned share, unsigned shares)
{
    const unsigned step = shares * WARPS;
    unsigned first = share * WARPS + threadIdx.x / WARP;

#pragma unroll 1
    for (unsigned m = 0; m < count; m++) {
        const ms_move &move = moves[m];
        const char *src = move.flags & MS_MOVE_INLINE ? batch + move.src : (const char *)move.src;

        if (Folds && move.flags & MS_MOVE_FOLD)
            run_fold((const ms_fold *)(batch + move.src), share * MS_THREADS + threadIdx.x,
                     shares * MS_THREADS);
        else if (move.unit == 16)
            copy_tiles<uint4>(move, src, first, step);
        else if (move.unit == 8)
            copy_tiles<uint2>(move, src, first, step);
        else if (move.unit == 4)
            copy_tiles<unsigned>(move, src, first, step);
        else if (move.unit == 2)
            copy_tiles<unsigned short>(move, src, first, step);
        else
            copy_tiles<char>(move, src, first, step);

        unsigned used = (unsigned)min(move.bytes / (WARP * DEPTH * 16) + 1, (uint64_t)step);
        first = first >= used ? first - used : first + step - used;
    }
}

/* Waits for batch number and brings it into shared memory. An impatient block may give up. */
static __device__ bool receive(const ms_mailbox *mailbox, uint32_t number, ms_batch *batch,
                               bool impatient)
{
    static_assert((int)MS_HEAD_WORDS == (int)WARP, "one warp polls the head");
    bool arrived = true;

    if (threadIdx.x < WARP) {
        const volatile uint64_t *word = &mailbox->head[threadIdx.x];
        const long long deadline = clock64() + PATIENCE;
        uint64_t value;
        do {
            value = *word; /* written by ms_mover_post() */
            arrived = __all_sync(~0U, value >> 32 == number);
        } while (!arrived && !(impatient && __any_sync(~0U, clock64() > deadline)));
        ((uint32_t *)batch)[threadIdx.x] = (uint32_t)value;
    }
    if (!__syncthreads_and(arrived))
        return false;

    if (batch->bytes > MS_HEAD_WORDS * 4) {
        static_assert(MS_THREADS * 16 == MS_BATCH_BYTES, "one load a thread fetches the rest");
        if (threadIdx.x >= MS_HEAD_WORDS / 4 && threadIdx.x * 16 < batch->bytes)
            ((uint4 *)batch)[threadIdx.x] = __ldcv((const uint4 *)&mailbox->batch + threadIdx.x);
        __syncthreads();
    }
    return true;
}

static __device__ __forceinline__ void ring(const ms_launch &launch)
{
    uint32_t turn = 0;

    if (launch.counter && threadIdx.x == MS_THREADS - 1)
        turn = atomicAdd((unsigned *)launch.counter, 1);
    if (launch.moves) {
        run_moves<false>(launch.move, launch.moves, nullptr, 0, 1);
        __syncthreads();
    }
    if (!launch.bell || threadIdx.x != MS_THREADS - 1)
        return;

    if (launch.rewind)
        *(volatile uint32_t *)launch.rewind = launch.rewind_to;
    if (launch.moves || launch.rewind)
        __threadfence_system(); /* the host reads both once it has seen the bell */
    if (launch.counter)
        ((volatile uint64_t *)launch.bell)[turn % MS_TICKETS] =
            (uint64_t)(turn + 1) << 32 | launch.ticket;
    else
        *(volatile uint32_t *)launch.bell = 1;
}

/* Counts this block out of the first batch. The last one learns which blocks gave up. */
static __device__ bool is_last(ms_tally *tally, bool present, unsigned long long *absent)
{
    bool last = false;

    if (threadIdx.x == 0) {
        if (!present) {
            atomicOr(&tally->absent, 1ULL << blockIdx.x);
            __threadfence();
        }
        last = atomicInc(&tally->left, gridDim.x - 1) == gridDim.x - 1;
        if (last && gridDim.x <= MS_SPIN_BLOCKS)
            *absent = atomicExch(&tally->absent, 0);
    }
    return __syncthreads_or(last);
}

/* The whole grid serves the first batch. Blocks that wait long for it leave, so that they cannot
 * starve the work they wait for; the last block out does their shares, and all later batches. */
template <bool Folds>
static __device__ __forceinline__ void serve(const ms_launch &launch, uint32_t number)
{
    __shared__ __align__(16) ms_batch batch;
    __shared__ unsigned long long absent;
    ms_mailbox *mailbox = (ms_mailbox *)launch.mailbox;
    ms_tally *tally = (ms_tally *)launch.tally;
    unsigned share = blockIdx.x;
    unsigned shares = gridDim.x;
    bool alone = shares == 1;
    bool present = false;

    if (threadIdx.x == 0)
        absent = 0;
    for (;;) {
        if (!present)
            present = receive(mailbox, number, &batch, !alone && shares <= MS_SPIN_BLOCKS);
        if (present)
            run_moves<Folds>(batch.move, batch.moves, (const char *)&batch, share, shares);
        __syncthreads();
        if (threadIdx.x == 0 && present && !(batch.flags & MS_BATCH_QUIET))
            __threadfence_system(); /* whoever sees done also sees what this block wrote */

        if (!alone && !is_last(tally, present, &absent))
            return;
        alone = true;
        if (unsigned long long rest = absent) {
            share = __ffsll(rest) - 1;
            __syncthreads();
            if (threadIdx.x == 0)
                absent = rest & (rest - 1);
            continue;
        }

        const bool leave = batch.flags & MS_BATCH_LEAVE;
        if (threadIdx.x == 0) {
            /* The host may give the slot to another stream once it sees done, but that stream's
             * launch takes far longer than this store. */
            if (leave)
                *(volatile uint32_t *)&tally->served = number;
            *(volatile uint32_t *)&mailbox->done = number;
        }
        if (leave)
            return;
        __syncthreads();
        number++;
        share = 0;
        shares = 1;
        present = false;
    }
}

template <bool Folds> static __device__ void mover(const ms_launch &launch)
{
    uint32_t served = launch.tally ? ((const volatile ms_tally *)launch.tally)->served : 0;

    if (blockIdx.x == 0)
        ring(launch);
    if (launch.mailbox)
        serve<Folds>(launch, served + 1);
}

extern "C" __global__ void __launch_bounds__(MS_THREADS, 3)
    ms_mover(const __grid_constant__ ms_launch launch)
{
    mover<false>(launch);
}

extern "C" __global__ void __launch_bounds__(MS_THREADS, 3)
    ms_mover_folding(const __grid_constant__ ms_launch launch)
{
    mover<true>(launch);
}
