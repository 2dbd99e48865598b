/* Collectives in one shot: each rank pushes its data into cells of its peers' inboxes, and then
 * takes theirs from its own. No buffer has to be mapped, and no fence is needed.
 *
 * A thread reads each vector of a send before it writes that of the receive, which is what calls in
 * place need. Nothing is written to a buffer before all ranks are known to go ahead. */
#ifndef MS_KERNEL_ROUTE_DEVICE_ONE_SHOT_KERNEL_H
#define MS_KERNEL_ROUTE_DEVICE_ONE_SHOT_KERNEL_H

#include "kernel_route/device/collective_kernel.h"

/* ---- Primitives: for any one thread ---- */

MS_SHARED_CODE unsigned ms_thread(void); /* of MS_BLOCK_THREADS, in warps of MS_WARP_THREADS */

/* The vector of this index in a part, which may end within it. */
MS_SHARED_CODE struct ms_vector ms_load_vector(const struct ms_attempt_part *part, uint32_t index);
MS_SHARED_CODE void ms_store_vector(const struct ms_attempt_part *part, uint32_t index,
                                    struct ms_vector vector);

/* Takes the reduction's operands in turn, of which there are at most most, a constant. */
MS_SHARED_CODE struct ms_vector ms_combine(const struct ms_collective_attempt *collective,
                                           const struct ms_vector *operands, unsigned most);

/* ---- Edges ---- */

/* The vectors of a part that go in one shot. */
MS_SHARED_CODE uint32_t ms_vectors_of(const struct ms_attempt *attempt,
                                      const struct ms_attempt_part *part)
{
    return part->bytes > attempt->collective.one_shot_bytes
               ? 0
               : (part->bytes + MS_VECTOR_BYTES - 1) / MS_VECTOR_BYTES;
}

MS_SHARED_CODE uint64_t *ms_cells_at(const struct ms_attempt *attempt,
                                     struct ms_device_inbox *inbox, uint64_t decision,
                                     unsigned place)
{
    return ms_half_of(inbox, decision)->cells +
           (MS_OFFER_CELLS + place * (MS_DATA_CELLS >> attempt->collective.places_shift));
}

MS_SHARED_CODE void ms_push(const struct ms_attempt *attempt, const struct ms_run *run,
                            uint64_t decision, const struct ms_attempt_part *send, uint32_t index,
                            struct ms_vector vector)
{
    ms_put_vector(ms_cells_at(attempt, ms_inbox_of(run, send->peer), decision, send->place), index,
                  ms_cell_tag(decision), vector);
}

/* What has come on an edge so far. */
MS_SHARED_CODE struct ms_cells ms_poll_edge(const struct ms_attempt *attempt,
                                            const struct ms_run *run, uint64_t decision,
                                            unsigned edge, uint32_t index)
{
    const struct ms_attempt_part *receive = &run->parts[ms_receive_of(edge)];

    if (receive->peer == attempt->rank)
        return ms_cells_of(ms_cell_tag(decision),
                           ms_load_vector(&run->parts[ms_send_of(edge)], index));
    return ms_read_cells(ms_cells_at(attempt, ms_own_inbox(attempt), decision, receive->place),
                         index);
}

/* ---- Moving data. The edges are dealt out to the warps of a grid, unless some of its blocks may
 * be in plain_kernel.h. ---- */

/* A thread's vectors: the same ones of every so many edges. */
struct ms_grid_stride {
    unsigned edge, edge_step;
    uint32_t index, step;
};

MS_SHARED_CODE struct ms_grid_stride ms_grid_stride_of(const struct ms_attempt *attempt,
                                                       unsigned share, unsigned shares)
{
    const unsigned warps = shares * (MS_BLOCK_THREADS / MS_WARP_THREADS);
    const unsigned warp = (share * MS_BLOCK_THREADS + ms_thread()) / MS_WARP_THREADS;
    const unsigned edges = ms_collective_has(attempt, MS_IS_PLAIN) ? 1 : ms_edge_count(attempt);
    const unsigned rows = edges && edges < warps ? edges : warps;
    const struct ms_grid_stride stride = {
        warp % rows, rows, warp / rows * MS_WARP_THREADS + ms_thread() % MS_WARP_THREADS,
        (warps - warp % rows + rows - 1) / rows * MS_WARP_THREADS};

    return stride;
}

MS_SHARED_CODE void ms_push_edges(const struct ms_attempt *attempt, const struct ms_run *run,
                                  uint64_t decision)
{
    const struct ms_grid_stride stride = ms_grid_stride_of(attempt, ms_block(), ms_blocks());

    MS_ROLLED
    for (unsigned edge = stride.edge; edge < ms_edge_count(attempt); edge += stride.edge_step) {
        const struct ms_attempt_part *send = &run->parts[ms_send_of(edge)];
        const uint32_t count = send->peer == attempt->rank ? 0 : ms_vectors_of(attempt, send);

        MS_ROLLED
        for (uint32_t i = stride.index; i < count; i += stride.step)
            ms_push(attempt, run, decision, send, i, ms_load_vector(send, i));
    }
}

MS_SHARED_CODE void ms_take_edges(const struct ms_attempt *attempt, const struct ms_run *run,
                                  uint64_t decision, unsigned share, unsigned shares)
{
    const struct ms_grid_stride stride = ms_grid_stride_of(attempt, share, shares);

    MS_ROLLED
    for (unsigned edge = stride.edge; edge < ms_edge_count(attempt); edge += stride.edge_step) {
        const struct ms_attempt_part *receive = &run->parts[ms_receive_of(edge)];

        MS_ROLLED
        for (uint32_t i = stride.index; i < ms_vectors_of(attempt, receive); i += stride.step) {
            struct ms_cells read;
            for (bool has_come = false; !has_come; ms_pause(has_come)) {
                read = ms_poll_edge(attempt, run, decision, edge, i);
                has_come = ms_has_arrived(read, ms_cell_tag(decision));
            }
            ms_store_vector(receive, i, ms_vector_of(read));
        }
    }
}

/* ---- Reductions. Edge r is with rank r, and a thread has the same vectors of all. most is a
 * constant, and at least the ranks. ---- */

MS_SHARED_CODE void ms_push_operands(const struct ms_attempt *attempt, const struct ms_run *run,
                                     uint64_t decision)
{
    const bool scatters = ms_collective_has(attempt, MS_SCATTERS);

    MS_ROLLED
    for (uint32_t i = ms_block() * MS_BLOCK_THREADS + ms_thread();
         i * MS_VECTOR_BYTES < attempt->collective.longest; i += ms_blocks() * MS_BLOCK_THREADS) {
        struct ms_vector input = {{0}};
        bool has_input = false;

        MS_ROLLED
        for (unsigned left = attempt->collective.targets; left; left &= left - 1) {
            const struct ms_attempt_part *send = &run->parts[ms_send_of(ms_lowest_bit(left))];
            if (i >= ms_vectors_of(attempt, send))
                continue;
            if (scatters || !has_input)
                input = ms_load_vector(send, i);
            has_input = true;
            ms_push(attempt, run, decision, send, i, input);
        }
    }
}

/* True if all have come. They are in the order in which the general route combines them. */
MS_SHARED_CODE bool ms_poll_operands(const struct ms_attempt *attempt, const struct ms_run *run,
                                     uint64_t decision, uint32_t index, unsigned most,
                                     struct ms_vector *operands)
{
    const unsigned count = attempt->collective.operands;
    const struct ms_cells own = ms_poll_edge(attempt, run, decision, attempt->rank, index);
    struct ms_cells read[MS_CHANNEL_RANKS];
    bool have_come = true;

    MS_UNROLLED
    for (unsigned k = 0; k < most; k++) {
        const unsigned rank = attempt->collective.mode == MS_REDUCE_ALL ? count - 1 - k : k;
        read[k] = k >= count || rank == attempt->rank
                      ? own
                      : ms_read_cells(ms_cells_at(attempt, ms_own_inbox(attempt), decision,
                                                  ms_place_of(rank, attempt->rank)),
                                      index);
    }
    MS_UNROLLED
    for (unsigned k = 0; k < most; k++) {
        have_come &= ms_has_arrived(read[k], ms_cell_tag(decision));
        operands[k] = ms_vector_of(read[k]);
    }
    return have_come;
}

MS_SHARED_CODE void ms_reduce_operands(const struct ms_attempt *attempt, const struct ms_run *run,
                                       uint64_t decision, unsigned share, unsigned most)
{
    const struct ms_attempt_part *result = &run->parts[ms_receive_of(attempt->rank)];
    struct ms_vector operands[MS_CHANNEL_RANKS];

    MS_ROLLED
    for (uint32_t i = share * MS_BLOCK_THREADS + ms_thread(); i < ms_vectors_of(attempt, result);
         i += ms_blocks() * MS_BLOCK_THREADS) {
        for (bool have_come = false; !have_come; ms_pause(have_come))
            have_come = ms_poll_operands(attempt, run, decision, i, most, operands);
        ms_store_vector(result, i, ms_combine(&attempt->collective, operands, most));
    }
}

/* ---- The whole ---- */

/* Gives what ms_end_collective() does. The first block goes on with the shares that others leave.
 */
MS_SHARED_CODE unsigned ms_run_one_shot(const struct ms_attempt *attempt, struct ms_run *run,
                                        bool reduces, unsigned most)
{
    uint64_t decision = ms_enter_collective(attempt, run);

    if (decision & MS_ENTERED && MS_LEADS && !ms_block())
        ms_send_headers(attempt, run, decision, 0);
    if (decision & MS_ENTERED && reduces)
        ms_push_operands(attempt, run, decision);
    else if (decision & MS_ENTERED)
        ms_push_edges(attempt, run, decision);
    decision = ms_meet(attempt, run, decision);

    uint64_t undone = 0;
    MS_ROLLED
    for (unsigned share = ms_block();; share = ms_lowest_bit(undone), undone &= undone - 1) {
        if (decision & MS_GO && reduces)
            ms_reduce_operands(attempt, run, decision, share, most);
        else if (decision & MS_GO)
            ms_take_edges(attempt, run, decision, share, ms_blocks());

        if (share == ms_block())
            undone = ms_finish_share(attempt, run, decision, false);
        else
            ms_sync();
        if (!undone)
            return ms_end_collective(attempt, run, decision);
    }
}

#endif
