/* The usual round of a matched request, in a straight line. It sends and takes what protocol.h
 * would. A warp needs about 30 ns to load a field and branch on it, so these have all of theirs in
 * registers. */
#ifndef MPISTREAM_DEVICE_PLAIN_ROUND_H
#define MPISTREAM_DEVICE_PLAIN_ROUND_H

#include "protocol.h"

/* What a start or a wait begins with. A thread loads all of it in one trip. */
struct ms_opening {
    uint64_t started, completed, failure, credit;
    struct ms_vector input; /* the thread's first */
};

/* ---- For one thread ---- */

MS_SHARED_CODE uint32_t ms_first_vector(struct ms_share share)
{
    return share.index * ms_whole_block().threads + ms_whole_block().thread;
}

MS_SHARED_CODE struct ms_vector ms_read_input(const struct ms_plain_round *plain, uint32_t index)
{
    const uint32_t first = index * MS_VECTOR_BYTES;

    return ms_read_words(plain->input + first, (int)(plain->sent - first));
}

/* Even an empty message has a vector. */
MS_SHARED_CODE bool ms_round_has_vector(const struct ms_plain_round *plain, uint32_t index)
{
    return !index | (index * MS_VECTOR_BYTES < plain->bytes);
}

MS_SHARED_CODE uint32_t ms_slot_of(const struct ms_plain_round *plain, struct ms_share share)
{
    return (uint32_t)share.round % 2 * plain->slot_bytes;
}

/* The share need not have its round yet. */
MS_SHARED_CODE struct ms_opening ms_open(const struct ms_plain_round *plain, struct ms_share share)
{
    struct ms_opening opening;

    ms_peek_two(&share.prequest->state.started, &opening.started, &opening.completed);
    opening.failure = ms_peek(&share.prequest->state.failure);
    opening.credit = ms_peek(&share.prequest->credit);
    opening.input = ms_read_input(plain, ms_first_vector(share));
    return opening;
}

MS_SHARED_CODE bool ms_is_plain_round(const struct ms_plain_round *plain,
                                      const struct ms_opening *opening, bool is_active)
{
    return (plain->slot_bytes != 0) & !opening->failure &
           ((opening->started != opening->completed) == is_active);
}

/* The vector is our own operand at first, and the result at last. */
MS_SHARED_CODE bool ms_fold_as_they_come(const struct ms_plain_round *plain, struct ms_share share,
                                         uint32_t index, struct ms_vector *vector)
{
    const struct ms_vector own = *vector;
    unsigned source = plain->operands - 1U - (plain->own < plain->operands);

    MS_ROLLED
    for (unsigned k = 0; k < plain->operands; k++) {
        const uint64_t cells =
            plain->inbox + (2 * source * plain->slot_bytes + ms_slot_of(plain, share));
        struct ms_vector operand = own;

        if (k != plain->own && !ms_await_cells(share, source--, cells, index, true, &operand))
            return false;
        *vector = k ? ms_fold_in(plain->type, plain->op, operand, *vector) : operand;
    }
    return true;
}

/* Once all shares are done: as ms_end_wait(). */
MS_SHARED_CODE void ms_end_plain_wait(const struct ms_plain_round *plain, struct ms_share share)
{
    if (plain->credit_at)
        ms_poke((uint64_t *)plain->credit_at, share.round);
    ms_poke(&share.prequest->state.completed, share.round);
}

/* ---- A block's share ---- */

MS_SHARED_CODE void ms_start_plainly(const struct ms_plain_round *plain, struct ms_share share,
                                     const struct ms_opening *opening)
{
    const uint32_t slot = ms_slot_of(plain, share);
    const uint32_t tag = (uint32_t)share.round;
    struct ms_vector vector = opening->input;
    uint32_t i = ms_first_vector(share);

    if (!plain->targets | !ms_round_has_vector(plain, i))
        return;
    MS_ROLLED
    for (;; vector = ms_read_input(plain, i)) {
        ms_put_vector((uint64_t *)(plain->first_lane + slot), i, tag, vector);
        MS_ROLLED
        for (unsigned target = 1; target < plain->targets; target++)
            ms_put_vector((uint64_t *)(share.prequest->lanes[target] + slot), i, tag, vector);
        i += share.count * ms_whole_block().threads;
        if (!ms_round_has_vector(plain, i))
            return;
    }
}

/* False in the threads that have been released. In place, each reads a vector before it writes it.
 */
MS_SHARED_CODE bool ms_wait_plainly(const struct ms_plain_round *plain, struct ms_share share,
                                    const struct ms_opening *opening)
{
    struct ms_vector vector = opening->input;
    uint32_t i = ms_first_vector(share);

    if (plain->awaits_credit & !i & (opening->credit + 1 < share.round))
        return ms_await_count(share, &share.prequest->credit, share.round - 1, true);
    if (!plain->operands | !ms_round_has_vector(plain, i))
        return true;
    MS_ROLLED
    for (;; vector = ms_read_input(plain, i)) {
        const uint32_t first = i * MS_VECTOR_BYTES;

        if (!ms_fold_as_they_come(plain, share, i, &vector))
            return false;
        ms_write_words(plain->output + first, (int)(plain->bytes - first), vector);
        i += share.count * ms_whole_block().threads;
        if (!ms_round_has_vector(plain, i))
            return true;
    }
}

#endif
