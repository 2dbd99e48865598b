/* Waiting for other threads: the clock, and polling with back-off. */
#ifndef MS_UTIL_WAIT_H
#define MS_UTIL_WAIT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whether our threads outnumber the cores they may use, so that spinning delays the awaited. */
extern atomic_bool ms_crowded;

uint64_t ms_now_ns(void);

static inline void ms_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Asks for memory that this thread is about to write. Any address will do. */
static inline void ms_prefetch(const void *at, size_t bytes)
{
    for (uintptr_t line = (uintptr_t)at & ~(uintptr_t)63; at && line < (uintptr_t)at + bytes;
         line += 64) {
#if defined(__x86_64__)
        __asm__("prefetchw (%0)" : : "r"(line)); /* the builtin needs -mprfchw to mean this */
#else
        __builtin_prefetch((const void *)line, 1);
#endif
    }
}

/* The state of one polling loop. Zero it when the loop makes progress. */
struct ms_backoff {
    unsigned polls;
    uint64_t since;
};

/* Pauses between two polls: spins, or yields when crowded, and after MPISTREAM_SPIN_US naps for a
 * small share of the time waited. */
void ms_backoff_pause(struct ms_backoff *backoff);

/* The same for a thread of ours. The program's threads may spin in CUDA without ever yielding, and
 * only a thread that wakes from sleep takes the core from them, so when crowded this soon naps. */
void ms_backoff_pause_helper(struct ms_backoff *backoff);

/* The same without naps, for a loop whose polls move data. */
void ms_backoff_yield(struct ms_backoff *backoff);

/* Sleeps while *word is value, for at most the given time. */
void ms_sleep_on(atomic_uint *word, unsigned value, uint64_t ns);
void ms_wake(atomic_uint *word);

#endif
