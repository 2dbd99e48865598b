/* Chooses the launches that make up a gate, and makes them. */
#include "config.h"

#include "engine/enqueue.h"

#include "comm/comm.h"
#include "device/cpu.h"
#include "engine/engine.h"
#include "engine/legacy.h"
#include "engine/progress.h"
#include "transport/endpoint.h"
#include "util/memory.h"
#include "util/settings.h"

enum {
    MOST_LAUNCHES = 16,
    FAR_AHEAD = 48,      /* gates that the host has enqueued, and the device has not got through */
    SPIN_UP_TO = 4 << 20 /* bytes: more need a larger grid than may be kept spinning */
};

/* The launches of one gate. The engine may destroy the gate as soon as they are made. */
struct script {
    const struct ms_place *place;
    struct ms_launch ring; /* the last early moves, and the doorbell */
    struct ms_slot *slot;
    uint32_t go;
    size_t bytes;
    unsigned launches, blocks;
    bool takes_turns; /* the GPU is time-sliced among processes */
    bool spin, tail, reduces, vacuous;
    bool rung;
};

static bool may_spin(const struct ms_device *device, bool takes_turns)
{
    if (ms_settings.spin.value != MS_AUTO)
        return ms_settings.spin.value == MS_ON;
    return device->may_spin && !takes_turns;
}

static void plan(const struct ms_gate *gate, struct script *script)
{
    const struct ms_device *device = script->place->device;
    unsigned start_launches = 0;
    unsigned wait_launches = 0;
    bool outlasts = false;

    script->vacuous = true;
    for (size_t i = 0; i < gate->count; i++) {
        const struct ms_entry *entry = &gate->entries[i];
        const struct ms_forecast *forecast = &entry->task->forecast;
        /* A replay must not overwrite what the engine has yet to read, so in a graph all wait. */
        bool waits = gate->goal == MS_GOAL_COMPLETE &&
                     (!forecast->instant || gate->captured || entry->status != MPI_STATUS_IGNORE);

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
    unsigned sharers = ms_endpoint_sharers(device);
    script->takes_turns = sharers > 1 && !device->side_by_side;
    script->spin =
        may_spin(device, script->takes_turns) && (script->bytes <= SPIN_UP_TO || gate->captured);
    script->launches = MS_MIN(start_launches + wait_launches, script->spin ? 1 : MOST_LAUNCHES);
    script->tail = outlasts && !script->spin;
    script->blocks = MS_MIN(MS_MAX(script->blocks, 1), device->blocks);
    /* Spinning blocks leave a third of the GPU to the work that they wait for. */
    if (script->spin)
        script->blocks = MS_MIN(script->blocks, MS_MAX(device->blocks * 2 / 3 / sharers, 1));

    /* cudaGraphExecUpdate needs the same nodes, whatever the buffers, counts and peers are. */
    if (gate->captured && !script->spin) {
        script->tail = gate->goal == MS_GOAL_COMPLETE;
        script->launches = gate->entries->starts + script->tail;
    }
}

static int launch_kernel(struct script *script, const struct ms_launch *launch, unsigned blocks)
{
    const struct ms_place *place = script->place;
    int err = place->device->ops->launch(place->device, place->queue, launch, blocks,
                                         script->reduces && launch->mailbox);

    script->rung = script->rung || (!err && launch->doorbell);
    return err;
}

static int ring_and_wait(struct script *script, bool ring, bool wait)
{
    const struct ms_place *place = script->place;
    int err = place->device->ops->signal(place->device, place->queue,
                                         ring ? (uint32_t *)script->ring.doorbell : NULL,
                                         wait ? &script->slot->mailbox->go : NULL, ++script->go);

    script->rung = script->rung || (!err && ring);
    return err;
}

/* Launches all but the last few early moves, which go with the doorbell. */
static int launch_early(struct ms_gate *gate, struct script *script, const struct ms_copier *early)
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

/* A stream memory operation costs the host less than a kernel, and the GPU more. */
static int only_ring(struct script *script, bool needs_kernel)
{
    if (!needs_kernel && script->vacuous) {
        __atomic_store_n((uint32_t *)script->ring.doorbell, MS_DOORBELL_RUNG, __ATOMIC_RELEASE);
        return MPI_SUCCESS;
    }
    return needs_kernel || ms_engine.enqueued - ms_engine.captured > FAR_AHEAD
               ? launch_kernel(script, &script->ring, 1)
               : ring_and_wait(script, true, false);
}

static int perform(struct script *script)
{
    bool needs_kernel = script->ring.moves || script->ring.inline_words || script->ring.counter ||
                        script->ring.linger;
    int err = MPI_SUCCESS;

    if (!script->launches)
        return only_ring(script, needs_kernel);
    if (needs_kernel && !script->spin)
        err = launch_kernel(script, &script->ring, 1);

    for (unsigned i = 0; i < script->launches && !err; i++) {
        struct ms_launch serve = script->spin && !i ? script->ring : (struct ms_launch){0};
        ms_slot_attach(script->slot, script->bytes, &serve);
        if (!script->spin)
            err = ring_and_wait(script, !script->rung, true);
        if (!err)
            err = launch_kernel(script, &serve, script->blocks);
    }
    return err || !script->tail ? err : ring_and_wait(script, false, true);
}

/* A stream that is not one queue to all threads, and a graph, ring with tickets: the device orders
 * those. Other streams use a plain store, which costs less than a kernel. */
static int make_doorbell(struct ms_gate *gate, struct script *script)
{
    static atomic_uint last_ticket;
    struct ms_device *device = script->place->device;
    size_t bytes = sizeof(struct ms_doorbell) + gate->inline_words * sizeof(uint64_t);

    int err = ms_pool_get(&device->pinned, bytes, &gate->doorbell);
    if (err)
        return err;
    struct ms_doorbell *doorbell = memset(gate->doorbell->at, 0, bytes);
    script->ring.doorbell = (uintptr_t)&doorbell->state;
    script->ring.inline_data = (uintptr_t)doorbell->inline_data;
    if (!gate->captured && !gate->stream->per_thread)
        return MPI_SUCCESS;

    if (ms_engine.tickets.count >= MS_TICKETS / 2)
        return ms_fail(MPI_ERR_NO_MEM,
                       "graphs hold %d enqueue calls, which is the limit; "
                       "destroy some graphs",
                       MS_TICKETS / 2);
    do
        gate->ticket = ++last_ticket;
    while (!gate->ticket || ms_map_get(&ms_engine.tickets, gate->ticket));
    script->ring.ticket = gate->ticket;
    script->ring.doorbell = (uintptr_t)device->tickets;
    script->ring.counter = (uintptr_t)device->ticket_counter;
    if (gate->captured && script->launches && !script->spin)
        script->ring.rewind = (uintptr_t)&script->slot->mailbox->go;
    return MPI_SUCCESS;
}

static int equip(struct ms_gate *gate, struct script *script)
{
    const struct ms_place *place = script->place;

    gate->launches = script->launches;
    gate->has_tail = script->tail;
    if (gate->launches) {
        int err = ms_device_get_slot(place->device, &gate->copier.slot);
        if (err)
            return err;
        script->slot = gate->copier.slot;
        script->go = script->slot->mailbox->go;
    }

    script->ring.rewind_to = script->go;
    if (gate->launches && !script->spin && script->takes_turns)
        script->ring.linger = (uintptr_t)&script->slot->mailbox->go;

    int err = make_doorbell(gate, script);
    if (err || !gate->captured)
        return err;
    return place->device->ops->bind(place->device, place->queue, ms_engine_abandon, gate);
}

/* Takes the gate. */
static int put_on_stream(struct ms_gate *gate, struct script *script, const struct ms_copier *early)
{
    int err = launch_early(gate, script, early);
    if (!err)
        err = equip(gate, script);
    if (err) {
        ms_gate_destroy(gate);
        return err;
    }

    /* The engine polls a stream's doorbells in the order of submission. */
    pthread_mutex_t *order = gate->ticket ? NULL : &gate->stream->order;
    struct ms_stream *stream = ms_stream_retain(gate->stream);
    bool captured = gate->captured;
    if (order)
        pthread_mutex_lock(order);
    ms_engine_submit(gate);
    err = perform(script);
    if (order)
        pthread_mutex_unlock(order);
    ms_stream_release(stream);

    if (!err || captured)
        return err;
    if (script->rung)
        ms_error_abort(err); /* peers may have been told of an operation that cannot finish */
    if (order)
        __atomic_store_n((uint32_t *)script->ring.doorbell, MS_DOORBELL_VOID, __ATOMIC_RELEASE);
    else
        ms_engine_abandon(gate);
    return err;
}

/* Runs on a cpu stream's thread, whose copy kernel cannot reach the GPU memory that the tasks use.
 * The thread makes a legacy call instead. */
static void serve_on_thread(void *arg)
{
    struct ms_gate *gate = arg;

    for (size_t i = 0; i < gate->count; i++)
        if (gate->entries[i].starts)
            ms_must(ms_legacy_start(&gate->entries[i].task, 1, true));
    for (size_t i = 0; i < gate->count && gate->goal == MS_GOAL_COMPLETE; i++)
        ms_must(ms_legacy_wait(&gate->entries[i].task, 1));
    if (gate->goal == MS_GOAL_COMPLETE)
        ms_gate_report(gate);
    ms_gate_destroy(gate);
}

static int make_gate(struct ms_stream *stream, const struct ms_place *place,
                     const struct ms_entry *entries, size_t count, struct ms_gate **out)
{
    struct ms_gate *gate = ms_calloc(1, sizeof *gate + count * sizeof *entries);

    if (!gate)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for an enqueued operation");
    gate->on_stream = true;
    gate->captured = place->capture;
    gate->stream = ms_stream_retain(stream);
    gate->copier.device = place->device;
    gate->count = count;
    for (size_t i = 0; i < count; i++) {
        gate->entries[i] = entries[i];
        entries[i].task->refs++;
    }
    *out = gate;
    return MPI_SUCCESS;
}

static int prepare(const struct ms_gate *gate, const struct ms_place *place,
                   struct ms_copier *early)
{
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < gate->count && !err; i++)
        if (gate->entries[i].starts)
            err = ms_task_prepare(gate->entries[i].task, place, early);
    for (size_t i = 0; i < gate->count && gate->goal == MS_GOAL_COMPLETE; i++)
        ms_task_unreserve(gate->entries[i].task);
    return err;
}

int ms_enqueue_place(struct ms_comm *comm, struct ms_place *place)
{
    if (!comm)
        return ms_fail(MPI_ERR_COMM, "this is not a stream communicator; make one with "
                                     "MPIX_Stream_comm_create");
    if (!comm->may_enqueue)
        return ms_fail(MPI_ERR_COMM, "a stream from MPISTREAM_WORLD takes enqueue calls only with "
                                     "MPISTREAM_WORLD_DIRECT=1 (mpistream-run --direct)");

    int err = ms_progress_start();
    return err ? err : ms_stream_place(ms_comm_stream(comm, 0), place);
}

int ms_enqueue(struct ms_stream *stream, const struct ms_place *place,
               const struct ms_entry *entries, size_t count, enum ms_goal goal)
{
    struct script script = {.place = place};
    struct ms_copier early = {0};
    struct ms_gate *gate;
    bool starts = false;
    bool foreign = false;

    int err = make_gate(stream, place, entries, count, &gate);
    if (err)
        return err;
    gate->goal = goal;
    for (size_t i = 0; i < count; i++) {
        starts = starts || entries[i].starts;
        foreign = foreign || (entries[i].task->device && entries[i].task->device != place->device);
    }

    if (foreign && place->device->ops != &ms_backend_cpu) {
        err = ms_fail(MPI_ERR_BUFFER, "the request's buffer is not in the stream's CUDA context");
    } else if (foreign) {
        err = place->device->ops->call(place->device, place->queue, serve_on_thread, gate);
        gate = err ? gate : NULL;
    } else if (!(err = prepare(gate, place, &early))) {
        plan(gate, &script);
        if (starts || script.launches) {
            err = put_on_stream(gate, &script, &early);
            gate = NULL;
        }
    }
    if (gate)
        ms_gate_destroy(gate);
    ms_copier_destroy(&early);
    if (!err)
        ms_engine_collect();
    return err;
}
