/* The primitives of the cpu back end's kernels, whose block is one thread. Accesses are
 * sequentially consistent, but for the stores of pairs, of which data has many. */
#ifndef MS_KERNEL_ROUTE_DEVICE_CPU_PRIMITIVES_H
#define MS_KERNEL_ROUTE_DEVICE_CPU_PRIMITIVES_H

#include <string.h>
#include <sys/param.h>

#include <mpistream_device/primitives.h>

#include "device/cpu.h"
#include "device/guarded.h"
#include "util/wait.h"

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
    static _Thread_local int word; /* TSan knows no fences */

    (void)beyond_device;
    __atomic_fetch_add(&word, 0, __ATOMIC_SEQ_CST);
}

static inline void ms_peek_two(const void *words, uint64_t *first, uint64_t *second)
{
    const uint64_t *at = (const uint64_t *)ms_guarded_open((uintptr_t)words);

    *first = __atomic_load_n(at, __ATOMIC_SEQ_CST);
    *second = __atomic_load_n(at + 1, __ATOMIC_SEQ_CST);
}

static inline void ms_poke_two(void *words, uint64_t first, uint64_t second)
{
    uint64_t *at = (uint64_t *)ms_guarded_open((uintptr_t)words);

    __atomic_store_n(at, first, __ATOMIC_RELEASE);
    __atomic_store_n(at + 1, second, __ATOMIC_RELEASE);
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

static inline bool ms_replace(uint64_t *word, uint64_t old, uint64_t value)
{
    return __atomic_compare_exchange_n((uint64_t *)ms_guarded_open((uintptr_t)word), &old, value,
                                       false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static inline struct ms_vector ms_read_bytes(uint64_t at, unsigned bytes)
{
    struct ms_vector vector = {{0}};

    if (bytes == sizeof vector)
        memcpy(&vector, ms_guarded_open(at), sizeof vector);
    else if (bytes)
        memcpy(&vector, ms_guarded_open(at), bytes);
    return vector;
}

static inline void ms_write_bytes(uint64_t at, unsigned bytes, struct ms_vector vector)
{
    if (bytes == sizeof vector)
        memcpy(ms_guarded_open(at), &vector, sizeof vector);
    else if (bytes)
        memcpy(ms_guarded_open(at), &vector, bytes);
}

static inline struct ms_vector ms_read_words(uint64_t at, int bytes)
{
    return ms_read_bytes(at, (unsigned)MAX(MIN(bytes, MS_VECTOR_BYTES), 0));
}

static inline void ms_write_words(uint64_t at, int bytes, struct ms_vector vector)
{
    ms_write_bytes(at, (unsigned)MAX(MIN(bytes, MS_VECTOR_BYTES), 0), vector);
}

static inline struct ms_vector ms_fold(int type, int op, const struct ms_vector *operands,
                                       unsigned count)
{
    return ms_cpu_fold((enum ms_reduce_type)type, (enum ms_reduce_op)op, operands, count);
}

static inline struct ms_vector ms_fold_in(int type, int op, struct ms_vector operand,
                                          struct ms_vector sum)
{
    return ms_fold(type, op, (struct ms_vector[]){sum, operand}, 2);
}

static inline bool ms_clock_strikes(void)
{
    return true;
}

static inline struct ms_tile ms_whole_block(void)
{
    return (struct ms_tile){0, 1};
}

#endif
