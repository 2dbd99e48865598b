/* How a grid rings, takes batches from a slot, and shares them among its blocks. */
#ifndef MS_DEVICE_SLOT_CUH
#define MS_DEVICE_SLOT_CUH

#include "device/moves.cuh"

/* The launch may overlap the end of the kernel before it. */
static __device__ __forceinline__ void await_earlier_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* For a kernel that will not wait for anybody. One that does must not let another take room. */
static __device__ __forceinline__ void let_next_kernel_begin()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

static __device__ __forceinline__ void fence(bool is_far)
{
    if (is_far)
        __threadfence_system();
    else
        __threadfence();
}

/* These two are for one thread. */
static __device__ __forceinline__ uint32_t take_turn(const ms_doorbell_view &doorbell)
{
    return doorbell.counter ? atomicAdd((unsigned *)doorbell.counter, 1) : 0;
}

static __device__ __forceinline__ void ring(const ms_doorbell_view &doorbell, uint32_t turn,
                                            uint32_t state)
{
    if (doorbell.counter)
        ((volatile uint64_t *)doorbell.at)[turn % MS_TICKETS] =
            (uint64_t)(turn + 1) << 32 | doorbell.ticket;
    else
        *(volatile uint32_t *)doorbell.at = state;
}

/* Waits for the batch of this number, and brings it into shared memory. False if the timeout,
 * unless that is 0, has run out. Only one block reads a mailbox: reads of one line of host memory
 * take their turns, at a trip over the bus each. */
static __device__ __forceinline__ bool receive(const uint64_t *head, const ms_batch *whole,
                                               uint32_t number, uint32_t timeout, ms_batch *batch)
{
    static_assert((int)MS_HEAD_WORDS == (int)WARP, "one warp polls the head");
    static_assert(MS_THREADS * 16 == MS_BATCH_BYTES, "one load a thread fetches a batch");
    bool has_come = false;

    if (threadIdx.x < WARP) {
        const uint32_t began = clock();
        uint64_t word;
        do {
            word = ((
                const volatile uint64_t *)head)[threadIdx.x]; /* from ms_copier_post() or relay() */
            has_come = __all_sync(~0U, word >> 32 == number);
        } while (!has_come && !(timeout && __any_sync(~0U, (uint32_t)clock() - began > timeout)));
        ((uint32_t *)batch)[threadIdx.x] = (uint32_t)word;
    }
    if (!__syncthreads_or(has_come))
        return false;

    if (batch->bytes > MS_HEAD_WORDS * 4) {
        if (threadIdx.x >= MS_HEAD_WORDS / 4 && threadIdx.x * 16 < batch->bytes)
            ((uint4 *)batch)[threadIdx.x] = __ldcv((const uint4 *)whole + threadIdx.x);
        __syncthreads();
    }
    return true;
}

static __device__ __forceinline__ void receive(const ms_slot_view &slot, uint32_t number,
                                               ms_batch *batch)
{
    const ms_mailbox *mailbox = (const ms_mailbox *)slot.mailbox;

    receive(mailbox->head, &mailbox->batch, number, 0, batch);
}

/* The host may give the slot to another stream once it sees done, but that stream's launch takes
 * far longer than the store before it. */
static __device__ __forceinline__ void report(const ms_slot_view &slot, uint32_t number)
{
    ((volatile ms_counters *)slot.counters)->served = number;
    ((volatile ms_mailbox *)slot.mailbox)->done = number;
}

/* Of a grid's batches so far. It is in shared memory. */
struct relay_state {
    uint32_t before, number; /* that of the last before this launch, and of the last so far */
    uint32_t helpers;        /* that have not deserted or been dismissed */
    uint32_t shares;         /* blocks, or 1 once the helpers have been dismissed */
    long long waits_since;
};

/* So many blocks wait for as long as it takes. They leave nearly all of the GPU to other work, and
 * are enough that a late peer does not make the copy slow as well. */
static __device__ __forceinline__ unsigned stayers()
{
    return (gridDim.x + 7) / 8;
}

/* For one thread, before a barrier. */
static __device__ __forceinline__ void begin_relay_state(const ms_slot_view &slot,
                                                         relay_state *state)
{
    state->shares = gridDim.x;
    state->helpers = gridDim.x - 1;
    if (gridDim.x == 1)
        return;
    state->waits_since = clock64();
    state->before = state->number =
        ((const volatile ms_counters *)slot.counters)->relayed + slot.salt;
}

/* The first block's. */
static __device__ __forceinline__ void relay(const ms_slot_view &slot, const relay_state *state,
                                             ms_batch *batch)
{
    ms_relay *to = (ms_relay *)slot.relay;
    const uint32_t number = state->number + 1;

    if (threadIdx.x == 0)
        batch->shares = state->helpers < gridDim.x - 1 ||
                                clock64() - state->waits_since > slot.timeout - slot.timeout / 8
                            ? stayers()
                            : gridDim.x;
    __syncthreads();
    if (batch->bytes > MS_HEAD_WORDS * 4) {
        if (threadIdx.x * 16 < batch->bytes) {
            ((uint4 *)&to->batch)[threadIdx.x] = ((const uint4 *)batch)[threadIdx.x];
            __threadfence();
        }
        __syncthreads();
    }
    if (threadIdx.x < WARP)
        ((volatile uint64_t *)to->head)[threadIdx.x] =
            (uint64_t)number << 32 | ((const uint32_t *)batch)[threadIdx.x];
}

/* For one thread of the first block: waits until every helper has done its share or deserted. */
static __device__ __forceinline__ void collect(const ms_slot_view &slot, relay_state *state,
                                               bool is_last)
{
    ms_counters *counters = (ms_counters *)slot.counters;
    uint32_t *answers = &counters->answers[++state->number % 2];
    uint32_t heard;

    do
        heard = *(volatile uint32_t *)answers;
    while (heard % 65536 + heard / 65536 != state->helpers);
    atomicSub(answers, heard);
    state->helpers -= heard / 65536;
    state->waits_since = clock64();
    if (is_last) /* every helper has read it */
        *(volatile uint32_t *)&counters->relayed = state->number - slot.salt;
}

/* For a warp of the first block that will have no more batches. */
static __device__ __forceinline__ void dismiss(const ms_slot_view &slot, relay_state *state)
{
    const unsigned lane = threadIdx.x % WARP;

    ((volatile uint64_t *)((ms_relay *)slot.relay)->head)[lane] =
        (uint64_t)(state->number + 1) << 32 |
        (lane == offsetof(ms_batch, flags) / 4 ? MS_BATCH_LEAVE : 0);
    __syncwarp();
    if (lane == 0)
        collect(slot, state, true);
}

/* The first block's: the next share after this one that a helper has left undone, or 0. */
static __device__ __forceinline__ unsigned
next_deserted(const ms_slot_view &slot, const relay_state *state, unsigned share, unsigned shares)
{
    const volatile uint32_t *deserted = ((const ms_relay *)slot.relay)->deserted;

    while (state->helpers < state->shares - 1 && ++share < shares)
        if (deserted[share] - state->before - 1 < state->number - state->before)
            return share;
    return 0;
}

/* The first block does one batch, of which each block has a share. A helper does its shares of all
 * batches. Most wait for each only so long, or they could starve the work that it waits for: it
 * then deserts, and the first block does its shares. */
template <bool Reduces>
static __device__ __forceinline__ void share_out(const ms_slot_view &slot, ms_batch *batch,
                                                 relay_state *state)
{
    ms_relay *shown = (ms_relay *)slot.relay;
    uint32_t *answers = ((ms_counters *)slot.counters)->answers;
    const bool leads = blockIdx.x == 0;
    const bool is_alone = state->shares == 1;
    const uint32_t timeout = blockIdx.x < stayers() ? 0 : slot.timeout;
    uint32_t number = state->number + 1;
    unsigned share = blockIdx.x;

    if (leads && !is_alone)
        relay(slot, state, batch);
    for (;; number++) {
        if (!leads && !receive(shown->head, &shown->batch, number, timeout, batch))
            break;

        const bool is_last = batch->flags & MS_BATCH_LEAVE;
        const bool is_far = batch->flags & MS_BATCH_FAR;
        const unsigned shares = is_alone ? 1 : batch->shares;
        if (share < shares)
            run_moves<Reduces>(batch->move, batch->moves, (const char *)batch, share, shares);
        if (is_alone) {
            __syncthreads();
            return;
        }
        if (leads && !share && threadIdx.x == 0)
            collect(slot, state, is_last);
        __syncthreads();
        if (!leads && threadIdx.x == 0) {
            fence(is_far); /* the first block passes it on, with its own fence */
            atomicAdd(&answers[number % 2], 1);
        }
        if (leads ? !(share = next_deserted(slot, state, share, shares)) : is_last)
            return;
    }
    if (threadIdx.x == 0) {
        *(volatile uint32_t *)&shown->deserted[share] = number;
        __threadfence();
        atomicAdd(&answers[number % 2], 65536);
    }
}

/* The first block's, once it has done a batch of the host's. False after the last. */
static __device__ __forceinline__ bool finish_batch(const ms_slot_view &slot, const ms_batch *batch,
                                                    uint32_t number)
{
    const uint32_t flags = batch->flags;

    if (threadIdx.x == 0) {
        if (!(flags & MS_BATCH_QUIET))
            __threadfence_system(); /* whoever sees done also sees what was written */
        report(slot, number);
    }
    if (flags & MS_BATCH_LEAVE)
        return false;
    __syncthreads();
    return true;
}

#endif
