/* The usual collective, in a straight line: its data is contiguous, nothing has happened on the
 * channel since the last one, and its peers are about to come. A step in a graph costs by the
 * instructions and the jumps on its way, and this has a fifth of those of the full kernels.
 *
 * It sends what they would, and they share out plain data as it does: vector v is that of thread v,
 * modulo those of the grid. So any block of any rank may take either. Until it knows that all go
 * ahead, it writes nothing but that. So whatever it does not expect, it gives false, and the block
 * begins again in the full kernel. In all of these, most is a constant, and at least the ranks.
 * Edge r is with rank r. */
#ifndef MS_KERNEL_ROUTE_DEVICE_PLAIN_KERNEL_H
#define MS_KERNEL_ROUTE_DEVICE_PLAIN_KERNEL_H

#include "kernel_route/device/large_kernel.h"

enum {
    MS_LOCK_POLLS = 4,
    MS_PLAIN_POLLS = 64
};

/* ---- Primitives ---- */

/* The block's share of run->plain. */
MS_SHARED_CODE void ms_copy_plain(const struct ms_attempt *attempt, const struct ms_run *run,
                                  unsigned most);

/* ---- For one thread ---- */

/* The straight path fences if it is hurried, and only then. */
MS_SHARED_CODE bool ms_is_plain(const struct ms_attempt *attempt)
{
    const unsigned flags = attempt->flags & (MS_TELLS | MS_FENCES | MS_HURRIED);

    return ms_collective_has(attempt, MS_IS_PLAIN) && (!flags || flags == (MS_FENCES | MS_HURRIED));
}

/* Gives the first decision, or 0. The other blocks may look before the first has taken the lock. */
MS_SHARED_CODE uint64_t ms_enter_plainly(const struct ms_attempt *attempt,
                                         struct ms_collective_run *run)
{
    const struct ms_collective_state *from = ms_state_of(attempt);
    struct ms_collective_state *state = &run->state;
    unsigned polls = MS_LOCK_POLLS;

    MS_ROLLED
    do {
        ms_peek_two(&from->lock, &state->lock, &state->generation);
        ms_peek_two(&from->started, &state->started, &state->general_gates);
        state->always_looks = ms_peek(&from->always_looks);
        run->general_gates = ms_peek(&ms_route_of(attempt)->general_gates);
    } while (!ms_has_lock(attempt, run) && --polls);
    return ms_is_routine(attempt, run) ? ms_first_decision(attempt, run) : 0;
}

MS_SHARED_CODE struct ms_device_inbox *ms_load_inbox(const struct ms_attempt *attempt,
                                                     unsigned peer)
{
    return (struct ms_device_inbox *)ms_peek(&ms_own_inbox(attempt)->cache.inboxes[peer]);
}

/* The first block's, once all have finished. */
MS_SHARED_CODE void ms_leave_plainly(const struct ms_attempt *attempt,
                                     const struct ms_collective_run *run, uint64_t decision,
                                     bool is_hurried)
{
    ms_unlock_collective(attempt, run, decision | MS_GO);
    if (is_hurried) {
        ms_poke(&ms_counters_of(attempt)->has_failed, false);
        ms_fence(true);
    }
    if (!attempt->doorbell.counter)
        ms_ring(&attempt->doorbell, MS_DOORBELL_PASSED);
}

/* Whether all ranks are there, agree, and need nothing decided. */
MS_SHARED_CODE bool ms_sees_all_go(const struct ms_attempt *attempt, uint64_t decision,
                                   unsigned most)
{
    const uint64_t *notices = ms_own_half(attempt, decision)->notices[MS_NOTICE_HEADER];
    uint64_t headers[MS_CHANNEL_RANKS];
    uint32_t doubts = 0;
    uint32_t signatures = 0;

    MS_UNROLLED
    for (unsigned rank = 0; rank < most; rank += 2)
        ms_peek_two(&notices[rank], &headers[rank], &headers[rank + 1]);
    MS_UNROLLED
    for (unsigned rank = 0; rank < most; rank++) {
        const uint64_t header =
            rank < 2 || rank < attempt->ranks ? headers[rank] : ms_cell(ms_cell_tag(decision), 0);
        doubts |= (ms_cell_tag(header) ^ ms_cell_tag(decision)) | (header & MS_NEEDS_RINGS);
        signatures += (uint32_t)header >> MS_SIGNATURE_SHIFT << MS_SIGNATURE_SHIFT;
    }
    return !(doubts | signatures);
}

MS_SHARED_CODE void ms_send_header(const struct ms_attempt *attempt, struct ms_device_inbox *inbox,
                                   uint64_t decision, uint32_t bits)
{
    ms_poke(&ms_half_of(inbox, decision)->notices[MS_NOTICE_HEADER][attempt->rank],
            ms_cell(ms_cell_tag(decision), ms_header(attempt, bits)));
}

/* The first block's, in a hurry, once it has seen all headers. Our own rank gets the vote too, for
 * the other blocks. The full kernel would vote alike, unless some rank has given up. */
MS_SHARED_CODE void ms_vote_to_go(const struct ms_attempt *attempt, struct ms_device_inbox *inbox,
                                  uint64_t decision)
{
    ms_poke(&ms_half_of(inbox, decision)->notices[MS_NOTICE_VOTE][attempt->rank],
            ms_cell(ms_cell_tag(decision), true));
}

/* False unless all ranks soon say that they go on. */
MS_SHARED_CODE bool ms_await_votes_briefly(const struct ms_attempt *attempt, uint64_t decision,
                                           unsigned most)
{
    const uint64_t *notices = ms_own_half(attempt, decision)->notices[MS_NOTICE_VOTE];
    unsigned polls = MS_PLAIN_POLLS;
    bool lacks;

    MS_ROLLED
    do {
        uint64_t votes[MS_CHANNEL_RANKS];

        MS_UNROLLED
        for (unsigned rank = 0; rank < most; rank += 2)
            ms_peek_two(&notices[rank], &votes[rank], &votes[rank + 1]);
        lacks = false;
        MS_UNROLLED
        for (unsigned rank = 0; rank < most; rank++)
            lacks |=
                (rank < attempt->ranks) & (votes[rank] != ms_cell(ms_cell_tag(decision), true));
    } while (lacks && --polls);
    return polls;
}

/* ---- In one shot. A thread has one vector of every edge. ---- */

struct ms_shot {
    struct ms_vector sent[MS_CHANNEL_RANKS];
    struct ms_device_inbox *inboxes[MS_CHANNEL_RANKS];
    struct ms_cells read[MS_CHANNEL_RANKS]; /* in a reduction, from the last rank down */
};

MS_SHARED_CODE bool ms_has_vector(const struct ms_attempt_part *part, uint32_t index)
{
    return index * MS_VECTOR_BYTES < part->bytes;
}

MS_SHARED_CODE void ms_load_shot(const struct ms_attempt *attempt, uint32_t index, bool reduces,
                                 unsigned most, struct ms_shot *shot)
{
    MS_UNROLLED
    for (unsigned rank = 0; rank < most; rank++) {
        const struct ms_attempt_part *send = &attempt->parts[ms_send_of(rank)];

        if (reduces && rank)
            shot->sent[rank] = shot->sent[0];
        else if (rank < 2 || rank < attempt->ranks)
            shot->sent[rank] = ms_load_plain(send, index);
        shot->inboxes[rank] = ms_load_inbox(attempt, rank);
    }
}

MS_SHARED_CODE void ms_push_shot(const struct ms_attempt *attempt, uint64_t decision,
                                 uint32_t index, bool reduces, unsigned most,
                                 const struct ms_shot *shot)
{
    MS_UNROLLED
    for (unsigned rank = 0; rank < most; rank++) {
        const struct ms_attempt_part *send = &attempt->parts[ms_send_of(reduces ? 0 : rank)];

        if (!index && rank < attempt->ranks)
            ms_send_header(attempt, shot->inboxes[rank], decision, 0);
        if (attempt->collective.targets >> rank & 1 && ms_has_vector(send, index))
            ms_put_vector(ms_cells_at(attempt, shot->inboxes[rank], decision,
                                      ms_place_of(attempt->rank, rank)),
                          index, ms_cell_tag(decision), shot->sent[rank]);
    }
}

/* True if the thread's vectors have come, and all ranks go ahead. */
MS_SHARED_CODE bool ms_poll_shot(const struct ms_attempt *attempt, uint64_t decision,
                                 uint32_t index, bool reduces, unsigned most, struct ms_shot *shot)
{
    MS_UNROLLED
    for (unsigned k = 0; k < most; k++) {
        const unsigned rank = reduces ? attempt->ranks - 1 - k : k;
        const struct ms_attempt_part *receive =
            &attempt->parts[ms_receive_of(reduces ? attempt->rank : k)];

        if (k < attempt->ranks && rank != attempt->rank && ms_has_vector(receive, index))
            shot->read[k] = ms_read_cells(ms_cells_at(attempt, ms_own_inbox(attempt), decision,
                                                      ms_place_of(rank, attempt->rank)),
                                          index);
    }

    bool is_ready = ms_sees_all_go(attempt, decision, most);
    MS_UNROLLED
    for (unsigned k = 0; k < most; k++)
        is_ready &= ms_has_arrived(shot->read[k], ms_cell_tag(decision));
    return is_ready;
}

MS_SHARED_CODE bool ms_exchange_shot(const struct ms_attempt *attempt, uint64_t decision,
                                     uint32_t index, bool reduces, unsigned most,
                                     struct ms_shot *shot)
{
    unsigned polls = MS_PLAIN_POLLS;

    ms_push_shot(attempt, decision, index, reduces, most, shot);
    MS_UNROLLED
    for (unsigned k = 0; k < most; k++) /* which stays where nothing has to come */
        shot->read[k] = ms_cells_of(ms_cell_tag(decision), shot->sent[k]);
    MS_ROLLED
    while (!ms_poll_shot(attempt, decision, index, reduces, most, shot) && --polls)
        ;
    return polls;
}

MS_SHARED_CODE bool ms_agree_on_shot(const struct ms_attempt *attempt, uint64_t decision,
                                     unsigned most, const struct ms_shot *shot)
{
    MS_UNROLLED
    for (unsigned rank = 0; rank < most; rank++)
        if (!ms_block() && rank < attempt->ranks)
            ms_vote_to_go(attempt, shot->inboxes[rank], decision);
    return ms_await_votes_briefly(attempt, decision, most);
}

MS_SHARED_CODE void ms_store_shot(const struct ms_attempt *attempt, uint32_t index, bool reduces,
                                  unsigned most, const struct ms_shot *shot)
{
    struct ms_vector operands[MS_CHANNEL_RANKS];

    MS_UNROLLED
    for (unsigned k = 0; k < most; k++) {
        operands[k] = ms_vector_of(shot->read[k]);
        if (!reduces && (k < 2 || k < attempt->ranks))
            ms_store_plain(&attempt->parts[ms_receive_of(k)], index, operands[k]);
    }
    if (reduces)
        ms_store_plain(&attempt->parts[ms_receive_of(attempt->rank)], index,
                       ms_combine(&attempt->collective, operands, most));
}

MS_SHARED_CODE bool ms_try_shot_as(const struct ms_attempt *attempt, bool reduces, bool is_hurried,
                                   unsigned most)
{
    const uint32_t longest = attempt->collective.longest;
    const uint32_t index = ms_block() * MS_BLOCK_THREADS + ms_thread();
    const bool takes_part = !ms_thread() || index * MS_VECTOR_BYTES < longest;
    struct ms_collective_run entry = MS_ZERO;
    struct ms_shot shot = MS_ZERO;
    uint64_t decision = 0;
    bool is_ready = true;

    if (!ms_is_plain(attempt) || longest > ms_blocks() * MS_BLOCK_THREADS * MS_VECTOR_BYTES)
        return false;
    ms_try_lock(attempt);
    ms_fetch_argument(attempt, 2 * most);
    ms_await_stream();
    if (takes_part) {
        ms_load_shot(attempt, index, reduces, most, &shot);
        decision = ms_enter_plainly(attempt, &entry);
        is_ready = decision && ms_exchange_shot(attempt, decision, index, reduces, most, &shot);
    }
    if (is_hurried && is_ready && !ms_thread())
        is_ready = ms_agree_on_shot(attempt, decision, most, &shot);
    if (ms_any(!is_ready))
        return false;

    if (takes_part)
        ms_store_shot(attempt, index, reduces, most, &shot);
    if (is_hurried)
        ms_sync();
    if (ms_thread())
        return true;
    if (ms_blocks() > 1) {
        if (!ms_block())
            ms_poke(&ms_counters_of(attempt)->decision, decision | MS_GO);
        else if (is_hurried)
            ms_fence(attempt->flags & MS_FAR);
        ms_arrive(attempt, false);
    }
    if (!ms_block())
        ms_leave_plainly(attempt, &entry, decision, is_hurried);
    return true;
}

/* Each form is compiled for itself. */
MS_SHARED_CODE bool ms_try_one_shot(const struct ms_attempt *attempt, bool reduces, unsigned most)
{
    return MS_RARELY(attempt->flags & MS_HURRIED) ? ms_try_shot_as(attempt, reduces, true, most)
                                                  : ms_try_shot_as(attempt, reduces, false, most);
}

/* ---- Between mapped buffers. A thread of the first warp has each part. ---- */

MS_SHARED_CODE const struct ms_attempt_part *ms_offer_at(const struct ms_attempt *attempt,
                                                         unsigned index)
{
    return &attempt->parts[attempt->puts + index < attempt->sends ? attempt->puts + index : 0];
}

/* Gives the first decision, or 0. The shift is that of the thread's offer. */
MS_SHARED_CODE uint64_t ms_offer_plainly(const struct ms_attempt *attempt, struct ms_run *run,
                                         unsigned index, uint64_t shift)
{
    const bool has_offer = attempt->puts + index < attempt->sends;
    const struct ms_attempt_part *offer = ms_offer_at(attempt, index);
    const struct ms_source offered = {offer->source.at + shift - 1, 0};
    struct ms_device_inbox *offered_to = ms_load_inbox(attempt, offer->peer);
    struct ms_device_inbox *inbox = ms_load_inbox(attempt, index / 2);
    struct ms_collective_run entry;
    const uint64_t decision = ms_enter_plainly(attempt, &entry);

    if (decision && !ms_block() && has_offer)
        ms_put_vector(ms_half_of(offered_to, decision)->cells, offer->place, ms_cell_tag(decision),
                      ms_vector_of_source(offered));
    if (decision && !ms_block() && index % 2)
        ms_send_header(attempt, inbox, decision,
                       ms_collective_has(attempt, MS_RECEIVES_LONG) ? MS_LACKS_RING : 0);
    if (index % 2)
        run->cache.inboxes[index / 2] = (uintptr_t)inbox;
    if (!index) {
        run->collective.state.lock = entry.state.lock;
        run->collective.decision = decision;
    }
    return decision;
}

/* The part whose length a copy on the edge has. A rank that pushes sends the same to all, though in
 * place not to itself. */
MS_SHARED_CODE unsigned ms_counted_part(const struct ms_attempt *attempt, unsigned index)
{
    if (ms_collective_has(attempt, MS_REDUCES_DATA))
        return ms_send_of(attempt->rank);
    if (!ms_collective_has(attempt, MS_PUSHES))
        return ms_receive_of(index / 2);
    return index % 2 ? ms_send_of(!attempt->rank) : index;
}

/* Finds where a send goes, or where a receive comes from. False if that is not plain, or is not
 * known in time. */
MS_SHARED_CODE bool ms_locate_plainly(const struct ms_attempt *attempt, struct ms_run *run,
                                      uint64_t decision, unsigned index, unsigned most)
{
    const bool reduces = ms_collective_has(attempt, MS_REDUCES_DATA);
    const bool is_source = index % 2;
    const unsigned rank = index / 2;
    const unsigned counted = ms_counted_part(attempt, index);
    const unsigned own = is_source && attempt->collective.operands ? counted : index ^ 1;
    const bool is_used = !reduces || is_source || attempt->collective.targets >> rank & 1;
    const uint32_t bytes = is_used ? attempt->parts[counted].bytes : 0;
    struct ms_plain_end *end = is_source
                                   ? &run->plain.from[reduces ? attempt->ranks - 1 - rank : rank]
                                   : &run->plain.to[rank];
    struct ms_cells read =
        ms_cells_of(ms_cell_tag(decision), ms_vector_of_source(attempt->parts[own].source));
    unsigned polls = MS_PLAIN_POLLS;

    MS_ROLLED
    do {
        if (attempt->parts[index].is_offered)
            read = ms_read_cells(ms_own_half(attempt, decision)->cells,
                                 ms_place_of(rank, attempt->rank) * MS_OFFER_KINDS + is_source);
    } while (
        !(ms_sees_all_go(attempt, decision, most) & ms_has_arrived(read, ms_cell_tag(decision))) &&
        --polls);

    const struct ms_source source = ms_source_of_cells(read);
    end->at = source.at;
    end->bytes = bytes;
    return polls && (!bytes || !(source.layout | source.at % MS_VECTOR_BYTES));
}

MS_SHARED_CODE bool ms_try_mapped(const struct ms_attempt *attempt, struct ms_run *run,
                                  unsigned most)
{
    uint64_t decision = 0;
    bool is_ready = true;

    if (!ms_is_plain(attempt) || attempt->ranks > most) /* it may have few offers */
        return false;
    ms_try_lock(attempt);
    ms_fetch_argument(attempt, 4 * most);
    MS_FOR(i, attempt->puts) {
        run->offers[i].at =
            ms_block() ? 1 : ms_shift(attempt, ms_offer_at(attempt, i)->registration);
        is_ready = is_ready && run->offers[i].at && (ms_block() || ms_are_offers_current(attempt));
    }
    if (ms_any(!is_ready))
        return false;
    ms_await_stream();
    MS_FOR(i, attempt->puts) {
        decision = ms_offer_plainly(attempt, run, i, run->offers[i].at);
        is_ready = is_ready && decision;
    }
    MS_FOR(i, attempt->puts)
        is_ready = is_ready && ms_locate_plainly(attempt, run, decision, i, most);
    if (attempt->flags & MS_HURRIED) {
        MS_FOR(i, attempt->puts)
            if (is_ready && !ms_block() && i % 2)
                ms_vote_to_go(attempt, ms_inbox_of(run, i / 2), decision);
        MS_FOR(i, 1)
            is_ready = is_ready && ms_await_votes_briefly(attempt, decision, most);
    }
    if (ms_any(!is_ready))
        return false;

    decision = run->collective.decision | MS_GO;
    if (MS_LEADS && !ms_block())
        ms_publish_decision(attempt, decision);
    ms_copy_plain(attempt, run, most);
    ms_finish_share(attempt, run, decision, ms_collective_has(attempt, MS_PUSHES));
    if (!MS_LEADS || ms_block())
        return true;
    ms_return_offers(attempt, run, decision);
    ms_warp_any(false);
    if (MS_FIRST)
        ms_leave_plainly(attempt, &run->collective, decision, attempt->flags & MS_HURRIED);
    return true;
}

#endif
