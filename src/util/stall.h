/* When a wait counts as a stall, and what follows its report. */
#ifndef MS_UTIL_STALL_H
#define MS_UTIL_STALL_H

#include <pthread.h>
#include <stdatomic.h>

#include "util/error.h"
#include "util/settings.h"
#include "util/wait.h"

/* since is 0 for a wait that has only just begun. */
static inline bool ms_stall_is_due(uint64_t since)
{
    return since && ms_settings.stall.value &&
           ms_now_ns() - since > ms_settings.stall.value * UINT64_C(1000000000);
}

void ms_stall_conclude(void);

/* A thread in a call of the MPI's cannot report that itself, so it leaves a mark for the watchdog.
 * Threads that share one only blur it. */
struct ms_mark {
    _Alignas(64) _Atomic(const char *) call;
    atomic_uint calls, polls; /* the second are those that only test */
    atomic_uint reported;     /* the call whose thread has reported its own stall */
    atomic_bool awaits_stream;
};

enum {
    MS_MARK_BITS = 6
};

extern struct ms_mark ms_marks[1 << MS_MARK_BITS];

static inline struct ms_mark *ms_own_mark(void)
{
    return &ms_marks[(uintptr_t)pthread_self() * 0x9e3779b97f4a7c15U >> (64 - MS_MARK_BITS)];
}

static inline struct ms_mark *ms_mark_set(const char *call)
{
    struct ms_mark *mark = ms_own_mark();
    unsigned calls = atomic_load_explicit(&mark->calls, memory_order_relaxed);

    atomic_store_explicit(&mark->calls, calls + 1, memory_order_relaxed);
    atomic_store_explicit(&mark->call, call, memory_order_relaxed);
    return mark;
}

static inline void ms_mark_clear(struct ms_mark *const *mark)
{
    atomic_store_explicit(&(*mark)->call, NULL, memory_order_relaxed);
}

/* Says that until the end of the block, the thread is in a call that waits for other ranks or asks
 * after them. */
#define MS_WAITS_IN(call)                                                                          \
    __attribute__((cleanup(ms_mark_clear))) struct ms_mark *const ms_mark = ms_mark_set(call)

/* For such a call that only asks. */
static inline void ms_mark_poll(struct ms_mark *mark)
{
    unsigned polls = atomic_load_explicit(&mark->polls, memory_order_relaxed);

    atomic_store_explicit(&mark->polls, polls + 1, memory_order_relaxed);
}

/* For a thread that has reported its own stall. */
static inline void ms_stall_is_reported(void)
{
    struct ms_mark *mark = ms_own_mark();

    mark->reported = mark->calls;
}

/* Where one thread at a time is in MPI: a number that tells its call from earlier ones, or 0 if no
 * mark is set. */
uint64_t ms_marks_current_call(void);

/* What the threads have done since the last look. Of several, the last counts. */
enum ms_mark_activity {
    MS_MARKS_ELSEWHERE,
    MS_MARKS_WAIT,   /* one has stayed in a call, or has only tested */
    MS_MARKS_ADVANCE /* one has gone on to further calls that wait */
};

/* For the watchdog: reports the calls that stall. */
enum ms_mark_activity ms_stall_look_at_marks(void);

#endif
