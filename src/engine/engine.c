/* The engine's pass: doorbells, messages, watched tasks, gates. */
#include "config.h"

#include "engine/engine.h"

#include "engine/deferred.h"
#include "engine/destroy.h"
#include "engine/user_op.h"
#include "transport/reach.h"
#include "util/runtime.h"

enum {
    POLLS_PER_POKE = 4,
    TRIALS_TIMEOUT_NS = 1000000000 /* a worker that takes so long is stuck behind a stream */
};

struct ms_engine ms_engine = {.lock.rank = MS_LOCK_ENGINE};

void ms_engine_watch(struct ms_task *task)
{
    if (!task->watched)
        ms_list_append(&ms_engine.watched, &task->watch_link);
    task->watched = true;
}

void ms_engine_unwatch(struct ms_task *task)
{
    if (task->watched)
        ms_list_remove(&ms_engine.watched, &task->watch_link);
    task->watched = false;
}

static void advance(struct ms_gate *gate)
{
    if (!ms_gate_advance(gate))
        return;
    ms_list_remove(&ms_engine.arrived, &gate->link);
    gate->stage = MS_GATE_UNREACHED;
    ms_engine.worked = true;
    if (!ms_gate_is_captured(gate) || gate->is_abandoned)
        ms_engine_retire(gate);
}

/* A poll may watch or unwatch other tasks, so the list is rotated instead of walked. */
static bool poll_watched(void)
{
    struct ms_link end;
    bool moving = false;

    if (!ms_engine.watched.first)
        return false;
    ms_list_append(&ms_engine.watched, &end);
    while (ms_engine.watched.first != &end) {
        struct ms_task *task = MS_CONTAINER(ms_engine.watched.first, struct ms_task, watch_link);
        ms_list_remove(&ms_engine.watched, &task->watch_link);
        ms_list_append(&ms_engine.watched, &task->watch_link);
        moving |= task->ops->poll(task);
    }
    ms_list_remove(&ms_engine.watched, &end);
    return moving;
}

enum ms_activity ms_engine_pass(void)
{
    ms_engine.worked = false;
    ms_engine_read_doorbells();
    for (size_t i = 0; i < MS_TRANSPORTS; i++)
        if (ms_transports[i]->poll(ms_engine.hooks->deliver))
            ms_engine.worked = true;
    ms_engine.hooks->poll();
    MS_EACH(link, &ms_engine.arrived)
        advance(ms_gate_of(link));

    bool moving = poll_watched();
    ms_deferred_launches_tick();
    ms_user_op_tick();
    ms_engine_tend_retired();
    if (ms_engine.worked)
        return MS_WORKED;
    return moving || ms_engine.calling_mpi.first ? MS_POLLING : MS_IDLE;
}

enum ms_activity ms_engine_try_pass(void)
{
    if (!ms_engine_try_lock())
        return MS_IDLE;

    enum ms_activity activity = ms_engine_pass();
    ms_engine_unlock();
    return activity;
}

void ms_engine_look_around(void)
{
    ms_endpoint_announce();
    ms_reach_explore(!ms_engine.enqueued);
}

void ms_engine_await_trials(void)
{
    struct ms_backoff backoff = {0};
    uint64_t until = ms_now_ns() + TRIALS_TIMEOUT_NS;

    ms_endpoint_announce();
    while (ms_reach_explore(!ms_engine.enqueued) && ms_now_ns() < until)
        ms_backoff_pause(&backoff);
}

void ms_engine_pause(enum ms_activity activity, struct ms_backoff *backoff)
{
    if (activity != MS_IDLE)
        backoff->since = 0;
    if (activity == MS_WORKED)
        return;
    if (backoff->since && (ms_crowded || backoff->polls % POLLS_PER_POKE == POLLS_PER_POKE - 1))
        ms_runtime_poke();
    if (ms_runtime_windows > 0)
        ms_backoff_yield(backoff);
    else
        ms_backoff_pause(backoff);
}

bool ms_engine_is_sending(void)
{
    for (size_t i = 0; i < MS_TRANSPORTS; i++)
        if (ms_transports[i]->is_sending())
            return true;
    return ms_engine.pending_sends;
}
