/* Chooses the launches that make up a gate, and makes them. */
#include "config.h"

#include "engine/launch_list.h"

#include <limits.h>

#include "engine/engine.h"
#include "engine/submit.h"
#include "transport/endpoint.h"
#include "util/memory.h"
#include "util/settings.h"

enum {
    MOST_LAUNCHES = 128, /* for the rounds of 2 GiB. The last takes any more, with few blocks */
    FAR_AHEAD = 48       /* gates that the host has enqueued, and the device has not got through */
};

static bool may_spin(const struct ms_device *device, bool takes_turns)
{
    return ms_settings.spin.value == MS_AUTO ? device->may_spin && !takes_turns
                                             : ms_settings.spin.value == MS_ON;
}

bool ms_launch_list_may_spin(const struct ms_device *device)
{
    return may_spin(device, !device->side_by_side && ms_endpoint_sharers(device) > 1);
}

void ms_launch_list_begin(struct ms_launch_list *launches, const struct ms_place *place)
{
    *launches =
        (struct ms_launch_list){.place = place, .sharers = ms_endpoint_sharers(place->device)};
    launches->takes_turns = launches->sharers > 1 && !place->device->side_by_side;
    launches->may_spin = may_spin(place->device, launches->takes_turns);
}

/* Spinning blocks leave a third of the GPU to the work that they wait for. */
static unsigned fit_grid(const struct ms_launch_list *launches, unsigned blocks)
{
    unsigned most =
        launches->place->blocks ? launches->place->blocks : launches->place->device->blocks;

    if (launches->attempt) /* two of its blocks take the registers of three */
        most = most * 2 / 3;
    return MS_MAX(MS_MIN(blocks, launches->spin ? most * 2 / 3 / launches->sharers : most), 1);
}

void ms_launch_list_plan_attempt(struct ms_launch_list *launches, struct ms_gate_builder *builder)
{
    launches->attempt = &builder->attempt;
    launches->bytes = ms_gate_builder_weight(builder);
    launches->spin = true;
    launches->launches = 1;
    launches->blocks = fit_grid(launches, ms_attempt_blocks(builder, launches->sharers));
    if (builder->blocks <= MS_RING_CHANNELS && !builder->all_blocks_stay)
        return;

    /* A large collective's blocks have equal shares, so an SM with two of them would keep all
     * waiting. Those that stay however long they wait get at most half of the SMs. */
    const unsigned sms = fit_grid(launches, UINT_MAX) * 3 / 4;
    launches->blocks =
        MS_MIN(launches->blocks, MS_MAX(builder->all_blocks_stay ? sms / 2 : sms, 1));
}

static bool needs_spin(const struct ms_place *place)
{
    const struct ms_backend *ops = place->device->ops;

    return place->capture && ops->needs_spin && ops->needs_spin(place->device, place->queue);
}

void ms_launch_list_plan(struct ms_launch_list *launches, const struct ms_gate *gate, bool holds)
{
    unsigned start_launches = holds;
    unsigned wait_launches = 0;
    bool outlasts = false;

    if (holds)
        launches->ring.count = (uintptr_t)&launches->place->device->zeroed->route.general_gates;
    launches->vacuous = true;
    for (size_t i = 0; i < gate->count; i++) {
        const struct ms_entry *entry = &gate->entries[i];
        const struct ms_estimate *estimate = &entry->task->estimate;
        /* A replay must not overwrite what the engine has yet to read, so in a graph all wait. */
        bool waits =
            gate->goal == MS_GOAL_COMPLETE &&
            (!estimate->instant || ms_gate_is_captured(gate) || entry->status != MPI_STATUS_IGNORE);

        if (entry->starts)
            start_launches = MS_MAX(start_launches, estimate->start_launches);
        if (waits)
            wait_launches = MS_MAX(wait_launches, MS_MAX(estimate->wait_launches, 1));
        launches->blocks += estimate->blocks;
        launches->reduces = launches->reduces || estimate->reduces;
        outlasts = outlasts || (waits && estimate->outlasts);
        launches->bytes += estimate->bytes;
        launches->vacuous = launches->vacuous && estimate->vacuous;
    }
    launches->spin = launches->may_spin
                         ? launches->bytes <= MS_SPIN_UP_TO || ms_gate_is_captured(gate)
                         : needs_spin(launches->place);
    launches->launches = MS_MIN(start_launches + wait_launches, launches->spin ? 1 : MOST_LAUNCHES);
    launches->tail = outlasts && !launches->spin;
    launches->blocks = fit_grid(launches, launches->blocks);

    /* cudaGraphExecUpdate needs the same nodes, whatever the buffers, counts and peers are. */
    if (ms_gate_is_captured(gate) && !launches->spin) {
        launches->tail = gate->goal == MS_GOAL_COMPLETE;
        launches->launches = gate->entries->starts + launches->tail;
    }
}

static int launch_kernel(struct ms_launch_list *launches, const struct ms_launch *launch,
                         unsigned blocks)
{
    const struct ms_place *place = launches->place;
    struct ms_kernel kernel = {.launch = launch,
                               .attempt = launches->attempt,
                               .blocks = blocks,
                               .reduces = launches->reduces && launch->slot.mailbox,
                               .replaces = launches->replaces,
                               .capture = place->capture,
                               .is_start = launches->is_start};
    int err = place->device->ops->launch(place->device, place->queue, &kernel);

    launches->rung = launches->rung || (!err && launch->doorbell.at);
    return err;
}

static int ring_and_wait(struct ms_launch_list *launches, bool ring, bool wait)
{
    const struct ms_place *place = launches->place;
    int err = place->device->ops->signal(
        place->device, place->queue, ring ? (uint32_t *)launches->ring.doorbell.at : NULL,
        wait ? &launches->slot->mailbox->go : NULL, ++launches->go);

    launches->rung = launches->rung || (!err && ring);
    return err;
}

/* Launches all but the last few early moves, which go with the doorbell. */
static int launch_early(struct ms_gate *gate, struct ms_launch_list *launches,
                        const struct ms_copier *early)
{
    const struct ms_copy *only = early->count == 1 ? early->copies : NULL;

    if (only && ms_copy_fits_inline(only)) {
        launches->ring.inline_words = gate->inline_words =
            (uint32_t)(only->bytes / sizeof(uint32_t));
        launches->ring.inline_from = (uintptr_t)only->from.at;
        gate->inline_to = only->to.at;
        return MPI_SUCCESS;
    }
    for (size_t i = 0; i < early->count; i++) {
        if (launches->ring.moves == MS_LAUNCH_MOVES) {
            int err = launch_kernel(launches, &launches->ring, 1);
            if (err)
                return err;
            launches->ring.moves = 0;
        }
        launches->ring.move[launches->ring.moves++] = ms_copy_move(&early->copies[i]);
    }
    return MPI_SUCCESS;
}

/* In a graph or a group, a gate that spins is one launch, however many copies come first. */
static bool must_be_one_launch(const struct ms_gate *gate, const struct ms_launch_list *launches)
{
    return launches->spin && (ms_gate_is_captured(gate) || launches->place->is_grouped);
}

/* The host's copies have to wait for the stream. */
static int pack(struct ms_gate *gate, struct ms_launch_list *launches)
{
    struct ms_copier early = {.is_early = true};
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < gate->count && !err; i++)
        if (gate->entries[i].starts)
            err = ms_task_pack(gate->entries[i].task, &early);
    gate->plan.packs_late =
        early.has_mixed || (early.count > MS_LAUNCH_MOVES && must_be_one_launch(gate, launches));
    if (gate->plan.packs_late)
        launches->launches = MS_MAX(launches->launches, 1);
    else if (!err)
        err = launch_early(gate, launches, &early);
    ms_copier_destroy(&early);
    return err;
}

/* A stream memory operation costs the host less than a kernel, and the GPU more. */
static int only_ring(struct ms_launch_list *launches, bool needs_kernel)
{
    if (!needs_kernel && launches->vacuous) {
        __atomic_store_n((uint32_t *)launches->ring.doorbell.at, MS_DOORBELL_RUNG,
                         __ATOMIC_RELEASE);
        return MPI_SUCCESS;
    }
    return needs_kernel || ms_engine.enqueued - ms_engine.captured > FAR_AHEAD
               ? launch_kernel(launches, &launches->ring, 1)
               : ring_and_wait(launches, true, false);
}

int ms_launch_list_perform(struct ms_launch_list *launches)
{
    bool needs_kernel = launches->ring.moves || launches->ring.inline_words ||
                        launches->ring.doorbell.counter || launches->ring.linger ||
                        launches->ring.count;
    int err = MPI_SUCCESS;

    if (launches->attempt) {
        launches->attempt->slot = ms_slot_view(launches->slot, launches->bytes);
        launches->attempt->doorbell = launches->ring.doorbell;
        launches->attempt->report = launches->ring.inline_data;
        return launch_kernel(launches, &launches->ring, launches->blocks);
    }
    if (!launches->launches)
        return only_ring(launches, needs_kernel);
    if (needs_kernel && !launches->spin)
        err = launch_kernel(launches, &launches->ring, 1);

    for (unsigned i = 0; i < launches->launches && !err; i++) {
        struct ms_launch serve = launches->spin && !i ? launches->ring : (struct ms_launch){0};
        serve.slot = ms_slot_view(launches->slot, launches->bytes);
        if (!launches->spin)
            err = ring_and_wait(launches, !launches->rung, true);
        if (!err)
            err = launch_kernel(launches, &serve, launches->blocks);
    }
    return err || !launches->tail ? err : ring_and_wait(launches, false, true);
}

static int make_doorbell(struct ms_gate *gate, struct ms_launch_list *launches)
{
    struct ms_device *device = launches->place->device;
    size_t bytes = sizeof(struct ms_doorbell) + gate->inline_words * sizeof(uint64_t);
    size_t parts = launches->attempt ? launches->attempt->part_count : 0;

    bytes += launches->attempt ? sizeof(struct ms_report) + parts * sizeof(uint64_t) : 0;
    int err = ms_pool_get(&device->pinned, bytes, &gate->doorbell);
    if (err)
        return err;
    struct ms_doorbell *doorbell = memset(gate->doorbell->at, 0, bytes);
    launches->ring.doorbell.at = (uintptr_t)&doorbell->state;
    launches->ring.inline_data = (uintptr_t)doorbell->inline_data;
    if (!gate->ticket)
        return MPI_SUCCESS;

    launches->ring.doorbell.ticket = gate->ticket;
    launches->ring.doorbell.at = (uintptr_t)device->tickets;
    launches->ring.doorbell.counter = (uintptr_t)&device->zeroed->ticket_counter;
    if (ms_gate_is_captured(gate) && launches->launches && !launches->spin)
        launches->ring.rewind = (uintptr_t)&launches->slot->mailbox->go;
    return MPI_SUCCESS;
}

int ms_launch_list_equip(struct ms_launch_list *launches, struct ms_gate *gate)
{
    const struct ms_place *place = launches->place;

    launches->is_start = gate->goal == MS_GOAL_UNDERWAY;
    gate->plan.packs_late = launches->attempt;
    int err = launches->attempt ? MPI_SUCCESS : pack(gate, launches);
    if (err)
        return err;

    gate->plan.launches = launches->launches;
    gate->plan.may_spin = launches->may_spin;
    gate->plan.has_tail = launches->tail;
    gate->plan.is_vacuous = launches->vacuous;
    if (gate->plan.launches) {
        if ((err = ms_device_get_slot(place->device, launches->blocks, &gate->copier.slot)))
            return err;
        launches->slot = gate->copier.slot;
        launches->go = launches->slot->mailbox->go;
    }

    launches->ring.rewind_to = launches->go;
    if (gate->plan.launches && !launches->spin && launches->takes_turns)
        launches->ring.linger = (uintptr_t)&launches->slot->mailbox->go;

    err = make_doorbell(gate, launches);
    if (err || !ms_gate_is_captured(gate))
        return err;
    return place->device->ops->bind(place->device, place->queue, ms_engine_abandon, gate);
}
