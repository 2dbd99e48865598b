/* Counts the mutexes that a thread holds within the MPI, by standing in for the MPI's imports. */
#include "config.h"

#include "interpose/callback.h"

#include <pthread.h>
#include <string.h>

#include "interpose/redirect.h"
#include "util/runtime.h"

atomic_bool ms_callback_may_be_locked;

static _Thread_local unsigned held;
static _Thread_local struct ms_list due;

static int lock(pthread_mutex_t *mutex)
{
    int code = pthread_mutex_lock(mutex);

    held += !code;
    return code;
}

static int unlock(pthread_mutex_t *mutex)
{
    int code = pthread_mutex_unlock(mutex);

    held -= held > 0; /* it may have been locked before the counting began */
    if (held || !due.first)
        return code;

    /* A callback may call MPI, and so come back here. */
    struct ms_list taken = ms_list_take(&due);
    MS_EACH(link, &taken) {
        struct ms_callback *callback = MS_CONTAINER(link, struct ms_callback, link);
        callback->run(callback);
    }
    return code;
}

static uintptr_t choose(const char *name, const void *entry, const void *wanted)
{
    (void)entry;
    if (strcmp(name, wanted) != 0)
        return 0;
    return strcmp(name, "pthread_mutex_lock") ? (uintptr_t)unlock : (uintptr_t)lock;
}

/* Other threads may be in the MPI, and none may count a lock and miss its unlock. */
static void start_counting(void)
{
    ms_redirect_mpi_imports(choose, "pthread_mutex_unlock");
    ms_redirect_mpi_imports(choose, "pthread_mutex_lock");
}

bool ms_callback_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (!ms_callback_may_be_locked || ms_runtime_is_open_mpi())
        return false;
    pthread_once(&once, start_counting);
    return true;
}

bool ms_callback_is_locked(void)
{
    return held;
}

void ms_callback_defer(struct ms_callback *callback)
{
    ms_list_append(&due, &callback->link);
}
