/* The progress thread. It never launches, allocates or frees on a device: any of those can be stuck
 * behind a stream that waits for this very thread. */
#include "config.h"

#include "engine/progress.h"

#include <sched.h>

#include "engine/deferred.h"
#include "engine/engine.h"
#include "engine/watchdog.h"
#include "util/runtime.h"
#include "util/settings.h"
#include "util/thread.h"

enum {
    DOZE_NS = 200000,
    SLEEP_NS = 10000000,
    DOZES_BEFORE_SLEEP = 250,
    POKE_AFTER_NS = 50000 /* of waiting, the MPI's own operations get our help */
};

atomic_uint ms_progress_rest;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_t thread;
static atomic_bool running;

/* Polls until nothing has been enqueued for a while, since a wake-up costs more than a launch. */
static void poll_gates(void)
{
    struct ms_backoff backoff = {0};

    while (running) {
        ms_thread_equip();
        enum ms_activity activity = ms_engine_try_pass();
        uint64_t now = ms_now_ns();
        uint64_t waited = backoff.since ? now - backoff.since : 0;

        ms_watchdog_tick(now);
        if (activity == MS_WORKED) {
            backoff = (struct ms_backoff){0};
        } else if (activity == MS_POLLING) {
            backoff.since = 0;
            ms_backoff_yield(&backoff);
        } else if (waited > ms_settings.spin_us.value * 1000 && !ms_engine.enqueued) {
            return;
        } else {
            if (waited > POKE_AFTER_NS)
                ms_runtime_poke();
            ms_backoff_pause_helper(&backoff);
        }
    }
}

/* Whether legacy calls have left something to do since the last look. */
static bool serve_legacy(uint64_t *calls, enum ms_activity *activity)
{
    if (!ms_engine_try_lock())
        return true;

    *activity = ms_engine_pass();
    bool lively = *activity != MS_IDLE || ms_engine.calls != *calls || ms_engine.watched.first ||
                  ms_deferred_launches_exist() || ms_engine_is_sending();
    if (ms_engine.calls != *calls)
        *activity = MS_IDLE; /* the program is making passes itself */
    *calls = ms_engine.calls;
    ms_engine_unlock();
    return lively;
}

static void *run(void *arg)
{
    uint64_t calls = 0;
    unsigned quiet = DOZES_BEFORE_SLEEP;

    ms_thread_is_ours = true;
    while (running) {
        enum ms_activity activity = MS_IDLE;

        ms_thread_equip();
        ms_watchdog_tick(ms_now_ns());
        if (ms_engine.enqueued)
            poll_gates();
        quiet = serve_legacy(&calls, &activity) ? 0 : MS_MIN(quiet + 1, DOZES_BEFORE_SLEEP);
        if (activity != MS_IDLE) {
            sched_yield();
            continue;
        }

        /* ms_engine_submit() counts its gate and then looks at the rest. */
        enum ms_rest rest = quiet < DOZES_BEFORE_SLEEP ? MS_DOZING : MS_SLEEPING;
        ms_progress_rest = rest;
        if (!ms_engine.enqueued && running)
            ms_sleep_on(&ms_progress_rest, rest, rest == MS_DOZING ? DOZE_NS : SLEEP_NS);
        ms_progress_rest = MS_AWAKE;
    }
    return arg;
}

static int start(void)
{
    running = true;
    int err = ms_thread_start("mpistream", run, NULL, &thread);
    if (err)
        running = false;
    ms_thread_keep_placed(err ? NULL : &thread);
    return err;
}

int ms_progress_start(void)
{
    if (running)
        return MPI_SUCCESS;
    pthread_mutex_lock(&lock);
    int err = running ? MPI_SUCCESS : start();
    pthread_mutex_unlock(&lock);
    return err;
}

int ms_progress_start_with_mpi(void)
{
    int err = ms_runtime_require_threads();

    return err ? err : ms_progress_start();
}

bool ms_progress_is_running(void)
{
    return running;
}

void ms_progress_stop(void)
{
    ms_thread_keep_placed(NULL);
    if (!atomic_exchange(&running, false))
        return;
    ms_progress_wake(MS_DOZING | MS_SLEEPING);
    pthread_join(thread, NULL);
}
