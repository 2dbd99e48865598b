/* Staging memory, pinned or on the device, in size classes.
 *
 * The progress thread may not allocate either kind, so it takes what is free and otherwise makes do
 * with a slower route. To keep that rare, the program's thread reserves each block ahead, from
 * the moment that it enqueues an operation until it enqueues the wait. A pool thus holds what is in
 * flight in stream order, however far the host runs ahead. */
#ifndef MS_DEVICE_POOL_H
#define MS_DEVICE_POOL_H

#include "device/backend.h"
#include "util/list.h"
#include "util/lock.h"

enum {
    MS_POOL_CLASSES = 4 * 42,
    MS_PIECE_BYTES = 8 << 20
};

/* The most staging that a message holds at a time: a number of pieces. */
size_t ms_staging_window(void);

/* One allocation from the back end. */
struct ms_region {
    struct ms_link link;
    char *base;
    size_t size, used;
    struct ms_block *blocks;
    uint64_t id;
    struct ms_export export;
    bool exported, is_unwanted;
    bool is_abandoned; /* the MPI may write to it after the library has ended */
    unsigned lent;     /* blocks */
};

struct ms_block {
    char *at;
    struct ms_pool *pool; /* NULL for pageable memory */
    struct ms_region *region;
    struct ms_block *next_free, *sibling;
    int class;
    bool reserved, is_inbound;
};

struct ms_pool {
    struct ms_device *device;
    bool on_device;
    size_t limit; /* if not 0: see ms_pool_has_room() */
    struct ms_lock lock;
    struct ms_list regions;
    struct ms_region *slab; /* small blocks are cut from this one */
    atomic_bool missed_any;
    atomic_bool has_failed; /* to grow, when it last tried */
    atomic_size_t bytes;    /* of its regions */
    atomic_bool is_busy; /* since the watchdog last looked: it has grown, or a large block moved */
    struct {
        struct ms_block *free;
        unsigned total, reserved, missed;
    } classes[MS_POOL_CLASSES];
};

struct ms_reservation {
    struct ms_pool *pool;
    size_t bytes;
};

/* Whether one more reservation would keep the pool within its limit. */
bool ms_pool_has_room(struct ms_pool *pool, size_t bytes);

/* These may allocate, so they are for the program's threads. Only the first passes the limit, so it
 * is not for messages. */
int ms_pool_get(struct ms_pool *pool, size_t bytes, struct ms_block **block);
int ms_pool_reserve(struct ms_pool *pool, size_t bytes);
/* For the device's kernels, if there is one and it has them; and else pageable. Keeps *block, if
 * that is given and will do. */
int ms_pool_get_host(struct ms_device *device, size_t bytes, struct ms_block **block);
void ms_pool_refill(
    struct ms_pool *pool); /* adds what ms_pool_take() has lacked, up to the limit */

void ms_pool_unreserve(struct ms_pool *pool, size_t bytes);

/* A free block, or NULL. */
struct ms_block *ms_pool_take(struct ms_pool *pool, size_t bytes);

/* Host memory: from pinned if that is given and has some free, else pageable. */
int ms_block_take_host(struct ms_pool *pinned, size_t bytes, struct ms_block **block);

/* Swaps a block that has been taken for a free one that last carried data in the same direction, if
 * there is one. The caches then have its lines where they are needed. */
void ms_block_turn(struct ms_block **block, bool is_inbound);

/* Takes NULL too. */
void ms_block_release(struct ms_block *block);

/* In place of a release, for host memory that has to last until the process ends. */
void ms_block_abandon(struct ms_block *block);

/* Frees idle regions beyond keep bytes. May wait for every stream of the device. */
void ms_pool_trim(struct ms_pool *pool, size_t keep);

void ms_pool_destroy(struct ms_pool *pool, bool device_alive);

#endif
