/* The usual messages, in a straight line: there are few, they are received in the order in which
 * they were sent, and their peers are about to come. See plain_kernel.h for why that pays.
 *
 * Each message has a tile in the first half of the block, and the other warps do the talking side
 * by side. Whatever this does not expect, it leaves to message_kernel.h, and says how far it has
 * got. In all of these, is_long is a constant. Without it all messages are contiguous puts in whole
 * words, which pass through registers while the leader keeps the engine out. */
#ifndef MS_KERNEL_ROUTE_DEVICE_PLAIN_MESSAGE_KERNEL_H
#define MS_KERNEL_ROUTE_DEVICE_PLAIN_MESSAGE_KERNEL_H

#include "kernel_route/device/receive_kernel.h"
#include "kernel_route/device/send_kernel.h"

enum {
    MS_HELD_VECTORS = 2,
    MS_MESSAGE_POLLS = 32
};

/* After the first, the launch has the lock. */
enum ms_message_stage {
    MS_STAGE_OUTSIDE,
    MS_STAGE_SENT,
    MS_STAGE_RECEIVED, /* its offers may lack answers */
    MS_STAGE_ANSWERED,
    MS_STAGE_ENDED
};

/* The message that a thread helps to copy, and its vectors that are on their way. */
struct ms_copying {
    unsigned index; /* among the sends, or the receives; past them in a thread that has none */
    struct ms_tile tile;
    struct ms_vector held[MS_HELD_VECTORS];
};

/* ---- Primitives: for any one thread ---- */

/* Deals the first half of the block out to so many tiles. Gives the number of the thread's own. */
MS_SHARED_CODE unsigned ms_deal_threads(unsigned count, struct ms_tile *tile);

/* ---- For one thread ---- */

/* The index of a vector that the thread holds, in a turn that begins with the vector first. */
MS_SHARED_CODE uint32_t ms_held_index(const struct ms_copying *copying, uint32_t first, unsigned k)
{
    return first + k * copying->tile.threads + copying->tile.thread;
}

MS_SHARED_CODE uint32_t ms_turn_vectors(const struct ms_copying *copying)
{
    return MS_HELD_VECTORS * copying->tile.threads;
}

/* ---- Entering ---- */

/* For one lane of the leader: loads what concerns a peer. False unless the sends can go. */
MS_SHARED_CODE bool ms_load_peer(const struct ms_attempt *attempt, struct ms_run *run,
                                 unsigned peer)
{
    const struct ms_channel_cache *cache = &ms_own_inbox(attempt)->cache;
    const uint64_t inbox = ms_peek(&cache->inboxes[peer]);
    const uint64_t acked = ms_peek(&cache->acked[peer]);
    const uint64_t tail = ms_peek(&cache->tails[peer]);
    const uint64_t head = ms_peek(&cache->heads[peer]);
    uint64_t open;
    uint64_t serial;

    ms_peek_two(&cache->open, &open, &serial);
    run->cache.inboxes[peer] = inbox;
    run->cache.tails[peer] = tail;
    run->cache.heads[peer] = head;
    run->cache.serial = serial;

    const uint64_t after = ms_cursor_after_sends(attempt, peer, tail);
    const bool is_missing = attempt->needs >> peer & !inbox;
    run->messages.flows[peer].tail = after;
    return !is_missing & (open == attempt->messages.expects) & ms_fits_fifo(attempt, after, acked);
}

/* As ms_enter(), but it gives the lock back unless all is as usual. */
MS_SHARED_CODE bool ms_enter_for_messages(const struct ms_attempt *attempt, struct ms_run *run,
                                          bool is_long)
{
    const uint64_t lock =
        MS_LOCKS ? ms_swap((uint64_t *)attempt->lock, MS_LOCKED) : (uint64_t)attempt->mark << 32;
    bool is_ready = true;

    if (is_long)
        ms_load_parts(attempt, run);
    if (is_long && MS_SIGNALS)
        is_ready = ms_translate(attempt, run);
    if (MS_LEADS)
        MS_FOR_LANES(peer, attempt->ranks)
            is_ready &= ms_load_peer(attempt, run, peer);
    if (!ms_any(!is_ready || lock >> 32 != attempt->mark))
        return true;
    if (MS_LOCKS && lock != MS_LOCKED)
        ms_poke((uint64_t *)attempt->lock, lock);
    return false;
}

/* ---- Sends ---- */

MS_SHARED_CODE void ms_hold_sent(struct ms_copying *copying, const struct ms_attempt_part *send,
                                 uint32_t first)
{
    MS_UNROLLED
    for (unsigned k = 0; k < MS_HELD_VECTORS; k++)
        copying->held[k] = ms_load_plain(send, ms_held_index(copying, first, k));
}

/* A tile's, which holds the first turn. A FIFO has room for whole vectors. */
MS_SHARED_CODE void ms_put_plainly(const struct ms_attempt *attempt, const struct ms_run *run,
                                   struct ms_copying *copying)
{
    const struct ms_attempt_part *send = &attempt->parts[copying->index];
    const struct ms_payload payload = ms_payload_of(attempt, run, send);

    MS_ROLLED
    for (uint32_t first = 0;; ms_hold_sent(copying, send, first)) {
        MS_UNROLLED
        for (unsigned k = 0; k < MS_HELD_VECTORS; k++) {
            const uint32_t at = ms_held_index(copying, first, k) * MS_VECTOR_BYTES;

            if (at < send->bytes) {
                ms_poke_vector(payload.on_device + at, copying->held[k]);
                ms_poke_vector(payload.on_host + at, copying->held[k]);
            }
        }
        first += ms_turn_vectors(copying);
        if (first * MS_VECTOR_BYTES >= send->bytes)
            return;
    }
}

MS_SHARED_CODE void ms_send_plainly(const struct ms_attempt *attempt, struct ms_run *run,
                                    struct ms_copying *copying, bool is_long)
{
    if (MS_LEADS) {
        ms_ask_for_matching(attempt, run);
        ms_write_cache(attempt, run);
    }
    if (MS_SIGNALS)
        MS_FOR_LANES(i, attempt->sends)
            ms_describe_send(attempt, run, &attempt->parts[i],
                             is_long ? run->offers[i] : ms_plain(NULL), is_long ? UINT32_MAX : 0);
    if (!is_long && copying->index < attempt->puts)
        ms_put_plainly(attempt, run, copying);
    ms_publish(attempt, run);
}

/* The leader's. False unless the receivers' kernels take all offers soon. */
MS_SHARED_CODE bool ms_await_answers_briefly(const struct ms_attempt *attempt,
                                             const struct ms_run *run)
{
    unsigned polls = MS_MESSAGE_POLLS;
    bool lacks;

    MS_ROLLED
    do {
        lacks = false;
        MS_FOR_LANES(peer, attempt->ranks)
            if (ms_sends_to(attempt, peer))
                lacks |= ms_peek(&ms_own_inbox(attempt)->cache.acked[peer]) <
                         run->messages.flows[peer].tail;
    } while (ms_warp_any(lacks) && --polls);
    return polls;
}

/* ---- Receives ---- */

/* For one thread. False unless so many messages from the peer are there soon. */
MS_SHARED_CODE bool ms_await_briefly(const struct ms_attempt *attempt, const struct ms_run *run,
                                     unsigned peer, unsigned count)
{
    const uint64_t least =
        count ? ms_cursor(ms_cursor_count(run->cache.heads[peer]) + count, 0) : 0;
    unsigned polls = MS_MESSAGE_POLLS;

    MS_ROLLED
    while (ms_peek(&ms_own_inbox(attempt)->cache.arrived[peer]) < least && --polls)
        ;
    return polls;
}

/* The leader's: whether ms_look() would end well, in fewer instructions. False in some lane if not.
 * It looks once the messages are there, and so sees any envelope that was sent before those. */
MS_SHARED_CODE bool ms_may_take_all(const struct ms_attempt *attempt, const struct ms_run *run)
{
    const unsigned woken = MS_CHANNEL_RANKS + 1 + !!attempt->messages.expects;
    bool may = true;

    MS_FOR_LANES(peer, attempt->ranks)
        may &= ms_await_briefly(attempt, run, peer, ms_receives_from(attempt, peer));
    if (ms_warp_any(!may))
        return false;
    MS_FOR_LANES(i, sizeof(struct ms_engine_words) / sizeof(uint64_t)) {
        const uint64_t word = ms_peek((const uint64_t *)&ms_own_board(attempt)->engine + i);
        const bool is_head = i < MS_CHANNEL_RANKS && ms_receives_from(attempt, i);
        const bool is_epoch = i == woken && attempt->messages.claims;
        const uint64_t head = run->cache.heads[i % MS_CHANNEL_RANKS];

        may &= !(is_head & ((word > head) | (word & MS_TAKING)));
        may &= !((i == MS_CHANNEL_RANKS) & (word != 0));
        may &= !(is_epoch & (word == ms_epoch(attempt, run)));
    }
    return may;
}

/* Within the FIFO even if the engine has taken the message, and the sender reuses the descriptor.
 */
MS_SHARED_CODE const char *ms_put_payload(const struct ms_attempt *attempt, unsigned peer,
                                          const struct ms_descriptor *message)
{
    const uint32_t offset =
        (uint32_t)message->source.at & (ms_fifo_bytes(attempt->ranks) - MS_GRAIN);

    return ms_fifo_from(attempt, peer) + offset;
}

MS_SHARED_CODE void ms_hold_received(struct ms_copying *copying, const char *payload,
                                     uint32_t bytes, uint32_t first)
{
    MS_UNROLLED
    for (unsigned k = 0; k < MS_HELD_VECTORS; k++) {
        const uint32_t at = ms_held_index(copying, first, k) * MS_VECTOR_BYTES;

        if (at < bytes)
            copying->held[k] = ms_peek_vector(payload + at);
    }
}

/* A tile's. False unless the message with the receive's place is one for it. The buffer of an offer
 * may be gone if the engine has bounced that, so only a put is read before the leader's look. */
MS_SHARED_CODE bool ms_expect_message(const struct ms_attempt *attempt, struct ms_run *run,
                                      struct ms_copying *copying, struct ms_descriptor *message,
                                      bool is_long)
{
    const struct ms_attempt_part *receive = &attempt->parts[attempt->sends + copying->index];

    if (!ms_await_briefly(attempt, run, receive->peer, receive->lane + 1U))
        return false;

    const uint32_t end = ms_fetch_descriptor(attempt, run, receive->peer, receive->lane, message);
    const bool fits = message->tag == receive->tag && message->bytes <= receive->bytes;
    const bool is_in_words = !message->step && message->bytes % sizeof(uint32_t) == 0;

    if (!copying->tile.thread && receive->lane + 1U == ms_receives_from(attempt, receive->peer))
        run->messages.flows[receive->peer].end = end;
    if (!is_long) {
        ms_hold_received(copying, ms_put_payload(attempt, receive->peer, message),
                         is_in_words ? message->bytes : 0, 0);
        return fits && is_in_words;
    }
    if (!copying->tile.thread) {
        run->messages.messages[copying->index] = *message;
        run->messages.found[copying->index] = (uint8_t)copying->index;
    }
    return fits && !ms_comes_in_steps(message);
}

/* A tile's, which holds the first turn. */
MS_SHARED_CODE void ms_take_plainly(const struct ms_attempt *attempt, struct ms_run *run,
                                    struct ms_copying *copying, const struct ms_descriptor *message)
{
    struct ms_attempt_part receive = attempt->parts[attempt->sends + copying->index];
    const char *payload = ms_put_payload(attempt, receive.peer, message);

    receive.bytes = message->bytes;
    run->messages.done[copying->index] = message->bytes + 1;
    MS_ROLLED
    for (uint32_t first = 0;; ms_hold_received(copying, payload, receive.bytes, first)) {
        MS_UNROLLED
        for (unsigned k = 0; k < MS_HELD_VECTORS; k++)
            ms_store_plain(&receive, ms_held_index(copying, first, k), copying->held[k]);
        first += ms_turn_vectors(copying);
        if (first * MS_VECTOR_BYTES >= receive.bytes)
            return;
    }
}

/* The leader's: as ms_count_taken() and ms_show_heads(), once all are taken. */
MS_SHARED_CODE void ms_show_all_taken(const struct ms_attempt *attempt, const struct ms_run *run)
{
    MS_FOR_LANES(peer, attempt->ranks) {
        const unsigned count = ms_receives_from(attempt, peer);

        if (!count)
            continue;

        const uint64_t head = ms_cursor(ms_cursor_count(run->cache.heads[peer]) + count,
                                        run->messages.flows[peer].end);
        ms_poke(&ms_own_board(attempt)->kernel_heads[peer], head);
        ms_poke(&ms_inbox_of(run, peer)->cache.acked[attempt->rank], head);
        ms_poke(&ms_own_inbox(attempt)->cache.heads[peer], head);
    }
}

/* Takes all messages, or none. */
MS_SHARED_CODE bool ms_receive_plainly(const struct ms_attempt *attempt, struct ms_run *run,
                                       bool is_long)
{
    struct ms_copying copying = MS_ZERO;
    struct ms_descriptor message = MS_ZERO;
    bool is_ready = true;

    copying.index = ms_deal_threads(ms_receive_count(attempt), &copying.tile);

    const bool copies = copying.index < ms_receive_count(attempt);
    if (MS_LEADS && ms_receive_count(attempt))
        is_ready = ms_may_take_all(attempt, run);
    if (copies)
        is_ready &= ms_expect_message(attempt, run, &copying, &message, is_long);
    if (ms_any(!is_ready))
        return false;

    if (is_long)
        ms_copy_messages(attempt, run);
    else if (copies)
        ms_take_plainly(attempt, run, &copying, &message);
    if (is_long && attempt->flags & MS_HELPED_RECEIVES)
        ms_run_batch(attempt, run, true);
    ms_sync();
    if (MS_LEADS)
        ms_show_all_taken(attempt, run);
    return true;
}

/* ---- The whole ---- */

/* The leader's: as the end of ms_attempt_messages(), where nobody has to hear of more. */
MS_SHARED_CODE void ms_end_plainly(const struct ms_attempt *attempt, bool is_long)
{
    ms_leave(attempt);
    if (is_long)
        ms_dismiss_helpers(attempt);
    if (MS_FIRST && attempt->flags & MS_HURRIED)
        ms_poke(&((struct ms_counters *)attempt->slot.counters)->has_failed, false);
    if (MS_FIRST && !attempt->doorbell.counter)
        ms_ring(&attempt->doorbell, MS_DOORBELL_PASSED);
}

MS_SHARED_CODE bool ms_may_be_plain(const struct ms_attempt *attempt, bool is_long)
{
    return !!(attempt->flags & (is_long ? MS_PLAIN_OFFERS : MS_PLAIN_PUTS)) &
           (attempt->sends <= MS_PLAIN_TILES) & (ms_receive_count(attempt) <= MS_PLAIN_TILES);
}

/* The first block's. */
MS_SHARED_CODE enum ms_message_stage ms_try_messages(const struct ms_attempt *attempt,
                                                     struct ms_run *run, bool is_long)
{
    struct ms_copying puts = MS_ZERO;

    if (!ms_may_be_plain(attempt, is_long))
        return MS_STAGE_OUTSIDE;
    puts.index = ms_deal_threads(attempt->puts, &puts.tile);
    if (!is_long && puts.index < attempt->puts)
        ms_hold_sent(&puts, &attempt->parts[puts.index], 0);
    if (is_long && MS_LOCKS)
        run->batch.moves = run->batch.bytes = 0;
    if (!ms_enter_for_messages(attempt, run, is_long))
        return MS_STAGE_OUTSIDE;
    if (!is_long && !ms_receive_count(attempt) && !(attempt->flags & MS_TELLS))
        ms_stop_waiting();

    ms_send_plainly(attempt, run, &puts, is_long);
    if (!ms_receive_plainly(attempt, run, is_long))
        return MS_STAGE_SENT;
    if (is_long && attempt->flags & MS_HURRIED && attempt->flags & MS_HELPED_RECEIVES)
        ms_stop_waiting(); /* its wait takes the room that the helpers have left */
    if (is_long && ms_any(MS_LEADS && !ms_await_answers_briefly(attempt, run)))
        return MS_STAGE_RECEIVED;
    if (attempt->flags & (MS_TELLS | MS_FENCES | MS_SUSPENDS))
        return MS_STAGE_ANSWERED;
    if (MS_LEADS)
        ms_end_plainly(attempt, is_long);
    return MS_STAGE_ENDED;
}

/* Gives the run what the straight path has done without. */
MS_SHARED_CODE void ms_resume_messages(const struct ms_attempt *attempt, struct ms_run *run,
                                       enum ms_message_stage stage)
{
    const struct ms_channel_cache *cache = &ms_own_inbox(attempt)->cache;

    ms_load_parts(attempt, run);
    MS_FOR(i, stage == MS_STAGE_SENT ? (unsigned)MS_PARTS : 0)
        run->messages.done[i] = run->messages.relayed[i] = 0;
    if (MS_LEADS) {
        ms_begin_flows(attempt, run);
        MS_FOR_LANES(peer, attempt->ranks) {
            run->cache.boards[peer] = ms_peek(&cache->boards[peer]);
            run->cache.acked[peer] = run->cache.arrived[peer] = 0;
        }
        ms_count_delivered(attempt, run);
    }
    ms_sync();
}

#endif
