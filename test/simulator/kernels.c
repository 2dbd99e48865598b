/* Runs the kernels of large collectives, rank after rank and block after block, and notes their
 * copies in place of making them. The kernels are static, so this includes their cpu form. */
#include "links.h"

#define ms_cpu_attempt whole_attempt
#define ms_cpu_run_move note_move
#define ms_cpu_reduce note_reduction
#include "kernel_route/device/cpu_attempt.c" // NOLINT(bugprone-suspicious-include)

static unsigned sharers; /* blocks that each make an equal part of the copies */

void note_move(const struct ms_move *move, const void *origin)
{
    (void)origin;
    add_copy(&(struct copy){
        (double)move->bytes / sharers, 1, 1, {place_of(move->src), place_of(move->dst)}});
}

void note_reduction(const struct ms_reduction *reduction)
{
    const double bytes =
        (double)(reduction->count * (reduction->type == MS_U8 ? 1 : sizeof(float)));
    struct copy copy = {bytes / sharers, reduction->sources, reduction->targets, {0}};

    for (int i = 0; i < copy.sources + copy.targets && reduction->count; i++)
        copy.places[i] = place_of(reduction->at[i]);
    add_copy(&copy);
}

static void trace_ring_share(const struct ms_attempt *attempt, struct ms_run *run, unsigned share,
                             unsigned shares)
{
    for (unsigned channel = share; channel < MS_RING_CHANNELS; channel += shares) {
        struct ms_ring_step step = {channel, 0};

        for (uint32_t peers; (peers = ms_make_step(attempt, run, step)); step.number++)
            add_wait(channel, peers);
    }
}

/* In the order of their rounds and channels, the chunks of a part have each byte once. */
static void check_chunks(const struct ms_attempt *attempt, uint32_t bytes)
{
    uint32_t covered = 0;

    for (uint32_t i = 0; covered < bytes; i++) {
        const struct ms_chunk chunk =
            ms_chunk_of(attempt, bytes, bytes, i % MS_RING_CHANNELS, i / MS_RING_CHANNELS);

        CHECK(chunk.first == covered && chunk.bytes && chunk.bytes <= ms_place_bytes(attempt));
        covered += chunk.bytes;
    }
    CHECK(covered == bytes);
}

void trace_attempts(const struct ms_attempt *attempts, const unsigned *blocks, int ranks)
{
    static struct ms_run runs[GPUS];
    static uint32_t tag;
    const uint64_t entered = ms_cell(++tag, MS_ENTERED);

    for (int rank = 0; rank < ranks; rank++) {
        CHECK(attempts[rank].kind == MS_ATTEMPT_LARGE_COLLECTIVE && !ms_is_plain(&attempts[rank]));
        ms_load_parts(&attempts[rank], &runs[rank]);
        for (int peer = 0; peer < ranks; peer++)
            runs[rank].cache.inboxes[peer] = attempts[peer].inbox;
        CHECK(ms_translate(&attempts[rank], &runs[rank]));
        ms_send_offers(&attempts[rank], &runs[rank], entered);
        ms_unlock_ring(&attempts[rank]);
    }

    for (int rank = 0; rank < ranks; rank++) {
        const struct ms_attempt *attempt = &attempts[rank];
        const uint64_t decision = entered | ms_judge_headers(ms_read_headers(attempt, entered));

        CHECK(decision & MS_GO && ms_poll_for_offers(attempt, &runs[rank], decision));
        for (uint32_t bytes = 1; bytes < attempt->collective.longest; bytes = 3 * bytes + 1)
            check_chunks(attempt, bytes);
        sharers = decision & MS_BY_RINGS ? 1 : blocks[rank];
        for (unsigned share = 0; share < blocks[rank]; share++) {
            begin_block(rank);
            (decision & MS_BY_RINGS ? trace_ring_share : ms_do_mapped_share)(attempt, &runs[rank],
                                                                             share, blocks[rank]);
        }
    }
}
