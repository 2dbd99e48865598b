/* Launches a gate on a private queue, and makes the passes until it is through. */
#include "config.h"

#include "engine/private_queue.h"

#include "comm/comm.h"
#include "engine/destroy.h"
#include "engine/engine.h"
#include "engine/launch.h"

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
static bool attempt(const struct ms_gate_spec *spec, struct ms_launch_list *launches)
{
    struct ms_gate *gate;

    if (ms_gate_create(spec, NULL, &gate))
        return false;
    gate->kind = MS_GATE_ON_PRIVATE_QUEUE;
    bool is_launched = ms_launch_attempt(&gate, launches);
    if (gate)
        ms_gate_destroy(gate);
    else
        see_through();
    return is_launched;
}

bool ms_enqueue_attempt(struct ms_task *const *tasks, size_t count)
{
    /* It orders the gates of all private queues, of which there is one at a time. */
    static struct ms_stream private = {.refs = 1, .kind = MS_STREAM_SERIAL};
    struct ms_stream *stream = ms_comm_stream((*tasks)->comm, 0);
    struct ms_place place = {.device = (*tasks)->device};
    struct ms_entry entries[MS_PARTS];
    struct ms_launch_list launches;

    ms_launch_list_begin(&launches, &place);
    if (!launches.may_spin || ms_device_get_queue(place.device, &place.queue)) {
        ms_error_forget();
        return false;
    }
    for (size_t i = 0; i < count; i++)
        entries[i] = (struct ms_entry){tasks[i], MPI_STATUS_IGNORE, .starts = true};

    if (stream) /* whose order guards the plans of its communicators */
        pthread_mutex_lock(&stream->order);
    bool has_started = attempt(
        &(struct ms_gate_spec){&private, &place, entries, count, MS_GOAL_UNDERWAY}, &launches);
    if (stream)
        pthread_mutex_unlock(&stream->order);

    for (size_t i = 0; i < count; i++)
        ms_task_set_attempted(tasks[i], false); /* a wait on a stream has nothing to check */
    ms_device_put_queue(place.device, place.queue);
    ms_error_forget();
    ms_engine_collect();
    return has_started;
}
