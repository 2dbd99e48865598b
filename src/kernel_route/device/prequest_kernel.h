/* The library's own kernel for matched requests. Its blocks take the shares of all requests in
 * turn. No share waits for another, so the grid may be of any size. */
#ifndef MS_KERNEL_ROUTE_DEVICE_PREQUEST_KERNEL_H
#define MS_KERNEL_ROUTE_DEVICE_PREQUEST_KERNEL_H

#include <mpistream_device/calls.h>

#include "kernel_route/device/prequest_launch.h"

/* ---- Primitives: for any one thread ---- */

MS_SHARED_CODE struct ms_prequest *ms_open_prequest(uint64_t at);
/* Waits for the stream's earlier work, which may overlap the launch. With never_waits, the next
 * launch may then overlap this one. */
MS_SHARED_CODE void ms_await_earlier_work(bool never_waits);
MS_SHARED_CODE uint64_t ms_count_arrival(uint64_t *arrivals); /* gives the count after it */

/* ---- For the block's first thread, after its share ---- */

/* With publishes, the last one sees what all have written. */
MS_SHARED_CODE bool ms_is_last_share(struct ms_share share, bool publishes)
{
    uint64_t *arrivals = &share.prequest->state.arrivals;

    if (share.count == 1)
        return true;
    if (publishes)
        ms_fence(false);
    if (ms_count_arrival(arrivals) < share.count)
        return false;
    ms_poke(arrivals, 0);
    return true;
}

/* The host may free the request once it sees the ticket, or give it to another stream. */
MS_SHARED_CODE void ms_hand_in_ticket(const struct ms_prequest_launch *launch,
                                      const struct ms_prequest *prequest)
{
    struct ms_prequest_status *status = ms_status_of(prequest);

    if (!launch->ticket)
        return;
    ms_fence(prequest->is_far);
    ms_poke(&status->ticket, launch->ticket);
}

/* ---- The block's ---- */

MS_SHARED_CODE void ms_give_answer(uint64_t *at, uint64_t answer)
{
    if (answer && !ms_whole_block().thread)
        ms_poke(at, answer);
}

/* Several threads may make these calls at once, so they leave the state alone. */
MS_ASIDE void ms_do_partitions(struct ms_share share, bool sends, uint32_t first, uint32_t count,
                               uint64_t *answer)
{
    const struct ms_tile block = ms_whole_block();
    int flag = false;

    for (uint32_t i = share.index; sends && i < count; i += share.count)
        ms_give_answer(answer,
                       (uint64_t)ms_prequest_ready(share.prequest, block, (int)(first + i)));
    if (!sends)
        ms_prequest_arrived(share.prequest, block, (int)first, MS_BY_LEGACY_CALL, &flag);
    ms_give_answer(answer, (uint64_t)flag);
}

/* True if the wait is to be made now. The first share looks for all. */
MS_ASIDE bool ms_test_share(struct ms_share share, uint64_t *answer)
{
    const struct ms_share whole = {share.prequest, share.round, 0, 1, MS_BY_LEGACY_CALL};

    if (share.index)
        return false;

    const bool would_end = !ms_any(!ms_wait_share(whole, false));
    ms_give_answer(answer, would_end);
    return would_end && share.count == 1;
}

MS_SHARED_CODE void ms_run_full_share(const struct ms_prequest_launch *launch, unsigned request,
                                      struct ms_share share, bool has_failed)
{
    struct ms_prequest *prequest = share.prequest;
    uint64_t *answer = (uint64_t *)launch->answers + request;

    if (launch->partitions) {
        ms_do_partitions(share, launch->verb == MS_PREQUEST_READY, launch->first_partition,
                         launch->partitions, answer);
        return;
    }

    const bool starts = launch->verb == MS_PREQUEST_START;
    const bool waits =
        launch->verb == MS_PREQUEST_WAIT ||
        (launch->verb == MS_PREQUEST_TEST && !has_failed && ms_test_share(share, answer));
    bool is_released = has_failed;

    if (starts && !has_failed)
        ms_start_share(share);
    else if (waits && !has_failed)
        is_released = !ms_wait_share(share, true);
    is_released = ms_any(is_released);
    if (ms_whole_block().thread)
        return;
    if (is_released)
        ms_fail_round(prequest);
    if (!ms_is_last_share(share, true))
        return;
    if (starts && !is_released)
        ms_end_start(share);
    if (waits && !is_released)
        ms_end_wait(share);
    ms_hand_in_ticket(launch, prequest);
}

/* Without a ticket, only later launches ask whether it has started. */
MS_SHARED_CODE void ms_start_plain_share(const struct ms_prequest_launch *launch,
                                         const struct ms_plain_round *plain, struct ms_share share,
                                         const struct ms_opening *opening)
{
    ms_start_plainly(plain, share, opening);
    ms_sync();
    if (ms_whole_block().thread || (launch->ticket ? !ms_is_last_share(share, true) : share.index))
        return;
    ms_poke(&share.prequest->state.started, share.round);
    ms_hand_in_ticket(launch, share.prequest);
}

MS_SHARED_CODE void ms_wait_plain_share(const struct ms_prequest_launch *launch,
                                        const struct ms_plain_round *plain, struct ms_share share,
                                        const struct ms_opening *opening)
{
    const bool is_released = ms_any(!ms_wait_plainly(plain, share, opening));

    if (ms_whole_block().thread)
        return;
    ms_await_earlier_work(false); /* the start reads the state */
    if (is_released)
        ms_fail_round(share.prequest);
    if (!ms_is_last_share(share, launch->ticket))
        return;
    if (!is_released)
        ms_end_plain_wait(plain, share);
    ms_hand_in_ticket(launch, share.prequest);
}

/* In a graph, the only work that a wait overlaps is a start of ours, which has itself waited for
 * the rest. That writes no buffer of this request's, but in place it reads the output. */
MS_SHARED_CODE bool ms_may_wait_early(const struct ms_prequest_launch *launch,
                                      const struct ms_plain_round *plain)
{
    return (launch->verb == MS_PREQUEST_WAIT) & !launch->ticket & (plain->slot_bytes != 0) &
           ((plain->input != plain->output) | !plain->bytes);
}

/* What it reads of the request before ms_open() never changes. */
MS_SHARED_CODE void ms_run_share(const struct ms_prequest_launch *launch, unsigned request,
                                 unsigned index, unsigned count)
{
    struct ms_prequest *prequest = ms_open_prequest(launch->prequests[request]);
    const struct ms_plain_round plain = prequest->plain;
    struct ms_share share = {prequest, 0, index, count, MS_BY_STREAM};

    if (!ms_may_wait_early(launch, &plain))
        ms_await_earlier_work(launch->verb == MS_PREQUEST_START);

    const struct ms_opening opening = ms_open(&plain, share);
    const bool is_plain = plain.slot_bytes && !opening.failure;
    share.round = opening.completed + 1;
    if (is_plain && launch->verb == MS_PREQUEST_START) {
        ms_start_plain_share(launch, &plain, share, &opening);
    } else if (is_plain && launch->verb == MS_PREQUEST_WAIT) {
        ms_wait_plain_share(launch, &plain, share, &opening);
    } else {
        ms_await_earlier_work(false);
        ms_run_full_share(launch, request, share, opening.failure);
    }
}

MS_SHARED_CODE void ms_run_prequests(const struct ms_prequest_launch *launch, unsigned block,
                                     unsigned blocks)
{
    unsigned i = 0;

    MS_ROLLED
    for (unsigned share = block; share < launch->ends[launch->count - 1]; share += blocks) {
        while (launch->ends[i] <= share)
            i++;

        const unsigned first = i ? launch->ends[i - 1] : 0;
        ms_run_share(launch, i, share - first, launch->ends[i] - first);
    }
}

#endif
