/* Plans attempts, and reads their reports. */
#include "config.h"

#include "kernel_route/engine/attempt.h"

#include "util/settings.h"

enum {
    HELP_FROM = 96 << 10 /* bytes that are worth the trips to other blocks */
};

static const struct ms_kernel_route *route_of_all(const struct ms_gate *gate)
{
    const struct ms_task *first = gate->entries->task;

    for (size_t i = 1; i < gate->count; i++)
        if (gate->entries[i].task->ops->route != first->ops->route ||
            gate->entries[i].task->comm != first->comm)
            return NULL;
    return gate->count <= MS_PARTS ? first->ops->route : NULL;
}

static bool forgo(struct ms_gate_builder *builder)
{
    struct ms_gate *gate = builder->gate;
    bool holds = false;

    ms_registrations_release(&gate->registrations);
    gate->epoch = (struct ms_gate_epoch){0};
    for (size_t i = 0; i < gate->count; i++) {
        const struct ms_entry *entry = &gate->entries[i];
        if (entry->starts) {
            ms_task_set_attempted(entry->task, false);
            entry->task->is_suspended = false;
        }
        if (entry->task->ops->route && entry->task->ops->route->forgo(builder, entry))
            holds = true;
    }
    return holds;
}

/* A batch may have to hold two moves for each put. */
static unsigned choose_help(const struct ms_gate_builder *builder)
{
    const struct ms_attempt *attempt = &builder->attempt;
    bool fits = 2 * sizeof(struct ms_move) * attempt->puts <= sizeof((struct ms_batch *)0)->move;

    return (builder->put >= HELP_FROM && fits ? MS_HELPED_SENDS : 0) |
           (builder->received >= HELP_FROM ? MS_HELPED_RECEIVES : 0);
}

enum ms_gate_path ms_attempt_plan(struct ms_gate_builder *builder, bool *holds)
{
    struct ms_gate *gate = builder->gate;
    const struct ms_kernel_route *route = builder->may_attempt ? route_of_all(gate) : NULL;
    enum ms_gate_path path = route ? route->plan(builder) : MS_GATE_PATH_GENERAL;
    bool tells = ms_gate_is_captured(gate) && ms_settings.summary.value;

    *holds = path == MS_GATE_PATH_GENERAL && forgo(builder);
    if (path == MS_GATE_PATH_GENERAL)
        return path;

    gate->route = route;
    if (ms_gate_is_captured(gate))
        gate->entries->task->comm->captured_attempts++;
    for (size_t i = 0; i < gate->count; i++) {
        struct ms_task *task = gate->entries[i].task;
        tells = tells || gate->entries[i].status != MPI_STATUS_IGNORE;
        if (!gate->entries[i].starts)
            continue;
        ms_task_set_attempted(task, true);
        if (ms_gate_is_captured(gate)) /* the engine does not hear of a graph's successes */
            atomic_store_explicit(&task->state, MS_TASK_DONE, memory_order_relaxed);
    }
    builder->attempt.flags |=
        (tells ? MS_TELLS : 0) | (ms_gate_is_private(gate) ? MS_FENCES : 0) | choose_help(builder);
    return path;
}

/* A small grid lingers, so those of all processes have to leave some SMs free. */
unsigned ms_attempt_blocks(const struct ms_gate_builder *builder, unsigned sharers)
{
    size_t weight = ms_gate_builder_weight(builder);

    if (builder->blocks > MS_SMALL_GRID)
        return builder->blocks;
    if (builder->blocks)
        return MS_MIN(builder->blocks,
                      builder->gate->copier.device->blocks / 4 / MS_MAX(sharers, 1));
    return weight < HELP_FROM ? 1 : ms_copier_blocks(builder->gate->copier.device, weight, false);
}

static struct ms_report *report_of(const struct ms_gate *gate)
{
    return (struct ms_report *)((struct ms_doorbell *)gate->doorbell->at)->inline_data;
}

bool ms_attempt_decide(struct ms_gate *gate)
{
    if (gate->wait == MS_WAIT_NONE) {
        gate->route->conclude(gate, MS_SUCCEEDED,
                              ms_gate_is_private(gate) ? report_of(gate) : NULL);
        return true;
    }

    /* ms_conclude() has written the rest before this. */
    struct ms_report *report = report_of(gate);
    enum ms_attempt_result result =
        (enum ms_attempt_result)__atomic_load_n(&report->result, __ATOMIC_ACQUIRE);
    if (result == MS_UNDECIDED)
        return false;

    __atomic_store_n(&report->result, MS_UNDECIDED, __ATOMIC_RELAXED);
    gate->route->conclude(gate, result, report);
    ms_registrations_ask(&gate->registrations);
    return true;
}

int ms_attempt_awaited(const struct ms_gate *gate)
{
    uint64_t peers = __atomic_load_n(&report_of(gate)->awaited, __ATOMIC_RELAXED);

    return gate->entries->task->comm->group->local[peers ? __builtin_ctzll(peers) : 0];
}
