/* What the library keeps on a device, whichever back end it has. */
#include "config.h"

#include "device/device.h"

#include <pthread.h>

#include "device/pageable.h"
#include "util/error.h"
#include "util/log.h"
#include "util/map.h"
#include "util/memory.h"
#include "util/settings.h"

enum {
    BOUNCE_BLOCKS = 4,
    ARENA_WINDOWS = 5, /* with the rings and the exported buffers, they stay under 1 GiB */
    RINGS = 2,
    LEAST_TIMEOUT = 200000, /* clock ticks */
    MOST_TIMEOUT = 10000000,
    BYTES_PER_TICK = 16,
    RETRY_BUSY_NS = 200000,
    RETRY_FAILED_NS = 1000000000
};

_Atomic(struct ms_device *) ms_devices;
atomic_uint ms_device_changes;
void (*_Atomic ms_device_before_capture)(void);

static int get_forever(struct ms_pool *pool, size_t bytes, void *at)
{
    struct ms_block *block;
    int err = ms_pool_get(pool, bytes, &block);

    if (!err)
        memcpy(at, &block->at, sizeof block->at);
    return err;
}

static int make_zeroed(struct ms_device *device)
{
    const size_t bytes = sizeof *device->zeroed;
    struct ms_block *zeros;
    void *queue;

    int err = device->zeroed ? MPI_SUCCESS : get_forever(&device->arena, bytes, &device->zeroed);
    if (err || (err = ms_pool_get(&device->pinned, bytes, &zeros)))
        return err;

    struct ms_rows rows = {(char *)device->zeroed, memset(zeros->at, 0, bytes), bytes, .count = 1};
    err = ms_device_get_queue(device, &queue);
    if (!err) {
        err = device->ops->copy(device, queue, &rows);
        err = err ? err : device->ops->synchronize(device, queue);
        ms_device_put_queue(device, queue);
    }
    ms_block_release(zeros);
    return err;
}

/* What the kernels need. A try after a failure goes on where that ended. */
static int equip(struct ms_device *device)
{
    int err = make_zeroed(device);

    if (!err && !device->tickets)
        err = get_forever(&device->pinned, MS_TICKETS * sizeof *device->tickets, &device->tickets);
    while (!err && device->bounce.bytes < (size_t)BOUNCE_BLOCKS * MS_BOUNCE_BYTES)
        err = ms_pool_reserve(&device->bounce, MS_BOUNCE_BYTES);
    if (!err)
        memset((void *)device->tickets, 0, MS_TICKETS * sizeof *device->tickets);
    return err;
}

static void load(struct ms_device *device, bool may_wait)
{
    int err = device->ops->load ? device->ops->load(device, may_wait) : MPI_SUCCESS;

    if (err == MPI_ERR_PENDING) {
        device->next_load = ms_now_ns() + RETRY_BUSY_NS;
    } else if (err || equip(device)) {
        const char *cause = ms_error_forget();
        if (!device->has_failed_to_load)
            ms_info("the driver makes the copies: %s", cause);
        device->has_failed_to_load = true;
        device->next_load = ms_now_ns() + RETRY_FAILED_NS;
    } else {
        device->has_kernels = true;
        ms_device_changes++;
    }
}

/* After a failure, streams may be waiting for the driver's copies, which a load would hold up. */
void ms_device_load(struct ms_device *device, bool may_wait)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    if (device->has_kernels || !ms_settings.kernels.value ||
        (may_wait ? pthread_mutex_lock : pthread_mutex_trylock)(&lock))
        return;
    may_wait = may_wait && !device->has_failed_to_load;
    if (!device->has_kernels && (may_wait || ms_now_ns() > device->next_load))
        load(device, may_wait);
    pthread_mutex_unlock(&lock);
}

void ms_device_prepare_capture(void)
{
    void (*before_capture)(void) = ms_device_before_capture;

    if (before_capture)
        before_capture();
}

int ms_device_get_block(struct ms_device *device, size_t bytes, struct ms_block **block)
{
    if (!ms_pool_get(&device->arena, bytes, block))
        return MPI_SUCCESS;
    ms_error_forget();
    return ms_pool_get(&device->pinned, bytes, block);
}

static void empty(struct ms_device *device)
{
    bool alive = !device->ops->check(device);

    ms_error_forget();
    while (alive && device->queues.count)
        device->ops->close_queue(device, device->queues.items[--device->queues.count]);
    while (alive && device->events.count)
        device->ops->close_event(device, device->events.items[--device->events.count]);
    ms_map_clear(&device->tried, NULL);
    free(device->queues.items);
    free(device->events.items);
    while (device->slots) {
        struct ms_slot *slot = device->slots;
        device->slots = slot->older;
        free(slot);
    }
    ms_pool_destroy(&device->arena, alive);
    ms_pool_destroy(&device->rings, alive);
    ms_pool_destroy(&device->bounce, alive);
    ms_pool_destroy(&device->pinned, alive);
}

void ms_device_open(struct ms_device *device)
{
    device->pinned = device->bounce = (struct ms_pool){.device = device};
    device->arena = device->rings = (struct ms_pool){.device = device, .on_device = true};
    device->arena.limit = ARENA_WINDOWS * ms_staging_window();
    device->rings.limit = RINGS * ms_staging_window();
    device->next = ms_devices;
    while (!atomic_compare_exchange_weak(&ms_devices, &device->next, device))
        ;
    ms_device_changes++;
}

void ms_device_close_all(void)
{
    for (struct ms_device *device = atomic_exchange(&ms_devices, NULL); device;
         device = device->next)
        empty(device);
    ms_pageable_close();
}

struct ms_device *ms_device_newest(int backend)
{
    struct ms_device *device = ms_devices;

    while (device && device->ops->index != backend)
        device = device->next;
    return device;
}

static int make_slot(struct ms_device *device, bool has_relay, struct ms_slot **out)
{
    struct ms_slot *slot = ms_calloc(1, sizeof *slot);
    struct ms_block *block;

    if (!slot)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a wait");
    int err = ms_pool_get(&device->pinned, sizeof *slot->mailbox, &block);
    if (err)
        goto free_slot;
    if (has_relay && (err = ms_device_get_block(device, sizeof(struct ms_relay), &slot->relay)))
        goto release_block;
    slot->salt = (uint32_t)ms_mix(ms_now_ns(), (uintptr_t)slot);
    slot->mailbox = memset(block->at, 0, offsetof(struct ms_mailbox, batch));

    ms_lock(&device->lock);
    if (device->slot_count < MS_SLOTS) {
        slot->counters = &device->zeroed->counters[device->slot_count++];
        slot->older = device->slots;
        device->slots = slot;
    }
    ms_unlock(&device->lock);
    if (slot->counters) {
        *out = slot;
        return MPI_SUCCESS;
    }

    ms_block_release(slot->relay);
    err = ms_fail(MPI_ERR_NO_MEM,
                  "more than %d waits are enqueued or held by graphs; "
                  "synchronize, or destroy some graphs",
                  MS_SLOTS);
release_block:
    ms_block_release(block);
free_slot:
    free(slot);
    return err;
}

int ms_device_get_slot(struct ms_device *device, unsigned blocks, struct ms_slot **slot)
{
    struct ms_list *free_slots = &device->free_slots[blocks > 1];

    ms_lock(&device->lock);
    struct ms_link *link = free_slots->first;
    if (link)
        ms_list_remove(free_slots, link);
    ms_unlock(&device->lock);

    if (!link)
        return make_slot(device, blocks > 1, slot);
    *slot = MS_CONTAINER(link, struct ms_slot, link);
    return MPI_SUCCESS;
}

void ms_device_put_slot(struct ms_device *device, struct ms_slot *slot)
{
    ms_lock(&device->lock);
    ms_list_append(&device->free_slots[!!slot->relay], &slot->link);
    ms_unlock(&device->lock);
}

/* Helpers wait for about as long as the first block would need to do without them. */
struct ms_slot_view ms_slot_view(const struct ms_slot *slot, size_t bytes)
{
    return (struct ms_slot_view){
        (uintptr_t)slot->mailbox, (uintptr_t)slot->counters,
        slot->relay ? (uintptr_t)slot->relay->at : 0, slot->salt,
        (uint32_t)MS_MIN(LEAST_TIMEOUT + bytes / BYTES_PER_TICK, MOST_TIMEOUT)};
}

static void *take_spare(struct ms_device *device, struct ms_spares *spares)
{
    ms_lock(&device->lock);
    void *spare = spares->count ? spares->items[--spares->count] : NULL;
    ms_unlock(&device->lock);
    return spare;
}

static bool keep_spare(struct ms_device *device, struct ms_spares *spares, void *spare)
{
    ms_lock(&device->lock);
    int err = ms_make_room(&spares->items, &spares->room, spares->count, sizeof spare);
    if (!err)
        spares->items[spares->count++] = spare;
    ms_unlock(&device->lock);
    if (err)
        ms_error_forget();
    return !err;
}

int ms_device_get_queue(struct ms_device *device, void **queue)
{
    *queue = take_spare(device, &device->queues);
    return *queue ? MPI_SUCCESS : device->ops->open_queue(device, queue);
}

void ms_device_put_queue(struct ms_device *device, void *queue)
{
    if (!keep_spare(device, &device->queues, queue))
        device->ops->close_queue(device, queue);
}

int ms_device_get_event(struct ms_device *device, void **event)
{
    *event = take_spare(device, &device->events);
    return *event ? MPI_SUCCESS : device->ops->open_event(device, event);
}

void ms_device_put_event(struct ms_device *device, void *event)
{
    if (!keep_spare(device, &device->events, event))
        device->ops->close_event(device, event);
}
