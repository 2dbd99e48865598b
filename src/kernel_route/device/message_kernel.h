/* The attempt at point-to-point messages.
 *
 * Sends are appended to the FIFOs, all or none. Receives take the oldest messages there, for as
 * long as each has a receive here and the engine holds nothing that they could overtake. An offer
 * is complete when the receiver's kernel has taken it. The receiver's engine bounces it instead, to
 * be sent again on the general route. */
#ifndef MS_KERNEL_ROUTE_DEVICE_MESSAGE_KERNEL_H
#define MS_KERNEL_ROUTE_DEVICE_MESSAGE_KERNEL_H

#include "kernel_route/device/relay_kernel.h"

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

/* For one thread. */
MS_SHARED_CODE uint64_t ms_tail_after(const struct ms_attempt *attempt, const struct ms_run *run,
                                      unsigned peer)
{
    const uint64_t tail = run->cache.tails[peer];
    const uint64_t grains = (uint16_t)(attempt->messages.grains[peer / 4] >> 16 * (peer % 4));

    return ms_cursor(ms_cursor_count(tail) + ms_sends_to(attempt, peer), tail + grains * MS_GRAIN);
}

/* ---- Keeping the engine out. All of this is the leader's. ---- */

MS_SHARED_CODE uint64_t ms_epoch(const struct ms_attempt *attempt, const struct ms_run *run)
{
    return attempt->messages.expects ? run->cache.serial : attempt->messages.claims;
}

/* The engine sets its own word and then reads ours, in kernel_route/p2p/fifo.c and
 * kernel_route/p2p/suspended.c. The fence between our two steps comes later, so that one serves the
 * sends too. */
MS_SHARED_CODE void ms_ask_for_matching(const struct ms_attempt *attempt, struct ms_run *run)
{
    struct ms_board *board = ms_own_board(attempt);

    MS_FOR_LANES(peer, attempt->ranks) {
        struct ms_flow *flow = &run->messages.flows[peer];
        flow->tail = ms_tail_after(attempt, run, peer);
        flow->delivered = flow->taken = flow->arrived = 0;
        if (ms_receives_from(attempt, peer))
            ms_poke(&board->kernel_heads[peer], run->cache.heads[peer] | MS_TAKING);
    }
    if (!MS_FIRST)
        return;
    run->messages.has_epoch = !attempt->messages.claims;
    run->messages.is_shuffled = run->messages.has_steps_to_drain = false;
    if (attempt->messages.claims)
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

/* ---- Sends. run->cache has the tails before them, throughout. ---- */

/* Any warp's. */
MS_SHARED_CODE bool ms_has_room(const struct ms_attempt *attempt, const struct ms_run *run)
{
    bool lacks = false;

    MS_FOR_LANES(peer, attempt->ranks) {
        const uint64_t tail = ms_tail_after(attempt, run, peer);
        const uint64_t acked = run->cache.acked[peer];
        lacks = lacks || ms_cursor_count(tail) - ms_cursor_count(acked) > MS_FIFO_MESSAGES ||
                ms_cursor(0, tail - acked) > ms_fifo_bytes(attempt->ranks);
    }
    return !ms_warp_any(lacks);
}

/* For one thread. Only the host knows what the peer's engine has taken. */
MS_SHARED_CODE void ms_update_acked(const struct ms_attempt *attempt, struct ms_run *run,
                                    unsigned peer, bool from_host)
{
    const struct ms_board *board = ms_board_of(run, peer);
    uint64_t *cache = &ms_own_inbox(attempt)->cache.acked[peer];
    const uint64_t head = from_host ? ms_cursor_later(ms_peek(&board->kernel_heads[attempt->rank]),
                                                      ms_peek(&board->engine.heads[attempt->rank]))
                                    : ms_peek(cache);

    run->cache.acked[peer] = ms_cursor_later(run->cache.acked[peer], head);
    if (from_host) /* should this undo the peer's write, the next look makes up for it */
        ms_poke(cache, run->cache.acked[peer]);
}

/* The leader's. */
MS_ASIDE bool ms_await_room(const struct ms_attempt *attempt, struct ms_run *run)
{
    struct ms_spin spin = ms_spin_begin();

    do {
        const bool from_host = ms_spin_is_due(&spin);
        MS_FOR_LANES(peer, attempt->ranks)
            if (ms_sends_to(attempt, peer))
                ms_update_acked(attempt, run, peer, from_host);
        if (ms_has_room(attempt, run))
            return true;
    } while (spin.waited < MS_HURRIED_TICKS);
    return false;
}

/* A tile's: fills the first step of a relayed send. Gives the ring's address in the peer, which
 * has been translated as if it were the buffer's. */
MS_ASIDE uint64_t ms_begin_relay(const struct ms_attempt *attempt, struct ms_run *run,
                                 struct ms_tile tile, unsigned index)
{
    const struct ms_attempt_part *part = &run->parts[index];
    const uint64_t steps = ms_steps_of(attempt, index);
    const uint32_t bytes =
        part->bytes < ms_step_bytes(attempt) ? part->bytes : ms_step_bytes(attempt);

    ms_add_or_copy(run, tile, attempt->flags & MS_HELPED_SENDS, ms_plain((char *)steps), NULL,
                   part->source, bytes);
    if (!tile.thread)
        run->messages.relayed[index] = bytes;
    return steps + (part->registration ? run->offers[index].at - part->source.at : 0);
}

/* A tile's. */
MS_SHARED_CODE void ms_append(const struct ms_attempt *attempt, struct ms_run *run,
                              struct ms_tile tile, unsigned index)
{
    const struct ms_attempt_part *part = &run->parts[index];
    const unsigned peer = part->peer;
    const uint64_t tail = run->cache.tails[peer];
    const unsigned slot = (ms_cursor_count(tail) + part->lane) % MS_FIFO_MESSAGES;
    struct ms_fifos *on_device = &ms_inbox_of(run, peer)->fifos;
    struct ms_fifos *on_host = &((struct ms_host_fifos *)attempt->outbox)->fifos;
    uint32_t end = (uint32_t)tail + part->before * (uint32_t)MS_GRAIN;
    struct ms_source source = attempt->flags & MS_OFFERS ? run->offers[index] : part->source;
    uint32_t step = attempt->puts ? 0 : UINT32_MAX;

    if (attempt->puts) {
        const uint32_t offset = end & (ms_fifo_bytes(attempt->ranks) - 1);
        ms_add_or_copy(
            run, tile, attempt->flags & MS_HELPED_SENDS,
            ms_plain(on_device->payload + (ms_fifo_start(attempt->ranks, attempt->rank) + offset)),
            on_host->payload + (ms_fifo_start(attempt->ranks, peer) + offset), source, part->bytes);
        source.at = offset;
        end += (part->bytes + MS_GRAIN - 1) / MS_GRAIN * MS_GRAIN;
    } else if (ms_is_relayed(attempt, index)) {
        source = ms_plain((char *)ms_begin_relay(attempt, run, tile, index));
        step = ms_step_bytes(attempt);
    }
    if (tile.thread != (tile.threads - 1) / 2) /* which has the least to copy, and does not lead */
        return;

    struct ms_descriptor *copies[] = {&on_device->messages[attempt->rank][slot],
                                      &on_host->messages[peer][slot]};
    for (int i = 0; i < 2; i++) {
        ms_poke_two(&copies[i]->source, source.at, source.layout);
        ms_poke_two(&copies[i]->tag, (uint64_t)part->bytes << 32 | (uint32_t)part->tag,
                    (uint64_t)step << 32 | end);
    }
}

MS_SHARED_CODE uint64_t ms_next_serial(const struct ms_attempt *attempt, const struct ms_run *run)
{
    return (uint32_t)(run->cache.serial + (attempt->messages.leaves && !attempt->messages.expects));
}

/* The leader's, while the messages are written: notes what a success will leave behind. */
MS_SHARED_CODE void ms_write_cache(const struct ms_attempt *attempt, const struct ms_run *run)
{
    struct ms_channel_cache *cache = &ms_own_inbox(attempt)->cache;

    MS_FOR_LANES(peer, attempt->ranks)
        ms_poke(&cache->tails[peer], run->messages.flows[peer].tail);
    if (MS_FIRST)
        ms_poke_two(&cache->open, attempt->messages.leaves, ms_next_serial(attempt, run));
}

/* The leader's, once they are. Whoever sees a tail also sees those. */
MS_SHARED_CODE void ms_publish(const struct ms_attempt *attempt, struct ms_run *run)
{
    ms_fence(attempt->part_count);
    MS_FOR_LANES(peer, attempt->ranks) {
        struct ms_flow *flow = &run->messages.flows[peer];

        flow->delivered = (uint8_t)ms_sends_to(attempt, peer);
        if (!ms_sends_to(attempt, peer))
            continue;
        ms_poke(&ms_inbox_of(run, peer)->cache.arrived[attempt->rank], flow->tail);
        ms_poke(&((struct ms_host_fifos *)attempt->outbox)->tails[peer], flow->tail);
    }
    ms_warp_any(false);
}

/* For one thread, once a peer's head has passed our offers: undoes those that it has bounced. */
MS_SHARED_CODE void ms_count_bounced(const struct ms_attempt *attempt, struct ms_run *run,
                                     unsigned peer)
{
    const uint64_t first = ms_cursor_count(run->cache.tails[peer]);

    ms_fence(true); /* the engine wrote it before its head */
    const uint64_t bounced = ms_peek(&ms_board_of(run, peer)->bounced[attempt->rank]);
    if (bounced > first)
        run->messages.flows[peer].delivered = (uint8_t)(bounced - 1 - first);
}

/* The leader's. True while some offer has no answer. */
MS_SHARED_CODE bool ms_poll_offers(const struct ms_attempt *attempt, struct ms_run *run,
                                   struct ms_message_wait *watch, bool is_due)
{
    uint32_t missing = 0;
    bool was_bounced = false;

    MS_FOR_LANES(peer, attempt->ranks) {
        const uint64_t tail = run->messages.flows[peer].tail;
        if (!ms_sends_to(attempt, peer) || run->cache.acked[peer] >= tail)
            continue;
        ms_update_acked(attempt, run, peer, false);
        const bool asks = is_due && run->cache.acked[peer] < tail;
        if (asks)
            ms_update_acked(attempt, run, peer, true);
        missing |= run->cache.acked[peer] < tail ? 1U << peer : 0;
        if (asks && run->cache.acked[peer] >= tail) {
            ms_count_bounced(attempt, run, peer);
            was_bounced =
                was_bounced || run->messages.flows[peer].delivered < ms_sends_to(attempt, peer);
        } else if (asks && (watch->has_failed ||
                            watch->spin.waited > (attempt->flags & MS_HURRIED ? MS_HURRIED_TICKS
                                                                              : MS_OFFER_TICKS))) {
            ms_poke(&ms_board_of(run, peer)->urgent[attempt->rank],
                    watch->has_failed || attempt->flags & MS_HURRIED ? MS_INSISTING : MS_ASKING);
            ms_poke(&ms_board_of(run, peer)->knock, 1);
        }
    }
    if (is_due)
        watch->has_failed = ms_warp_any(was_bounced) || watch->has_failed;
    if (is_due && watch->spin.waited > MS_STALL_TICKS && ms_warp_any(missing))
        ms_report_stall(attempt, run, missing);
    return ms_warp_any(missing);
}

/* The leader's: suspended sends may be offered only by whoever has their epoch. */
MS_SHARED_CODE bool ms_may_offer(const struct ms_attempt *attempt, struct ms_run *run)
{
    ms_fence(true);
    ms_warp_any(false);
    return ms_look(attempt, run) || ms_catch_up(attempt, run);
}

/* ---- Receives, which are numbered from the first of them ---- */

/* The leader's: notes how many messages are there, of those that the receives want. */
MS_SHARED_CODE bool ms_poll_tails(const struct ms_attempt *attempt, struct ms_run *run, bool reads)
{
    bool has_news = false;

    MS_FOR_LANES(peer, attempt->ranks) {
        struct ms_flow *flow = &run->messages.flows[peer];
        const uint64_t tail =
            reads ? ms_peek(&ms_own_inbox(attempt)->cache.arrived[peer]) : run->cache.arrived[peer];
        const int64_t there =
            (int64_t)(ms_cursor_count(tail) - ms_cursor_count(run->cache.heads[peer]));
        const int wanted = (int)ms_receives_from(attempt, peer) - flow->taken;

        flow->arrived = (uint8_t)(there < 0 ? 0 : there < wanted ? there : wanted);
        has_news = has_news || flow->arrived;
    }
    return ms_warp_any(has_news);
}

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

MS_SHARED_CODE bool ms_is_new(const struct ms_run *run, const struct ms_attempt_part *receive)
{
    const struct ms_flow *flow = &run->messages.flows[receive->peer];

    return (unsigned)(receive->lane - flow->taken) < flow->arrived;
}

/* Fetches the new messages, and gives each to the receive that it is kept with. True in the threads
 * where that is not the right one. */
MS_SHARED_CODE bool ms_match_in_order(const struct ms_attempt *attempt, struct ms_run *run)
{
    struct ms_messages_state *state = &run->messages;
    bool is_odd = false;

    MS_FOR(i, ms_receive_count(attempt)) {
        const struct ms_attempt_part *part = &run->parts[attempt->sends + i];
        struct ms_flow *flow = &state->flows[part->peer];
        struct ms_descriptor *message = &state->messages[i];
        const unsigned place = (unsigned)part->lane - flow->taken;
        uint64_t words[2];

        state->found[i] = place < flow->arrived ? (uint8_t)i : (uint8_t)MS_PARTS;
        if (place >= flow->arrived)
            continue;
        const uint32_t number = (uint32_t)ms_cursor_count(run->cache.heads[part->peer]) + place;
        const struct ms_descriptor *sent =
            &ms_own_inbox(attempt)->fifos.messages[part->peer][number % MS_FIFO_MESSAGES];
        ms_peek_two(&sent->tag, &words[0], &words[1]);
        ms_peek_two(&sent->source, &message->source.at, &message->source.layout);
        message->tag = (int32_t)words[0];
        message->bytes = (uint32_t)(words[0] >> 32);
        message->step = (uint32_t)(words[1] >> 32);
        message->number = number;
        if (message->step && message->step < message->bytes)
            state->has_steps_to_drain = true;
        if (place + 1 == flow->arrived)
            flow->end = (uint32_t)words[1];
        is_odd = is_odd || state->is_shuffled || message->tag != part->tag ||
                 message->bytes > part->bytes;
    }
    return is_odd;
}

/* For one thread. Of those with one tag, the nth receive gets the nth message. */
MS_SHARED_CODE unsigned ms_find_message(const struct ms_attempt *attempt, const struct ms_run *run,
                                        const struct ms_attempt_part *part)
{
    const struct ms_flow *flow = &run->messages.flows[part->peer];
    unsigned before = part->before;

    for (unsigned i = 0; i < ms_receive_count(attempt); i++) {
        const struct ms_attempt_part *other = &run->parts[attempt->sends + i];
        if (other->peer == part->peer && other->lane < flow->taken + flow->arrived &&
            run->messages.messages[i].tag == part->tag && !before--)
            return run->messages.messages[i].bytes <= part->bytes ? i : (unsigned)MS_PARTS;
    }
    return MS_PARTS;
}

/* False if a new message has no receive here, or does not fit. */
MS_ASIDE bool ms_match_by_tag(const struct ms_attempt *attempt, struct ms_run *run)
{
    struct ms_messages_state *state = &run->messages;
    const struct ms_attempt_part *receives = &run->parts[attempt->sends];
    bool is_left = false;

    MS_FOR(i, ms_receive_count(attempt))
        state->is_matched[i] = false;
    ms_sync();
    MS_FOR(i, ms_receive_count(attempt)) {
        const unsigned found =
            state->done[i] ? (unsigned)MS_PARTS : ms_find_message(attempt, run, &receives[i]);
        state->found[i] = (uint8_t)found;
        if (found < MS_PARTS)
            state->is_matched[found] = true;
    }
    if (MS_LEADS && MS_FIRST)
        state->is_shuffled = true;
    ms_sync();
    MS_FOR(i, ms_receive_count(attempt))
        is_left = is_left || (ms_is_new(run, &receives[i]) && !state->is_matched[i]);
    return !ms_any(is_left);
}

/* Any warp's: whether the new messages are not the last. */
MS_SHARED_CODE bool ms_wants_more(const struct ms_attempt *attempt, const struct ms_run *run)
{
    bool wants = false;

    MS_FOR_LANES(peer, attempt->ranks) {
        const struct ms_flow *flow = &run->messages.flows[peer];
        wants = wants || (unsigned)flow->taken + flow->arrived < ms_receives_from(attempt, peer);
    }
    return ms_warp_any(wants);
}

MS_SHARED_CODE void ms_take_messages(const struct ms_attempt *attempt, struct ms_run *run)
{
    const bool is_helped = attempt->flags & MS_HELPED_RECEIVES;

    MS_FOR_TILES(i, ms_receive_count(attempt)) {
        const struct ms_attempt_part *part = &run->parts[attempt->sends + i];
        if (run->messages.found[i] == MS_PARTS)
            continue;

        const struct ms_descriptor *message = &run->messages.messages[run->messages.found[i]];
        const char *fifo =
            ms_own_inbox(attempt)->fifos.payload + ms_fifo_start(attempt->ranks, part->peer);
        if (!message->step || message->step >= message->bytes)
            ms_add_or_copy(run, tile, is_helped, part->source, NULL,
                           message->step ? message->source : ms_plain(fifo + message->source.at),
                           message->bytes);
        if (!tile.thread)
            run->messages.done[i] = message->bytes + 1;
    }
    if (!MS_USUALLY(!run->messages.has_steps_to_drain))
        while (ms_make_steps(attempt, run, true))
            ;
    else if (is_helped)
        ms_run_batch(attempt, run, !ms_wants_more(attempt, run) && !attempt->messages.relayed);
}

/* The leader's. */
MS_SHARED_CODE void ms_count_taken(const struct ms_attempt *attempt, struct ms_run *run)
{
    MS_FOR_LANES(peer, attempt->ranks) {
        struct ms_flow *flow = &run->messages.flows[peer];
        if (flow->arrived)
            run->cache.heads[peer] =
                ms_cursor(ms_cursor_count(run->cache.heads[peer]) + flow->arrived, flow->end);
        flow->taken += flow->arrived;
    }
}

/* Takes the messages that have arrived. The leader's look overlaps the fetching of them, and its
 * counting their copies. False when all waiting is over. */
MS_SHARED_CODE bool ms_receive_some(const struct ms_attempt *attempt, struct ms_run *run,
                                    struct ms_message_wait *watch)
{
    const bool is_odd = MS_LEADS && !ms_look(attempt, run);
    bool takes = !ms_any(ms_match_in_order(attempt, run) || is_odd);
    const bool was_refused = !takes && (run->messages.is_barred || run->messages.is_behind);

    takes = takes || (!was_refused && ms_match_by_tag(attempt, run));
    if (takes)
        ms_take_messages(attempt, run);
    if (MS_LEADS && takes) {
        watch->receives = ms_wants_more(attempt, run);
        ms_count_taken(attempt, run);
    } else if (MS_LEADS && (!was_refused || !ms_catch_up(attempt, run))) {
        watch->receives = false;
        watch->has_failed = true;
    }

    const bool waits = ms_any(MS_LEADS && (watch->receives || watch->offers));
    if (MS_LEADS)
        ms_show_heads(attempt, run, !watch->receives);
    if (MS_LEADS && waits)
        watch->spin.looked = ms_warp_clock();
    return waits;
}

/* ---- The whole ---- */

MS_SHARED_CODE enum ms_attempt_result ms_exchange(const struct ms_attempt *attempt,
                                                  struct ms_run *run)
{
    const bool receives = ms_receive_count(attempt);
    const bool offers = attempt->sends > attempt->puts;

    if (attempt->sends && !ms_has_room(attempt, run)) {
        ms_sync();
        if (!ms_any(MS_LEADS && ms_await_room(attempt, run)))
            return MS_DECLINED;
    }
    if (MS_LEADS)
        ms_ask_for_matching(attempt, run);
    if (offers && attempt->messages.claims && !ms_any(MS_LEADS && ms_may_offer(attempt, run))) {
        if (MS_LEADS)
            ms_show_heads(attempt, run, true);
        return MS_HALTED;
    }

    if (!receives && !offers && !(attempt->flags & MS_TELLS))
        ms_stop_waiting();
    if (MS_LEADS)
        ms_write_cache(attempt, run);
    MS_FOR_TILES(i, attempt->sends)
        ms_append(attempt, run, tile, i);
    if (attempt->flags & MS_HELPED_SENDS)
        ms_run_batch(attempt, run, !receives && !attempt->messages.relayed);
    ms_sync();
    if (MS_LEADS)
        ms_publish(attempt, run);
    if (!receives && !offers)
        return MS_SUCCEEDED;

    struct ms_message_wait watch = {ms_spin_begin(), receives, offers, false};
    bool has_tails = !attempt->sends;
    for (; ms_any(MS_LEADS && ms_await_news(attempt, run, &watch, has_tails)); has_tails = false) {
        if (!MS_USUALLY(!run->messages.is_fill_due))
            ms_make_steps(attempt, run, false);
        else if (!ms_receive_some(attempt, run, &watch))
            break;
    }
    return watch.has_failed ? MS_HALTED : MS_SUCCEEDED;
}

/* For one thread. Any attempt that does not succeed ends the captured epoch, since the engine then
 * wakes that. */
MS_SHARED_CODE void ms_show_epoch(const struct ms_attempt *attempt, const struct ms_run *run,
                                  enum ms_attempt_result result)
{
    if (result != MS_SUCCEEDED) {
        ms_poke(&ms_own_inbox(attempt)->cache.open, 0);
        ms_fence(false); /* for the next holder of the lock */
    } else if (attempt->flags & MS_SUSPENDS) {
        if (attempt->flags & MS_FENCES)
            ms_fence(true); /* a send that the engine wakes comes after the tails */
        ms_poke(&ms_own_board(attempt)->opened,
                ms_next_serial(attempt, run) << 32 | attempt->doorbell.ticket);
    }
}

MS_SHARED_CODE enum ms_attempt_result ms_run_messages(const struct ms_attempt *attempt,
                                                      struct ms_run *run)
{
    MS_FOR(i, MS_PARTS)
        run->messages.done[i] = run->messages.relayed[i] = 0;

    const enum ms_entry_result access = ms_enter(attempt, run, attempt->flags & MS_OFFERS);
    if (access == MS_BUSY)
        return MS_DECLINED;

    const bool relays = attempt->messages.relayed;
    const bool may_go = access == MS_CONNECTED && run->cache.open == attempt->messages.expects &&
                        (MS_USUALLY(!relays) || ms_any(MS_LEADS && ms_lock_ring(attempt)));
    const enum ms_attempt_result result = may_go ? ms_exchange(attempt, run) : MS_DECLINED;
    if (!MS_LEADS)
        return result;

    if (MS_FIRST && may_go && relays)
        ms_unlock_ring(attempt);
    if (MS_FIRST)
        ms_show_epoch(attempt, run, result);
    ms_leave(attempt);
    return result;
}

/* True if the kernel has to go on and serve the slot. Only the leader's result counts. */
MS_SHARED_CODE bool ms_attempt_messages(const struct ms_attempt *attempt, struct ms_run *run)
{
    if (MS_LEADS && MS_FIRST) {
        run->batch.moves = run->batch.bytes = 0;
        run->has_rung = false;
    }

    const enum ms_attempt_result result =
        attempt->lock ? ms_run_messages(attempt, run) : MS_SUCCEEDED;
    return ms_any(MS_LEADS && ms_conclude(attempt, run, result, true));
}

#endif
