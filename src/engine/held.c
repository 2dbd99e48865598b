/* The tasks that are held are of one communicator, one device and one kind. */
#include "config.h"

#include "engine/held.h"

#include "engine/attempt.h"
#include "engine/legacy.h"
#include "engine/private_queue.h"
#include "engine/progress.h"

enum {
    LONGEST_NS = 50000 /* since the latest */
};

atomic_size_t ms_held_count; /* it stays until they have been started */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ms_task *held[MS_PARTS];
static _Atomic uint64_t due_at; /* 0 once somebody sees to them */
static atomic_bool has_worker;

static void release(bool is_awaited)
{
    size_t count = ms_held_count;

    due_at = 0;
    if (!count)
        return;
    if (!is_awaited || !ms_enqueue_attempt(held, count))
        ms_must(ms_legacy_get_underway(held, count)); /* their calls have returned */
    for (size_t i = 0; i < count; i++)
        ms_task_release(held[i]);
    ms_held_count = 0;
}

void ms_held_release_all(bool is_awaited)
{
    pthread_mutex_lock(&lock);
    release(is_awaited);
    pthread_mutex_unlock(&lock);
}

static bool go_together(const struct ms_task *first, const struct ms_task *task)
{
    return first->ops->route->shares_nodes && task->ops->route == first->ops->route &&
           task->comm == first->comm && (task->device == first->device || task->forecast.vacuous);
}

static bool may_hold(const struct ms_task *task)
{
    return task->ops->route && task->device && task->ops->route->may_hold(task);
}

/* Whether the tasks can follow first, which is held or is the first of them. One that does nothing
 * need not part the others. */
static bool may_follow(const struct ms_task *first, struct ms_task *const *tasks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!(may_hold(tasks[i]) || (tasks[i] != first && tasks[i]->forecast.vacuous)) ||
            (tasks[i] != first && !go_together(first, tasks[i])))
            return false;
    return true;
}

bool ms_held_take(struct ms_task *const *tasks, size_t count)
{
    if (!ms_held_count && !may_hold(*tasks))
        return false;

    pthread_mutex_lock(&lock);
    if (ms_held_count && (ms_held_count + count > MS_PARTS || !may_follow(*held, tasks, count)))
        release(false);
    bool takes = ms_held_count ||
                 (count <= MS_PARTS && may_follow(*tasks, tasks, count) && ms_engine_is_clear());
    for (size_t i = 0; i < count && takes; i++) {
        tasks[i]->refs++;
        held[ms_held_count++] = tasks[i];
    }
    if (takes)
        due_at = ms_now_ns() + LONGEST_NS;
    pthread_mutex_unlock(&lock);
    ms_progress_wake(MS_SLEEPING);
    return takes;
}

static void run(struct ms_job *job)
{
    (void)job;
    ms_held_release(false);
    has_worker = false;
}

void ms_held_tick(void)
{
    static struct ms_job job = {.run = run};
    uint64_t due = due_at;

    if (due && ms_now_ns() > due && !atomic_exchange(&has_worker, true))
        ms_worker_submit(&job);
}
