/* Takes a gate from its plan to its submission and its launches. */
#include "config.h"

#include "engine/launch.h"

#include "engine/submit.h"

static int launch(struct ms_gate **gate, struct ms_launch_list *launches)
{
    int err = ms_launch_list_equip(launches, *gate);
    if (err)
        return err;

    struct ms_gate *submitted = *gate;
    bool captured = ms_gate_is_captured(submitted);
    bool has_ticket = submitted->ticket;
    *gate = NULL;
    ms_engine_submit(submitted);
    err = ms_launch_list_perform(launches);
    if (!err || captured)
        return err;

    if (launches->rung)
        ms_error_abort(err); /* peers may have been told of an operation that cannot finish */
    if (has_ticket)
        ms_engine_abandon(submitted);
    else
        __atomic_store_n((uint32_t *)launches->ring.doorbell.at, MS_DOORBELL_VOID,
                         __ATOMIC_RELEASE);
    return err;
}

static int record(struct ms_gate **gate, const struct ms_place *place)
{
    int err = ms_device_get_event(place->device, &(*gate)->event);

    err = err ? err : place->device->ops->record(place->device, place->queue, (*gate)->event);
    if (err)
        return err;
    ms_engine_submit(*gate);
    *gate = NULL;
    return MPI_SUCCESS;
}

static enum ms_gate_path plan(struct ms_gate_builder *builder, struct ms_gate *gate,
                              const struct ms_launch_list *launches, bool is_awaited, bool *holds)
{
    builder->gate = gate;
    builder->capture = launches->place->capture;
    builder->may_attempt = launches->may_spin && !launches->place->is_apart;
    builder->replaces = launches->replaces;
    builder->is_awaited = is_awaited;
    builder->put = builder->offered = builder->received = builder->blocks = 0;
    builder->all_blocks_stay = false;
    return ms_attempt_plan(builder, holds);
}

int ms_launch_gate(struct ms_gate **gate, struct ms_launch_list *launches, bool is_awaited)
{
    struct ms_gate_builder builder;
    bool holds;

    switch (plan(&builder, *gate, launches, is_awaited, &holds)) {
    case MS_GATE_PATH_QUIET:
        return record(gate, launches->place);
    case MS_GATE_PATH_ATTEMPT:
        ms_launch_list_plan_attempt(launches, &builder);
        return launch(gate, launches);
    default:
        ms_launch_list_plan(launches, *gate, holds);
        return (*gate)->entries->starts || launches->launches ? launch(gate, launches)
                                                              : MPI_SUCCESS;
    }
}

bool ms_launch_attempt(struct ms_gate **gate, struct ms_launch_list *launches)
{
    struct ms_gate_builder builder;
    bool holds;

    if (plan(&builder, *gate, launches, true, &holds) != MS_GATE_PATH_ATTEMPT)
        return false;
    ms_launch_list_plan_attempt(launches, &builder);
    return launch(gate, launches) == MPI_SUCCESS;
}
