/* A pool of device/pool.c gives out blocks that do not overlap, has one ready for each reservation,
 * allocates no more than that takes, and never for ms_pool_take(). The back end here only keeps
 * accounts. */
#include "config.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "device/device.h"
#include "unit.h"
#include "util/error.h"

enum {
    OPERATIONS = 300,
    MOST_REGIONS = 2 * OPERATIONS,
    SIZES = 5,               /* that a case uses */
    LARGEST_CUT = 512 << 10, /* a larger block is an allocation of its own... */
    SLAB_BYTES = 2 << 20     /* ...and the others are cut from these */
};

struct range {
    char *at;
    size_t bytes;
};

static struct {
    pthread_mutex_t lock;
    struct range regions[MOST_REGIONS];
    int count, calls;
    bool refuses, cannot_share;
} backend = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct ms_pool pool;

/* The model: the blocks that are out, and the reservations that have no block. */
static struct held {
    struct ms_block *block;
    size_t bytes;
    bool reserved;
} held[OPERATIONS];
static size_t reservations[OPERATIONS];
static int held_count, reservation_count;
static size_t sizes[SIZES];

static bool overlap(struct range a, struct range b)
{
    return a.at < b.at + b.bytes && b.at < a.at + a.bytes;
}

static struct range range_of(const struct held *one)
{
    return (struct range){one->block->at, MS_MAX(one->bytes, 1)};
}

/* ---- The back end ---- */

static int pin(struct ms_device *device, void *host, size_t bytes)
{
    (void)device;
    pthread_mutex_lock(&backend.lock);
    CHECK(backend.count < MOST_REGIONS);
    backend.calls++;
    if (!backend.refuses)
        backend.regions[backend.count++] = (struct range){host, bytes};
    pthread_mutex_unlock(&backend.lock);
    return backend.refuses ? ms_fail(MPI_ERR_NO_MEM, "the back end refuses") : MPI_SUCCESS;
}

static void unpin(struct ms_device *device, void *host)
{
    int i = 0;

    (void)device;
    pthread_mutex_lock(&backend.lock);
    backend.calls++;
    while (i < backend.count && backend.regions[i].at != host)
        i++;
    CHECK(i < backend.count);
    for (int k = 0; k < held_count; k++)
        CHECK(!overlap(backend.regions[i], range_of(&held[k])));
    backend.regions[i] = backend.regions[--backend.count];
    pthread_mutex_unlock(&backend.lock);
}

/* Addresses with nothing behind them, since the host must not touch device memory. */
static int alloc(struct ms_device *device, size_t bytes, void **at)
{
    static atomic_uintptr_t next = UINT64_C(1) << 56;

    *at = (void *)atomic_fetch_add(&next, (bytes + 255) / 256 * 256);
    return pin(device, *at, bytes);
}

static int share(struct ms_device *device, void *base, struct ms_export *export)
{
    (void)device;
    memcpy(export->bytes, &base, sizeof base);
    return backend.cannot_share ? ms_fail(MPI_ERR_OTHER, "the back end refuses") : MPI_SUCCESS;
}

static const struct ms_backend ops = {
    .pin = pin, .unpin = unpin, .alloc = alloc, .free = unpin, .share = share};
static struct ms_device device = {.ops = &ops, .address = "none"};

/* ---- The model ---- */

/* The sizes of blocks go 256, 320, 384, 448, 512, 640 and so on. */
static size_t rounded(size_t bytes)
{
    size_t size = 256;

    for (size_t step = 64; size < bytes; size += step)
        if (size == 8 * step)
            step *= 2;
    return size;
}

static size_t size_of(const struct ms_block *block)
{
    size_t size = rounded(0);

    for (int i = 0; i < block->class; i++)
        size = rounded(size + 1);
    return size;
}

static int count_held(size_t size)
{
    int count = 0;

    for (int i = 0; i < held_count; i++)
        count += size_of(held[i].block) == size;
    return count;
}

static int count_reserved(size_t size)
{
    int count = 0;

    for (int i = 0; i < held_count; i++)
        count += held[i].reserved && rounded(held[i].bytes) == size;
    for (int i = 0; i < reservation_count; i++)
        count += rounded(reservations[i]) == size;
    return count;
}

static int count_needed(size_t size)
{
    return MS_MAX(count_held(size), count_reserved(size));
}

static int count_regions(size_t size)
{
    int count = 0;

    for (int i = 0; i < backend.count; i++)
        count += backend.regions[i].bytes == size;
    return count;
}

static void hold(struct ms_block *block, size_t bytes, bool reserved)
{
    struct held one = {block, bytes, reserved};
    struct range whole = {block->at, size_of(block)};
    bool inside = false;

    CHECK(block->pool == &pool && whole.bytes >= bytes);
    CHECK_EQ((uintptr_t)block->at % 256, 0);
    for (int i = 0; i < backend.count; i++) {
        struct range region = backend.regions[i];
        inside |= region.at == block->region->base && region.at <= whole.at &&
                  whole.at + whole.bytes <= region.at + region.bytes;
    }
    CHECK(inside);
    for (int i = 0; i < held_count; i++)
        CHECK(!overlap(whole, range_of(&held[i])));
    CHECK_EQ(block->region->exported, pool.on_device && !backend.cannot_share);
    if (block->region->exported)
        CHECK(!memcmp(block->region->export.bytes, &block->region->base, sizeof(void *)));
    held[held_count++] = one;
}

/* ---- Operations ---- */

static size_t draw_bytes(void)
{
    return sizes[unit_random(SIZES)];
}

static void get_or_reserve(bool gets)
{
    size_t bytes = draw_bytes(), size = rounded(bytes);
    int before = count_regions(size), calls = backend.calls;
    struct ms_block *block;

    backend.refuses = unit_one_in(10);
    int err = gets ? ms_pool_get(&pool, bytes, &block) : ms_pool_reserve(&pool, bytes);
    CHECK_EQ(err, backend.refuses && backend.calls != calls ? MPI_ERR_NO_MEM : MPI_SUCCESS);
    backend.refuses = false;
    if (!err && gets) {
        CHECK_EQ(size_of(block), size);
        hold(block, bytes, true);
    } else if (!err) {
        reservations[reservation_count++] = bytes;
    }
    if (size > LARGEST_CUT)
        CHECK_EQ(count_regions(size), MS_MAX(before, count_needed(size)));
}

static void get(void)
{
    get_or_reserve(true);
}

static void reserve(void)
{
    get_or_reserve(false);
}

static void unreserve(void)
{
    if (!reservation_count)
        return;

    int i = unit_random(reservation_count);
    ms_pool_unreserve(&pool, reservations[i]);
    reservations[i] = reservations[--reservation_count];
}

static void take(void)
{
    size_t bytes = draw_bytes(), size = rounded(bytes);
    int calls = backend.calls;
    bool is_due = count_reserved(size) > count_held(size) ||
                  (size > LARGEST_CUT && count_regions(size) > count_held(size));
    struct ms_block *block = ms_pool_take(&pool, bytes);

    CHECK_EQ(backend.calls, calls);
    if (is_due)
        CHECK(block && size_of(block) == size);
    if (!block && unit_one_in(2)) {
        ms_pool_refill(&pool);
        block = ms_pool_take(&pool, bytes);
        CHECK(block);
    }
    if (!block)
        return;
    CHECK(size_of(block) < 16 * size);
    hold(block, bytes, false);
}

static void release(void)
{
    if (!held_count)
        return;

    int i = unit_random(held_count);
    ms_block_release(held[i].block);
    held[i] = held[--held_count];
}

/* The bytes of large blocks that are neither out nor reserved. */
static size_t spare_bytes(void)
{
    size_t spare = 0;

    for (size_t size = rounded(LARGEST_CUT + 1); size <= 16 << 20; size = rounded(size + 1)) {
        if (size == SLAB_BYTES)
            continue;
        CHECK(count_regions(size) >= count_needed(size));
        spare += (size_t)(count_regions(size) - count_needed(size)) * size;
    }
    return spare;
}

static void trim(void)
{
    size_t keep = (size_t)unit_random(4) << (20 + unit_random(8)), all = 0;
    int before = backend.count;

    for (int i = 0; i < backend.count; i++)
        all += backend.regions[i].bytes;
    ms_pool_trim(&pool, keep);
    CHECK(spare_bytes() <= keep);
    if (all <= keep)
        CHECK_EQ(backend.count, before);
}

/* ---- Cases ---- */

static void open_pool(bool on_device)
{
    pool = (struct ms_pool){.device = &device, .on_device = on_device};
    backend.cannot_share = unit_one_in(4);
}

static void close_pool(bool device_alive)
{
    int calls = backend.calls;

    held_count = reservation_count = 0;
    ms_pool_destroy(&pool, device_alive);
    if (device_alive)
        CHECK_EQ(backend.count, 0);
    else
        CHECK_EQ(backend.calls, calls);
    backend.count = 0;
}

static void random_operations(void)
{
    static void (*const operations[])(void) = {get,  reserve, unreserve, take,
                                               take, release, release,   trim};

    /* At the edge of a class or within it; never that of a slab, whose regions look alike. */
    for (int i = 0; i < SIZES; i++)
        do {
            int shift = unit_one_in(2) ? 19 + unit_random(5) : unit_random(20);
            sizes[i] = (size_t)unit_random(1 << shift);
            if (unit_one_in(2))
                sizes[i] = rounded(sizes[i]) + (size_t)unit_random(2);
        } while (rounded(sizes[i]) == SLAB_BYTES);

    open_pool(!unit_one_in(4));
    for (int i = 0; i < OPERATIONS; i++)
        operations[unit_random(COUNT_OF(operations))]();
    close_pool(!unit_one_in(4));
}

static void small_blocks_share_a_slab(void)
{
    open_pool(true);
    for (int i = 0; i < SLAB_BYTES / 4096; i++)
        CHECK(!ms_pool_reserve(&pool, 4096));
    CHECK_EQ(backend.count, 1);
    CHECK(!ms_pool_reserve(&pool, 1));
    CHECK_EQ(backend.count, 2);
    close_pool(true);
}

static void idle_slabs_are_given_back(void)
{
    enum {
        BYTES = SLAB_BYTES / 8
    };
    struct ms_block *blocks[8 * 6];

    open_pool(true);
    for (int i = 0; i < COUNT_OF(blocks); i++)
        CHECK(!ms_pool_get(&pool, BYTES, &blocks[i]));
    for (int i = 1; i < COUNT_OF(blocks); i++)
        ms_block_release(blocks[i]);
    ms_pool_trim(&pool, SLAB_BYTES);
    CHECK_EQ(backend.count, 3); /* with a block out, kept, and being cut */
    close_pool(true);
}

static void host_memory_falls_back_to_pageable(void)
{
    struct ms_block *first, *second;

    open_pool(false);
    CHECK(!ms_pool_reserve(&pool, 1 << 20));
    CHECK(!ms_block_take_host(&pool, 1 << 20, &first));
    CHECK(!ms_block_take_host(&pool, 1 << 20, &second));
    CHECK(first->pool == &pool && !second->pool);
    CHECK_EQ(backend.count, 1);
    unit_fill(second->at, 1 << 20, 0);
    ms_block_release(first);
    ms_block_release(second);
    close_pool(true);
}

static void absurd_sizes_are_refused(void)
{
    struct ms_block *block;

    open_pool(true);
    CHECK_EQ(ms_pool_get(&pool, SIZE_MAX, &block), MPI_ERR_NO_MEM);
    CHECK_EQ(ms_pool_reserve(&pool, SIZE_MAX), MPI_ERR_NO_MEM);
    CHECK_EQ(ms_block_take_host(&pool, SIZE_MAX, &block), MPI_ERR_NO_MEM);
    CHECK(!ms_pool_take(&pool, SIZE_MAX));
    close_pool(true);
}

static void *use_blocks(void *key)
{
    for (int i = 0; i < 2000; i++) {
        size_t bytes = i % 16 ? 1000 : LARGEST_CUT + 1;
        struct ms_block *blocks[2];

        CHECK(!ms_pool_get(&pool, bytes, &blocks[0]));
        CHECK(!ms_block_take_host(&pool, bytes, &blocks[1]));
        for (int k = 0; k < 2; k++)
            unit_fill(blocks[k]->at, 1000, (uintptr_t)key + k);
        if (i % 500 == 0)
            ms_pool_trim(&pool, 0);
        for (int k = 0; k < 2; k++) {
            CHECK(unit_holds(blocks[k]->at, 1000, (uintptr_t)key + k));
            ms_block_release(blocks[k]);
        }
    }
    return NULL;
}

static void threads_share_a_pool(void)
{
    pthread_t threads[4];

    open_pool(false);
    for (int i = 0; i < COUNT_OF(threads); i++)
        CHECK(!pthread_create(&threads[i], NULL, use_blocks, (void *)(2L * i)));
    for (int i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    ms_pool_trim(&pool, 0);
    CHECK_EQ(spare_bytes(), 0);
    close_pool(true);
}

int main(void)
{
    RUN(small_blocks_share_a_slab, 1);
    RUN(idle_slabs_are_given_back, 1);
    RUN(host_memory_falls_back_to_pageable, 1);
    RUN(absurd_sizes_are_refused, 1);
    RUN(random_operations, 200);
    RUN(threads_share_a_pool, 1);
    return 0;
}
