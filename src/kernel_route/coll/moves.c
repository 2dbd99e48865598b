/* The edges of collectives that only move data. */
#include "config.h"

#include "kernel_route/coll/writer.h"

#include <string.h>

/* Repeated edges pair up in order. */
static struct ms_edge *find_edge(struct ms_edge_writer *writer, uint8_t *used,
                                 const struct ms_end *end)
{
    struct ms_edge *edge = writer->edges;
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
        writer->edges[writer->count++] = (struct ms_edge){.peer = end->peer, .lane = lane};
    return edge;
}

/* The sender adds this to the signature, and the receiver takes it away. */
static uint32_t sign_part(int from, int to, int lane, const struct ms_end *end)
{
    const int which = from * 4096 + to * 256 + end->edge * 16 + lane;

    return (uint32_t)ms_mix(end->buffer.bytes, (uint64_t)which);
}

static void pair_ends(struct ms_edge_writer *writer)
{
    const struct ms_plan *plan = writer->plan;
    const int self = writer->channel->rank;
    uint8_t used[2][MS_CHANNEL_RANKS] = {{0}};

    for (const struct ms_end *end = plan->ends; end < plan->receives + plan->receive_count; end++) {
        const bool sends = end < plan->receives;
        struct ms_edge *edge = find_edge(writer, used[sends], end);

        if (!edge)
            continue;
        *(sends ? &edge->send : &edge->receive) =
            (struct ms_edge_side){end, {0, end->buffer.bytes}};
        writer->attempt->signature += sends ? sign_part(self, end->peer, edge->lane, end)
                                            : -sign_part(end->peer, self, edge->lane, end);
    }
    if (!writer->count)
        writer->edges[writer->count++] = (struct ms_edge){.peer = self};
}

/* Puts the edge with each rank at that rank's index. */
static void spread_edges(struct ms_edge_writer *writer)
{
    struct ms_edge spread[MS_CHANNEL_RANKS];

    for (int rank = 0; rank < writer->channel->ranks; rank++)
        spread[rank] = (struct ms_edge){.peer = rank};
    for (int i = 0; i < writer->count; i++)
        spread[writer->edges[i].peer] = writer->edges[i];
    writer->count = writer->channel->ranks;
    memcpy(writer->edges, spread, (size_t)writer->count * sizeof *spread);
}

static void add_long_move(struct ms_edge_writer *writer, unsigned index)
{
    const struct ms_edge *edge = &writer->edges[index];
    const bool pushes = writer->attempt->traits & MS_PUSHES;
    const struct ms_edge_side *copied = pushes ? &edge->send : &edge->receive;
    const struct ms_edge_side *offered = pushes ? &edge->receive : &edge->send;

    if (ms_side_is_long(writer, copied))
        writer->attempt->copied |= 1U << index;
    if (ms_edge_is_self(writer, edge))
        return;
    if (ms_side_is_long(writer, copied))
        ms_edges_expect_offer(writer, edge, pushes ? ms_send_of(index) : ms_receive_of(index));
    if (ms_side_is_long(writer, offered))
        ms_edges_offer(writer, edge, offered);
    if (ms_side_is_long(writer, &edge->receive))
        writer->attempt->traits |= MS_RECEIVES_LONG;
}

static void count_move(struct ms_edge_writer *writer, const struct ms_edge *edge)
{
    struct ms_collective_attempt *attempt = writer->attempt;
    const size_t leaving = ms_edge_is_self(writer, edge) ? 0 : edge->send.range.bytes;
    const size_t longer = MS_MAX(edge->send.range.bytes, edge->receive.range.bytes);

    attempt->targets |= leaving ? 1U << edge->peer : 0;
    attempt->longest = (uint32_t)MS_MAX(attempt->longest, longer);
    writer->moved += leaving;
    writer->pushed += ms_side_is_long(writer, &edge->send) ? 0 : leaving;
}

/* In an allgather a rank pushes, so that it reads its block once. Elsewhere it pulls, which shares
 * a root's work among the others. */
void ms_edges_add_moves(struct ms_edge_writer *writer)
{
    const struct ms_plan *plan = writer->plan;
    size_t longest_short = 0;
    size_t long_load = 0;

    ms_edges_divide_inbox(writer, ms_verb_has(plan->verb, MS_NEIGHBORLY) ? MS_LANES : 1);
    pair_ends(writer);
    const bool may_be_plain = ms_edges_are_plain(writer, sizeof(uint32_t));
    if (may_be_plain)
        spread_edges(writer);
    ms_edges_add_ends(writer);
    if (plan->verb == MS_ALLGATHER || plan->verb == MS_ALLGATHERV)
        writer->attempt->traits |= MS_PUSHES;
    for (int i = 0; i < writer->count; i++) {
        const struct ms_edge *edge = &writer->edges[i];
        const size_t sent = ms_side_weight(&edge->send);
        const size_t received = ms_side_weight(&edge->receive);

        count_move(writer, edge);
        longest_short = MS_MAX(longest_short, ms_side_is_long(writer, &edge->send) ? 0 : sent);
        longest_short =
            MS_MAX(longest_short, ms_side_is_long(writer, &edge->receive) ? 0 : received);
        if (ms_side_is_long(writer, &edge->send) || ms_side_is_long(writer, &edge->receive))
            long_load += MS_MAX(sent, received);
    }

    /* Every edge gets as many warps as the longest. */
    writer->load =
        (size_t)writer->count * ms_blocks_for(longest_short, MS_WARP_BYTES) * MS_WARP_BYTES;
    if (!long_load) {
        if (may_be_plain) {
            writer->attempt->traits |= MS_IS_PLAIN;
            writer->load = longest_short;
        }
        ms_edges_choose_one_shot(writer, MS_ATTEMPT_ONE_SHOT_MOVE);
        return;
    }
    ms_edges_select_policy(writer);
    for (int i = 0; i < writer->count; i++)
        add_long_move(writer, (unsigned)i);
    writer->attempt->traits |= longest_short ? MS_HAS_SHORT_EDGES : 0;
    writer->load += 2 * long_load;
    writer->failed = writer->failed || (plan->in_place && ms_verb_has(plan->verb, MS_PERSONALIZED));
    writer->attempt->type = MS_F32; /* a lone operand is copied */
    writer->attempt->operands = writer->attempt->traits & MS_PUSHES ? 1 : 0;
    ms_edges_choose_large(writer, !longest_short && ms_edges_are_plain(writer, MS_VECTOR_BYTES));
}
