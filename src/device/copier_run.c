/* Copies that the calling thread launches itself, on a private queue, and waits for. */
#include "config.h"

#include "device/copier.h"

#include <string.h>

#include "util/error.h"

enum {
    CHECK_EVERY = 200000000
}; /* nanoseconds of waiting between two checks of the device */

/* Waits until the word is not 0, or without one, for the batch. */
static int await(struct ms_copier *copier, const uint64_t *word, void (*idle)(void))
{
    struct ms_backoff backoff = {0};
    uint64_t checked = 0;

    for (unsigned polls = 1;
         word ? !__atomic_load_n(word, __ATOMIC_ACQUIRE) : !ms_copier_poll(copier); polls++) {
        if (idle)
            idle();
        ms_backoff_pause(&backoff);
        if (polls % 256 || !backoff.since || ms_now_ns() - backoff.since < checked + CHECK_EVERY)
            continue;
        checked += CHECK_EVERY;
        int err = copier->device->ops->check(copier->device);
        if (err)
            return err;
    }
    return MPI_SUCCESS;
}

static unsigned blocks_for(const struct ms_copier *copier, size_t moves)
{
    unsigned blocks = 0;

    for (size_t i = copier->first; i < copier->first + moves; i++) {
        const struct ms_copy *copy = &copier->copies[i];
        bool laid = copy->to.layout || copy->from.layout;
        bool over_bus = !copy->reduction && !(copy->to.device && copy->from.device);
        blocks += ms_copier_blocks(copier->device, copy->bytes * (laid ? 8 : 1), over_bus);
    }
    return MS_MIN(blocks, copier->device->blocks);
}

static int run_batch(struct ms_copier *copier, void *queue, void (*idle)(void))
{
    struct ms_device *device = copier->device;
    bool reduces = false;
    bool bounces;
    bool whole;
    size_t moves = ms_copier_plan(copier, &bounces);

    /* A bounce buffer of its own, so that no waiting stream can need the one that it holds. */
    int err =
        bounces ? ms_pool_get(&device->pinned, MS_BOUNCE_BYTES, &copier->bounce) : MPI_SUCCESS;
    if (err)
        return err;
    for (size_t i = copier->first; i < copier->first + moves; i++)
        reduces = reduces || copier->copies[i].reduction;
    ms_copier_fill(copier, &whole);
    ms_copier_post(copier, true, true);

    struct ms_launch launch = {.slot = ms_slot_view(copier->slot, 0)};
    struct ms_kernel kernel = {&launch, .blocks = blocks_for(copier, moves), .reduces = reduces};
    err = device->ops->launch(device, queue, &kernel);
    return err ? err : await(copier, NULL, idle);
}

/* For copies that needed no batch. */
static void finish_all(struct ms_copier *copier)
{
    for (size_t i = copier->first; i < copier->count; i++)
        if (copier->copies[i].pending)
            __atomic_fetch_sub(copier->copies[i].pending, 1, __ATOMIC_RELEASE);
    copier->first = copier->count = 0;
}

static bool can_carry_all(const struct ms_copier *copier)
{
    bool can = copier->count - copier->first <= MS_LAUNCH_MOVES;

    for (size_t i = copier->first; i < copier->count && can; i++)
        can = !copier->copies[i].reduction &&
              ms_copy_device(&copier->copies[i]) == copier->device &&
              !ms_copy_is_pageable(&copier->copies[i]);
    return can;
}

/* Moves in the launch itself spare the kernel a trip over the bus, and the relay. */
static int run_carried(struct ms_copier *copier, void *queue, void (*idle)(void))
{
    uint64_t *doorbell = (uint64_t *)&copier->slot->mailbox->batch;
    struct ms_launch launch = {.doorbell.at = (uintptr_t)doorbell,
                               .slot.counters = (uintptr_t)copier->slot->counters};

    *doorbell = 0;
    for (size_t i = copier->first; i < copier->count; i++)
        launch.move[launch.moves++] = ms_copy_move(&copier->copies[i]);

    int err = ms_device_launch(copier->device, queue, &launch, blocks_for(copier, launch.moves));
    err = err ? err : await(copier, doorbell, idle);
    finish_all(copier);
    return err;
}

static bool is_plain(const struct ms_copy *copy)
{
    return !copy->reduction && !copy->to.layout && !copy->from.layout && !copy->shared;
}

static bool fits_inline(const struct ms_copy *copy)
{
    return is_plain(copy) && ms_copy_fits_inline(copy);
}

static bool fits_launch(const struct ms_copy *copy)
{
    return is_plain(copy) && !copy->from.device &&
           copy->bytes <= (MS_LAUNCH_MOVES - 1) * sizeof(struct ms_move);
}

/* A lone copy of a few bytes needs no batch: to the host it is the inline data, and to the device
 * it rides in the launch. */
static int run_brief(struct ms_copier *copier, void *queue, void (*idle)(void))
{
    const struct ms_copy *copy = &copier->copies[copier->first];
    uint64_t *words = (uint64_t *)&copier->slot->mailbox->batch;
    size_t count = copy->to.device ? 1 : copy->bytes / sizeof(uint32_t);
    struct ms_launch launch = {0};

    memset(words, 0, count * sizeof *words);
    if (copy->to.device) {
        struct ms_copy riding = *copy;
        riding.from.at = (char *)offsetof(struct ms_launch, move[1]);
        launch.move[launch.moves++] = ms_copy_move(&riding);
        launch.move->flags = MS_MOVE_INLINE;
        launch.move->unit = MS_MIN(launch.move->unit, _Alignof(struct ms_launch));
        memcpy((char *)&launch + offsetof(struct ms_launch, move[1]), copy->from.at, copy->bytes);
        launch.doorbell.at = (uintptr_t)words;
    } else {
        launch.inline_data = (uintptr_t)words;
        launch.inline_from = (uintptr_t)copy->from.at;
        launch.inline_words = (uint32_t)count;
    }

    int err = ms_device_launch(copier->device, queue, &launch, 1);
    for (size_t i = 0; i < count && !err; i++)
        if (!(err = await(copier, &words[i], idle)) && !copy->to.device)
            memcpy(copy->to.at + i * sizeof(uint32_t), &(uint32_t){(uint32_t)words[i]},
                   sizeof(uint32_t));
    finish_all(copier);
    return err;
}

static int run_some(struct ms_copier *copier, void *queue, void (*idle)(void))
{
    const struct ms_copy *copy = &copier->copies[copier->first];
    bool brief = copier->first + 1 == copier->count && (fits_inline(copy) || fits_launch(copy));

    if (brief)
        return run_brief(copier, queue, idle);
    return (can_carry_all(copier) ? run_carried : run_batch)(copier, queue, idle);
}

/* Runs the copies at the head of the queue that share a device. After a failure the slot is in an
 * unknown state, and is not used again. */
static int run_on(struct ms_copier *copier, struct ms_device *device, void (*idle)(void))
{
    void *queue;

    ms_assert_may_block();
    copier->device = device;
    int err = ms_device_get_queue(device, &queue);
    if (err)
        return err;
    err = ms_device_get_slot(device, device->blocks, &copier->slot);
    while (!err && !ms_copier_is_empty(copier) &&
           ms_copy_device(&copier->copies[copier->first]) == device)
        err = run_some(copier, queue, idle);
    if (copier->slot && !copier->busy)
        ms_device_put_slot(device, copier->slot);
    copier->slot = NULL;
    ms_device_put_queue(device, queue);
    return err;
}

int ms_copier_run(struct ms_copier *copier, void (*idle)(void))
{
    int err = MPI_SUCCESS;

    while (!err && !ms_copier_is_empty(copier))
        err = run_on(copier, ms_copy_device(&copier->copies[copier->first]), idle);
    return err;
}
