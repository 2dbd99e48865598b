/* MPICH 4.3's asynchronous things, and the query of a request that their poll functions use.
 *
 * MPICH polls a thing from within its progress engine, which cannot be entered twice, and our
 * requests need that engine to complete. So the hook that MPICH calls hands the poll back to
 * MPIX_Stream_progress, which makes it after MPICH has returned. Within any other call the hook
 * polls by itself, until the thing asks about a request of ours; from then on a worker does. */
#include "config.h"

#include "api/async.h"

#include <mpistream.h>

#include "bypass/host_receive.h"
#include "comm/stream.h"
#include "request/complete.h"
#include "util/export.h"
#include "util/memory.h"
#include "util/runtime.h"
#include "util/thread.h"
#include "util/worker.h"

#ifdef MS_HAVE_MPIX_ASYNC
/* The hook makes an idle thing busy and frees a done one. Whoever polls makes it idle or done. */
enum state {
    IDLE,
    BUSY,
    DONE
};

struct thing {
    struct ms_job job; /* its link also serves the list of a thread in MPIX_Stream_progress */
    MPIX_Async_poll_function *poll;
    void *extra_state;
    MPIX_Async_thing handle;
    _Atomic enum state state;
    bool needs_progress;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* MPICH polls one thing at a time */
static _Thread_local struct ms_list *deferred;
static _Thread_local struct thing *polled;
static _Thread_local bool is_in_hook;

/* With the lock, which it releases. */
static void run_poll(struct thing *thing, bool in_hook)
{
    bool is_ours = ms_thread_is_ours;

    polled = thing;
    is_in_hook = in_hook;
    ms_thread_is_ours = false;
    int result = thing->poll(thing->handle);
    ms_thread_is_ours = is_ours;
    is_in_hook = false;
    polled = NULL;
    pthread_mutex_unlock(&lock);
    thing->state = result == MPIX_ASYNC_DONE ? DONE : IDLE;
}

static void poll_outside(struct ms_job *job)
{
    pthread_mutex_lock(&lock);
    run_poll(MS_CONTAINER(job, struct thing, job), false);
}

static void dispatch(struct thing *thing)
{
    if (deferred) {
        thing->state = BUSY;
        ms_list_append(deferred, &thing->job.link);
    } else if (thing->needs_progress) {
        thing->state = BUSY;
        ms_runtime_is_concurrent = true;
        ms_worker_submit(&thing->job);
    } else if (!pthread_mutex_trylock(&lock)) {
        run_poll(thing, true);
    }
}

/* The library's threads poll only where the program has asked for a progress thread. */
static int hook(MPIX_Async_thing handle)
{
    struct thing *thing = PMPIX_Async_get_state(handle);

    if (polled)
        return MPIX_ASYNC_NOPROGRESS;
    if (thing->state == IDLE && (deferred || !ms_thread_is_ours)) {
        thing->handle = handle;
        dispatch(thing);
    }
    if (thing->state != DONE)
        return MPIX_ASYNC_NOPROGRESS;
    free(thing);
    return MPIX_ASYNC_DONE;
}

int ms_async_progress(void)
{
    struct ms_list things = {0};

    deferred = &things;
    int code = PMPIX_Stream_progress(MPIX_STREAM_NULL);
    deferred = NULL;
    for (struct ms_link *link; (link = things.first);) {
        ms_list_remove(&things, link);
        poll_outside(MS_CONTAINER(link, struct ms_job, link));
    }
    return code;
}

/* MPICH knows none of our streams, so all things run in its default context. */
static int start(MPIX_Async_poll_function *poll_fn, void *extra_state, MPIX_Stream stream)
{
    struct ms_stream *found;

    int err = poll_fn ? ms_stream_find(stream, &found) : ms_refuse_null("poll_fn");
    struct thing *thing = err ? NULL : ms_calloc(1, sizeof *thing);
    if (!thing)
        return ms_raise(MPI_COMM_WORLD,
                        err ? err : ms_fail(MPI_ERR_NO_MEM, "no host memory for a poll function"));

    thing->job.run = poll_outside;
    thing->poll = poll_fn;
    thing->extra_state = extra_state;
    int code = is_in_hook ? PMPIX_Async_spawn(polled->handle, hook, thing, MPIX_STREAM_NULL)
                          : PMPIX_Async_start(hook, thing, MPIX_STREAM_NULL);
    if (code)
        free(thing);
    return code;
}

MS_EXPORT int MPIX_Async_start(MPIX_Async_poll_function *poll_fn, void *extra_state,
                               MPIX_Stream stream)
{
    return start(poll_fn, extra_state, stream);
}

MS_EXPORT int MPIX_Async_spawn(MPIX_Async_thing async_thing, MPIX_Async_poll_function *poll_fn,
                               void *extra_state, MPIX_Stream stream)
{
    (void)async_thing;
    return start(poll_fn, extra_state, stream);
}

MS_EXPORT void *MPIX_Async_get_state(MPIX_Async_thing async_thing)
{
    const struct thing *thing = PMPIX_Async_get_state(async_thing);

    return thing->extra_state;
}

MS_EXPORT int MPIX_Request_is_complete(MPI_Request request)
{
    int flag = 0;

    if (request == MPI_REQUEST_NULL)
        return true;
    if (!ms_complete_has_ours(1, &request)) {
        flag = PMPIX_Request_is_complete(request);
        if (!flag ||
            !ms_host_receive_has_requests()) /* else its data may have yet to bypass the MPI */
            return flag;
    }
    /* Without threads MPICH takes no lock, and only our hook has to be kept from running twice. */
    if (is_in_hook && ms_runtime_is_threaded) {
        polled->needs_progress = true;
        return false;
    }
    return MPI_Request_get_status(request, &flag, MPI_STATUS_IGNORE) || flag;
}
#else
int ms_async_progress(void)
{
    ms_runtime_poke();
    return MPI_SUCCESS;
}
#endif
