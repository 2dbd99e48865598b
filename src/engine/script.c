/* Chooses the launches that make up a gate, and makes them. */
#include "config.h"

#include "engine/script.h"

#include "engine/engine.h"
#include "engine/submit.h"
#include "transport/endpoint.h"
#include "util/memory.h"
#include "util/settings.h"

enum {
    MOST_LAUNCHES = 16,
    FAR_AHEAD = 48 /* gates that the host has enqueued, and the device has not got through */
};

static bool may_spin(const struct ms_device *device, bool takes_turns)
{
    return ms_settings.spin.value == MS_AUTO ? device->may_spin && !takes_turns
                                             : ms_settings.spin.value == MS_ON;
}

bool ms_script_may_spin(const struct ms_device *device)
{
    return may_spin(device, !device->side_by_side && ms_endpoint_sharers(device) > 1);
}

void ms_script_begin(struct ms_script *script, const struct ms_place *place)
{
    *script = (struct ms_script){.place = place, .sharers = ms_endpoint_sharers(place->device)};
    script->takes_turns = script->sharers > 1 && !place->device->side_by_side;
    script->may_spin = may_spin(place->device, script->takes_turns);
}

/* Spinning blocks leave a third of the GPU to the work that they wait for. */
static unsigned fit_grid(const struct ms_script *script, unsigned blocks)
{
    unsigned most = script->place->blocks ? script->place->blocks : script->place->device->blocks;

    if (script->attempt) /* two of its blocks take the registers of three */
        most = most * 2 / 3;
    return MS_MAX(MS_MIN(blocks, script->spin ? most * 2 / 3 / script->sharers : most), 1);
}

void ms_script_plan_attempt(struct ms_script *script, struct ms_draft *draft)
{
    script->attempt = &draft->attempt;
    script->bytes = ms_draft_weight(draft);
    script->spin = true;
    script->launches = 1;
    script->blocks = fit_grid(script, ms_attempt_blocks(draft));
}

static bool needs_spin(const struct ms_place *place)
{
    const struct ms_backend *ops = place->device->ops;

    return place->capture && ops->needs_spin && ops->needs_spin(place->device, place->queue);
}

void ms_script_plan(struct ms_script *script, const struct ms_gate *gate, bool holds)
{
    unsigned start_launches = holds;
    unsigned wait_launches = 0;
    bool outlasts = false;

    script->vacuous = true;
    for (size_t i = 0; i < gate->count; i++) {
        const struct ms_entry *entry = &gate->entries[i];
        const struct ms_forecast *forecast = &entry->task->forecast;
        /* A replay must not overwrite what the engine has yet to read, so in a graph all wait. */
        bool waits =
            gate->goal == MS_GOAL_COMPLETE &&
            (!forecast->instant || ms_gate_is_captured(gate) || entry->status != MPI_STATUS_IGNORE);

        if (entry->starts)
            start_launches = MS_MAX(start_launches, forecast->start_launches);
        if (waits)
            wait_launches = MS_MAX(wait_launches, MS_MAX(forecast->wait_launches, 1));
        script->blocks += forecast->blocks;
        script->reduces = script->reduces || forecast->reduces;
        outlasts = outlasts || (waits && forecast->outlasts);
        script->bytes += forecast->bytes;
        script->vacuous = script->vacuous && forecast->vacuous;
    }
    script->spin = script->may_spin ? script->bytes <= MS_SPIN_UP_TO || ms_gate_is_captured(gate)
                                    : needs_spin(script->place);
    script->launches = MS_MIN(start_launches + wait_launches, script->spin ? 1 : MOST_LAUNCHES);
    script->tail = outlasts && !script->spin;
    script->blocks = fit_grid(script, script->blocks);

    /* cudaGraphExecUpdate needs the same nodes, whatever the buffers, counts and peers are. */
    if (ms_gate_is_captured(gate) && !script->spin) {
        script->tail = gate->goal == MS_GOAL_COMPLETE;
        script->launches = gate->entries->starts + script->tail;
    }
}

static int launch_kernel(struct ms_script *script, const struct ms_launch *launch, unsigned blocks)
{
    const struct ms_place *place = script->place;
    struct ms_kernel kernel = {launch, script->attempt, blocks,
                               script->reduces && launch->slot.mailbox, script->replaces};
    int err = place->device->ops->launch(place->device, place->queue, &kernel);

    script->rung = script->rung || (!err && launch->doorbell.at);
    return err;
}

static int ring_and_wait(struct ms_script *script, bool ring, bool wait)
{
    const struct ms_place *place = script->place;
    int err = place->device->ops->signal(place->device, place->queue,
                                         ring ? (uint32_t *)script->ring.doorbell.at : NULL,
                                         wait ? &script->slot->mailbox->go : NULL, ++script->go);

    script->rung = script->rung || (!err && ring);
    return err;
}

/* Launches all but the last few early moves, which go with the doorbell. */
static int launch_early(struct ms_gate *gate, struct ms_script *script,
                        const struct ms_copier *early)
{
    const struct ms_copy *only = early->count == 1 ? early->copies : NULL;

    if (only && ms_copy_fits_inline(only)) {
        script->ring.inline_words = gate->inline_words = (uint32_t)(only->bytes / sizeof(uint32_t));
        script->ring.inline_from = (uintptr_t)only->from.at;
        gate->inline_to = only->to.at;
        return MPI_SUCCESS;
    }
    for (size_t i = 0; i < early->count; i++) {
        if (script->ring.moves == MS_LAUNCH_MOVES) {
            int err = launch_kernel(script, &script->ring, 1);
            if (err)
                return err;
            script->ring.moves = 0;
        }
        script->ring.move[script->ring.moves++] = ms_copy_move(&early->copies[i]);
    }
    return MPI_SUCCESS;
}

/* A graph has one node for a gate that spins, however many copies come first. And the host's
 * copies have to wait for the stream. */
static int pack(struct ms_gate *gate, struct ms_script *script)
{
    struct ms_copier early = {.is_early = true};
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < gate->count && !err; i++)
        if (gate->entries[i].starts)
            err = ms_task_pack(gate->entries[i].task, &early);
    gate->plan.packs_late = early.has_mixed || (ms_gate_is_captured(gate) && script->spin &&
                                                early.count > MS_LAUNCH_MOVES);
    if (gate->plan.packs_late)
        script->launches = MS_MAX(script->launches, 1);
    else if (!err)
        err = launch_early(gate, script, &early);
    ms_copier_destroy(&early);
    return err;
}

/* A stream memory operation costs the host less than a kernel, and the GPU more. */
static int only_ring(struct ms_script *script, bool needs_kernel)
{
    if (!needs_kernel && script->vacuous) {
        __atomic_store_n((uint32_t *)script->ring.doorbell.at, MS_DOORBELL_RUNG, __ATOMIC_RELEASE);
        return MPI_SUCCESS;
    }
    return needs_kernel || ms_engine.enqueued - ms_engine.captured > FAR_AHEAD
               ? launch_kernel(script, &script->ring, 1)
               : ring_and_wait(script, true, false);
}

int ms_script_perform(struct ms_script *script)
{
    bool needs_kernel = script->ring.moves || script->ring.inline_words ||
                        script->ring.doorbell.counter || script->ring.linger;
    int err = MPI_SUCCESS;

    if (script->attempt) {
        script->attempt->slot = ms_slot_view(script->slot, script->bytes);
        script->attempt->doorbell = script->ring.doorbell;
        script->attempt->report = script->ring.inline_data;
        return launch_kernel(script, &script->ring, script->blocks);
    }
    if (!script->launches)
        return only_ring(script, needs_kernel);
    if (needs_kernel && !script->spin)
        err = launch_kernel(script, &script->ring, 1);

    for (unsigned i = 0; i < script->launches && !err; i++) {
        struct ms_launch serve = script->spin && !i ? script->ring : (struct ms_launch){0};
        serve.slot = ms_slot_view(script->slot, script->bytes);
        if (!script->spin)
            err = ring_and_wait(script, !script->rung, true);
        if (!err)
            err = launch_kernel(script, &serve, script->blocks);
    }
    return err || !script->tail ? err : ring_and_wait(script, false, true);
}

static int make_doorbell(struct ms_gate *gate, struct ms_script *script)
{
    struct ms_device *device = script->place->device;
    size_t bytes = sizeof(struct ms_doorbell) + gate->inline_words * sizeof(uint64_t);
    size_t parts = script->attempt ? script->attempt->part_count : 0;

    bytes += script->attempt ? sizeof(struct ms_report) + parts * sizeof(uint64_t) : 0;
    int err = ms_pool_get(&device->pinned, bytes, &gate->doorbell);
    if (err)
        return err;
    struct ms_doorbell *doorbell = memset(gate->doorbell->at, 0, bytes);
    script->ring.doorbell.at = (uintptr_t)&doorbell->state;
    script->ring.inline_data = (uintptr_t)doorbell->inline_data;
    if (!gate->ticket)
        return MPI_SUCCESS;

    script->ring.doorbell.ticket = gate->ticket;
    script->ring.doorbell.at = (uintptr_t)device->tickets;
    script->ring.doorbell.counter = (uintptr_t)&device->zeroed->ticket_counter;
    if (ms_gate_is_captured(gate) && script->launches && !script->spin)
        script->ring.rewind = (uintptr_t)&script->slot->mailbox->go;
    return MPI_SUCCESS;
}

int ms_script_equip(struct ms_script *script, struct ms_gate *gate)
{
    const struct ms_place *place = script->place;

    gate->plan.packs_late = script->attempt;
    int err = script->attempt ? MPI_SUCCESS : pack(gate, script);
    if (err)
        return err;

    gate->plan.launches = script->launches;
    gate->plan.may_spin = script->may_spin;
    gate->plan.has_tail = script->tail;
    gate->plan.is_vacuous = script->vacuous;
    if (gate->plan.launches) {
        if ((err = ms_device_get_slot(place->device, script->blocks, &gate->copier.slot)))
            return err;
        script->slot = gate->copier.slot;
        script->go = script->slot->mailbox->go;
    }

    script->ring.rewind_to = script->go;
    if (gate->plan.launches && !script->spin && script->takes_turns)
        script->ring.linger = (uintptr_t)&script->slot->mailbox->go;

    err = make_doorbell(gate, script);
    if (err || !ms_gate_is_captured(gate))
        return err;
    return place->device->ops->bind(place->device, place->queue, ms_engine_abandon, gate);
}
