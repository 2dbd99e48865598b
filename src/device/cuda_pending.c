/* Work that may not have ended: for each key and stream, an event follows the latest. */
#include "config.h"

#include <pthread.h>
#include <stdlib.h>

#include "device/cuda_driver.h"
#include "util/list.h"

struct pending {
    struct ms_link link;
    uintptr_t key;
    unsigned long long stream_id;
    CUevent event;
    atomic_int users; /* in a call on a stream, which may block and so is made without the lock */
    CUcontext context;
    unsigned long long context_id;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ms_list all;
static atomic_size_t count;

/* Forgets work that has ended. A context takes its events with it. */
static bool remove_if_ended(struct pending *work)
{
    if (work->users)
        return false;
    if (ms_cuda_has_id(work->context, work->context_id)) {
        struct ms_cuda_scope scope = ms_cuda_enter(work->context, true);
        bool has_ended = ms_cu.cuEventQuery(work->event) != CUDA_ERROR_NOT_READY;

        if (has_ended)
            ms_cu.cuEventDestroy(work->event);
        ms_cuda_leave(scope);
        if (!has_ended)
            return false;
    }
    ms_list_remove(&all, &work->link);
    count--;
    free(work);
    return true;
}

/* Goes through the list whenever that has doubled. */
static void remove_ended(void)
{
    static size_t left;

    if (count <= 2 * left)
        return;
    MS_EACH(link, &all)
        remove_if_ended(MS_CONTAINER(link, struct pending, link));
    left = count;
}

static struct pending *find_or_add(const struct pending *wanted)
{
    MS_EACH(link, &all) {
        struct pending *work = MS_CONTAINER(link, struct pending, link);
        if (work->key == wanted->key && work->stream_id == wanted->stream_id &&
            work->context_id == wanted->context_id)
            return work;
    }
    remove_ended();

    struct pending *work = malloc(sizeof *work);
    if (work)
        *work = *wanted;
    if (!work || ms_cu.cuEventCreate(&work->event, CU_EVENT_DISABLE_TIMING)) {
        free(work);
        return NULL;
    }
    ms_list_append(&all, &work->link);
    count++;
    return work;
}

void ms_cuda_add_pending(CUstream stream, uintptr_t key)
{
    struct pending wanted = {.key = key};

    if (ms_cuda_is_capturing(stream) || ms_cu.cuStreamGetCtx(stream, &wanted.context))
        return;
    ms_cu.cuCtxGetId(wanted.context, &wanted.context_id);
    ms_cu.cuStreamGetId(stream, &wanted.stream_id);

    struct ms_cuda_scope scope = ms_cuda_enter(wanted.context, true);
    pthread_mutex_lock(&lock);
    struct pending *work = find_or_add(&wanted);
    if (work)
        work->users++;
    pthread_mutex_unlock(&lock);

    if ((!work || ms_cu.cuEventRecord(work->event, stream)) && key != MS_PENDING_LAUNCH)
        ms_cu.cuStreamSynchronize(stream);
    if (work)
        work->users--;
    ms_cuda_leave(scope);
}

/* The first from a link on that has the key and has not ended. An ended launch is left to those
 * who ask about launches, since its event serves the next. */
static struct pending *find_from(struct ms_link *first, uintptr_t key)
{
    MS_EACH(link, &(struct ms_list){.first = first}) {
        struct pending *work = MS_CONTAINER(link, struct pending, link);
        bool is_left = work->key == MS_PENDING_LAUNCH && key != MS_PENDING_LAUNCH;

        if (!is_left && !remove_if_ended(work) && work->key == key)
            return work;
    }
    return NULL;
}

/* Called with the lock, which it drops meanwhile. */
static bool follow(struct pending *work, CUstream follower)
{
    work->users++;
    pthread_mutex_unlock(&lock);
    CUresult result = ms_cu.cuStreamWaitEvent(follower, work->event, 0);
    pthread_mutex_lock(&lock);
    work->users--;
    return !result;
}

bool ms_cuda_has_pending(uintptr_t key, CUstream follower)
{
    if (!count)
        return false;
    pthread_mutex_lock(&lock);
    struct pending *work = find_from(all.first, key);
    while (work && follower && follow(work, follower))
        work = find_from(work->link.next, key);
    pthread_mutex_unlock(&lock);
    return work;
}
