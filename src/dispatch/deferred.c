/* Once a deferred call has been issued, its request takes over the one that the route has made. */
#include "config.h"

#include "dispatch/deferred.h"

#include <time.h>

#include "bypass/node_comm.h"
#include "bypass/receive.h"
#include "dispatch/dispatch.h"
#include "dispatch/route.h"
#include "engine/deferred.h"
#include "request/staged.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/thread.h"

enum {
    NAP_NS = 200000,
    IDLE_NAPS = 50 /* the worker stays for so many, since waking one costs more than the call */
};

struct ms_deferred {
    struct ms_link link;
    struct ms_bypass_comm *bypass; /* whose communicator the request keeps */
    struct ms_staged *copy;        /* of the call, with its arrays and handles. It has no shadow */
    MPI_Request inner;
    struct ms_error error;
    bool is_ours; /* that error, which the MPI has otherwise raised */
    bool is_seen; /* by the worker, which leaves it to the program for one nap */
    atomic_bool is_issued;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool is_issuing; /* an error handler may call back in */
static struct ms_list deferring;      /* the communicators that have any */
static bool has_worker;

static struct ms_deferred *first_of(const struct ms_bypass_comm *bypass)
{
    return MS_CONTAINER(bypass->deferred.first, struct ms_deferred, link);
}

static bool try_to_issue(struct ms_deferred *deferred)
{
    struct ms_call *call = &deferred->copy->call;

    ms_node_comm_select(deferred->bypass, call);
    if (call->selection == MS_SELECTION_PENDING)
        return false;
    call->request = &deferred->inner;
    ms_error_forget();
    ms_error_keep(&deferred->error, ms_route_collective(call, deferred->bypass->comm));
    deferred->is_ours = deferred->error.text;
    return true;
}

/* With the lock. The count falls last, since the program's next collective then goes ahead. */
static void issue_due(struct ms_bypass_comm *bypass)
{
    struct ms_comm *comm = ms_comm_retain(bypass->comm);

    is_issuing = true;
    while (bypass->deferred.first && try_to_issue(first_of(bypass))) {
        struct ms_deferred *deferred = first_of(bypass);

        ms_list_remove(&bypass->deferred, &deferred->link);
        if (!bypass->deferred.first)
            ms_list_remove(&deferring, &bypass->deferring);
        ms_node_comm_deferred--;
        bypass->deferred_count--;
        deferred->is_issued = true;
    }
    is_issuing = false;
    ms_comm_release(comm);
}

static void progress_comm(struct ms_bypass_comm *bypass)
{
    if (is_issuing)
        return;
    pthread_mutex_lock(&lock);
    issue_due(bypass);
    pthread_mutex_unlock(&lock);
}

static void run_worker(struct ms_job *job)
{
    (void)job;
    for (int idle = 0; idle < IDLE_NAPS;) {
        nanosleep(&(struct timespec){0, NAP_NS}, NULL);
        pthread_mutex_lock(&lock);
        idle = deferring.first ? 0 : idle + 1;
        MS_EACH(link, &deferring) {
            struct ms_bypass_comm *bypass = MS_CONTAINER(link, struct ms_bypass_comm, deferring);
            bool was_seen = first_of(bypass)->is_seen;

            first_of(bypass)->is_seen = true;
            if (was_seen)
                issue_due(bypass);
        }
        has_worker = idle < IDLE_NAPS;
        pthread_mutex_unlock(&lock);
    }
}

static void append(struct ms_deferred *deferred)
{
    static struct ms_job job = {.run = run_worker};
    struct ms_bypass_comm *bypass = deferred->bypass;

    pthread_mutex_lock(&lock);
    if (!bypass->deferred.first)
        ms_list_append(&deferring, &bypass->deferring);
    ms_list_append(&bypass->deferred, &deferred->link);
    ms_node_comm_deferred++;
    bypass->deferred_count++;
    if (!has_worker)
        ms_worker_submit(&job);
    has_worker = true;
    pthread_mutex_unlock(&lock);
}

void ms_deferred_pause(struct ms_backoff *backoff)
{
    ms_receive_progress(false);
    ms_deferred_starts_flush(false);
    ms_engine_pause(backoff->since ? ms_engine_try_pass() : MS_IDLE, backoff);
}

void ms_deferred_flush(struct ms_bypass_comm *bypass)
{
    struct ms_backoff backoff = {0};

    while (bypass && bypass->deferred_count && !is_issuing) {
        progress_comm(bypass);
        if (bypass->deferred_count)
            ms_deferred_pause(&backoff);
    }
}

static void destroy(struct ms_deferred *deferred)
{
    ms_error_clear(&deferred->error);
    ms_staged_release(deferred->copy);
    free(deferred);
}

/* The MPI may read the copy's arrays until its request is complete. */
static void take_over(struct ms_request *request)
{
    struct ms_deferred *deferred = request->deferred;
    struct ms_request *inner = ms_request_find(deferred->inner);

    request->deferred = NULL;
    if (inner) {
        ms_request_move(request, inner);
        if (request->staged)
            request->staged->origin = deferred->copy;
    } else {
        request->ops = &ms_request_of_staged;
        request->staged = deferred->copy;
        request->staged->inner = deferred->inner;
    }
    if (request->staged)
        deferred->copy = NULL;
    destroy(deferred);
}

static int progress(struct ms_request *const *requests, size_t count, struct ms_round *round)
{
    const struct ms_bypass_comm *served = NULL;

    for (size_t i = 0; i < count; i++) {
        struct ms_deferred *deferred = requests[i] ? requests[i]->deferred : NULL;

        if (deferred && !deferred->is_issued && deferred->bypass != served) {
            progress_comm(deferred->bypass);
            served = deferred->bypass;
        }
        if (deferred && deferred->is_issued && !deferred->error.code) {
            take_over(requests[i]);
            round->activity = MS_WORKED;
        }
    }
    if (round->activity != MS_WORKED)
        ms_receive_progress(false);
    return MPI_SUCCESS;
}

static bool is_done(const struct ms_request *request)
{
    return request->deferred->is_issued && request->deferred->error.code;
}

static int result(struct ms_request *request, MPI_Status *status, bool *is_ours)
{
    const struct ms_deferred *deferred = request->deferred;

    ms_status_set(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0, false);
    *is_ours = deferred->is_ours;
    return *is_ours ? ms_fail(deferred->error.code, "%s: %s", deferred->copy->call.name,
                              deferred->error.text)
                    : deferred->error.code;
}

static int cancel(struct ms_request *request)
{
    (void)request;
    return ms_fail(MPI_ERR_REQUEST, "a collective cannot be cancelled");
}

/* MPI does not allow this, so it need not be local. */
static enum ms_remainder let_go(struct ms_request *request)
{
    ms_deferred_flush(request->deferred->bypass);
    if (request->deferred->error.code)
        return MS_REMAINS_NOTHING;
    take_over(request);
    return request->ops->let_go(request);
}

static void release(struct ms_request *request)
{
    destroy(request->deferred);
}

static const struct ms_request_ops deferred_ops = {
    .progress = progress,
    .is_done = is_done,
    .result = result,
    .cancel = cancel,
    .let_go = let_go,
    .release = release,
};

/* That checks them, and waits for the program's copies, which only its own thread can. */
static int open_buffers(const struct ms_part_list *parts)
{
    struct ms_buffer latest = {0};
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < parts->count && !err; i++) {
        const struct ms_part *part = &parts->items[i];
        struct ms_buffer near = latest;

        err = ms_buffer_open_near(part->at, part->count, part->type, NULL, &near, &latest);
        ms_buffer_close(&latest);
    }
    return err;
}

static int copy_call(const struct ms_call *call, struct ms_staged **copy)
{
    struct ms_parts parts;

    int err = ms_parts_of_collective(call, &parts);
    err = err ? err : open_buffers(&parts.sends);
    err = err ? err : open_buffers(&parts.receives);
    err = err ? err : ms_staged_create(call, &(struct ms_parts){0}, 0, NULL, copy);
    err = err ? err : ms_staged_detach(*copy, &parts);
    ms_parts_destroy(&parts);
    return err;
}

int ms_deferred_add(const struct ms_call *call, struct ms_comm *comm)
{
    struct ms_request *request;

    if (!call->request)
        return ms_refuse_null("request");

    struct ms_deferred *deferred = ms_calloc(1, sizeof *deferred);
    if (!deferred)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a collective");
    deferred->bypass = comm->bypass;
    int err = copy_call(call, &deferred->copy);
    if (err || (err = ms_request_create(&deferred_ops, call, comm, &request))) {
        destroy(deferred);
        return err;
    }
    request->deferred = deferred;
    request->active = true;
    *call->request = request->handle;
    ms_trace("%s: deferred until its way is selected", call->name);
    append(deferred);
    return MPI_SUCCESS;
}
