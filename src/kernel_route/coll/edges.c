/* An edge is what one rank sends to another and receives from it. Both know its lengths, and so
 * whether each way goes in one shot. A long way is copied by one of the two, which the other offers
 * its buffer. A reduction has an edge with every rank, and rounds as the general route does. */
#include "config.h"

#include "kernel_route/coll/edges.h"

#include <string.h>

#include "coll/algorithm.h"

enum {
    ONE_SHOT_BLOCK_BYTES = MS_THREADS / 32 * MS_WARP_BYTES,
    LARGE_BLOCK_BYTES = 16 << 10,
    SMALL_GRID_BYTES = 6 << 20, /* up to which its quicker start outweighs more blocks */
    VECTOR_BYTES = 16
};

/* Some bytes of an end. */
struct side {
    const struct ms_end *end;
    struct ms_range range;
};

struct edge {
    int peer, lane;
    struct side send, receive;
};

struct writer {
    struct ms_gate_builder *builder;
    const struct ms_channel *channel;
    const struct ms_plan *plan;
    struct ms_collective_attempt *attempt;
    struct edge edges[MS_EDGES];
    int count;
    unsigned lanes;
    size_t moved, pushed; /* bytes that leave this rank, and those that go in one shot */
    size_t load;          /* about the bytes that this rank's grid has to move */
    bool failed;
};

static bool is_self(const struct writer *writer, const struct edge *edge)
{
    return edge->peer == writer->channel->rank;
}

static bool is_long(const struct writer *writer, const struct side *side)
{
    return side->range.bytes > writer->attempt->one_shot_bytes;
}

static struct ms_view view_of(const struct side *side)
{
    return side->range.bytes ? ms_view_from(side->end->buffer.view, side->range.first)
                             : (struct ms_view){0};
}

static size_t weight_of(const struct side *side)
{
    const struct ms_view view = view_of(side);

    return ms_view_weight(&view, side->range.bytes);
}

/* ---- Places ---- */

static void divide_inbox(struct writer *writer, unsigned lanes)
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

static uint32_t place_of(const struct writer *writer, int from, int to, int lane)
{
    return ms_place_of((unsigned)from, (unsigned)to) * writer->lanes + (unsigned)lane;
}

/* ---- Parts ---- */

static void add_ends(struct writer *writer)
{
    const int self = writer->channel->rank;

    for (const struct edge *edge = writer->edges; edge < writer->edges + writer->count; edge++) {
        ms_attempt_add(writer->builder, MS_ROLE_PUT, edge->peer, view_of(&edge->send),
                       edge->send.range.bytes)
            ->place = place_of(writer, self, edge->peer, edge->lane);
        ms_attempt_add(writer->builder, MS_ROLE_PUT, edge->peer, view_of(&edge->receive),
                       edge->receive.range.bytes)
            ->place = place_of(writer, edge->peer, self, edge->lane);
    }
}

static void add_offer(struct writer *writer, const struct edge *edge, enum ms_offer_kind kind,
                      struct ms_view view, const struct ms_rkey *rkey)
{
    struct ms_attempt_part *part =
        ms_attempt_offer(writer->builder, writer->channel, edge->peer, view, 0, rkey);

    if (rkey->is_vmm && ms_gate_is_captured(writer->builder->gate))
        writer->attempt->traits |= MS_OFFERS_VMM;
    if (part)
        part->place =
            place_of(writer, writer->channel->rank, edge->peer, edge->lane) * MS_OFFER_KINDS + kind;
    writer->failed = writer->failed || !part;
}

static bool can_offer(const struct writer *writer, const struct edge *edge, const struct side *side)
{
    return ms_transfer_can_offer(writer->channel->comm, edge->peer, &side->end->buffer,
                                 &side->end->rkey);
}

static void offer(struct writer *writer, const struct edge *edge, const struct side *side)
{
    if (!side->range.bytes)
        return;
    writer->attempt->offered_to |= 1U << edge->peer;
    if (can_offer(writer, edge, side))
        add_offer(writer, edge, side == &edge->send ? MS_OFFER_OF_SEND : MS_OFFER_OF_RECEIVE,
                  view_of(side), &side->end->rkey);
    else
        writer->attempt->traits |= MS_CANNOT_OFFER;
}

static void expect_offer(struct writer *writer, const struct edge *edge, unsigned part)
{
    writer->builder->attempt.parts[part].is_offered = true;
    writer->attempt->offered_by |= 1U << edge->peer;
}

/* The ranks mostly have the same kinds of memory, so one whose buffers can all be mapped takes none
 * for a ring. Should it then need one, all take the general route. */
static bool expects_rings(const struct writer *writer)
{
    bool expects = writer->attempt->traits & MS_CANNOT_OFFER;

    for (const struct edge *edge = writer->edges; edge < writer->edges + writer->count; edge++)
        expects = expects || (!is_self(writer, edge) && is_long(writer, &edge->receive) &&
                              !edge->receive.end->rkey.id);
    return expects;
}

static void offer_ring(struct writer *writer)
{
    const bool reduces = writer->attempt->traits & MS_REDUCES_DATA;
    const struct ms_block *ring = ms_channel_ring();
    struct ms_rkey rkey;

    if (!ring) {
        writer->failed = writer->failed || writer->attempt->traits & MS_CANNOT_OFFER;
        return;
    }
    ms_rkey_of_block(ring, &rkey);
    writer->attempt->traits |= MS_OFFERS_RING;
    writer->builder->attempt.ring = (uintptr_t)ring->at;
    for (const struct edge *edge = writer->edges; edge < writer->edges + writer->count; edge++)
        if (!is_self(writer, edge) && (reduces || is_long(writer, &edge->receive)))
            add_offer(writer, edge, MS_OFFER_OF_RING, ms_view_of_block(ring), &rkey);
}

/* ---- Kernels and grids ---- */

/* Whether the plain kernels take the edges, whose data has to be in whole units. */
static bool is_plain(const struct writer *writer, size_t unit)
{
    uintptr_t bits = 0;

    if (writer->builder->attempt.flags & MS_HURRIED || writer->channel->ranks == 1 ||
        writer->lanes > 1)
        return false;
    for (const struct edge *edge = writer->edges; edge < writer->edges + writer->count; edge++) {
        const struct ms_view from = view_of(&edge->send);
        const struct ms_view to = view_of(&edge->receive);
        if (from.layout || to.layout)
            return false;
        bits |= (uintptr_t)from.at | (uintptr_t)to.at | edge->send.range.bytes |
                edge->receive.range.bytes;
    }
    return bits % unit == 0;
}

static unsigned blocks_for(size_t bytes, size_t each)
{
    return (unsigned)MS_MAX((bytes + each - 1) / each, 1);
}

static void choose_one_shot(struct writer *writer, enum ms_attempt_kind kind)
{
    writer->builder->attempt.kind = (uint8_t)kind;
    writer->builder->blocks = MS_MIN(blocks_for(writer->load, ONE_SHOT_BLOCK_BYTES), MS_SMALL_GRID);
}

static void choose_large(struct writer *writer, bool may_be_plain)
{
    const unsigned blocks = blocks_for(writer->load, LARGE_BLOCK_BYTES);

    writer->builder->attempt.kind = MS_ATTEMPT_LARGE_COLLECTIVE;
    writer->builder->blocks =
        writer->load <= SMALL_GRID_BYTES ? MS_MIN(blocks, MS_SMALL_GRID) : blocks;
    if (!expects_rings(writer)) {
        if (may_be_plain && writer->builder->blocks <= MS_SMALL_GRID)
            writer->attempt->traits |= MS_IS_PLAIN;
        return;
    }
    if (writer->attempt->traits & MS_RECEIVES_LONG)
        offer_ring(writer);
    writer->builder->blocks = MS_MIN(2 * blocks, MS_RING_CHANNELS);
    if (writer->attempt->traits & MS_CANNOT_OFFER)
        writer->pushed = writer->moved;
}

/* ---- Moving data ---- */

/* Repeated edges pair up in order. */
static struct edge *find_edge(struct writer *writer, uint8_t *used, const struct ms_end *end)
{
    struct edge *edge = writer->edges;
    int lane = end->edge;

    while (used[end->peer] >> lane & 1)
        lane++;
    used[end->peer] |= 1U << lane;
    writer->failed = writer->failed || lane >= (int)writer->lanes;
    if (writer->failed || !end->buffer.bytes)
        return NULL;

    while (edge < writer->edges + writer->count && (edge->peer != end->peer || edge->lane != lane))
        edge++;
    if (edge == writer->edges + writer->count)
        writer->edges[writer->count++] = (struct edge){.peer = end->peer, .lane = lane};
    return edge;
}

/* The sender adds this to the signature, and the receiver takes it away. */
static uint32_t sign_part(int from, int to, int lane, const struct ms_end *end)
{
    const int which = from * 4096 + to * 256 + end->edge * 16 + lane;

    return (uint32_t)ms_mix(end->buffer.bytes, (uint64_t)which);
}

static void pair_ends(struct writer *writer)
{
    const struct ms_plan *plan = writer->plan;
    const int self = writer->channel->rank;
    uint8_t used[2][MS_CHANNEL_RANKS] = {{0}};

    for (const struct ms_end *end = plan->ends; end < plan->receives + plan->receive_count; end++) {
        const bool sends = end < plan->receives;
        struct edge *edge = find_edge(writer, used[sends], end);

        if (!edge)
            continue;
        *(sends ? &edge->send : &edge->receive) = (struct side){end, {0, end->buffer.bytes}};
        writer->attempt->signature += sends ? sign_part(self, end->peer, edge->lane, end)
                                            : -sign_part(end->peer, self, edge->lane, end);
    }
    if (!writer->count)
        writer->edges[writer->count++] = (struct edge){.peer = self};
}

/* Puts the edge with each rank at that rank's index. */
static void spread_edges(struct writer *writer)
{
    struct edge spread[MS_CHANNEL_RANKS];

    for (int rank = 0; rank < writer->channel->ranks; rank++)
        spread[rank] = (struct edge){.peer = rank};
    for (int i = 0; i < writer->count; i++)
        spread[writer->edges[i].peer] = writer->edges[i];
    writer->count = writer->channel->ranks;
    memcpy(writer->edges, spread, (size_t)writer->count * sizeof *spread);
}

static void add_long_move(struct writer *writer, unsigned index)
{
    const struct edge *edge = &writer->edges[index];
    const bool pushes = writer->attempt->traits & MS_PUSHES;
    const struct side *copied = pushes ? &edge->send : &edge->receive;
    const struct side *offered = pushes ? &edge->receive : &edge->send;

    if (is_long(writer, copied))
        writer->attempt->copied |= 1U << index;
    if (is_self(writer, edge))
        return;
    if (is_long(writer, copied))
        expect_offer(writer, edge, pushes ? ms_send_of(index) : ms_receive_of(index));
    if (is_long(writer, offered))
        offer(writer, edge, offered);
    if (is_long(writer, &edge->receive))
        writer->attempt->traits |= MS_RECEIVES_LONG;
}

static void count_move(struct writer *writer, const struct edge *edge)
{
    struct ms_collective_attempt *attempt = writer->attempt;
    const size_t leaving = is_self(writer, edge) ? 0 : edge->send.range.bytes;
    const size_t longer = MS_MAX(edge->send.range.bytes, edge->receive.range.bytes);

    attempt->targets |= leaving ? 1U << edge->peer : 0;
    attempt->longest = (uint32_t)MS_MAX(attempt->longest, longer);
    writer->moved += leaving;
    writer->pushed += is_long(writer, &edge->send) ? 0 : leaving;
}

/* In an allgather a rank pushes, so that it reads its block once. Elsewhere it pulls, which shares
 * a root's work among the others. */
static void add_moves(struct writer *writer)
{
    const struct ms_plan *plan = writer->plan;
    size_t longest_short = 0;
    size_t long_load = 0;

    divide_inbox(writer, ms_verb_has(plan->verb, MS_NEIGHBORLY) ? MS_LANES : 1);
    pair_ends(writer);
    const bool may_be_plain = is_plain(writer, sizeof(uint32_t));
    if (may_be_plain)
        spread_edges(writer);
    add_ends(writer);
    if (plan->verb == MS_ALLGATHER || plan->verb == MS_ALLGATHERV)
        writer->attempt->traits |= MS_PUSHES;
    for (int i = 0; i < writer->count; i++) {
        const struct edge *edge = &writer->edges[i];
        const size_t sent = weight_of(&edge->send);
        const size_t received = weight_of(&edge->receive);

        add_long_move(writer, (unsigned)i);
        count_move(writer, edge);
        longest_short = MS_MAX(longest_short, is_long(writer, &edge->send) ? 0 : sent);
        longest_short = MS_MAX(longest_short, is_long(writer, &edge->receive) ? 0 : received);
        if (is_long(writer, &edge->send) || is_long(writer, &edge->receive))
            long_load += MS_MAX(sent, received);
    }

    /* Every edge gets as many warps as the longest. */
    writer->load = (size_t)writer->count * blocks_for(longest_short, MS_WARP_BYTES) * MS_WARP_BYTES;
    if (!long_load) {
        if (may_be_plain) {
            writer->attempt->traits |= MS_IS_PLAIN;
            writer->load = longest_short;
        }
        choose_one_shot(writer, MS_ATTEMPT_ONE_SHOT_MOVE);
        return;
    }
    writer->attempt->traits |= longest_short ? MS_HAS_SHORT_EDGES : 0;
    writer->load += 2 * long_load;
    writer->failed = writer->failed || (plan->in_place && ms_verb_has(plan->verb, MS_PERSONALIZED));
    writer->attempt->type = MS_F32; /* a lone operand is copied */
    writer->attempt->operands = writer->attempt->traits & MS_PUSHES ? 1 : 0;
    choose_large(writer, !longest_short && is_plain(writer, VECTOR_BYTES));
}

/* ---- Reductions ---- */

static bool scans(const struct ms_plan *plan)
{
    return plan->verb == MS_SCAN || plan->verb == MS_EXSCAN;
}

static bool gets_result(const struct ms_plan *plan, int rank)
{
    return plan->verb == MS_REDUCE ? rank == plan->root : plan->verb != MS_EXSCAN || rank;
}

static size_t longest_block(const struct writer *writer)
{
    size_t longest = 0;

    for (int rank = 0; rank < writer->channel->ranks; rank++)
        longest = MS_MAX(longest, writer->plan->blocks[rank].bytes);
    return longest;
}

/* Every rank that gets a result reduces all the inputs to that. In place, a thread may overwrite
 * only what it has sent itself. */
static void add_one_shot(struct writer *writer)
{
    const struct ms_plan *plan = writer->plan;
    const int self = writer->channel->rank;
    const struct ms_range whole = {0, plan->bytes};
    const size_t result = plan->blocks ? plan->blocks[self].bytes : plan->bytes;

    for (int rank = 0; rank < writer->count; rank++) {
        struct edge *edge = &writer->edges[rank];
        edge->send.range = plan->blocks ? plan->blocks[rank] : whole;
        if (rank == self || !gets_result(plan, rank) || (scans(plan) && rank < self))
            continue;
        writer->attempt->targets |= 1U << rank;
        writer->moved = writer->pushed += edge->send.range.bytes;
    }
    writer->edges[self].receive.range.bytes = gets_result(plan, self) ? result : 0;
    writer->attempt->operands =
        (uint8_t)(scans(plan) ? self + (plan->verb == MS_SCAN) : writer->count);
    writer->failed = plan->blocks && plan->in_place && result > plan->blocks->bytes;
    writer->attempt->longest = (uint32_t)writer->load;
    if (!plan->blocks && !scans(plan) && is_plain(writer, sizeof(uint32_t)))
        writer->attempt->traits |= MS_IS_PLAIN;
    add_ends(writer);
    choose_one_shot(writer, MS_ATTEMPT_ONE_SHOT_REDUCTION);
}

/* Each rank reduces a share, and writes it to all that get the result. */
static void add_two_shots(struct writer *writer)
{
    const struct ms_plan *plan = writer->plan;
    const int self = writer->channel->rank;
    const size_t own = ms_reduce_share(plan, plan->bytes, writer->count, self).bytes;
    struct ms_collective_attempt *attempt = writer->attempt;

    for (int rank = 0; rank < writer->count; rank++) {
        struct edge *edge = &writer->edges[rank];
        const struct ms_range share = ms_reduce_share(plan, plan->bytes, writer->count, rank);

        edge->send.range = share;
        if (plan->blocks ? rank == self : gets_result(plan, self))
            edge->receive.range = (struct ms_range){plan->blocks ? 0 : share.first, share.bytes};
        if (plan->blocks ? rank == self : gets_result(plan, rank) || scans(plan))
            attempt->targets |= 1U << rank;
        attempt->longest = MS_MAX(attempt->longest, (uint32_t)share.bytes);
    }
    add_ends(writer);

    for (const struct edge *edge = writer->edges; edge < writer->edges + writer->count; edge++) {
        const bool writes = own && !plan->blocks && gets_result(plan, edge->peer);
        if (is_self(writer, edge))
            continue;
        offer(writer, edge, &edge->send);
        offer(writer, edge, &edge->receive);
        if (own)
            expect_offer(writer, edge, ms_receive_of((unsigned)edge->peer));
        if (writes)
            expect_offer(writer, edge, ms_send_of((unsigned)edge->peer));
        attempt->traits |= MS_RECEIVES_LONG | (writes ? MS_PUSHES : 0);
        writer->moved += edge->send.range.bytes + (writes ? own : 0);
    }
    writer->load = (size_t)attempt->longest * (size_t)writer->count;
    writer->failed = writer->failed || (plan->blocks && plan->in_place);
    attempt->operands = (uint8_t)writer->count;
    choose_large(writer, !scans(plan) && is_plain(writer, VECTOR_BYTES));
}

static void add_reduction(struct writer *writer)
{
    const struct ms_plan *plan = writer->plan;
    struct ms_collective_attempt *attempt = writer->attempt;

    divide_inbox(writer, 1);
    for (int rank = 0; rank < writer->channel->ranks; rank++)
        writer->edges[writer->count++] =
            (struct edge){rank, .send.end = plan->sends, .receive.end = plan->receives};
    attempt->traits |= MS_REDUCES_DATA | (plan->blocks ? MS_SCATTERS : 0);
    attempt->type = (uint8_t)plan->reducer.reduce_type;
    attempt->op = (uint8_t)plan->reducer.reduce_op;
    attempt->element_shift = (uint8_t)__builtin_ctzll(plan->reducer.layout->size);
    if (scans(plan))
        attempt->mode = plan->verb == MS_SCAN ? MS_REDUCE_SCAN : MS_REDUCE_EXSCAN;

    writer->load = plan->blocks ? longest_block(writer) : plan->bytes;
    if (writer->load <= attempt->one_shot_bytes)
        add_one_shot(writer);
    else
        add_two_shots(writer);
}

bool ms_edges_add(struct ms_gate_builder *builder, const struct ms_channel *channel,
                  struct ms_collective *collective)
{
    const struct ms_plan *plan = collective->plan;
    struct writer writer;

    writer.builder = builder;
    writer.channel = channel;
    writer.plan = plan;
    writer.attempt = &builder->attempt.collective;
    writer.attempt->withdrawals = ms_registration_withdrawals;
    writer.count = 0;
    writer.moved = writer.pushed = 0;
    writer.failed = false;
    if (ms_verb_has(plan->verb, MS_REDUCES))
        add_reduction(&writer);
    else
        add_moves(&writer);
    writer.attempt->traits |= builder->blocks <= MS_SMALL_GRID ? MS_HAS_SMALL_GRID : 0;
    collective->moved = writer.moved;
    collective->relayed = writer.pushed;
    return !writer.failed;
}
