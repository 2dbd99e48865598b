/* The collectives that only move data, and the barrier. */
#include "config.h"

#include "coll/collective.h"

enum {
    MOST_AT_ONCE = 8
}; /* ranks that meet in one round */

static int rank_at(const int *ranks, int index)
{
    return ranks ? ranks[index] : index;
}

void ms_schedule_meet(struct ms_schedule *schedule, const int *ranks, int count, int self)
{
    for (int i = 1; i < count; i++) {
        ms_schedule_send(schedule, rank_at(ranks, (self + i) % count), ms_view_of_host(NULL), 0);
        ms_schedule_receive(schedule, rank_at(ranks, (self + i) % count), ms_view_of_host(NULL), 0);
    }
    ms_schedule_fence(schedule);
}

static void build_barrier(struct ms_schedule *schedule)
{
    const struct ms_group *group = schedule->task->comm->group;
    int size = group->size;

    if (size <= MOST_AT_ONCE) {
        ms_schedule_meet(schedule, NULL, size, group->rank);
        return;
    }
    for (long step = 1; step < size; step *= 2) {
        ms_schedule_send(schedule, (int)((group->rank + step) % size), ms_view_of_host(NULL), 0);
        ms_schedule_receive(schedule, (int)((group->rank + size - step) % size),
                            ms_view_of_host(NULL), 0);
        ms_schedule_fence(schedule);
    }
}

/* A barrier has no buffers, so nothing is forecast for it. */
const struct ms_algorithm ms_algorithm_barrier = {.build = build_barrier};

void ms_schedule_spread(struct ms_schedule *schedule, const int *ranks, int count, int self,
                        int root, struct ms_view view, size_t bytes)
{
    int place = (self - root + count) % count;
    long reach = 1;

    while (reach < count && !(place & reach))
        reach *= 2;
    if (place) {
        ms_schedule_receive(schedule, rank_at(ranks, (int)((self - reach + count) % count)), view,
                            bytes);
        ms_schedule_fence(schedule);
    }
    for (reach /= 2; reach; reach /= 2)
        if (place + reach < count)
            ms_schedule_send(schedule, rank_at(ranks, (int)((self + reach) % count)), view, bytes);
}

static void forecast_tree(struct ms_collective *collective)
{
    ms_collective_forecast_staging(collective, collective->plan->ends,
                                   collective->plan->send_count);
    collective->task.forecast.outlasts = collective->plan->count > MS_EAGER_BYTES;
}

/* A broadcast over many ranks or nodes goes through host memory. */
static void build_tree(struct ms_schedule *schedule)
{
    const struct ms_plan *plan = ms_plan_of(schedule);
    const struct ms_group *group = schedule->task->comm->group;
    struct ms_view own = ms_view_from(ms_collective_source(schedule, plan->ends), schedule->first);
    struct ms_view host = own.device ? ms_schedule_scratch(schedule, schedule->count, true) : own;

    if (group->rank == plan->root) {
        ms_schedule_copy(schedule, host, own, schedule->count);
        ms_schedule_fence(schedule);
    }
    ms_schedule_spread(schedule, NULL, group->size, group->rank, plan->root, host, schedule->count);
    if (group->rank != plan->root)
        ms_schedule_copy(schedule, own, host, schedule->count);
}

const struct ms_algorithm ms_algorithm_tree = {.forecast = forecast_tree, .build = build_tree};

static bool is_personal(const struct ms_plan *plan)
{
    return plan->verb >= MS_ALLTOALL && plan->verb <= MS_ALLTOALLW;
}

/* Whether a send is read from a copy: because a receive will overwrite it, or so that bytes that go
 * to several other nodes cross the bus once. */
static bool needs_copy(const struct ms_plan *plan, const struct ms_group *group,
                       const struct ms_end *end)
{
    if (end->early || !end->buffer.bytes)
        return false;
    if (plan->in_place && is_personal(plan))
        return true;
    return end->buffer.view.device && !ms_group_peer(group, end->peer).endpoint->inbox &&
           plan->send_count > 2 && ms_end_repeats(&plan->sends[1], plan->sends);
}

static bool copies_on_device(const struct ms_plan *plan, const struct ms_group *group,
                             const struct ms_end *end)
{
    return plan->blocking && end->buffer.view.device &&
           ms_endpoint_can_map(ms_group_peer(group, end->peer).endpoint, end->buffer.view.device);
}

static void forecast_exchange(struct ms_collective *collective)
{
    struct ms_task *task = &collective->task;
    const struct ms_plan *plan = collective->plan;
    const struct ms_group *group = task->comm->group;
    bool has_copy = false;

    for (const struct ms_end *end = plan->sends; end < plan->sends + plan->send_count; end++) {
        if (!needs_copy(plan, group, end) || !end->buffer.view.device) {
            if (!end->early)
                ms_transfer_forecast(task, true, end->peer, &end->buffer, &end->rkey);
            continue;
        }
        bool on_device = copies_on_device(plan, group, end);
        if (!has_copy || !ms_end_repeats(end, plan->sends))
            ms_task_reserve(task, on_device ? &task->device->arena : &task->device->pinned,
                            end->buffer.bytes);
        has_copy = task->forecast.outlasts = true;
        task->forecast.start_launches = MS_MAX(task->forecast.start_launches, 1);
        task->forecast.blocks += ms_copier_blocks(task->device, end->buffer.bytes, !on_device);
    }
    for (const struct ms_end *end = plan->receives; end < plan->receives + plan->receive_count;
         end++)
        ms_transfer_forecast(task, false, end->peer, &end->buffer, &end->rkey);
}

/* Makes the step read a copy of its send. */
static void copy_send(struct ms_schedule *schedule, const struct ms_end *end, struct ms_step *step)
{
    struct ms_device *device = end->buffer.view.device;
    struct ms_block *block = NULL;

    if (copies_on_device(ms_plan_of(schedule), schedule->task->comm->group, end))
        block = ms_pool_take(&device->arena, step->size);
    ms_schedule_keep(schedule, block, NULL);
    step->from =
        block ? ms_view_of_block(block) : ms_schedule_scratch(schedule, step->size, device);
    step->rkey = NULL;
    if (block) {
        struct ms_rkey *rkey = (void *)ms_schedule_scratch(schedule, sizeof *rkey, false).at;
        ms_rkey_of_block(block, rkey);
        step->rkey = rkey;
    }
    ms_schedule_copy(schedule, step->from, end->buffer.view, step->size);
}

/* Every part is one message, so each pair of ranks finds its own best route. */
static void build_exchange(struct ms_schedule *schedule)
{
    const struct ms_plan *plan = ms_plan_of(schedule);
    const struct ms_group *group = schedule->task->comm->group;
    struct ms_step *sends =
        (void *)ms_schedule_scratch(schedule, plan->send_count * sizeof *sends, false).at;
    const struct ms_step *copied = NULL;

    for (size_t i = 0; i < plan->send_count; i++) {
        const struct ms_end *end = &plan->sends[i];
        struct ms_view from = ms_collective_source(schedule, end);

        sends[i] = (struct ms_step){.kind = MS_STEP_SEND,
                                    .peer = end->peer,
                                    .edge = end->edge,
                                    .from = from,
                                    .size = end->buffer.bytes,
                                    .rkey = &end->rkey};
        copied = ms_end_repeats(end, plan->sends) ? copied : NULL;
        if (needs_copy(plan, group, end) && copied) {
            sends[i].from = copied->from;
            sends[i].rkey = copied->rkey;
        } else if (needs_copy(plan, group, end)) {
            copy_send(schedule, end, &sends[i]);
            copied = &sends[i];
        }
        sends[i].may_copy = sends[i].from.device;
    }
    ms_schedule_fence(schedule);

    for (const struct ms_end *end = plan->receives; end < plan->receives + plan->receive_count;
         end++)
        ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_RECEIVE,
                                                   .may_copy = true,
                                                   .peer = end->peer,
                                                   .edge = end->edge,
                                                   .to = end->buffer.view,
                                                   .size = end->buffer.bytes,
                                                   .rkey = &end->rkey});

    /* Each rank starts with another peer, except where repeated edges have to stay in order. */
    size_t turn = plan->verb < MS_NEIGHBOR_ALLGATHER ? (size_t)group->rank + 1 : 0;
    for (size_t i = 0; i < plan->send_count; i++)
        ms_schedule_add(schedule, sends[(i + turn) % plan->send_count]);
}

const struct ms_algorithm ms_algorithm_exchange = {.forecast = forecast_exchange,
                                                   .build = build_exchange};
