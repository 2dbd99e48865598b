/* Where each rank runs: its host, its cores and its GPU. */

#include "info.h"

#include <hwloc.h>
#include <stdlib.h>
#include <string.h>

static void print_cpus(FILE *section, hwloc_topology_t topology, hwloc_const_cpuset_t cpus)
{
    char list[256];
    int cores = 0;

    for (hwloc_obj_t core = NULL;
         (core = hwloc_get_next_obj_covering_cpuset_by_type(topology, cpus, HWLOC_OBJ_CORE, core));)
        cores++;
    hwloc_bitmap_list_snprintf(list, sizeof list, cpus);
    fprintf(section, "%d core%s (CPUs %s)", cores, cores == 1 ? "" : "s", list);
}

static void print_cores(FILE *section)
{
    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    hwloc_topology_t topology;

    if (!cpus || hwloc_topology_init(&topology))
        fail("no host memory for the topology");
    if (hwloc_topology_load(topology) || hwloc_get_cpubind(topology, cpus, HWLOC_CPUBIND_THREAD))
        fputs("unknown cores", section);
    else
        print_cpus(section, topology, cpus);
    hwloc_topology_destroy(topology);
    hwloc_bitmap_free(cpus);
}

static bool is_true(MPI_Comm comm, const char *key)
{
    return strcmp(ask(comm, MPI_PROC_NULL, key).text, "true") == 0;
}

static void print_gpu(FILE *section, MPI_Comm comm, const struct gpu *gpu)
{
    long sharers = strtol(ask(comm, MPI_PROC_NULL, "device_sharers").text, NULL, 10);
    bool mps = is_true(comm, "side_by_side");

    fprintf(section, "GPU %d (%s), MPS %s\n", gpu->ordinal, gpu->bus_id, mps ? "on" : "off");
    if (sharers > 1 && !mps)
        fprintf(section, "    %ld ranks take turns on this GPU: start MPS, or give each its own\n",
                sharers);
}

void ranks_print(MPI_Comm comm, const struct gpu *gpu)
{
    FILE *section = section_open("Ranks");
    char host[MPI_MAX_PROCESSOR_NAME];
    int length;

    MPI_Get_processor_name(host, &length);
    fprintf(section, "  %d on %s: ", world_rank, host);
    print_cores(section);
    fputs(", ", section);
    if (gpu)
        print_gpu(section, comm, gpu);
    else
        fputs("using no GPU or MPS\n", section);
    if (is_true(comm, "crowded"))
        fputs("    its progress thread has to share a core: give each rank two\n", section);
    section_close(section);
}
