/* Polling with back-off, and sleeping. */
#include "config.h"

#include "util/wait.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "util/list.h"
#include "util/lock.h"
#include "util/settings.h"

enum {
    SECOND = 1000000000,
    YIELD_AFTER = 20000,
    SHORTEST_NAP = 10000,
    LONGEST_NAP = 1000000,
    NAP_SHARE = 16,     /* a nap lengthens a wait by at most one part in this many */
    POLLS_PER_LOOK = 64 /* between two looks at the clock */
};

atomic_bool ms_crowded;
_Thread_local unsigned ms_locks_held;

uint64_t ms_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static void pause_once(struct ms_backoff *backoff, bool crowded, uint64_t timeout)
{
    if (!crowded && ++backoff->polls % POLLS_PER_LOOK) {
        ms_relax();
        return;
    }

    uint64_t now = ms_now_ns();
    if (!backoff->since)
        backoff->since = now;
    uint64_t waited = now - backoff->since;
    if (waited < timeout) {
        if (crowded || waited > YIELD_AFTER)
            sched_yield();
        return;
    }

    struct timespec nap = {0, (long)MS_MIN(MS_MAX(waited / NAP_SHARE, SHORTEST_NAP), LONGEST_NAP)};
    nanosleep(&nap, NULL);
    backoff->polls = POLLS_PER_LOOK - 1;
}

void ms_backoff_pause(struct ms_backoff *backoff)
{
    pause_once(backoff, ms_crowded, ms_settings.spin_us.value * 1000);
}

void ms_backoff_pause_helper(struct ms_backoff *backoff)
{
    bool crowded = ms_crowded;

    pause_once(backoff, crowded, crowded ? 0 : ms_settings.spin_us.value * 1000);
}

void ms_backoff_yield(struct ms_backoff *backoff)
{
    pause_once(backoff, ms_crowded, UINT64_MAX);
}

void ms_sleep_on(atomic_uint *word, unsigned value, uint64_t ns)
{
    struct timespec limit = {(time_t)(ns / SECOND), (long)(ns % SECOND)};

    syscall(SYS_futex, word, FUTEX_WAIT, value, &limit, NULL, 0);
}

void ms_wake(atomic_uint *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
