/* The attempt at a collective. Part of attempt_kernel.h.
 *
 * Each rank puts or offers its sends, and gives every other a header. A rank that has the headers
 * of all goes ahead, so either all do or none: one that takes the general route gives no header,
 * and its engine's count of started collectives tells the others that none will come. */
#ifndef MS_KERNEL_ROUTE_DEVICE_COLLECTIVE_KERNEL_H
#define MS_KERNEL_ROUTE_DEVICE_COLLECTIVE_KERNEL_H

/* The half of the inboxes that this collective uses. A rank gets through a collective only once all
 * have begun it, so nobody still reads the half of the one before the last. */
MS_SHARED_CODE unsigned ms_half(const struct ms_run *run)
{
    return run->lock % 2;
}

/* The same on all ranks at one collective, never 0, and different for the next. The sum of what was
 * started tells apart ranks that have started the same number of persistent ones. */
MS_SHARED_CODE uint32_t ms_make_tag(const struct ms_attempt *attempt, const struct ms_run *run,
                                    uint64_t started)
{
    const uint32_t number =
        attempt->collective.is_numbered
            ? attempt->collective.number
            : (uint32_t)run->lock + (uint32_t)started + (uint32_t)(started >> 32);

    return number << 2 | (uint32_t)attempt->collective.sequence << 1 | 1;
}

/* These four are for one thread. */
MS_SHARED_CODE const char *ms_lane(const struct ms_attempt *attempt, const struct ms_run *run,
                                   const struct ms_device_inbox *inbox, unsigned sender,
                                   const struct ms_attempt_part *part)
{
    return inbox->lanes[ms_half(run)] +
           (sender * ms_lane_bytes(attempt->ranks) + part->before * (unsigned)MS_GRAIN);
}

/* What the peer has sent for a part. */
MS_SHARED_CODE struct ms_source ms_sent(const struct ms_attempt *attempt, const struct ms_run *run,
                                        const struct ms_attempt_part *part)
{
    if (run->collective.offers[part->peer] >> part->lane & 1)
        return run->collective.offered[part->peer][part->lane];
    return ms_plain(ms_lane(attempt, run, ms_own_inbox(attempt), part->peer, part));
}

MS_SHARED_CODE void ms_put_cell(const struct ms_attempt *attempt, const struct ms_run *run,
                                unsigned peer, enum ms_cell cell, uint32_t tag, uint32_t value)
{
    ms_poke(&ms_inbox_of(run, peer)->cells[ms_half(run)][cell][attempt->rank],
            (uint64_t)tag << 32 | value);
}

MS_SHARED_CODE uint64_t ms_get_cell(const struct ms_attempt *attempt, const struct ms_run *run,
                                    unsigned peer, enum ms_cell cell)
{
    return ms_peek(&ms_own_inbox(attempt)->cells[ms_half(run)][cell][peer]);
}

/* A bit for each lane. */
MS_SHARED_CODE uint32_t ms_offers_to(const struct ms_attempt *attempt, unsigned peer)
{
    return attempt->collective.offers >> peer * MS_LANES & ((1U << MS_LANES) - 1);
}

/* For one thread. */
MS_SHARED_CODE void ms_offer(const struct ms_run *run, unsigned rank, unsigned index)
{
    const struct ms_attempt_part *part = &run->parts[index];

    ms_poke_two(&ms_inbox_of(run, part->peer)->offered[ms_half(run)][rank][part->lane],
                run->offers[index].at, run->offers[index].layout);
}

/* Whoever sees a header that follows also sees the sends. */
MS_SHARED_CODE void ms_send_parts(const struct ms_attempt *attempt, struct ms_run *run)
{
    const bool is_helped = attempt->flags & MS_HELPED_SENDS;
    bool has_sent = false;

    MS_FOR_TILES(i, attempt->puts) {
        const struct ms_attempt_part *part = &run->parts[i];
        const char *lane = ms_lane(attempt, run, ms_inbox_of(run, part->peer), attempt->rank, part);
        ms_add_or_copy(run, tile, is_helped, ms_plain(lane), NULL, part->source, part->bytes);
        has_sent = has_sent || ms_has_share(tile, part->source, part->bytes);
    }
    if (is_helped) {
        ms_run_batch(attempt, run, false, false);
        ms_sync();
        has_sent = MS_LEADS;
    }
    if (MS_LEADS)
        MS_FOR_LANES(i, (unsigned)attempt->sends - attempt->puts) {
            const struct ms_attempt_part *part = &run->parts[attempt->puts + i];
            if (part->peer == attempt->rank)
                run->collective.offered[part->peer][part->lane] = part->source;
            else
                ms_offer(run, attempt->rank, attempt->puts + i);
            has_sent = has_sent || part->peer != attempt->rank;
        }
    if (has_sent)
        ms_fence(attempt->flags & MS_FAR);
    ms_sync();
}

/* ---- The leader's ---- */

/* Whether a peer has started this collective on the general route. One that has gone ahead with
 * ours and started a later one has the same count, but its header was there before that. */
MS_SHARED_CODE bool ms_is_refused(const struct ms_attempt *attempt, const struct ms_run *run,
                                  uint64_t own, uint32_t tag)
{
    bool refused = false;

    if (attempt->collective.is_numbered)
        own = attempt->collective.number - (uint32_t)run->lock;
    MS_FOR_LANES(peer, attempt->ranks) {
        if (peer == attempt->rank ||
            (int32_t)(ms_peek(&ms_board_of(run, peer)->started[attempt->collective.sequence]) -
                      own) <= 0)
            continue;
        ms_fence(true);
        refused = refused || ms_get_cell(attempt, run, peer, MS_CELL_HEADER) >> 32 != tag;
    }
    return ms_warp_any(refused);
}

MS_ASIDE bool ms_gives_up(const struct ms_attempt *attempt, struct ms_run *run, uint64_t started,
                          uint32_t tag, uint64_t waited, uint32_t missing)
{
    if (ms_is_refused(attempt, run, started, tag) ||
        (attempt->flags & MS_HURRIED && waited > MS_HURRIED_TICKS))
        return true;
    if (waited > MS_STALL_TICKS)
        ms_report_stall(attempt, run, missing);
    return false;
}

/* The last parts stand for the reduction's operands and then its results. */
MS_SHARED_CODE void ms_locate_operands(const struct ms_attempt *attempt, struct ms_run *run)
{
    struct ms_reduction *reduction = (struct ms_reduction *)&run->batch.move[1];

    MS_FOR_LANES(i, (unsigned)attempt->part_count - attempt->sends)
        reduction->at[i] = ms_sent(attempt, run, &run->parts[attempt->sends + i]).at;
}

MS_SHARED_CODE void ms_describe_reduction(const struct ms_attempt *attempt, struct ms_run *run)
{
    const struct ms_collective_attempt *collective = &attempt->collective;
    const unsigned count = (unsigned)attempt->part_count - attempt->sends;
    struct ms_reduction *reduction = (struct ms_reduction *)&run->batch.move[1];

    ms_locate_operands(attempt, run);
    if (!MS_FIRST)
        return;
    reduction->count = collective->count;
    reduction->type = collective->type;
    reduction->op = collective->op;
    reduction->mode = collective->mode;
    reduction->sources = collective->operands;
    reduction->targets = (uint8_t)(count - collective->operands);
    if (!(attempt->flags & MS_HELPED_RECEIVES))
        return;
    run->batch.moves = 1;
    run->batch.bytes = sizeof *reduction;
    run->batch.move->bytes = run->parts[attempt->sends].bytes;
    run->batch.move->src = offsetof(struct ms_batch, move[1]);
    run->batch.move->flags = MS_MOVE_REDUCE;
}

/* False if some header will not come, or not in time, or if the calls do not agree. */
MS_SHARED_CODE bool ms_exchange_headers(const struct ms_attempt *attempt, struct ms_run *run,
                                        uint64_t started, uint32_t tag)
{
    const uint32_t signature = attempt->collective.signature << MS_LANES;

    MS_FOR_LANES(peer, attempt->ranks) {
        if (peer != attempt->rank)
            ms_put_cell(attempt, run, peer, MS_CELL_HEADER, tag,
                        signature | ms_offers_to(attempt, peer));
        run->collective.offers[peer] =
            peer == attempt->rank ? (uint8_t)ms_offers_to(attempt, peer) : 0;
    }
    /* While those are on their way. It is right unless a peer makes an offer. */
    if (attempt->collective.count) {
        ms_warp_any(false);
        ms_describe_reduction(attempt, run);
    }

    for (struct ms_spin spin = ms_spin_begin();;) {
        uint32_t missing = 0;
        uint32_t sum = 0;

        MS_FOR_LANES(peer, attempt->ranks) {
            const uint64_t cell =
                peer == attempt->rank
                    ? (uint64_t)tag << 32 | signature | ms_offers_to(attempt, peer)
                    : ms_get_cell(attempt, run, peer, MS_CELL_HEADER);
            missing |= cell >> 32 != tag ? 1U << peer : 0;
            run->collective.offers[peer] = cell % (1U << MS_LANES);
            sum += (uint32_t)cell >> MS_LANES << MS_LANES;
        }
        if (!ms_warp_any(missing))
            return !ms_warp_sum(sum);
        if (ms_spin_is_due(&spin) && ms_gives_up(attempt, run, started, tag, spin.waited, missing))
            return false;
    }
}

/* A rank in a hurry may give up after it has sent its header, so all say whether they will go on.
 * One whose header has been overwritten has given up. */
MS_ASIDE bool ms_all_go_on(const struct ms_attempt *attempt, const struct ms_run *run, uint32_t tag,
                           bool goes_on)
{
    MS_FOR_LANES(peer, attempt->ranks)
        ms_put_cell(attempt, run, peer, MS_CELL_RESULT, tag, goes_on);

    for (bool lacks = true; goes_on && ms_warp_any(lacks); ms_pause(false)) {
        bool gave_up = lacks = false;

        MS_FOR_LANES(peer, attempt->ranks) {
            if (peer == attempt->rank)
                continue;
            const uint64_t cell = ms_get_cell(attempt, run, peer, MS_CELL_RESULT);
            const bool has_said = cell >> 32 == tag;
            lacks = lacks || !has_said;
            gave_up = gave_up ||
                      (has_said ? !(uint32_t)cell
                                : ms_get_cell(attempt, run, peer, MS_CELL_HEADER) >> 32 != tag);
        }
        goes_on = !ms_warp_any(gave_up);
    }
    return goes_on;
}

MS_SHARED_CODE bool ms_has_offers(const struct ms_attempt *attempt, const struct ms_run *run)
{
    bool has = false;

    MS_FOR_LANES(peer, attempt->ranks)
        has = has || (peer != attempt->rank && run->collective.offers[peer]);
    return ms_warp_any(has);
}

MS_SHARED_CODE void ms_fetch_offers(const struct ms_attempt *attempt, struct ms_run *run)
{
    MS_FOR_LANES(i, attempt->ranks * (unsigned)MS_LANES) {
        const unsigned peer = i / MS_LANES;
        struct ms_source *source = &run->collective.offered[peer][i % MS_LANES];
        if (peer != attempt->rank)
            ms_peek_two(&ms_own_inbox(attempt)->offered[ms_half(run)][peer][i % MS_LANES],
                        &source->at, &source->layout);
    }
    ms_warp_any(false);
    if (attempt->collective.count)
        ms_locate_operands(attempt, run);
}

/* True if all ranks go ahead. */
MS_SHARED_CODE bool ms_meet(const struct ms_attempt *attempt, struct ms_run *run, uint64_t started)
{
    const uint32_t tag = ms_make_tag(attempt, run, started);
    bool goes_on = ms_exchange_headers(attempt, run, started, tag);

    if (attempt->flags & MS_HURRIED)
        goes_on = ms_all_go_on(attempt, run, tag, goes_on);
    const bool has_offers = goes_on && ms_has_offers(attempt, run);
    if (has_offers)
        ms_fetch_offers(attempt, run);
    run->collective.tag_to_return = has_offers || attempt->flags & MS_OFFERS ? tag : 0;
    return goes_on;
}

/* Gives the peers their offers back, and waits for our own. */
MS_SHARED_CODE void ms_return_offers(const struct ms_attempt *attempt, struct ms_run *run,
                                     uint32_t tag)
{
    MS_FOR_LANES(peer, attempt->ranks)
        if (peer != attempt->rank && run->collective.offers[peer]) {
            if (attempt->collective.count)
                ms_fence(attempt->flags & MS_FAR); /* it has written results there */
            ms_put_cell(attempt, run, peer, MS_CELL_DONE, tag, 0);
        }

    for (struct ms_spin spin = ms_spin_begin();;) {
        uint32_t missing = 0;

        MS_FOR_LANES(peer, attempt->ranks)
            if (peer != attempt->rank && ms_offers_to(attempt, peer) &&
                ms_get_cell(attempt, run, peer, MS_CELL_DONE) >> 32 != tag)
                missing |= 1U << peer;
        if (!ms_warp_any(missing))
            return;
        if (ms_spin_is_due(&spin) && spin.waited > MS_STALL_TICKS)
            ms_report_stall(attempt, run, missing);
    }
}

/* ---- The whole ---- */

MS_SHARED_CODE void ms_receive_parts(const struct ms_attempt *attempt, struct ms_run *run)
{
    const bool is_helped = attempt->flags & MS_HELPED_RECEIVES;

    if (!attempt->collective.count)
        MS_FOR_TILES(i, (unsigned)attempt->part_count - attempt->sends) {
            const struct ms_attempt_part *part = &run->parts[attempt->sends + i];
            ms_add_or_copy(run, tile, is_helped, part->source, NULL, ms_sent(attempt, run, part),
                           part->bytes);
        }
    else if (!is_helped)
        ms_reduce((const struct ms_reduction *)&run->batch.move[1]);
    if (is_helped)
        ms_run_batch(attempt, run, true, true);
    ms_sync();
}

MS_SHARED_CODE enum ms_attempt_result ms_run_collective(const struct ms_attempt *attempt,
                                                        struct ms_run *run)
{
    /* Asked for first, since it takes as long as all that comes before the headers. */
    const struct ms_collective_attempt *collective = &attempt->collective;
    const uint64_t started = MS_LEADS && !collective->is_numbered
                                 ? ms_peek(&ms_own_board(attempt)->started[collective->sequence])
                                 : 0;
    const enum ms_entry_result access = ms_enter(attempt, run);

    if (access == MS_BUSY)
        return MS_DECLINED;

    if (access == MS_CONNECTED)
        ms_send_parts(attempt, run);

    const bool goes_on =
        access == MS_CONNECTED && ms_any(MS_LEADS && ms_meet(attempt, run, started));
    if (goes_on)
        ms_receive_parts(attempt, run);
    if (MS_LEADS && goes_on && run->collective.tag_to_return)
        ms_return_offers(attempt, run, run->collective.tag_to_return);
    if (MS_LEADS)
        ms_leave(attempt, run, goes_on);
    return goes_on ? MS_SUCCEEDED : MS_DECLINED;
}

#endif
