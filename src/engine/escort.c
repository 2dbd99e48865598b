/* The stream and its escort talk through the words of the gate's doorbell. */
#include "config.h"

#include "engine/escort.h"

#include <string.h>

#include "device/cpu.h"
#include "engine/deferred.h"
#include "engine/engine.h"
#include "engine/legacy.h"

struct words {
    uint32_t arrived, released, passed;
};

static void await(const uint32_t *word)
{
    struct ms_backoff backoff = {0};

    while (!__atomic_load_n(word, __ATOMIC_ACQUIRE))
        ms_backoff_pause_helper(&backoff);
}

static void start(struct ms_gate *gate)
{
    for (size_t i = 0; i < gate->count; i++)
        if (gate->entries[i].starts)
            ms_must(ms_legacy_start(&gate->entries[i].task, 1, true));
    ms_deferred_starts_flush(false); /* or the stream's next gate could overtake them */
    ms_engine_lock();
    ms_list_remove(&ms_engine.escorted, &gate->link);
    ms_engine_unlock();
}

/* Each wait completes by itself, so a group's many can be cut anywhere. */
static void finish(struct ms_gate *gate)
{
    enum {
        AT_ONCE = 2 * MS_PARTS
    };
    struct ms_task *tasks[AT_ONCE];

    ms_engine.waiting_escorts++;
    for (size_t first = 0; first < gate->count; first += AT_ONCE) {
        size_t count = MS_MIN(gate->count - first, AT_ONCE);
        for (size_t i = 0; i < count; i++)
            tasks[i] = gate->entries[first + i].task;
        ms_must(ms_legacy_wait(tasks, count));
    }
    ms_engine.waiting_escorts--;
    ms_gate_report(gate);
}

static void serve(void *arg)
{
    struct ms_gate *gate = arg;
    struct ms_block *doorbell = gate->doorbell;
    struct words *words = doorbell ? (struct words *)doorbell->at : NULL;

    if (words)
        await(&words->arrived);
    start(gate);
    if (gate->goal == MS_GOAL_COMPLETE)
        finish(gate);
    gate->doorbell = NULL;
    ms_gate_destroy(gate);
    if (words) {
        __atomic_store_n(&words->released, 1, __ATOMIC_RELEASE);
        await(&words->passed);
    }
    ms_block_release(doorbell);
}

/* With the stream's order. Once the escort has the gate, the stream has to follow. */
static int hold_stream(struct ms_gate *gate, const struct ms_place *place)
{
    struct ms_device *device = place->device;
    void *escort = gate->stream->escort;

    int err = escort ? MPI_SUCCESS : ms_backend_cpu.open_queue(NULL, &escort);
    gate->stream->escort = escort;
    if (err || (err = ms_pool_get(&device->pinned, sizeof(struct words), &gate->doorbell)))
        return err;

    struct words *words = memset(gate->doorbell->at, 0, sizeof *words);
    if ((err = ms_backend_cpu.call(NULL, escort, serve, gate)))
        return err;
    ms_must(device->ops->signal(device, place->queue, &words->arrived, &words->released, 1));
    ms_must(device->ops->signal(device, place->queue, &words->passed, NULL, 0));
    return MPI_SUCCESS;
}

int ms_escort(struct ms_gate *gate, const struct ms_place *place)
{
    struct ms_stream *stream = gate->stream;
    struct ms_device *device = place->device;
    int err;

    for (size_t i = 0; i < gate->count; i++)
        if (gate->entries[i].starts) /* or a legacy wait would take the last round for this one */
            gate->entries[i].task->state = MS_TASK_IDLE;
    ms_engine_lock();
    ms_list_append(&ms_engine.escorted, &gate->link);
    ms_engine_unlock();

    if (device->ops == &ms_backend_cpu && device->has_kernels && !stream->escort) {
        err = device->ops->call(device, place->queue, serve, gate);
    } else if (place->capture && device->has_kernels) {
        err =
            ms_fail(MPI_ERR_BUFFER, "a graph cannot be captured on a stream that is, or has been, "
                                    "given memory that its GPU does not reach");
    } else if (place->capture) {
        err = ms_fail(MPI_ERR_NO_MEM,
                      "a graph needs mpistream's kernels, which were not loaded for this stream; "
                      "create it before the GPU is full, and leave MPISTREAM_KERNELS on");
    } else {
        pthread_mutex_lock(&stream->order);
        err = hold_stream(gate, place);
        pthread_mutex_unlock(&stream->order);
    }
    if (err) {
        ms_engine_lock();
        ms_list_remove(&ms_engine.escorted, &gate->link);
        ms_engine_unlock();
        ms_gate_destroy(gate);
    }
    return err;
}
