/* The calls of mpistream_device.h. A tile is one thread, or the whole block. */
#ifndef MPISTREAM_DEVICE_CALLS_H
#define MPISTREAM_DEVICE_CALLS_H

#include "plain_round.h"

/* These two follow a barrier. */
MS_ASIDE int ms_start_fully(struct ms_prequest *prequest)
{
    const struct ms_prequest_state state = prequest->state;
    const struct ms_share share = {prequest, state.completed + 1, 0, 1, MS_BY_PROGRAM};

    if (state.failure)
        return (int)state.failure;
    if (state.started != state.completed)
        return ms_refuse(prequest, MS_STARTED_TWICE);
    ms_start_share(share);
    ms_sync();
    if (!ms_whole_block().thread)
        ms_end_start(share);
    ms_sync();
    return 0;
}

MS_ASIDE int ms_wait_fully(struct ms_prequest *prequest)
{
    const struct ms_prequest_state state = prequest->state;
    const struct ms_share share = {prequest, state.started, 0, 1, MS_BY_PROGRAM};

    if (state.failure || state.started == state.completed)
        return (int)state.failure;
    if (ms_any(!ms_wait_share(share, true)))
        return ms_fail_round(prequest);
    if (!ms_whole_block().thread)
        ms_end_wait(share);
    ms_sync();
    return 0;
}

MS_SHARED_CODE int ms_prequest_start(struct ms_prequest *prequest)
{
    const struct ms_plain_round plain = prequest->plain;
    struct ms_share share = {prequest, 0, 0, 1, MS_BY_PROGRAM};

    ms_sync();
    const struct ms_opening opening = ms_open(&plain, share);
    if (!ms_is_plain_round(&plain, &opening, false))
        return ms_start_fully(prequest);
    share.round = opening.completed + 1;
    ms_start_plainly(&plain, share, &opening);
    ms_sync();
    if (!ms_whole_block().thread)
        ms_poke(&prequest->state.started, share.round);
    ms_sync();
    return 0;
}

MS_SHARED_CODE int ms_prequest_wait(struct ms_prequest *prequest)
{
    const struct ms_plain_round plain = prequest->plain;
    struct ms_share share = {prequest, 0, 0, 1, MS_BY_PROGRAM};

    ms_sync();
    const struct ms_opening opening = ms_open(&plain, share);
    if (!ms_is_plain_round(&plain, &opening, true))
        return ms_wait_fully(prequest);
    share.round = opening.started;
    if (ms_any(!ms_wait_plainly(&plain, share, &opening)))
        return ms_fail_round(prequest);
    if (!ms_whole_block().thread)
        ms_end_plain_wait(&plain, share);
    ms_sync();
    return 0;
}

/* ---- Partitions ---- */

MS_SHARED_CODE bool ms_any_in(struct ms_tile tile, bool claim)
{
    return tile.threads > 1 ? ms_any(claim) : claim;
}

MS_ASIDE int ms_prequest_ready(struct ms_prequest *prequest, struct ms_tile tile, int partition)
{
    const struct ms_share share = {prequest, ms_peek(&prequest->state.started), 0, 1,
                                   MS_BY_PROGRAM};
    const int failure = (int)ms_peek(&prequest->state.failure);

    if (!prequest->partitions || !prequest->sends)
        return ms_refuse(prequest, MS_NOT_A_PARTITIONED_SEND);
    if ((uint32_t)partition >= prequest->partitions)
        return ms_refuse(prequest, MS_NO_SUCH_PARTITION);
    if (ms_any_in(tile, failure))
        return (int)ms_peek(&prequest->state.failure);
    if (share.round == ms_peek(&prequest->state.completed))
        return ms_refuse(prequest, MS_NOT_STARTED);

    uint64_t *mark = ms_mark_of(prequest, (unsigned)partition);
    if (ms_any_in(tile, ms_peek(mark) == 2 * share.round))
        return ms_refuse(prequest, MS_READY_TWICE);
    ms_push_piece(share, tile, (uint32_t)partition);
    ms_any_in(tile, false);
    if (tile.thread)
        return 0;
    ms_fence(prequest->is_far); /* whoever sees the flag also sees the piece */
    if (prequest->targets)
        ms_poke((uint64_t *)prequest->lanes[0] + partition, share.round);
    ms_poke(mark, 2 * share.round);
    return 0;
}

/* Of several tiles that ask for one partition, the first that finds it there takes it. */
MS_SHARED_CODE bool ms_try_to_take(struct ms_share share, struct ms_tile tile, uint32_t partition)
{
    const uint32_t bytes = share.prequest->partition_bytes;
    uint64_t *mark = ms_mark_of(share.prequest, partition);
    const uint64_t seen = tile.thread ? 0 : ms_peek(mark);
    const bool takes = !tile.thread && seen < 2 * share.round - 1 &&
                       ms_await_pieces(share, partition * bytes, bytes, false) &&
                       ms_replace(mark, seen, 2 * share.round - 1);

    if (!ms_any_in(tile, takes))
        return ms_any_in(tile, seen == 2 * share.round);
    ms_take_bytes(share, tile, partition * bytes, bytes);
    ms_any_in(tile, false);
    if (!tile.thread) {
        ms_fence(false); /* its other half is in ms_prequest_arrived() */
        ms_poke(mark, 2 * share.round);
    }
    return true;
}

MS_ASIDE int ms_prequest_arrived(struct ms_prequest *prequest, struct ms_tile tile, int partition,
                                 enum ms_waiter waiter, int *flag)
{
    const struct ms_share share = {prequest, ms_peek(&prequest->state.started), 0, 1, waiter};

    *flag = false;
    if (!prequest->partitions || prequest->sends)
        return ms_refuse(prequest, MS_NOT_A_PARTITIONED_RECEIVE);
    if ((uint32_t)partition >= prequest->partitions)
        return ms_refuse(prequest, MS_NO_SUCH_PARTITION);

    const bool is_released = waiter == MS_BY_PROGRAM && !tile.thread && ms_is_released(share, 0);
    *flag = ms_any_in(tile, share.round == ms_peek(&prequest->state.completed)) ||
            ms_try_to_take(share, tile, (uint32_t)partition);
    if (*flag)
        ms_fence(false);
    return !*flag && ms_any_in(tile, is_released) ? ms_fail_round(prequest) : 0;
}

#endif
