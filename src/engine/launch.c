/* Takes a gate from its plan to its submission and its launches. */
#include "config.h"

#include "engine/launch.h"

#include "engine/submit.h"

static int launch(struct ms_gate **gate, struct ms_script *script)
{
    int err = ms_script_equip(script, *gate);
    if (err)
        return err;

    struct ms_gate *submitted = *gate;
    bool captured = ms_gate_is_captured(submitted);
    bool has_ticket = submitted->ticket;
    *gate = NULL;
    ms_engine_submit(submitted);
    err = ms_script_perform(script);
    if (!err || captured)
        return err;

    if (script->rung)
        ms_error_abort(err); /* peers may have been told of an operation that cannot finish */
    if (has_ticket)
        ms_engine_abandon(submitted);
    else
        __atomic_store_n((uint32_t *)script->ring.doorbell.at, MS_DOORBELL_VOID, __ATOMIC_RELEASE);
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

static enum ms_course plan(struct ms_draft *draft, struct ms_gate *gate,
                           const struct ms_script *script, bool is_awaited, bool *holds)
{
    draft->gate = gate;
    draft->capture = script->place->capture;
    draft->may_attempt = script->may_spin && !script->place->is_apart;
    draft->replaces = script->replaces;
    draft->is_awaited = is_awaited;
    draft->put = draft->offered = draft->received = 0;
    return ms_attempt_plan(draft, holds);
}

int ms_launch_gate(struct ms_gate **gate, struct ms_script *script, bool is_awaited)
{
    struct ms_draft draft;
    bool holds;

    switch (plan(&draft, *gate, script, is_awaited, &holds)) {
    case MS_COURSE_QUIET:
        return record(gate, script->place);
    case MS_COURSE_ATTEMPT:
        ms_script_plan_attempt(script, &draft);
        return launch(gate, script);
    default:
        ms_script_plan(script, *gate, holds);
        return (*gate)->entries->starts || script->launches ? launch(gate, script) : MPI_SUCCESS;
    }
}

bool ms_launch_attempt(struct ms_gate **gate, struct ms_script *script)
{
    struct ms_draft draft;
    bool holds;

    if (plan(&draft, *gate, script, true, &holds) != MS_COURSE_ATTEMPT)
        return false;
    ms_script_plan_attempt(script, &draft);
    return launch(gate, script) == MPI_SUCCESS;
}
