/* Reductions through host memory. */
#include "config.h"

#include "coll/reduce.h"

enum {
    FEW_RANKS = 8,
    ONE_SHOT_BYTES = 64 << 10, /* that a rank may receive, if all send it everything */
    SMALLEST_SHARE = 2 << 10,
    SHARE_GRAIN = 64, /* elements; shares stay aligned */
    POOLED_FROM = 128 << 10,
    ALIGNMENT = 64,
    EVERYONE = -1
};

/* Ranks of the communicator (NULL: all), and this rank's place among them. */
struct team {
    const int *ranks;
    int size, self;
};

static int member(struct team team, int index)
{
    return team.ranks ? team.ranks[index] : index;
}

static size_t bytes_of(const struct ms_schedule *schedule, size_t count)
{
    return count * schedule->reducer->layout->size;
}

static struct ms_array from(const struct ms_schedule *schedule, struct ms_array array, size_t first)
{
    array.at = (char *)((uintptr_t)array.at + first * (uintptr_t)schedule->reducer->layout->extent);
    return array;
}

struct ms_range ms_range_share(size_t count, int shares, int index)
{
    size_t each = ((count + (size_t)shares - 1) / (size_t)shares + SHARE_GRAIN - 1) / SHARE_GRAIN *
                  SHARE_GRAIN;
    size_t first = MS_MIN(each * (size_t)index, count);

    return (struct ms_range){first, index < shares ? MS_MIN(each, count - first) : 0};
}

struct ms_view ms_array_view(const struct ms_schedule *schedule, struct ms_array array,
                             size_t count)
{
    struct ms_view view = ms_view_of_elements(array.at, count, schedule->reducer->layout);

    view.pinned = array.pinned;
    return view;
}

struct ms_array ms_array_scratch(struct ms_schedule *schedule, size_t count, bool pinned)
{
    MPI_Aint low;
    size_t span;

    ms_layout_span(schedule->reducer->layout, count, &low, &span);
    size_t lead = (size_t)low % ALIGNMENT;
    /* A large block from the pool has its pages already. */
    struct ms_view block = ms_schedule_scratch(schedule, span + lead, pinned || span > POOLED_FROM);
    return (struct ms_array){(char *)((uintptr_t)block.at + lead - (uintptr_t)low), block.pinned};
}

static void send_array(struct ms_schedule *schedule, int peer, struct ms_array array, size_t count)
{
    if (count)
        ms_schedule_send(schedule, peer, ms_array_view(schedule, array, count),
                         bytes_of(schedule, count));
}

static void receive_array(struct ms_schedule *schedule, int peer, struct ms_array array,
                          size_t count)
{
    if (count)
        ms_schedule_receive(schedule, peer, ms_array_view(schedule, array, count),
                            bytes_of(schedule, count));
}

static void copy_array(struct ms_schedule *schedule, struct ms_array to, struct ms_array source,
                       size_t count)
{
    ms_schedule_copy(schedule, ms_array_view(schedule, to, count),
                     ms_array_view(schedule, source, count), bytes_of(schedule, count));
}

/* Receives count elements from each of the others, and reduces them with own into out. With
 * overlaps, out is memory that this rank is still sending. */
static void gather_and_reduce(struct ms_schedule *schedule, struct team team, struct ms_array own,
                              struct ms_array out, size_t count, bool overlaps)
{
    int last = team.size - 1;
    struct ms_array sum = overlaps && count ? ms_array_scratch(schedule, count, false) : out;
    struct ms_array *operands =
        (void *)ms_schedule_scratch(schedule, (size_t)team.size * sizeof *operands, false).at;

    for (int i = 0; i < team.size && count; i++) {
        operands[i] = i == last ? sum : own;
        if (i != team.self && i != last)
            operands[i] = ms_array_scratch(schedule, count, false);
        if (i != team.self)
            receive_array(schedule, member(team, i), operands[i], count);
    }
    if (team.self == last)
        copy_array(schedule, sum, own, count);
    ms_schedule_fence(schedule);
    for (int i = last - 1; i >= 0 && count; i--)
        ms_schedule_combine(schedule, operands[i].at, sum.at, count);
    copy_array(schedule, out, sum, count);
}

/* Leaves each of the first owners members with its share of the result, in its place in out. */
static struct ms_range reduce_shares(struct ms_schedule *schedule, struct team team, int owners,
                                     struct ms_array in, struct ms_array out, size_t count)
{
    struct ms_range own = ms_range_share(count, owners, team.self);

    for (int i = 1; i < team.size; i++) {
        int other = (team.self + i) % team.size;
        struct ms_range share = ms_range_share(count, owners, other);
        send_array(schedule, member(team, other), from(schedule, in, share.first), share.count);
    }
    gather_and_reduce(schedule, team, from(schedule, in, own.first), from(schedule, out, own.first),
                      own.count, in.at == out.at);
    return own;
}

/* Brings the owners' shares of out to the member at root, or to everyone. */
static void collect_shares(struct ms_schedule *schedule, struct team team, int owners,
                           struct ms_array out, size_t count, int root)
{
    struct ms_range own = ms_range_share(count, owners, team.self);

    ms_schedule_fence(schedule);
    for (int i = 1; i < team.size; i++) {
        int other = (team.self + i) % team.size;
        struct ms_range share = ms_range_share(count, owners, other);
        if (root == EVERYONE || root == team.self)
            receive_array(schedule, member(team, other), from(schedule, out, share.first),
                          share.count);
        if (root == EVERYONE || root == other)
            send_array(schedule, member(team, other), from(schedule, out, own.first), own.count);
    }
}

static void reduce_in_one_shot(struct ms_schedule *schedule, struct team team, struct ms_array in,
                               struct ms_array out, size_t count, int root)
{
    for (int i = 1; i < team.size; i++)
        if (root == EVERYONE || root == (team.self + i) % team.size)
            send_array(schedule, member(team, (team.self + i) % team.size), in, count);
    if (root == EVERYONE || root == team.self)
        gather_and_reduce(schedule, team, in, out, count, in.at == out.at);
}

/* Up a binomial tree to the first member, in rank order. */
static void reduce_in_tree(struct ms_schedule *schedule, struct team team, struct ms_array in,
                           struct ms_array out, size_t count, int root)
{
    struct ms_array partial = in;
    long reach = 1;

    for (; !(team.self & reach) && reach < team.size; reach *= 2) {
        if (team.self + reach >= team.size)
            continue;
        struct ms_array higher = ms_array_scratch(schedule, count, false);
        receive_array(schedule, member(team, (int)(team.self + reach)), higher, count);
        ms_schedule_fence(schedule);
        ms_schedule_combine(schedule, partial.at, higher.at, count);
        partial = higher;
    }
    if (team.self)
        send_array(schedule, member(team, (int)(team.self - reach)), partial, count);
    else if (root <= 0)
        copy_array(schedule, out, partial, count);
    ms_schedule_fence(schedule);

    if (root == EVERYONE)
        ms_schedule_spread(schedule, team.ranks, team.size, team.self, 0,
                           ms_array_view(schedule, out, count), bytes_of(schedule, count));
    else if (root && !team.self)
        send_array(schedule, member(team, root), partial, count);
    else if (root && team.self == root)
        receive_array(schedule, member(team, 0), out, count);
}

static void reduce_team(struct ms_schedule *schedule, struct team team, struct ms_array in,
                        struct ms_array out, size_t count, int root)
{
    size_t bytes = bytes_of(schedule, count);
    bool few = team.size <= FEW_RANKS;

    if (!count)
        return;
    if (few && bytes <= MS_EAGER_BYTES && bytes * (size_t)team.size <= ONE_SHOT_BYTES) {
        reduce_in_one_shot(schedule, team, in, out, count, root);
    } else if (few || bytes / (size_t)team.size >= SMALLEST_SHARE ||
               (bytes > MS_EAGER_BYTES && team.size <= MS_REDUCE_RANKS)) {
        reduce_shares(schedule, team, team.size, in, out, count);
        collect_shares(schedule, team, team.size, out, count, root);
    } else {
        reduce_in_tree(schedule, team, in, out, count, root);
    }
    ms_schedule_fence(schedule);
}

int ms_reduce_owners(const struct ms_schedule *schedule)
{
    return bytes_of(schedule, schedule->count) > MS_EAGER_BYTES
               ? schedule->task->comm->group->fewest
               : 1;
}

void ms_reduce_across_nodes(struct ms_schedule *schedule, struct ms_array in, struct ms_array out,
                            size_t count)
{
    const struct ms_group *group = schedule->task->comm->group;

    reduce_team(schedule, (struct team){group->rail, group->node_count, group->rail_rank}, in, out,
                count, EVERYONE);
}

/* Within each node first, so that the network carries each element once for a node. */
static void reduce_by_nodes(struct ms_schedule *schedule, struct ms_array in, struct ms_array out,
                            int root)
{
    const struct ms_group *group = schedule->task->comm->group;
    struct team node = {group->local, group->local_count, group->local_rank};
    int owners = ms_reduce_owners(schedule);
    int local_root = root == EVERYONE ? EVERYONE : node.size;

    for (int i = 0; i < node.size; i++)
        local_root = node.ranks[i] == root ? i : local_root;
    if (node.size == 1) {
        ms_reduce_across_nodes(schedule, in, out, schedule->count);
        return;
    }

    struct ms_range own = reduce_shares(schedule, node, owners, in, out, schedule->count);
    struct ms_array share = from(schedule, out, own.first);
    ms_reduce_across_nodes(schedule, share, share, own.count);
    collect_shares(schedule, node, owners, out, schedule->count, local_root);
}

static void reduce_blocks(struct ms_schedule *schedule, struct team all, struct ms_array in,
                          struct ms_array out)
{
    const size_t *starts = ms_plan_of(schedule)->starts;

    for (int i = 1; i < all.size; i++) {
        int other = (all.self + i) % all.size;
        send_array(schedule, other, from(schedule, in, starts[other]),
                   starts[other + 1] - starts[other]);
    }
    gather_and_reduce(schedule, all, from(schedule, in, starts[all.self]), out,
                      starts[all.self + 1] - starts[all.self], in.at == out.at);
}

/* Each rank extends the prefix that it gets, which keeps the order of the kernels' scan. Many ranks
 * double the distance instead. An exclusive scan is the inclusive one of the ranks below. */
static void scan(struct ms_schedule *schedule, struct team all, struct ms_array in,
                 struct ms_array out, bool exclusive)
{
    size_t count = schedule->count;
    bool chain = all.size <= MS_REDUCE_RANKS;
    struct ms_array prefix = exclusive ? ms_array_scratch(schedule, count, false) : out;
    struct ms_array lower = ms_array_scratch(schedule, all.self ? count : 0, false);

    copy_array(schedule, prefix, in, count);
    for (long reach = 1; reach < (chain ? 2 : all.size); reach *= 2) {
        if (!chain && all.self + reach < all.size)
            send_array(schedule, (int)(all.self + reach), prefix, count);
        if (all.self >= reach)
            receive_array(schedule, (int)(all.self - reach), lower, count);
        ms_schedule_fence(schedule);
        if (all.self >= reach)
            ms_schedule_combine(schedule, lower.at, prefix.at, count);
    }
    if ((chain || exclusive) && all.self + 1 < all.size)
        send_array(schedule, all.self + 1, prefix, count);
    if (exclusive && all.self && chain)
        copy_array(schedule, out, lower, count);
    else if (exclusive && all.self)
        receive_array(schedule, all.self - 1, out, count);
}

/* The schedule's share of the input, in host memory. */
static struct ms_array input(struct ms_schedule *schedule)
{
    const struct ms_end *end = ms_plan_of(schedule)->sends;
    struct ms_view source = ms_collective_source(schedule, end);

    if (!end->buffer.view.device)
        return from(schedule, (struct ms_array){end->at, NULL}, schedule->first);
    if (end->early && !end->buffer.view.layout)
        return (struct ms_array){source.at - schedule->reducer->layout->origin, NULL};

    struct ms_array array = ms_array_scratch(schedule, schedule->count, source.device);
    ms_schedule_copy(schedule, ms_array_view(schedule, array, schedule->count),
                     ms_view_from(source, bytes_of(schedule, schedule->first)),
                     bytes_of(schedule, schedule->count));
    ms_schedule_fence(schedule);
    return array;
}

void ms_reduce_on_host(struct ms_schedule *schedule)
{
    const struct ms_plan *plan = ms_plan_of(schedule);
    const struct ms_group *group = schedule->task->comm->group;
    const struct ms_end *end = plan->receive_count ? plan->receives : NULL;
    struct team all = {NULL, group->size, group->rank};
    size_t count =
        plan->starts ? plan->starts[all.self + 1] - plan->starts[all.self] : schedule->count;
    int root = plan->verb == MS_REDUCE ? plan->root : EVERYONE;
    bool to_device = end && end->buffer.view.device;
    struct ms_array in = input(schedule);
    struct ms_array out =
        end && !to_device
            ? from(schedule, (struct ms_array){end->at, NULL}, schedule->first)
            : ms_array_scratch(schedule, count,
                               to_device && bytes_of(schedule, count) > MS_BATCH_BYTES / 2);

    if (plan->starts)
        reduce_blocks(schedule, all, in, out);
    else if (plan->verb >= MS_SCAN)
        scan(schedule, all, in, out, plan->verb == MS_EXSCAN);
    else if (group->node_count > 1 && plan->reducer.commutes)
        reduce_by_nodes(schedule, in, out, root);
    else
        reduce_team(schedule, all, in, out, count, root);

    ms_schedule_fence(schedule);
    if (to_device)
        ms_schedule_copy(schedule,
                         ms_view_from(end->buffer.view, bytes_of(schedule, schedule->first)),
                         ms_array_view(schedule, out, count), bytes_of(schedule, count));
}

static void forecast(struct ms_collective *collective)
{
    const struct ms_plan *plan = collective->plan;

    if (ms_reduce_tries_mapped(plan, collective->task.comm->group) &&
        ms_reduce_forecast_mapped(collective))
        return;
    ms_collective_forecast_staging(collective, plan->sends, true);
    if (plan->receive_count)
        ms_collective_forecast_staging(collective, plan->receives, false);
}

static void build(struct ms_schedule *schedule)
{
    if (!schedule->count)
        return;
    if (ms_reduce_tries_mapped(ms_plan_of(schedule), schedule->task->comm->group))
        ms_reduce_mapped(schedule);
    else
        ms_reduce_on_host(schedule);
}

const struct ms_algorithm ms_algorithm_reduce = {.forecast = forecast, .build = build};
