/* Serves tasks from the calling thread. */
#include "config.h"

#include "engine/legacy.h"

#include <sched.h>

#include "engine/deferred.h"
#include "engine/progress.h"
#include "engine/user_op.h"
#include "engine/watchdog.h"
#include "kernel_route/engine/attempt.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/runtime.h"
#include "util/stall.h"

enum {
    GATHER_NS = 6000 /* less than the launch that it may save */
};

static void keep_passing(void)
{
    ms_engine_try_pass();
}

/* The caller has nothing better to do than the offloaded work of the tasks that it waits for. */
static struct ms_job *take_own_job(const struct ms_gate *gate)
{
    if (gate->goal != MS_GOAL_COMPLETE)
        return NULL;
    MS_EACH(link, &ms_engine.offloaded) {
        struct ms_task *task = MS_CONTAINER(link, struct ms_task, job.link);
        if ((task->parent ? task->parent : task)->server == gate) {
            ms_list_remove(&ms_engine.offloaded, link);
            return &task->job;
        }
    }
    return ms_user_op_take();
}

/* Whether the queued copies should wait for those of messages that are likely about to come. */
static bool gathers(unsigned need, uint64_t *since)
{
    if (!(need & MS_NEED_MATCH) || need & MS_NEED_HASTE)
        return false;
    *since = *since ? *since : ms_now_ns();
    return ms_now_ns() - *since < GATHER_NS;
}

/* Called with the engine's lock, which it drops. */
static int serve_locked(struct ms_task *const *tasks, size_t count, enum ms_goal goal,
                        enum ms_activity *activity)
{
    struct ms_gate gate = {.kind = MS_GATE_IN_CALL,
                           .goal = goal,
                           .stage = goal == MS_GOAL_COMPLETE ? MS_GATE_COMMITTED : MS_GATE_SERVING};
    struct ms_backoff backoff = {0};
    uint64_t gathers_since = 0;
    int err = MPI_SUCCESS;

    ms_engine.calls++;
    for (;;) {
        unsigned need = 0;

        ms_engine.worked = false;
        for (size_t i = 0; i < count; i++)
            need |= ms_gate_serve_task(&gate, tasks[i]);
        bool copies = !ms_copier_is_empty(&gate.copier);
        struct ms_job *job = take_own_job(&gate);
        if (copies || job || ms_engine.worked)
            *activity = MS_WORKED;
        if (!copies && !job && !(need & MS_NEED_ANSWER) && (goal == MS_GOAL_COMPLETE || !need))
            break;

        ms_engine_unlock();
        if (job)
            job->run(job);
        else if (need & MS_NEED_ANSWER || !copies || gathers(need, &gathers_since))
            ms_backoff_pause(&backoff);
        else
            err = ms_copier_run(&gate.copier, keep_passing);
        /* Peers wait for these copies, and the tasks cannot take them back. */
        ms_must(err);
        if (copies && !(need & MS_NEED_ANSWER)) /* a start must not nap between its rounds */
            backoff = (struct ms_backoff){0};
        ms_engine_lock();
        ms_engine_pass();
    }

    for (size_t i = 0; i < count; i++)
        if (tasks[i]->server == &gate)
            tasks[i]->server = NULL;
    ms_engine_unlock();
    ms_copier_destroy(&gate.copier);
    return err;
}

static int start(struct ms_task *const *tasks, size_t count, bool nonblocking)
{
    struct ms_copier early = {0};
    enum ms_activity activity;
    bool has_launches = false;
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < count && !err; i++) {
        err = ms_task_pack(tasks[i], &early);
        has_launches = has_launches || tasks[i]->estimate.start_launches;
    }
    if ((err = ms_copier_flush(&early, err)))
        return err;

    ms_progress_wake(MS_SLEEPING);
    ms_engine_lock();
    ms_engine_read_events(); /* what the stream has got past comes first */
    for (size_t i = 0; i < count; i++) {
        ms_trace("%s: started", tasks[i]->name);
        ms_task_start(tasks[i]);
    }
    /* A blocking call keeps the offloaded work of its start, such as packing, from the workers. */
    if (!nonblocking && ms_engine.offloaded.first)
        return serve_locked(tasks, count, MS_GOAL_COMPLETE, &activity);
    return serve_locked(tasks, nonblocking && has_launches ? count : 0, MS_GOAL_UNDERWAY,
                        &activity);
}

int ms_legacy_get_underway(struct ms_task *const *tasks, size_t count)
{
    return start(tasks, count, true);
}

int ms_legacy_start(struct ms_task *const *tasks, size_t count, bool nonblocking)
{
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < count && !err; i++)
        err = ms_task_prepare(tasks[i], NULL);
    if (!err && !ms_deferred_starts_add(tasks, count))
        err = start(tasks, count, nonblocking);
    else if (!err && !nonblocking)
        ms_deferred_starts_flush(true);
    for (size_t i = 0; i < count && err; i++)
        ms_task_fail_to_start(tasks[i]);
    return err;
}

static void wake_suspended(struct ms_task *const *tasks, size_t count)
{
    bool has_read = false;

    for (size_t i = 0; i < count; i++) {
        if (!tasks[i]->is_suspended || tasks[i]->state != MS_TASK_IDLE)
            continue;
        if (!has_read)
            ms_engine_read_events();
        has_read = true;
        tasks[i]->ops->route->wake(tasks[i]);
    }
}

int ms_legacy_serve_only(struct ms_task *const *tasks, size_t count, enum ms_activity *activity)
{
    ms_engine_lock();
    wake_suspended(tasks, count);
    *activity = ms_engine_pass();
    return serve_locked(tasks, count, MS_GOAL_COMPLETE, activity);
}

int ms_legacy_serve(struct ms_task *const *tasks, size_t count, enum ms_activity *activity)
{
    ms_deferred_starts_flush(false);
    int err = ms_legacy_serve_only(tasks, count, activity);
    ms_engine.hooks->serve_freed();
    return err;
}

void ms_legacy_pause(struct ms_task *const *tasks, size_t count, enum ms_activity activity,
                     struct ms_legacy_backoff *waiting)
{
    ms_engine_pause(activity, &waiting->backoff);
    if (waiting->reported || !count || !ms_stall_is_due(waiting->backoff.since))
        return;

    waiting->reported = true;
    ms_engine_lock();
    for (size_t i = 0; i < count; i++)
        ms_watchdog_report(tasks[i]);
    ms_engine_unlock();
    ms_stall_is_reported();
    ms_stall_conclude();
}

int ms_legacy_wait(struct ms_task *const *tasks, size_t count)
{
    struct ms_legacy_backoff waiting = {0};
    enum ms_activity activity = MS_WORKED;

    for (;;) {
        while (count && ms_task_is_done(*tasks))
            tasks++, count--;
        if (!count)
            return MPI_SUCCESS;
        ms_legacy_pause(tasks, count, activity, &waiting);

        int err = ms_legacy_serve(tasks, count, &activity);
        if (err)
            return err;
    }
}

void ms_legacy_cancel(struct ms_task *task)
{
    ms_deferred_starts_flush(false);
    task->is_cancelling = true;
    ms_engine_lock();
    ms_engine_read_events();
    if (task->is_suspended)
        task->ops->route->wake(task);
    ms_engine_pass();
    if (task->state == MS_TASK_ACTIVE)
        task->ops->cancel(task);
    else if (task->state == MS_TASK_IDLE)
        task->cancel_at_start = true;
    ms_engine_unlock();
}

void ms_legacy_give_way(void)
{
    ms_runtime_poke();
    if (ms_crowded)
        sched_yield();
}
