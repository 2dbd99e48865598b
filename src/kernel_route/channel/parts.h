/* Writes attempts, for collectives and messages alike. With the stream's order. */
#ifndef MS_KERNEL_ROUTE_CHANNEL_PARTS_H
#define MS_KERNEL_ROUTE_CHANNEL_PARTS_H

#include "kernel_route/channel/channel.h"

enum {
    MS_LONGEST_PART = 256 << 20
};

void ms_attempt_begin(struct ms_gate_builder *builder, const struct ms_channel *channel,
                      enum ms_attempt_kind kind);

/* Adds a part for bytes at the start of a view, after those that have its role or an earlier one.
 */
struct ms_attempt_part *ms_attempt_add(struct ms_gate_builder *builder, enum ms_role role, int peer,
                                       struct ms_view view, size_t bytes);

/* Likewise for an offer. rkey is on the view's allocation. NULL if the peer can have no
 * registration. */
struct ms_attempt_part *ms_attempt_offer(struct ms_gate_builder *builder,
                                         const struct ms_channel *channel, int peer,
                                         struct ms_view view, size_t bytes,
                                         const struct ms_rkey *rkey);

/* Likewise for a message that is offered through the ring. NULL also if there is none. */
struct ms_attempt_part *ms_attempt_relay(struct ms_gate_builder *builder,
                                         const struct ms_channel *channel, int peer,
                                         struct ms_view view, size_t bytes);

/* False if the attempt would surely decline, for want of these peers. A graph may outlive that. */
static inline bool ms_attempt_has_hope(const struct ms_gate_builder *builder,
                                       const struct ms_channel *channel, unsigned peers)
{
    return ms_gate_is_captured(builder->gate) || !channel->has_greeted ||
           !(peers & ~channel->connected);
}

/* Whether a gate that starts a task on the general route has to keep its stream until the engine
 * has started it: an attempt behind it could get ahead. Until there is a channel, the first attempt
 * declines. */
static inline bool ms_attempt_could_follow(const struct ms_gate_builder *builder,
                                           const struct ms_comm *comm)
{
    if (comm->captured_attempts)
        return true;
    return builder->may_attempt && (ms_gate_is_captured(builder->gate) || comm->channel) &&
           ms_channel_is_possible(comm, builder->gate->copier.device);
}

static inline uint16_t ms_grains(size_t bytes)
{
    return (uint16_t)((bytes + MS_GRAIN - 1) / MS_GRAIN);
}

#endif
