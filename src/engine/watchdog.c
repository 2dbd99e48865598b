/* The watchdog thread. */
#include "config.h"

#include "engine/watchdog.h"

#include "comm/comm.h"
#include "engine/engine.h"
#include "transport/ipc.h"
#include "util/log.h"
#include "util/thread.h"

enum {
    TICK_NS = 100000000,
    EAGER_TICK_NS = 2000000,
    QUIET_TICKS_BEFORE_TRIM = 20
};

static const uint64_t second = 1000000000;

static pthread_t thread;
static atomic_uint running;

bool ms_watchdog_is_stall(uint64_t since)
{
    return since && ms_settings.stall.value &&
           ms_now_ns() - since > ms_settings.stall.value * second;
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
    ms_warn("stall: %s on communicator %s has waited over %zu s for %s", task->name,
            task->comm->name, ms_settings.stall.value, text);
}

void ms_watchdog_conclude(void)
{
    if (ms_settings.stall_abort.value)
        ms_error_abort(ms_fail(MPI_ERR_OTHER, "ending the job, as MPISTREAM_STALL_ABORT asks"));
}

struct findings {
    bool stalled;
    struct ms_device *suspect; /* has had a gate waiting for a while */
};

static void inspect(struct ms_link *link, struct findings *findings)
{
    struct ms_gate *gate = MS_CONTAINER(link, struct ms_gate, link);

    if (!gate->seen_at) {
        gate->seen_at = ms_now_ns();
        return;
    }
    findings->suspect = gate->copier.device;
    if (gate->reported_stall || !ms_watchdog_is_stall(gate->seen_at))
        return;
    gate->reported_stall = findings->stalled = true;
    for (size_t i = 0; i < gate->count; i++)
        ms_watchdog_report(gate->entries[i].task);
}

static bool has_arrived_gate(const struct ms_gate_queue *queue)
{
    const struct ms_stream *stream = MS_CONTAINER(queue->gates.first, struct ms_gate, link)->stream;

    MS_EACH(link, &ms_engine.arrived)
        if (MS_CONTAINER(link, struct ms_gate, link)->stream == stream)
            return true;
    return false;
}

/* True if the engine has been used since the last look. */
static bool look_at_gates(uint64_t *calls)
{
    struct findings findings = {0};

    ms_engine_lock();
    MS_EACH(link, &ms_engine.arrived)
        inspect(link, &findings);
    MS_EACH(link, &ms_engine.queues)
        if (!has_arrived_gate(MS_CONTAINER(link, struct ms_gate_queue, link)))
            inspect(MS_CONTAINER(link, struct ms_gate_queue, link)->gates.first, &findings);
    if (ms_engine.ticketed.first)
        inspect(ms_engine.ticketed.first, &findings);
    bool used = ms_engine.calls != *calls || ms_engine.enqueued;
    *calls = ms_engine.calls;
    ms_engine_unlock();

    if (findings.stalled)
        ms_watchdog_conclude();
    int err = findings.suspect ? findings.suspect->ops->check(findings.suspect) : MPI_SUCCESS;
    if (err)
        ms_error_abort(ms_fail(err, "enqueued operations cannot finish: %s", ms_error_forget()));
    return used;
}

static void trim_pools(void)
{
    for (struct ms_device *device = ms_devices; device; device = device->next) {
        if (device->ops->check(device)) {
            ms_error_forget();
            continue;
        }
        ms_pool_trim(&device->pinned, ms_settings.cache.value);
        ms_pool_trim(&device->arena, ms_settings.cache.value);
    }
}

/* False if something is enqueued, and it has to be tried again. */
static bool sweep(bool trim)
{
    ms_engine.sweeping = true;
    bool may = !ms_engine.enqueued;
    if (may)
        ms_ipc_sweep(false);
    if (may && trim)
        trim_pools();
    ms_engine.sweeping = false;
    return may;
}

static void *run(void *arg)
{
    uint64_t calls = 0;
    uint64_t last_look = 0;
    unsigned quiet = 0;
    bool pressed = false;

    while (running) {
        bool trim = false;

        ms_sleep_on(&running, 1, pressed ? EAGER_TICK_NS : TICK_NS);
        if (ms_now_ns() - last_look >= TICK_NS) {
            last_look = ms_now_ns();
            quiet = look_at_gates(&calls) ? 0 : quiet + 1;
            trim = quiet == QUIET_TICKS_BEFORE_TRIM;
        }
        pressed = (trim || ms_ipc_has_stale()) && !sweep(trim) && ms_self &&
                  ms_self->inbox->map_cache_full;
    }
    return arg;
}

int ms_watchdog_start(void)
{
    running = 1;
    return ms_thread_start("mpistream-watch", run, NULL, &thread);
}

void ms_watchdog_stop(void)
{
    running = 0;
    ms_wake(&running);
    pthread_join(thread, NULL);
}
