/* The edges of reductions, which have one with every rank, and round as the general route does. */
#include "config.h"

#include "kernel_route/coll/writer.h"

static bool scans(const struct ms_plan *plan)
{
    return plan->verb == MS_SCAN || plan->verb == MS_EXSCAN;
}

static bool gives_input(const struct ms_plan *plan, int rank)
{
    return plan->verb != MS_BCAST || rank == plan->root;
}

static bool gets_result(const struct ms_plan *plan, int rank)
{
    if (plan->verb == MS_BCAST)
        return rank != plan->root;
    return plan->verb == MS_REDUCE ? rank == plan->root : plan->verb != MS_EXSCAN || rank;
}

static size_t longest_block(const struct ms_edge_writer *writer)
{
    size_t longest = 0;

    for (int rank = 0; rank < writer->channel->ranks; rank++)
        longest = MS_MAX(longest, writer->plan->blocks[rank].bytes);
    return longest;
}

/* Every rank that gets a result reduces all the inputs to that. In place, a thread may overwrite
 * only what it has sent itself. */
static void add_one_shot(struct ms_edge_writer *writer)
{
    const struct ms_plan *plan = writer->plan;
    const int self = writer->channel->rank;
    const struct ms_range whole = {0, plan->bytes};
    const size_t result = plan->blocks ? plan->blocks[self].bytes : plan->bytes;

    for (int rank = 0; rank < writer->count; rank++) {
        struct ms_edge *edge = &writer->edges[rank];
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
    if (!plan->blocks && !scans(plan) && ms_edges_are_plain(writer, sizeof(uint32_t)))
        writer->attempt->traits |= MS_IS_PLAIN;
    ms_edges_add_ends(writer);
    ms_edges_choose_one_shot(writer, MS_ATTEMPT_ONE_SHOT_REDUCTION);
}

/* ---- In two shots: each rank reduces a share, and writes it to all that get the result ---- */

/* A root's link carries all of the data one way, so a share would add to the busiest link. */
static bool spares_root(const struct ms_edge_writer *writer)
{
    const bool has_root = writer->plan->verb == MS_BCAST || writer->plan->verb == MS_REDUCE;

    return has_root && writer->policy->spares_root && writer->channel->ranks > 2;
}

static struct ms_range share_of(const struct ms_edge_writer *writer, int rank)
{
    const struct ms_plan *plan = writer->plan;

    if (!spares_root(writer))
        return ms_reduce_share(plan, plan->bytes, writer->count, rank);
    if (rank == plan->root)
        return (struct ms_range){0};
    return ms_reduce_share(plan, plan->bytes, writer->count - 1, rank - (rank > plan->root));
}

/* The send to itself tells a kernel its own share. */
static void deal_shares(struct ms_edge_writer *writer)
{
    const struct ms_plan *plan = writer->plan;
    const int self = writer->channel->rank;
    struct ms_collective_attempt *attempt = writer->attempt;

    for (int rank = 0; rank < writer->count; rank++) {
        struct ms_edge *edge = &writer->edges[rank];
        const struct ms_range share = share_of(writer, rank);

        if (gives_input(plan, self) || rank == self)
            edge->send.range = share;
        if (plan->blocks ? rank == self : gets_result(plan, self))
            edge->receive.range = (struct ms_range){plan->blocks ? 0 : share.first, share.bytes};
        if (gives_input(plan, rank))
            attempt->sources |= 1U << rank;
        if (plan->blocks ? rank == self : gets_result(plan, rank) || scans(plan))
            attempt->targets |= 1U << rank;
        attempt->longest = MS_MAX(attempt->longest, (uint32_t)share.bytes);
    }
}

static void add_two_shots(struct ms_edge_writer *writer)
{
    const struct ms_plan *plan = writer->plan;
    const size_t own = share_of(writer, writer->channel->rank).bytes;
    struct ms_collective_attempt *attempt = writer->attempt;

    if (spares_root(writer)) /* which a rank that knows less of the links would not */
        ms_edges_sign(&writer->builder->attempt, ms_mix(plan->bytes, (uint64_t)plan->root));
    deal_shares(writer);
    ms_edges_add_ends(writer);
    for (const struct ms_edge *edge = writer->edges; edge < writer->edges + writer->count; edge++) {
        const bool writes = own && !plan->blocks && gets_result(plan, edge->peer);
        if (ms_edge_is_self(writer, edge))
            continue;
        ms_edges_offer(writer, edge, &edge->send);
        ms_edges_offer(writer, edge, &edge->receive);
        if (own && gives_input(plan, edge->peer))
            ms_edges_expect_offer(writer, edge, ms_receive_of((unsigned)edge->peer));
        if (writes)
            ms_edges_expect_offer(writer, edge, ms_send_of((unsigned)edge->peer));
        attempt->traits |= MS_RECEIVES_LONG | (writes ? MS_PUSHES : 0);
        writer->moved += edge->send.range.bytes + (writes ? own : 0);
    }
    writer->load = (size_t)attempt->longest * (size_t)writer->count;
    writer->failed = writer->failed || (plan->blocks && plan->in_place);
    attempt->operands = (uint8_t)writer->count;
    ms_edges_choose_large(writer, !scans(plan) && plan->verb != MS_BCAST &&
                                      ms_edges_are_plain(writer, MS_VECTOR_BYTES));
}

/* ---- The whole ---- */

static void add_edge_to_each(struct ms_edge_writer *writer, const struct ms_end *input,
                             const struct ms_end *output)
{
    for (int rank = 0; rank < writer->channel->ranks; rank++)
        writer->edges[writer->count++] =
            (struct ms_edge){rank, .send.end = input, .receive.end = output};
    writer->attempt->traits |= MS_REDUCES_DATA;
}

/* It is the reduction of one input, which kernels only copy. Those that reduce take no gaps, so
 * with any the broadcast is left to the general route. */
bool ms_edges_add_spread(struct ms_edge_writer *writer)
{
    const struct ms_plan *plan = writer->plan;

    if (plan->verb != MS_BCAST)
        return false;
    ms_edges_divide_inbox(writer, 1);
    if (plan->bytes <= writer->attempt->one_shot_bytes)
        return false;
    ms_edges_select_policy(writer);
    if (!spares_root(writer))
        return false;

    add_edge_to_each(writer, plan->ends, plan->ends);
    writer->attempt->type = MS_U8;
    writer->attempt->op = MS_BOR;
    writer->failed =
        plan->ends->buffer.view.layout || (uintptr_t)plan->ends->buffer.view.at % sizeof(uint32_t);
    add_two_shots(writer);
    return true;
}

void ms_edges_add_reduction(struct ms_edge_writer *writer)
{
    const struct ms_plan *plan = writer->plan;
    struct ms_collective_attempt *attempt = writer->attempt;

    ms_edges_divide_inbox(writer, 1);
    add_edge_to_each(writer, plan->sends, plan->receives);
    attempt->traits |= plan->blocks ? MS_SCATTERS : 0;
    attempt->type = (uint8_t)plan->reducer.reduce_type;
    attempt->op = (uint8_t)plan->reducer.reduce_op;
    attempt->element_shift = (uint8_t)__builtin_ctzll(plan->reducer.layout->size);
    if (scans(plan))
        attempt->mode = plan->verb == MS_SCAN ? MS_REDUCE_SCAN : MS_REDUCE_EXSCAN;

    writer->load = plan->blocks ? longest_block(writer) : plan->bytes;
    if (writer->load <= attempt->one_shot_bytes) {
        add_one_shot(writer);
    } else {
        ms_edges_select_policy(writer);
        add_two_shots(writer);
    }
}
