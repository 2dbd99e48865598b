/* Works out a group's place in its fabric. */
#include "config.h"

#include "comm/group.h"

#include "util/error.h"
#include "util/memory.h"

static int translate(struct ms_group *group, MPI_Group own)
{
    MPI_Group all = group->fabric->group;
    int same;
    int err = MPI_SUCCESS;

    PMPI_Group_compare(own, all, &same);
    if (same != MPI_IDENT) {
        int *ranks = ms_calloc((size_t)group->size, sizeof *ranks);
        group->in_fabric = ms_calloc((size_t)group->size, sizeof *ranks);
        if (!ranks || !group->in_fabric)
            err = ms_fail(MPI_ERR_NO_MEM, "no host memory for a stream communicator");
        for (int rank = 0; rank < group->size && !err; rank++)
            ranks[rank] = rank;
        if (!err)
            PMPI_Group_translate_ranks(own, group->size, ranks, all, group->in_fabric);
        free(ranks);
    }
    return err;
}

/* counts has a zero for each node. */
static int list_nodes(struct ms_group *group, int *counts)
{
    int home = ms_group_node(group, group->rank);

    for (int rank = 0; rank < group->size; rank++) {
        if (rank == group->rank)
            group->local_rank = counts[home];
        group->node_count += !counts[ms_group_node(group, rank)]++;
    }
    group->local = ms_calloc((size_t)counts[home], sizeof *group->local);
    group->rail = ms_calloc((size_t)group->node_count, sizeof *group->rail);
    if (!group->local || !group->rail)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a stream communicator");

    group->fewest = group->size;
    for (int rank = 0; rank < group->size; rank++) {
        group->fewest = MS_MIN(group->fewest, counts[ms_group_node(group, rank)]);
        group->most = MS_MAX(group->most, counts[ms_group_node(group, rank)]);
    }
    memset(counts, 0, (size_t)group->fabric->size * sizeof *counts);
    for (int rank = 0, rail = 0; rank < group->size; rank++) {
        if (ms_group_node(group, rank) == home)
            group->local[group->local_count++] = rank;
        if (rank == group->rank)
            group->rail_rank = rail;
        if (counts[ms_group_node(group, rank)]++ == group->local_rank)
            group->rail[rail++] = rank;
    }
    return MPI_SUCCESS;
}

static int create(struct ms_fabric *fabric, MPI_Group own, int size, int rank,
                  struct ms_group **out)
{
    struct ms_group *group = ms_calloc(1, sizeof *group);

    if (!group)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a stream communicator");
    group->refs = 1;
    group->fabric = fabric;
    fabric->refs++;
    group->size = size;
    group->rank = rank;

    int *counts = ms_calloc((size_t)fabric->size, sizeof *counts);
    int err = counts ? translate(group, own)
                     : ms_fail(MPI_ERR_NO_MEM, "no host memory for a stream communicator");
    if (!err)
        err = list_nodes(group, counts);
    free(counts);
    if (err)
        ms_group_release(group);
    else
        *out = group;
    return err; // NOLINT(clang-analyzer-unix.Malloc): it does not follow the atomic count
}

int ms_group_create(struct ms_fabric *fabric, MPI_Comm comm, struct ms_group **group)
{
    MPI_Group own;
    int size;
    int rank;

    PMPI_Comm_group(comm, &own);
    PMPI_Comm_size(comm, &size);
    PMPI_Comm_rank(comm, &rank);
    int err = create(fabric, own, size, rank, group);
    PMPI_Group_free(&own);
    return err;
}

int ms_group_create_from(struct ms_fabric *fabric, const int *ranks, int size,
                         struct ms_group **group)
{
    MPI_Group own;
    int rank;

    PMPI_Group_incl(fabric->group, size, ranks, &own);
    PMPI_Group_rank(own, &rank);
    int err = create(fabric, own, size, rank, group);
    PMPI_Group_free(&own);
    return err;
}

struct ms_group *ms_group_retain(struct ms_group *group)
{
    if (group)
        group->refs++;
    return group;
}

void ms_group_release(struct ms_group *group)
{
    if (!group || --group->refs)
        return;
    ms_fabric_release(group->fabric);
    free(group->in_fabric);
    free(group->local);
    free(group->rail);
    free(group);
}

/* If all have the GPU of the first, there is no need to compare the others. */
enum ms_link_type ms_group_link_type(const struct ms_group *group, const struct ms_device *device)
{
    enum ms_link_type slowest = MS_SAME_GPU;

    for (int a = 0; a < group->local_count && (!a || slowest != MS_SAME_GPU); a++) {
        const struct ms_endpoint *one = ms_group_peer(group, group->local[a]).endpoint;
        for (int b = a + 1; b < group->local_count; b++) {
            const struct ms_endpoint *other = ms_group_peer(group, group->local[b]).endpoint;
            const enum ms_link_type joins = ms_link_type_between(one, other, device);
            slowest = MS_MAX(slowest, joins);
        }
    }
    return slowest;
}
