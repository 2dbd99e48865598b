/* The attempt kernel of the cpu back end: a block of one thread. */
#include "config.h"

#include "kernel_route/device/cpu_primitives.h"
#include "util/list.h"

// NOLINTBEGIN(bugprone-macro-parentheses): i is the name of a variable that these declare
#define MS_LEADS true
#define MS_SIGNALS true
#define MS_PLAIN_TILES 1
#define MS_FIRST true
#define MS_LOCKS true
#define MS_FOR(i, count) for (unsigned i = 0; i < (count); i++)
#define MS_BLOCK_THREADS 1
#define MS_WARP_THREADS 1
#define MS_FOR_MANY(i, count) MS_FOR(i, count)
#define MS_FOR_LANES(i, count) MS_FOR(i, count)
#define MS_FOR_TILES(i, count)                                                                     \
    for (struct ms_tile tile = {0, 1}; tile.threads; tile.threads = 0)                             \
        MS_FOR(i, count)
// NOLINTEND(bugprone-macro-parentheses)
#include "kernel_route/device/message_kernel.h"
#include "kernel_route/device/plain_kernel.h"

/* A thread can lose its core, so its peers have to be more patient than kernels. */
enum {
    NS_PER_TICK = 16
};

static inline uint32_t ms_add(uint32_t *in_run, uint32_t amount)
{
    return (*in_run += amount) - amount;
}

static inline void ms_ring(const struct ms_doorbell_view *doorbell, uint32_t state)
{
    ms_cpu_ring(doorbell, state);
}

static inline void ms_copy(struct ms_tile tile, struct ms_source to, uint64_t also_to,
                           struct ms_source from, uint32_t bytes)
{
    struct ms_move move;

    (void)tile;
    ms_describe_move(&move, to, from, bytes);
    if (bytes)
        ms_cpu_run_move(&move, NULL);
    if (also_to)
        ms_copy(tile, (struct ms_source){also_to, 0}, 0, from, bytes);
}

static inline unsigned ms_deal_threads(unsigned count, struct ms_tile *tile)
{
    (void)count;
    *tile = ms_whole_block();
    return 0;
}

static inline bool ms_warp_any(bool claim)
{
    return claim;
}

static inline uint32_t ms_warp_sum(uint32_t term)
{
    return term;
}

static inline uint32_t ms_warp_clock(void)
{
    return (uint32_t)(ms_now_ns() / NS_PER_TICK);
}

static inline void ms_load_parts(const struct ms_attempt *attempt, struct ms_run *run)
{
    memcpy(run->parts, attempt->parts, attempt->part_count * sizeof *run->parts);
}

static inline void ms_run_batch(const struct ms_attempt *attempt, struct ms_run *run, bool is_last)
{
    (void)attempt, (void)is_last;
    ms_run_moves(&run->batch, 0, 1);
    run->batch.moves = 0;
}

static inline void ms_dismiss_helpers(const struct ms_attempt *attempt)
{
    (void)attempt;
}

static inline void ms_stop_waiting(void)
{
}

/* ---- For collectives ---- */

static inline unsigned ms_thread(void)
{
    return 0;
}

static inline unsigned ms_block(void)
{
    return 0;
}

static inline unsigned ms_blocks(void)
{
    return 1;
}

static inline unsigned ms_staying_blocks(void)
{
    return 1;
}

static inline void ms_await_stream(void)
{
}

static inline void ms_set_if_zero(uint64_t *word, uint32_t value)
{
    const uint64_t unheld = ms_peek(word) >> 32 << 32;

    ms_replace(word, unheld, unheld | value);
}

static inline void ms_count_up(uint64_t *word, uint64_t amount)
{
    __atomic_fetch_add((uint64_t *)ms_guarded_open((uintptr_t)word), amount, __ATOMIC_SEQ_CST);
}

static inline uint32_t ms_warp_or(uint32_t bits)
{
    return bits;
}

static inline unsigned ms_count_bits(uint64_t bits)
{
    return (unsigned)__builtin_popcountll(bits);
}

static inline unsigned ms_lowest_bit(uint64_t bits)
{
    return (unsigned)__builtin_ctzll(bits);
}

/* The vector is passed and returned by value, so that the callers can keep theirs in registers. */
__attribute__((noinline)) static struct ms_vector move_vector(const struct ms_attempt_part *part,
                                                              uint32_t index, bool stores,
                                                              struct ms_vector vector)
{
    const uint32_t first = index * MS_VECTOR_BYTES;
    const struct ms_chunk chunk = {first, MS_MIN(part->bytes - first, MS_VECTOR_BYTES)};
    const struct ms_source ends[] = {ms_in_buffer(part, chunk), ms_plain((char *)&vector)};
    struct ms_move move;

    ms_describe_move(&move, ends[stores ? 0 : 1], ends[stores ? 1 : 0], chunk.bytes);
    move.skip = part->source.layout ? first : 0;
    ms_cpu_run_move(&move, NULL);
    return vector;
}

/* NULL unless the vector is whole and contiguous. Others need a move, which costs far more. */
static inline char *find_vector(const struct ms_attempt_part *part, uint32_t index)
{
    const uint64_t first = (uint64_t)index * MS_VECTOR_BYTES;

    return part->source.layout || first + MS_VECTOR_BYTES > part->bytes
               ? NULL
               : ms_guarded_open(part->source.at + first);
}

static inline struct ms_vector ms_load_vector(const struct ms_attempt_part *part, uint32_t index)
{
    const char *at = find_vector(part, index);
    struct ms_vector vector = {{0}};

    if (!at)
        return move_vector(part, index, false, vector);
    memcpy(&vector, at, sizeof vector);
    return vector;
}

static inline void ms_store_vector(const struct ms_attempt_part *part, uint32_t index,
                                   struct ms_vector vector)
{
    char *at = find_vector(part, index);

    if (at)
        memcpy(at, &vector, sizeof vector);
    else
        move_vector(part, index, true, vector);
}

static inline struct ms_vector ms_combine(const struct ms_collective_attempt *collective,
                                          const struct ms_vector *operands, unsigned most)
{
    (void)most;
    return ms_fold(collective->type, collective->op, operands, collective->operands);
}

static inline void ms_run_moves(const struct ms_batch *batch, unsigned share, unsigned shares)
{
    (void)share, (void)shares;
    for (uint32_t i = 0; i < batch->moves; i++)
        ms_cpu_run_move(&batch->move[i], batch);
}

static inline void ms_run_reduction(const struct ms_reduction *reduction, unsigned share,
                                    unsigned shares)
{
    (void)share, (void)shares;
    ms_cpu_reduce(reduction);
}

static inline struct ms_vector ms_load_plain(const struct ms_attempt_part *part, uint32_t index)
{
    return ms_has_vector(part, index) ? ms_load_vector(part, index) : (struct ms_vector){{0}};
}

static inline void ms_store_plain(const struct ms_attempt_part *part, uint32_t index,
                                  struct ms_vector vector)
{
    if (ms_has_vector(part, index))
        ms_store_vector(part, index, vector);
}

static inline void ms_copy_plain(const struct ms_attempt *attempt, const struct ms_run *run,
                                 unsigned most)
{
    const struct ms_collective_attempt *collective = &attempt->collective;
    const struct ms_plain_copies *copies = &run->plain;
    const bool reduces = collective->operands > 1;
    struct ms_reduction reduction = {copies->from->bytes >> collective->element_shift,
                                     collective->type, collective->op,
                                     .sources = collective->operands};

    (void)most;
    for (int k = 0; k < reduction.sources; k++)
        reduction.at[reduction.sources - 1 - k] = copies->from[k].at;
    for (int k = 0; k < attempt->ranks; k++) {
        const struct ms_plain_end *to = &copies->to[k];
        if (to->bytes && reduces)
            reduction.at[reduction.sources + reduction.targets++] = to->at;
        else if (to->bytes)
            memcpy(ms_guarded_open(to->at),
                   ms_guarded_open(copies->from[collective->operands ? 0 : k].at), to->bytes);
    }
    if (reduces)
        ms_cpu_reduce(&reduction);
}

static inline void ms_fetch_argument(const struct ms_attempt *attempt, unsigned parts)
{
    (void)attempt, (void)parts;
}

/* ---- The whole ---- */

static bool run_messages(const struct ms_attempt *attempt, struct ms_run *run)
{
    const enum ms_message_stage stage =
        ms_try_messages(attempt, run, attempt->flags & MS_PLAIN_OFFERS);

    return stage != MS_STAGE_ENDED && ms_attempt_messages(attempt, run, stage);
}

/* True if it has to go on and serve the slot. */
static bool run_attempt(const struct ms_attempt *attempt, struct ms_run *run)
{
    const bool reduces = attempt->kind == MS_ATTEMPT_ONE_SHOT_REDUCTION;

    switch ((enum ms_attempt_kind)attempt->kind) {
    case MS_ATTEMPT_MESSAGES:
        return run_messages(attempt, run);
    case MS_ATTEMPT_COMPLETION:
        return ms_check_completion(attempt, run);
    case MS_ATTEMPT_LARGE_COLLECTIVE:
        return !ms_try_mapped(attempt, run, MS_CHANNEL_RANKS) &&
               ms_run_large_collective(attempt, run);
    default:
        return !ms_try_one_shot(attempt, reduces, MS_CHANNEL_RANKS) &&
               ms_run_one_shot(attempt, run, reduces, MS_CHANNEL_RANKS);
    }
}

void ms_cpu_attempt(const struct ms_attempt *attempt)
{
    _Alignas(16) struct ms_run run = {0};

    if (run_attempt(attempt, &run))
        ms_cpu_serve(&attempt->slot, 0);
}
