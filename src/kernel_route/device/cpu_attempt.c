/* The attempt kernel of the cpu back end: a block of one thread. */
#include "config.h"

#include <string.h>

#include "device/cpu.h"
#include "device/guarded.h"
#include "util/wait.h"

// NOLINTBEGIN(bugprone-macro-parentheses): i is the name of a variable that these declare
#define MS_LEADS true
#define MS_FIRST true
#define MS_LOCKS true
#define MS_FOR(i, count) for (unsigned i = 0; i < (count); i++)
#define MS_FOR_LANES(i, count) MS_FOR(i, count)
#define MS_FOR_TILES(i, count)                                                                     \
    for (struct ms_tile tile = {0, 1}; tile.threads; tile.threads = 0)                             \
        MS_FOR(i, count)
// NOLINTEND(bugprone-macro-parentheses)
#include "kernel_route/device/attempt_kernel.h"

/* A thread can lose its core, so its peers have to be more patient than kernels. */
enum {
    NS_PER_TICK = 16
};

/* Every access is sequentially consistent, which leaves nothing for a fence to do. */
static inline uint64_t ms_peek(const uint64_t *word)
{
    return __atomic_load_n((uint64_t *)ms_guarded_open((uintptr_t)word), __ATOMIC_SEQ_CST);
}

static inline uint64_t ms_swap(uint64_t *word, uint64_t value)
{
    return __atomic_exchange_n((uint64_t *)ms_guarded_open((uintptr_t)word), value,
                               __ATOMIC_SEQ_CST);
}

static inline void ms_poke(uint64_t *word, uint64_t value)
{
    ms_swap(word, value);
}

static inline void ms_fence(bool beyond_device)
{
    (void)beyond_device;
}

static inline uint32_t ms_add(uint32_t *in_run, uint32_t amount)
{
    return (*in_run += amount) - amount;
}

static inline void ms_peek_two(const void *words, uint64_t *first, uint64_t *second)
{
    *first = ms_peek(words);
    *second = ms_peek((const uint64_t *)words + 1);
}

static inline void ms_poke_two(void *words, uint64_t first, uint64_t second)
{
    ms_poke(words, first);
    ms_poke((uint64_t *)words + 1, second);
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

static inline bool ms_has_share(struct ms_tile tile, struct ms_source from, uint32_t bytes)
{
    (void)tile, (void)from;
    return bytes;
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

static inline void ms_pause(bool is_first)
{
    static _Thread_local struct ms_backoff backoff;

    if (is_first)
        backoff = (struct ms_backoff){0};
    else
        ms_backoff_pause(&backoff);
}

static inline void ms_sync(void)
{
}

static inline bool ms_any(bool claim)
{
    return claim;
}

static inline void ms_load_parts(const struct ms_attempt *attempt, struct ms_run *run)
{
    memcpy(run->parts, attempt->parts, attempt->part_count * sizeof *run->parts);
}

static inline void ms_reduce(const struct ms_reduction *reduction)
{
    ms_cpu_run_move(&(struct ms_move){.flags = MS_MOVE_REDUCE}, reduction);
}

static inline void ms_run_batch(const struct ms_attempt *attempt, struct ms_run *run, bool is_last,
                                bool may_reduce)
{
    (void)attempt, (void)is_last, (void)may_reduce;
    for (uint32_t i = 0; i < run->batch.moves; i++)
        ms_cpu_run_move(&run->batch.move[i], &run->batch);
    run->batch.moves = 0;
}

static inline void ms_dismiss_helpers(const struct ms_attempt *attempt)
{
    (void)attempt;
}

static inline void ms_stop_waiting(void)
{
}

void ms_cpu_attempt(const struct ms_attempt *attempt)
{
    _Alignas(16) struct ms_run run = {0};

    if (ms_run_attempt(attempt, &run, attempt->kind == MS_ATTEMPT_MESSAGES))
        ms_cpu_serve(&attempt->slot);
}
