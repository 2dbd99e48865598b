/* Open addressing with linear probing. Removal shifts entries back, so readers check a version.
 * Outgrown tables stay allocated, since a reader may still be in one; they halve in size. */
#include "config.h"

#include "util/map.h"

#include <stdlib.h>

#include "util/error.h"
#include "util/memory.h"

struct entry {
    _Atomic uint64_t key;
    _Atomic(void *) value;
};

struct ms_map_table {
    size_t mask;
    struct ms_map_table *outgrown;
    struct entry entries[];
};

static size_t home(const struct ms_map_table *table, uint64_t key)
{
    return (key * 0x9e3779b97f4a7c15U >> 32) & table->mask;
}

/* The entry of key, or the empty one where it would go. */
static struct entry *probe(struct ms_map_table *table, uint64_t key)
{
    size_t i = home(table, key);

    while (table->entries[i].value && table->entries[i].key != key)
        i = (i + 1) & table->mask;
    return &table->entries[i];
}

static void fill(struct entry *entry, uint64_t key, void *value)
{
    atomic_store_explicit(&entry->key, key, memory_order_release);
    atomic_store_explicit(&entry->value, value, memory_order_release);
}

void *ms_map_search(struct ms_map *map, uint64_t key)
{
    for (;; ms_relax()) {
        unsigned version = map->version;
        struct ms_map_table *table = map->table;
        if (!table)
            return NULL;

        struct entry *entry = probe(table, key);
        void *value = entry->value;
        bool hit = entry->key == key; /* an empty entry may just have been given to another key */
        if (version % 2 == 0 && version == map->version)
            return hit ? value : NULL;
    }
}

static int grow(struct ms_map *map)
{
    struct ms_map_table *old = map->table;
    size_t size = old ? 2 * (old->mask + 1) : 64;
    struct ms_map_table *table = ms_calloc(1, sizeof *table + size * sizeof(struct entry));

    if (!table)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a table of %zu handles", size);
    table->mask = size - 1;
    table->outgrown = old;
    for (size_t i = 0; old && i <= old->mask; i++)
        if (old->entries[i].value)
            fill(probe(table, old->entries[i].key), old->entries[i].key, old->entries[i].value);
    map->table = table;
    return MPI_SUCCESS;
}

int ms_map_put(struct ms_map *map, uint64_t key, void *value)
{
    ms_lock(&map->lock);
    int err = map->table && map->count < map->table->mask / 2 ? MPI_SUCCESS : grow(map);
    if (!err) {
        struct entry *entry = probe(map->table, key);
        map->count += !entry->value;
        fill(entry, key, value);
    }
    ms_unlock(&map->lock);
    return err;
}

static void close_gap(struct ms_map_table *table, size_t gap)
{
    for (size_t i = (gap + 1) & table->mask; table->entries[i].value; i = (i + 1) & table->mask) {
        struct entry *entry = &table->entries[i];
        if (((i - home(table, entry->key)) & table->mask) >= ((i - gap) & table->mask)) {
            fill(&table->entries[gap], entry->key, entry->value);
            gap = i;
        }
    }
    fill(&table->entries[gap], 0, NULL);
}

/* With no expected value, it takes any. */
static void *take(struct ms_map *map, uint64_t key, const void *expected)
{
    ms_lock(&map->lock);
    struct ms_map_table *table = map->table;
    struct entry *entry = table ? probe(table, key) : NULL;
    void *value = entry && (!expected || entry->value == expected) ? entry->value : NULL;
    if (value) {
        map->version++;
        close_gap(table, (size_t)(entry - table->entries));
        map->count--;
        map->version++;
    }
    ms_unlock(&map->lock);
    return value;
}

void *ms_map_remove(struct ms_map *map, uint64_t key)
{
    return take(map, key, NULL);
}

bool ms_map_remove_if(struct ms_map *map, uint64_t key, const void *value)
{
    return value && take(map, key, value);
}

void ms_map_clear(struct ms_map *map, void (*release)(void *value))
{
    struct ms_map_table *table = atomic_exchange(&map->table, NULL);

    map->count = 0;
    for (size_t i = 0; table && release && i <= table->mask; i++)
        if (table->entries[i].value)
            release(table->entries[i].value);
    while (table) {
        struct ms_map_table *outgrown = table->outgrown;
        free(table);
        table = outgrown;
    }
}
