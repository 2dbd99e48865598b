/* The table of streams, and waiting for one. */
#include "config.h"

#include "comm/stream.h"

#include "device/cpu.h"
#include "device/cuda.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/stall.h"

/* Far from MPICH's own handles, so that its calls refuse ours. */
enum {
    FIRST_HANDLE = 0x01000000,
    LAST_HANDLE = 0x03ffffff
};

static struct ms_lock lock = {.rank = MS_LOCK_TABLE};
static struct ms_map streams;
static MPIX_Stream newest = FIRST_HANDLE;
static atomic_int open_groups;
static _Thread_local struct ms_list own_groups;

int ms_stream_create(enum ms_stream_kind kind, void *queue, struct ms_stream **out)
{
    struct ms_stream *stream = ms_aligned_alloc(sizeof *stream);

    if (!stream)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a stream");
    *stream = (struct ms_stream){.refs = 1,
                                 .kind = kind,
                                 .queue = queue,
                                 .per_thread = queue == MS_CUDA_PER_THREAD,
                                 .order = PTHREAD_MUTEX_INITIALIZER};

    ms_lock(&lock);
    do
        stream->handle = newest = newest == LAST_HANDLE ? FIRST_HANDLE : newest + 1;
    while (ms_map_get(&streams, MS_KEY(newest)));
    int err = ms_map_put(&streams, MS_KEY(stream->handle), stream);
    ms_unlock(&lock);
    if (err)
        free(stream);
    else
        *out = stream;
    return err;
}

int ms_stream_create_cuda(void *handle, struct ms_stream **stream)
{
    bool is_default = (uintptr_t)handle <= (uintptr_t)MS_CUDA_PER_THREAD;
    struct ms_place place = {0};

    /* A default stream may come before the program has chosen its device. */
    int err = is_default && ms_cuda_has_driver() && !ms_cuda_has_context()
                  ? MPI_SUCCESS
                  : ms_cuda_device_of(handle, &place);
    if (!err)
        err = ms_stream_create(is_default ? MS_STREAM_DEFAULT : MS_STREAM_QUEUE,
                               handle ? handle : MS_CUDA_LEGACY, stream);
    if (!err && !is_default) {
        (*stream)->device = place.device;
        (*stream)->blocks = place.blocks;
    }
    return err;
}

int ms_stream_create_cpu(struct ms_stream **stream)
{
    struct ms_device *device = ms_cpu_device();
    void *queue;

    int err = device->ops->open_queue(device, &queue);
    if (err)
        return err;
    err = ms_stream_create(MS_STREAM_QUEUE, queue, stream);
    if (err)
        device->ops->close_queue(device, queue);
    else
        (*stream)->device = device;
    return err;
}

int ms_stream_find(MPIX_Stream handle, struct ms_stream **stream)
{
    *stream = ms_map_get(&streams, MS_KEY(handle));
    if (*stream || handle == MPIX_STREAM_NULL)
        return MPI_SUCCESS;
    return ms_fail(MPI_ERR_ARG,
                   "0x%x is not a stream; it was freed, or did not come from "
                   "MPIX_Stream_create",
                   (unsigned)handle);
}

struct ms_stream *ms_stream_retain(struct ms_stream *stream)
{
    if (stream)
        stream->refs++;
    return stream;
}

static bool is_cpu(const struct ms_stream *stream)
{
    return stream->device && stream->device->ops == &ms_backend_cpu;
}

static void destroy(void *arg)
{
    struct ms_stream *stream = arg;

    if (stream->error.code)
        ms_warn("a stream ended with an error that no call returned: %s", stream->error.text);
    ms_error_clear(&stream->error);
    if (is_cpu(stream))
        stream->device->ops->close_queue(stream->device, stream->queue);
    if (stream->escort)
        ms_backend_cpu.close_queue(NULL, stream->escort);
    free(stream);
}

void ms_stream_release(struct ms_stream *stream)
{
    if (!stream || --stream->refs)
        return;
    ms_lock(&lock);
    ms_map_remove(&streams, MS_KEY(stream->handle));
    ms_unlock(&lock);
    destroy(stream);
}

static int refuse_other_thread(void)
{
    return ms_fail(MPI_ERR_OTHER, "another thread has a group open on the stream; only that thread "
                                  "may use the stream until its MPIX_Stream_group_end");
}

int ms_stream_find_group(struct ms_stream *stream, struct ms_open_group **group)
{
    MS_EACH(link, &own_groups) {
        *group = MS_CONTAINER(link, struct ms_open_group, link);
        if ((*group)->stream == stream)
            return MPI_SUCCESS;
    }
    *group = NULL;
    return stream->groups && !stream->per_thread ? refuse_other_thread() : MPI_SUCCESS;
}

int ms_stream_open_group(struct ms_stream *stream, struct ms_open_group *group)
{
    if (stream->per_thread)
        stream->groups++;
    else if (atomic_exchange(&stream->groups, 1))
        return refuse_other_thread();
    open_groups++;
    group->stream = ms_stream_retain(stream);
    ms_list_append(&own_groups, &group->link);
    return MPI_SUCCESS;
}

void ms_stream_close_group(struct ms_open_group *group)
{
    ms_list_remove(&own_groups, &group->link);
    open_groups--;
    group->stream->groups--;
    ms_stream_release(group->stream);
}

int ms_stream_check_ungrouped(struct ms_stream *stream)
{
    struct ms_open_group *group = NULL;
    int err = ms_stream_has_groups(stream) ? ms_stream_find_group(stream, &group) : MPI_SUCCESS;

    return group ? ms_fail(MPI_ERR_OTHER,
                           "a group is open on the stream, and takes only point-to-point enqueue "
                           "calls; call MPIX_Stream_group_end first")
                 : err;
}

int ms_stream_check_all_ungrouped(void)
{
    return open_groups ? ms_fail(MPI_ERR_OTHER, "a group is open on a stream, so its calls have "
                                                "not started; call MPIX_Stream_group_end first")
                       : MPI_SUCCESS;
}

/* Each context has a default stream of its own. */
static bool is_in_other_context(struct ms_stream *stream, struct ms_device *device)
{
    struct ms_device *first = stream->first_device;

    if (first == device)
        return false;
    if (first && !first->ops->check(first))
        return true;
    ms_error_forget();
    return !atomic_compare_exchange_strong(&stream->first_device, &first, device) &&
           first != device;
}

int ms_stream_locate(struct ms_stream *stream, struct ms_place *place)
{
    if (!stream || stream->kind == MS_STREAM_SERIAL || stream->kind == MS_STREAM_DEVICE)
        return ms_fail(MPI_ERR_OTHER, "there is no queue to enqueue on; create the stream with the "
                                      "info type cudaStream_t or cpu");

    place->device = stream->device;
    place->queue = stream->queue;
    place->blocks = stream->blocks;
    place->is_grouped = false;
    int err = place->device ? MPI_SUCCESS : ms_cuda_device_of(stream->queue, place);
    place->is_apart = stream->per_thread ||
                      (!err && !stream->device && is_in_other_context(stream, place->device));
    return err ? err : place->device->ops->capture(place->device, place->queue, &place->capture);
}

int ms_stream_place(struct ms_stream *stream, struct ms_place *place)
{
    int err = ms_stream_check_ungrouped(stream);

    return err ? err : ms_stream_locate(stream, place);
}

int ms_stream_wait(struct ms_stream *stream)
{
    if (stream->kind == MS_STREAM_SERIAL)
        return MPI_SUCCESS;

    struct ms_mark *mark = ms_own_mark();
    atomic_store_explicit(&mark->awaits_stream, true, memory_order_relaxed);
    int err = stream->device
                  ? stream->device->ops->synchronize(stream->device, stream->queue)
                  : ms_cuda_synchronize_default(stream->queue, stream->kind == MS_STREAM_DEVICE);
    atomic_store_explicit(&mark->awaits_stream, false, memory_order_relaxed);
    return err;
}

int ms_stream_take_error(struct ms_stream *stream)
{
    if (!stream->has_error)
        return MPI_SUCCESS;

    ms_lock(&stream->error_lock);
    int err = ms_error_take(&stream->error);
    stream->has_error = false;
    ms_unlock(&stream->error_lock);
    return err;
}

int ms_stream_synchronize(struct ms_stream *stream)
{
    if (!stream)
        return MPI_SUCCESS;

    int err = ms_stream_check_ungrouped(stream);
    err = err ? err : ms_stream_wait(stream);
    return err ? err : ms_stream_take_error(stream);
}

void ms_stream_defer(struct ms_stream *stream, int code)
{
    ms_lock(&stream->error_lock);
    ms_error_keep(&stream->error, code);
    stream->has_error = true;
    ms_unlock(&stream->error_lock);
}

/* A reference to the stream with a handle, unless that is being destroyed. */
static struct ms_stream *retain_by_handle(MPIX_Stream handle)
{
    ms_lock(&lock);
    struct ms_stream *stream = ms_map_get(&streams, MS_KEY(handle));
    int refs = stream ? stream->refs : 0;
    while (refs && !atomic_compare_exchange_weak(&stream->refs, &refs, refs + 1))
        ;
    ms_unlock(&lock);
    return refs ? stream : NULL;
}

void ms_stream_drain_all(void)
{
    for (MPIX_Stream handle = newest; handle > FIRST_HANDLE && streams.count; handle--) {
        struct ms_stream *stream = retain_by_handle(handle);
        if (stream && is_cpu(stream))
            stream->device->ops->synchronize(stream->device, stream->queue);
        if (stream && stream->escort)
            ms_backend_cpu.synchronize(NULL, stream->escort);
        ms_stream_release(stream);
    }
    ms_cpu_await_closed_queues();
}

void ms_stream_close_all(void)
{
    ms_map_clear(&streams, destroy);
}
