/* Gives edges their places and their offers, and chooses the kernel that takes them. */
#include "config.h"

#include "kernel_route/coll/edges.h"

#include "comm/stream.h"
#include "kernel_route/channel/ring.h"
#include "kernel_route/coll/writer.h"

enum {
    ONE_SHOT_BLOCK_BYTES = MS_THREADS / 32 * MS_WARP_BYTES,
    LARGE_BLOCK_BYTES = 16 << 10
};

/* ---- Places ---- */

void ms_edges_divide_inbox(struct ms_edge_writer *writer, unsigned lanes)
{
    const int ranks = writer->channel->ranks;
    const unsigned places = (unsigned)MS_MAX(ranks - 1, 1) * lanes;
    struct ms_collective_attempt *attempt = writer->attempt;

    writer->lanes = lanes;
    while (1U << attempt->places_shift < places)
        attempt->places_shift++;
    attempt->one_shot_bytes = (uint32_t)MS_MIN(ms_select_one_shot_bytes(ranks),
                                               (size_t)MS_ONE_SHOT_BYTES >> attempt->places_shift);
}

static uint32_t place_of(const struct ms_edge_writer *writer, int from, int to, int lane)
{
    return ms_place_of((unsigned)from, (unsigned)to) * writer->lanes + (unsigned)lane;
}

/* ---- Parts ---- */

void ms_edges_select_policy(struct ms_edge_writer *writer)
{
    const struct ms_gate *gate = writer->builder->gate;

    writer->policy = ms_select_link_policy(writer->channel->comm->group, gate->copier.device,
                                           gate->stream && gate->stream->in_background);
}

/* Whether the links make it better to go through the rings, whatever the buffers are. */
static bool prefers_rings(const struct ms_edge_writer *writer)
{
    const bool reads_peers = (writer->attempt->traits & (MS_PUSHES | MS_REDUCES_DATA)) != MS_PUSHES;

    return writer->policy->avoids_peers || (writer->policy->avoids_reads && reads_peers);
}

void ms_edges_add_ends(struct ms_edge_writer *writer)
{
    const int self = writer->channel->rank;

    for (const struct ms_edge *edge = writer->edges; edge < writer->edges + writer->count; edge++) {
        ms_attempt_add(writer->builder, MS_ROLE_PUT, edge->peer, ms_side_view(&edge->send),
                       edge->send.range.bytes)
            ->place = place_of(writer, self, edge->peer, edge->lane);
        ms_attempt_add(writer->builder, MS_ROLE_PUT, edge->peer, ms_side_view(&edge->receive),
                       edge->receive.range.bytes)
            ->place = place_of(writer, edge->peer, self, edge->lane);
    }
}

static void place_offer(struct ms_edge_writer *writer, const struct ms_edge *edge,
                        enum ms_offer_kind kind, struct ms_attempt_part *part)
{
    if (part)
        part->place =
            place_of(writer, writer->channel->rank, edge->peer, edge->lane) * MS_OFFER_KINDS + kind;
    writer->failed = writer->failed || !part;
}

static void add_offer(struct ms_edge_writer *writer, const struct ms_edge *edge,
                      enum ms_offer_kind kind, struct ms_view view, const struct ms_rkey *rkey)
{
    if (rkey->is_vmm && ms_gate_is_captured(writer->builder->gate))
        writer->attempt->traits |= MS_OFFERS_VMM;
    place_offer(writer, edge, kind,
                ms_attempt_offer(writer->builder, writer->channel, edge->peer, view, 0, rkey));
}

static bool can_offer(const struct ms_edge_writer *writer, const struct ms_edge *edge,
                      const struct ms_edge_side *side)
{
    return ms_transfer_can_offer(writer->channel->comm, edge->peer, &side->end->buffer,
                                 &side->end->rkey);
}

void ms_edges_offer(struct ms_edge_writer *writer, const struct ms_edge *edge,
                    const struct ms_edge_side *side)
{
    if (!side->range.bytes)
        return;
    writer->attempt->offered_to |= 1U << edge->peer;
    if (!prefers_rings(writer) && can_offer(writer, edge, side))
        add_offer(writer, edge, side == &edge->send ? MS_OFFER_OF_SEND : MS_OFFER_OF_RECEIVE,
                  ms_side_view(side), &side->end->rkey);
    else
        writer->attempt->traits |= MS_CANNOT_OFFER;
}

void ms_edges_expect_offer(struct ms_edge_writer *writer, const struct ms_edge *edge, unsigned part)
{
    writer->builder->attempt.parts[part].is_offered = true;
    writer->attempt->offered_by |= 1U << edge->peer;
}

/* The ranks mostly have the same kinds of memory, so one whose buffers can all be mapped takes none
 * for a ring. Should it then need one, all take the general route. */
static bool expects_rings(const struct ms_edge_writer *writer)
{
    bool expects = writer->attempt->traits & MS_CANNOT_OFFER || prefers_rings(writer);

    for (const struct ms_edge *edge = writer->edges; edge < writer->edges + writer->count; edge++)
        expects =
            expects || (!ms_edge_is_self(writer, edge) && ms_side_is_long(writer, &edge->receive) &&
                        !edge->receive.end->rkey.id);
    return expects;
}

/* Gives our host ring in the addresses of each peer that is to fill that one. */
static void find_host_rings(struct ms_edge_writer *writer, uint64_t *in_peers)
{
    const struct ms_channel *channel = writer->channel;

    if (!writer->policy->avoids_peers || !ms_host_rings_open(channel))
        return;
    writer->attempt->host_ring =
        (uintptr_t)channel->peers[channel->rank].endpoint->inbox->host_ring;
    for (int peer = 0; peer < channel->ranks; peer++)
        if ((in_peers[peer] = ms_host_ring_in(channel, peer)))
            writer->attempt->from_host |= 1U << peer;
}

static void offer_rings(struct ms_edge_writer *writer, const uint64_t *host_rings)
{
    const bool reduces = writer->attempt->traits & MS_REDUCES_DATA;
    const struct ms_block *ring = ms_device_ring();
    struct ms_rkey rkey;

    if (!ring) {
        writer->failed = writer->failed || writer->attempt->traits & MS_CANNOT_OFFER;
        return;
    }
    ms_rkey_of_block(ring, &rkey);
    writer->attempt->traits |= MS_OFFERS_RING;
    writer->builder->attempt.ring = (uintptr_t)ring->at;
    for (const struct ms_edge *edge = writer->edges; edge < writer->edges + writer->count; edge++) {
        const struct ms_view on_host = ms_view_of_host((char *)(uintptr_t)host_rings[edge->peer]);

        if (ms_edge_is_self(writer, edge) || !(reduces || ms_side_is_long(writer, &edge->receive)))
            continue;
        if (on_host.at)
            place_offer(writer, edge, MS_OFFER_OF_RING,
                        ms_attempt_add(writer->builder, MS_ROLE_OFFER, edge->peer, on_host, 0));
        else
            add_offer(writer, edge, MS_OFFER_OF_RING, ms_view_of_block(ring), &rkey);
    }
}

/* A rank that knows less of the links would cut other chunks, so each edge that has any is signed.
 */
static void stagger(struct ms_edge_writer *writer)
{
    const bool reduces = writer->attempt->traits & MS_REDUCES_DATA;
    const uint64_t self = (uint64_t)writer->channel->rank;

    writer->attempt->traits |= MS_STAGGERS;
    for (const struct ms_edge *edge = writer->edges; edge < writer->edges + writer->count; edge++) {
        const uint64_t peer = (uint64_t)edge->peer;

        if (reduces || ms_side_is_long(writer, &edge->send))
            writer->attempt->signature += (uint32_t)ms_mix(MS_STAGGERS + self, peer);
        if (reduces || ms_side_is_long(writer, &edge->receive))
            writer->attempt->signature -= (uint32_t)ms_mix(MS_STAGGERS + peer, self);
    }
}

static void prepare_for_rings(struct ms_edge_writer *writer)
{
    uint64_t host_rings[MS_CHANNEL_RANKS] = {0};

    if (writer->policy->avoids_peers)
        stagger(writer);
    find_host_rings(writer, host_rings);
    if (writer->attempt->traits & MS_RECEIVES_LONG)
        offer_rings(writer, host_rings);
    if (writer->attempt->traits & MS_CANNOT_OFFER)
        writer->pushed = writer->moved;
}

/* ---- Kernels and grids ---- */

bool ms_edges_are_plain(const struct ms_edge_writer *writer, size_t unit)
{
    uintptr_t bits = 0;

    if (writer->channel->ranks == 1 || writer->lanes > 1)
        return false;
    for (const struct ms_edge *edge = writer->edges; edge < writer->edges + writer->count; edge++) {
        const struct ms_view from = ms_side_view(&edge->send);
        const struct ms_view to = ms_side_view(&edge->receive);
        if (from.layout || to.layout)
            return false;
        bits |= (uintptr_t)from.at | (uintptr_t)to.at | edge->send.range.bytes |
                edge->receive.range.bytes;
    }
    return bits % unit == 0;
}

void ms_edges_choose_one_shot(struct ms_edge_writer *writer, enum ms_attempt_kind kind)
{
    writer->builder->attempt.kind = (uint8_t)kind;
    writer->builder->blocks =
        MS_MIN(ms_blocks_for(writer->load, ONE_SHOT_BLOCK_BYTES), MS_SMALL_GRID);
}

void ms_edges_choose_large(struct ms_edge_writer *writer, bool may_be_plain)
{
    const unsigned blocks = ms_blocks_for(writer->load, LARGE_BLOCK_BYTES);
    struct ms_gate_builder *builder = writer->builder;

    builder->attempt.kind = MS_ATTEMPT_LARGE_COLLECTIVE;
    if (expects_rings(writer)) {
        prepare_for_rings(writer);
        builder->blocks = MS_MIN(2 * blocks, MS_RING_CHANNELS);
    } else if (writer->load <= MS_SMALL_GRID_BYTES) {
        builder->blocks = MS_MIN(blocks, MS_SMALL_GRID);
        writer->attempt->traits |= may_be_plain ? MS_IS_PLAIN : 0;
    } else {
        builder->blocks = blocks;
    }

    if (writer->policy->blocks && !(writer->attempt->traits & MS_IS_PLAIN)) {
        builder->blocks = MS_MIN(builder->blocks, writer->policy->blocks);
        builder->all_blocks_stay = true;
        writer->attempt->traits |= MS_CROSSES_LINKS;
    }
}

/* ---- The whole ---- */

/* Each rank takes away what the one before it adds. */
void ms_edges_sign(struct ms_attempt *attempt, uint64_t agreed)
{
    const unsigned before = (attempt->rank + attempt->ranks - 1U) % attempt->ranks;

    attempt->collective.signature +=
        (uint32_t)(ms_mix(agreed, attempt->rank) - ms_mix(agreed, before));
}

bool ms_edges_add(struct ms_gate_builder *builder, const struct ms_channel *channel,
                  struct ms_collective *collective)
{
    const struct ms_plan *plan = collective->plan;
    struct ms_edge_writer writer;

    writer.builder = builder;
    writer.channel = channel;
    writer.plan = plan;
    writer.attempt = &builder->attempt.collective;
    writer.attempt->withdrawals = ms_registration_withdrawals;
    writer.policy = NULL;
    writer.count = 0;
    writer.moved = writer.pushed = 0;
    writer.failed = false;
    if (ms_verb_has(plan->verb, MS_REDUCES))
        ms_edges_add_reduction(&writer);
    else if (!ms_edges_add_spread(&writer))
        ms_edges_add_moves(&writer);
    writer.attempt->traits |= builder->blocks <= MS_SMALL_GRID ? MS_HAS_SMALL_GRID : 0;
    collective->moved = writer.moved;
    collective->relayed = writer.pushed;
    return !writer.failed;
}
