/* Makes gates, chooses their route, and puts them on their streams. */
#include "config.h"

#include "engine/enqueue.h"

#include "comm/comm.h"
#include "device/cpu.h"
#include "engine/engine.h"
#include "engine/escort.h"
#include "engine/held.h"
#include "engine/legacy.h"
#include "engine/progress.h"
#include "engine/retire.h"
#include "engine/script.h"
#include "engine/submit.h"
#include "util/memory.h"

/* An enqueue call, on its way. */
struct errand {
    struct ms_stream *stream;
    const struct ms_place *place;
    const struct ms_entry *entries;
    size_t count;
    enum ms_goal goal;
};

/* Its entries follow those of the gate that it replaces, if any. */
static int make_gate(const struct errand *errand, const struct ms_gate *replaced,
                     struct ms_gate **out)
{
    size_t kept = replaced ? replaced->count : 0;
    size_t count = kept + errand->count;
    struct ms_gate *gate = ms_calloc(1, sizeof *gate + count * sizeof *gate->entries);

    if (!gate)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for an enqueued operation");
    gate->goal = errand->goal;
    gate->on_stream = true;
    gate->captured = errand->place->capture;
    gate->stream = ms_stream_retain(errand->stream);
    gate->copier.device = errand->place->device;
    gate->count = count;
    for (size_t i = 0; i < count; i++) {
        gate->entries[i] = i < kept ? replaced->entries[i] : errand->entries[i - kept];
        gate->entries[i].part = 0;
        gate->entries[i].task->refs++;
    }
    *out = gate;
    return MPI_SUCCESS;
}

/* The gate is the engine's once it is submitted, whatever happens then. */
static int launch(struct ms_gate **gate, struct ms_script *script)
{
    int err = ms_script_equip(script, *gate);
    if (err)
        return err;

    struct ms_gate *submitted = *gate;
    bool captured = submitted->captured;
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

/* It depends on the calls alone, since cudaGraphExecUpdate needs the same nodes for the same calls.
 */
static bool may_share_node(const struct errand *errand, const struct ms_script *script)
{
    const struct ms_task *first = errand->entries->task;
    bool may = errand->place->capture && script->may_spin && !errand->place->is_apart &&
               errand->goal == MS_GOAL_UNDERWAY && first->ops->route &&
               first->ops->route->shares_nodes;

    for (size_t i = 1; i < errand->count && may; i++)
        may = errand->entries[i].task->ops->route == first->ops->route &&
              errand->entries[i].task->comm == first->comm;
    return may;
}

static void *last_node(const struct ms_place *place)
{
    return place->device->ops->last_node(place->device, place->queue);
}

static bool is_node_open(const struct errand *errand)
{
    const struct ms_open_node *open = &errand->stream->open_node;

    return open->capture == errand->place->capture && open->node &&
           open->node == last_node(errand->place);
}

static bool fits_open_node(const struct errand *errand)
{
    const struct ms_gate *gate = errand->stream->open_node.gate;

    return is_node_open(errand) && gate->entries->task->comm == errand->entries->task->comm &&
           gate->count + errand->count <= MS_PARTS;
}

static bool has_task(const struct errand *errand, const struct ms_task *task)
{
    for (size_t i = 0; i < errand->count; i++)
        if (errand->entries[i].task == task)
            return errand->entries[i].status == MPI_STATUS_IGNORE;
    return false;
}

/* Whether this is a wait for all that the node before it starts, and wants no statuses. */
static bool awaits_open_node(const struct errand *errand)
{
    const struct ms_gate *gate = errand->stream->open_node.gate;
    bool awaits = !errand->entries->starts && is_node_open(errand) && gate->route;

    for (size_t i = 0; awaits && i < gate->count; i++)
        awaits = gate->entries[i].task->forecast.instant || has_task(errand, gate->entries[i].task);
    return awaits;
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

static int take_course(struct ms_gate **gate, struct ms_script *script, bool is_awaited)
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

/* A stream that is not one queue to all threads, and a graph, ring with tickets: the device orders
 * those. Other streams use a plain store, which costs less than a kernel. */
static bool needs_ticket(const struct ms_place *place)
{
    return place->capture || place->is_apart;
}

/* An errand without entries makes the open node again, now that its wait is known to follow. */
static int put_gate(const struct errand *errand)
{
    struct ms_open_node *open = &errand->stream->open_node;
    struct ms_gate *gate = NULL;
    struct ms_script script;

    ms_script_begin(&script, errand->place);
    bool may_share = errand->count && may_share_node(errand, &script);
    if (!errand->count || (may_share && fits_open_node(errand)))
        script.replaces = open->node;

    int err = make_gate(errand, script.replaces ? open->gate : NULL, &gate);
    const struct ms_gate *made = gate;
    if (!err && needs_ticket(errand->place))
        err = ms_engine_give_ticket(gate);
    err = err ? err : take_course(&gate, &script, !errand->count);
    if (!err && may_share)
        *open = (struct ms_open_node){errand->place->capture, last_node(errand->place), made};
    else if (script.replaces)
        open->node = NULL;
    if (gate)
        ms_gate_destroy(gate);
    return err;
}

/* The engine polls a stream's doorbells in the order of submission, and plans depend on that too.
 */
static int put_on_stream(const struct errand *errand)
{
    struct ms_stream *stream = errand->stream;
    int err = MPI_SUCCESS;

    if (stream->per_thread)
        return put_gate(errand);
    pthread_mutex_lock(&stream->order);
    if (awaits_open_node(errand))
        err = put_gate(&(struct errand){stream, errand->place, .goal = MS_GOAL_UNDERWAY});
    err = err ? err : put_gate(errand);
    pthread_mutex_unlock(&stream->order);
    return err;
}

static int escort(const struct errand *errand)
{
    struct ms_gate *gate;
    int err = make_gate(errand, NULL, &gate);

    return err ? err : ms_escort(gate, errand->place);
}

static int prepare(const struct errand *errand)
{
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < errand->count && !err; i++)
        if (errand->entries[i].starts)
            err = ms_task_prepare(errand->entries[i].task, errand->place);
    for (size_t i = 0; i < errand->count && errand->goal == MS_GOAL_COMPLETE; i++)
        ms_task_unreserve(errand->entries[i].task);
    return err;
}

int ms_enqueue_place(struct ms_comm *comm, struct ms_place *place)
{
    if (!ms_comm_has_streams(comm))
        return ms_fail(MPI_ERR_COMM, "this is not a stream communicator; make one with "
                                     "MPIX_Stream_comm_create");
    if (!comm->may_enqueue)
        return ms_fail(MPI_ERR_COMM, "a stream from MPISTREAM_WORLD takes enqueue calls only with "
                                     "MPISTREAM_WORLD_DIRECT=1 (mpistream-run --direct)");

    if (!ms_engine.ever_enqueued)
        ms_engine.ever_enqueued = true;

    int err = ms_progress_start_with_mpi();
    return err ? err : ms_stream_place(ms_comm_stream(comm, 0), place);
}

int ms_enqueue(struct ms_stream *stream, const struct ms_place *place,
               const struct ms_entry *entries, size_t count, enum ms_goal goal)
{
    const struct errand errand = {stream, place, entries, count, goal};
    bool needs_escort = !place->device->has_kernels || stream->escort;
    int err;

    ms_held_release(false);
    for (size_t i = 0; i < count; i++)
        needs_escort =
            needs_escort || (entries[i].task->device && entries[i].task->device != place->device);
    if (place->is_apart && !stream->per_thread) /* plans count on one order */
        entries->task->comm->shuns_kernels = true;
    if (needs_escort)
        err = escort(&errand);
    else if (!(err = prepare(&errand)))
        err = put_on_stream(&errand);
    if (!err)
        ms_engine_collect();
    for (size_t i = 0; i < count && err; i++)
        ms_task_fail_to_start(entries[i].task);
    return err;
}

/* Its kernel fences what it writes, so that is there for every stream before the kernel has ended.
 */
static void see_through(void)
{
    struct ms_backoff backoff = {0};

    while (ms_engine.has_legacy_gate) {
        ms_engine_lock();
        ms_engine.calls++;
        enum ms_activity activity = ms_engine_pass();
        ms_engine_unlock();
        if (ms_engine.has_legacy_gate)
            ms_engine_pause(activity, &backoff);
    }
}

/* A failure before the launch only means that there is no attempt. */
static bool attempt(const struct errand *errand, struct ms_script *script)
{
    struct ms_gate *gate = NULL;
    struct ms_draft draft;
    bool holds;

    if (make_gate(errand, NULL, &gate))
        return false;
    gate->is_legacy = true;
    int err =
        plan(&draft, gate, script, true, &holds) == MS_COURSE_ATTEMPT ? MPI_SUCCESS : MPI_ERR_OTHER;
    if (!err) {
        ms_script_plan_attempt(script, &draft);
        err = launch(&gate, script);
    }
    if (gate)
        ms_gate_destroy(gate);
    else
        see_through();
    return !err;
}

bool ms_enqueue_attempt(struct ms_task *const *tasks, size_t count)
{
    /* It orders the gates of all private queues, of which there is one at a time. */
    static struct ms_stream private = {.refs = 1, .kind = MS_STREAM_SERIAL};
    struct ms_stream *stream = ms_comm_stream((*tasks)->comm, 0);
    struct ms_place place = {.device = (*tasks)->device};
    struct ms_entry entries[MS_PARTS];
    struct ms_script script;

    ms_script_begin(&script, &place);
    if (!script.may_spin || ms_device_get_queue(place.device, &place.queue)) {
        ms_error_forget();
        return false;
    }
    for (size_t i = 0; i < count; i++)
        entries[i] = (struct ms_entry){tasks[i], MPI_STATUS_IGNORE, .starts = true};

    if (stream) /* whose order guards the plans of its communicators */
        pthread_mutex_lock(&stream->order);
    bool has_started =
        attempt(&(struct errand){&private, &place, entries, count, MS_GOAL_UNDERWAY}, &script);
    if (stream)
        pthread_mutex_unlock(&stream->order);

    for (size_t i = 0; i < count; i++)
        ms_task_set_attempted(tasks[i], false); /* a wait on a stream has nothing to check */
    ms_device_put_queue(place.device, place.queue);
    ms_error_forget();
    ms_engine_collect();
    return has_started;
}
