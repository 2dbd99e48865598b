/* The pieces of the reductions, which reduce.c makes on the host and reduce_mapped.c on a device.
 *
 * Both combine the ranks of a node as r0 op (r1 op (r2 ...)), and each element in one place or by
 * the same steps in all, so every rank gets the same bits and so does a rerun. */
#ifndef MS_COLL_REDUCE_H
#define MS_COLL_REDUCE_H

#include "coll/collective.h"

/* Elements in host memory, laid out as their datatype says. */
struct ms_array {
    char *at;
    const struct ms_backend *pinned;
};

struct ms_range {
    size_t first, count;
};

/* Share number index of count elements. */
struct ms_range ms_range_share(size_t count, int shares, int index);

struct ms_view ms_array_view(const struct ms_schedule *schedule, struct ms_array array,
                             size_t count);
struct ms_array ms_array_scratch(struct ms_schedule *schedule, size_t count, bool pinned);

/* The ranks on each node that own a share of the elements. */
int ms_reduce_owners(const struct ms_schedule *schedule);

/* Allreduces an owner's share with the owners of that share on the other nodes. */
void ms_reduce_across_nodes(struct ms_schedule *schedule, struct ms_array in, struct ms_array out,
                            size_t count);

/* The schedule's whole reduction through host memory. */
void ms_reduce_on_host(struct ms_schedule *schedule);

/* Whether the ranks of each node will try to reduce over mapped buffers. */
bool ms_reduce_tries_mapped(const struct ms_plan *plan, const struct ms_group *group);

/* False if this rank will refuse. */
bool ms_reduce_forecast_mapped(struct ms_collective *collective);
void ms_reduce_mapped(struct ms_schedule *schedule);

#endif
