/* Reductions within a node, over each other's mapped buffers: each rank's kernel reduces one share
 * from all inputs, and writes it to all outputs.
 *
 * Only a rank knows what memory it has, so the ranks first swap cards, and then vote on whether
 * they could map them. Unless all agree, the node goes through the host. */
#include "config.h"

#include "coll/reduce.h"

#include <string.h>

#include "util/summary.h"

struct card {
    uint64_t willing;
    struct ms_rkey in, out;
};

struct state {
    struct card cards[MS_REDUCE_RANKS];
    struct ms_view in[MS_REDUCE_RANKS], out[MS_REDUCE_RANKS];
    bool votes[MS_REDUCE_RANKS];
    struct ms_view stand_in; /* our own memory, in place of an output that peers cannot map */
    struct ms_array share;   /* for the other nodes */
    struct ms_reduction reduction;
};

bool ms_reduce_tries_mapped(const struct ms_plan *plan, const struct ms_group *group)
{
    bool whole = plan->verb == MS_REDUCE || plan->verb == MS_ALLREDUCE;

    /* A nonblocking collective could not count on the gates of the other ranks. */
    return plan->blocking && plan->reducer.is_ours && plan->sends->buffer.bytes > MS_EAGER_BYTES &&
           group->local_count <= MS_REDUCE_RANKS &&
           (group->node_count == 1 || (whole && group->local_count > 1));
}

static const struct ms_end *output(const struct ms_plan *plan)
{
    return plan->receive_count && plan->receives->buffer.bytes ? plan->receives : NULL;
}

static bool is_padded(const struct ms_plan *plan)
{
    return (size_t)plan->reducer.layout->extent != plan->reducer.layout->size;
}

static bool suits(const struct ms_plan *plan, const struct ms_end *end)
{
    return end->buffer.view.device && (uintptr_t)end->at % plan->reducer.alignment == 0;
}

/* In place, a reduce-scatter would write over blocks that others still read. */
static bool needs_copy_in(const struct ms_plan *plan, bool map_cache_full)
{
    return !plan->sends->rkey.id || map_cache_full || (plan->in_place && plan->starts);
}

/* Only its own rank writes the output of a reduce-scatter. */
static bool needs_copy_out(const struct ms_plan *plan, bool map_cache_full)
{
    return output(plan) && !plan->starts && (!output(plan)->rkey.id || map_cache_full);
}

static bool is_willing(const struct ms_plan *plan, const struct ms_group *group,
                       bool *map_cache_full)
{
    struct ms_device *device = plan->sends->buffer.view.device;
    bool willing = suits(plan, plan->sends) && (!output(plan) || suits(plan, output(plan)));

    *map_cache_full = false;
    for (int i = 0; i < group->local_count && willing; i++) {
        const struct ms_endpoint *endpoint = ms_group_peer(group, group->local[i]).endpoint;
        willing = ms_endpoint_can_map(endpoint, device);
        *map_cache_full = *map_cache_full || (endpoint->inbox && endpoint->inbox->map_cache_full);
    }
    /* Copies would not keep the padding of pairs. */
    return willing &&
           (!is_padded(plan) || (group->node_count == 1 && !needs_copy_in(plan, *map_cache_full) &&
                                 !needs_copy_out(plan, *map_cache_full)));
}

bool ms_reduce_forecast_mapped(struct ms_collective *collective)
{
    struct ms_task *task = &collective->task;
    const struct ms_plan *plan = collective->plan;
    const struct ms_group *group = task->comm->group;
    size_t bytes = plan->sends->buffer.bytes;
    size_t each = bytes / (size_t)plan->segments + (plan->segments > 1 ? 64 << 10 : 0);
    bool map_cache_full;

    if (!is_willing(plan, group, &map_cache_full))
        return false;

    unsigned copies = needs_copy_in(plan, map_cache_full) + needs_copy_out(plan, map_cache_full);
    for (int i = 0; i < plan->segments; i++) {
        if (copies)
            ms_task_reserve(task, &task->device->arena, each);
        if (group->node_count > 1 && group->local_rank < group->fewest)
            ms_task_reserve(task, &task->device->pinned, each / (size_t)group->fewest + 4096);
    }
    task->forecast = (struct ms_forecast){
        .wait_launches = (unsigned)plan->segments * (copies + (group->node_count > 1 ? 2 : 1)),
        .blocks = ms_copier_blocks(task->device, 2 * bytes, false),
        .bytes = bytes,
        .outlasts = true,
        .reduces = true};
    return true;
}

/* Sends this rank's entry of an array to the others on the node, and receives theirs. */
static void swap(struct ms_schedule *schedule, void *entries, size_t size)
{
    const struct ms_group *group = schedule->task->comm->group;

    for (int i = 0; i < group->local_count; i++) {
        if (i == group->local_rank)
            continue;
        ms_schedule_send(schedule, group->local[i],
                         ms_view_of_host((char *)entries + (size_t)group->local_rank * size), size);
        ms_schedule_receive(schedule, group->local[i],
                            ms_view_of_host((char *)entries + (size_t)i * size), size);
    }
}

static void add_address(struct ms_reduction *reduction, uint8_t *count, const char *at)
{
    reduction->at[reduction->sources + reduction->targets] = (uintptr_t)at;
    reduction->aligned = reduction->aligned && (uintptr_t)at % 16 == 0;
    ++*count;
}

static bool gets_result(const struct ms_plan *plan, int rank)
{
    return plan->verb != MS_REDUCE || rank == plan->root;
}

static void add_reduction(struct ms_schedule *schedule, struct ms_range own)
{
    const struct ms_plan *plan = ms_plan_of(schedule);
    const struct ms_group *group = schedule->task->comm->group;
    struct state *state = schedule->state;
    struct ms_reduction *reduction = &state->reduction;
    size_t offset = own.first * (size_t)plan->reducer.layout->extent;

    memset(reduction, 0, offsetof(struct ms_reduction, at));
    reduction->count = own.count;
    reduction->type = (uint8_t)plan->reducer.reduce_type;
    reduction->op = (uint8_t)plan->reducer.reduce_op;
    reduction->aligned = true;
    if (plan->verb >= MS_SCAN)
        reduction->mode = plan->verb == MS_SCAN ? MS_REDUCE_SCAN : MS_REDUCE_EXSCAN;

    for (int i = 0; i < group->local_count; i++)
        add_address(reduction, &reduction->sources, state->in[i].at + offset);
    if (plan->starts)
        add_address(reduction, &reduction->targets, plan->receives->at);
    else if (group->node_count > 1)
        add_address(reduction, &reduction->targets, state->share.at);
    for (int i = 0; i < group->local_count && !plan->starts && group->node_count == 1; i++)
        if (gets_result(plan, group->local[i]))
            add_address(reduction, &reduction->targets,
                        (char *)((uintptr_t)state->out[i].at + offset));

    ms_summary_add(schedule->task->name, MS_BYTES_MAPPED,
                   (size_t)(group->local_count - 1 + MS_MAX(reduction->targets - 1, 0)) *
                       own.count * plan->reducer.layout->size);
    ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_COPY,
                                               .may_copy = true,
                                               .shared = true,
                                               .to.device = schedule->task->device,
                                               .reduction = reduction,
                                               .size = 2 * own.count * plan->reducer.layout->size *
                                                       reduction->sources});
    ms_schedule_fence(schedule);
}

static struct ms_range own_share(const struct ms_schedule *schedule)
{
    const size_t *starts = ms_plan_of(schedule)->starts;
    const struct ms_group *group = schedule->task->comm->group;

    if (starts)
        return (struct ms_range){starts[group->rank],
                                 starts[group->rank + 1] - starts[group->rank]};
    return ms_range_share(schedule->count, ms_reduce_owners(schedule), group->local_rank);
}

static void finish_across_nodes(struct ms_schedule *schedule, struct ms_range own)
{
    const struct ms_plan *plan = ms_plan_of(schedule);
    const struct ms_group *group = schedule->task->comm->group;
    struct state *state = schedule->state;
    size_t size = plan->reducer.layout->size;

    ms_reduce_across_nodes(schedule, state->share, state->share, own.count);
    for (int i = 0; i < group->local_count; i++)
        if (gets_result(plan, group->local[i]))
            ms_schedule_add(
                schedule, (struct ms_step){.kind = MS_STEP_COPY,
                                           .may_copy = true,
                                           .shared = true,
                                           .to = ms_view_from(state->out[i], own.first * size),
                                           .from = ms_array_view(schedule, state->share, own.count),
                                           .size = own.count * size});
    ms_schedule_fence(schedule);
}

static void count_votes(struct ms_schedule *schedule)
{
    const struct ms_plan *plan = ms_plan_of(schedule);
    const struct ms_group *group = schedule->task->comm->group;
    struct state *state = schedule->state;
    struct ms_range own = own_share(schedule);
    size_t size = plan->reducer.layout->size;

    if (memchr(state->votes, false, (size_t)group->local_count)) {
        ms_reduce_on_host(schedule);
        return;
    }
    if (own.count)
        add_reduction(schedule, own);
    if (own.count && group->node_count > 1)
        finish_across_nodes(schedule, own);
    ms_schedule_meet(schedule, group->local, group->local_count, group->local_rank);
    if (state->stand_in.at)
        ms_schedule_copy(schedule,
                         ms_view_from(plan->receives->buffer.view, schedule->first * size),
                         state->stand_in, schedule->count * size);
}

/* A missing rkey maps to nothing, successfully. */
static bool map(struct ms_schedule *schedule, int index, const struct ms_rkey *rkey,
                struct ms_view *view)
{
    const struct ms_group *group = schedule->task->comm->group;
    struct ms_mapping *mapping = NULL;

    *view = (struct ms_view){0};
    bool mapped = !rkey->id || ms_ipc_open(ms_group_peer(group, group->local[index]).endpoint, rkey,
                                           schedule->task->device, view, &mapping);
    ms_schedule_keep(schedule, NULL, mapping);
    return mapped;
}

static void vote(struct ms_schedule *schedule)
{
    const struct ms_group *group = schedule->task->comm->group;
    struct state *state = schedule->state;
    struct ms_range own = own_share(schedule);
    bool able = true;

    for (int i = 0; i < group->local_count; i++)
        able = able && state->cards[i].willing;
    if (!able) {
        ms_reduce_on_host(schedule);
        return;
    }

    for (int i = 0; i < group->local_count && able && own.count; i++)
        able = map(schedule, i, &state->cards[i].in, &state->in[i]) &&
               map(schedule, i, &state->cards[i].out, &state->out[i]);
    if (able && own.count && group->node_count > 1) {
        state->share = ms_array_scratch(schedule, own.count, true);
        able = state->share.pinned;
    }
    state->votes[group->local_rank] = able;
    swap(schedule, state->votes, sizeof *state->votes);
    ms_schedule_then(schedule, count_votes);
}

static void fill_card(struct ms_schedule *schedule, struct card *card)
{
    const struct ms_plan *plan = ms_plan_of(schedule);
    struct state *state = schedule->state;
    size_t offset = schedule->first * (size_t)plan->reducer.layout->extent;
    size_t bytes = schedule->count * plan->reducer.layout->size;
    bool map_cache_full;

    *card =
        (struct card){.willing = is_willing(plan, schedule->task->comm->group, &map_cache_full)};
    if (!card->willing)
        return;
    card->in = plan->sends->rkey;
    if (output(plan) && !plan->starts)
        card->out = output(plan)->rkey;
    card->in.offset += offset;
    card->out.offset += offset;
    if (!needs_copy_in(plan, map_cache_full) && !needs_copy_out(plan, map_cache_full))
        return;

    struct ms_block *block = ms_pool_take(&schedule->task->device->arena, bytes);
    ms_schedule_keep(schedule, block, NULL);
    card->willing = block && block->region->exported;
    if (card->willing && needs_copy_in(plan, map_cache_full)) {
        ms_rkey_of_block(block, &card->in);
        ms_schedule_copy(schedule, ms_view_of_block(block),
                         ms_view_from(plan->sends->buffer.view, offset), bytes);
        ms_schedule_fence(schedule);
    }
    if (card->willing && needs_copy_out(plan, map_cache_full)) {
        ms_rkey_of_block(block, &card->out);
        state->stand_in = ms_view_of_block(block);
    }
}

void ms_reduce_mapped(struct ms_schedule *schedule)
{
    struct state *state = (void *)ms_schedule_scratch(schedule, sizeof *state, false).at;

    schedule->state = state;
    state->stand_in.at = NULL;
    fill_card(schedule, &state->cards[schedule->task->comm->group->local_rank]);
    swap(schedule, state->cards, sizeof *state->cards);
    ms_schedule_then(schedule, vote);
}
