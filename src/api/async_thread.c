/* Polls the MPI for a program that asks for asynchronous progress. That runs the program's
 * callbacks, which may launch or allocate, so the engine's progress thread cannot do it. */
#include "config.h"

#include "api/async_thread.h"

#include <sched.h>

#include "api/async.h"
#include "util/map.h"
#include "util/thread.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_t thread;
static struct ms_map streams; /* that have asked; the thread runs while there are any */

/* The MPI does not say whether a poll has moved anything, so this never naps. */
static void *run(void *arg)
{
    ms_thread_is_ours = true;
    while (streams.count) {
        ms_thread_equip();
        ms_async_progress();
        sched_yield();
    }
    return arg;
}

int ms_async_thread_start(uint64_t stream)
{
    pthread_mutex_lock(&lock);
    bool is_first = !streams.count;
    int err = ms_map_put(&streams, stream, &thread);
    if (!err && is_first) {
        err = ms_thread_start("mpistream-async", run, NULL, &thread);
        if (err)
            ms_map_remove(&streams, stream);
    }
    pthread_mutex_unlock(&lock);
    return err;
}

void ms_async_thread_stop(uint64_t stream)
{
    pthread_mutex_lock(&lock);
    if (ms_map_remove(&streams, stream) && !streams.count)
        pthread_join(thread, NULL);
    pthread_mutex_unlock(&lock);
}

void ms_async_thread_close(void)
{
    bool is_running = streams.count;

    ms_map_clear(&streams, NULL);
    if (is_running)
        pthread_join(thread, NULL);
}
