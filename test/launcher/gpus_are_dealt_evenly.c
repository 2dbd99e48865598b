/* On synthetic machines, however a launcher lays the ranks out, no GPU gets two ranks more than
 * another; and where an even deal allows it, each rank is near its GPU. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/run/nearest.h"

enum {
    MOST = 8
};

struct machine {
    const char *description;
    int gpus;
    int nodes[MOST]; /* the NUMA node of each GPU, or -1 if it is unknown */
    int near_type;   /* ranks can have a GPU within this, and are laid out over these */
};

enum layout {
    UNBOUND,
    PARTS_IN_RUNS,
    PARTS_IN_TURN,
    CORES_IN_RUNS,
    CORES_IN_TURN,
    FIRST_CORES,
    FIRST_PAIRS,
    LAYOUTS
};

static const struct machine machines[] = {
    {"pack:2 numa:1 core:16 pu:2", 4, {0, 0, 1, 1}, HWLOC_OBJ_PACKAGE},
    {"pack:2 numa:1 core:16 pu:1", 8, {0, 0, 0, 0, 1, 1, 1, 1}, HWLOC_OBJ_PACKAGE},
    {"pack:2 numa:1 core:16 pu:1", 2, {1, 0}, HWLOC_OBJ_PACKAGE},
    {"pack:2 numa:4 core:4 pu:2", 8, {3, 3, 1, 1, 7, 7, 5, 5}, HWLOC_OBJ_PACKAGE},
    {"pack:1 numa:4 core:16 pu:2", 4, {3, 2, 1, 0}, HWLOC_OBJ_NUMANODE},
    {"pack:2 numa:1 core:16 pu:1", 4, {1, 1, 1, 1}, HWLOC_OBJ_MACHINE},
    {"pack:2 numa:1 core:16 pu:1", 3, {0, 1, 1}, HWLOC_OBJ_MACHINE},
    {"pack:2 numa:1 core:16 pu:1", 4, {-1, -1, -1, -1}, HWLOC_OBJ_MACHINE},
};

static hwloc_topology_t topology;

static hwloc_cpuset_t cores_of(int type, int index)
{
    return hwloc_get_obj_by_type(topology, type, (unsigned)index)->cpuset;
}

/* Gives the part that the rank is in. */
static int lay_out(int type, enum layout layout, int rank, int ranks, hwloc_cpuset_t binding)
{
    int parts = hwloc_get_nbobjs_by_type(topology, type);
    int cores_each = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE) / parts;
    int run = (ranks + parts - 1) / parts;
    bool in_turn = layout == PARTS_IN_TURN || layout == CORES_IN_TURN;
    int part = in_turn ? rank % parts : rank / run;
    int core = part * cores_each + (in_turn ? rank / parts : rank % run);

    if (layout >= FIRST_CORES)
        core = layout == FIRST_PAIRS ? 2 * rank : rank;
    hwloc_bitmap_copy(binding, layout == UNBOUND        ? cores_of(HWLOC_OBJ_MACHINE, 0)
                               : layout < CORES_IN_RUNS ? cores_of(type, part)
                                                        : cores_of(HWLOC_OBJ_CORE, core));
    if (layout == FIRST_PAIRS)
        hwloc_bitmap_or(binding, binding, cores_of(HWLOC_OBJ_CORE, core + 1));
    return core / cores_each;
}

static const char *deal(const struct machine *machine, const hwloc_cpuset_t *near,
                        enum layout layout, int ranks)
{
    bool has_near = machine->near_type != HWLOC_OBJ_MACHINE;
    int type = has_near ? machine->near_type : HWLOC_OBJ_PACKAGE;
    int load[MOST] = {0}, least = ranks, most = 0, far = 0;
    hwloc_cpuset_t binding = hwloc_bitmap_alloc();

    for (int rank = 0; rank < ranks; rank++) {
        int part = lay_out(type, layout, rank, ranks, binding);
        int gpu = nearest_gpu(topology, near, machine->gpus, binding, rank, ranks);
        if (gpu < 0 || gpu >= machine->gpus)
            return "a rank has no GPU";
        load[gpu]++;
        far += !hwloc_bitmap_intersects(near[gpu], cores_of(type, part));
    }
    hwloc_bitmap_free(binding);

    for (int gpu = 0; gpu < machine->gpus; gpu++) {
        least = load[gpu] < least ? load[gpu] : least;
        most = load[gpu] > most ? load[gpu] : most;
    }
    /* Runs of unequal length leave the parts themselves uneven. */
    bool uneven_runs = (layout == PARTS_IN_RUNS || layout == CORES_IN_RUNS) &&
                       ranks % hwloc_get_nbobjs_by_type(topology, type);
    if (ranks <= machine->gpus ? most > 1 : most - least > 1 && !uneven_runs)
        return "the deal is uneven";
    if (has_near && layout != UNBOUND && layout < FIRST_CORES && far)
        return "a rank is far from its GPU";
    return NULL;
}

int main(void)
{
    int failures = 0;

    for (size_t m = 0; m < sizeof machines / sizeof *machines; m++) {
        const struct machine *machine = &machines[m];
        hwloc_cpuset_t near[MOST], unknown = hwloc_bitmap_alloc();

        if (hwloc_topology_init(&topology) ||
            hwloc_topology_set_synthetic(topology, machine->description) ||
            hwloc_topology_load(topology))
            abort();
        for (int i = 0; i < machine->gpus; i++)
            near[i] =
                machine->nodes[i] < 0 ? unknown : cores_of(HWLOC_OBJ_NUMANODE, machine->nodes[i]);

        for (int layout = 0; layout < LAYOUTS; layout++)
            for (int ranks = 1; ranks <= 16; ranks++) {
                const char *fault = deal(machine, near, layout, ranks);
                if (fault)
                    printf("FAILED on machine %zu with layout %d and %d ranks: %s\n", m, layout,
                           ranks, fault);
                failures += fault != NULL;
            }
        hwloc_bitmap_free(unknown);
        hwloc_topology_destroy(topology);
    }
    return failures != 0;
}
