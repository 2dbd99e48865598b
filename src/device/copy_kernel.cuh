/* The copy kernel, which copies, packs, reduces and waits for the host. batch.h has its protocol.
 */
#ifndef MS_DEVICE_COPY_KERNEL_CUH
#define MS_DEVICE_COPY_KERNEL_CUH

#include "device/slot.cuh"

enum {
    LINGER = 30000 /* clock ticks */
};

static __device__ __forceinline__ void pack_and_ring(const ms_launch &launch)
{
    const unsigned sharers = launch.slot.mailbox ? 1 : gridDim.x;
    const uint32_t turn = threadIdx.x == MS_THREADS - 1 ? take_turn(launch.doorbell) : 0;

    if (threadIdx.x < launch.inline_words)
        ((volatile uint64_t *)launch.inline_data)[threadIdx.x] =
            1ULL << 32 | __ldcv((const uint32_t *)launch.inline_from + threadIdx.x);
    if (launch.moves) {
        run_moves<false>(launch.move, launch.moves, (const char *)&launch, blockIdx.x, sharers);
        __syncthreads();
    }
    if (!launch.doorbell.at || threadIdx.x != MS_THREADS - 1)
        return;
    if (sharers > 1) {
        fence(launch.is_far); /* the last block passes it on to the host, with its own fence */
        if (atomicInc(&((ms_counters *)launch.slot.counters)->finished, sharers - 1) != sharers - 1)
            return;
    }

    if (launch.count)
        atomicAdd((unsigned long long *)launch.count, 1);
    if (launch.rewind)
        *(volatile uint32_t *)launch.rewind = launch.rewind_to;
    if (launch.moves && launch.move->flags & MS_MOVE_INLINE)
        fence(launch.is_far); /* it is for the device's later work to see */
    else if (launch.moves || launch.rewind)
        __threadfence_system(); /* the host reads both once it has seen the doorbell */
    ring(launch.doorbell, turn, MS_DOORBELL_RUNG);

    const long long deadline = launch.linger ? clock64() + LINGER : 0;
    while (launch.linger && *(volatile uint32_t *)launch.linger == launch.rewind_to &&
           clock64() < deadline)
        ;
}

static __device__ __forceinline__ bool receive_or_leave(const ms_launch &launch, uint32_t number,
                                                        ms_batch *batch)
{
    ms_mailbox *mailbox = (ms_mailbox *)launch.slot.mailbox;

    if (receive(mailbox->head, &mailbox->batch, number, (uint32_t)launch.patience, batch))
        return true;
    if (threadIdx.x == 0) {
        __threadfence_system(); /* whoever sees this also sees which batches are done */
        *(volatile uint32_t *)&mailbox->has_left = true;
    }
    return false;
}

/* A small message, which gets a short path: every line of code is a cache miss to a fresh launch.
 */
static __device__ __forceinline__ bool is_brief(const ms_batch *batch)
{
    return gridDim.x == 1 && batch->flags == (MS_BATCH_LEAVE | MS_BATCH_QUIET) &&
           batch->moves == 1 && batch->move->flags == MS_MOVE_INLINE && !batch->move->dst_layout &&
           batch->move->bytes <= MS_THREADS;
}

template <bool Reduces> static __device__ __forceinline__ void copy(const ms_launch &launch)
{
    __shared__ __align__(16) ms_batch batch;
    __shared__ relay_state state;
    const ms_slot_view &slot = launch.slot;
    uint32_t number = 0;

    await_earlier_kernel();
    if (!slot.mailbox)
        let_next_kernel_begin();
    if (slot.mailbox && threadIdx.x == WARP)
        begin_relay_state(slot, &state);
    if (blockIdx.x == 0 || !slot.mailbox) {
        if (slot.mailbox)
            number = ((const volatile ms_counters *)slot.counters)->served + 1;
        pack_and_ring(launch);
        if (!slot.mailbox)
            return;
        if (!receive_or_leave(launch, number, &batch))
            return;
        if (is_brief(&batch)) {
            if (threadIdx.x < batch.move->bytes)
                ((char *)batch.move->dst)[threadIdx.x] =
                    ((char *)&batch)[batch.move->src + threadIdx.x];
            if (threadIdx.x == 0)
                report(slot, number);
            return;
        }
    } else {
        __syncthreads();
    }
    for (;;) {
        share_out<Reduces>(slot, &batch, &state);
        if (blockIdx.x || !finish_batch(slot, &batch, number) ||
            !receive_or_leave(launch, ++number, &batch))
            return;
    }
}

#endif
