/* Decides which captured gates share a node. */
#include "config.h"

#include "engine/capture.h"

#include "comm/stream.h"
#include "kernel_route/engine/attempt.h"

bool ms_capture_may_share_node(const struct ms_gate_spec *spec)
{
    if (!spec->place->capture || spec->place->is_apart || spec->goal != MS_GOAL_UNDERWAY)
        return false;

    const struct ms_task *first = spec->entries->task;
    const struct ms_kernel_route *route = first->ops->route;
    bool may = route && route->shares_nodes;

    for (size_t i = 1; i < spec->count && may; i++)
        may = spec->entries[i].task->ops->route == route &&
              spec->entries[i].task->comm == first->comm;
    return may;
}

static void *last_node(const struct ms_place *place)
{
    return place->device->ops->last_node(place->device, place->queue);
}

static bool is_node_open(const struct ms_gate_spec *spec)
{
    const struct ms_open_node *open = &spec->stream->open_node;

    return open->capture == spec->place->capture && open->node &&
           open->node == last_node(spec->place);
}

bool ms_capture_fits_open_node(const struct ms_gate_spec *spec)
{
    const struct ms_gate *gate = spec->stream->open_node.gate;

    return is_node_open(spec) && gate->entries->task->comm == spec->entries->task->comm &&
           gate->count + spec->count <= MS_PARTS;
}

static bool awaits_without_status(const struct ms_gate_spec *spec, const struct ms_task *task)
{
    for (size_t i = 0; i < spec->count; i++)
        if (spec->entries[i].task == task)
            return spec->entries[i].status == MPI_STATUS_IGNORE;
    return false;
}

bool ms_capture_awaits_open_node(const struct ms_gate_spec *spec)
{
    const struct ms_gate *gate = spec->stream->open_node.gate;
    bool awaits = !spec->entries->starts && is_node_open(spec);

    for (size_t i = 0; awaits && i < gate->count; i++) {
        const struct ms_task *task = gate->entries[i].task;
        awaits = task->estimate.instant || awaits_without_status(spec, task);
    }
    return awaits;
}

void ms_capture_open_node(const struct ms_gate_spec *spec, const struct ms_gate *gate)
{
    spec->stream->open_node =
        (struct ms_open_node){spec->place->capture, last_node(spec->place), gate};
}

void ms_capture_close_node(struct ms_stream *stream)
{
    stream->open_node.node = NULL;
}
