/* What the attempts at collectives and at messages share. On a GPU one block runs this code, or
 * for a collective a grid of them; on the cpu back end, one thread.
 *
 * Tiles of warps copy. One warp, the leader, does all the talking, with a lane for each peer. An
 * attempt takes as long as its longest chain of instructions, so barriers are few, and the leader's
 * trips to the host overlap the others' work.
 *
 * The file that includes this one defines the primitives declared here and in
 * mpistream_device/primitives.h, and these:
 *
 *   MS_BLOCK_THREADS           the threads of a block, for collectives
 *   MS_WARP_THREADS            those of a warp, likewise
 *   MS_LEADS                   the thread is in the leader
 *   MS_SIGNALS                 it is in the warp that tells the peers' kernels of messages
 *   MS_PLAIN_TILES             the most that ms_deal_threads() makes
 *   MS_FIRST                   it is the first of its warp
 *   MS_LOCKS                   it is the one that takes the lock
 *   MS_FOR(i, count)           shares up to 256 values among the threads
 *   MS_FOR_MANY(i, count)      shares any number
 *   MS_FOR_LANES(i, count)     shares up to 32 among those of a warp
 *   MS_FOR_TILES(i, count)     shares any number among tiles, and declares a struct ms_tile tile */
#ifndef MS_KERNEL_ROUTE_DEVICE_ATTEMPT_KERNEL_H
#define MS_KERNEL_ROUTE_DEVICE_ATTEMPT_KERNEL_H

#include <assert.h>
#include <stdbool.h>

#include <mpistream_device/cells.h>

#include "kernel_route/device/attempt.h"

/* Times, in clock ticks. */
enum {
    MS_LOOK_TICKS = 12000,     /* between two looks at host memory, while waiting for a peer */
    MS_OFFER_TICKS = 60000,    /* that an offer waits for the receiver's kernel */
    MS_HURRIED_TICKS = 200000, /* that a call which should not wait for a peer does */
    MS_STALL_TICKS = 20000000  /* after which the engine hears of a wait */
};

#ifdef __CUDACC__
#define MS_ZERO                                                                                    \
    {                                                                                              \
    }
#else
#define MS_ZERO                                                                                    \
    {                                                                                              \
        0                                                                                          \
    }
#endif

#define MS_LOCKED UINT64_MAX

struct ms_collective_run {
    struct ms_collective_state state; /* these two as they have been loaded */
    uint64_t general_gates;
    uint64_t decision, undone; /* from the leader to the block */
    bool has_looked;           /* at the board */
    bool has_ring;
};

/* Of the messages to and from one peer. */
struct ms_flow {
    uint64_t tail;   /* after our sends */
    uint64_t engine; /* the head that our engine has */
    uint32_t end;    /* the position after the last that has arrived */
    uint8_t delivered, taken, arrived;
};

struct ms_messages_state {
    struct ms_flow flows[MS_CHANNEL_RANKS];
    bool has_epoch, is_barred, is_behind, is_shuffled;
    /* By receive. The nth message from a peer is kept with the nth receive from it. */
    struct ms_descriptor messages[MS_PARTS];
    uint8_t found[MS_PARTS]; /* where its message is kept, in the round that takes that */
    bool is_matched[MS_PARTS];
    uint32_t done[MS_PARTS]; /* as in the report */

    uint32_t relayed[MS_PARTS]; /* by part: the bytes that have been filled or drained */
    bool is_fill_due, has_steps_to_drain;
};

struct ms_plain_end {
    uint64_t at;
    uint32_t bytes;
};

/* What the blocks of a plain collective copy, by edge. With operands, it is those sources that are
 * combined, and every target gets the result. */
struct ms_plain_copies {
    struct ms_plain_end from[MS_CHANNEL_RANKS], to[MS_CHANNEL_RANKS];
};

/* An attempt as it runs, in the block's shared memory. */
struct ms_run {
    struct ms_batch batch;
    struct ms_attempt_part parts[MS_PARTS];
    struct ms_source offers[MS_PARTS]; /* by part, in the peer's addresses */
    struct ms_plain_copies plain;
    struct ms_channel_cache cache;
    uint64_t lock;
    bool has_rung;
    union {
        struct ms_collective_run collective;
        struct ms_messages_state messages;
    };
};

/* The state of a loop in which the leader waits. */
struct ms_spin {
    uint32_t looked;
    uint64_t waited; /* until then */
};

/* ---- Primitives: for any one thread, for a warp, and for the block ---- */

MS_SHARED_CODE uint64_t ms_swap(uint64_t *word, uint64_t value);
MS_SHARED_CODE uint32_t ms_add(uint32_t *in_run, uint32_t amount); /* gives the value before */
MS_SHARED_CODE unsigned ms_count_bits(uint64_t bits);
MS_SHARED_CODE void ms_ring(const struct ms_doorbell_view *doorbell, uint32_t state);
/* The thread's part of a copy to one place, or to two. */
MS_SHARED_CODE void ms_copy(struct ms_tile tile, struct ms_source to, uint64_t also_to,
                            struct ms_source from, uint32_t bytes);
/* A vector of a contiguous part in whole words. Nothing is read or written past its end. */
MS_SHARED_CODE struct ms_vector ms_load_plain(const struct ms_attempt_part *part, uint32_t index);
MS_SHARED_CODE void ms_store_plain(const struct ms_attempt_part *part, uint32_t index,
                                   struct ms_vector vector);

MS_SHARED_CODE bool ms_warp_any(bool claim); /* its lanes then see each other's writes to the run */
MS_SHARED_CODE uint32_t ms_warp_sum(uint32_t term);
MS_SHARED_CODE uint32_t ms_warp_clock(void);
MS_SHARED_CODE void ms_dismiss_helpers(const struct ms_attempt *attempt);

/* Has the launch's argument at hand by the time that the stream's earlier work has ended. */
MS_SHARED_CODE void ms_fetch_argument(const struct ms_attempt *attempt, unsigned parts);
MS_SHARED_CODE void ms_load_parts(const struct ms_attempt *attempt, struct ms_run *run);
/* Does the batch with the other blocks, which leave after the last. Starts with a ms_sync(). */
MS_SHARED_CODE void ms_run_batch(const struct ms_attempt *attempt, struct ms_run *run,
                                 bool is_last);
MS_SHARED_CODE void
ms_stop_waiting(void); /* says that the rest needs nothing of a peer or the host */

/* ---- Moves ---- */

MS_SHARED_CODE struct ms_vector ms_peek_vector(const char *at)
{
    uint64_t low;
    uint64_t high;

    ms_peek_two(at, &low, &high);

    const struct ms_vector vector = {
        {(uint32_t)low, (uint32_t)(low >> 32), (uint32_t)high, (uint32_t)(high >> 32)}};
    return vector;
}

MS_SHARED_CODE void ms_poke_vector(char *at, struct ms_vector vector)
{
    ms_poke_two(at, (uint64_t)vector.words[1] << 32 | vector.words[0],
                (uint64_t)vector.words[3] << 32 | vector.words[2]);
}

MS_SHARED_CODE struct ms_source ms_plain(const char *at)
{
    struct ms_source source = {(uintptr_t)at, 0};

    return source;
}

MS_SHARED_CODE void ms_describe_move(struct ms_move *move, struct ms_source to,
                                     struct ms_source from, uint32_t bytes)
{
    const uint64_t layouts = to.layout | from.layout;
    const uint64_t bits = to.at | from.at | layouts | (layouts ? bytes : 0) | 16;

    move->dst = to.at;
    move->src = from.at;
    move->bytes = bytes;
    move->dst_layout = to.layout / MS_GRAIN * MS_GRAIN;
    move->src_layout = from.layout / MS_GRAIN * MS_GRAIN;
    move->skip = move->flags = 0;
    move->unit = bits & -bits;
}

MS_ASIDE void ms_add_moves(struct ms_run *run, struct ms_source to, const char *also_to,
                           struct ms_source from, uint32_t bytes)
{
    struct ms_move *moves = &run->batch.move[ms_add(&run->batch.moves, also_to ? 2 : 1)];

    ms_describe_move(moves, to, from, bytes);
    if (also_to)
        ms_describe_move(moves + 1, ms_plain(also_to), from, bytes);
}

/* A tile's: makes a copy, or with helpers, leaves it for the batch. */
MS_SHARED_CODE void ms_add_or_copy(struct ms_run *run, struct ms_tile tile, bool is_helped,
                                   struct ms_source to, const char *also_to, struct ms_source from,
                                   uint32_t bytes)
{
    if (!is_helped)
        ms_copy(tile, to, (uintptr_t)also_to, from, bytes);
    else if (bytes && !tile.thread)
        ms_add_moves(run, to, also_to, from, bytes);
}

/* Of so many bytes of one part, from an offset on. */
struct ms_chunk {
    uint32_t first, bytes;
};

/* For one thread. A source with a layout counts from its start, and any other from the chunk's. */
MS_SHARED_CODE void ms_add_move(struct ms_run *run, struct ms_source to, struct ms_source from,
                                struct ms_chunk chunk)
{
    if (!chunk.bytes)
        return;

    struct ms_move *move = &run->batch.move[ms_add(&run->batch.moves, 1)];
    ms_describe_move(move, to, from, chunk.bytes);
    move->skip = to.layout | from.layout ? chunk.first : 0;
}

MS_SHARED_CODE struct ms_source ms_in_buffer(const struct ms_attempt_part *part,
                                             struct ms_chunk chunk)
{
    struct ms_source source = part->source;

    source.at += source.layout ? 0 : chunk.first;
    return source;
}

/* ---- The channel ---- */

MS_SHARED_CODE struct ms_device_inbox *ms_own_inbox(const struct ms_attempt *attempt)
{
    return (struct ms_device_inbox *)attempt->inbox;
}

MS_SHARED_CODE struct ms_route_state *ms_route_of(const struct ms_attempt *attempt)
{
    return (struct ms_route_state *)attempt->route;
}

MS_SHARED_CODE struct ms_board *ms_own_board(const struct ms_attempt *attempt)
{
    return (struct ms_board *)attempt->board;
}

MS_SHARED_CODE struct ms_device_inbox *ms_inbox_of(const struct ms_run *run, unsigned peer)
{
    return (struct ms_device_inbox *)run->cache.inboxes[peer];
}

MS_SHARED_CODE struct ms_board *ms_board_of(const struct ms_run *run, unsigned peer)
{
    return (struct ms_board *)run->cache.boards[peer];
}

/* True in the threads that find a peer missing which the attempt needs. */
MS_SHARED_CODE bool ms_load_cache(const struct ms_attempt *attempt, struct ms_run *run)
{
    bool lacks = false;

    MS_FOR(i, sizeof run->cache / sizeof(uint64_t)) {
        const uint64_t word = ms_peek((const uint64_t *)attempt->inbox + i);
        ((uint64_t *)&run->cache)[i] = word;
        lacks = lacks || (!word && i < MS_CHANNEL_RANKS && attempt->needs >> i & 1);
    }
    return lacks;
}

/* Peers connect only once they have seen ready. */
MS_SHARED_CODE void ms_clear_inbox(const struct ms_attempt *attempt, struct ms_run *run)
{
    MS_FOR_MANY(i, offsetof(struct ms_device_inbox, fifos) / (2 * sizeof(uint64_t)))
    ms_poke_two((uint64_t *)attempt->inbox + 2L * i, 0, 0);
    ms_sync();
    if (MS_LEADS && MS_FIRST) {
        run->lock = 0;
        ms_fence(true);
        ms_poke(&ms_own_board(attempt)->ready, 1);
        ms_fence(true); /* of two ranks that get here at once, one engine has to see both */
    }
}

/* The engine writes a peer's board before its inbox. */
MS_SHARED_CODE void ms_learn_peers(const struct ms_attempt *attempt)
{
    const struct ms_board *board = ms_own_board(attempt);
    struct ms_channel_cache *cache = &ms_own_inbox(attempt)->cache;

    MS_FOR(peer, attempt->ranks) {
        const uint64_t inbox = attempt->needs >> peer & 1 && !ms_peek(&cache->inboxes[peer])
                                   ? ms_peek(&board->inboxes[peer])
                                   : 0;
        if (!inbox)
            continue;
        ms_fence(true);
        ms_poke(&cache->boards[peer], ms_peek(&board->boards[peer]));
        ms_poke(&cache->inboxes[peer], inbox);
        ms_fence(false); /* for the next holder of the lock */
    }
}

/* For one thread: a peer's address less ours, plus 1; or 0 if it has no mapping. */
MS_SHARED_CODE uint64_t ms_shift(const struct ms_attempt *attempt, unsigned registration)
{
    return registration ? ms_peek((const uint64_t *)attempt->registrations + registration) : 1;
}

/* A warp's: turns the offers' addresses into the peers'. False in the lanes where those have
 * not mapped them. */
MS_SHARED_CODE bool ms_translate(const struct ms_attempt *attempt, struct ms_run *run)
{
    bool lacks = false;

    for (unsigned first = attempt->puts; first < attempt->sends; first += 32)
        MS_FOR_LANES(lane, attempt->sends - first < 32 ? attempt->sends - first : 32) {
            const struct ms_attempt_part *part = &attempt->parts[first + lane];
            const uint64_t data = ms_shift(attempt, part->registration);
            const uint64_t layout = ms_shift(attempt, part->layout_registration);

            run->offers[first + lane].at = part->source.at + data - 1;
            run->offers[first + lane].layout = part->source.layout + layout - 1;
            lacks = lacks || !data || !layout;
        }
    return !lacks;
}

/* Its last writes have no fence after them. */
MS_SHARED_CODE void ms_await_last_holder(const struct ms_attempt *attempt)
{
    MS_FOR(peer, attempt->kind == MS_ATTEMPT_MESSAGES ? attempt->ranks : 0U) {
        const uint64_t *head = &ms_own_board(attempt)->kernel_heads[peer];
        while (ms_peek(head) != ms_peek(&ms_own_inbox(attempt)->cache.heads[peer]))
            ms_pause(false);
    }
}

enum ms_entry_result {
    MS_BUSY,        /* another stream's kernel has the channel */
    MS_UNCONNECTED, /* or a registration is missing */
    MS_CONNECTED
};

MS_ASIDE enum ms_entry_result ms_enter_afresh(const struct ms_attempt *attempt, struct ms_run *run,
                                              bool lacks)
{
    if (run->lock == MS_LOCKED)
        return MS_BUSY;
    if (run->lock >> 48 != attempt->mark >> 16)
        ms_clear_inbox(attempt, run);
    ms_learn_peers(attempt);
    ms_await_last_holder(attempt);
    ms_sync();
    return ms_any(ms_load_cache(attempt, run) || lacks) ? MS_UNCONNECTED : MS_CONNECTED;
}

/* Takes the lock and loads the cache in one trip. That is enough if the last holder had our mark,
 * since it has then ended before we began. */
MS_SHARED_CODE enum ms_entry_result ms_enter(const struct ms_attempt *attempt, struct ms_run *run,
                                             bool offers)
{
    const bool lacks = MS_LEADS && offers && !ms_translate(attempt, run);
    bool is_odd = lacks;

    if (MS_LOCKS) {
        run->lock = ms_swap((uint64_t *)attempt->lock, MS_LOCKED);
        is_odd = is_odd || run->lock >> 32 != attempt->mark;
    }
    is_odd = ms_load_cache(attempt, run) || is_odd;
    ms_load_parts(attempt, run);
    return ms_any(is_odd) ? ms_enter_afresh(attempt, run, lacks) : MS_CONNECTED;
}

/* The leader's. */
MS_SHARED_CODE void ms_leave(const struct ms_attempt *attempt)
{
    if (MS_FIRST)
        ms_poke((uint64_t *)attempt->lock, (uint64_t)attempt->mark << 32);
}

/* The leader's. The process has one ring, so this is false while another stream's kernel has it. */
MS_SHARED_CODE bool ms_lock_ring(const struct ms_attempt *attempt)
{
    return ms_warp_any(MS_FIRST && !ms_swap(&ms_route_of(attempt)->ring_lock, 1));
}

/* For one thread. */
MS_SHARED_CODE void ms_unlock_ring(const struct ms_attempt *attempt)
{
    ms_poke(&ms_route_of(attempt)->ring_lock, 0);
}

/* ---- Waiting. All of this is the leader's. ---- */

MS_SHARED_CODE struct ms_spin ms_spin_begin(void)
{
    struct ms_spin spin = {ms_warp_clock(), 0};

    ms_pause(true);
    return spin;
}

/* Pauses. True if it is time for another look at host memory. */
MS_SHARED_CODE bool ms_spin_is_due(struct ms_spin *spin)
{
    const uint32_t passed = ms_warp_clock() - spin->looked;

    ms_pause(false);
    if (passed < MS_LOOK_TICKS)
        return false;
    spin->looked += passed;
    spin->waited += passed;
    return true;
}

MS_SHARED_CODE void ms_ring_once(const struct ms_attempt *attempt, struct ms_run *run)
{
    if (MS_FIRST && !run->has_rung) {
        ms_ring(&attempt->doorbell, MS_DOORBELL_RUNG);
        run->has_rung = true;
    }
}

/* Leaves word of whom a long wait is for, for the stall report. peers has this lane's bits. */
MS_ASIDE void ms_report_stall(const struct ms_attempt *attempt, struct ms_run *run, uint32_t peers)
{
    peers = ms_warp_sum(peers);
    if (MS_FIRST)
        ms_poke(&((struct ms_report *)attempt->report)->awaited, peers);
    ms_ring_once(attempt, run);
}

/* ---- Ending ---- */

/* The leader's, of messages. */
MS_SHARED_CODE void ms_report_parts(const struct ms_attempt *attempt, const struct ms_run *run)
{
    uint64_t *report = ((struct ms_report *)attempt->report)->parts;

    for (unsigned first = 0; first < attempt->part_count; first += 32)
        MS_FOR_LANES(lane, 32) {
            const unsigned i = first + lane;
            const struct ms_attempt_part *part = &run->parts[i];
            if (i < attempt->sends)
                ms_poke(&report[i], part->lane < run->messages.flows[part->peer].delivered);
            else if (i < attempt->part_count)
                ms_poke(&report[i], run->messages.done[i - attempt->sends]);
        }
}

/* The leader's: whoever sees what it writes next also sees the results, and the report's parts. */
MS_ASIDE void ms_publish_results(const struct ms_attempt *attempt, const struct ms_run *run)
{
    if (attempt->kind == MS_ATTEMPT_MESSAGES)
        ms_report_parts(attempt, run);
    ms_fence(true);
    ms_warp_any(false);
}

/* The leader's. */
MS_ASIDE void ms_tell_engine(const struct ms_attempt *attempt, struct ms_run *run,
                             enum ms_attempt_result result)
{
    if (result != MS_DECLINED)
        ms_publish_results(attempt, run);
    if (MS_FIRST)
        ms_poke(&((struct ms_report *)attempt->report)->result, result);
    ms_ring_once(attempt, run);
}

/* The leader's: says how the attempt has ended. True if the kernel has to serve the slot. */
MS_SHARED_CODE bool ms_conclude(const struct ms_attempt *attempt, struct ms_run *run,
                                enum ms_attempt_result result, bool has_helpers)
{
    if (attempt->flags & MS_HURRIED && MS_FIRST)
        ms_poke(&((struct ms_counters *)attempt->slot.counters)->has_failed,
                result != MS_SUCCEEDED);
    if (MS_RARELY(ms_warp_any(result != MS_SUCCEEDED || attempt->flags & MS_TELLS ||
                              (MS_FIRST && run->has_rung)))) {
        ms_tell_engine(attempt, run, result);
        return true;
    }
    if (has_helpers)
        ms_dismiss_helpers(attempt);
    if (attempt->flags & MS_FENCES)
        ms_publish_results(attempt, run);
    if (MS_FIRST && !attempt->doorbell.counter) /* a graph need not say anything */
        ms_ring(&attempt->doorbell, MS_DOORBELL_PASSED);
    return false;
}

/* ---- A wait for tasks that were attempted at their start ---- */

/* Where this holds, each block sees it for itself, and no helper has to be dismissed. */
MS_SHARED_CODE bool ms_is_known_complete(const struct ms_attempt *attempt)
{
    return (attempt->flags & (MS_IS_SETTLED | MS_TELLS)) == MS_IS_SETTLED &&
           !ms_peek((const uint64_t *)attempt->unfinished);
}

/* The first block's. True if the kernel has to serve the slot. */
MS_SHARED_CODE bool ms_check_completion(const struct ms_attempt *attempt, struct ms_run *run)
{
    bool serves = false;

    if (MS_LEADS) {
        const bool is_unfinished =
            ms_warp_any(MS_FIRST && ms_peek((const uint64_t *)attempt->unfinished));
        if (MS_FIRST)
            run->has_rung = false;
        serves = ms_conclude(attempt, run, is_unfinished ? MS_DECLINED : MS_SUCCEEDED,
                             !(attempt->flags & MS_IS_SETTLED));
    }
    return ms_any(serves);
}

#endif
