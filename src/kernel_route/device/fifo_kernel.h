/* Where an attempt at messages stands in the FIFOs, and how it keeps the engine out of those. */
#ifndef MS_KERNEL_ROUTE_DEVICE_FIFO_KERNEL_H
#define MS_KERNEL_ROUTE_DEVICE_FIFO_KERNEL_H

#include "kernel_route/device/attempt_kernel.h"

/* What the leader still waits for. */
struct ms_message_wait {
    struct ms_spin spin;
    bool receives, offers;
    bool has_failed;
};

MS_SHARED_CODE unsigned ms_sends_to(const struct ms_attempt *attempt, unsigned peer)
{
    return (uint8_t)(attempt->messages.sends >> 8 * peer);
}

MS_SHARED_CODE unsigned ms_receives_from(const struct ms_attempt *attempt, unsigned peer)
{
    return (uint8_t)(attempt->messages.receives >> 8 * peer);
}

MS_SHARED_CODE unsigned ms_receive_count(const struct ms_attempt *attempt)
{
    return (unsigned)attempt->part_count - attempt->sends;
}

MS_SHARED_CODE uint64_t ms_cursor_after_sends(const struct ms_attempt *attempt, unsigned peer,
                                              uint64_t tail)
{
    const uint64_t grains = (uint16_t)(attempt->messages.grains[peer / 4] >> 16 * (peer % 4));

    return ms_cursor(ms_cursor_count(tail) + ms_sends_to(attempt, peer), tail + grains * MS_GRAIN);
}

MS_SHARED_CODE uint64_t ms_tail_after(const struct ms_attempt *attempt, const struct ms_run *run,
                                      unsigned peer)
{
    return ms_cursor_after_sends(attempt, peer, run->cache.tails[peer]);
}

MS_SHARED_CODE const char *ms_fifo_from(const struct ms_attempt *attempt, unsigned peer)
{
    return ms_own_inbox(attempt)->fifos.payload + ms_fifo_start(attempt->ranks, peer);
}

/* ---- Keeping the engine out. All of this is the leader's. ---- */

MS_SHARED_CODE uint64_t ms_epoch(const struct ms_attempt *attempt, const struct ms_run *run)
{
    return attempt->messages.expects ? run->cache.serial : attempt->messages.claims;
}

/* But for their tails. */
MS_SHARED_CODE void ms_begin_flows(const struct ms_attempt *attempt, struct ms_run *run)
{
    MS_FOR_LANES(peer, attempt->ranks) {
        struct ms_flow *flow = &run->messages.flows[peer];
        flow->delivered = flow->taken = flow->arrived = 0;
    }
    if (!MS_FIRST)
        return;
    run->messages.has_epoch = !attempt->messages.claims;
    run->messages.is_shuffled = run->messages.has_steps_to_drain = false;
}

/* The engine sets its own word and then reads ours, in kernel_route/p2p/fifo.c and
 * kernel_route/p2p/suspended.c. The fence between our two steps comes later, so that one serves the
 * sends too. */
MS_SHARED_CODE void ms_ask_for_matching(const struct ms_attempt *attempt, const struct ms_run *run)
{
    struct ms_board *board = ms_own_board(attempt);

    MS_FOR_LANES(peer, attempt->ranks)
        if (ms_receives_from(attempt, peer))
            ms_poke(&board->kernel_heads[peer], run->cache.heads[peer] | MS_TAKING);
    if (MS_FIRST && attempt->messages.claims)
        ms_poke(&board->claimed[!!attempt->messages.expects], ms_epoch(attempt, run));
}

/* One trip to the host. False if the engine has woken the epoch or has a say in matching, which
 * bars us, or if it has taken messages that we thought were there. */
MS_SHARED_CODE bool ms_look(const struct ms_attempt *attempt, struct ms_run *run)
{
    const unsigned woken = MS_CHANNEL_RANKS + 1 + !!attempt->messages.expects;
    const bool has_epoch = run->messages.has_epoch;
    bool is_barred = false;
    bool is_behind = false;

    MS_FOR_LANES(i, sizeof(struct ms_engine_words) / sizeof(uint64_t)) {
        const uint64_t word = ms_peek((const uint64_t *)&ms_own_board(attempt)->engine + i);
        if (i < MS_CHANNEL_RANKS && ms_receives_from(attempt, i)) {
            run->messages.flows[i].engine = word;
            is_barred = is_barred || word & MS_TAKING;
            is_behind = is_behind || word > run->cache.heads[i];
        }
        is_barred = is_barred || (i == MS_CHANNEL_RANKS && word) ||
                    (i == woken && !has_epoch && word == ms_epoch(attempt, run));
    }
    is_barred = ms_warp_any(is_barred);
    is_behind = ms_warp_any(is_behind);
    if (MS_FIRST) {
        run->messages.has_epoch = true;
        run->messages.is_barred = is_barred;
        run->messages.is_behind = is_behind;
    }
    return !is_barred && !is_behind;
}

/* After a look that has not ended well. False if we are barred. */
MS_ASIDE bool ms_catch_up(const struct ms_attempt *attempt, struct ms_run *run)
{
    ms_warp_any(false);
    MS_FOR_LANES(peer, attempt->ranks)
        if (ms_receives_from(attempt, peer))
            run->cache.heads[peer] =
                ms_cursor_later(run->cache.heads[peer], run->messages.flows[peer].engine);
    return !ms_warp_any(run->messages.is_barred);
}

/* Says how far we have got, and with is_over, lets the engine in again. */
MS_SHARED_CODE void ms_show_heads(const struct ms_attempt *attempt, const struct ms_run *run,
                                  bool is_over)
{
    MS_FOR_LANES(peer, attempt->ranks) {
        const uint64_t head = run->cache.heads[peer];

        if (run->messages.flows[peer].taken)
            ms_poke(&ms_inbox_of(run, peer)->cache.acked[attempt->rank], head);
        if (is_over && ms_receives_from(attempt, peer)) {
            ms_poke(&ms_own_board(attempt)->kernel_heads[peer], head);
            ms_poke(&ms_own_inbox(attempt)->cache.heads[peer], head);
        }
    }
}

#endif
