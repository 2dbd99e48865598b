/* The simulated ranks: their nodes, their topology, and the memory that they can get or map. */
#include "simulator.h"

#include <stdlib.h>

struct ms_comm comms[MOST_RANKS];
int node_of[MOST_RANKS];
int current;

static struct ms_fabric fabrics[MOST_RANKS]; /* of the first rank on each node */
struct ms_inbox inbox;
static struct ms_endpoint nearby = {.inbox = &inbox}, self = {.inbox = &inbox};

static int smallest_factor(int number)
{
    int factor = 2;

    while (factor < number && number % factor)
        factor++;
    return MS_MIN(factor, number);
}

static int first_on_node(int rank)
{
    int half = (trial.ranks + 1) / 2;
    int first = 0;

    switch (trial.layout) {
    case RANK_PER_NODE:
        return rank;
    case EVEN:
        return rank - rank % smallest_factor(trial.ranks);
    case UNEVEN:
        for (int size = 1; first + size <= rank; size++)
            first += size;
        return first;
    case HALVES:
        return rank < half ? 0 : half;
    case INTERLEAVED:
        return rank % 3;
    default:
        return 0;
    }
}

void cluster_open(void)
{
    ms_self = &self; /* without which nothing is exported */
    for (int backend = 0; backend < MS_BACKENDS; backend++)
        inbox.has_device[backend] = inbox.has_kernels[backend] = true;
    for (int rank = 0; rank < trial.ranks; rank++) {
        node_of[rank] = first_on_node(rank);
        fabrics[rank] = (struct ms_fabric){
            .refs = 1, .comm = MPI_COMM_WORLD, .size = trial.ranks, .nodes = node_of};
        PMPI_Comm_group(MPI_COMM_WORLD, &fabrics[rank].group);
        fabrics[rank].neighbours = calloc((size_t)trial.ranks, sizeof(struct ms_endpoint *));
        CHECK(fabrics[rank].neighbours);
        fabrics[node_of[rank]].neighbours[rank] = &nearby;
    }
    for (current = 0; current < trial.ranks; current++) {
        comms[current] = (struct ms_comm){.refs = 1, .context = 4};
        CHECK(!ms_group_create(&fabrics[node_of[current]], MPI_COMM_WORLD, &comms[current].group));
    }
}

void cluster_close(void)
{
    for (int rank = 0; rank < trial.ranks; rank++) {
        CHECK(comms[rank].refs == 1); /* or a task was never destroyed */
        ms_group_release(comms[rank].group);
        free(fabrics[rank].neighbours);
        PMPI_Group_free(&fabrics[rank].group);
    }
}

int edge_count(void)
{
    return trial.topology == MULTIGRAPH ? 3 : 4;
}

/* A grid has two dimensions, of which the first is as short as can be. */
int neighbour(int rank, int edge, bool incoming)
{
    static const int distances[] = {1, 3, 1};
    int rows = smallest_factor(trial.ranks);
    int sizes[2] = {rows, trial.ranks / rows};
    int at[2] = {rank / sizes[1], rank % sizes[1]};
    int size = sizes[edge / 2];

    if (trial.topology == MULTIGRAPH)
        return (rank + (incoming ? -1 : 1) * distances[edge] + 3 * trial.ranks) % trial.ranks;
    at[edge / 2] += edge % 2 ? 1 : -1;
    if (trial.topology == GRID && (at[edge / 2] < 0 || at[edge / 2] == size))
        return MPI_PROC_NULL;
    at[edge / 2] = (at[edge / 2] + size) % size;
    return at[0] * sizes[1] + at[1];
}

/* The linker sends the library's calls here: see Makefile.inc. */
// NOLINTBEGIN(bugprone-reserved-identifier)

int __wrap_PMPI_Comm_rank(MPI_Comm comm, int *rank)
{
    *rank = comm == MPI_COMM_WORLD ? current : 0;
    return MPI_SUCCESS;
}

int __wrap_PMPI_Comm_size(MPI_Comm comm, int *size)
{
    *size = comm == MPI_COMM_WORLD ? trial.ranks : 1;
    return MPI_SUCCESS;
}

int __wrap_PMPI_Topo_test(MPI_Comm comm, int *kind)
{
    (void)comm;
    *kind = trial.topology == MULTIGRAPH ? MPI_DIST_GRAPH : MPI_CART;
    return MPI_SUCCESS;
}

int __wrap_PMPI_Cartdim_get(MPI_Comm comm, int *dimensions)
{
    (void)comm;
    *dimensions = edge_count() / 2;
    return MPI_SUCCESS;
}

int __wrap_PMPI_Cart_shift(MPI_Comm comm, int dimension, int distance, int *below, int *above)
{
    CHECK(comm == MPI_COMM_WORLD && distance == 1);
    *below = neighbour(current, 2 * dimension, true);
    *above = neighbour(current, 2 * dimension + 1, false);
    return MPI_SUCCESS;
}

int __wrap_PMPI_Dist_graph_neighbors_count(MPI_Comm comm, int *in, int *out, int *weighted)
{
    (void)comm;
    *in = *out = edge_count();
    *weighted = true;
    return MPI_SUCCESS;
}

int __wrap_PMPI_Dist_graph_neighbors(MPI_Comm comm, int in, int *sources, int *source_weights,
                                     int out, int *destinations, int *destination_weights)
{
    CHECK(comm == MPI_COMM_WORLD && in == edge_count() && out == in);
    for (int edge = 0; edge < in; edge++) {
        sources[edge] = neighbour(current, edge, true);
        destinations[edge] = neighbour(current, edge, false);
        source_weights[edge] = destination_weights[edge] = 1;
    }
    return MPI_SUCCESS;
}

/* All ranks share the pools, so what one finds free must not depend on the others. */
struct ms_block *__wrap_ms_pool_take(struct ms_pool *pool, size_t bytes)
{
    struct ms_block *block = NULL;
    size_t rounded = 256; /* few sizes, so that blocks are used again */

    while (rounded < bytes)
        rounded *= 2;
    if (trial.memory != ODD_WITHOUT_POOL || current != trial.odd)
        CHECK(!ms_pool_get(pool, rounded, &block));
    return block;
}

int __real_ms_block_take_host(struct ms_pool *pinned, size_t bytes, struct ms_block **block);

int __wrap_ms_block_take_host(struct ms_pool *pinned, size_t bytes, struct ms_block **block)
{
    *block = pinned ? __wrap_ms_pool_take(pinned, bytes) : NULL;
    return *block ? MPI_SUCCESS : __real_ms_block_take_host(NULL, bytes, block);
}

int __wrap_ms_ipc_try_open(struct ms_endpoint *owner, const struct ms_rkey *rkey,
                           struct ms_device *device, struct ms_view *view,
                           struct ms_mapping **mapping)
{
    CHECK(owner == &nearby);
    *view =
        (struct ms_view){.at = (char *)(uintptr_t)(rkey->base + rkey->offset), .device = device};
    *mapping = NULL;
    return trial.memory == ODD_CANNOT_MAP && current == trial.odd ? MPI_ERR_ACCESS : MPI_SUCCESS;
}

// NOLINTEND(bugprone-reserved-identifier)
