/* The sends of an attempt. They are appended to the FIFOs, all or none, and run->cache has the
 * tails before them throughout.
 *
 * An offer is complete when the receiver's kernel has taken it. The receiver's engine bounces it
 * instead, to be sent again on the general route. */
#ifndef MS_KERNEL_ROUTE_DEVICE_SEND_KERNEL_H
#define MS_KERNEL_ROUTE_DEVICE_SEND_KERNEL_H

#include "kernel_route/device/fifo_kernel.h"
#include "kernel_route/device/relay_kernel.h"

MS_SHARED_CODE struct ms_host_fifos *ms_outbox_of(const struct ms_attempt *attempt)
{
    return (struct ms_host_fifos *)attempt->outbox;
}

/* ---- Room ---- */

MS_SHARED_CODE bool ms_fits_fifo(const struct ms_attempt *attempt, uint64_t tail, uint64_t acked)
{
    return (ms_cursor_count(tail) - ms_cursor_count(acked) <= MS_FIFO_MESSAGES) &
           (ms_cursor(0, tail - acked) <= ms_fifo_bytes(attempt->ranks));
}

/* Any warp's. */
MS_SHARED_CODE bool ms_has_room(const struct ms_attempt *attempt, const struct ms_run *run)
{
    bool lacks = false;

    MS_FOR_LANES(peer, attempt->ranks)
        lacks |= !ms_fits_fifo(attempt, ms_tail_after(attempt, run, peer), run->cache.acked[peer]);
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

/* ---- Appending. The first three are for one thread. ---- */

/* Where the two copies of a put go. */
struct ms_payload {
    char *on_device, *on_host;
};

MS_SHARED_CODE uint32_t ms_position_of(const struct ms_run *run, const struct ms_attempt_part *send)
{
    return (uint32_t)run->cache.tails[send->peer] + send->before * (uint32_t)MS_GRAIN;
}

MS_SHARED_CODE struct ms_payload ms_payload_of(const struct ms_attempt *attempt,
                                               const struct ms_run *run,
                                               const struct ms_attempt_part *send)
{
    const uint32_t offset = ms_position_of(run, send) & (ms_fifo_bytes(attempt->ranks) - 1);
    const struct ms_payload payload = {ms_inbox_of(run, send->peer)->fifos.payload +
                                           (ms_fifo_start(attempt->ranks, attempt->rank) + offset),
                                       ms_outbox_of(attempt)->fifos.payload +
                                           (ms_fifo_start(attempt->ranks, send->peer) + offset)};

    return payload;
}

/* The step is as in its descriptor. The source counts only for an offer. */
MS_SHARED_CODE void ms_describe_send(const struct ms_attempt *attempt, const struct ms_run *run,
                                     const struct ms_attempt_part *send, struct ms_source source,
                                     uint32_t step)
{
    const unsigned slot =
        (ms_cursor_count(run->cache.tails[send->peer]) + send->lane) % MS_FIFO_MESSAGES;
    struct ms_descriptor *copies[] = {
        &ms_inbox_of(run, send->peer)->fifos.messages[attempt->rank][slot],
        &ms_outbox_of(attempt)->fifos.messages[send->peer][slot]};
    uint32_t end = ms_position_of(run, send);

    if (!step) {
        source.at = end & (ms_fifo_bytes(attempt->ranks) - 1);
        end += (send->bytes + MS_GRAIN - 1) / MS_GRAIN * MS_GRAIN;
    }
    for (int i = 0; i < 2; i++) {
        ms_poke_two(&copies[i]->source, source.at, source.layout);
        ms_poke_two(&copies[i]->tag, (uint64_t)send->bytes << 32 | (uint32_t)send->tag,
                    (uint64_t)step << 32 | end);
    }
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
    const struct ms_attempt_part *send = &run->parts[index];
    struct ms_source source = attempt->flags & MS_OFFERS ? run->offers[index] : send->source;
    uint32_t step = attempt->puts ? 0 : UINT32_MAX;

    if (attempt->puts) {
        const struct ms_payload payload = ms_payload_of(attempt, run, send);
        ms_add_or_copy(run, tile, attempt->flags & MS_HELPED_SENDS, ms_plain(payload.on_device),
                       payload.on_host, source, send->bytes);
    } else if (ms_is_relayed(attempt, index)) {
        source = ms_plain((char *)ms_begin_relay(attempt, run, tile, index));
        step = ms_step_bytes(attempt);
    }
    if (tile.thread == (tile.threads - 1) / 2) /* which has the least to copy, and does not lead */
        ms_describe_send(attempt, run, send, source, step);
}

MS_SHARED_CODE void ms_append_all(const struct ms_attempt *attempt, struct ms_run *run)
{
    MS_FOR_TILES(i, attempt->sends)
        ms_append(attempt, run, tile, i);
    if (attempt->flags & MS_HELPED_SENDS)
        ms_run_batch(attempt, run, !ms_receive_count(attempt) && !attempt->messages.relayed);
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

/* The block's, once they are. Whoever sees a tail also sees the messages. A kernel on our GPU need
 * not wait for a fence of the whole system, so each of the two tails has a warp. A barrier has to
 * follow, so that the lock's next holder publishes after us. */
MS_SHARED_CODE void ms_publish(const struct ms_attempt *attempt, const struct ms_run *run)
{
    ms_sync();
    if (MS_SIGNALS)
        MS_FOR_LANES(peer, attempt->ranks) {
            if (!ms_sends_to(attempt, peer))
                continue;

            uint64_t *arrived = &ms_inbox_of(run, peer)->cache.arrived[attempt->rank];
            const uint64_t tail = run->messages.flows[peer].tail;
            ms_fence(attempt->flags & MS_FAR);
            ms_poke(arrived, tail);
        }
    if (!MS_LEADS)
        return;
    ms_fence(attempt->part_count);
    MS_FOR_LANES(peer, attempt->ranks)
        if (ms_sends_to(attempt, peer))
            ms_poke(&ms_outbox_of(attempt)->tails[peer], run->messages.flows[peer].tail);
}

/* The leader's. */
MS_SHARED_CODE void ms_count_delivered(const struct ms_attempt *attempt, struct ms_run *run)
{
    MS_FOR_LANES(peer, attempt->ranks)
        run->messages.flows[peer].delivered = (uint8_t)ms_sends_to(attempt, peer);
    ms_warp_any(false);
}

/* ---- The answers to offers ---- */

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

#endif
