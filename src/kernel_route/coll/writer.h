/* What the files of this folder share, as they write an attempt.
 *
 * An edge is what one rank sends to another and receives from it. Both know its lengths, and so
 * whether each way goes in one shot. A long way is copied by one of the two, which the other offers
 * its buffer. */
#ifndef MS_KERNEL_ROUTE_COLL_WRITER_H
#define MS_KERNEL_ROUTE_COLL_WRITER_H

#include <sys/param.h>

#include "coll/algorithm.h"
#include "kernel_route/coll/edges.h"

/* Some bytes of an end. */
struct ms_edge_side {
    const struct ms_end *end;
    struct ms_range range;
};

struct ms_edge {
    int peer, lane;
    struct ms_edge_side send, receive;
};

struct ms_edge_writer {
    struct ms_gate_builder *builder;
    const struct ms_channel *channel;
    const struct ms_plan *plan;
    struct ms_collective_attempt *attempt;
    struct ms_edge edges[MS_EDGES];
    int count;
    unsigned lanes;
    size_t moved, pushed; /* bytes that leave this rank, and those that go in one shot */
    size_t load;          /* about the bytes that this rank's grid has to move */
    const struct ms_link_policy *policy; /* for what is longer than one shot */
    bool failed;
};

static inline bool ms_edge_is_self(const struct ms_edge_writer *writer, const struct ms_edge *edge)
{
    return edge->peer == writer->channel->rank;
}

static inline bool ms_side_is_long(const struct ms_edge_writer *writer,
                                   const struct ms_edge_side *side)
{
    return side->range.bytes > writer->attempt->one_shot_bytes;
}

static inline struct ms_view ms_side_view(const struct ms_edge_side *side)
{
    return side->range.bytes ? ms_view_from(side->end->buffer.view, side->range.first)
                             : (struct ms_view){0};
}

static inline size_t ms_side_weight(const struct ms_edge_side *side)
{
    const struct ms_view view = ms_side_view(side);

    return ms_view_weight(&view, side->range.bytes);
}

static inline unsigned ms_blocks_for(size_t bytes, size_t each)
{
    return (unsigned)MS_MAX(howmany(bytes, each), 1);
}

/* ---- edges.c ---- */

void ms_edges_divide_inbox(struct ms_edge_writer *writer, unsigned lanes);

/* Sets the policy, which has to come before any offer. */
void ms_edges_select_policy(struct ms_edge_writer *writer);

/* These add parts: the ends of all edges first, and then the offers. */
void ms_edges_add_ends(struct ms_edge_writer *writer);
void ms_edges_offer(struct ms_edge_writer *writer, const struct ms_edge *edge,
                    const struct ms_edge_side *side);
void ms_edges_expect_offer(struct ms_edge_writer *writer, const struct ms_edge *edge,
                           unsigned part);

/* Whether the plain kernels take the edges, whose data has to be in whole units. */
bool ms_edges_are_plain(const struct ms_edge_writer *writer, size_t unit);

/* Each of these chooses the kernel and its grid, by the load. */
void ms_edges_choose_one_shot(struct ms_edge_writer *writer, enum ms_attempt_kind kind);
void ms_edges_choose_large(struct ms_edge_writer *writer, bool may_be_plain);

/* ---- moves.c ---- */

void ms_edges_add_moves(struct ms_edge_writer *writer);

/* ---- reductions.c ---- */

void ms_edges_add_reduction(struct ms_edge_writer *writer);

/* False, with nothing added, unless this is a broadcast that the other ranks should pass on. */
bool ms_edges_add_spread(struct ms_edge_writer *writer);

#endif
