/* Broadcasts through host memory, in which ranks pass the data on. */
#include "config.h"

#include "coll/algorithm.h"

/* The data is in host memory after the last fence that it adds. */
typedef void broadcast_fn(struct ms_schedule *schedule, struct ms_view host, size_t bytes);

void ms_team_broadcast(struct ms_schedule *schedule, struct ms_team team, int root,
                       struct ms_view view, size_t bytes)
{
    int place = (team.self - root + team.size) % team.size;
    long reach = 1;

    while (reach < team.size && !(place & reach))
        reach *= 2;
    if (place)
        ms_schedule_receive(schedule, ms_team_rank(team, team.self - reach), view, bytes);
    ms_schedule_fence(schedule);
    for (reach /= 2; reach; reach /= 2)
        if (place + reach < team.size)
            ms_schedule_send(schedule, ms_team_rank(team, team.self + reach), view, bytes);
}

/* The member of this rank's rail that is on the root's node. */
static int root_of_rail(const struct ms_schedule *schedule)
{
    const struct ms_group *group = schedule->task->comm->group;
    int member = 0;

    while (ms_group_node(group, group->rail[member]) != ms_group_node(group, schedule->plan->root))
        member++;
    return member;
}

/* Within the root's node, then among the first ranks of the nodes, then within the others. */
static void broadcast_by_leaders(struct ms_schedule *schedule, struct ms_view host, size_t bytes)
{
    int root = ms_team_place(schedule->node, schedule->plan->root);

    if (root >= 0)
        ms_team_broadcast(schedule, schedule->node, root, host, bytes);
    if (!schedule->node.self)
        ms_team_broadcast(schedule, ms_team_of_rail(schedule), root_of_rail(schedule), host, bytes);
    if (root < 0)
        ms_team_broadcast(schedule, schedule->node, 0, host, bytes);
}

static void broadcast_among_all(struct ms_schedule *schedule, struct ms_view host, size_t bytes)
{
    ms_team_spread(schedule, schedule->all, schedule->plan->root, host, bytes);
}

/* One owner's share goes between two members of the node, of which this rank may be either. */
static void pass_share(struct ms_schedule *schedule, struct ms_view host, int owner, int from,
                       int to)
{
    const struct ms_plan *plan = schedule->plan;
    struct ms_team node = schedule->node;
    struct ms_range share = ms_reduce_share(plan, schedule->range.bytes, plan->owners, owner);
    struct ms_view view = ms_view_from(host, share.first);

    if (!share.bytes || ms_team_rank(node, to) == plan->root)
        return;
    if (from == node.self)
        ms_schedule_send(schedule, ms_team_rank(node, to), view, share.bytes);
    else if (to == node.self)
        ms_schedule_receive(schedule, ms_team_rank(node, from), view, share.bytes);
}

/* The root hands each owner of its node a share. That goes along the owner's rail, so the network
 * brings a node the data once, and by several ranks. Each node's owners then pass theirs around. */
static void broadcast_by_rails(struct ms_schedule *schedule, struct ms_view host, size_t bytes)
{
    const struct ms_plan *plan = schedule->plan;
    struct ms_team node = schedule->node;
    struct ms_range own = ms_reduce_share(plan, bytes, plan->owners, node.self);
    int root = ms_team_place(node, plan->root);

    for (int owner = 0; owner < plan->owners && root >= 0; owner++)
        pass_share(schedule, host, owner, root, owner);
    ms_schedule_fence(schedule);
    if (own.bytes)
        ms_team_spread(schedule, ms_team_of_rail(schedule), root_of_rail(schedule),
                       ms_view_from(host, own.first), own.bytes);
    ms_schedule_fence(schedule);
    for (int i = 1; i < node.size; i++) {
        int other = (node.self + i) % node.size;

        pass_share(schedule, host, other, other, node.self);
        pass_share(schedule, host, node.self, node.self, other);
    }
    ms_schedule_fence(schedule);
}

static void estimate(struct ms_collective *collective)
{
    ms_collective_estimate_staging(collective);
    collective->task.estimate.outlasts = collective->plan->bytes > MS_EAGER_BYTES;
}

static void build(struct ms_schedule *schedule, broadcast_fn *broadcast)
{
    struct ms_range range = schedule->range;
    struct ms_view own =
        ms_view_from(ms_collective_source(schedule->task, schedule->plan->ends), range.first);
    struct ms_view host = own.device ? ms_schedule_scratch(schedule, range.bytes, true) : own;
    bool is_root = schedule->all.self == schedule->plan->root;

    if (is_root)
        ms_schedule_copy(schedule, host, own, range.bytes);
    ms_schedule_fence(schedule);
    broadcast(schedule, host, range.bytes);
    if (!is_root)
        ms_schedule_copy(schedule, own, host, range.bytes);
}

static void build_tree(struct ms_schedule *schedule)
{
    build(schedule, broadcast_by_leaders);
}

static void build_spread(struct ms_schedule *schedule)
{
    build(schedule, broadcast_among_all);
}

static void build_rails(struct ms_schedule *schedule)
{
    build(schedule, broadcast_by_rails);
}

const struct ms_algorithm ms_algorithm_tree = {estimate, build_tree};
const struct ms_algorithm ms_algorithm_spread = {estimate, build_spread};
const struct ms_algorithm ms_algorithm_rails = {estimate, build_rails};
