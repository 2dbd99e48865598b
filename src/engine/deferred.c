/* Keeps the deferred starts and copies, and has workers make those that are overdue. */
#include "config.h"

#include "engine/deferred.h"

#include "engine/legacy.h"
#include "engine/private_queue.h"
#include "engine/progress.h"
#include "kernel_route/engine/attempt.h"

/* How long the program has to come to its wait. While a stream waits, a worker's copy could be
 * stuck behind it, where the program's own cannot. So then the program gets far longer. */
enum {
    START_TIMEOUT_NS = 50000, /* from the latest start */
    COPY_TIMEOUT_NS = 200000,
    COPY_TIMEOUT_WITH_STREAMS_NS = 100000000
};

/* ---- Starts ---- */

atomic_size_t ms_deferred_start_count; /* it stays until they have been made */

static pthread_mutex_t starts_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ms_task *starts[MS_PARTS]; /* of one communicator, one device and one kind */
static _Atomic uint64_t starts_due_at;   /* 0 once somebody sees to them */

static void flush_locked(bool is_awaited)
{
    size_t count = ms_deferred_start_count;

    starts_due_at = 0;
    if (!count)
        return;
    if (!is_awaited || !ms_enqueue_attempt(starts, count))
        ms_must(ms_legacy_get_underway(starts, count)); /* their calls have returned */
    for (size_t i = 0; i < count; i++)
        ms_task_release(starts[i]);
    ms_deferred_start_count = 0;
}

void ms_deferred_starts_flush_slow(bool is_awaited)
{
    pthread_mutex_lock(&starts_lock);
    flush_locked(is_awaited);
    pthread_mutex_unlock(&starts_lock);
}

static bool may_defer(const struct ms_task *task)
{
    return task->ops->route && task->device && task->ops->route->may_defer(task);
}

/* A task that does nothing need not part the others. */
static bool may_share_launch(const struct ms_task *first, const struct ms_task *task)
{
    const struct ms_kernel_route *route = first->ops->route;

    if (!route->shares_nodes || task->ops->route != route || task->comm != first->comm)
        return false;
    return task->estimate.vacuous || (task->device == first->device && may_defer(task));
}

/* Whether the tasks fit behind those that are deferred, of which there may be none. */
static bool may_append(struct ms_task *const *tasks, size_t count)
{
    const struct ms_task *first = ms_deferred_start_count ? *starts : *tasks;
    bool may = ms_deferred_start_count + count <= MS_PARTS;

    for (size_t i = 0; i < count && may; i++)
        may = tasks[i] == first ? may_defer(first) : may_share_launch(first, tasks[i]);
    return may;
}

bool ms_deferred_starts_add(struct ms_task *const *tasks, size_t count)
{
    if (!ms_deferred_start_count && !may_defer(*tasks))
        return false;

    pthread_mutex_lock(&starts_lock);
    if (ms_deferred_start_count && !may_append(tasks, count))
        flush_locked(false);
    bool defers = ms_deferred_start_count || (may_append(tasks, count) && ms_engine_is_clear());
    for (size_t i = 0; i < count && defers; i++) {
        tasks[i]->refs++;
        starts[ms_deferred_start_count++] = tasks[i];
    }
    if (defers)
        starts_due_at = ms_now_ns() + START_TIMEOUT_NS;
    pthread_mutex_unlock(&starts_lock);
    ms_progress_wake(MS_SLEEPING);
    return defers;
}

static bool are_starts_overdue(void)
{
    uint64_t due_at = starts_due_at;

    return due_at && ms_now_ns() > due_at;
}

static enum ms_activity make_starts(void)
{
    ms_engine_unlock();
    ms_deferred_starts_flush(false);
    return MS_WORKED;
}

/* ---- Copies ---- */

static struct ms_list copies; /* tasks, with the engine's lock */

static struct ms_task *first_with_copies(void)
{
    return MS_CONTAINER(copies.first, struct ms_task, deferred_link);
}

void ms_deferred_copies_note(struct ms_task *task, bool holds_up_peer)
{
    if (holds_up_peer && !task->deferred_at) {
        task->deferred_at = ms_now_ns();
        ms_list_append(&copies, &task->deferred_link);
    } else if (!holds_up_peer && task->deferred_at) {
        task->deferred_at = 0;
        ms_list_remove(&copies, &task->deferred_link);
    }
}

static bool are_copies_overdue(void)
{
    return copies.first &&
           ms_now_ns() - first_with_copies()->deferred_at >
               (ms_engine.ever_enqueued ? COPY_TIMEOUT_WITH_STREAMS_NS : COPY_TIMEOUT_NS);
}

/* The tasks take turns. */
static enum ms_activity make_copies(void)
{
    struct ms_task *task = first_with_copies();
    struct ms_task *whole = task->parent ? task->parent : task;
    enum ms_activity activity = MS_IDLE;

    ms_list_remove(&copies, &task->deferred_link);
    ms_list_append(&copies, &task->deferred_link);
    whole->refs++;
    ms_engine_unlock();
    ms_must(ms_legacy_serve(&whole, 1, &activity));
    ms_task_release(whole);
    return activity;
}

/* ---- The workers ---- */

/* Each kind has a worker of its own, so that a long copy does not delay a start. All of this needs
 * the engine's lock, which launch drops. */
struct kind {
    bool (*is_overdue)(void);
    enum ms_activity (*launch)(void);
    struct ms_job job;
    bool has_worker;
};

static void work(struct ms_job *job)
{
    struct kind *kind = MS_CONTAINER(job, struct kind, job);
    struct ms_backoff backoff = {0};

    for (ms_engine_lock(); kind->is_overdue(); ms_engine_lock())
        ms_engine_pause(kind->launch(), &backoff);
    kind->has_worker = false;
    ms_engine_unlock();
}

static void call_worker(struct kind *kind)
{
    if (kind->has_worker)
        return;
    kind->has_worker = true;
    ms_worker_submit(&kind->job);
}

bool ms_deferred_launches_exist(void)
{
    return ms_deferred_start_count || copies.first;
}

void ms_deferred_launches_tick(void)
{
    static struct kind of_starts = {are_starts_overdue, make_starts, .job.run = work};
    static struct kind of_copies = {are_copies_overdue, make_copies, .job.run = work};

    if (are_starts_overdue())
        call_worker(&of_starts);
    if (are_copies_overdue())
        call_worker(&of_copies);
}
