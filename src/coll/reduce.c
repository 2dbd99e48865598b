/* Reductions through host memory. Each element is combined in one place, or by the same steps in
 * all, so every rank gets the same bits and so does a rerun. */
#include "config.h"

#include "coll/algorithm.h"

enum {
    SHARE_GRAIN = 64, /* elements; shares stay aligned */
    ALIGNMENT = 64
};

struct ms_view ms_reduce_scratch(struct ms_schedule *schedule, size_t bytes, bool pinned)
{
    struct ms_layout *layout = schedule->plan->reducer.layout;
    MPI_Aint low;
    size_t span;

    ms_layout_span(layout, bytes / layout->size, &low, &span);
    size_t lead = (size_t)low % ALIGNMENT;
    struct ms_view block = ms_schedule_scratch(schedule, span + lead, pinned);
    struct ms_view view = ms_view_of_elements((char *)((uintptr_t)block.at + lead - (uintptr_t)low),
                                              bytes / layout->size, layout);
    view.pinned = block.pinned;
    return view;
}

struct ms_range ms_reduce_share(const struct ms_plan *plan, size_t bytes, int owners, int index)
{
    const struct ms_layout *element = plan->reducer.layout; /* NULL in a broadcast */
    size_t grain = SHARE_GRAIN * (element ? element->size : 1);
    size_t each = ((bytes - 1) / (size_t)owners / grain + 1) * grain;
    size_t first = MS_MIN(each * (size_t)index, bytes);

    return plan->blocks ? plan->blocks[index]
                        : (struct ms_range){first, MS_MIN(each, bytes - first)};
}

/* Receives an input from each of the others, and computes r0 op (r1 op (r2 ...)) as the kernels do.
 * With overlaps, the output is memory that this rank is still sending. */
static void gather_and_reduce(struct ms_schedule *schedule, struct ms_operands on, bool overlaps)
{
    int last = on.team.size - 1;
    struct ms_view sum = overlaps ? ms_reduce_scratch(schedule, on.bytes, false) : on.out;
    struct ms_view *inputs =
        (void *)ms_schedule_scratch(schedule, (size_t)on.team.size * sizeof *inputs, false).at;

    for (int i = 0; i <= last; i++) {
        inputs[i] = i == last ? sum : on.in;
        if (i != on.team.self && i != last)
            inputs[i] = ms_reduce_scratch(schedule, on.bytes, false);
        if (i != on.team.self)
            ms_schedule_receive(schedule, ms_team_rank(on.team, i), inputs[i], on.bytes);
    }
    if (on.team.self == last)
        ms_schedule_copy(schedule, sum, on.in, on.bytes);
    ms_schedule_fence(schedule);
    ms_schedule_combine_all(schedule, inputs, last, sum, on.bytes);
    ms_schedule_copy(schedule, on.out, sum, on.bytes);
}

/* Leaves each owner with its share of the result. */
static void reduce_shares(struct ms_schedule *schedule, struct ms_operands on, int owners)
{
    const struct ms_plan *plan = schedule->plan;
    struct ms_range range = ms_reduce_share(plan, on.bytes, owners, on.team.self);
    struct ms_operands own = {on.team, ms_view_from(on.in, range.first),
                              ms_view_from(on.out, plan->blocks ? 0 : range.first), range.bytes,
                              on.root};

    for (int i = on.team.self + 1; i < on.team.self + on.team.size; i++) {
        range = ms_reduce_share(plan, on.bytes, owners, i % on.team.size);
        if (range.bytes)
            ms_schedule_send(schedule, ms_team_rank(on.team, i), ms_view_from(on.in, range.first),
                             range.bytes);
    }
    if (own.bytes)
        gather_and_reduce(schedule, own, on.in.at == on.out.at);
}

/* Brings the owners' shares of the output to the root, or to everyone. */
static void collect_shares(struct ms_schedule *schedule, struct ms_operands on, int owners)
{
    struct ms_range own = ms_reduce_share(schedule->plan, on.bytes, owners, on.team.self);

    ms_schedule_fence(schedule);
    for (int i = 1; i < on.team.size; i++) {
        int other = (on.team.self + i) % on.team.size;
        int peer = ms_team_rank(on.team, other);
        struct ms_range share = ms_reduce_share(schedule->plan, on.bytes, owners, other);
        if (share.bytes && (on.root == MS_EVERYONE || on.root == on.team.self))
            ms_schedule_receive(schedule, peer, ms_view_from(on.out, share.first), share.bytes);
        if (own.bytes && (on.root == MS_EVERYONE || on.root == other))
            ms_schedule_send(schedule, peer, ms_view_from(on.out, own.first), own.bytes);
    }
}

void ms_reduce_blocks(struct ms_schedule *schedule, struct ms_operands on)
{
    reduce_shares(schedule, on, on.team.size);
}

void ms_reduce_in_two_shots(struct ms_schedule *schedule, struct ms_operands on)
{
    reduce_shares(schedule, on, on.team.size);
    collect_shares(schedule, on, on.team.size);
}

void ms_reduce_in_one_shot(struct ms_schedule *schedule, struct ms_operands on)
{
    for (int i = on.team.self + 1; i < on.team.self + on.team.size; i++)
        if (on.root == MS_EVERYONE || on.root == i % on.team.size)
            ms_schedule_send(schedule, ms_team_rank(on.team, i), on.in, on.bytes);
    if (on.root == MS_EVERYONE || on.root == on.team.self)
        gather_and_reduce(schedule, on, on.in.at == on.out.at);
}

/* Up a binomial tree to the first member, in rank order. */
void ms_reduce_in_tree(struct ms_schedule *schedule, struct ms_operands on)
{
    struct ms_view partial = on.in;
    int self = on.team.self;
    long reach = 1;

    for (; !(self & reach) && reach < on.team.size; reach *= 2) {
        if (self + reach >= on.team.size)
            continue;
        struct ms_view higher = ms_reduce_scratch(schedule, on.bytes, false);
        ms_schedule_receive(schedule, ms_team_rank(on.team, self + reach), higher, on.bytes);
        ms_schedule_fence(schedule);
        ms_schedule_combine(schedule, partial, higher, on.bytes);
        partial = higher;
    }
    if (self)
        ms_schedule_send(schedule, ms_team_rank(on.team, self - reach), partial, on.bytes);
    else if (on.root > 0)
        ms_schedule_send(schedule, ms_team_rank(on.team, on.root), partial, on.bytes);
    else
        ms_schedule_copy(schedule, on.out, partial, on.bytes);
    ms_schedule_fence(schedule);

    if (on.root == MS_EVERYONE)
        ms_team_broadcast(schedule, on.team, 0, on.out, on.bytes);
    else if (self && self == on.root)
        ms_schedule_receive(schedule, ms_team_rank(on.team, 0), on.out, on.bytes);
}

void ms_reduce_as_team(struct ms_schedule *schedule, struct ms_operands on)
{
    ms_select_for_team(on.team.size, on.bytes, schedule->plan->reducer.widens)
        ->on_host(schedule, on);
    ms_schedule_fence(schedule);
}

void ms_reduce_across_nodes(struct ms_schedule *schedule, struct ms_view in, struct ms_view out,
                            size_t bytes)
{
    struct ms_team rail = ms_team_of_rail(schedule);

    if (bytes)
        ms_reduce_as_team(schedule, (struct ms_operands){rail, in, out, bytes, MS_EVERYONE});
}

/* Once the owners of each node have its shares in their outputs. */
static void finish_by_nodes(struct ms_schedule *schedule, struct ms_operands on)
{
    const struct ms_plan *plan = schedule->plan;
    struct ms_range own = ms_reduce_share(plan, on.bytes, plan->owners, schedule->node.self);
    struct ms_view share = ms_view_from(on.out, own.first);

    ms_reduce_across_nodes(schedule, share, share, own.bytes);
    on.team = schedule->node;
    if (on.root != MS_EVERYONE && (on.root = ms_team_place(on.team, on.root)) < 0)
        on.root = on.team.size; /* nobody here */
    collect_shares(schedule, on, plan->owners);
}

/* Within each node first, so that the network carries each element once for a node. */
void ms_reduce_by_nodes(struct ms_schedule *schedule, struct ms_operands on)
{
    on.team = schedule->node;
    if (on.team.size == 1) {
        ms_reduce_across_nodes(schedule, on.in, on.out, on.bytes);
        return;
    }
    reduce_shares(schedule, on, schedule->plan->owners);
    finish_by_nodes(schedule, on);
}

/* The same for a few bytes: in trees, to and from the first rank of each node. */
void ms_reduce_by_leaders(struct ms_schedule *schedule, struct ms_operands on)
{
    struct ms_team node = schedule->node;
    int root = on.root == MS_EVERYONE ? MS_EVERYONE : ms_team_place(node, on.root);
    struct ms_view partial = node.size == 1 ? on.in : on.out;

    if (node.size > 1)
        ms_reduce_in_tree(schedule, (struct ms_operands){node, on.in, on.out, on.bytes, 0});
    if (!node.self)
        ms_reduce_across_nodes(schedule, partial, on.out, on.bytes);
    if (on.root == MS_EVERYONE)
        ms_team_broadcast(schedule, node, 0, on.out, on.bytes);
    else if (root > 0 && !node.self)
        ms_schedule_send(schedule, on.root, on.out, on.bytes);
    else if (root > 0 && root == node.self)
        ms_schedule_receive(schedule, node.ranks[0], on.out, on.bytes);
}

/* Each rank extends the prefix that it gets, and passes it on. */
void ms_scan_in_chain(struct ms_schedule *schedule, struct ms_operands on)
{
    bool exclusive = schedule->plan->verb == MS_EXSCAN;
    struct ms_view spare = ms_reduce_scratch(schedule, on.bytes, false);
    struct ms_view prefix = exclusive ? spare : on.out;
    struct ms_view lower = exclusive ? on.out : spare;

    ms_schedule_copy(schedule, prefix, on.in, on.bytes);
    if (on.team.self) {
        ms_schedule_receive(schedule, on.team.self - 1, lower, on.bytes);
        ms_schedule_fence(schedule);
        ms_schedule_combine(schedule, lower, prefix, on.bytes);
    }
    if (on.team.self + 1 < on.team.size)
        ms_schedule_send(schedule, on.team.self + 1, prefix, on.bytes);
}

/* A prefix that has been rounded cannot be extended, so each rank gets all the lower inputs. The
 * op commutes, and the kernels start from the lowest. */
void ms_scan_from_inputs(struct ms_schedule *schedule, struct ms_operands on)
{
    int self = on.team.self;
    int count = self + (schedule->plan->verb == MS_SCAN);
    struct ms_view *downward =
        (void *)ms_schedule_scratch(schedule, (size_t)(self + 1) * sizeof *downward, false).at;

    for (int rank = self + 1; rank < on.team.size; rank++)
        ms_schedule_send(schedule, rank, on.in, on.bytes);
    for (int rank = 0; rank < count; rank++) {
        struct ms_view *input = &downward[count - 1 - rank];
        *input = rank == self ? on.in : ms_reduce_scratch(schedule, on.bytes, false);
        if (rank != self)
            ms_schedule_receive(schedule, rank, *input, on.bytes);
    }
    ms_schedule_fence(schedule);
    if (!count)
        return;
    ms_schedule_combine_all(schedule, downward, count - 1, downward[count - 1], on.bytes);
    ms_schedule_copy(schedule, on.out, downward[count - 1], on.bytes);
}

/* An exclusive scan is the inclusive one of the rank below. */
void ms_scan_by_doubling(struct ms_schedule *schedule, struct ms_operands on)
{
    bool exclusive = schedule->plan->verb == MS_EXSCAN;
    struct ms_view prefix = exclusive ? ms_reduce_scratch(schedule, on.bytes, false) : on.out;
    struct ms_view lower = ms_reduce_scratch(schedule, on.bytes, false);
    int self = on.team.self;

    ms_schedule_copy(schedule, prefix, on.in, on.bytes);
    for (long reach = 1; reach < on.team.size; reach *= 2) {
        if (self + reach < on.team.size)
            ms_schedule_send(schedule, (int)(self + reach), prefix, on.bytes);
        if (self >= reach)
            ms_schedule_receive(schedule, (int)(self - reach), lower, on.bytes);
        ms_schedule_fence(schedule);
        if (self >= reach)
            ms_schedule_combine(schedule, lower, prefix, on.bytes);
    }
    if (exclusive && self + 1 < on.team.size)
        ms_schedule_send(schedule, self + 1, prefix, on.bytes);
    if (exclusive && self)
        ms_schedule_receive(schedule, self - 1, on.out, on.bytes);
}

struct ms_view ms_reduce_host_input(struct ms_schedule *schedule)
{
    const struct ms_end *end = schedule->plan->sends;
    struct ms_view source =
        ms_view_from(ms_collective_source(schedule->task, end), schedule->range.first);

    if (!source.device && source.layout == end->buffer.view.layout)
        return source;

    struct ms_view staged = ms_reduce_scratch(schedule, schedule->range.bytes, source.device);
    ms_schedule_copy(schedule, staged, source, schedule->range.bytes);
    ms_schedule_fence(schedule);
    return staged;
}

/* The schedule's part of the output, if this rank has one. */
static struct ms_view result_of(const struct ms_schedule *schedule)
{
    const struct ms_plan *plan = schedule->plan;

    return plan->receive_count ? ms_view_from(plan->receives->buffer.view, schedule->range.first)
                               : (struct ms_view){0};
}

static void run_on_host(struct ms_schedule *schedule, ms_reduce_fn *reduce, struct ms_view in,
                        struct ms_view out, size_t out_bytes)
{
    const struct ms_plan *plan = schedule->plan;
    struct ms_view result = result_of(schedule);

    reduce(schedule, (struct ms_operands){schedule->all, in, out, schedule->range.bytes,
                                          plan->verb == MS_REDUCE ? plan->root : MS_EVERYONE});
    ms_schedule_fence(schedule);
    if (result.device)
        ms_schedule_copy(schedule, result, out, out_bytes);
}

void ms_reduce_on_host(struct ms_schedule *schedule, struct ms_view input)
{
    const struct ms_plan *plan = schedule->plan;
    size_t bytes = plan->blocks ? plan->blocks[schedule->all.self].bytes : schedule->range.bytes;
    struct ms_view out = result_of(schedule);

    if (out.device || !plan->receive_count)
        out = ms_reduce_scratch(schedule, bytes, out.device && bytes > MS_BATCH_BYTES / 2);
    run_on_host(schedule, plan->choice->on_host, input, out, bytes);
}

void ms_reduce_from_shares(struct ms_schedule *schedule, struct ms_view sums)
{
    run_on_host(schedule, finish_by_nodes, sums, sums, schedule->range.bytes);
}

static void build(struct ms_schedule *schedule)
{
    if (schedule->range.bytes)
        ms_reduce_on_host(schedule, ms_reduce_host_input(schedule));
}

const struct ms_algorithm ms_algorithm_host = {ms_collective_estimate_staging, build};
