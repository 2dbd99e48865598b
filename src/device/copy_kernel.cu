/* The copy kernel: the one kernel that copies, packs, reduces and waits. batch.h has its protocol.
 */
#include "datatype/locate.h"
#include "device/batch.h"
#include "device/reduce.cuh"

enum {
    WARP = 32,
    WARPS = MS_THREADS / WARP,
    LINGER = 30000, /* clock ticks */
    DEPTH = 4       /* loads that a thread keeps in flight */
};

/* Sources are loaded past the caches: the host and peers rewrite them while this kernel lives. */
template <class T> static __device__ T load(const T *at, bool in_batch)
{
    return in_batch ? *at : __ldcv(at);
}

static __device__ __noinline__ int64_t locate(uint64_t layout, uint64_t offset)
{
    return ms_locate((const int64_t *)layout, offset).disp;
}

static __device__ int64_t place(uint64_t layout, uint64_t skip, uint64_t offset)
{
    return layout ? locate(layout, skip + offset) : (int64_t)offset;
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

    if (move.dst_layout | move.src_layout) {
        for (uint64_t i = first * WARP + lane; i < units; i += step * WARP)
            *(T *)(dst + place(move.dst_layout, move.skip, i * sizeof(T))) =
                load((const T *)(src + place(move.src_layout, move.skip, i * sizeof(T))), in_batch);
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
template <bool Reduces>
static __device__ __forceinline__ void run_moves(const ms_move *moves, unsigned count,
                                                 const char *batch, unsigned share, unsigned shares)
{
    const unsigned step = shares * WARPS;
    unsigned first = share * WARPS + threadIdx.x / WARP;

#pragma unroll 1
    for (unsigned m = 0; m < count; m++) {
        const ms_move &move = moves[m];
        const char *src = move.flags & MS_MOVE_INLINE ? batch + move.src : (const char *)move.src;

        if (Reduces && move.flags & MS_MOVE_REDUCE)
            run_reduction((const ms_reduction *)(batch + move.src),
                          share * MS_THREADS + threadIdx.x, shares * MS_THREADS);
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

/* Waits for the host's batch of this number, and brings it into shared memory. Only one block ever
 * does: reads of one line of host memory take their turns, at a trip over the bus each. */
static __device__ __forceinline__ void receive(const ms_mailbox *mailbox, uint32_t number,
                                               ms_batch *batch)
{
    static_assert((int)MS_HEAD_WORDS == (int)WARP, "one warp polls the head");
    static_assert(MS_THREADS * 16 == MS_BATCH_BYTES, "one load a thread fetches a batch");

    if (threadIdx.x < WARP) {
        const volatile uint64_t *word = &mailbox->head[threadIdx.x];
        uint64_t value;
        do
            value = *word; /* written by ms_copier_post() */
        while (!__all_sync(~0U, value >> 32 == number));
        ((uint32_t *)batch)[threadIdx.x] = (uint32_t)value;
    }
    __syncthreads();

    if (batch->bytes > MS_HEAD_WORDS * 4) {
        if (threadIdx.x >= MS_HEAD_WORDS / 4 && threadIdx.x * 16 < batch->bytes)
            ((uint4 *)batch)[threadIdx.x] = __ldcv((const uint4 *)&mailbox->batch + threadIdx.x);
        __syncthreads();
    }
}

static __device__ __forceinline__ void ring(const ms_launch &launch)
{
    const unsigned sharers = launch.mailbox ? 1 : gridDim.x;
    uint32_t turn = 0;

    if (launch.counter && threadIdx.x == MS_THREADS - 1)
        turn = atomicAdd((unsigned *)launch.counter, 1);
    if (threadIdx.x < launch.inline_words)
        ((volatile uint64_t *)launch.inline_data)[threadIdx.x] =
            1ULL << 32 | __ldcv((const uint32_t *)launch.inline_from + threadIdx.x);
    if (launch.moves) {
        run_moves<false>(launch.move, launch.moves, (const char *)&launch, blockIdx.x, sharers);
        __syncthreads();
    }
    if (!launch.doorbell || threadIdx.x != MS_THREADS - 1)
        return;
    if (sharers > 1) {
        __threadfence(); /* the last block passes it on to the host, with its own fence */
        if (atomicInc(&((ms_counters *)launch.counters)->finished, sharers - 1) != sharers - 1)
            return;
    }

    if (launch.rewind)
        *(volatile uint32_t *)launch.rewind = launch.rewind_to;
    if (launch.moves && launch.move->flags & MS_MOVE_INLINE)
        __threadfence(); /* it is for the device's later work to see */
    else if (launch.moves || launch.rewind)
        __threadfence_system(); /* the host reads both once it has seen the doorbell */
    if (launch.counter)
        ((volatile uint64_t *)launch.doorbell)[turn % MS_TICKETS] =
            (uint64_t)(turn + 1) << 32 | launch.ticket;
    else
        *(volatile uint32_t *)launch.doorbell = 1;

    const long long deadline = launch.linger ? clock64() + LINGER : 0;
    while (launch.linger && *(volatile uint32_t *)launch.linger == launch.rewind_to &&
           clock64() < deadline)
        ;
}

/* The host may give the slot to another stream once it sees done, but that stream's launch takes
 * far longer than the store before it. */
static __device__ __forceinline__ void report(const ms_launch &launch, uint32_t number)
{
    ((volatile ms_counters *)launch.counters)->served = number;
    ((volatile ms_mailbox *)launch.mailbox)->done = number;
}

/* The first block's: opens a batch to the others, keeping the last share for itself. */
static __device__ __forceinline__ void relay(const ms_launch &launch, const ms_batch *batch)
{
    volatile ms_counters *counters = (ms_counters *)launch.counters;

    if (threadIdx.x * 16 < batch->bytes)
        ((uint4 *)launch.relay)[threadIdx.x] = ((const uint4 *)batch)[threadIdx.x];
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        atomicExch((int *)&counters->unclaimed, gridDim.x - 1);
    }
}

/* The number of a share, or -1. A helper waits for one, but not for ever, or it could starve the
 * work that it waits for. */
static __device__ __forceinline__ int claim(const ms_launch &launch, bool waits)
{
    ms_counters *counters = (ms_counters *)launch.counters;
    const long long deadline = clock64() + launch.patience;

    do {
        if (*(volatile int *)&counters->unclaimed > 0)
            if (int left = atomicSub(&counters->unclaimed, 1); left > 0)
                return left - 1;
    } while (waits && !*(volatile uint32_t *)&counters->closed && clock64() < deadline);
    return -1;
}

/* The first block's: waits for the helpers' shares, and after the last batch, for the helpers. */
static __device__ __forceinline__ void collect(const ms_launch &launch, unsigned own, bool leave)
{
    volatile ms_counters *counters = (ms_counters *)launch.counters;

    if (leave)
        counters->closed = 1;
    while (leave ? counters->left != gridDim.x - 1 : counters->finished != gridDim.x - own)
        ;
    counters->finished = 0;
    if (leave)
        counters->left = counters->closed = 0;
}

/* The first block takes batches from the host and cuts each into a share for every block. Shares go
 * to whichever block asks, so the first can do them all should the others have left or not begun.
 */
template <bool Reduces>
static __device__ __forceinline__ void serve(const ms_launch &launch, ms_batch *batch,
                                             uint32_t number)
{
    __shared__ int claimed;
    ms_counters *counters = (ms_counters *)launch.counters;
    const bool leads = blockIdx.x == 0;
    bool fresh = leads; /* it holds a batch that it has not begun */
    unsigned own = 0;

    for (;;) {
        int share = gridDim.x - 1;

        if (fresh && gridDim.x > 1) {
            relay(launch, batch);
        } else if (!fresh) {
            const bool is_over = gridDim.x == 1 || (!leads && own && batch->flags & MS_BATCH_LEAVE);
            if (threadIdx.x == 0)
                claimed = is_over ? -1 : claim(launch, !leads);
            __syncthreads();
            share = claimed;
            if (share >= 0 && !leads)
                ((uint4 *)batch)[threadIdx.x] = __ldcv((const uint4 *)launch.relay + threadIdx.x);
            __syncthreads();
        }
        fresh = false;

        if (share >= 0) {
            run_moves<Reduces>(batch->move, batch->moves, (const char *)batch, share, gridDim.x);
            own++;
            __syncthreads();
            if (threadIdx.x == 0 && !leads) {
                __threadfence(); /* the first block passes it on to the host, with its own fence */
                if (!(batch->flags & MS_BATCH_LEAVE))
                    atomicAdd(&counters->finished, 1);
            }
            continue;
        }
        if (!leads) {
            if (threadIdx.x == 0)
                atomicAdd(&counters->left, 1);
            return;
        }

        const bool leave = batch->flags & MS_BATCH_LEAVE;
        if (threadIdx.x == 0) {
            if (gridDim.x > 1)
                collect(launch, own, leave);
            if (!(batch->flags & MS_BATCH_QUIET))
                __threadfence_system(); /* whoever sees done also sees what was written */
            report(launch, number);
        }
        if (leave)
            return;
        __syncthreads();
        receive((const ms_mailbox *)launch.mailbox, ++number, batch);
        fresh = true;
        own = 0;
    }
}

/* A small message, which gets a short path: every line of code is a cache miss to a fresh launch.
 */
static __device__ __forceinline__ bool is_brief(const ms_batch *batch)
{
    return gridDim.x == 1 && batch->flags == (MS_BATCH_LEAVE | MS_BATCH_QUIET) &&
           batch->moves == 1 && batch->move->flags == MS_MOVE_INLINE && !batch->move->dst_layout &&
           batch->move->bytes <= MS_THREADS;
}

template <bool Reduces> static __device__ __forceinline__ void run(const ms_launch &launch)
{
    __shared__ __align__(16) ms_batch batch;
    uint32_t number = 0;

#if __CUDA_ARCH__ >= 900
    /* The launch may overlap the end of the kernel before it. One that does not wait for the host
     * allows the same of the next; one that does must not let another take room on the GPU. */
    asm volatile("griddepcontrol.wait;" ::: "memory");
    if (!launch.mailbox)
        asm volatile("griddepcontrol.launch_dependents;");
#endif
    if (blockIdx.x == 0 || !launch.mailbox) {
        if (launch.mailbox)
            number = ((const volatile ms_counters *)launch.counters)->served + 1;
        ring(launch);
        if (!launch.mailbox)
            return;
        receive((const ms_mailbox *)launch.mailbox, number, &batch);
        if (is_brief(&batch)) {
            if (threadIdx.x < batch.move->bytes)
                ((char *)batch.move->dst)[threadIdx.x] =
                    ((char *)&batch)[batch.move->src + threadIdx.x];
            if (threadIdx.x == 0)
                report(launch, number);
            return;
        }
    }
    serve<Reduces>(launch, &batch, number);
}

extern "C" __global__ void __launch_bounds__(MS_THREADS, 3)
    ms_copy_kernel(const __grid_constant__ ms_launch launch)
{
    run<false>(launch);
}

extern "C" __global__ void __launch_bounds__(MS_THREADS, 3)
    ms_reduce_kernel(const __grid_constant__ ms_launch launch)
{
    run<true>(launch);
}

/* Sets *is_busy unless all its blocks get to run at once. */
extern "C" __global__ void __launch_bounds__(MS_THREADS)
    ms_census_kernel(volatile uint32_t *is_busy)
{
    static unsigned long long arrived;

    if (threadIdx.x == 0) {
        const long long deadline = clock64() + LINGER;
        const unsigned long long all = (atomicAdd(&arrived, 1) / gridDim.x + 1) * gridDim.x;
        while (*(volatile unsigned long long *)&arrived < all && clock64() < deadline)
            ;
        if (*(volatile unsigned long long *)&arrived < all)
            *is_busy = 1;
    }
    __syncthreads();
}
