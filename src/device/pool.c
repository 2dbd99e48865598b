/* Pools of staging memory.
 *
 * Pinned memory is our own mapping, registered with the device: it stays readable when the program
 * destroys its context while we still poll flags in it. */
#include "config.h"

#include "device/pool.h"

#include <sys/mman.h>

#include "device/device.h"
#include "device/pageable.h"
#include "util/error.h"
#include "util/fallback.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/settings.h"
#include "util/topology.h"

enum {
    SMALLEST_SHIFT = 8,
    SLAB_BYTES = 2 << 20,
    LARGEST_CUT = 512 << 10,  /* larger blocks have a region each */
    LARGEST_PETTY = 64 << 10, /* the use of such blocks does not put off a trim */
    LOOSEST_FIT = 16,         /* classes above its own that a take looks at */
    TURN_CANDIDATES = 4
};

static const size_t largest = (size_t)1 << (SMALLEST_SHIFT + MS_POOL_CLASSES / 4 - 1);

/* An exchange then leaves half of the cache to others. */
size_t ms_staging_window(void)
{
    return MS_MAX(ms_settings.cache.value / 4 / MS_PIECE_BYTES, 2) * MS_PIECE_BYTES;
}

/* Four classes to each doubling. */
static size_t class_size(int class)
{
    return (size_t)(4 + class % 4) << (SMALLEST_SHIFT - 2 + class / 4);
}

static int class_of(size_t bytes)
{
    if (bytes <= class_size(0))
        return 0;
    int top = 63 - __builtin_clzll(bytes - 1);
    return 4 * (top - SMALLEST_SHIFT) + (int)((bytes - 1) >> (top - 2)) - 3;
}

static int map_pinned(struct ms_device *device, size_t size, void **base)
{
    *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*base == MAP_FAILED)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for %zu bytes of staging", size);
    madvise(*base, size, MADV_HUGEPAGE);
    madvise(*base, size, MADV_DONTFORK);
    ms_topology_place(device->address, *base, size);

    int err = device->ops->pin(device, *base, size);
    if (err)
        munmap(*base, size);
    return err;
}

static int make_region(struct ms_pool *pool, size_t size, struct ms_region **out)
{
    static _Atomic uint64_t last_id = UINT64_C(1) << 63; /* apart from the back ends' ids */
    struct ms_device *device = pool->device;
    struct ms_region *region = ms_calloc(1, sizeof *region);
    void *base;

    if (!region)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory to track staging");
    int err =
        pool->on_device ? device->ops->alloc(device, size, &base) : map_pinned(device, size, &base);
    pool->has_failed = err;
    if (err) {
        free(region);
        return err;
    }
    ms_fallback_end(pool->on_device ? MS_FALLBACK_NO_DEVICE_STAGING
                                    : MS_FALLBACK_NO_PINNED_STAGING);

    region->base = base;
    region->size = size;
    region->id = ++last_id;
    region->exported = pool->on_device && !device->ops->share(device, base, &region->export);
    if (pool->on_device && !region->exported)
        ms_info("peers cannot map our device memory: %s", ms_error_forget());
    pool->bytes += size;
    pool->is_busy = true;
    *out = region;
    return MPI_SUCCESS;
}

static void free_region(struct ms_pool *pool, struct ms_region *region, bool device_alive)
{
    struct ms_device *device = pool->device;

    ms_assert_may_block();
    pool->bytes -= region->size;
    if (device_alive)
        (pool->on_device ? device->ops->free : device->ops->unpin)(device, region->base);
    if (!pool->on_device && !region->is_abandoned)
        munmap(region->base, region->size);
    while (region->blocks) {
        struct ms_block *block = region->blocks;
        region->blocks = block->sibling;
        free(block);
    }
    free(region);
}

static void push(struct ms_pool *pool, struct ms_block *block)
{
    block->next_free = pool->classes[block->class].free;
    pool->classes[block->class].free = block;
}

static void note_use(struct ms_pool *pool, int class)
{
    if (class_size(class) > LARGEST_PETTY)
        atomic_store_explicit(&pool->is_busy, true, memory_order_relaxed);
}

static struct ms_block *pop(struct ms_pool *pool, int class)
{
    struct ms_block *block = pool->classes[class].free;

    if (block) {
        pool->classes[class].free = block->next_free;
        block->region->lent++;
        note_use(pool, class);
    }
    return block;
}

/* Adds a free block from the unused end of a region, if it has room. */
static bool cut(struct ms_pool *pool, struct ms_region *region, int class)
{
    size_t size = class_size(class);
    struct ms_block *block;

    if (!region || region->size - region->used < size || !(block = ms_malloc(sizeof *block)))
        return false;
    *block = (struct ms_block){.at = region->base + region->used,
                               .pool = pool,
                               .region = region,
                               .sibling = region->blocks,
                               .class = class};
    region->blocks = block;
    region->used += (size + 255) & ~(size_t)255;
    pool->classes[class].total++;
    push(pool, block);
    return true;
}

/* Adds a free block. Called with the lock held, which it drops while it allocates. */
static int grow(struct ms_pool *pool, int class)
{
    bool small = class_size(class) <= LARGEST_CUT;
    struct ms_region *region = NULL;

    if (small && cut(pool, pool->slab, class))
        return MPI_SUCCESS;

    ms_unlock(&pool->lock);
    int err = make_region(pool, small ? SLAB_BYTES : class_size(class), &region);
    ms_lock(&pool->lock);
    if (err)
        return err;
    ms_list_append(&pool->regions, &region->link);
    if (small)
        pool->slab = region;
    return cut(pool, region, class) ? MPI_SUCCESS
                                    : ms_fail(MPI_ERR_NO_MEM, "no host memory to track staging");
}

static bool may_grow(const struct ms_pool *pool, int class)
{
    return !pool->limit || pool->bytes + class_size(class) <= pool->limit;
}

bool ms_pool_has_room(struct ms_pool *pool, size_t bytes)
{
    int class = class_of(bytes);

    ms_lock(&pool->lock);
    bool has = pool->classes[class].total > pool->classes[class].reserved || may_grow(pool, class);
    ms_unlock(&pool->lock);
    return has;
}

static int reserve(struct ms_pool *pool, size_t bytes, struct ms_block **block)
{
    if (bytes > largest)
        return ms_fail(MPI_ERR_NO_MEM, "cannot stage %zu bytes", bytes);

    int class = class_of(bytes);
    int err = MPI_SUCCESS;

    ms_lock(&pool->lock);
    while (!err && (pool->classes[class].total <= pool->classes[class].reserved ||
                    (block && !pool->classes[class].free)))
        err = block || may_grow(pool, class)
                  ? grow(pool, class)
                  : ms_fail(MPI_ERR_NO_MEM, "staging is at its limit of %zu bytes", pool->limit);
    pool->classes[class].reserved += !err;
    if (!err && block) {
        *block = pop(pool, class);
        (*block)->reserved = true;
    }
    ms_unlock(&pool->lock);
    return err;
}

int ms_pool_get(struct ms_pool *pool, size_t bytes, struct ms_block **block)
{
    return reserve(pool, bytes, block);
}

int ms_pool_get_host(struct ms_device *device, size_t bytes, struct ms_block **block)
{
    bool pins = device && device->has_kernels;

    if (*block && (!pins || (*block)->pool))
        return MPI_SUCCESS;
    ms_block_release(*block);
    *block = NULL;
    return pins ? ms_pool_get(&device->pinned, bytes, block)
                : ms_block_take_host(NULL, bytes, block);
}

int ms_pool_reserve(struct ms_pool *pool, size_t bytes)
{
    return reserve(pool, bytes, NULL);
}

void ms_pool_unreserve(struct ms_pool *pool, size_t bytes)
{
    ms_lock(&pool->lock);
    pool->classes[class_of(bytes)].reserved--;
    ms_unlock(&pool->lock);
}

void ms_pool_refill(struct ms_pool *pool)
{
    if (!pool->missed_any)
        return;

    ms_lock(&pool->lock);
    pool->missed_any = false;
    for (int class = 0; class < MS_POOL_CLASSES; class ++) {
        unsigned missed = pool->classes[class].missed;
        pool->classes[class].missed = 0;
        if (missed && !pool->classes[class].free && may_grow(pool, class) && grow(pool, class))
            ms_info("staging will be slow: %s", ms_error_forget());
    }
    ms_unlock(&pool->lock);
}

struct ms_block *ms_pool_take(struct ms_pool *pool, size_t bytes)
{
    if (bytes > largest)
        return NULL;

    int class = class_of(bytes);
    struct ms_block *block = NULL;

    ms_lock(&pool->lock);
    if (!pool->classes[class].free && class_size(class) <= LARGEST_CUT)
        cut(pool, pool->slab, class);
    for (int i = class; !block && i < MS_MIN(class + LOOSEST_FIT, MS_POOL_CLASSES); i++)
        block = pop(pool, i);
    if (!block) {
        pool->classes[class].missed++;
        pool->missed_any = true;
    }
    ms_unlock(&pool->lock);
    return block;
}

int ms_block_take_host(struct ms_pool *pinned, size_t bytes, struct ms_block **block)
{
    *block = pinned ? ms_pool_take(pinned, bytes) : NULL;
    if (*block)
        return MPI_SUCCESS;
    if (pinned && pinned->has_failed)
        ms_fallback_note(
            MS_FALLBACK_NO_PINNED_STAGING, bytes,
            "no more host memory can be pinned; give the job more, or have the program "
            "pin less");
    *block = bytes <= largest ? ms_pageable_take(bytes) : NULL;
    return *block ? MPI_SUCCESS
                  : ms_fail(MPI_ERR_NO_MEM, "no host memory for %zu bytes of staging", bytes);
}

void ms_block_turn(struct ms_block **block, bool is_inbound)
{
    struct ms_block *own = *block;
    struct ms_pool *pool = own->pool;

    if (!pool || own->is_inbound == is_inbound)
        return;
    ms_lock(&pool->lock);
    struct ms_block **link = &pool->classes[own->class].free;
    for (int i = 1; i < TURN_CANDIDATES && *link && (*link)->is_inbound != is_inbound; i++)
        link = &(*link)->next_free;
    if (*link && (*link)->is_inbound == is_inbound) {
        *block = *link;
        own->next_free = (*block)->next_free;
        *link = own;
        own->region->lent--;
        (*block)->region->lent++;
    }
    (*block)->is_inbound = is_inbound;
    ms_unlock(&pool->lock);
}

void ms_block_release(struct ms_block *block)
{
    if (!block)
        return;
    if (!block->pool) {
        ms_pageable_release(block);
        return;
    }

    struct ms_pool *pool = block->pool;
    ms_lock(&pool->lock);
    pool->classes[block->class].reserved -= block->reserved;
    block->reserved = false;
    block->region->lent--;
    push(pool, block);
    note_use(pool, block->class);
    ms_unlock(&pool->lock);
}

/* Takes the blocks of an idle slab off their classes' totals, if the reservations allow that. */
static bool discount(struct ms_pool *pool, const struct ms_region *slab)
{
    bool may = true;

    for (const struct ms_block *block = slab->blocks; block; block = block->sibling)
        may &= pool->classes[block->class].total-- > pool->classes[block->class].reserved;
    for (const struct ms_block *block = slab->blocks; block && !may; block = block->sibling)
        pool->classes[block->class].total++;
    return may;
}

/* Moves the idle slabs that exceed keep, and gives what is left of that. */
static size_t trim_slabs(struct ms_pool *pool, size_t keep, struct ms_list *unwanted)
{
    MS_EACH(link, &pool->regions) {
        struct ms_region *region = MS_CONTAINER(link, struct ms_region, link);
        if (region == pool->slab || region->lent || !region->blocks ||
            class_size(region->blocks->class) > LARGEST_CUT)
            continue;
        if (SLAB_BYTES <= keep) {
            keep -= SLAB_BYTES;
        } else if ((region->is_unwanted = discount(pool, region))) {
            ms_list_remove(&pool->regions, link);
            ms_list_append(unwanted, link);
        }
    }
    for (int class = 0; unwanted->first && class <= class_of(LARGEST_CUT); class ++)
        for (struct ms_block **link = &pool->classes[class].free; *link;)
            if ((*link)->region->is_unwanted)
                *link = (*link)->next_free;
            else
                link = &(*link)->next_free;
    return keep;
}

void ms_pool_trim(struct ms_pool *pool, size_t keep)
{
    struct ms_list unwanted = {0};

    ms_lock(&pool->lock);
    keep = trim_slabs(pool, keep, &unwanted);
    for (int class = class_of(LARGEST_CUT) + 1; class < MS_POOL_CLASSES; class ++) {
        struct ms_block **link = &pool->classes[class].free;
        while (*link && pool->classes[class].total > pool->classes[class].reserved) {
            struct ms_block *block = *link;
            if (class_size(class) <= keep) {
                keep -= class_size(class);
                link = &block->next_free;
                continue;
            }
            *link = block->next_free;
            pool->classes[class].total--;
            ms_list_remove(&pool->regions, &block->region->link);
            ms_list_append(&unwanted, &block->region->link);
        }
    }
    ms_unlock(&pool->lock);

    MS_EACH(link, &unwanted)
        free_region(pool, MS_CONTAINER(link, struct ms_region, link), true);
}

void ms_block_abandon(struct ms_block *block)
{
    if (block && block->pool)
        block->region->is_abandoned = true;
}

void ms_pool_destroy(struct ms_pool *pool, bool device_alive)
{
    MS_EACH(link, &pool->regions)
        free_region(pool, MS_CONTAINER(link, struct ms_region, link), device_alive);
    *pool = (struct ms_pool){0};
}
