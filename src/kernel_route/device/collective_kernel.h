/* What the attempts at collectives share: how the blocks and the ranks agree to go ahead, and how
 * they end. one_shot_kernel.h and large_kernel.h move the data.
 *
 * Each rank sends a header to all. A block goes ahead when it sees the headers of all ranks, so
 * either all do or none: a rank on the general route sends no header, and its engine's count of
 * started collectives tells the others that none will come. In plain_kernel.h each block
 * sees that for itself. Here the first block decides, and tells the others in its decision. */
#ifndef MS_KERNEL_ROUTE_DEVICE_COLLECTIVE_KERNEL_H
#define MS_KERNEL_ROUTE_DEVICE_COLLECTIVE_KERNEL_H

#include "kernel_route/device/attempt_kernel.h"

enum {
    MS_LINGER_TICKS = 2000000, /* that the blocks of a small grid all wait for the peers */
    MS_FINISHED_BITS = 16,     /* of the count of finished blocks; above it, those that have left */
    MS_SIGNATURE_SHIFT = 2
};

static_assert(MS_FINISHED_BITS + MS_SMALL_GRID <= 64, "each block of a small grid has a bit");

/* A decision is a cell with the collective's tag, over these. It only gains bits. */
enum ms_decision_bit {
    MS_ODD_HALF = 1,
    MS_ENTERED = 2, /* the launch has the lock, and may write to its peers */
    MS_LATE = 4,    /* a peer keeps us waiting, so most blocks are to leave */
    MS_GO = 8,
    MS_NO_GO = 16,
    MS_BY_RINGS = 32
};

/* A header is a cell with the collective's tag, over a signature and these. */
enum ms_header_bit {
    MS_NEEDS_RINGS = 1,
    MS_LACKS_RING = 2
};

/* What the headers of all ranks amount to, in one lane of the leader or in all. */
struct ms_headers {
    uint32_t missing; /* a bit for each rank */
    uint32_t signatures, bits;
};

/* ---- Primitives: for any one thread, and the last for a warp ---- */

MS_SHARED_CODE unsigned ms_block(void);
MS_SHARED_CODE unsigned ms_blocks(void);
MS_SHARED_CODE unsigned ms_staying_blocks(void); /* the first ones, which wait however long */
MS_SHARED_CODE void ms_await_stream(void);       /* whose earlier work may overlap the launch */
MS_SHARED_CODE void ms_set_if_zero(uint64_t *word, uint32_t value); /* on its lower half */
MS_SHARED_CODE void ms_count_up(uint64_t *word, uint64_t amount);
MS_SHARED_CODE unsigned ms_lowest_bit(uint64_t bits);
MS_SHARED_CODE uint32_t ms_warp_or(uint32_t bits);

/* ---- Where things are ---- */

MS_SHARED_CODE struct ms_collective_state *ms_state_of(const struct ms_attempt *attempt)
{
    return &((struct ms_channel_state *)attempt->lock)->collective;
}

MS_SHARED_CODE struct ms_counters *ms_counters_of(const struct ms_attempt *attempt)
{
    return (struct ms_counters *)attempt->slot.counters;
}

MS_SHARED_CODE bool ms_collective_has(const struct ms_attempt *attempt, unsigned traits)
{
    return attempt->collective.traits & traits;
}

/* A rank gets through a collective only once all have begun it, so nobody still reads the half of
 * the one before the last. */
MS_SHARED_CODE struct ms_inbox_half *ms_half_of(struct ms_device_inbox *inbox, uint64_t decision)
{
    return &inbox->halves[decision & MS_ODD_HALF];
}

MS_SHARED_CODE struct ms_inbox_half *ms_own_half(const struct ms_attempt *attempt,
                                                 uint64_t decision)
{
    return ms_half_of(ms_own_inbox(attempt), decision);
}

/* The leader's. */
MS_SHARED_CODE void ms_notify(const struct ms_attempt *attempt, const struct ms_run *run,
                              uint64_t decision, enum ms_notice notice, unsigned peers,
                              uint32_t data)
{
    MS_FOR_LANES(peer, attempt->ranks)
        if (peers >> peer & 1)
            ms_poke(&ms_half_of(ms_inbox_of(run, peer), decision)->notices[notice][attempt->rank],
                    ms_cell(ms_cell_tag(decision), data));
}

/* The first block's leader's. */
MS_SHARED_CODE void ms_publish_decision(const struct ms_attempt *attempt, uint64_t decision)
{
    if (MS_FIRST && ms_blocks() > 1)
        ms_poke(&ms_counters_of(attempt)->decision, decision);
}

/* ---- Entering ---- */

/* No two launches that run at once have the same slot. */
MS_SHARED_CODE uint32_t ms_launch_id(const struct ms_attempt *attempt)
{
    return (uint32_t)attempt->slot.counters | 1;
}

MS_SHARED_CODE bool ms_has_lock(const struct ms_attempt *attempt,
                                const struct ms_collective_run *run)
{
    return (uint32_t)run->state.lock == ms_launch_id(attempt);
}

MS_SHARED_CODE void ms_try_lock(const struct ms_attempt *attempt)
{
    MS_FOR(i, !ms_block()) /* the thread that will load it */
        ms_set_if_zero(&ms_state_of(attempt)->lock, ms_launch_id(attempt));
}

/* In one trip. */
MS_SHARED_CODE void ms_load_state(const struct ms_attempt *attempt, struct ms_run *run)
{
    const unsigned words = sizeof run->collective.state / sizeof(uint64_t);

    MS_FOR(i, words + MS_CHANNEL_RANKS + 1) {
        const uint64_t *from = (const uint64_t *)ms_state_of(attempt) + i;
        uint64_t *to = (uint64_t *)&run->collective.state + i;
        if (i >= words) {
            from = &ms_own_inbox(attempt)->cache.inboxes[0] + (i - words);
            to = &run->cache.inboxes[0] + (i - words);
        }
        if (i == words + MS_CHANNEL_RANKS) {
            from = &ms_route_of(attempt)->general_gates;
            to = &run->collective.general_gates;
        }
        *to = ms_peek(from);
    }
    ms_sync();
}

/* Whether the device knows how many collectives the engine has started. A gate or an attempt that
 * has the engine start one says so first. A legacy call does not, and so is either known to the
 * launch or has made all later ones look. */
MS_SHARED_CODE bool ms_knows_started(const struct ms_attempt *attempt,
                                     const struct ms_collective_run *run)
{
    const struct ms_collective_state *state = &run->state;

    return (attempt->collective.sequence == MS_SEQUENCE_ORDERED) &
           (state->general_gates == run->general_gates) &
           (state->always_looks != state->generation);
}

MS_SHARED_CODE bool ms_is_connected(const struct ms_attempt *attempt,
                                    const struct ms_collective_run *run)
{
    return run->state.generation == attempt->mark >> 16;
}

MS_SHARED_CODE bool ms_is_routine(const struct ms_attempt *attempt,
                                  const struct ms_collective_run *run)
{
    return ms_has_lock(attempt, run) & ms_is_connected(attempt, run) &
           (ms_collective_has(attempt, MS_IS_NUMBERED) | ms_knows_started(attempt, run));
}

/* The collectives of its sequence that the engine has started, as on the board. */
MS_SHARED_CODE uint64_t ms_started(const struct ms_attempt *attempt,
                                   const struct ms_collective_run *run)
{
    const struct ms_collective_state *state = &run->state;

    if (ms_collective_has(attempt, MS_IS_NUMBERED))
        return attempt->collective.number - (uint32_t)(state->lock >> 32);
    return state->started > attempt->collective.started ? state->started
                                                        : attempt->collective.started;
}

/* The tag is the same on all ranks at one collective, never 0, and different for the next. The sum
 * of what was started tells apart ranks that have started the same number of persistent ones. */
MS_SHARED_CODE uint64_t ms_first_decision(const struct ms_attempt *attempt,
                                          const struct ms_collective_run *run)
{
    const uint32_t sequence = attempt->collective.sequence;
    const uint32_t done = (uint32_t)(run->state.lock >> 32);
    const uint64_t started = ms_started(attempt, run);
    const uint32_t number = done + (uint32_t)started + (uint32_t)(started >> 32) * sequence;

    return ms_cell(number << 2 | sequence << 1 | 1, MS_ENTERED | done % 2);
}

/* The first block's: takes the channel's own lock, under which peers are learnt. */
MS_SHARED_CODE bool ms_connect(const struct ms_attempt *attempt, struct ms_run *run)
{
    const enum ms_entry_result access = ms_enter(attempt, run, false);

    if (MS_LEADS && access != MS_BUSY)
        ms_leave(attempt);
    if (MS_LEADS && MS_FIRST) {
        run->collective.state.lock = ms_launch_id(attempt);
        run->collective.state.generation = access == MS_CONNECTED ? attempt->mark >> 16 : 0;
    }
    return access == MS_CONNECTED;
}

/* The first block's. A persistent collective of another stream's may have been declined under our
 * tag, and not be counted yet. */
MS_SHARED_CODE uint64_t ms_enter_by_board(const struct ms_attempt *attempt, struct ms_run *run)
{
    struct ms_collective_state *state = &run->collective.state;

    ms_try_lock(attempt);
    ms_load_state(attempt, run);
    if (!ms_has_lock(attempt, &run->collective))
        return MS_NO_GO;

    const bool is_connected =
        ms_is_connected(attempt, &run->collective) || ms_connect(attempt, run);
    if (MS_LEADS && MS_FIRST) {
        state->started = ms_peek(&ms_own_board(attempt)->started[attempt->collective.sequence]);
        run->collective.has_looked = true;
    }
    ms_sync();

    const uint64_t decision = ms_first_decision(attempt, &run->collective);
    return is_connected && state->declined != ms_cell(ms_cell_tag(decision), attempt->mark >> 16)
               ? decision
               : (uint64_t)MS_NO_GO;
}

/* The leader's, in the other blocks. */
MS_SHARED_CODE uint64_t ms_await_decision(const struct ms_attempt *attempt, unsigned bits)
{
    uint32_t tag = 0;
    uint32_t data = 0;

    for (ms_pause(true); !(data & bits); ms_pause(false)) {
        const uint64_t decision = MS_FIRST ? ms_peek(&ms_counters_of(attempt)->decision) : 0;
        tag = ms_warp_or(ms_cell_tag(decision));
        data = ms_warp_or((uint32_t)decision);
    }
    return ms_cell(tag, data);
}

/* Gives the leader's to the block. */
MS_SHARED_CODE uint64_t ms_share_decision(struct ms_run *run, uint64_t decision)
{
    ms_sync();
    if (MS_LEADS && MS_FIRST)
        run->collective.decision = decision;
    ms_sync();
    return run->collective.decision;
}

MS_ASIDE uint64_t ms_enter_slowly(const struct ms_attempt *attempt, struct ms_run *run)
{
    uint64_t decision = 0;

    ms_sync();
    if (!ms_block()) {
        decision = ms_enter_by_board(attempt, run);
        ms_fence(false); /* the others load the peers' inboxes once they have the decision */
        return decision;
    }
    if (MS_LEADS)
        decision = ms_await_decision(attempt, MS_ENTERED | MS_NO_GO);
    decision = ms_share_decision(run, decision);
    ms_load_state(attempt, run);
    return decision & ~(uint64_t)(MS_LATE | MS_GO | MS_NO_GO | MS_BY_RINGS);
}

/* Gives the first decision. Without MS_ENTERED in that, the attempt declines. */
MS_SHARED_CODE uint64_t ms_enter_collective(const struct ms_attempt *attempt, struct ms_run *run)
{
    ms_try_lock(attempt);
    ms_load_parts(attempt, run);
    if (MS_LEADS && MS_FIRST)
        run->has_rung = run->collective.has_looked = run->collective.has_ring = false;
    ms_await_stream();
    ms_load_state(attempt, run);

    return ms_is_routine(attempt, &run->collective) ? ms_first_decision(attempt, &run->collective)
                                                    : ms_enter_slowly(attempt, run);
}

MS_SHARED_CODE uint32_t ms_header(const struct ms_attempt *attempt, uint32_t bits)
{
    return attempt->collective.signature << MS_SIGNATURE_SHIFT | bits;
}

/* ---- The headers. All of this is the leader's. ---- */

/* The first block's. Its own rank gets the header too, for the other blocks. */
MS_SHARED_CODE void ms_send_headers(const struct ms_attempt *attempt, const struct ms_run *run,
                                    uint64_t decision, uint32_t bits)
{
    ms_notify(attempt, run, decision, MS_NOTICE_HEADER, ~0U, ms_header(attempt, bits));
    ms_publish_decision(attempt, decision);
}

MS_SHARED_CODE struct ms_headers ms_read_headers(const struct ms_attempt *attempt,
                                                 uint64_t decision)
{
    struct ms_headers headers = {0, 0, 0};

    MS_FOR_LANES(peer, attempt->ranks) {
        const uint64_t cell =
            ms_peek(&ms_own_half(attempt, decision)->notices[MS_NOTICE_HEADER][peer]);
        headers.missing |= ms_cell_tag(cell) != ms_cell_tag(decision) ? 1U << peer : 0;
        headers.signatures += (uint32_t)cell >> MS_SIGNATURE_SHIFT << MS_SIGNATURE_SHIFT;
        headers.bits |= (uint32_t)cell % (1U << MS_SIGNATURE_SHIFT);
    }
    return headers;
}

MS_SHARED_CODE uint32_t ms_judge_headers(struct ms_headers headers)
{
    const uint32_t bits = ms_warp_or(headers.bits);

    if (ms_warp_sum(headers.signatures) || bits == (MS_NEEDS_RINGS | MS_LACKS_RING))
        return MS_NO_GO;
    return bits & MS_NEEDS_RINGS ? MS_GO | MS_BY_RINGS : MS_GO;
}

/* Whether a peer has started this collective on the general route. One that has gone ahead with
 * ours and started a later one has the same count, but its header was there before that. */
MS_SHARED_CODE bool ms_is_refused(const struct ms_attempt *attempt, const struct ms_run *run,
                                  uint64_t decision)
{
    bool refused = false;

    MS_FOR_LANES(peer, attempt->ranks) {
        const struct ms_board *board =
            (const struct ms_board *)ms_peek(&ms_own_inbox(attempt)->cache.boards[peer]);
        if (peer == attempt->rank ||
            (int32_t)(ms_peek(&board->started[attempt->collective.sequence]) -
                      ms_started(attempt, &run->collective)) <= 0)
            continue;
        ms_fence(true);
        const uint64_t header =
            ms_peek(&ms_own_half(attempt, decision)->notices[MS_NOTICE_HEADER][peer]);
        refused = refused || ms_cell_tag(header) != ms_cell_tag(decision);
    }
    return ms_warp_any(refused);
}

MS_SHARED_CODE bool ms_is_small_grid(const struct ms_attempt *attempt)
{
    return ms_collective_has(attempt, MS_HAS_SMALL_GRID);
}

/* The first block's. Spinning blocks could starve the work that they wait for, so most leave. */
MS_SHARED_CODE uint64_t ms_await_headers(const struct ms_attempt *attempt, struct ms_run *run,
                                         uint64_t decision)
{
    const uint32_t linger =
        ms_is_small_grid(attempt) ? (uint32_t)MS_LINGER_TICKS : attempt->slot.timeout;

    for (struct ms_spin spin = ms_spin_begin();;) {
        const struct ms_headers headers = ms_read_headers(attempt, decision);

        if (!ms_warp_any(headers.missing))
            return decision | ms_judge_headers(headers);
        if (!ms_spin_is_due(&spin))
            continue;
        if (ms_is_refused(attempt, run, decision) ||
            (attempt->flags & MS_HURRIED && spin.waited > MS_HURRIED_TICKS))
            return decision | MS_NO_GO;
        if (spin.waited > linger && !(decision & MS_LATE) &&
            !ms_collective_has(attempt, MS_CROSSES_LINKS))
            ms_publish_decision(attempt, decision |= MS_LATE);
        if (spin.waited > MS_STALL_TICKS)
            ms_report_stall(attempt, run, headers.missing);
    }
}

/* A rank in a hurry may give up after it has sent its header, so all say whether they will go on.
 * One whose header has been overwritten has given up. */
MS_SHARED_CODE bool ms_all_go_on(const struct ms_attempt *attempt, const struct ms_run *run,
                                 uint64_t decision)
{
    const struct ms_inbox_half *half = ms_own_half(attempt, decision);
    const uint32_t tag = ms_cell_tag(decision);
    bool goes_on = decision & MS_GO;

    ms_notify(attempt, run, decision, MS_NOTICE_VOTE, ~(1U << attempt->rank), goes_on);
    for (bool lacks = true; goes_on && ms_warp_any(lacks); ms_pause(false)) {
        bool gave_up = lacks = false;

        MS_FOR_LANES(peer, attempt->ranks) {
            if (peer == attempt->rank)
                continue;
            const uint64_t header = ms_peek(&half->notices[MS_NOTICE_HEADER][peer]);
            const uint64_t vote = ms_peek(&half->notices[MS_NOTICE_VOTE][peer]);
            const bool has_voted = ms_cell_tag(vote) == tag;
            lacks = lacks || !has_voted;
            gave_up = gave_up || (has_voted ? !(uint32_t)vote : ms_cell_tag(header) != tag);
        }
        goes_on = !ms_warp_any(gave_up);
    }
    return goes_on;
}

/* The first block's. */
MS_SHARED_CODE uint64_t ms_decide(const struct ms_attempt *attempt, struct ms_run *run,
                                  uint64_t decision)
{
    if (decision & MS_ENTERED && !(decision & MS_NO_GO)) {
        decision = ms_await_headers(attempt, run, decision);
        if (attempt->flags & MS_HURRIED && !ms_all_go_on(attempt, run, decision))
            decision = (decision & ~(uint64_t)MS_GO) | MS_NO_GO;
    }
    ms_publish_decision(attempt, decision);
    return decision;
}

/* ---- The block's ---- */

MS_SHARED_CODE bool ms_has_to_leave(uint64_t decision)
{
    return decision & MS_LATE && ms_block() >= ms_staying_blocks();
}

/* Waits for the first block's decision. That has no MS_GO in a block that has to leave. */
MS_SHARED_CODE uint64_t ms_meet(const struct ms_attempt *attempt, struct ms_run *run,
                                uint64_t decision)
{
    const unsigned ends = MS_GO | MS_NO_GO | (ms_block() >= ms_staying_blocks() ? MS_LATE : 0);

    if (MS_LEADS)
        decision =
            ms_block() ? ms_await_decision(attempt, ends) : ms_decide(attempt, run, decision);
    decision = ms_share_decision(run, decision);
    return ms_has_to_leave(decision) ? decision & ~(uint64_t)(MS_GO | MS_NO_GO) : decision;
}

/* For one thread of each block. The first block waits for the others, and gets a bit for each that
 * has left its share undone. */
MS_SHARED_CODE uint64_t ms_arrive(const struct ms_attempt *attempt, bool has_left)
{
    struct ms_counters *counters = ms_counters_of(attempt);
    uint64_t arrivals = 0;

    if (ms_block()) {
        ms_count_up(&counters->arrivals,
                    1 | (uint64_t)has_left << MS_FINISHED_BITS << ms_block() % 64);
        return 0;
    }
    while (arrivals % (1 << MS_FINISHED_BITS) != ms_blocks() - 1)
        arrivals = ms_peek(&counters->arrivals);
    ms_poke_two(&counters->decision, 0, 0);
    return arrivals >> MS_FINISHED_BITS;
}

/* Ends a block's share. In the first block of a small grid, it gives the shares that are left. */
MS_SHARED_CODE uint64_t ms_finish_share(const struct ms_attempt *attempt, struct ms_run *run,
                                        uint64_t decision, bool has_written_to_peers)
{
    const bool is_one = MS_LEADS && MS_FIRST;

    ms_sync();
    if (is_one && (has_written_to_peers || (ms_block() && attempt->flags & (MS_FENCES | MS_TELLS))))
        ms_fence(attempt->flags & MS_FAR);
    if (is_one && ms_blocks() > 1)
        run->collective.undone =
            ms_arrive(attempt, ms_has_to_leave(decision) && ms_is_small_grid(attempt));
    if (ms_blocks() == 1 || ms_block() || !(decision & MS_LATE))
        return 0;
    ms_sync();
    return decision & MS_GO ? run->collective.undone : 0;
}

/* ---- Leaving. This is for one thread of the first block. ---- */

/* Tags come round again, so each collective clears two cells that have had their use. */
MS_SHARED_CODE void ms_unlock_collective(const struct ms_attempt *attempt,
                                         const struct ms_collective_run *run, uint64_t decision)
{
    const uint32_t done = (uint32_t)(run->state.lock >> 32);
    const bool has_gone = decision & MS_GO;

    if (has_gone)
        ms_poke_two(ms_own_half(attempt, decision)->cells + done / 2 * 2 % MS_HALF_CELLS, 0, 0);
    ms_poke(&ms_state_of(attempt)->lock, (uint64_t)(done + has_gone) << 32);
}

/* After anything but a routine success. */
MS_ASIDE void ms_update_state(const struct ms_attempt *attempt, const struct ms_run *run,
                              uint64_t decision)
{
    struct ms_collective_state *state = ms_state_of(attempt);
    const bool is_ordered = attempt->collective.sequence == MS_SEQUENCE_ORDERED;

    if (!(decision & MS_GO))
        ms_count_up(&ms_route_of(attempt)->general_gates, 1);
    if (!ms_has_lock(attempt, &run->collective))
        return;
    if (run->collective.has_looked) {
        ms_poke(&state->generation, run->collective.state.generation);
        ms_poke(&state->started, run->collective.state.started);
        ms_poke(&state->general_gates, run->collective.general_gates - !is_ordered);
    }
    if (!is_ordered && decision & MS_ENTERED && !(decision & MS_GO))
        ms_poke(&state->declined, ms_cell(ms_cell_tag(decision), attempt->mark >> 16));
    ms_fence(false); /* for the next holder of the lock */
}

/* ---- The whole block's ---- */

/* Gives the number of blocks that go on to serve the slot, or 0 if this one does not.
 */
MS_SHARED_CODE unsigned ms_end_collective(const struct ms_attempt *attempt, struct ms_run *run,
                                          uint64_t decision)
{
    const unsigned servers = decision & MS_LATE ? ms_staying_blocks() : ms_blocks();
    const bool has_gone = decision & MS_GO;

    if (ms_block())
        return decision & MS_NO_GO ? servers : 0;
    if (MS_LEADS)
        ms_warp_any(false); /* its other lanes may have been waiting for their peers */
    if (MS_LEADS && MS_FIRST && (!has_gone || run->collective.has_looked))
        ms_update_state(attempt, run, decision);
    if (MS_LEADS && MS_FIRST && ms_has_lock(attempt, &run->collective))
        ms_unlock_collective(attempt, &run->collective, decision);
    if (!ms_any(MS_LEADS &&
                ms_conclude(attempt, run, has_gone ? MS_SUCCEEDED : MS_DECLINED, false)))
        return 0;
    return has_gone ? 1 : servers;
}

#endif
