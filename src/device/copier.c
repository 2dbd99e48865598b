/* Builds batches, and finishes them. */
#include "config.h"

#include "device/copier.h"

#include <assert.h>

#include "util/error.h"
#include "util/memory.h"

enum {
    MOST_MOVES = 48,
    MOST_INLINE = 2048,  /* bytes of one copy that may ride in the batch... */
    ALWAYS_INLINE = 256, /* ...and that do so even if the queue then needs several batches */
    BYTES_PER_BLOCK = 16 << 10,
    BUS_BLOCKS = 32 /* enough to fill the bus */
};

static size_t round16(size_t bytes)
{
    return (bytes + 15) & ~(size_t)15;
}

void ms_copy_on_host(struct ms_view to, struct ms_view from, size_t bytes)
{
    char piece[4096];

    if (!bytes)
        return;
    if (bytes > MS_BOUNCE_BYTES)
        ms_assert_may_block();
    if (!to.layout && !from.layout)
        memmove(to.at, from.at, bytes);
    else if (!to.layout)
        ms_layout_gather(from.layout->words, from.at, from.skip, bytes, to.at);
    else if (!from.layout)
        ms_layout_scatter(to.layout->words, to.at, to.skip, bytes, from.at);
    else
        for (size_t done = 0; done < bytes; done += sizeof piece) {
            size_t size = MS_MIN(sizeof piece, bytes - done);
            ms_layout_gather(from.layout->words, from.at, from.skip + done, size, piece);
            ms_layout_scatter(to.layout->words, to.at, to.skip + done, size, piece);
        }
}

static uint64_t words_of(const struct ms_view *view)
{
    return view->layout ? (uintptr_t)ms_layout_copy_on(view->layout, view->device)->words->at : 0;
}

static uint64_t unit_bits(const struct ms_view *view, size_t bytes)
{
    return (uintptr_t)view->at | (view->layout ? view->layout->unit | view->skip | bytes : 0);
}

static unsigned unit_of(const struct ms_copy *copy)
{
    uint64_t bits = unit_bits(&copy->to, copy->bytes) | unit_bits(&copy->from, copy->bytes) | 16;

    return (unsigned)(bits & -bits);
}

/* With a layout, a unit may need a search, or a sector of its own: so each gets a thread. */
size_t ms_copy_weight(const struct ms_copy *copy)
{
    if (!copy->to.layout && !copy->from.layout)
        return copy->bytes;
    return copy->bytes / unit_of(copy) * (BYTES_PER_BLOCK / MS_THREADS);
}

/* Helpers cost more than the blocks of a launch do, so units without a search share a thread. */
size_t ms_view_weight(const struct ms_view *view, size_t bytes)
{
    const size_t alone = ms_copy_weight(&(struct ms_copy){.from = *view, .bytes = bytes});

    return view->layout && view->layout->is_nested ? alone / 2 : alone;
}

struct ms_move ms_copy_move(const struct ms_copy *copy)
{
    assert(!copy->to.layout || !copy->from.layout || copy->to.skip == copy->from.skip);
    return (struct ms_move){.dst = (uintptr_t)copy->to.at,
                            .src = (uintptr_t)copy->from.at,
                            .bytes = copy->bytes,
                            .dst_layout = words_of(&copy->to),
                            .src_layout = words_of(&copy->from),
                            .skip = copy->to.layout ? copy->to.skip : copy->from.skip,
                            .unit = unit_of(copy)};
}

static int add(struct ms_copier *copier, const struct ms_copy *copy)
{
    if (!copy->bytes || !ms_copy_device(copy)) {
        ms_copy_on_host(copy->to, copy->from, copy->bytes);
        return MPI_SUCCESS;
    }

    if (!copier->copies) {
        copier->copies = copier->few;
        copier->room = sizeof copier->few / sizeof *copier->few;
    }
    if (copier->count == copier->room) {
        struct ms_copy *more = ms_malloc(4 * copier->room * sizeof *more);
        if (!more)
            return ms_fail(MPI_ERR_NO_MEM, "no host memory for a list of copies");
        memcpy(more, copier->copies, copier->count * sizeof *more);
        if (copier->copies != copier->few)
            free(copier->copies);
        copier->copies = more;
        copier->room *= 4;
    }
    copier->copies[copier->count++] = *copy;
    if (copy->pending)
        ++*copy->pending;
    return MPI_SUCCESS;
}

static int add_mixed(struct ms_copier *copier, const struct ms_copy *whole)
{
    struct ms_copy copy = *whole;
    int err = MPI_SUCCESS;

    if (copier->is_early) {
        copier->has_mixed = true;
        return MPI_SUCCESS;
    }
    for (size_t done = 0; done < whole->bytes && !err; done += copy.bytes) {
        copy.to = ms_view_from(whole->to, done);
        copy.from = ms_view_from(whole->from, done);
        copy.bytes = whole->bytes - done;
        if (copy.to.is_mixed)
            copy.to = ms_view_unmix(copy.to, &copy.bytes);
        if (copy.from.is_mixed)
            copy.from = ms_view_unmix(copy.from, &copy.bytes);
        if (!ms_copy_device(&copy)) /* the caller may hold the engine's lock */
            copy.bytes = MS_MIN(copy.bytes, MS_BOUNCE_BYTES);
        err = add(copier, &copy);
    }
    return err;
}

int ms_copier_add(struct ms_copier *copier, const struct ms_copy *copy)
{
    return (copy->to.is_mixed || copy->from.is_mixed ? add_mixed : add)(copier, copy);
}

static bool is_pageable(const struct ms_view *view, const struct ms_view *other)
{
    return !view->device && other->device && (view->pinned != other->device->ops || view->layout);
}

bool ms_copy_is_pageable(const struct ms_copy *copy)
{
    return is_pageable(&copy->to, &copy->from) || is_pageable(&copy->from, &copy->to);
}

bool ms_copy_is_always_inline(const struct ms_copy *copy)
{
    return !copy->from.device && copy->bytes <= ALWAYS_INLINE;
}

static size_t reduce_bytes(const struct ms_reduction *reduction)
{
    return offsetof(struct ms_reduction, at) +
           (size_t)(reduction->sources + reduction->targets) * sizeof *reduction->at;
}

/* The bytes that a copy adds to the batch, after the moves. */
static size_t inline_bytes(const struct ms_copier *copier, const struct ms_copy *copy)
{
    if (copy->reduction)
        return round16(reduce_bytes(copy->reduction));
    return !copy->from.device && copy->bytes <= copier->most_inline ? round16(copy->bytes) : 0;
}

static bool needs_bounce(const struct ms_copier *copier, const struct ms_copy *copy)
{
    return !inline_bytes(copier, copy) && ms_copy_is_pageable(copy);
}

/* Another batch would cost more than a bounce buffer. */
static size_t most_inline_among(size_t copies)
{
    const size_t each = sizeof((struct ms_batch *)0)->move / MS_MAX(copies, 1) / 16 * 16;

    return MS_MIN(MS_MAX(each, ALWAYS_INLINE + sizeof(struct ms_move)) - sizeof(struct ms_move),
                  MOST_INLINE);
}

size_t ms_copier_plan(struct ms_copier *copier, bool *bounces)
{
    size_t used = offsetof(struct ms_batch, move);
    size_t bounced = 0;

    copier->most_inline = most_inline_among(copier->count - copier->first);
    copier->part = 0;
    *bounces = false;
    for (copier->end = copier->first; copier->end < copier->count; copier->end++) {
        const struct ms_copy *copy = &copier->copies[copier->end];
        used += sizeof(struct ms_move) + inline_bytes(copier, copy);
        if (ms_copy_device(copy) != copier->device || used > sizeof(struct ms_batch) ||
            copier->end - copier->first == MOST_MOVES)
            break;
        if (!needs_bounce(copier, copy))
            continue;
        *bounces = true;
        if (copy->bytes > MS_BOUNCE_BYTES - bounced) {
            copier->part = MS_BOUNCE_BYTES - bounced;
            break;
        }
        bounced += round16(copy->bytes);
    }
    return copier->end - copier->first + (copier->part != 0);
}

static size_t bytes_in_batch(const struct ms_copier *copier, size_t index)
{
    return index == copier->end ? copier->part : copier->copies[index].bytes;
}

bool ms_copier_fill(struct ms_copier *copier, bool *whole)
{
    struct ms_batch *batch = &copier->slot->mailbox->batch;
    bool bounces;
    size_t moves = ms_copier_plan(copier, &bounces);

    if (bounces && !copier->bounce &&
        !(copier->bounce = ms_pool_take(&copier->device->bounce, MS_BOUNCE_BYTES)))
        return false;

    struct ms_view bounce = bounces ? ms_view_of_block(copier->bounce) : (struct ms_view){0};
    size_t used = offsetof(struct ms_batch, move) + moves * sizeof(struct ms_move);
    *whole = copier->end == copier->count;
    batch->flags = MS_BATCH_QUIET;
    for (size_t i = 0; i < moves; i++) {
        struct ms_copy copy = copier->copies[copier->first + i];
        size_t extra = inline_bytes(copier, &copy);
        bool bounced = needs_bounce(copier, &copy);

        copy.bytes = bytes_in_batch(copier, copier->first + i);
        if (copy.shared || !copy.to.device)
            batch->flags = 0;
        if (copy.reduction) {
            memcpy((char *)batch + used, copy.reduction, reduce_bytes(copy.reduction));
        } else if (extra) {
            ms_copy_on_host(ms_view_of_host((char *)batch + used), copy.from, copy.bytes);
            copy.from = ms_view_of_host((char *)used);
        } else if (bounced && copy.to.device) {
            ms_copy_on_host(bounce, copy.from, copy.bytes);
            copy.from = bounce;
        } else if (bounced) {
            copy.to = bounce;
            *whole = false;
        }

        batch->move[i] = ms_copy_move(&copy);
        if (extra) {
            batch->move[i].src = used;
            batch->move[i].flags |= copy.reduction ? MS_MOVE_REDUCE : MS_MOVE_INLINE;
        }
        used += extra;
        bounce.at += bounced ? round16(copy.bytes) : 0;
    }
    batch->moves = (uint32_t)moves;
    batch->bytes = (uint32_t)used;
    return true;
}

void ms_copier_post(struct ms_copier *copier, bool leave, bool flush)
{
    struct ms_mailbox *mailbox = copier->slot->mailbox;
    uint64_t number = ++copier->slot->posted;
    uint32_t words[MS_HEAD_WORDS];

    if (flush)
        mailbox->batch.flags = 0;
    if (copier->device->is_far && !(mailbox->batch.flags & MS_BATCH_QUIET))
        mailbox->batch.flags |= MS_BATCH_FAR;
    mailbox->batch.flags |= leave ? MS_BATCH_LEAVE : 0;
    memcpy(words, &mailbox->batch, sizeof words);
    /* The kernel reads the rest of the batch once receive() has seen every word. */
    for (int i = 0; i < MS_HEAD_WORDS; i++)
        __atomic_store_n(&mailbox->head[i], number << 32 | words[i], __ATOMIC_RELEASE);
    copier->busy = true;
}

static void drain_bounce(struct ms_copier *copier)
{
    struct ms_view bounce = ms_view_of_block(copier->bounce);

    for (size_t i = copier->first; i < copier->end + (copier->part != 0); i++) {
        const struct ms_copy *copy = &copier->copies[i];
        if (!needs_bounce(copier, copy))
            continue;
        if (!copy->to.device)
            ms_copy_on_host(copy->to, bounce, bytes_in_batch(copier, i));
        bounce.at += round16(bytes_in_batch(copier, i));
    }
    ms_block_release(copier->bounce);
    copier->bounce = NULL;
}

void ms_copier_finish(struct ms_copier *copier)
{
    if (copier->bounce)
        drain_bounce(copier);
    for (; copier->first < copier->end; copier->first++)
        if (copier->copies[copier->first].pending)
            __atomic_fetch_sub(copier->copies[copier->first].pending, 1, __ATOMIC_RELEASE);
    if (copier->part) {
        struct ms_copy *copy = &copier->copies[copier->first];
        copy->to = ms_view_from(copy->to, copier->part);
        copy->from = ms_view_from(copy->from, copier->part);
        copy->bytes -= copier->part;
    }
    if (ms_copier_is_empty(copier))
        copier->first = copier->count = 0;
    copier->busy = false;
}

bool ms_copier_poll(struct ms_copier *copier)
{
    if (!copier->busy)
        return true;
    if (__atomic_load_n(&copier->slot->mailbox->done, __ATOMIC_ACQUIRE) != copier->slot->posted)
        return false;
    ms_copier_finish(copier);
    return true;
}

unsigned ms_copier_blocks(const struct ms_device *device, size_t bytes, bool over_bus)
{
    size_t most = over_bus ? MS_MIN(BUS_BLOCKS, device->blocks) : device->blocks;

    return (unsigned)MS_MAX(MS_MIN(bytes / BYTES_PER_BLOCK, most), 1);
}

void ms_copier_destroy(struct ms_copier *copier)
{
    if (copier->slot)
        ms_device_put_slot(copier->device, copier->slot);
    if (copier->copies != copier->few)
        free(copier->copies);
    ms_block_release(copier->bounce);
}
