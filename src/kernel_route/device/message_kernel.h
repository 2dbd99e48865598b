/* The attempt at point-to-point messages: it sends, and then waits for messages and for answers. */
#ifndef MS_KERNEL_ROUTE_DEVICE_MESSAGE_KERNEL_H
#define MS_KERNEL_ROUTE_DEVICE_MESSAGE_KERNEL_H

#include "kernel_route/device/plain_message_kernel.h"

/* ---- Waiting ---- */

/* The leader's: what it does between two polls, now and then. A receive that has waited long is
 * left to the engine, which reports stalls. */
MS_SHARED_CODE struct ms_message_wait ms_tend(const struct ms_attempt *attempt, struct ms_run *run,
                                              struct ms_message_wait watch, bool is_due)
{
    if (watch.receives && is_due &&
        (watch.spin.waited > (attempt->flags & MS_HURRIED ? MS_HURRIED_TICKS : MS_STALL_TICKS) ||
         !(ms_look(attempt, run) || ms_catch_up(attempt, run)))) {
        ms_show_heads(attempt, run, true);
        watch.receives = false;
        watch.has_failed = true;
    }
    watch.offers = watch.offers && ms_poll_offers(attempt, run, &watch, is_due);
    return watch;
}

/* The leader's. True when there are messages to match or steps to fill, and false when all waiting
 * is over. */
MS_SHARED_CODE bool ms_await_news(const struct ms_attempt *attempt, struct ms_run *run,
                                  struct ms_message_wait *watch, bool has_tails)
{
    for (bool reads = !has_tails; watch->receives || watch->offers; reads = true) {
        const bool has_messages = watch->receives && ms_poll_tails(attempt, run, reads);
        const bool fills =
            !has_messages && attempt->messages.relayed && ms_is_fill_due(attempt, run);

        if (MS_FIRST)
            run->messages.is_fill_due = fills;
        if (has_messages || fills)
            return true;

        const bool is_due = ms_spin_is_due(&watch->spin);
        if (is_due || !watch->receives)
            *watch = ms_tend(attempt, run, *watch, is_due);
    }
    return false;
}

MS_SHARED_CODE enum ms_attempt_result
ms_await_peers(const struct ms_attempt *attempt, struct ms_run *run, enum ms_message_stage stage)
{
    const bool receives = stage < MS_STAGE_RECEIVED && ms_receive_count(attempt);
    const bool offers = stage < MS_STAGE_ANSWERED && attempt->sends > attempt->puts;
    struct ms_message_wait watch = {ms_spin_begin(), receives, offers, false};
    bool has_tails = !attempt->sends;

    for (; ms_any(MS_LEADS && ms_await_news(attempt, run, &watch, has_tails)); has_tails = false) {
        if (MS_RARELY(run->messages.is_fill_due))
            ms_make_steps(attempt, run, false);
        else if (!ms_receive_some(attempt, run, &watch))
            break;
    }
    return watch.has_failed ? MS_HALTED : MS_SUCCEEDED;
}

/* ---- The whole ---- */

/* Gives MS_UNDECIDED once the messages are on their way. */
MS_SHARED_CODE enum ms_attempt_result ms_send_all(const struct ms_attempt *attempt,
                                                  struct ms_run *run)
{
    const bool offers = attempt->sends > attempt->puts;
    const bool waits = offers || ms_receive_count(attempt);

    if (attempt->sends && !ms_has_room(attempt, run)) {
        ms_sync();
        if (!ms_any(MS_LEADS && ms_await_room(attempt, run)))
            return MS_DECLINED;
    }
    if (MS_LEADS) {
        MS_FOR_LANES(peer, attempt->ranks)
            run->messages.flows[peer].tail = ms_tail_after(attempt, run, peer);
        ms_begin_flows(attempt, run);
        ms_ask_for_matching(attempt, run);
    }
    if (offers && attempt->messages.claims && !ms_any(MS_LEADS && ms_may_offer(attempt, run))) {
        if (MS_LEADS)
            ms_show_heads(attempt, run, true);
        return MS_HALTED;
    }

    if (!waits && !(attempt->flags & MS_TELLS))
        ms_stop_waiting();
    if (MS_LEADS)
        ms_write_cache(attempt, run);
    ms_append_all(attempt, run);
    ms_publish(attempt, run);
    if (MS_LEADS)
        ms_count_delivered(attempt, run);
    return MS_UNDECIDED;
}

/* For one thread. Any attempt that does not succeed ends the captured epoch, since the engine then
 * wakes that. */
MS_SHARED_CODE void ms_show_epoch(const struct ms_attempt *attempt, const struct ms_run *run,
                                  enum ms_attempt_result result)
{
    if (MS_RARELY(result != MS_SUCCEEDED)) {
        ms_poke(&ms_own_inbox(attempt)->cache.open, 0);
        ms_fence(false); /* for the next holder of the lock */
    } else if (attempt->flags & MS_SUSPENDS) {
        if (attempt->flags & MS_FENCES)
            ms_fence(true); /* a send that the engine wakes comes after the tails */
        ms_poke(&ms_own_board(attempt)->opened,
                ms_next_serial(attempt, run) << 32 | attempt->doorbell.ticket);
    }
}

MS_SHARED_CODE enum ms_attempt_result
ms_run_messages(const struct ms_attempt *attempt, struct ms_run *run, enum ms_message_stage stage)
{
    enum ms_attempt_result result = MS_UNDECIDED;
    bool has_ring = false;

    if (stage == MS_STAGE_OUTSIDE) {
        MS_FOR(i, MS_PARTS)
            run->messages.done[i] = run->messages.relayed[i] = 0;

        const enum ms_entry_result access = ms_enter(attempt, run, attempt->flags & MS_OFFERS);
        if (access == MS_BUSY)
            return MS_DECLINED;

        const bool may_go = access == MS_CONNECTED && run->cache.open == attempt->messages.expects;
        const bool relays = attempt->messages.relayed;
        has_ring = may_go && relays && ms_any(MS_LEADS && ms_lock_ring(attempt));
        result = may_go && has_ring == relays ? ms_send_all(attempt, run) : MS_DECLINED;
    } else {
        ms_resume_messages(attempt, run, stage);
    }
    if (result == MS_UNDECIDED)
        result = ms_await_peers(attempt, run, stage);
    if (!MS_LEADS)
        return result;

    if (MS_FIRST && has_ring)
        ms_unlock_ring(attempt);
    if (MS_FIRST)
        ms_show_epoch(attempt, run, result);
    ms_leave(attempt);
    return result;
}

/* Goes on from where ms_try_messages() has got. True if the kernel then has to serve the slot. Only
 * the leader's result counts. */
MS_SHARED_CODE bool ms_attempt_messages(const struct ms_attempt *attempt, struct ms_run *run,
                                        enum ms_message_stage stage)
{
    if (MS_LEADS && MS_FIRST) {
        run->batch.moves = run->batch.bytes = 0;
        run->has_rung = false;
    }

    const enum ms_attempt_result result =
        attempt->lock ? ms_run_messages(attempt, run, stage) : MS_SUCCEEDED;
    return ms_any(MS_LEADS && ms_conclude(attempt, run, result, true));
}

#endif
