/* Long messages from memory that peers cannot map.
 *
 * Each such send of an attempt gets two steps of the process's ring, and offers those. Its kernel
 * fills the first before it makes the offer. It then fills one while the receiver's kernel drains
 * the other. A kernel that drains goes on filling meanwhile, so no two wait for each other. */
#ifndef MS_KERNEL_ROUTE_DEVICE_RELAY_KERNEL_H
#define MS_KERNEL_ROUTE_DEVICE_RELAY_KERNEL_H

#include "kernel_route/device/attempt_kernel.h"

enum {
    MS_STEP_GRAIN = 4 << 10
};

/* ---- For one thread. A part goes by its index. ---- */

MS_SHARED_CODE bool ms_is_relayed(const struct ms_attempt *attempt, unsigned index)
{
    return attempt->messages.relayed >> index & 1;
}

MS_SHARED_CODE uint32_t ms_step_bytes(const struct ms_attempt *attempt)
{
    return MS_KERNEL_RING_BYTES / 2 / MS_STEP_GRAIN / ms_count_bits(attempt->messages.relayed) *
           MS_STEP_GRAIN;
}

MS_SHARED_CODE uint64_t ms_steps_of(const struct ms_attempt *attempt, unsigned index)
{
    const uint64_t earlier = attempt->messages.relayed & ((UINT64_C(1) << index) - 1);

    return attempt->ring + UINT64_C(2) * ms_step_bytes(attempt) * ms_count_bits(earlier);
}

MS_SHARED_CODE struct ms_chunk ms_next_step(const struct ms_run *run, unsigned index,
                                            uint32_t bytes, uint32_t step)
{
    const uint32_t first = run->messages.relayed[index];
    const struct ms_chunk chunk = {first, bytes - first < step ? bytes - first : step};

    return chunk;
}

MS_SHARED_CODE struct ms_source ms_in_steps(uint64_t steps, uint32_t step, struct ms_chunk chunk)
{
    const struct ms_source source = {steps + (uint64_t)(chunk.first / step % 2) * step, 0};

    return source;
}

/* Of the peer's word for a message, which says nothing until it has that one's number. */
MS_SHARED_CODE uint32_t ms_peer_progress(const uint64_t *words, uint32_t number, uint32_t at_first)
{
    const uint64_t cell = ms_peek(&words[number % MS_FIFO_MESSAGES]);

    return ms_cell_tag(cell) == ~number ? (uint32_t)cell : at_first;
}

MS_SHARED_CODE uint32_t ms_number_of_send(const struct ms_run *run, unsigned index)
{
    const struct ms_attempt_part *send = &run->parts[index];

    return (uint32_t)ms_cursor_count(run->cache.tails[send->peer]) + send->lane;
}

MS_SHARED_CODE bool ms_may_fill(const struct ms_attempt *attempt, const struct ms_run *run,
                                unsigned index)
{
    const struct ms_attempt_part *send = &run->parts[index];
    const uint32_t filled = run->messages.relayed[index];

    return ms_is_relayed(attempt, index) && filled < send->bytes &&
           filled < 2 * ms_step_bytes(attempt) +
                        ms_peer_progress(ms_own_inbox(attempt)->drained[send->peer],
                                         ms_number_of_send(run, index), 0);
}

/* The message that a receive takes in this round, if it comes in several steps. */
MS_SHARED_CODE const struct ms_descriptor *
ms_drained_message(const struct ms_attempt *attempt, const struct ms_run *run, unsigned index)
{
    const unsigned found = run->messages.found[index - attempt->sends];
    const struct ms_descriptor *message = &run->messages.messages[found % MS_PARTS];

    return found < MS_PARTS && message->step && message->step < message->bytes ? message : NULL;
}

/* These two add a move to the batch, if one is due. */
MS_SHARED_CODE void ms_fill(const struct ms_attempt *attempt, struct ms_run *run, unsigned index)
{
    const struct ms_attempt_part *send = &run->parts[index];

    if (!ms_may_fill(attempt, run, index))
        return;

    const uint32_t step = ms_step_bytes(attempt);
    const struct ms_chunk chunk = ms_next_step(run, index, send->bytes, step);
    ms_add_move(run, ms_in_steps(ms_steps_of(attempt, index), step, chunk),
                ms_in_buffer(send, chunk), chunk);
    run->messages.relayed[index] += chunk.bytes;
}

MS_SHARED_CODE void ms_drain(const struct ms_attempt *attempt, struct ms_run *run, unsigned index,
                             const struct ms_descriptor *message)
{
    const struct ms_attempt_part *receive = &run->parts[index];
    const struct ms_chunk chunk = ms_next_step(run, index, message->bytes, message->step);

    if (chunk.first >= ms_peer_progress(ms_own_inbox(attempt)->filled[receive->peer],
                                        message->number, message->step))
        return;
    ms_add_move(run, ms_in_buffer(receive, chunk),
                ms_in_steps(message->source.at, message->step, chunk), chunk);
    run->messages.relayed[index] += chunk.bytes;
}

MS_SHARED_CODE void ms_show_progress(const struct ms_attempt *attempt, const struct ms_run *run,
                                     unsigned index, uint32_t number)
{
    struct ms_device_inbox *inbox = ms_inbox_of(run, run->parts[index].peer);
    uint64_t *words = (index < attempt->sends ? inbox->filled : inbox->drained)[attempt->rank];

    ms_fence(attempt->flags & MS_FAR);
    ms_poke(&words[number % MS_FIFO_MESSAGES], ms_cell(~number, run->messages.relayed[index]));
}

/* ---- The whole ---- */

/* The leader's. */
MS_ASIDE bool ms_is_fill_due(const struct ms_attempt *attempt, const struct ms_run *run)
{
    bool is_due = false;

    for (unsigned first = 0; first < attempt->sends; first += 32)
        MS_FOR_LANES(lane, 32)
            is_due = is_due || ms_may_fill(attempt, run, first + lane);
    return ms_warp_any(is_due);
}

/* The block's: makes all the steps that are due with one batch. With drains, those of the messages
 * that it is taking too, and then it is true while they have more. */
MS_ASIDE bool ms_make_steps(const struct ms_attempt *attempt, struct ms_run *run, bool drains)
{
    const unsigned parts = drains ? attempt->part_count : attempt->sends;
    bool has_more = false;

    ms_sync();
    MS_FOR(i, parts) {
        const struct ms_descriptor *message =
            i < attempt->sends ? NULL : ms_drained_message(attempt, run, i);
        if (i < attempt->sends)
            ms_fill(attempt, run, i);
        if (message)
            ms_drain(attempt, run, i, message);
        has_more = has_more || (message && run->messages.relayed[i] < message->bytes);
    }
    has_more = ms_any(has_more);

    const bool has_moves = run->batch.moves;
    ms_pause(has_moves);
    if (!has_moves)
        return has_more;
    ms_run_batch(attempt, run, false);
    ms_sync();
    MS_FOR(i, parts) {
        if (i < attempt->sends && ms_is_relayed(attempt, i))
            ms_show_progress(attempt, run, i, ms_number_of_send(run, i));
        else if (i >= attempt->sends && ms_drained_message(attempt, run, i))
            ms_show_progress(attempt, run, i, ms_drained_message(attempt, run, i)->number);
    }
    return has_more;
}

#endif
