/* Describes buffers, and gets their layouts to the device. */
#include "config.h"

#include "device/buffer.h"

#include "device/cpu.h"
#include "device/cuda.h"
#include "device/device.h"
#include "util/error.h"
#include "util/memory.h"

/* Below this, faulting managed pages in costs no more than asking for them. */
enum {
    PREFETCH_FROM = 128 << 10
};

bool ms_buffer_check_host(const void *buf, MPI_Datatype type)
{
    if (buf == MPI_IN_PLACE)
        return true;

    const struct ms_layout *layout = ms_layout_peek(type);
    return layout && !ms_memory_is_device((const char *)((uintptr_t)buf + layout->true_lb));
}

struct ms_view ms_view_of_elements(const void *buf, size_t count, struct ms_layout *layout)
{
    bool contiguous = !count || !layout->size ||
                      (layout->is_run && (count == 1 || layout->extent == (MPI_Aint)layout->size));

    return (struct ms_view){.at = (char *)((uintptr_t)buf + (uintptr_t)layout->origin),
                            .layout = contiguous ? NULL : layout};
}

/* Settles which device's kernels serve the buffer. */
static int assign_device(struct ms_buffer *buffer, const struct ms_place *place)
{
    struct ms_device *owner = buffer->memory.device;
    struct ms_device *device = place ? place->device : NULL;

    /* Memory that a graph allocates is unknown to CUDA until the graph runs. */
    if (!owner && device && place->capture && !ms_memory_is_readable(buffer->low))
        owner = device;
    buffer->view.device = owner;
    if (!owner || !device || owner == device || device->ops == &ms_backend_cpu)
        return MPI_SUCCESS;
    if (owner->ops != device->ops)
        return ms_fail(MPI_ERR_BUFFER,
                       "a CUDA stream cannot reach guarded memory; use a cpu stream");
    buffer->view.device = device;
    return buffer->memory.managed ? MPI_SUCCESS : ms_cuda_enable_access(device, owner);
}

int ms_buffer_open_near(const void *buf, MPI_Count count, MPI_Datatype type,
                        const struct ms_place *place, const struct ms_buffer *near,
                        struct ms_buffer *buffer)
{
    struct ms_layout *layout;
    MPI_Aint low;

    *buffer = (struct ms_buffer){0};
    if (count < 0)
        return ms_fail(MPI_ERR_COUNT, "the count is %lld, but cannot be negative",
                       (long long)count);
    if (!count && type == MPI_DATATYPE_NULL) /* as MPICH allows */
        return MPI_SUCCESS;
    int err = ms_layout_find(type, &layout);
    if (err || !count || !layout->size)
        return err;
    if (__builtin_mul_overflow((size_t)count, layout->size, &buffer->bytes))
        return ms_fail(MPI_ERR_COUNT, "the count %lld exceeds any buffer", (long long)count);

    ms_layout_span(layout, (size_t)count, &low, &buffer->span);
    buffer->low = (const char *)((uintptr_t)buf + (uintptr_t)low);
    if (buf == MPI_IN_PLACE || (!buf && !low))
        return ms_fail(MPI_ERR_BUFFER, "the buffer is %s, but has %lld elements",
                       buf ? "MPI_IN_PLACE" : "NULL", (long long)count);
    if (near && near->memory.device &&
        (uintptr_t)buffer->low - (uintptr_t)near->memory.base < near->memory.size)
        buffer->memory = near->memory;
    else if ((err = ms_memory_query(buffer->low, &buffer->memory)))
        return err;

    struct ms_view view = ms_view_of_elements(buf, (size_t)count, layout);
    const char *high = buffer->low + buffer->span - 1;
    if (view.layout && ms_memory_has_devices() &&
        ms_memory_is_device(high) != !!buffer->memory.device)
        return ms_fail(MPI_ERR_BUFFER, "the datatype spans host and device memory; "
                                       "use one message for each");
    buffer->view = view;
    if (!buffer->memory.device && high < buffer->memory.base + buffer->memory.size)
        buffer->view.pinned = buffer->memory.pinned;
    ms_layout_retain(view.layout);
    err = assign_device(buffer, place);
    if (err)
        ms_buffer_close(buffer);
    return err;
}

void ms_buffer_close(struct ms_buffer *buffer)
{
    ms_layout_release(buffer->view.layout);
    buffer->view.layout = NULL;
}

void ms_buffer_rkey(const struct ms_buffer *buffer, bool with_gaps, struct ms_rkey *rkey)
{
    const struct ms_memory *memory = &buffer->memory;

    rkey->id = 0;
    if (memory->device && memory->device == buffer->view.device &&
        (with_gaps || !buffer->view.layout) &&
        buffer->low + buffer->span <= memory->base + memory->size)
        ms_memory_rkey(memory, buffer->view.layout ? buffer->low : buffer->view.at, rkey);
}

struct ms_view ms_view_of_block(const struct ms_block *block)
{
    struct ms_view view = {.at = block->at};

    if (block->pool && block->pool->on_device)
        view.device = block->pool->device;
    else if (block->pool)
        view.pinned = block->pool->device->ops;
    return view;
}

void ms_rkey_of_block(const struct ms_block *block, struct ms_rkey *rkey)
{
    const struct ms_region *region = block->region;

    *rkey = (struct ms_rkey){.id = region->exported ? region->id : 0,
                             .base = (uintptr_t)region->base,
                             .size = region->size,
                             .offset = (uint64_t)(block->at - region->base),
                             .backend = (uint64_t)block->pool->device->ops->index,
                             .device = (uintptr_t)block->pool->device,
                             .export = region->export};
}

struct ms_layout_copy *ms_layout_copy_on(struct ms_layout *layout, struct ms_device *device)
{
    struct ms_layout_copy *copy = layout->copies;

    while (copy && copy->device != device)
        copy = copy->next;
    return copy;
}

static void free_copy(struct ms_layout_copy *copy)
{
    ms_block_release(copy->source);
    ms_block_release(copy->words);
    free(copy);
}

static void drop_copies(struct ms_layout *layout)
{
    for (struct ms_layout_copy *copy = layout->copies, *next; copy; copy = next) {
        next = copy->next;
        free_copy(copy);
    }
}

static int make_copy(struct ms_layout *layout, struct ms_device *device)
{
    static struct ms_lock lock;
    size_t bytes = layout->word_count * sizeof *layout->words;
    struct ms_layout_copy *copy = ms_calloc(1, sizeof *copy);

    if (!copy)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a datatype");
    copy->device = device;
    int err = ms_pool_get(&device->pinned, bytes, &copy->source);
    if (!err)
        err = ms_pool_get(&device->arena, bytes, &copy->words);

    ms_lock(&lock);
    bool wanted = !err && !ms_layout_copy_on(layout, device);
    if (wanted) {
        memcpy(copy->source->at, layout->words, bytes);
        copy->next = layout->copies;
        layout->drop_copies = drop_copies;
        layout->copies = copy;
    }
    ms_unlock(&lock);
    if (!wanted)
        free_copy(copy);
    return err;
}

/* Until one upload is known to have run, every use makes its own: they write the same bytes. */
static int upload(struct ms_layout *layout, const struct ms_place *place)
{
    int err =
        ms_layout_copy_on(layout, place->device) ? MPI_SUCCESS : make_copy(layout, place->device);
    if (err)
        return err;

    struct ms_layout_copy *copy = ms_layout_copy_on(layout, place->device);
    struct ms_launch launch = {.moves = 1};
    launch.move[0] = (struct ms_move){.dst = (uintptr_t)copy->words->at,
                                      .src = (uintptr_t)copy->source->at,
                                      .bytes = layout->word_count * sizeof *layout->words,
                                      .unit = 16};
    return ms_device_launch(place->device, place->queue, &launch, 1);
}

static bool needs_upload(const struct ms_view *view)
{
    if (!view->layout || !view->device)
        return false;

    const struct ms_layout_copy *copy = ms_layout_copy_on(view->layout, view->device);
    return !copy || !copy->arrived;
}

static bool needs_prefetch(const struct ms_buffer *buffer)
{
    return buffer->memory.managed && buffer->bytes >= PREFETCH_FROM &&
           buffer->low + buffer->span <= buffer->memory.base + buffer->memory.size;
}

static int prepare_on(const struct ms_buffer *buffer, const struct ms_place *place)
{
    if (needs_prefetch(buffer))
        place->device->ops->prefetch(place->device, place->queue, buffer->low, buffer->span);
    return needs_upload(&buffer->view) ? upload(buffer->view.layout, place) : MPI_SUCCESS;
}

int ms_buffer_prepare(const struct ms_buffer *buffer, const struct ms_place *place)
{
    struct ms_place now = {.device = buffer->view.device};

    if (!needs_prefetch(buffer) && !needs_upload(&buffer->view))
        return MPI_SUCCESS;
    /* A graph gets no upload, or capturing the same calls again would give it another shape. */
    if (place && place->device == now.device && !place->capture)
        return prepare_on(buffer, place);

    int err = ms_device_get_queue(now.device, &now.queue);
    if (err)
        return err;
    err = prepare_on(buffer, &now);
    err = err ? err : now.device->ops->synchronize(now.device, now.queue);
    ms_device_put_queue(now.device, now.queue);
    if (!err)
        ms_buffer_prepared(buffer);
    return err;
}

void ms_buffer_prepared(const struct ms_buffer *buffer)
{
    if (needs_upload(&buffer->view))
        ms_layout_copy_on(buffer->view.layout, buffer->view.device)->arrived = true;
}
