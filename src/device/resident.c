/* Whoever takes the slot out of device->resident is alone with that kernel. */
#include "config.h"

#include "device/resident.h"

#include <string.h>

#include "util/error.h"
#include "util/settings.h"

enum {
    PATIENCE = 40000, /* clock ticks */
    MOST_BYTES = 16 << 10,
    MOST_SKIPPED = 63
};

/* A kernel caches the words of a layout, whose memory could be another's by its next batch. */
static bool is_plain(const struct ms_copy *copy)
{
    return !copy->reduction && !copy->to.layout && !copy->from.layout &&
           (ms_copy_is_always_inline(copy) || !ms_copy_is_pageable(copy));
}

/* One launch of one block has room for such copies. */
static bool are_short(const struct ms_copier *copier, bool only_to_host)
{
    bool are = copier->count - copier->first <= MS_LAUNCH_MOVES;
    size_t bytes = 0;

    for (const struct ms_copy *copy = copier->copies + copier->first;
         are && copy < copier->copies + copier->count; copy++) {
        are = is_plain(copy) && ms_copy_device(copy) == copier->device &&
              !(only_to_host && copy->to.device);
        bytes += copy->bytes;
    }
    return are && bytes <= MOST_BYTES;
}

static bool has_left(const struct ms_slot *slot)
{
    return __atomic_load_n(&slot->mailbox->has_left, __ATOMIC_ACQUIRE);
}

static void note_outcome(struct ms_device *device, bool was_of_use)
{
    const unsigned skipped =
        was_of_use ? 0 : MS_MIN(2 * device->stays_last_skipped + 1, MOST_SKIPPED);

    atomic_store_explicit(&device->stays_last_skipped, skipped, memory_order_relaxed);
    atomic_store_explicit(&device->stays_to_skip, skipped, memory_order_relaxed);
}

/* For a batch that the kernel has left without seeing. A later one will have its number. */
static void retract(struct ms_copier *copier)
{
    memset(copier->slot->mailbox->head, 0, sizeof copier->slot->mailbox->head);
    copier->slot->posted--;
    copier->busy = false;
}

/* The copies stay queued if the kernel has left. */
static int post(struct ms_copier *copier, struct ms_slot *slot, bool is_last, void (*idle)(void))
{
    bool whole;

    copier->slot = slot;
    ms_copier_fill(copier, &whole);
    ms_copier_post(copier, is_last, true);

    int err = ms_copier_await(copier, NULL, idle);
    if (!err && copier->busy)
        retract(copier);
    copier->slot = NULL;
    return err;
}

static int dismiss(struct ms_device *device, struct ms_slot *slot, void (*idle)(void))
{
    struct ms_copier nothing = {.device = device};

    return has_left(slot) ? MPI_SUCCESS : post(&nothing, slot, true, idle);
}

static void release(struct ms_device *device, struct ms_slot *slot)
{
    slot->mailbox->has_left = false;
    ms_device_put_slot(device, slot);
}

/* Another thread may have left a kernel meanwhile. */
static void keep(struct ms_device *device, struct ms_slot *slot, void (*idle)(void))
{
    struct ms_slot *other = atomic_exchange(&device->resident, slot);

    if (other && dismiss(device, other, idle))
        ms_error_forget(); /* the next copy finds the device broken too */
    else if (other)
        release(device, other);
}

int ms_resident_offer(struct ms_copier *copier, void (*idle)(void))
{
    struct ms_device *device = copier->device;
    struct ms_slot *slot = device->resident ? atomic_exchange(&device->resident, NULL) : NULL;

    if (!slot)
        return MPI_SUCCESS;

    const bool takes = !has_left(slot) && are_short(copier, false);
    const bool stays = takes && are_short(copier, true);
    int err = takes ? post(copier, slot, !stays, idle) : dismiss(device, slot, idle);
    if (err)
        return err;

    note_outcome(device, ms_copier_is_empty(copier));
    if (stays && ms_copier_is_empty(copier))
        keep(device, slot, idle);
    else
        release(device, slot);
    return MPI_SUCCESS;
}

/* Beside a stream that waits, a kernel that stays could take the last hardware queue. */
bool ms_resident_is_wanted(const struct ms_copier *copier)
{
    struct ms_device *device = copier->device;
    const unsigned to_skip = device->stays_to_skip;

    if (ms_settings.spin.value == MS_OFF || !device->has_kernels || device->has_had_gates ||
        !are_short(copier, true))
        return false;
    if (to_skip)
        atomic_store_explicit(&device->stays_to_skip, to_skip - 1, memory_order_relaxed);
    return !to_skip;
}

void ms_resident_equip(const struct ms_copier *copier, struct ms_launch *launch)
{
    launch->slot = ms_slot_view(copier->slot, 0);
    launch->patience = PATIENCE;
}

void ms_resident_keep(struct ms_copier *copier, void (*idle)(void))
{
    keep(copier->device, copier->slot, idle);
}
