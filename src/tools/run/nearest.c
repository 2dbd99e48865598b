/* Deals GPUs out. A rank knows only its own binding, so it infers how the others are laid out.
 * Sharing a GPU costs more than being far from it, so an even deal comes before a near one. */

#include "nearest.h"

#include <stdbool.h>

/* The machine in equal parts, such as sockets, that have as many GPUs each. */
struct parts {
    hwloc_topology_t topology;
    const hwloc_cpuset_t *near;
    int gpus;
    int depth, count;
};

static hwloc_obj_t part_at(const struct parts *parts, int index)
{
    return hwloc_get_obj_by_depth(parts->topology, parts->depth, (unsigned)index);
}

/* The part that holds all of the cores that the job may use, or -1. */
static int part_of(const struct parts *parts, hwloc_const_cpuset_t cores)
{
    int found = parts->count == 1 ? 0 : -1;

    for (int i = 0; i < parts->count && parts->count > 1; i++) {
        if (!hwloc_bitmap_intersects(cores, part_at(parts, i)->cpuset))
            continue;
        if (found >= 0)
            return -1;
        found = i;
    }
    return found;
}

/* GPU number `nth` of a part, or -1. */
static int gpu_in(const struct parts *parts, int part, int nth)
{
    for (int gpu = 0; gpu < parts->gpus; gpu++)
        if (part_of(parts, parts->near[gpu]) == part && nth-- == 0)
            return gpu;
    return -1;
}

static bool is_even(const struct parts *parts)
{
    bool even = parts->gpus % parts->count == 0;

    for (int part = 0; even && part < parts->count; part++)
        even = gpu_in(parts, part, parts->gpus / parts->count - 1) >= 0;
    return even;
}

/* The smallest such parts of which one holds the binding. The whole machine always will do. */
static void divide(struct parts *parts, hwloc_const_cpuset_t binding)
{
    for (parts->depth = hwloc_topology_get_depth(parts->topology) - 1;; parts->depth--) {
        parts->count = (int)hwloc_get_nbobjs_by_depth(parts->topology, parts->depth);
        if (parts->count == 1 || (is_even(parts) && part_of(parts, binding) >= 0))
            return;
    }
}

/* If the ranks seem to take the first cores, one after the other, and to leave some: how many fit
 * into a part. Otherwise 0. */
static int packed_per_part(const struct parts *parts, hwloc_const_cpuset_t binding, int rank,
                           int ranks)
{
    int depth = hwloc_get_type_or_below_depth(parts->topology, HWLOC_OBJ_CORE);
    int cores = (int)hwloc_get_nbobjs_by_depth(parts->topology, depth);
    int first = 0, width = 0;

    for (int i = cores - 1; i >= 0; i--) {
        hwloc_obj_t core = hwloc_get_obj_by_depth(parts->topology, depth, (unsigned)i);
        if (hwloc_bitmap_intersects(core->cpuset, binding))
            first = i, width++;
    }
    return width && first == rank * width && ranks * width < cores ? cores / parts->count / width
                                                                   : 0;
}

/* Numbers the ranks of each part from 0, both if the parts have runs of ranks and if they have got
 * them in turn. Going round in steps of `parts` repeats itself after their least common multiple
 * with per_part, so the count moves on by one there. */
static int seat_of(int rank, int parts, int per_part)
{
    int period = per_part;

    while (period % parts)
        period += per_part;
    return (rank + rank / period) % per_part;
}

int nearest_gpu(hwloc_topology_t topology, const hwloc_cpuset_t *near, int gpus,
                hwloc_const_cpuset_t binding, int rank, int ranks)
{
    struct parts parts = {.topology = topology, .near = near, .gpus = gpus};

    divide(&parts, binding);
    if (parts.count == 1)
        return rank % gpus;

    int own = part_of(&parts, binding);
    int gpus_each = gpus / parts.count;
    int ranks_each = (ranks + parts.count - 1) / parts.count;
    int packed = packed_per_part(&parts, binding, rank, ranks);
    if (!packed)
        return gpu_in(&parts, own, seat_of(rank, parts.count, ranks_each) % gpus_each);
    if (packed <= gpus_each)
        return gpu_in(&parts, own, rank % packed);

    int turn = ranks > gpus ? rank * gpus / ranks : rank;
    return gpu_in(&parts, turn / gpus_each, turn % gpus_each);
}
