/* Collectives with edges that are too long for one shot.
 *
 * Each rank offers its buffers, and the data moves once, between mapped memory. In a reduction each
 * rank reduces a share and writes it to all; a broadcast over links is such a one, with one source.
 * If some rank does not offer a buffer that it has to, all push their data through each other's
 * rings instead. Any short edges still go in one shot. */
#ifndef MS_KERNEL_ROUTE_DEVICE_LARGE_KERNEL_H
#define MS_KERNEL_ROUTE_DEVICE_LARGE_KERNEL_H

#include "kernel_route/device/one_shot_kernel.h"

enum {
    MS_CHUNK_GRAIN = 8 << 10,
    MS_PHASES = 8
};

/* ---- Primitives: for the block. Each does one of so many shares, after a ms_sync(). Data in whole
 * vectors is shared out as in plain_kernel.h. ---- */

MS_SHARED_CODE void ms_run_moves(const struct ms_batch *batch, unsigned share, unsigned shares);
MS_SHARED_CODE void ms_run_reduction(const struct ms_reduction *reduction, unsigned share,
                                     unsigned shares);

MS_SHARED_CODE bool ms_is_long(const struct ms_attempt *attempt, const struct ms_attempt_part *part)
{
    return part->bytes > attempt->collective.one_shot_bytes;
}

/* Of a mask with a bit for each rank or edge. */
MS_SHARED_CODE unsigned ms_bits_before(unsigned bits, unsigned index)
{
    return ms_count_bits(bits & ((1U << index) - 1));
}

/* ---- Offers. run->offers has the peer's end of each part, or its ring. ---- */

MS_SHARED_CODE struct ms_vector ms_vector_of_source(struct ms_source source)
{
    const struct ms_vector vector = {{(uint32_t)source.at, (uint32_t)(source.at >> 32),
                                      (uint32_t)source.layout, (uint32_t)(source.layout >> 32)}};

    return vector;
}

MS_SHARED_CODE struct ms_source ms_source_of_cells(struct ms_cells read)
{
    const struct ms_source source = {read.cells[1] << 32 | (uint32_t)read.cells[0],
                                     read.cells[3] << 32 | (uint32_t)read.cells[2]};

    return source;
}

/* For one thread. False once the program has remapped some memory since this was captured. */
MS_SHARED_CODE bool ms_are_offers_current(const struct ms_attempt *attempt)
{
    return !ms_collective_has(attempt, MS_OFFERS_VMM) ||
           ms_peek(&ms_route_of(attempt)->withdrawals) == attempt->collective.withdrawals;
}

/* The first block's leader's. A ring that another stream's kernel has is as good as none. */
MS_SHARED_CODE void ms_send_offers(const struct ms_attempt *attempt, struct ms_run *run,
                                   uint64_t decision)
{
    const bool has_ring = ms_collective_has(attempt, MS_OFFERS_RING) && ms_lock_ring(attempt);
    const bool lacks_ring = ms_collective_has(attempt, MS_RECEIVES_LONG) && !has_ring;

    MS_FOR_LANES(i, (unsigned)attempt->sends - attempt->puts) {
        const struct ms_attempt_part *offer = &run->parts[attempt->puts + i];
        ms_put_vector(ms_half_of(ms_inbox_of(run, offer->peer), decision)->cells, offer->place,
                      ms_cell_tag(decision), ms_vector_of_source(run->offers[attempt->puts + i]));
    }
    ms_send_headers(attempt, run, decision,
                    (ms_collective_has(attempt, MS_CANNOT_OFFER) ? MS_NEEDS_RINGS : 0) |
                        (lacks_ring ? MS_LACKS_RING : 0));
    if (MS_FIRST)
        run->collective.has_ring = has_ring;
}

MS_SHARED_CODE bool ms_expects_offer(const struct ms_attempt *attempt, const struct ms_run *run,
                                     uint64_t decision, unsigned index)
{
    const struct ms_attempt_part *part = &run->parts[index];

    if (!(decision & MS_BY_RINGS))
        return part->is_offered;
    return index % 2 == 0 && part->peer != attempt->rank &&
           (ms_collective_has(attempt, MS_REDUCES_DATA) || ms_is_long(attempt, part));
}

/* False in the threads that still lack one. */
MS_SHARED_CODE bool ms_poll_for_offers(const struct ms_attempt *attempt, struct ms_run *run,
                                       uint64_t decision)
{
    bool has = true;

    MS_FOR(i, attempt->puts) {
        if (!ms_expects_offer(attempt, run, decision, i))
            continue;
        const unsigned kind = decision & MS_BY_RINGS ? (unsigned)MS_OFFER_OF_RING : i % 2;
        const struct ms_cells read =
            ms_read_cells(ms_own_half(attempt, decision)->cells,
                          run->parts[ms_receive_of(i / 2)].place * MS_OFFER_KINDS + kind);
        run->offers[i] = ms_source_of_cells(read);
        has = has && ms_has_arrived(read, ms_cell_tag(decision));
    }
    return has;
}

/* The first block's leader's: gives the peers their offers back, and waits for our own. */
MS_SHARED_CODE void ms_return_offers(const struct ms_attempt *attempt, const struct ms_run *run,
                                     uint64_t decision)
{
    ms_warp_any(false); /* the first lane has waited for the other blocks */
    ms_notify(attempt, run, decision, MS_NOTICE_DONE, attempt->collective.offered_by, 0);
    MS_FOR_LANES(peer, attempt->ranks) {
        const uint64_t *done = &ms_own_half(attempt, decision)->notices[MS_NOTICE_DONE][peer];
        for (ms_pause(true); attempt->collective.offered_to >> peer & 1 &&
                             ms_cell_tag(ms_peek(done)) != ms_cell_tag(decision);)
            ms_pause(false);
    }
}

/* ---- What a block is to do next, in run->batch ---- */

MS_SHARED_CODE struct ms_reduction *ms_reduction_of(struct ms_run *run)
{
    return (struct ms_reduction *)&run->batch.move[2L * MS_EDGES];
}

/* For one thread: the addresses of one rank's operand and result. */
MS_SHARED_CODE void ms_add_operand(const struct ms_attempt *attempt, struct ms_run *run,
                                   unsigned rank, uint64_t operand, uint64_t result)
{
    const unsigned sources = attempt->collective.sources;
    const unsigned targets = attempt->collective.targets;
    struct ms_reduction *reduction = ms_reduction_of(run);

    if (sources >> rank & 1)
        reduction->at[ms_bits_before(sources, rank)] = operand;
    if (targets >> rank & 1)
        reduction->at[ms_count_bits(sources) + ms_bits_before(targets, rank)] = result;
}

MS_SHARED_CODE void ms_describe_reduction(const struct ms_attempt *attempt, struct ms_run *run,
                                          uint32_t bytes)
{
    const struct ms_collective_attempt *collective = &attempt->collective;
    struct ms_reduction *reduction = ms_reduction_of(run);

    if (!MS_LEADS || !MS_FIRST) // NOLINT(misc-redundant-expression): both are true on the cpu
        return;
    reduction->count = bytes >> collective->element_shift;
    reduction->type = collective->type;
    reduction->op = collective->op;
    reduction->mode = collective->mode;
    reduction->sources = (uint8_t)ms_count_bits(collective->sources);
    reduction->targets = (uint8_t)ms_count_bits(collective->targets);
}

/* ---- Between mapped buffers ---- */

MS_SHARED_CODE void ms_describe_mapped_reduction(const struct ms_attempt *attempt,
                                                 struct ms_run *run)
{
    MS_FOR(rank, attempt->ranks) {
        const unsigned send = ms_send_of(rank);
        const unsigned receive = ms_receive_of(rank);
        if (rank == attempt->rank)
            ms_add_operand(attempt, run, rank, run->parts[send].source.at,
                           run->parts[receive].source.at);
        else
            ms_add_operand(attempt, run, rank, run->offers[receive].at,
                           run->parts[send].is_offered ? run->offers[send].at : 0);
    }
    ms_describe_reduction(attempt, run, run->parts[ms_send_of(attempt->rank)].bytes);
}

/* For one thread: the two ends of the copy that this rank makes on an edge. */
MS_SHARED_CODE uint32_t ms_mapped_ends(const struct ms_attempt *attempt, const struct ms_run *run,
                                       unsigned edge, struct ms_source *to, struct ms_source *from)
{
    const struct ms_attempt_part *send = &run->parts[ms_send_of(edge)];
    const struct ms_attempt_part *receive = &run->parts[ms_receive_of(edge)];
    const struct ms_attempt_part *part = ms_collective_has(attempt, MS_PUSHES) ? send : receive;

    *to = send->is_offered ? run->offers[ms_send_of(edge)] : receive->source;
    *from = receive->is_offered ? run->offers[ms_receive_of(edge)] : send->source;
    return ms_is_long(attempt, part) ? part->bytes : 0;
}

/* Ranks that push send the same bytes on every edge. To read them once, those are taken for the one
 * operand of a reduction. False if they are not all in vectors. */
MS_SHARED_CODE bool ms_describe_fan_out(const struct ms_attempt *attempt, struct ms_run *run)
{
    struct ms_reduction *reduction = ms_reduction_of(run);
    bool is_odd = false;

    MS_FOR(edge, ms_edge_count(attempt)) {
        struct ms_source from;
        struct ms_source to;
        const uint32_t bytes = ms_mapped_ends(attempt, run, edge, &to, &from);

        if (!bytes)
            continue;
        is_odd = is_odd || to.layout | from.layout || (to.at | from.at) % MS_VECTOR_BYTES;
        reduction->at[1 + ms_bits_before(attempt->collective.copied, edge)] = to.at;
        if (ms_bits_before(attempt->collective.copied, edge))
            continue;
        reduction->count = bytes;
        reduction->type = MS_U8;
        reduction->op = MS_BOR;
        reduction->mode = MS_REDUCE_ALL;
        reduction->sources = 1;
        reduction->targets = (uint8_t)ms_count_bits(attempt->collective.copied);
        reduction->at[0] = from.at;
    }
    return !ms_any(is_odd) && attempt->collective.copied;
}

/* Of those edges that have a bit. The moves are in their order, since all blocks have to share them
 * out alike. */
MS_SHARED_CODE void ms_describe_mapped_moves(const struct ms_attempt *attempt, struct ms_run *run,
                                             unsigned edges)
{
    edges &= attempt->collective.copied;
    MS_FOR(edge, ms_edge_count(attempt)) {
        struct ms_source from;
        struct ms_source to;
        const uint32_t bytes = ms_mapped_ends(attempt, run, edge, &to, &from);

        if (edges >> edge & 1)
            ms_describe_move(&run->batch.move[ms_bits_before(edges, edge)], to, from, bytes);
        if (!edge)
            run->batch.moves = ms_count_bits(edges);
    }
}

/* Between GPUs a block takes one edge at a time, and begins with another than its neighbour. So all
 * links work at once. */
MS_SHARED_CODE void ms_do_mapped_moves(const struct ms_attempt *attempt, struct ms_run *run,
                                       unsigned share, unsigned shares)
{
    const unsigned turns =
        ms_collective_has(attempt, MS_CROSSES_LINKS) ? ms_edge_count(attempt) : 1;

    MS_ROLLED
    for (unsigned turn = 0; turn < turns; turn++) {
        if (turn)
            ms_sync();
        ms_describe_mapped_moves(attempt, run,
                                 turns > 1 ? 1U << (attempt->rank + share + turn) % turns : ~0U);
        ms_run_moves(&run->batch, share, shares);
    }
}

MS_SHARED_CODE void ms_do_mapped_share(const struct ms_attempt *attempt, struct ms_run *run,
                                       unsigned share, unsigned shares)
{
    if (ms_collective_has(attempt, MS_REDUCES_DATA)) {
        ms_describe_mapped_reduction(attempt, run);
    } else if (!ms_collective_has(attempt, MS_PUSHES) || !ms_describe_fan_out(attempt, run)) {
        ms_do_mapped_moves(attempt, run, share, shares);
        return;
    }
    ms_run_reduction(ms_reduction_of(run), share, shares);
}

/* ---- Through the rings.
 *
 * A ring has MS_RING_CHANNELS channels, which are independent, and a block takes one at a time.
 * In each step it fills one half of its place in the peers' rings, tells them, and waits to hear
 * the same. The next step drains what they have filled, so that to hear of that one is the credit.
 * ---- */

/* Where a block is. */
struct ms_ring_step {
    unsigned channel;
    uint32_t number;
};

MS_SHARED_CODE uint32_t ms_place_bytes(const struct ms_attempt *attempt)
{
    return (uint32_t)MS_KERNEL_RING_BYTES / 2 / MS_RING_CHANNELS >>
           attempt->collective.places_shift;
}

/* A block fills a ring in host memory over one direction of its link, and drains one over the
 * other. For both to be busy the blocks must be out of step, so the first round's chunks have one
 * to MS_PHASES parts of the usual length. */
MS_SHARED_CODE struct ms_chunk ms_staggered_chunk(uint32_t each, unsigned channel, uint32_t round)
{
    const uint32_t part = each / MS_PHASES;
    const uint32_t of_all_phases = MS_PHASES * (MS_PHASES + 1) / 2 * part;
    const unsigned phase = channel % MS_PHASES;
    const struct ms_chunk first = {
        channel / MS_PHASES * of_all_phases + phase * (phase + 1) / 2 * part, (phase + 1) * part};
    const struct ms_chunk later = {MS_RING_CHANNELS / MS_PHASES * of_all_phases +
                                       ((round - 1) * MS_RING_CHANNELS + channel) * each,
                                   each};

    return round ? later : first;
}

/* What a channel carries of a part in one round. Chunks are as long as for a part of longest. */
MS_SHARED_CODE struct ms_chunk ms_chunk_of(const struct ms_attempt *attempt, uint32_t bytes,
                                           uint32_t longest, unsigned channel, uint32_t round)
{
    const uint32_t even = ((longest - 1) / MS_RING_CHANNELS / MS_CHUNK_GRAIN + 1) * MS_CHUNK_GRAIN;
    const uint32_t each = even < ms_place_bytes(attempt) ? even : ms_place_bytes(attempt);
    struct ms_chunk chunk = {(round * MS_RING_CHANNELS + channel) * each, each};

    if (each < even && ms_collective_has(attempt, MS_STAGGERS))
        chunk = ms_staggered_chunk(each, channel, round);

    const uint32_t left = chunk.first < bytes ? bytes - chunk.first : 0;
    chunk.bytes = left < chunk.bytes ? left : chunk.bytes;
    return chunk;
}

MS_SHARED_CODE struct ms_source ms_in_ring(const struct ms_attempt *attempt, uint64_t ring,
                                           const struct ms_attempt_part *part, unsigned channel,
                                           uint32_t step)
{
    const uint32_t row = (step % 2 * MS_RING_CHANNELS + channel)
                         << attempt->collective.places_shift;
    const struct ms_source source = {ring + (uint64_t)(row + part->place) * ms_place_bytes(attempt),
                                     0};

    return source;
}

MS_SHARED_CODE uint64_t ms_ring_filled_by(const struct ms_attempt *attempt, unsigned peer)
{
    return attempt->collective.from_host >> peer & 1 ? attempt->collective.host_ring
                                                     : attempt->ring;
}

/* A reduction takes two steps a round: one for the operands, and one for the results. */
MS_SHARED_CODE struct ms_chunk ms_chunk_at(const struct ms_attempt *attempt,
                                           const struct ms_attempt_part *part, unsigned channel,
                                           uint32_t step)
{
    if (ms_collective_has(attempt, MS_REDUCES_DATA))
        return ms_chunk_of(attempt, part->bytes, attempt->collective.longest, channel, step / 2);
    return ms_chunk_of(attempt, ms_is_long(attempt, part) ? part->bytes : 0, part->bytes, channel,
                       step);
}

/* Drains the step before, and fills this one. Each channel begins with another peer. */
MS_SHARED_CODE void ms_move_chunks(const struct ms_attempt *attempt, struct ms_run *run,
                                   struct ms_ring_step step)
{
    const unsigned first = ms_send_of(attempt->rank) + step.channel;

    if (MS_LEADS && MS_FIRST)
        run->batch.moves = 0;
    ms_sync();
    MS_FOR(turn, attempt->puts) {
        const unsigned i = (turn + first) % attempt->puts;
        const struct ms_attempt_part *part = &run->parts[i];
        const bool sends = i % 2 == 0;
        if (!sends && !step.number)
            continue;

        const uint32_t number = step.number - !sends;
        const struct ms_chunk chunk = ms_chunk_at(attempt, part, step.channel, number);
        const struct ms_source buffer = ms_in_buffer(part, chunk);
        const struct ms_source in_ring =
            ms_in_ring(attempt, sends ? run->offers[i].at : ms_ring_filled_by(attempt, part->peer),
                       part, step.channel, number);
        if (part->peer != attempt->rank)
            ms_add_move(run, sends ? in_ring : buffer, sends ? buffer : in_ring, chunk);
        else if (sends && !ms_collective_has(attempt, MS_REDUCES_DATA))
            ms_add_move(run, ms_in_buffer(part + 1, chunk), buffer, chunk);
    }
    ms_run_moves(&run->batch, 0, 1);
}

MS_SHARED_CODE void ms_reduce_chunks(const struct ms_attempt *attempt, struct ms_run *run,
                                     struct ms_ring_step step)
{
    const struct ms_chunk chunk =
        ms_chunk_at(attempt, &run->parts[ms_send_of(attempt->rank)], step.channel, step.number);

    MS_FOR(rank, attempt->ranks) {
        const struct ms_attempt_part *send = &run->parts[ms_send_of(rank)];
        const struct ms_attempt_part *receive = &run->parts[ms_receive_of(rank)];
        const uint64_t ours = ms_ring_filled_by(attempt, rank);
        const uint64_t theirs = run->offers[ms_send_of(rank)].at;
        if (rank == attempt->rank)
            ms_add_operand(attempt, run, rank, ms_in_buffer(send, chunk).at,
                           ms_in_buffer(receive, chunk).at);
        else
            ms_add_operand(attempt, run, rank,
                           ms_in_ring(attempt, ours, receive, step.channel, 0).at,
                           ms_in_ring(attempt, theirs, send, step.channel, 1).at);
    }
    ms_describe_reduction(attempt, run, chunk.bytes);
    ms_run_reduction(ms_reduction_of(run), 0, 1);
}

/* Any warp's: a bit for each rank that data goes to or comes from in a step. Both know that. */
MS_SHARED_CODE uint32_t ms_peers_at(const struct ms_attempt *attempt, const struct ms_run *run,
                                    struct ms_ring_step step)
{
    uint32_t peers = 0;

    MS_FOR_LANES(i, attempt->puts)
        if (ms_chunk_at(attempt, &run->parts[i], step.channel, step.number).bytes)
            peers |= 1U << run->parts[i].peer;
    peers = ms_warp_or(peers);
    return peers && ms_collective_has(attempt, MS_REDUCES_DATA) ? ~0U : peers;
}

/* Gives the peers of the step. Without any, the channel is through. */
MS_SHARED_CODE uint32_t ms_make_step(const struct ms_attempt *attempt, struct ms_run *run,
                                     struct ms_ring_step step)
{
    if (ms_collective_has(attempt, MS_REDUCES_DATA) && step.number % 2)
        ms_reduce_chunks(attempt, run, step);
    else
        ms_move_chunks(attempt, run, step);
    return ms_peers_at(attempt, run, step);
}

/* A peer that hears of a step also sees what the block has written in it. */
MS_SHARED_CODE void ms_exchange_steps(const struct ms_attempt *attempt, const struct ms_run *run,
                                      struct ms_ring_step step, uint32_t peers)
{
    ms_sync();
    if (MS_LEADS) {
        ms_fence(attempt->flags & MS_FAR);
        peers &= ~(1U << attempt->rank);
        MS_FOR_LANES(peer, attempt->ranks)
            if (peers >> peer & 1)
                ms_poke(&ms_inbox_of(run, peer)->ring_steps[step.channel][attempt->rank],
                        step.number + 1);
        MS_FOR_LANES(peer, attempt->ranks) {
            const uint64_t *heard = &ms_own_inbox(attempt)->ring_steps[step.channel][peer];
            for (ms_pause(true); peers >> peer & 1 && ms_peek(heard) <= step.number;)
                ms_pause(false);
        }
    }
    ms_sync();
}

/* All ranks take the channels in the same order, so the first that is not through has a block on
 * each of them, whatever their grids are. */
MS_ASIDE void ms_do_ring_share(const struct ms_attempt *attempt, struct ms_run *run, unsigned share,
                               unsigned shares)
{
    for (unsigned channel = share; channel < MS_RING_CHANNELS; channel += shares) {
        for (struct ms_ring_step step = {channel, 0};; step.number++) {
            const uint32_t peers = ms_make_step(attempt, run, step);
            if (!peers)
                break;
            ms_exchange_steps(attempt, run, step, peers);
        }
        MS_FOR(peer, attempt->ranks) /* nobody writes these again before the next collective */
            ms_poke(&ms_own_inbox(attempt)->ring_steps[channel][peer], 0);
        ms_sync();
    }
}

/* ---- The whole ---- */

MS_ASIDE void ms_push_short_edges(const struct ms_attempt *attempt, const struct ms_run *run,
                                  uint64_t decision)
{
    ms_push_edges(attempt, run, decision);
}

MS_ASIDE void ms_take_short_edges(const struct ms_attempt *attempt, const struct ms_run *run,
                                  uint64_t decision, unsigned share, unsigned shares)
{
    ms_take_edges(attempt, run, decision, share, shares);
}

/* Gives the decision, with the peers' offers in hand if that is to go. */
MS_SHARED_CODE uint64_t ms_exchange_offers(const struct ms_attempt *attempt, struct ms_run *run)
{
    const bool offers = MS_LEADS && !ms_block();
    const bool can_offer =
        offers && !ms_warp_any(!ms_translate(attempt, run) || !ms_are_offers_current(attempt));
    uint64_t decision = ms_enter_collective(attempt, run);

    if (decision & MS_ENTERED && can_offer)
        ms_send_offers(attempt, run, decision);
    if (decision & MS_ENTERED && ms_collective_has(attempt, MS_HAS_SHORT_EDGES))
        ms_push_short_edges(attempt, run, decision);
    decision = ms_meet(attempt, run, offers && !can_offer ? decision | MS_NO_GO : decision);
    for (ms_pause(true); decision & MS_GO && ms_any(!ms_poll_for_offers(attempt, run, decision));)
        ms_pause(false);
    return decision;
}

/* Gives what ms_end_collective() does. */
MS_SHARED_CODE unsigned ms_run_large_collective(const struct ms_attempt *attempt,
                                                struct ms_run *run)
{
    const uint64_t decision = ms_exchange_offers(attempt, run);

    /* The first block does what others of a small grid have left. That would be out of turn in the
     * rings, so there, as in a large grid, those that stay share the work anew. */
    const bool is_mapped = !(decision & MS_BY_RINGS);
    const bool shares_anew = decision & MS_LATE && !(is_mapped && ms_is_small_grid(attempt));
    const unsigned shares = shares_anew ? ms_staying_blocks() : ms_blocks();
    const bool writes = is_mapped && ms_collective_has(attempt, MS_PUSHES);
    uint64_t undone = 0;

    MS_ROLLED
    for (unsigned share = ms_block();; share = ms_lowest_bit(undone), undone &= undone - 1) {
        if (decision & MS_GO && ms_collective_has(attempt, MS_HAS_SHORT_EDGES))
            ms_take_short_edges(attempt, run, decision, share, shares);
        if (MS_USUALLY(decision & MS_GO && is_mapped))
            ms_do_mapped_share(attempt, run, share, shares);
        else if (decision & MS_GO)
            ms_do_ring_share(attempt, run, share, shares);

        if (MS_USUALLY(share == ms_block())) {
            undone = ms_finish_share(attempt, run, decision, writes);
        } else {
            ms_sync();
            ms_fence(attempt->flags & MS_FAR);
        }
        if (MS_USUALLY(!undone || shares_anew))
            break;
    }

    if (MS_LEADS && !ms_block() && decision & MS_GO && is_mapped)
        ms_return_offers(attempt, run, decision);
    if (MS_LEADS && MS_FIRST && run->collective.has_ring)
        ms_unlock_ring(attempt);
    return ms_end_collective(attempt, run, decision);
}

#endif
