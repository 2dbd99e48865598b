/* Reorders CUDA_VISIBLE_DEVICES. The other GPUs stay visible, since the library maps a peer's
 * memory only on a GPU that it can ask CUDA about. */

#include "config.h"

#include "bind.h"

#include <err.h>
#include <hwloc/glibc-sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpus.h"
#include "nearest.h"
#include "status.h"
#include "util/cores.h"
#include "util/topology.h"

enum {
    MOST_RANKS = 1 << 16
};

static int number_in(const char *name)
{
    const char *text = getenv(name);
    char *end = NULL;
    long value = text ? strtol(text, &end, 10) : -1;

    if (!text || end == text || *end || value < 0 || value > MOST_RANKS)
        errx(EXIT_OURS, "--bind-gpu needs a number in %s, which is '%s'", name, text ? text : "");
    return (int)value;
}

/* The variable lists the tasks of all nodes, as in 4(x2),3. */
static int slurm_ranks(const char *name)
{
    int node = number_in("SLURM_NODEID");
    char *rest = getenv(name);

    while (rest) {
        long tasks = strtol(rest, &rest, 10);
        long nodes = strncmp(rest, "(x", 2) ? 1 : strtol(rest + 2, &rest, 10);
        if (tasks < 1 || tasks > MOST_RANKS || nodes < 1)
            break;
        if (node < nodes)
            return (int)tasks;
        node -= (int)nodes;
        if ((rest = strchr(rest, ',')))
            rest++;
    }
    errx(EXIT_OURS, "--bind-gpu cannot find this node's tasks in %s; start the ranks with srun",
         name);
}

/* Under an mpiexec, Slurm's variables are those of the MPI's daemon. Slurm sets only some of
 * PALS's. */
static void find_place(int *rank, int *ranks)
{
    static const struct {
        const char *rank, *ranks;
        int (*count)(const char *name);
    } launchers[] = {
        {"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", number_in},
        {"MPI_LOCALRANKID", "MPI_LOCALNRANKS", number_in},
        {"SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE", slurm_ranks},
        {"PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE", number_in},
    };

    for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++) {
        if (!getenv(launchers[i].rank))
            continue;
        *rank = number_in(launchers[i].rank);
        *ranks = launchers[i].count(launchers[i].ranks);
        if (*rank >= *ranks)
            errx(EXIT_OURS, "%s is %d, but %s gives this node %d ranks", launchers[i].rank, *rank,
                 launchers[i].ranks, *ranks);
        return;
    }
    warnx("--bind-gpu takes this for the only rank on its node; for another launcher than MPICH's, "
          "Open MPI's, Slurm's or Cray's, set MPI_LOCALRANKID and MPI_LOCALNRANKS");
    *rank = 0;
    *ranks = 1;
}

static hwloc_cpuset_t bitmap_of(hwloc_topology_t topology, const cpu_set_t *cores)
{
    hwloc_cpuset_t bitmap = hwloc_bitmap_alloc();

    if (!bitmap)
        err(EXIT_OURS, "cannot choose a GPU");
    hwloc_cpuset_from_glibc_sched_affinity(topology, bitmap, cores, sizeof *cores);
    return bitmap;
}

static int choose(const struct gpus *gpus, int rank, int ranks)
{
    hwloc_topology_t topology = ms_topology_load();
    hwloc_cpuset_t near[MOST_GPUS];
    cpu_set_t cores;

    if (!topology)
        return rank % gpus->count;
    for (int i = 0; i < gpus->count; i++) {
        ms_topology_near(gpus->at[i].address, &cores);
        near[i] = bitmap_of(topology, &cores);
    }
    ms_cores_binding(&cores);

    hwloc_cpuset_t binding = bitmap_of(topology, &cores);
    int chosen = nearest_gpu(topology, near, gpus->count, binding, rank, ranks);
    hwloc_bitmap_free(binding);
    for (int i = 0; i < gpus->count; i++)
        hwloc_bitmap_free(near[i]);
    hwloc_topology_destroy(topology);
    return chosen;
}

/* Prints what CUDA_VISIBLE_DEVICES calls a device: its entry, a number or a UUID, if there are any.
 */
static void print_name(FILE *list, const char *visible, int ordinal)
{
    if (!visible) {
        fprintf(list, "%d", ordinal);
        return;
    }
    for (; ordinal && strchr(visible, ','); ordinal--)
        visible = strchr(visible, ',') + 1;
    fprintf(list, "%.*s", (int)strcspn(visible, ","), visible);
}

void bind_gpu(void)
{
    struct gpus gpus;
    int rank, ranks;
    char *text;
    size_t length;

    find_place(&rank, &ranks);
    gpus_find(&gpus);
    if (!gpus.count)
        errx(EXIT_OURS, "--bind-gpu needs a GPU, but %s", gpus.problem);
    if (gpus.count == 1)
        return;

    int first = choose(&gpus, rank, ranks);
    FILE *list = open_memstream(&text, &length);
    for (int i = 0; list && i < gpus.count; i++) {
        fputs(i ? "," : "", list);
        print_name(list, getenv("CUDA_VISIBLE_DEVICES"), gpus.at[(first + i) % gpus.count].ordinal);
    }
    if (!list || fclose(list) || setenv("CUDA_VISIBLE_DEVICES", text, 1))
        err(EXIT_OURS, "cannot set CUDA_VISIBLE_DEVICES");
    free(text);
}
