/* The life of a gate: it is served once its stream has reached it, and lets the stream go on. */
#include "config.h"

#include "engine/gate.h"

#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "comm/stream.h"
#include "engine/engine.h"
#include "kernel_route/engine/attempt.h"
#include "util/log.h"
#include "util/memory.h"

enum {
    TASK_BYTES = 1024 /* about: the size depends on its kind */
};

int ms_gate_create(const struct ms_gate_spec *spec, const struct ms_gate *replaced,
                   struct ms_gate **out)
{
    size_t kept = replaced ? replaced->count : 0;
    size_t count = kept + spec->count;
    struct ms_gate *gate = ms_calloc(1, sizeof *gate + count * sizeof *gate->entries);

    if (!gate)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for an enqueued operation");
    gate->goal = spec->goal;
    gate->kind = spec->place->capture ? MS_GATE_IN_GRAPH : MS_GATE_ON_STREAM;
    gate->stream = ms_stream_retain(spec->stream);
    gate->copier.device = spec->place->device;
    gate->count = count;
    for (size_t i = 0; i < count; i++) {
        gate->entries[i] = i < kept ? replaced->entries[i] : spec->entries[i - kept];
        gate->entries[i].part = 0;
        gate->entries[i].task->refs++;
    }
    *out = gate;
    return MPI_SUCCESS;
}

void ms_gate_copy(struct ms_gate *gate, struct ms_copy copy)
{
    ms_must(ms_copier_add(&gate->copier, &copy));
}

unsigned ms_gate_serve_task(struct ms_gate *gate, struct ms_task *task)
{
    enum ms_task_state state = atomic_load_explicit(&task->state, memory_order_relaxed);

    if (state == MS_TASK_DONE)
        return 0;
    if (state == MS_TASK_IDLE || (task->server && task->server != gate))
        return MS_NEED_MATCH;
    task->server = gate;
    return task->ops->serve(task, gate);
}

static unsigned serve_all(struct ms_gate *gate)
{
    unsigned need = 0;

    /* Once the stream has gone on, a graph may have started the others again. */
    for (size_t i = 0; i < gate->count; i++)
        if (gate->wait != MS_WAIT_RELEASED || gate->entries[i].task->server == gate)
            need |= ms_gate_serve_task(gate, gate->entries[i].task);
    return need;
}

static void defer(struct ms_gate *gate, const struct ms_task *task, int code, const char *text)
{
    ms_error_describe("%s: %s", task->name, text ? text : "the operation failed");
    if (task->comm->fatal)
        ms_error_abort(code);
    ms_stream_defer(gate->stream, code);
}

void ms_gate_report(struct ms_gate *gate)
{
    MPI_Status *status = MPI_STATUS_IGNORE;

    for (size_t i = 0; i < gate->count; i++) {
        const struct ms_entry *entry = &gate->entries[i];
        struct ms_task *task = entry->task;

        if (!entry->joins) {
            status = entry->status;
            ms_task_status(task, status);
        }
        if (status != MPI_STATUS_IGNORE && (!entry->joins || task->error.code))
            status->MPI_ERROR = task->error.code;
        if (task->error.code)
            defer(gate, task, task->error.code, task->error.text);
        if (ms_gate_is_captured(
                gate)) /* the next round may be one that the engine does not hear of */
            ms_error_clear(&task->error);
    }
}

/* The words were written before the doorbell, but may come a moment after it. */
static void read_inline_data(struct ms_gate *gate)
{
    for (uint32_t i = 0; i < gate->inline_words; i++) {
        uint64_t *word = &((struct ms_doorbell *)gate->doorbell->at)->inline_data[i];
        uint64_t value;
        while (!(value = __atomic_load_n(word, __ATOMIC_ACQUIRE)))
            ms_relax();
        memcpy(gate->inline_to + i * sizeof(uint32_t), &(uint32_t){(uint32_t)value},
               sizeof(uint32_t));
        if (ms_gate_is_captured(gate))
            __atomic_store_n(word, 0, __ATOMIC_RELAXED);
    }
}

void ms_gate_start_task(struct ms_gate *gate, struct ms_task *task)
{
    ms_trace("%s: the stream has got there", task->name);
    if (ms_task_server_has_released(task)) /* in the last round */
        ms_gate_advance(task->server);
    if (task->state == MS_TASK_ACTIVE)
        defer(gate, task, MPI_ERR_REQUEST,
              "a graph started it again while it was active; "
              "capture its wait too, and do not let launches overlap");
    else
        ms_task_start(task);
}

void ms_gate_wake(const struct ms_gate *gate)
{
    for (size_t i = 0; i < gate->count; i++) {
        struct ms_task *task = gate->entries[i].task;
        if (!gate->entries[i].is_taken && task->is_suspended)
            task->ops->route->wake(task);
    }
}

static bool is_due(const struct ms_entry *entry)
{
    return entry->starts && !entry->is_taken;
}

static void start_tasks(struct ms_gate *gate)
{
    gate->stage = MS_GATE_SERVING;
    ms_gate_wake(gate);
    for (size_t i = 0; i < gate->count; i++)
        if (is_due(&gate->entries[i]))
            ms_gate_start_task(gate, gate->entries[i].task);
}

/* Starts the tasks, once it has what they need. */
static void proceed(struct ms_gate *gate)
{
    if (gate->route && !ms_attempt_decide(gate))
        return;
    for (size_t i = 0; i < gate->count && gate->plan.packs_late; i++)
        if (is_due(&gate->entries[i]))
            ms_must(ms_task_pack(gate->entries[i].task, &gate->copier));
    gate->stage = MS_GATE_PACKING;
    if (ms_copier_is_empty(&gate->copier))
        start_tasks(gate);
}

void ms_gate_arrive(struct ms_gate *gate, bool has_passed)
{
    read_inline_data(gate);
    gate->launches_left = has_passed ? 0 : gate->plan.launches;
    gate->wait = gate->launches_left ? MS_WAIT_FOR_GO : MS_WAIT_NONE;
    gate->stall = (struct ms_gate_stall){0};
    gate->stage = MS_GATE_UNDECIDED;
    for (size_t i = 0; i < gate->count; i++)
        gate->entries[i].is_taken = false;
    proceed(gate);
}

/* Ends one stream memory wait, if the stream uses them. */
static void count_up(struct ms_gate *gate)
{
    uint32_t *go = &gate->copier.slot->mailbox->go;

    __atomic_store_n(go, __atomic_load_n(go, __ATOMIC_RELAXED) + 1, __ATOMIC_RELEASE);
}

/* Call before the stream can get past the gate. */
static void settle(struct ms_gate *gate)
{
    if (gate->goal == MS_GOAL_COMPLETE)
        ms_gate_report(gate);
}

static void post_filled(struct ms_gate *gate, bool leave, bool flush)
{
    ms_copier_post(&gate->copier, leave, flush);
    if (gate->wait == MS_WAIT_FOR_GO)
        count_up(gate);
    gate->wait = leave ? MS_WAIT_FOR_GO : MS_WAIT_IN_LAUNCH;
}

static bool expects_copies(unsigned need)
{
    return need & (MS_NEED_MATCH | MS_NEED_COPIES);
}

/* Whether the tasks need a launch after this batch: to copy, or to wait where no tail does. */
static bool needs_launch(const struct ms_gate *gate, unsigned need)
{
    return expects_copies(need) || (need & MS_NEED_PEER && !gate->plan.has_tail);
}

/* Whether a better moment for a batch will come. */
static bool should_delay(const struct ms_gate *gate, unsigned need)
{
    if (need & MS_NEED_ANSWER)
        return true;
    if (ms_copier_is_empty(&gate->copier))
        return needs_launch(gate, need);
    if (need & MS_NEED_HASTE || gate->is_helping)
        return false;
    return expects_copies(need) && !ms_gate_has_spare_launch(gate);
}

static void dismiss_tasks(struct ms_gate *gate)
{
    for (size_t i = 0; i < gate->count; i++)
        if (gate->entries[i].task->server == gate)
            gate->entries[i].task->server = NULL;
}

/* A legacy start need not see its sends through, so they may want more copies whenever they are
 * served. Its gate thus ends with an empty batch, and serves them no more. */
static void post(struct ms_gate *gate, unsigned need)
{
    bool is_legacy = ms_gate_is_private(gate);
    bool may_leave = !is_legacy || ms_copier_is_empty(&gate->copier);
    bool whole;

    if (should_delay(gate, need) || !ms_copier_fill(&gate->copier, &whole))
        return;

    bool spare = ms_gate_has_spare_launch(gate);
    bool leave = whole && may_leave && (spare || !needs_launch(gate, need));
    bool releases = leave && !spare && !(need & MS_NEED_PEER);
    if (releases)
        settle(gate);
    if (releases && is_legacy)
        dismiss_tasks(gate);
    post_filled(gate, leave, is_legacy);
    if (releases) {
        gate->wait = MS_WAIT_RELEASED;
        if (gate->plan.has_tail)
            count_up(gate);
    }
    gate->launches_left -= leave;
    gate->is_helping = gate->is_helping && !whole;
    ms_engine.worked = true;
}

static void post_early(struct ms_gate *gate)
{
    bool whole;

    if (ms_copier_is_empty(&gate->copier))
        start_tasks(gate);
    else if (ms_copier_fill(&gate->copier, &whole))
        post_filled(gate, false, true);
}

static bool is_serving(const struct ms_gate *gate)
{
    return gate->stage == MS_GATE_SERVING || gate->stage == MS_GATE_COMMITTED;
}

static bool may_commit(const struct ms_gate *gate, unsigned need)
{
    return gate->goal == MS_GOAL_COMPLETE &&
           (!(need & MS_NEED_MATCH) || ms_gate_has_spare_launch(gate));
}

/* True when the gate is through. */
static bool serve(struct ms_gate *gate)
{
    unsigned need = serve_all(gate);
    if (gate->stage == MS_GATE_SERVING && may_commit(gate, need)) {
        gate->stage = MS_GATE_COMMITTED;
        need = serve_all(gate);
    }
    if (gate->launches_left) {
        post(gate, need);
        return false;
    }
    if (need)
        return false;

    if (gate->wait != MS_WAIT_RELEASED) {
        settle(gate);
        gate->wait = MS_WAIT_RELEASED;
        count_up(gate);
    }
    dismiss_tasks(gate);
    return true;
}

bool ms_gate_advance(struct ms_gate *gate)
{
    bool was_busy = gate->copier.busy;

    if (gate->stage == MS_GATE_THROUGH)
        return true;
    if (gate->wait == MS_WAIT_NONE) {
        if (!gate->route) /* an attempt that has gone on has nothing to report */
            settle(gate);
        gate->stage = MS_GATE_THROUGH;
        return true;
    }
    if (!ms_copier_poll(&gate->copier))
        return false;
    ms_engine.worked |= was_busy;

    if (gate->stage == MS_GATE_UNDECIDED)
        proceed(gate);
    if (gate->stage == MS_GATE_PACKING)
        post_early(gate);
    if (is_serving(gate) && serve(gate))
        gate->stage = MS_GATE_THROUGH;
    return gate->stage == MS_GATE_THROUGH;
}

void ms_gate_prefetch(const struct ms_gate *gate)
{
    /* The engine hardly touches what an attempt does, so that stays with the thread that made it.
     */
    for (size_t i = 0; i < gate->count; i++)
        ms_prefetch(gate->entries[i].task, gate->route ? 1 : TASK_BYTES);
    if (gate->route)
        return;
    ms_prefetch(gate->doorbell->at, 1);
    if (gate->copier.slot) {
        ms_prefetch(gate->copier.slot, 1);
        ms_prefetch(&gate->copier.slot->mailbox->go, 1);
    }
}

void ms_gate_destroy(struct ms_gate *gate)
{
    if (gate->route && ms_gate_is_captured(gate))
        gate->entries->task->comm->captured_attempts--;
    if (gate->event)
        ms_device_put_event(gate->copier.device, gate->event);
    ms_registrations_release(&gate->registrations);
    for (size_t i = 0; i < gate->count; i++)
        ms_task_release(gate->entries[i].task);
    ms_copier_destroy(&gate->copier);
    ms_block_release(gate->doorbell);
    ms_stream_release(gate->stream);
    free(gate);
}
