/* Copies that the calling thread launches itself, on a private queue, and waits for. */
#include "config.h"

#include "device/copier.h"

#include <pthread.h>
#include <string.h>

#include "device/resident.h"
#include "util/error.h"
#include "util/fallback.h"
#include "util/settings.h"

enum {
    CHECK_EVERY = 200000000, /* nanoseconds of waiting between two checks of the device */
    LONG_COPY = 8 << 20
};

static bool is_over(struct ms_copier *copier, const uint64_t *word)
{
    if (word)
        return __atomic_load_n(word, __ATOMIC_ACQUIRE);

    bool has_left = __atomic_load_n(&copier->slot->mailbox->has_left, __ATOMIC_ACQUIRE);
    return ms_copier_poll(copier) || has_left;
}

int ms_copier_await(struct ms_copier *copier, const uint64_t *word, void (*idle)(void))
{
    struct ms_backoff backoff = {0};
    uint64_t checked = 0;

    for (unsigned polls = 1; !is_over(copier, word); polls++) {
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

/* A warp makes one small copy at a time, and a grid takes longer to begin than a block. */
static unsigned blocks_for(const struct ms_copier *copier, size_t moves)
{
    size_t bytes[2] = {0}; /* within the device, and over the bus */

    for (size_t i = copier->first; i < copier->first + moves; i++) {
        const struct ms_copy *copy = &copier->copies[i];
        bool over_bus = !copy->reduction && !(copy->to.device && copy->from.device);

        bytes[over_bus] += ms_copy_weight(copy);
    }
    return MS_MAX(ms_copier_blocks(copier->device, bytes[false], false),
                  ms_copier_blocks(copier->device, bytes[true], true));
}

static int launch_moves(struct ms_copier *copier, struct ms_launch *launch, void *queue,
                        unsigned blocks)
{
    launch->is_far = copier->device->is_far;
    if (copier->stays)
        ms_resident_equip(copier, launch);
    return copier->device->ops->launch(copier->device, queue,
                                       &(struct ms_kernel){launch, .blocks = blocks});
}

/* Moves in the launch itself spare the kernel a trip over the bus, and the relay. */
static int carry(struct ms_copier *copier, struct ms_launch *launch, void *queue,
                 void (*idle)(void))
{
    uint64_t *doorbell = (uint64_t *)&copier->slot->mailbox->batch;

    memset(doorbell, 0, sizeof *doorbell);
    launch->doorbell.at = (uintptr_t)doorbell;
    launch->slot.counters = (uintptr_t)copier->slot->counters;

    int err = launch_moves(copier, launch, queue, blocks_for(copier, launch->moves));
    return err ? err : ms_copier_await(copier, doorbell, idle);
}

static bool has_only_few_moves(const struct ms_batch *batch)
{
    return batch->moves <= MS_LAUNCH_MOVES &&
           batch->bytes == offsetof(struct ms_batch, move) + batch->moves * sizeof *batch->move;
}

static int carry_batch(struct ms_copier *copier, void *queue, void (*idle)(void))
{
    const struct ms_batch *batch = &copier->slot->mailbox->batch;
    struct ms_launch launch = {.moves = batch->moves};

    memcpy(launch.move, batch->move, batch->moves * sizeof *batch->move);
    copier->busy = true;

    int err = carry(copier, &launch, queue, idle);
    if (!err)
        ms_copier_finish(copier);
    return err;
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
    if (has_only_few_moves(&copier->slot->mailbox->batch))
        return carry_batch(copier, queue, idle);
    ms_copier_post(copier, true, true);

    struct ms_launch launch = {.slot = ms_slot_view(copier->slot, 0)};
    struct ms_kernel kernel = {&launch, .blocks = blocks_for(copier, moves), .reduces = reduces};
    err = device->ops->launch(device, queue, &kernel);
    return err ? err : ms_copier_await(copier, NULL, idle);
}

/* For copies that needed no batch. */
static void finish_until(struct ms_copier *copier, size_t end)
{
    for (; copier->first < end; copier->first++)
        if (copier->copies[copier->first].pending)
            __atomic_fetch_sub(copier->copies[copier->first].pending, 1, __ATOMIC_RELEASE);
    if (ms_copier_is_empty(copier))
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

static int run_carried(struct ms_copier *copier, void *queue, void (*idle)(void))
{
    struct ms_launch launch = {0};

    for (size_t i = copier->first; i < copier->count; i++)
        launch.move[launch.moves++] = ms_copy_move(&copier->copies[i]);

    int err = carry(copier, &launch, queue, idle);
    finish_until(copier, copier->count);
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

    int err = launch_moves(copier, &launch, queue, 1);
    for (size_t i = 0; i < count && !err; i++)
        if (!(err = ms_copier_await(copier, &words[i], idle)) && !copy->to.device)
            memcpy(copy->to.at + i * sizeof(uint32_t), &(uint32_t){(uint32_t)words[i]},
                   sizeof(uint32_t));
    finish_until(copier, copier->count);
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

/* Where a view's bytes are from an offset on, as rows that are no longer than most. */
static struct ms_location rows_of(const struct ms_view *view, size_t offset, size_t most)
{
    struct ms_location location = view->layout
                                      ? ms_locate(view->layout->words, view->skip + offset)
                                      : (struct ms_location){(int64_t)offset, .run = SIZE_MAX};

    if (location.run >= 2 * most)
        return (struct ms_location){location.disp, most, location.run / most - 1, most,
                                    (int64_t)most};
    if (location.run != location.size || location.run > most)
        location.more = 0;
    location.run = MS_MIN(location.run, most);
    return location;
}

static int copy_by_driver(struct ms_device *device, void *queue, const struct ms_copy *copy)
{
    int err = MPI_SUCCESS;

    for (size_t done = 0; done < copy->bytes && !err;) {
        size_t left = copy->bytes - done;
        size_t bytes = rows_of(&copy->to, done, rows_of(&copy->from, done, left).run).run;
        struct ms_location to = rows_of(&copy->to, done, bytes);
        struct ms_location from = rows_of(&copy->from, done, bytes);
        struct ms_rows rows = {(char *)((uintptr_t)copy->to.at + (uintptr_t)to.disp),
                               (char *)((uintptr_t)copy->from.at + (uintptr_t)from.disp),
                               bytes,
                               MS_MIN(MS_MIN(to.more, from.more), left / bytes - 1) + 1,
                               (size_t)to.stride,
                               (size_t)from.stride};

        err = device->ops->copy(device, queue, &rows);
        done += bytes * rows.count;
    }
    return err;
}

/* The driver is quicker at those, and between two GPUs it leaves the SMs alone. */
static bool are_all_long(const struct ms_copier *copier)
{
    bool are = true;

    for (const struct ms_copy *copy = copier->copies + copier->first;
         are && copy < copier->copies + copier->count; copy++)
        are = copy->bytes >= LONG_COPY && copy->to.device && copy->from.device &&
              !copy->reduction && !copy->to.layout && !copy->from.layout;
    return are;
}

static void note_lack_of_kernels(const struct ms_device *device, size_t bytes)
{
    if (device->has_failed_to_load)
        ms_fallback_note(MS_FALLBACK_NO_KERNELS, bytes,
                         "the library's kernels cannot be loaded, and MPISTREAM_LOG=info says why; "
                         "if the GPU is full, leave 12 MiB of it free");
    else
        ms_fallback_note(MS_FALLBACK_NO_KERNELS, bytes,
                         "the library's kernels are loaded only on an idle GPU; make one MPI call "
                         "on device memory after cudaDeviceSynchronize");
}

static int run_by_driver(struct ms_copier *copier, void *queue)
{
    struct ms_device *device = copier->device;
    size_t end = copier->first;
    int err = MPI_SUCCESS;

    if (!device->has_kernels && ms_settings.kernels.value)
        note_lack_of_kernels(device, copier->copies[end].bytes);
    for (; !err && end < copier->count && ms_copy_device(&copier->copies[end]) == device; end++)
        err = copy_by_driver(device, queue, &copier->copies[end]);
    err = err ? err : device->ops->synchronize(device, queue);
    finish_until(copier, end);
    return err;
}

/* Runs the copies at the head of the queue that share a device. After a failure the slot is in an
 * unknown state, and is not used again. */
static int run_on(struct ms_copier *copier, struct ms_device *device, void (*idle)(void))
{
    void *queue;

    ms_assert_may_block();
    copier->device = device;
    int err = ms_resident_offer(copier, idle);
    if (err || ms_copier_is_empty(copier) || (err = ms_device_get_queue(device, &queue)))
        return err;
    copier->stays = ms_resident_is_wanted(copier);
    err = device->has_kernels && !are_all_long(copier)
              ? ms_device_get_slot(device, device->blocks, &copier->slot)
              : run_by_driver(copier, queue);
    while (!err && copier->slot && !ms_copier_is_empty(copier) &&
           ms_copy_device(&copier->copies[copier->first]) == device)
        err = run_some(copier, queue, idle);
    if (copier->slot && copier->stays && !err)
        ms_resident_keep(copier, idle);
    else if (copier->slot && !copier->stays && !copier->busy)
        ms_device_put_slot(device, copier->slot);
    copier->slot = NULL;
    ms_device_put_queue(device, queue);
    return err;
}

/* MPS gives a process two hardware queues. If a waiting stream has one, and a private queue the
 * other, a second private queue gets the stream's, and is stuck. So there the threads take turns.
 */
static int run_in_turn(struct ms_copier *copier, struct ms_device *device, void (*idle)(void))
{
    static pthread_mutex_t turn = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP; /* idle may copy */

    for (struct ms_backoff backoff = {0}; pthread_mutex_trylock(&turn); ms_backoff_pause(&backoff))
        if (idle)
            idle();

    int err = run_on(copier, device, idle);
    pthread_mutex_unlock(&turn);
    return err;
}

int ms_copier_run(struct ms_copier *copier, void (*idle)(void))
{
    int err = MPI_SUCCESS;

    while (!err && !ms_copier_is_empty(copier)) {
        struct ms_device *device = ms_copy_device(&copier->copies[copier->first]);
        err = (device->side_by_side && device->has_had_gates ? run_in_turn : run_on)(copier, device,
                                                                                     idle);
    }
    return err;
}
