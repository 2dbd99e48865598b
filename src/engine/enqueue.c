/* Turns an enqueue call into a gate on its stream. */
#include "config.h"

#include "engine/enqueue.h"

#include "comm/comm.h"
#include "engine/capture.h"
#include "engine/deferred.h"
#include "engine/destroy.h"
#include "engine/engine.h"
#include "engine/escort.h"
#include "engine/launch.h"
#include "engine/native.h"
#include "engine/progress.h"
#include "engine/stream_group.h"
#include "engine/submit.h"

/* A stream that is not one queue to all threads, and a graph, ring with tickets: the device orders
 * those. Other streams use a plain store, which costs less than a kernel. */
static bool needs_ticket(const struct ms_place *place)
{
    return place->capture || place->is_apart;
}

static int put_gate(const struct ms_gate_spec *spec, struct ms_launch_list *launches,
                    const struct ms_gate *replaced, bool is_awaited, const struct ms_gate **made)
{
    struct ms_gate *gate;

    int err = ms_gate_create(spec, replaced, &gate);
    if (err)
        return err;
    *made = gate;
    if (needs_ticket(spec->place))
        err = ms_engine_give_ticket(gate);
    if (!err)
        err = ms_launch_gate(&gate, launches, is_awaited);
    if (gate)
        ms_gate_destroy(gate);
    return err;
}

/* Makes the open node again, with no more entries, now that its wait is known to follow. */
static int remake_open_node(struct ms_stream *stream, const struct ms_place *place)
{
    const struct ms_gate_spec spec = {stream, place, .goal = MS_GOAL_UNDERWAY};
    const struct ms_gate *made;
    struct ms_launch_list launches;

    ms_launch_list_begin(&launches, place);
    launches.replaces = stream->open_node.node;
    int err = put_gate(&spec, &launches, stream->open_node.gate, true, &made);
    ms_capture_close_node(stream);
    return err;
}

/* In a capture, the gate may take in the one before it, and be taken in by the next. */
static int put_call(const struct ms_gate_spec *spec)
{
    const struct ms_open_node *open = &spec->stream->open_node;
    const struct ms_gate *made;
    struct ms_launch_list launches;

    ms_launch_list_begin(&launches, spec->place);
    bool may_share = launches.may_spin && ms_capture_may_share_node(spec);
    bool joins = may_share && ms_capture_fits_open_node(spec);
    if (joins)
        launches.replaces = open->node;

    int err = put_gate(spec, &launches, joins ? open->gate : NULL, false, &made);
    if (!err && may_share)
        ms_capture_open_node(spec, made);
    else if (joins)
        ms_capture_close_node(spec->stream);
    return err;
}

/* The engine polls a stream's doorbells in the order of submission, and plans depend on that too.
 */
static int put_on_stream(const struct ms_gate_spec *spec)
{
    struct ms_stream *stream = spec->stream;
    int err = MPI_SUCCESS;

    if (stream->per_thread)
        return put_call(spec);
    pthread_mutex_lock(&stream->order);
    if (ms_capture_awaits_open_node(spec))
        err = remake_open_node(stream, spec->place);
    err = err ? err : put_call(spec);
    pthread_mutex_unlock(&stream->order);
    return err;
}

static bool needs_escort(const struct ms_gate_spec *spec)
{
    const struct ms_device *device = spec->place->device;

    if (!device->has_kernels || spec->stream->escort)
        return true;
    for (size_t i = 0; i < spec->count; i++)
        if (spec->entries[i].task->device && spec->entries[i].task->device != device)
            return true;
    return false;
}

static int escort(const struct ms_gate_spec *spec)
{
    struct ms_gate *gate;
    int err = ms_gate_create(spec, NULL, &gate);

    return err ? err : ms_escort(gate, spec->place);
}

/* MPI_Startall promises no order, but the calls of a group have one. */
static void keep_order(const struct ms_gate_spec *spec)
{
    bool follows = false;

    for (size_t i = 0; i < spec->count && spec->entries[i].starts; i++) {
        struct ms_estimate *estimate = &spec->entries[i].task->estimate;
        estimate->follows = follows;
        follows = follows || estimate->start_launches;
    }
}

static int prepare(const struct ms_gate_spec *spec)
{
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < spec->count && !err; i++)
        if (spec->entries[i].starts)
            err = ms_task_prepare(spec->entries[i].task, spec->place);
    for (size_t i = 0; i < spec->count && spec->goal == MS_GOAL_COMPLETE; i++)
        ms_task_unreserve(spec->entries[i].task);
    if (spec->place->is_grouped)
        keep_order(spec);
    return err;
}

void ms_enqueue_begin(void)
{
    if (ms_engine.ever_enqueued)
        return;
    ms_native_withdraw();
    ms_engine.ever_enqueued = true;
}

int ms_enqueue_place(struct ms_comm *comm, bool is_message, struct ms_place *place)
{
    if (!ms_comm_has_streams(comm))
        return ms_fail(MPI_ERR_COMM, "this is not a stream communicator; make one with "
                                     "MPIX_Stream_comm_create");
    if (!comm->may_enqueue)
        return ms_fail(MPI_ERR_COMM, "a stream from MPISTREAM_WORLD takes enqueue calls only with "
                                     "MPISTREAM_WORLD_DIRECT=1 (mpistream-run --direct)");

    ms_enqueue_begin();

    int err = ms_progress_start_with_mpi();
    if (err)
        return err;
    return (is_message ? ms_stream_group_place : ms_stream_place)(ms_comm_stream(comm, 0), place);
}

int ms_enqueue_gate(const struct ms_gate_spec *spec)
{
    bool has_one_order = !spec->place->is_apart || spec->stream->per_thread;
    int err;

    if (!spec->place->device->has_had_gates)
        spec->place->device->has_had_gates = true;
    ms_deferred_starts_flush(false);
    for (size_t i = 0; i < spec->count && !has_one_order; i++) /* plans count on that */
        spec->entries[i].task->comm->shuns_kernels = true;
    if (needs_escort(spec))
        err = escort(spec);
    else if (!(err = prepare(spec)))
        err = put_on_stream(spec);
    if (!err)
        ms_engine_collect();
    for (size_t i = 0; i < spec->count && err; i++)
        ms_task_fail_to_start(spec->entries[i].task);
    return err;
}

int ms_enqueue(struct ms_stream *stream, const struct ms_place *place,
               const struct ms_entry *entries, size_t count, enum ms_goal goal)
{
    const struct ms_gate_spec spec = {stream, place, entries, count, goal};

    return place->is_grouped ? ms_stream_group_add(&spec) : ms_enqueue_gate(&spec);
}
