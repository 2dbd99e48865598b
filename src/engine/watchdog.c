/* The watchdog's patrols. */
#include "config.h"

#include "engine/watchdog.h"

#include <stdio.h>

#include "comm/comm.h"
#include "device/cpu.h"
#include "engine/engine.h"
#include "engine/progress.h"
#include "engine/sweep.h"
#include "kernel_route/engine/attempt.h"
#include "transport/ipc.h"
#include "transport/reach.h"
#include "util/log.h"
#include "util/stall.h"

enum {
    TICK_NS = 100000000,
    FIRST_RETRY_NS = 500000,
    REOPEN_NS = 2000000,
    LONGEST_PATROL_NS = 50000000, /* that a call waits for */
    LONGEST_UNMAP_NS = 250000000, /* likewise, for the neighbours */
    RUN_NS_PER_WASTED_NS = 16
};

static _Atomic uint64_t next_patrol; /* never, while one is under way */
static uint64_t retry_ns = TICK_NS;  /* after a sweep that has to be tried again */
static _Atomic uint64_t patrols_begun, patrols_ended;

static void say(const struct ms_task *task, const char *awaited)
{
    ms_warn("stall: %s on communicator %s has waited over %zu s for %s", task->name,
            task->comm->name, ms_settings.stall.value, awaited);
}

static void report_attempt(const struct ms_gate *gate)
{
    char text[200];

    snprintf(text, sizeof text,
             "rank %d; likely it has not made its call, or its stream has not got there",
             ms_attempt_awaited(gate));
    say(gate->entries->task, text);
}

void ms_watchdog_report(const struct ms_task *task)
{
    char text[400] =
        "its stream, which has not reached it: earlier work there is still waiting, or "
        "CUDA runs it behind another stream that waits";

    if (task->state == MS_TASK_DONE)
        return;
    if (task->state == MS_TASK_ACTIVE)
        task->ops->describe(task, text, sizeof text);
    say(task, text);
}

struct report {
    bool stalled;
    bool is_waiting, is_running; /* some stream is, at a gate or towards one */
    struct ms_device *suspect;   /* has had a gate waiting for a while */
};

static void inspect(struct ms_link *link, struct report *report)
{
    struct ms_gate *gate = ms_gate_of(link);

    if (!gate->stall.seen_at) { /* so its stream has got on since the last look */
        gate->stall.seen_at = ms_now_ns();
        report->is_running = true;
        return;
    }
    report->suspect = gate->copier.device;
    *(ms_gate_is_reached(gate) ? &report->is_waiting : &report->is_running) = true;
    if (gate->stall.is_reported || !ms_stall_is_due(gate->stall.seen_at))
        return;
    gate->stall.is_reported = report->stalled = true;
    if (gate->stage == MS_GATE_UNDECIDED)
        report_attempt(gate);
    for (size_t i = 0; i < gate->count && gate->stage != MS_GATE_UNDECIDED; i++)
        ms_watchdog_report(gate->entries[i].task);
}

static bool has_arrived_gate(const struct ms_gate_queue *queue)
{
    const struct ms_stream *stream = ms_gate_of(queue->gates.first)->stream;

    MS_EACH(link, &ms_engine.arrived)
        if (ms_gate_of(link)->stream == stream)
            return true;
    return false;
}

static struct report look_at_gates(void)
{
    struct report report = {0};

    ms_engine_lock();
    MS_EACH(link, &ms_engine.arrived)
        inspect(link, &report);
    MS_EACH(link, &ms_engine.queues)
        if (!has_arrived_gate(MS_CONTAINER(link, struct ms_gate_queue, link)))
            inspect(MS_CONTAINER(link, struct ms_gate_queue, link)->gates.first, &report);
    if (ms_engine.ticketed.first)
        inspect(ms_engine.ticketed.first, &report);
    ms_engine_unlock();

    if (report.stalled && report.suspect->ops != &ms_backend_cpu)
        ms_warn("stall: if the program has launched a kernel for the first time since, CUDA holds "
                "that back until this wait ends; set CUDA_MODULE_LOADING=EAGER");
    if (report.stalled)
        ms_stall_conclude();
    int err = report.suspect ? report.suspect->ops->check(report.suspect) : MPI_SUCCESS;
    if (err)
        ms_error_abort(ms_fail(err, "enqueued operations cannot finish: %s", ms_error_forget()));
    return report;
}

/* Tells the neighbours whether the program may just be late: see p2p/growth.h. A thread that
 * waits while a stream is running may be waiting for that. */
static void look_at_program(void)
{
    struct report streams = look_at_gates();
    enum ms_mark_activity threads = ms_stall_look_at_marks();
    bool waits = streams.is_waiting || ms_engine.waiting_escorts ||
                 (threads == MS_MARKS_WAIT && !streams.is_running);

    if (!ms_self)
        return;
    ms_self->inbox->has_progress_thread = true;
    ms_self->inbox->is_busy = !waits || threads == MS_MARKS_ADVANCE;
}

static void expire_registrations(uint64_t now)
{
    if (!ms_home)
        return;
    ms_engine_lock();
    ms_registration_expire(now);
    ms_engine_unlock();
}

/* A program that makes its graphs anew may leave its GPU idle at no other time. */
static void close_before_capture(void)
{
    ms_watchdog_close_revoked("cudaStreamBeginCapture");
}

struct retry {
    uint64_t next, pause_ns;
};

/* What keeps failing is tried ever more seldom. */
static void retry_if_due(struct retry *retry, bool (*try_again)(void), uint64_t now)
{
    const uint64_t first_pause_ns = 1000000000;

    if (now < retry->next || !try_again())
        return;
    retry->pause_ns = MS_MIN(MS_MAX(2 * retry->pause_ns, first_pause_ns), 64 * first_pause_ns);
    retry->next = now + retry->pause_ns;
}

static void patrol(struct ms_job *job)
{
    static struct retry mappings;
    static struct retry trials;
    static uint64_t last_look;
    uint64_t now = ms_now_ns();

    (void)job;
    ms_device_before_capture = close_before_capture;
    patrols_begun++;
    if (now - last_look >= TICK_NS) {
        last_look = now;
        ms_export_check_pieces();
        look_at_program();
        ms_engine.hooks->tick();
        retry_if_due(&mappings, ms_ipc_retry, now);
        retry_if_due(&trials, ms_reach_retry, now);
        ms_sweep_look_at_staging();
    }
    ms_engine.hooks->patrol();
    ms_export_release_revoked();
    ms_ipc_close_revoked_vmm();
    if (ms_engine.captured) /* a program that only launches graphs makes no more calls */
        ms_reach_explore(false);
    expire_registrations(now);

    retry_ns = ms_sweep() ? TICK_NS : MS_MIN(2 * retry_ns, TICK_NS);
    patrols_ended++;
    next_patrol = ms_now_ns() + retry_ns;
}

/* Neighbours wait for such mappings to be closed. */
static bool is_urged(void)
{
    struct ms_endpoint *self = ms_self;

    return self && self->inbox->has_stale_mappings &&
           atomic_exchange(&self->inbox->has_stale_mappings, false);
}

void ms_watchdog_tick(uint64_t now)
{
    static struct ms_job job = {.run = patrol};

    if (next_patrol == UINT64_MAX) {
        ms_sweep_report_stall();
        return;
    }
    if (is_urged())
        retry_ns = FIRST_RETRY_NS;
    else if (now < next_patrol)
        return;
    next_patrol = UINT64_MAX;
    ms_worker_submit(&job);
}

static void urge(void)
{
    ms_self->inbox->has_stale_mappings = true;
    ms_progress_wake(MS_DOZING | MS_SLEEPING);
}

void ms_watchdog_close_revoked(const char *name)
{
    struct ms_backoff backoff = {0};

    if (!ms_engine_may_catch_up() || !ms_sweep_has_revoked())
        return;

    MS_WAITS_IN(name);
    uint64_t begun = patrols_begun;
    uint64_t until = ms_now_ns() + LONGEST_PATROL_NS;
    urge();
    while (patrols_ended <= begun && ms_now_ns() < until)
        ms_backoff_pause(&backoff);
}

/* A GPU that is never idle would cost the whole wait each time. So it is kept to a small part of
 * the time since the last one that was in vain. */
static uint64_t end_of_wait(uint64_t gave_up_at)
{
    uint64_t now = ms_now_ns();

    return now + MS_MIN((now - gave_up_at) / RUN_NS_PER_WASTED_NS, LONGEST_UNMAP_NS);
}

void ms_watchdog_await_unmapping(const char *name)
{
    static _Atomic uint64_t gave_up_at;
    struct ms_backoff backoff = {0};

    if (!ms_engine_may_catch_up())
        return;
    ms_export_may_have_ended = false;
    if (ms_exports_over_limit().is_mapped)
        ms_engine_tidy(); /* gates that are through or abandoned may hold the last references */
    if (ms_exports_over_limit().ended_at <= gave_up_at)
        return;

    MS_WAITS_IN(name);
    uint64_t until = end_of_wait(gave_up_at);
    urge();
    while (ms_exports_over_limit().ended_at > gave_up_at) {
        uint64_t now = ms_now_ns();
        if (now > until) {
            ms_info("%s: a neighbour is too busy to close its mapping of the buffer", name);
            gave_up_at = now;
        }
        ms_backoff_pause(&backoff);
    }
}

/* The owner has to end its registrations of the older mapping, which takes passes here. */
bool ms_watchdog_open_mapping(struct ms_endpoint *owner, const struct ms_rkey *rkey,
                              struct ms_device *device, struct ms_view *view,
                              struct ms_mapping **mapping)
{
    static _Atomic uint64_t gave_up_at;
    uint64_t until = end_of_wait(gave_up_at);
    int err;

    while ((err = ms_ipc_try_open(owner, rkey, device, view, mapping)) == MPI_ERR_PENDING) {
        struct ms_backoff backoff = {0};
        uint64_t now = ms_now_ns();

        if (now > until) {
            gave_up_at = now;
            break;
        }
        urge();
        while (ms_now_ns() - now < REOPEN_NS) {
            ms_engine_try_pass();
            ms_backoff_pause(&backoff);
        }
    }
    return !err;
}
