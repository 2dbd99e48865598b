/* The ranks of a full stream communicator: where each is in the fabric, and on which node. */
#ifndef MS_COMM_GROUP_H
#define MS_COMM_GROUP_H

#include "transport/fabric.h"
#include "transport/link_type.h"

struct ms_group {
    atomic_int refs;
    struct ms_fabric *fabric;
    int size, rank;
    int *in_fabric; /* NULL where the ranks are the fabric's */

    int node_count;
    int *local; /* the ranks on this node, in order */
    int local_count, local_rank;
    int fewest, most; /* ranks on any node */
    int *rail;        /* if local_rank < fewest: the rank at that place on each node */
    int rail_rank;
};

/* The ranks of comm, all of which are in the fabric. Local. */
int ms_group_create(struct ms_fabric *fabric, MPI_Comm comm, struct ms_group **group);

/* These ranks of the fabric, which include this one. */
int ms_group_create_from(struct ms_fabric *fabric, const int *ranks, int size,
                         struct ms_group **group);

struct ms_group *ms_group_retain(struct ms_group *group);
void ms_group_release(struct ms_group *group);

/* The slowest between any two of the ranks on this node. */
enum ms_link_type ms_group_link_type(const struct ms_group *group, const struct ms_device *device);

/* The same for the ranks of one node. */
static inline int ms_group_node(const struct ms_group *group, int rank)
{
    return group->fabric->nodes[group->in_fabric ? group->in_fabric[rank] : rank];
}

static inline struct ms_peer ms_group_peer(const struct ms_group *group, int rank)
{
    return ms_fabric_peer(group->fabric, group->in_fabric ? group->in_fabric[rank] : rank);
}

#endif
