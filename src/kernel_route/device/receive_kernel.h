/* The receives of an attempt, which are numbered from the first of them. They take the oldest
 * messages of the FIFOs, for as long as each has a receive here and the engine holds nothing that
 * they could overtake. */
#ifndef MS_KERNEL_ROUTE_DEVICE_RECEIVE_KERNEL_H
#define MS_KERNEL_ROUTE_DEVICE_RECEIVE_KERNEL_H

#include "kernel_route/device/fifo_kernel.h"
#include "kernel_route/device/relay_kernel.h"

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

MS_SHARED_CODE bool ms_is_new(const struct ms_run *run, const struct ms_attempt_part *receive)
{
    const struct ms_flow *flow = &run->messages.flows[receive->peer];

    return (unsigned)(receive->lane - flow->taken) < flow->arrived;
}

/* For one thread: of the message that is so many past the peer's head. Gives the position after it.
 */
MS_SHARED_CODE uint32_t ms_fetch_descriptor(const struct ms_attempt *attempt,
                                            const struct ms_run *run, unsigned peer, unsigned place,
                                            struct ms_descriptor *message)
{
    const uint32_t number = (uint32_t)ms_cursor_count(run->cache.heads[peer]) + place;
    const struct ms_descriptor *sent =
        &ms_own_inbox(attempt)->fifos.messages[peer][number % MS_FIFO_MESSAGES];
    uint64_t words[2];

    ms_peek_two(&sent->tag, &words[0], &words[1]);
    ms_peek_two(&sent->source, &message->source.at, &message->source.layout);
    message->tag = (int32_t)words[0];
    message->bytes = (uint32_t)(words[0] >> 32);
    message->step = (uint32_t)(words[1] >> 32);
    message->number = number;
    return (uint32_t)words[1];
}

MS_SHARED_CODE bool ms_comes_in_steps(const struct ms_descriptor *message)
{
    return message->step && message->step < message->bytes;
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

        state->found[i] = place < flow->arrived ? (uint8_t)i : (uint8_t)MS_PARTS;
        if (place >= flow->arrived)
            continue;

        const uint32_t end = ms_fetch_descriptor(attempt, run, part->peer, place, message);
        if (ms_comes_in_steps(message))
            state->has_steps_to_drain = true;
        if (place + 1 == flow->arrived)
            flow->end = end;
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

/* Those that have been found. With helpers, it leaves their copies in the batch. */
MS_SHARED_CODE void ms_copy_messages(const struct ms_attempt *attempt, struct ms_run *run)
{
    const bool is_helped = attempt->flags & MS_HELPED_RECEIVES;

    MS_FOR_TILES(i, ms_receive_count(attempt)) {
        const struct ms_attempt_part *part = &run->parts[attempt->sends + i];
        if (run->messages.found[i] == MS_PARTS)
            continue;

        const struct ms_descriptor *message = &run->messages.messages[run->messages.found[i]];
        const char *fifo = ms_fifo_from(attempt, part->peer);
        if (!ms_comes_in_steps(message))
            ms_add_or_copy(run, tile, is_helped, part->source, NULL,
                           message->step ? message->source : ms_plain(fifo + message->source.at),
                           message->bytes);
        if (!tile.thread)
            run->messages.done[i] = message->bytes + 1;
    }
}

MS_SHARED_CODE void ms_take_messages(const struct ms_attempt *attempt, struct ms_run *run)
{
    ms_copy_messages(attempt, run);
    if (MS_RARELY(run->messages.has_steps_to_drain))
        while (ms_make_steps(attempt, run, true))
            ;
    else if (attempt->flags & MS_HELPED_RECEIVES)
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

#endif
