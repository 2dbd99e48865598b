/* Describes buffers, and gets their layouts to the device. */
#include "config.h"

#include "device/buffer.h"

#include "device/cpu.h"
#include "device/cuda.h"
#include "device/device.h"
#include "util/error.h"
#include "util/memory.h"
#include "util/settings.h"

/* Below this, faulting managed pages in costs no more than asking for them. */
enum {
    PREFETCH_FROM = 128 << 10
};

bool ms_buffer_check_host(const void *buf, MPI_Datatype type)
{
    if (buf == MPI_IN_PLACE)
        return true;

    const struct ms_layout *layout = ms_layout_peek(type);
    return layout &&
           MS_MAX(layout->true_extent, labs(layout->extent)) < MS_LEAP + (MPI_Aint)layout->size &&
           !ms_memory_is_device((const char *)((uintptr_t)buf + layout->true_lb));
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
    if (buffer->memory.managed || ms_cuda_gain_access(device, &buffer->memory, buffer->low))
        buffer->view.device = device; /* otherwise the call gets an escort */
    return MPI_SUCCESS;
}

/* Finds the memory at an address that a call is going to use. */
static int query(const void *at, const struct ms_place *place, struct ms_memory *memory)
{
    int err = ms_memory_query(at, memory);

    if (!err && memory->device && !memory->syncs_memops)
        ms_cuda_sync_memops(memory->device, at, place);
    return err;
}

/* Notes the memory at one more address of a buffer with gaps. */
static int look_at(struct ms_buffer *buffer, const char *at, const struct ms_place *place)
{
    struct ms_memory *known = &buffer->memory;
    struct ms_memory memory;

    if (known->device && (uintptr_t)at - (uintptr_t)known->base < known->size)
        return MPI_SUCCESS;
    if (!ms_memory_is_device(at)) {
        buffer->view.is_mixed = known->device;
        return MPI_SUCCESS;
    }

    int err = query(at, place, &memory);
    if (!err && known->device && known->device != memory.device)
        return ms_fail(MPI_ERR_BUFFER,
                       "the datatype spans the memory of two devices; use one message for each");
    if (!err && !known->device) {
        *known = memory;
        buffer->view.is_mixed = true;
    }
    return err;
}

static int look_around(struct ms_buffer *buffer, const void *buf, const struct ms_place *place)
{
    const struct ms_layout *layout = buffer->view.layout;
    int err = look_at(buffer, buffer->low + buffer->span - 1, place);

    for (size_t i = 0; i < layout->landmark_count && !err; i++)
        err = look_at(buffer, (char *)((uintptr_t)buf + (uintptr_t)layout->landmarks[i]), place);
    return err;
}

static bool is_in_one_allocation(const struct ms_buffer *buffer)
{
    return buffer->low >= buffer->memory.base &&
           buffer->low + buffer->span <= buffer->memory.base + buffer->memory.size;
}

/* Of a zeroed buffer. */
static int describe(const void *buf, MPI_Count count, struct ms_layout *layout,
                    const struct ms_place *place, const struct ms_buffer *near,
                    struct ms_buffer *buffer)
{
    int err = MPI_SUCCESS;
    MPI_Aint low;

    if (!count || !layout->size)
        return MPI_SUCCESS;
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
    else if ((err = query(buffer->low, place, &buffer->memory)))
        return err;

    buffer->view = ms_view_of_elements(buf, (size_t)count, layout);
    ms_layout_retain(buffer->view.layout);
    if (buffer->view.layout && ms_memory_has_devices())
        err = look_around(buffer, buf, place);
    if (!buffer->memory.device && is_in_one_allocation(buffer) && !(place && place->capture))
        buffer->view.pinned = buffer->memory.pinned;
    err = err ? err : assign_device(buffer, place);
    if (err)
        ms_buffer_close(buffer);
    return err;
}

int ms_buffer_open_near(const void *buf, MPI_Count count, MPI_Datatype type,
                        const struct ms_place *place, const struct ms_buffer *near,
                        struct ms_buffer *buffer)
{
    struct ms_layout *layout;

    *buffer = (struct ms_buffer){0};
    if (count < 0)
        return ms_fail(MPI_ERR_COUNT, "the count is %lld, but cannot be negative",
                       (long long)count);
    if (!count && type == MPI_DATATYPE_NULL) /* as MPICH allows */
        return MPI_SUCCESS;
    int err = ms_layout_find(type, &layout);
    return err ? err : describe(buf, count, layout, place, near, buffer);
}

int ms_buffer_open_elements(const struct ms_elements *elements, struct ms_buffer *buffer)
{
    *buffer = (struct ms_buffer){0};
    return describe(elements->buf, elements->count, elements->layout, NULL, NULL, buffer);
}

void ms_buffer_close(struct ms_buffer *buffer)
{
    ms_layout_release(buffer->view.layout);
    buffer->view.layout = NULL;
}

void ms_buffer_refresh(struct ms_buffer *buffer, bool for_good)
{
    struct ms_memory now = {0};
    bool may_be_mapped = buffer->memory.exportable || buffer->memory.is_vmm;

    if (!buffer->view.pinned && (for_good || !may_be_mapped))
        return;
    if (!for_good && ms_memory_query(buffer->low, &now))
        ms_error_forget();
    if (now.id == buffer->memory.id && now.pinned == buffer->memory.pinned)
        return;

    now.device = buffer->memory.device;
    buffer->memory = now;
    buffer->view.pinned = NULL;
}

void ms_buffer_sync_memops(const struct ms_buffer *buffer)
{
    if (buffer->memory.device)
        ms_cuda_sync_memops(buffer->memory.device,
                            buffer->view.is_mixed ? buffer->memory.base : buffer->low, NULL);
}

static bool is_device_at(const struct ms_view *view, int64_t disp)
{
    return ms_memory_is_device((char *)((uintptr_t)view->at + (uintptr_t)disp));
}

/* The runs of a loop whose ends are in one kind of memory all are. */
struct ms_view ms_view_unmix(struct ms_view view, size_t *bytes)
{
    bool is_device = is_device_at(&view, ms_locate(view.layout->words, view.skip).disp);
    size_t done = 0;

    while (done < *bytes) {
        struct ms_location location = ms_locate(view.layout->words, view.skip + done);
        size_t more = location.run == location.size
                          ? MS_MIN(location.more, (*bytes - done - 1) / location.size)
                          : 0;

        if (is_device_at(&view, location.disp) != is_device)
            break;
        if (more &&
            is_device_at(&view, location.disp + (int64_t)more * location.stride) == is_device)
            done += more * location.size;
        done += location.run;
    }
    *bytes = MS_MIN(*bytes, done);
    view.device = is_device ? view.device : NULL;
    view.is_mixed = false;
    return view;
}

bool ms_buffer_is_exportable(const struct ms_buffer *buffer, bool with_gaps)
{
    const struct ms_memory *memory = &buffer->memory;

    return (memory->is_vmm || (memory->exportable && is_in_one_allocation(buffer))) &&
           ms_settings.map_buffers.value && memory->device == buffer->view.device &&
           (with_gaps || !buffer->view.layout);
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
                             .is_exportable = region->exported,
                             .backend = (uint16_t)block->pool->device->ops->index,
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
        err = ms_device_get_block(device, MS_MAX(bytes, MS_LAYOUT_WORDS * sizeof *layout->words),
                                  &copy->words);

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
    struct ms_rows rows = {copy->words->at, copy->source->at,
                           layout->word_count * sizeof *layout->words, .count = 1};
    struct ms_launch launch = {.moves = 1};

    if (!place->device->has_kernels) /* it may have by the time of the copy */
        return place->device->ops->copy(place->device, place->queue, &rows);
    launch.move[0] = (struct ms_move){.dst = (uintptr_t)rows.to,
                                      .src = (uintptr_t)rows.from,
                                      .bytes = rows.bytes,
                                      .flags = MS_MOVE_REPEATED,
                                      .unit = 16};
    return place->device->ops->launch(
        place->device, place->queue,
        &(struct ms_kernel){&launch, .blocks = 1, .capture = place->capture});
}

static bool needs_upload(const struct ms_view *view)
{
    if (!view->layout || !view->device)
        return false;

    const struct ms_layout_copy *copy = ms_layout_copy_on(view->layout, view->device);
    return !copy || !copy->arrived;
}

/* A prefetch costs by its span, even of pages that are there. The face of an array spans it all. */
static bool needs_prefetch(const struct ms_buffer *buffer)
{
    return buffer->memory.managed && buffer->bytes >= MS_MAX(PREFETCH_FROM, buffer->span / 2) &&
           is_in_one_allocation(buffer);
}

static int prepare_on(const struct ms_buffer *buffer, const struct ms_place *place)
{
    if (needs_prefetch(buffer))
        place->device->ops->prefetch(place->device, place->queue, buffer->low, buffer->span);
    return needs_upload(&buffer->view) ? upload(buffer->view.layout, place) : MPI_SUCCESS;
}

int ms_buffer_prepare(const struct ms_buffer *buffer, const struct ms_place *place)
{
    if (!place)
        ms_buffer_sync_memops(buffer);
    return ms_buffer_prepare_new(buffer, place);
}

int ms_buffer_prepare_new(const struct ms_buffer *buffer, const struct ms_place *place)
{
    struct ms_place now = {.device = buffer->view.device};
    bool uploads = needs_upload(&buffer->view);
    if (!now.device || (!uploads && !needs_prefetch(buffer)))
        return MPI_SUCCESS;
    /* A graph gets no upload, or capturing the same calls again would give it another shape. */
    if (place && place->device == now.device && !place->capture)
        return prepare_on(buffer, place);

    int err = ms_device_get_queue(now.device, &now.queue);
    if (err)
        return err;
    err = prepare_on(buffer, &now);
    if (!err && uploads) /* nothing depends on a prefetch */
        err = now.device->ops->synchronize(now.device, now.queue);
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
