/* Every threshold of the collectives. The first row that accepts wins.
 *
 * A choice depends only on what all ranks know, which excludes where their buffers are. So a mapped
 * row is an attempt: the ranks of a node vote, and fall back on the row's way through the host.
 * Only such rows look at the node's ranks, since they talk to other nodes as "rails" does. */
#include "config.h"

#include "coll/algorithm.h"

enum fact {
    ONE_NODE = 1,
    SHARED_NODE = 2, /* this one has several ranks */
    COMMUTES = 4,
    KERNELS = 8, /* they know the op */
    SEVERAL_NODES = 16,
    BALANCED = 32, /* no node has over twice the ranks of another, or over CROWD */
    WIDENS = 64    /* half precision, where each step of a tree or a chain would round */
};

enum {
    LARGE = MS_EAGER_BYTES + 1,
    SEGMENT = 256 << 10,
    SEGMENT_GRAIN = 256,       /* elements; segments stay aligned */
    MOST_UNDER_WAY = 64 << 20, /* no setting, since all ranks have to cut alike */
    LONG = 64 << 10,           /* from here on, bytes count for more than rounds */
    MANY = 9,                  /* ranks */
    CROWD = 128                /* so many would get shares too small to send */
};

const unsigned ms_most_segments = 4;

#define VERB(name) (UINT64_C(1) << MS_##name)
#define REDUCES (VERB(REDUCE) | VERB(ALLREDUCE))
#define SCATTERS (VERB(REDUCE_SCATTER) | VERB(REDUCE_SCATTER_BLOCK))
#define SCANS (VERB(SCAN) | VERB(EXSCAN))
#define FEW_BYTES(most) .min_ranks = MANY, .max_bytes = (most)
#define HOST(way) .algorithm = &ms_algorithm_host, .on_host = (way)
#define MAPPED_OR(fallback)                                                                        \
    .min_bytes = LARGE, .max_node_ranks = MS_REDUCE_RANKS, .algorithm = &ms_algorithm_mapped,      \
    .on_host = (fallback)

const struct ms_choice ms_choices[] = {
    {"one round", VERB(BARRIER), .max_ranks = 8, .algorithm = &ms_algorithm_meet},
    {"dissemination", VERB(BARRIER), .algorithm = &ms_algorithm_dissemination},

    {"linear", VERB(BCAST), ONE_NODE, .max_ranks = 32, .algorithm = &ms_algorithm_exchange},
    {"shares by rails", VERB(BCAST), SEVERAL_NODES | BALANCED, .min_ranks = 5, .min_bytes = LONG,
     .algorithm = &ms_algorithm_rails, .segment_bytes = SEGMENT},
    {"scatter, allgather", VERB(BCAST), .min_ranks = 5, .min_bytes = LONG,
     .algorithm = &ms_algorithm_spread, .segment_bytes = SEGMENT},
    {"trees by nodes", VERB(BCAST), .algorithm = &ms_algorithm_tree, .segment_bytes = SEGMENT},

    {"gather in a tree", VERB(GATHER), FEW_BYTES(2 << 10), .algorithm = &ms_algorithm_gather},
    {"scatter in a tree", VERB(SCATTER), FEW_BYTES(2 << 10), .algorithm = &ms_algorithm_scatter},
    {"Bruck's all-to-all", VERB(ALLTOALL), FEW_BYTES(256), .algorithm = &ms_algorithm_alltoall},
    {"Bruck's allgather", VERB(ALLGATHER), FEW_BYTES(MS_EAGER_BYTES),
     .algorithm = &ms_algorithm_allgather},
    {"ring", VERB(ALLGATHER), SEVERAL_NODES, .min_ranks = MANY, .algorithm = &ms_algorithm_ring},

    {"mapped", REDUCES, ONE_NODE | KERNELS, MAPPED_OR(ms_reduce_as_team)},
    {"team", REDUCES, ONE_NODE, HOST(ms_reduce_as_team)},
    {"pair", REDUCES, KERNELS, .max_ranks = 2, .min_bytes = LARGE, .algorithm = &ms_algorithm_pair,
     .on_host = ms_reduce_in_one_shot, .segment_bytes = SEGMENT},
    {"mapped rails", REDUCES, SHARED_NODE | KERNELS | BALANCED, MAPPED_OR(ms_reduce_by_nodes),
     .segment_bytes = SEGMENT},
    {"rails", REDUCES, COMMUTES | BALANCED, .min_bytes = LARGE, HOST(ms_reduce_by_nodes),
     .segment_bytes = SEGMENT},
    {"team of halves", REDUCES, WIDENS, .max_ranks = MS_REDUCE_RANKS, .max_bytes = MS_EAGER_BYTES,
     HOST(ms_reduce_as_team)},
    {"leaders", REDUCES, COMMUTES, .max_bytes = MS_EAGER_BYTES, HOST(ms_reduce_by_leaders)},
    {"segmented team", REDUCES, HOST(ms_reduce_as_team), .segment_bytes = SEGMENT},

    {"mapped blocks", SCATTERS, ONE_NODE | KERNELS, MAPPED_OR(ms_reduce_blocks)},
    {"blocks", SCATTERS, HOST(ms_reduce_blocks)},

    /* These round as the kernels do, so they serve as many ranks as those can. */
    {"mapped scan of halves", SCANS, ONE_NODE | KERNELS | WIDENS, MAPPED_OR(ms_scan_from_inputs)},
    {"scan of halves", SCANS, WIDENS, .max_ranks = MS_REDUCE_RANKS, HOST(ms_scan_from_inputs)},
    {"mapped scan", SCANS, ONE_NODE | KERNELS, MAPPED_OR(ms_scan_in_chain)},
    {"chain", SCANS, .max_ranks = MS_REDUCE_RANKS, HOST(ms_scan_in_chain)},
    {"recursive doubling", SCANS, HOST(ms_scan_by_doubling)},

    {"pairwise", .algorithm = &ms_algorithm_exchange},
    {0}};

static const struct ms_choice between_groups[] = {
    {"across", REDUCES | SCATTERS, .algorithm = &ms_algorithm_across},
    {"pairwise", .algorithm = &ms_algorithm_exchange}};

/* For ms_reduce_as_team(): a segment among all ranks, or a share among one rank of each node. Two
 * shots round as the kernels do, and the others do not. */
const struct ms_choice ms_team_choices[] = {
    {"one shot", .max_ranks = 8, .max_bytes = MS_EAGER_BYTES, .max_total = 64 << 10,
     .on_host = ms_reduce_in_one_shot},
    {"two shots, few ranks", .max_ranks = 8, .on_host = ms_reduce_in_two_shots},
    {"two shots, large", .max_ranks = MS_REDUCE_RANKS, .min_bytes = LARGE,
     .on_host = ms_reduce_in_two_shots},
    {"two shots, halves", .needs = WIDENS, .max_ranks = MS_REDUCE_RANKS,
     .on_host = ms_reduce_in_two_shots},
    {"recursive halving", .min_bytes = LARGE, .on_host = ms_reduce_by_halving},
    {"recursive doubling", .on_host = ms_reduce_by_doubling},
    {0}};

static bool fits(const struct ms_choice *row, int ranks, size_t bytes)
{
    return ranks >= row->min_ranks && (!row->max_ranks || ranks <= row->max_ranks) &&
           bytes >= row->min_bytes && (!row->max_bytes || bytes <= row->max_bytes) &&
           (!row->max_total || bytes <= row->max_total / (size_t)ranks);
}

/* The start of a nonblocking call has to get all of it under way, so its segments have no limit. */
static size_t longest_segment(const struct ms_plan *plan, int ranks)
{
    size_t for_each_peer = MOST_UNDER_WAY;

    if (!plan->blocking || plan->length <= SEGMENT)
        return SIZE_MAX;
    if (plan->choice->segment_bytes)
        return MOST_UNDER_WAY / ms_most_segments;
    if (!plan->is_swap && plan->choice->algorithm != &ms_algorithm_across)
        return SIZE_MAX;
    while (for_each_peer > SEGMENT && for_each_peer * (size_t)ranks > MOST_UNDER_WAY)
        for_each_peer /= 2;
    return for_each_peer;
}

static void cut_into_segments(struct ms_plan *plan, int ranks)
{
    const struct ms_layout *element = plan->reducer.layout;
    size_t grain = SEGMENT_GRAIN * (element ? MS_MAX(element->size, 1) : 1);
    size_t least = plan->choice->segment_bytes;

    plan->is_swap = plan->blocking && plan->in_place && ms_verb_has(plan->verb, MS_PERSONALIZED);
    plan->length = plan->bytes;
    for (size_t i = 0; i < plan->send_count && plan->is_swap; i++)
        plan->length = MS_MAX(plan->length, plan->sends[i].buffer.bytes);
    plan->segments = (int)MS_MIN(MS_MAX(least ? plan->length / least : 1, 1), ms_most_segments);

    size_t even = plan->length / (size_t)plan->segments / grain + 1;
    plan->segment_bytes = MS_MIN(even, MS_MAX(longest_segment(plan, ranks) / grain, 1)) * grain;
}

void ms_select(struct ms_plan *plan, const struct ms_comm *comm)
{
    const struct ms_group *group = comm->group;
    const struct ms_choice *row = comm->remote.size ? between_groups : ms_choices;
    unsigned facts = (group->node_count == 1 ? ONE_NODE : SEVERAL_NODES) |
                     (group->most <= MS_MIN(2 * group->fewest, CROWD) ? BALANCED : 0) |
                     (group->local_count > 1 ? SHARED_NODE : 0) |
                     (plan->reducer.commutes ? COMMUTES : 0) | (plan->reducer.widens ? WIDENS : 0) |
                     (plan->reducer.is_ours ? KERNELS : 0);

    while ((row->verbs && !(row->verbs >> plan->verb & 1)) || row->needs & ~facts ||
           (row->max_node_ranks && group->local_count > row->max_node_ranks) ||
           !fits(row, group->size, plan->bytes))
        row++;

    plan->choice = row;
    plan->owners = group->fewest;
    cut_into_segments(plan, group->size);
}

const struct ms_choice *ms_select_for_team(int ranks, size_t bytes, bool widens)
{
    const struct ms_choice *row = ms_team_choices;

    while ((row->needs && !widens) || !fits(row, ranks, bytes))
        row++;
    return row;
}

/* Cells take twice the bytes, and in a reduction every rank gets all inputs. */
size_t ms_select_one_shot_bytes(int ranks)
{
    static const uint8_t kib_by_ranks[] = {
        [1] = 192, [2] = 192, [3] = 128, [4] = 64, [5] = 64, [6] = 32, [7] = 32, [8] = 32};

    return (size_t)kib_by_ranks[ranks] << 10;
}

/* test/simulator/links_are_well_used.c times these on a model of each. */
const struct ms_link_policy *ms_select_link_policy(const struct ms_group *group,
                                                   const struct ms_device *device,
                                                   bool in_background)
{
    static const struct ms_link_policy beside_computation = {.blocks = 32};
    static const struct ms_link_policy by_link_type[MS_LINK_TYPES] = {
        [MS_SAME_GPU] = {0},
        [MS_NVLINK] = {.spares_root = true, .blocks = 64},
        [MS_PCIE] = {.spares_root = true, .avoids_reads = true, .blocks = 32},
        [MS_ACROSS_SOCKETS] = {
            .spares_root = true, .avoids_reads = true, .avoids_peers = true, .blocks = 32}};
    const enum ms_link_type link = ms_group_link_type(group, device);

    return in_background && link == MS_SAME_GPU ? &beside_computation : &by_link_type[link];
}
