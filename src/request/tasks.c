/* Starts, serves and ends the tasks of requests. */
#include "config.h"

#include "request/tasks.h"

#include "engine/deferred.h"
#include "engine/enqueue.h"
#include "engine/legacy.h"
#include "kernel_route/engine/attempt.h"
#include "matched/launch.h"
#include "request/freed.h"
#include "request/issue.h"
#include "request/matched.h"
#include "request/staged.h"
#include "staged/proxy.h"
#include "util/runtime.h"

enum {
    AT_ONCE = 64,     /* as many as ms_request_start() gives */
    QUIET_ROUNDS = 2, /* one for the MPI to deliver, and one for the task to see it */
    MOST_ROUNDS = 64
};

static size_t tasks_of(const struct ms_request *request)
{
    return request && request->ops == &ms_request_of_tasks ? request->count : 0;
}

/* A gate or a graph may still hold the last round's task. An earlier round's is then used again, if
 * that is free by now. */
static int renew(struct ms_request *request)
{
    for (size_t i = 0; i < request->count; i++) {
        struct ms_task *task = request->tasks[i];
        struct ms_task **earlier = &request->earlier[request->rounds++ % MS_EARLIER_ROUNDS];
        if (task->refs == 1)
            continue;

        if (*earlier && (*earlier)->refs == 1) {
            request->tasks[i] = *earlier;
        } else {
            int err = task->ops->clone(task, &request->tasks[i]);
            if (err)
                return err;
            if (*earlier)
                ms_task_release(*earlier);
        }
        *earlier = request->staged ? NULL : task; /* a proxy counts as enqueued while it lives */
        if (request->staged)
            ms_task_release(task);
    }
    return MPI_SUCCESS;
}

static int start(struct ms_request *const *requests, size_t count)
{
    struct ms_task *tasks[2 * AT_ONCE];
    size_t total = 0;

    for (size_t i = 0; i < count; i++) {
        int err = tasks_of(requests[i]) ? renew(requests[i]) : MPI_SUCCESS;
        if (err)
            return err;
        for (size_t k = 0; k < tasks_of(requests[i]); k++)
            tasks[total++] = requests[i]->tasks[k];
    }
    return ms_legacy_start(tasks, total, true);
}

/* Has later calls make the copies of a task that nobody will wait for. Its peer waits, so a failure
 * ends the job. */
static void leave_behind(const struct ms_request *request, struct ms_task *task)
{
    struct ms_request *freed;

    if (request->capture || ms_task_is_done(task))
        return;
    ms_must(ms_request_create_internal(&ms_request_of_tasks, &freed));
    freed->tasks[freed->count++] = task;
    task->refs++;
    ms_freed_add(freed, task->lingers ? MS_REMAINS_SENDING_TASK : MS_REMAINS_TASK);
}

void ms_request_mark_started(struct ms_request *const *requests, size_t count, uint64_t capture)
{
    for (size_t i = 0; i < count; i++) {
        struct ms_request *request = requests[i];
        request->active = true;
        request->capture = capture;
        /* A buffered send is complete to the program, and goes on by itself. */
        if (request->buffered && request->count)
            leave_behind(request, request->tasks[0]);
    }
}

static int join_stream(struct ms_request *request)
{
    int err = ms_proxy_create(request->staged, request->comm, NULL, request->tasks);

    if (err)
        return err;
    request->count = 1;
    request->ops = &ms_request_of_tasks;
    return MPI_SUCCESS;
}

void ms_request_leave_stream(struct ms_request *request)
{
    if (!request->staged || !request->count)
        return;
    ms_task_release(request->tasks[0]);
    request->count = 0;
    request->ops = &ms_request_of_staged;
}

static int start_some_on(struct ms_request *const *requests, size_t count,
                         const struct ms_place *place)
{
    struct ms_entry entries[2 * AT_ONCE];
    struct ms_matched *sides[AT_ONCE];
    size_t total = 0;
    size_t side_count = 0;
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < count && !err; i++) {
        struct ms_request *request = requests[i];
        if (request->ops == &ms_request_of_staged)
            err = join_stream(request);
        else if (request->ops == &ms_request_of_matched)
            sides[side_count++] = request->matched;
        err = err ? err : renew(request);
        for (size_t k = 0; k < request->count; k++)
            entries[total++] =
                (struct ms_entry){request->tasks[k], MPI_STATUS_IGNORE, .starts = true};
    }
    if (total && !err)
        err = ms_enqueue(requests[0]->stream, place, entries, total, MS_GOAL_UNDERWAY);
    if (side_count && !err)
        err = ms_matched_enqueue(sides, side_count, MS_PREQUEST_START, place);
    if (!err)
        ms_request_mark_started(requests, count, place->capture);
    for (size_t i = 0; i < count && err; i++)
        ms_request_leave_stream(requests[i]);
    return err;
}

int ms_request_start_on(struct ms_request *const *requests, size_t count,
                        const struct ms_place *place)
{
    int err = MPI_SUCCESS;

    for (size_t first = 0; first < count && !err; first += AT_ONCE)
        err = start_some_on(requests + first, MS_MIN(count - first, AT_ONCE), place);
    return err;
}

static bool is_any_arriving(struct ms_task *const *tasks, size_t count)
{
    bool is = false;

    ms_engine_lock();
    for (size_t i = 0; i < count && !is; i++)
        is = tasks[i]->state == MS_TASK_ACTIVE && tasks[i]->ops->is_arriving &&
             tasks[i]->ops->is_arriving(tasks[i]);
    ms_engine_unlock();
    return is;
}

/* A message whose send is complete is there, or on its way. The rest of that way may be in the
 * hands of the MPI or of a worker, so it is waited for. */
static int see_through(struct ms_task *const *tasks, size_t count)
{
    struct ms_legacy_backoff waiting = {0};
    enum ms_activity activity = MS_WORKED;
    int err = MPI_SUCCESS;

    ms_deferred_starts_flush(false);
    for (int round = 0, quiet = 0; !err && round < MOST_ROUNDS && quiet < QUIET_ROUNDS; round++) {
        ms_lock(&ms_mpi_lock); /* a thread that is taking messages from the MPI has this */
        ms_unlock(&ms_mpi_lock);
        err = ms_legacy_serve_only(tasks, count, &activity);
        quiet = activity == MS_WORKED ? 0 : quiet + 1;
    }
    while (!err && is_any_arriving(tasks, count)) {
        ms_legacy_pause(tasks, count, activity, &waiting);
        err = ms_legacy_serve_only(tasks, count, &activity);
    }
    return err;
}

static int progress(struct ms_request *const *requests, size_t count, struct ms_round *round)
{
    enum ms_activity activity = MS_IDLE;

    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < tasks_of(requests[i]); k++)
            round->tasks[round->task_count++] = requests[i]->tasks[k];
    if (round->mode == MS_AWAITS_NONE)
        return see_through(round->tasks, round->task_count);

    int err = ms_legacy_serve(round->tasks, round->task_count, &activity);
    round->activity = MS_MAX(round->activity, activity);
    return err;
}

static bool is_done(const struct ms_request *request)
{
    return request->buffered || !request->count ||
           (ms_task_is_done(request->tasks[0]) &&
            ms_task_is_done(request->tasks[request->count - 1]));
}

static int result(struct ms_request *request, MPI_Status *status, bool *is_ours)
{
    *is_ours = true;
    if (!request->buffered)
        return ms_issue_result(request->tasks, request->count, status);
    ms_status_set(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0, false);
    return MPI_SUCCESS;
}

static int cancel(struct ms_request *request)
{
    struct ms_task *task = request->tasks[0];

    if (request->capture)
        return ms_fail(MPI_ERR_REQUEST, "a request that a graph has captured cannot be cancelled");
    if (!task->ops->cancel)
        return ms_fail(MPI_ERR_REQUEST, "a collective cannot be cancelled");
    if (!request->buffered && request->count == 1)
        ms_legacy_cancel(task);
    return MPI_SUCCESS;
}

/* A buffered send was let go at its start. */
static enum ms_remainder let_go(struct ms_request *request)
{
    for (size_t i = 0; i < request->count && !request->buffered; i++)
        leave_behind(request, request->tasks[i]);
    return MS_REMAINS_NOTHING;
}

/* What cannot be cancelled is dropped. */
static void abandon(struct ms_request *request)
{
    struct ms_task *task = request->tasks[0];

    if (task->ops->cancel) {
        task->is_forsaken = true;
        ms_legacy_cancel(task);
    } else {
        request->count = 0;
        ms_task_release(task);
    }
}

void ms_request_drop_tasks(struct ms_request *request)
{
    for (; request->count; request->count--)
        ms_task_release(request->tasks[request->count - 1]);
    for (size_t i = 0; i < MS_EARLIER_ROUNDS && request->persistent; i++) {
        if (request->earlier[i])
            ms_task_release(request->earlier[i]);
        request->earlier[i] = NULL;
    }
}

static void release(struct ms_request *request)
{
    ms_staged_release(request->staged);
    ms_request_drop_tasks(request);
}

const struct ms_request_ops ms_request_of_tasks = {
    .start = start,
    .progress = progress,
    .is_done = is_done,
    .result = result,
    .cancel = cancel,
    .let_go = let_go,
    .abandon = abandon,
    .release = release,
};
