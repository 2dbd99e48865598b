/* Empties the engine of gates, for callers that need them gone. */
#include "config.h"

#include "engine/engine.h"

#include "comm/stream.h"
#include "engine/destroy.h"
#include "util/log.h"

enum {
    CHECK_DEVICES_AFTER_NS = 100000000
};

void ms_engine_tidy(void)
{
    struct ms_backoff backoff = {0};

    ms_engine_lock();
    ms_engine_read_events();
    ms_engine_pass();
    ms_engine_flush_retired();
    ms_engine_unlock();
    while (ms_engine.releasing && !ms_engine_is_releasing)
        ms_backoff_pause(&backoff);
}

bool ms_engine_is_clear(void)
{
    if (!ms_engine.enqueued) /* which also counts gates that have yet to be destroyed */
        return true;

    ms_engine_lock();
    ms_engine_pass();
    bool is_clear = !ms_engine.queues.first && !ms_engine.arrived.first && !ms_engine.tickets.count;
    ms_engine_unlock();
    return is_clear;
}

static bool is_lost(struct ms_link *gate)
{
    return gate && ms_gate_of(gate)->copier.device->ops->check(ms_gate_of(gate)->copier.device);
}

/* Whether some gate will never be through, because its context is gone. */
static bool is_hopeless(void)
{
    MS_EACH(link, &ms_engine.queues)
        if (is_lost(MS_CONTAINER(link, struct ms_gate_queue, link)->gates.first))
            return true;
    return is_lost(ms_engine.arrived.first) || is_lost(ms_engine.ticketed.first);
}

static void forget_lost_gates(void)
{
    ms_warn("enqueued operations were lost: %s", ms_error_forget());
    ms_engine.queues = ms_engine.ticketed = ms_engine.arrived = (struct ms_list){0};
    ms_engine.enqueued = ms_engine.captured;
}

/* A gate of a graph counts only while a launch is at it. */
static bool has_unfinished_gates(void)
{
    return ms_engine.enqueued > ms_engine.captured || ms_engine.arrived.first;
}

static bool has_waited_long(const struct ms_backoff *backoff)
{
    return backoff->since && ms_now_ns() - backoff->since > CHECK_DEVICES_AFTER_NS;
}

void ms_engine_drain(void (*serve_freed)(void))
{
    struct ms_backoff backoff = {0};

    for (bool busy = true; busy;) {
        ms_engine_lock();
        enum ms_activity activity = ms_engine_pass();
        ms_engine_flush_retired();
        /* A freed receive that the MPI has is polled until it is cancelled. */
        bool is_moving = activity == MS_WORKED || (activity == MS_POLLING && !serve_freed);
        busy = is_moving || has_unfinished_gates() || ms_engine_is_sending();
        if (busy && has_waited_long(&backoff) && is_hopeless()) {
            forget_lost_gates();
            busy = false;
        }
        ms_engine_unlock();
        if (serve_freed)
            serve_freed();
        ms_engine_pause(activity, &backoff);
    }
}

static void destroy_captured(void *value)
{
    struct ms_gate *gate = value;

    if (ms_gate_is_captured(gate) && !ms_gate_is_reached(gate))
        ms_gate_destroy(gate);
}

void ms_engine_close(void)
{
    ms_engine_lock();
    ms_engine_flush_retired();
    ms_engine.has_destroyed_captured = ms_engine.captured;
    ms_engine.abandoned = NULL;
    ms_map_clear(&ms_engine.tickets, destroy_captured);
    ms_engine.enqueued = ms_engine.captured = 0;
    ms_engine_unlock();
}
