/* Starts and waits of matched requests: see prequest.h. The program's kernels and the library's run
 * the same code, but the library's may give a share of a request to each of several blocks. */
#ifndef MPISTREAM_DEVICE_PROTOCOL_H
#define MPISTREAM_DEVICE_PROTOCOL_H

#include "cells.h"
#include "prequest.h"

enum {
    MS_COPY_DEPTH = 4 /* loads that a thread keeps in flight */
};

/* A block's part in one round of a request. */
struct ms_share {
    struct ms_prequest *prequest;
    uint64_t round; /* from 1 */
    unsigned index, count;
    enum ms_waiter waiter;
};

/* ---- Where things are ---- */

MS_SHARED_CODE struct ms_prequest_status *ms_status_of(const struct ms_prequest *prequest)
{
    return (struct ms_prequest_status *)prequest->status;
}

/* A mark is twice the latest round whose partition has been pushed or taken; or one less, while a
 * thread is taking it. */
MS_SHARED_CODE uint64_t *ms_mark_of(struct ms_prequest *prequest, unsigned partition)
{
    return (uint64_t *)(prequest + 1) + partition;
}

MS_SHARED_CODE uint64_t ms_own_lane(const struct ms_prequest *prequest, unsigned source)
{
    return prequest->inbox + (uint64_t)source * prequest->in.extent;
}

/* Even an empty message has one. */
MS_SHARED_CODE uint32_t ms_vectors_in(const struct ms_lane_layout *layout)
{
    return layout->bytes ? (layout->bytes - 1) / MS_VECTOR_BYTES + 1 : 1;
}

/* So many of the bytes from first on as there are. */
MS_SHARED_CODE uint32_t ms_bytes_from(uint32_t first, uint32_t most, uint32_t bytes)
{
    return first >= bytes ? 0 : bytes - first < most ? bytes - first : most;
}

/* ---- For one thread ---- */

MS_SHARED_CODE int ms_refuse(const struct ms_prequest *prequest, enum ms_misuse misuse)
{
    ms_poke(&ms_status_of(prequest)->misuse, misuse);
    return misuse == MS_NO_SUCH_PARTITION ? prequest->argument_error : prequest->request_error;
}

MS_SHARED_CODE void ms_say_awaited(struct ms_share share, unsigned source)
{
    ms_poke(&ms_status_of(share.prequest)->awaited,
            ms_cell((uint32_t)share.round, share.waiter * MS_CHANNEL_RANKS + source));
}

/* Tells the host what it waits for, and hears whether to stop. */
MS_ASIDE bool ms_ask_host(struct ms_share share, unsigned source)
{
    ms_say_awaited(share, source);

    const uint64_t release = ms_peek(&ms_status_of(share.prequest)->release);
    return release && (!ms_cell_tag(release) || ms_cell_tag(release) == (uint32_t)share.waiter);
}

/* Between two polls. */
MS_SHARED_CODE bool ms_is_released(struct ms_share share, unsigned source)
{
    ms_pause(false);
    return ms_clock_strikes() && ms_ask_host(share, source);
}

MS_SHARED_CODE bool ms_give_up(struct ms_share share, unsigned source)
{
    if (share.waiter == MS_BY_LEGACY_CALL)
        ms_say_awaited(share, source);
    return false;
}

/* These two poll once more after a release, and then give up. Without waits they poll only once. */
MS_SHARED_CODE bool ms_await_count(struct ms_share share, const uint64_t *word, uint64_t least,
                                   bool waits)
{
    ms_pause(true);
    for (bool is_last = !waits; ms_peek(word) < least; is_last = ms_is_released(share, 0))
        if (is_last)
            return ms_give_up(share, 0);
    return true;
}

MS_SHARED_CODE bool ms_await_cells(struct ms_share share, unsigned source, uint64_t cells,
                                   uint32_t index, bool waits, struct ms_vector *vector)
{
    ms_pause(true);
    for (bool is_last = !waits;; is_last = ms_is_released(share, source)) {
        const struct ms_cells read = ms_read_cells((const uint64_t *)cells, index);

        *vector = ms_vector_of(read);
        if (ms_has_arrived(read, (uint32_t)share.round))
            return true;
        if (is_last)
            return ms_give_up(share, source);
    }
}

MS_SHARED_CODE bool ms_await_vector(struct ms_share share, unsigned source, uint32_t index,
                                    bool waits, struct ms_vector *vector)
{
    const struct ms_prequest *prequest = share.prequest;
    const uint64_t cells = ms_own_lane(prequest, source) + prequest->in.slots[share.round % 2];

    return ms_await_cells(share, source, cells, index, waits, vector);
}

/* Those pieces of the one source that have some of these bytes. */
MS_SHARED_CODE bool ms_await_pieces(struct ms_share share, uint32_t first, uint32_t bytes,
                                    bool waits)
{
    const struct ms_lane_layout *in = &share.prequest->in;
    const uint32_t last = bytes ? (first + bytes - 1) / in->piece_bytes : in->pieces - 1;
    bool have_come = true;

    if (!share.prequest->sources)
        return true;
    MS_ROLLED
    for (uint32_t piece = bytes ? first / in->piece_bytes : 0; piece <= last && have_come; piece++)
        have_come = ms_await_count(share, (const uint64_t *)share.prequest->inbox + piece,
                                   share.round, waits);
    return have_come;
}

/* The thread's part of a copy. */
MS_ASIDE void ms_copy_bytes(struct ms_tile tile, uint64_t to, uint64_t from, uint32_t bytes)
{
    const uint32_t step = tile.threads * MS_VECTOR_BYTES;

    MS_ROLLED
    for (uint32_t first = tile.thread * MS_VECTOR_BYTES; first < bytes;
         first += MS_COPY_DEPTH * step) {
        struct ms_vector vectors[MS_COPY_DEPTH];

        MS_UNROLLED
        for (uint32_t k = 0, at = first; k < MS_COPY_DEPTH; k++, at += step)
            vectors[k] = ms_read_bytes(from + at, ms_bytes_from(at, MS_VECTOR_BYTES, bytes));
        MS_UNROLLED
        for (uint32_t k = 0, at = first; k < MS_COPY_DEPTH; k++, at += step)
            ms_write_bytes(to + at, ms_bytes_from(at, MS_VECTOR_BYTES, bytes), vectors[k]);
    }
}

MS_ASIDE void ms_copy_pairs(struct ms_tile tile, uint64_t to, uint64_t from, uint32_t bytes,
                            unsigned padding)
{
    MS_ROLLED
    for (uint32_t at = tile.thread; at < bytes; at += tile.threads)
        if (!(padding >> at % MS_VECTOR_BYTES & 1))
            ms_write_bytes(to + at, 1, ms_read_bytes(from + at, 1));
}

MS_SHARED_CODE void ms_push_piece(struct ms_share share, struct ms_tile tile, uint32_t piece)
{
    const struct ms_prequest *prequest = share.prequest;
    const struct ms_lane_layout *out = &prequest->out;
    const uint32_t first = piece * out->piece_bytes;

    ms_copy_bytes(tile, prequest->lanes[0] + out->slots[share.round % 2] + first,
                  prequest->input + first, ms_bytes_from(first, out->piece_bytes, out->bytes));
}

MS_SHARED_CODE void ms_take_bytes(struct ms_share share, struct ms_tile tile, uint32_t first,
                                  uint32_t bytes)
{
    const struct ms_prequest *prequest = share.prequest;
    const uint64_t from = prequest->inbox + prequest->in.slots[share.round % 2] + first;

    if (prequest->padding)
        ms_copy_pairs(tile, prequest->output + first, from, bytes, prequest->padding);
    else
        ms_copy_bytes(tile, prequest->output + first, from, bytes);
}

/* ---- A block's share of a start ---- */

MS_SHARED_CODE void ms_push_cells(struct ms_share share)
{
    const struct ms_prequest *prequest = share.prequest;
    const struct ms_tile block = ms_whole_block();

    MS_ROLLED
    for (uint32_t i = share.index * block.threads + block.thread; i < ms_vectors_in(&prequest->out);
         i += share.count * block.threads) {
        const uint32_t first = i * MS_VECTOR_BYTES;
        const struct ms_vector vector = ms_read_bytes(
            prequest->input + first, ms_bytes_from(first, MS_VECTOR_BYTES, prequest->out.bytes));

        MS_ROLLED
        for (unsigned target = 0; target < prequest->targets; target++)
            ms_put_vector(
                (uint64_t *)(prequest->lanes[target] + prequest->out.slots[share.round % 2]), i,
                (uint32_t)share.round, vector);
    }
}

MS_ASIDE void ms_push_pieces(struct ms_share share)
{
    const struct ms_prequest *prequest = share.prequest;
    const struct ms_tile block = ms_whole_block();

    MS_ROLLED
    for (uint32_t piece = share.index; piece < prequest->out.pieces; piece += share.count)
        ms_push_piece(share, block, piece);
    ms_sync();
    if (block.thread)
        return;
    ms_fence(prequest->is_far); /* whoever sees a flag also sees its piece */
    MS_ROLLED
    for (uint32_t piece = share.index; piece < prequest->out.pieces; piece += share.count)
        ms_poke((uint64_t *)prequest->lanes[0] + piece, share.round);
}

/* The partitions of a send go one by one, later. */
MS_SHARED_CODE void ms_start_share(struct ms_share share)
{
    const struct ms_prequest *prequest = share.prequest;

    if (!prequest->targets || (prequest->partitions && prequest->sends))
        return;
    if (prequest->out.pieces)
        ms_push_pieces(share);
    else
        ms_push_cells(share);
}

/* For one thread, once all shares are done. */
MS_SHARED_CODE void ms_end_start(struct ms_share share)
{
    struct ms_prequest *prequest = share.prequest;

    if (prequest->credit_at && prequest->is_synchronous)
        ms_poke((uint64_t *)prequest->credit_at, share.round);
    ms_poke(&prequest->state.started, share.round);
}

/* ---- A block's share of a wait. Without waits it only looks, and writes nothing. Each gives false
 * in the threads that lack something. ---- */

/* The operands are in the order in which the library's other routes combine them. In place, a
 * thread reads each vector before it writes it. */
MS_SHARED_CODE bool ms_take_vector(struct ms_share share, uint32_t index, bool waits)
{
    const struct ms_prequest *prequest = share.prequest;
    const uint32_t first = index * MS_VECTOR_BYTES;
    const uint32_t bytes = ms_bytes_from(first, MS_VECTOR_BYTES, prequest->in.bytes);
    struct ms_vector operands[MS_CHANNEL_RANKS];
    struct ms_vector result;

    if (!prequest->operands && !ms_await_vector(share, 0, index, waits, &result))
        return false;
    MS_ROLLED
    for (unsigned k = 0, rank = prequest->operands - 1U; k < prequest->operands; k++, rank--) {
        if (rank == prequest->rank)
            result = ms_read_bytes(prequest->input + first, bytes);
        else if (!ms_await_vector(share, ms_place_of(rank, prequest->rank), index, waits, &result))
            return false;
        operands[k] = result;
    }
    if (prequest->operands)
        result = ms_fold(prequest->type, prequest->op, operands, prequest->operands);
    if (waits)
        ms_write_bytes(prequest->output + first, bytes, result);
    return true;
}

MS_SHARED_CODE bool ms_take_cells(struct ms_share share, bool waits)
{
    const struct ms_tile block = ms_whole_block();
    bool have_come = true;

    MS_ROLLED
    for (uint32_t i = share.index * block.threads + block.thread;
         i < ms_vectors_in(&share.prequest->in) && have_come; i += share.count * block.threads)
        have_come = ms_take_vector(share, i, waits);
    return have_come;
}

MS_ASIDE bool ms_take_pieces(struct ms_share share, bool waits)
{
    const struct ms_lane_layout *in = &share.prequest->in;

    MS_ROLLED
    for (uint32_t piece = share.index; piece < in->pieces; piece += share.count) {
        const uint32_t first = piece * in->piece_bytes;

        if (!ms_await_count(share, (const uint64_t *)share.prequest->inbox + piece, share.round,
                            waits))
            return false;
        if (waits)
            ms_take_bytes(share, ms_whole_block(), first,
                          ms_bytes_from(first, in->piece_bytes, in->bytes));
    }
    return true;
}

/* A send's has to be pushed. A receive's is taken here, unless it is known to have arrived. */
MS_SHARED_CODE bool ms_finish_partition(struct ms_share share, struct ms_tile tile,
                                        uint32_t partition, bool waits)
{
    struct ms_prequest *prequest = share.prequest;
    const uint64_t *mark = ms_mark_of(prequest, partition);
    const uint32_t first = partition * prequest->partition_bytes;

    if (prequest->sends || ms_peek(mark) >= 2 * share.round - 1)
        return ms_await_count(share, mark, 2 * share.round, waits);
    if (!ms_await_pieces(share, first, prequest->partition_bytes, waits))
        return false;
    if (waits)
        ms_take_bytes(share, tile, first, prequest->partition_bytes);
    return true;
}

/* The threads of all shares are dealt out to the partitions. */
MS_ASIDE bool ms_finish_partitions(struct ms_share share, bool waits)
{
    const struct ms_tile block = ms_whole_block();
    const uint32_t partitions = share.prequest->partitions;
    const unsigned thread = share.index * block.threads + block.thread;
    const unsigned threads = share.count * block.threads;
    const unsigned each = threads > partitions ? threads / partitions : 1;
    const struct ms_tile tile = {thread % each, each};
    bool are_finished = true;

    MS_ROLLED
    for (uint32_t i = thread / each; i < partitions && are_finished; i += threads)
        are_finished = ms_finish_partition(share, tile, i, waits);
    return are_finished;
}

MS_SHARED_CODE bool ms_wait_share(struct ms_share share, bool waits)
{
    struct ms_prequest *prequest = share.prequest;
    const bool leads = !share.index && !ms_whole_block().thread;

    if (prequest->partitions && !ms_finish_partitions(share, waits))
        return false;
    if (prequest->awaits_credit)
        return !leads || ms_await_count(share, &prequest->credit,
                                        share.round - !prequest->is_synchronous, waits);
    if (!(prequest->sources | prequest->operands) || (prequest->partitions && !prequest->sends))
        return true;
    return prequest->in.pieces ? ms_take_pieces(share, waits) : ms_take_cells(share, waits);
}

/* For one thread of a share that has been released. */
MS_SHARED_CODE int ms_fail_round(struct ms_prequest *prequest)
{
    const uint32_t failure = (uint32_t)ms_peek(&ms_status_of(prequest)->release);

    ms_poke(&prequest->state.failure, failure);
    return (int)failure;
}

/* For one thread, once all shares are done. Their loads have returned, so the slot is free. */
MS_SHARED_CODE void ms_end_wait(struct ms_share share)
{
    struct ms_prequest *prequest = share.prequest;

    if (prequest->credit_at && !prequest->is_synchronous)
        ms_poke((uint64_t *)prequest->credit_at, share.round);
    ms_poke(&prequest->state.completed, share.round);
}

#endif
