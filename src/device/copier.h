/* The host's side of the copy kernel: turns a queue of copies into batches.
 *
 * A copy may have pageable memory at one end. Few such bytes travel in the batch itself, and more
 * go piece by piece through a pinned bounce buffer. */
#ifndef MS_DEVICE_COPIER_H
#define MS_DEVICE_COPIER_H

#include "device/buffer.h"
#include "device/device.h"

/* If both ends are in device memory and have layouts, they are equally far into them. */
struct ms_copy {
    struct ms_view to, from;
    size_t bytes;
    const struct ms_reduction *reduction; /* in place of the views; to.device says where it runs */
    bool shared;                          /* a peer reads what it writes */
    unsigned *pending;                    /* if given, counted down when the copy is done */
};

struct ms_copier {
    struct ms_device *device;
    struct ms_slot *slot;
    struct ms_copy *copies; /* those from first to count are not done */
    size_t first, count, room;

    /* The batch in flight covers the copies before end, and part bytes of the one at end. */
    bool busy;
    size_t end, part;
    size_t most_inline; /* bytes of one of those copies that ride in it */
    struct ms_block *bounce;
    bool stays;     /* its launch leaves a resident kernel: see resident.h */
    bool is_early;  /* ahead of the stream, when the host may not make its part of a mixed copy */
    bool has_mixed; /* it is early, and has left such a copy out */
    struct ms_copy few[2]; /* the first home of copies */
};

static inline struct ms_device *ms_copy_device(const struct ms_copy *copy)
{
    return copy->to.device ? copy->to.device : copy->from.device;
}

static inline bool ms_copy_fits_inline(const struct ms_copy *copy)
{
    return !copy->to.device && !copy->to.layout && !copy->from.layout &&
           copy->bytes <= MS_INLINE_WORDS * sizeof(uint32_t) &&
           ((uintptr_t)copy->from.at | copy->bytes) % sizeof(uint32_t) == 0;
}

/* Whether one end is host memory that the device cannot use as it is. */
bool ms_copy_is_pageable(const struct ms_copy *copy);

/* Whether it is so short that it rides in any batch, whatever host memory it comes from. */
bool ms_copy_is_always_inline(const struct ms_copy *copy);

/* Copies between two views of host memory. */
void ms_copy_on_host(struct ms_view to, struct ms_view from, size_t bytes);

/* The contiguous bytes that would need as many blocks as the copy does. */
size_t ms_copy_weight(const struct ms_copy *copy);

/* Likewise for bytes at the start of a view, which the helpers of an attempt would copy. */
size_t ms_view_weight(const struct ms_view *view, size_t bytes);

/* The move for a copy whose ends the device reaches. */
struct ms_move ms_copy_move(const struct ms_copy *copy);

/* Does a copy between host views at once, and queues any other, counting its pending up. */
int ms_copier_add(struct ms_copier *copier, const struct ms_copy *copy);

static inline bool ms_copier_is_empty(const struct ms_copier *copier)
{
    return copier->first == copier->count;
}

/* Sets end and part to as much as one batch can hold, and gives the number of moves. */
size_t ms_copier_plan(struct ms_copier *copier, bool *bounces);

/* Writes as much of the queue as fits into the slot's batch. False if that has to wait for a bounce
 * buffer. *whole says that nothing is left to do once the kernel is through. */
bool ms_copier_fill(struct ms_copier *copier, bool *whole);

/* Shows the batch to the kernel. Without flush, writes to local device memory are not fenced. */
void ms_copier_post(struct ms_copier *copier, bool leave, bool flush);

/* Once the moves of a filled batch have been made: does the host's part, and takes them off the
 * queue. */
void ms_copier_finish(struct ms_copier *copier);

/* True once the batch in flight, if any, is done. */
bool ms_copier_poll(struct ms_copier *copier);

/* Waits until the word is not 0; or without one, until the batch is done or its kernel has left.
 * idle, if given, is called meanwhile. */
int ms_copier_await(struct ms_copier *copier, const uint64_t *word, void (*idle)(void));

/* Does the queued copies from the calling thread, on any devices, and waits for them. idle, if
 * given, is called while it waits. */
int ms_copier_run(struct ms_copier *copier, void (*idle)(void));

void ms_copier_destroy(struct ms_copier *copier);

/* The size of grid that moves this many bytes well. */
unsigned ms_copier_blocks(const struct ms_device *device, size_t bytes, bool over_bus);

/* Runs the copies unless err is a failure, and destroys the copier. */
static inline int ms_copier_flush(struct ms_copier *copier, int err)
{
    err = err ? err : ms_copier_run(copier, NULL);
    ms_copier_destroy(copier);
    return err;
}

static inline int ms_copy_now(struct ms_view to, struct ms_view from, size_t bytes)
{
    struct ms_copier copier = {0};

    return ms_copier_flush(&copier,
                           ms_copier_add(&copier, &(struct ms_copy){to, from, .bytes = bytes}));
}

#endif
