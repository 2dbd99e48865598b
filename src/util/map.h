/* A hash map from handles to objects. Any thread may use it; readers take no lock. */
#ifndef MS_UTIL_MAP_H
#define MS_UTIL_MAP_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "util/lock.h"

/* MPI handles are integers in MPICH and pointers in Open MPI. */
#define MS_KEY(handle) ((uint64_t)(uintptr_t)(handle))

/* A zeroed map is empty. */
struct ms_map {
    _Atomic(struct ms_map_table *) table;
    atomic_size_t count;
    atomic_uint version; /* odd while an entry is being removed */
    struct ms_lock lock;
};

void *ms_map_search(struct ms_map *map, uint64_t key);

static inline void *ms_map_get(struct ms_map *map, uint64_t key)
{
    return atomic_load_explicit(&map->count, memory_order_relaxed) ? ms_map_search(map, key) : NULL;
}

/* Adds or replaces. value is not NULL. */
int ms_map_put(struct ms_map *map, uint64_t key, void *value);

/* Gives the value that it removed, or NULL. */
void *ms_map_remove(struct ms_map *map, uint64_t key);

/* Removes the key only if it has this value. */
bool ms_map_remove_if(struct ms_map *map, uint64_t key, const void *value);

/* Empties the map, handing each value to release (if given), which must not use the map. No other
 * thread may be reading. */
void ms_map_clear(struct ms_map *map, void (*release)(void *value));

static inline uint64_t ms_mix(uint64_t a, uint64_t b)
{
    uint64_t x = (a ^ (b * 0x9e3779b97f4a7c15U)) * 0xd6e8feb86659fd93U;

    x = (x ^ (x >> 32)) * 0xd6e8feb86659fd93U;
    return x ^ (x >> 32);
}

static inline uint64_t ms_mix_text(uint64_t hash, const char *text)
{
    while (*text)
        hash = ms_mix(hash, (unsigned char)*text++);
    return hash;
}

#endif
