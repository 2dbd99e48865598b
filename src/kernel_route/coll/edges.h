/* Turns the plan of a collective into the edges and offers of an attempt. */
#ifndef MS_KERNEL_ROUTE_COLL_EDGES_H
#define MS_KERNEL_ROUTE_COLL_EDGES_H

#include "coll/collective.h"
#include "kernel_route/channel/parts.h"

/* Adds to the signature what all ranks have to agree on. */
void ms_edges_sign(struct ms_attempt *attempt, uint64_t agreed);

/* Also chooses the attempt's kernel and grid, and sets the collective's counts of bytes. False if
 * no kernel can do it. */
bool ms_edges_add(struct ms_gate_builder *builder, const struct ms_channel *channel,
                  struct ms_collective *collective);

#endif
