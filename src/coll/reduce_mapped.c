/* Reductions within a node, over each other's mapped buffers: each rank's kernel reduces one share
 * from all inputs, and writes it to all outputs.
 *
 * Only a rank knows what memory it has, so the ranks first exchange rkeys, and then vote on whether
 * they could map them. Unless all agree, the node goes through the host.
 *
 * In a nonblocking reduction a rank's kernel runs only at its wait, which may come after that of
 * others has ended. So a rank votes when it gets there, or as absent soon after another has. Those
 * that are present reduce the shares of those that are not.
 *
 * Where peers cannot map a buffer, a block of ours stands in for it: see also reduce_rounds.c. */
#include "config.h"

#include "coll/reduce_mapped.h"

#include <string.h>

#include "transport/ipc.h"
#include "transport/obstacle.h"
#include "util/summary.h"

enum {
    GRACE_NS = 50000 /* for a rank to get to its wait */
};

enum vote {
    SILENT,
    UNABLE,
    ABSENT,
    PRESENT
};

/* Whether a rank takes part, and for which of its buffers a block of the arena stands in. */
struct role {
    bool willing, copies_in, copies_out;
};

static const struct ms_end *output(const struct ms_plan *plan)
{
    return plan->receive_count && plan->receives->buffer.bytes ? plan->receives : NULL;
}

/* How far into a buffer the element is that follows these packed bytes. */
static size_t offset_of(const struct ms_plan *plan, size_t bytes)
{
    return bytes / plan->reducer.layout->size * (size_t)plan->reducer.layout->extent;
}

static bool suits(const struct ms_plan *plan, const struct ms_end *end)
{
    return !end || (end->buffer.view.device && (uintptr_t)end->at % plan->reducer.alignment == 0);
}

/* In a blocking reduce-scatter only its own rank writes an output. */
static bool shares_output(const struct ms_plan *plan)
{
    return output(plan) && !(plan->blocks && plan->blocking);
}

static struct role take_role(const struct ms_plan *plan, const struct ms_group *group)
{
    struct role role = {.willing = suits(plan, plan->sends) && suits(plan, output(plan))};

    for (int i = 0; i < group->local_count && role.willing; i++) {
        const struct ms_endpoint *endpoint = ms_group_peer(group, group->local[i]).endpoint;
        role.willing = ms_endpoint_can_map(endpoint, plan->sends->buffer.view.device);
        if (!role.willing)
            ms_obstacle_note(endpoint, plan->sends->buffer.view.device, plan->bytes);
    }
    /* In place, a reduce-scatter would write over blocks that others still read. */
    role.copies_in = !plan->sends->rkey.id || (plan->in_place && plan->blocks);
    role.copies_out = shares_output(plan) && !output(plan)->rkey.id;

    /* Copies would not keep the padding of pairs. */
    if (offset_of(plan, plan->bytes) != plan->bytes &&
        (group->node_count > 1 || role.copies_in || role.copies_out))
        role.willing = false;
    return role;
}

static void estimate(struct ms_collective *collective)
{
    struct ms_task *task = &collective->task;
    const struct ms_plan *plan = collective->plan;
    const struct ms_group *group = task->comm->group;
    size_t each = plan->bytes / (size_t)plan->segments + (plan->segments > 1 ? 64 << 10 : 0);
    struct role role = take_role(plan, group);
    unsigned copies = role.copies_in + role.copies_out;
    unsigned passes = (unsigned)plan->segments;

    if (!role.willing) {
        ms_algorithm_host.estimate(collective);
        task->estimate.reduces = true; /* a peer may have shown its device by the start */
        return;
    }
    if (copies && plan->may_take_rounds) {
        each = ms_staging_window();
        passes = (unsigned)(plan->bytes / each + 1);
    }
    for (int i = 0; i < plan->segments; i++) {
        if (copies)
            ms_task_reserve(task, &task->device->arena, each);
        if (plan->blocks && role.copies_out)
            ms_task_reserve(task, &task->device->arena, output(plan)->buffer.bytes);
        if (group->node_count > 1 && group->local_rank < group->fewest)
            ms_task_reserve(task, &task->device->pinned, each / (size_t)group->fewest + 4096);
    }
    if (!plan->blocking) /* the input is copied by the launch that every such start has */
        copies = role.copies_out;
    task->estimate =
        (struct ms_estimate){.wait_launches = passes * (copies + (group->node_count > 1 ? 2 : 1)),
                             .blocks = ms_copier_blocks(task->device, 2 * plan->bytes, false),
                             .bytes = plan->bytes,
                             .outlasts = true,
                             .reduces = true};
}

struct ms_reduction *ms_reduce_add_kernel(struct ms_schedule *schedule, size_t bytes, int sources)
{
    const struct ms_plan *plan = schedule->plan;
    struct ms_reduction *reduction = ms_schedule_reduction(schedule, bytes);

    reduction->sources = (uint8_t)sources;
    if (plan->verb == MS_SCAN || plan->verb == MS_EXSCAN)
        reduction->mode = plan->verb == MS_SCAN ? MS_REDUCE_SCAN : MS_REDUCE_EXSCAN;
    ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_COPY,
                                               .may_copy = true,
                                               .shared = true,
                                               .to.device = schedule->task->device,
                                               .reduction = reduction,
                                               .size = 2 * bytes * (size_t)sources});
    return reduction;
}

static void add_target(struct ms_reduction *reduction, uintptr_t at)
{
    reduction->at[reduction->sources + reduction->targets++] = at;
}

static bool gets_result(const struct ms_plan *plan, int rank)
{
    return plan->verb != MS_REDUCE || rank == plan->root;
}

static void count_mapped(const struct ms_schedule *schedule, size_t bytes)
{
    const struct ms_mapped_state *state = schedule->state;

    ms_summary_add(schedule->task->name, MS_BYTES_MAPPED, bytes);
    ms_summary_add(schedule->task->name, MS_BYTES_RELAYED, state->is_relayed ? bytes : 0);
}

void ms_reduce_mapped_add(struct ms_schedule *schedule, size_t bytes, char *const *in,
                          char *const *out, char *sole_target)
{
    struct ms_team node = schedule->node;
    struct ms_reduction *reduction = ms_reduce_add_kernel(schedule, bytes, node.size);

    for (int i = 0; i < node.size; i++)
        reduction->at[i] = (uintptr_t)in[i];
    if (sole_target)
        add_target(reduction, (uintptr_t)sole_target);
    for (int i = 0; i < node.size && !sole_target; i++)
        if (gets_result(schedule->plan, node.ranks[i]))
            add_target(reduction, (uintptr_t)out[i]);

    count_mapped(schedule, (size_t)(reduction->sources + reduction->targets - 2) * bytes);
}

static void add_reduction(struct ms_schedule *schedule, const struct ms_mapped_state *state,
                          int owner)
{
    const struct ms_plan *plan = schedule->plan;
    struct ms_range share = ms_reduce_share(plan, schedule->range.bytes, plan->owners, owner);
    size_t offset = offset_of(plan, share.first);
    char *in[MS_REDUCE_RANKS], *out[MS_REDUCE_RANKS];
    char *sole_target = state->share.at;

    if (!share.bytes)
        return;
    for (int i = 0; i < schedule->node.size; i++) {
        in[i] = state->in[i].at + offset;
        out[i] = (char *)((uintptr_t)state->out[i].at + offset);
    }
    if (plan->blocks)
        sole_target = plan->blocking ? plan->receives->at : state->out[owner].at;
    ms_reduce_mapped_add(schedule, share.bytes, in, out, sole_target);
}

/* The ranks that are present take turns at the shares of the absent. */
static void add_reductions(struct ms_schedule *schedule, const struct ms_mapped_state *state)
{
    struct ms_team node = schedule->node;

    for (int owner = 0, deputy = 0; owner < node.size; owner++) {
        bool is_absent = state->votes[owner] == ABSENT;
        while (is_absent && state->votes[deputy = (deputy + 1) % node.size] != PRESENT)
            ;
        if ((is_absent ? deputy : owner) == node.self)
            add_reduction(schedule, state, owner);
    }
    ms_schedule_fence(schedule);
}

static void finish_across_nodes(struct ms_schedule *schedule, const struct ms_mapped_state *state)
{
    ms_reduce_across_nodes(schedule, state->share, state->share, state->own.bytes);
    for (int i = 0; i < schedule->node.size; i++)
        if (gets_result(schedule->plan, schedule->node.ranks[i]))
            ms_schedule_add(schedule,
                            (struct ms_step){.kind = MS_STEP_COPY,
                                             .may_copy = true,
                                             .shared = true,
                                             .to = ms_view_from(state->out[i], state->own.first),
                                             .from = state->share,
                                             .size = state->own.bytes});
    for (int i = 0; i < schedule->node.size; i++)
        if (i != schedule->node.self && gets_result(schedule->plan, schedule->node.ranks[i]))
            count_mapped(schedule, state->own.bytes);
    ms_schedule_fence(schedule);
}

static bool has_vote(const struct ms_schedule *schedule, enum vote vote)
{
    return memchr(((const struct ms_mapped_state *)schedule->state)->votes, vote,
                  (size_t)schedule->node.size);
}

static bool takes_rounds(const struct ms_schedule *schedule)
{
    const struct ms_mapped_state *state = schedule->state;
    bool takes = false;

    for (int i = 0; i < schedule->node.size; i++)
        takes = takes || state->offers[i].in_has_rounds || state->offers[i].out_has_rounds;
    return takes;
}

static void count_votes(struct ms_schedule *schedule)
{
    struct ms_mapped_state *state = schedule->state;

    if (has_vote(schedule, UNABLE)) {
        ms_algorithm_host.build(schedule);
        return;
    }
    if (takes_rounds(schedule)) {
        ms_reduce_add_round(schedule);
        return;
    }
    add_reductions(schedule, state);
    if (state->share.at)
        finish_across_nodes(schedule, state);
    ms_team_allgather(schedule, schedule->node, NULL, 0);
    if (state->stand_in.at)
        ms_schedule_copy(
            schedule, ms_view_from(schedule->plan->receives->buffer.view, schedule->range.first),
            state->stand_in, schedule->plan->blocks ? state->own.bytes : schedule->range.bytes);
}

/* A missing rkey maps to nothing, successfully. */
static bool map(struct ms_schedule *schedule, int rank, const struct ms_rkey *rkey,
                struct ms_view *view)
{
    struct ms_endpoint *owner = ms_group_peer(schedule->task->comm->group, rank).endpoint;
    struct ms_mapping *mapping = NULL;

    *view = (struct ms_view){0};
    bool mapped = !rkey->id || ms_ipc_open(owner, rkey, schedule->task->device, view, &mapping);
    ms_schedule_keep(schedule, NULL, mapping);
    return mapped;
}

static bool may_vote(struct ms_schedule *schedule, const struct ms_gate *gate)
{
    struct ms_mapped_state *state = schedule->state;

    if (!gate && !schedule->is_timed && (schedule->is_timed = has_vote(schedule, PRESENT)))
        state->urged_at = ms_now_ns();
    if (!gate && !has_vote(schedule, UNABLE) &&
        !(schedule->is_timed && ms_now_ns() - state->urged_at > GRACE_NS))
        return false;
    state->votes[schedule->node.self] = gate ? PRESENT : ABSENT;
    return true;
}

static void vote(struct ms_schedule *schedule)
{
    struct ms_mapped_state *state = schedule->state;
    struct ms_team node = schedule->node;
    bool able = true;

    for (int i = 0; i < node.size; i++)
        able = able && state->offers[i].willing;
    if (!able) {
        ms_algorithm_host.build(schedule);
        return;
    }

    for (int i = 0; i < node.size && able && (state->own.bytes || !schedule->plan->blocking); i++)
        able = map(schedule, node.ranks[i], &state->offers[i].in, &state->in[i]) &&
               map(schedule, node.ranks[i], &state->offers[i].out, &state->out[i]);
    if (able && state->own.bytes && schedule->task->comm->group->node_count > 1) {
        state->share = ms_reduce_scratch(schedule, state->own.bytes, true);
        able = state->share.pinned;
    }
    memset(state->votes, SILENT, sizeof state->votes);
    ms_team_hear(schedule, node, state->votes, sizeof *state->votes);
    if (able && !schedule->plan->blocking)
        ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_AWAIT, .until = may_vote});
    else
        state->votes[node.self] = able ? PRESENT : UNABLE;
    ms_team_tell(schedule, node, state->votes, sizeof *state->votes);
    ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_FENCE, .then = count_votes});
}

/* NULL unless peers can map it. */
static struct ms_block *take_block(struct ms_schedule *schedule, size_t bytes)
{
    struct ms_block *block = ms_pool_take(&schedule->task->device->arena, bytes);

    if (!block)
        ms_obstacle_note(ms_self, schedule->task->device, bytes);
    ms_schedule_keep(schedule, block, NULL);
    return block && block->region->exported ? block : NULL;
}

static void offer_rounds(struct ms_schedule *schedule, struct role role,
                         struct ms_mapped_offer *offer)
{
    struct ms_block *block = take_block(schedule, ms_staging_window());

    if (!(offer->willing = block))
        return;
    ((struct ms_mapped_state *)schedule->state)->round = ms_view_of_block(block);
    if ((offer->in_has_rounds = role.copies_in))
        ms_rkey_of_block(block, &offer->in);
    if ((offer->out_has_rounds = role.copies_out))
        ms_rkey_of_block(block, &offer->out);
}

static void make_offer(struct ms_schedule *schedule, struct ms_mapped_state *state,
                       struct ms_mapped_offer *offer)
{
    const struct ms_plan *plan = schedule->plan;
    struct role role = take_role(plan, schedule->task->comm->group);
    struct ms_range range = schedule->range;

    *offer = (struct ms_mapped_offer){.willing = role.willing};
    if (!offer->willing)
        return;
    offer->in = plan->sends->rkey;
    if (shares_output(plan))
        offer->out = output(plan)->rkey;
    offer->in.offset += offset_of(plan, range.first);
    offer->out.offset += offset_of(plan, range.first);
    if (!(state->is_relayed = role.copies_in || role.copies_out))
        return;
    if (plan->may_take_rounds) {
        offer_rounds(schedule, role, offer);
        return;
    }

    /* One block serves both ways, where each element of the result takes the place of its input. */
    struct ms_block *in = take_block(schedule, range.bytes);
    struct ms_block *out =
        plan->blocks && role.copies_out ? take_block(schedule, state->own.bytes) : in;
    offer->willing = in && out;
    if (offer->willing && role.copies_in) {
        ms_rkey_of_block(in, &offer->in);
        ms_schedule_add(
            schedule, (struct ms_step){.kind = MS_STEP_COPY,
                                       .may_copy = true,
                                       .is_early = true,
                                       .to = ms_view_of_block(in),
                                       .from = ms_view_from(plan->sends->buffer.view, range.first),
                                       .size = range.bytes});
        ms_schedule_fence(schedule);
    }
    if (offer->willing && role.copies_out) {
        ms_rkey_of_block(out, &offer->out);
        state->stand_in = ms_view_of_block(out);
    }
}

static void build(struct ms_schedule *schedule)
{
    const struct ms_plan *plan = schedule->plan;
    struct ms_mapped_state *state = (void *)ms_schedule_scratch(schedule, sizeof *state, false).at;

    schedule->state = state;
    state->own = ms_reduce_share(plan, schedule->range.bytes, plan->owners, schedule->node.self);
    state->stand_in.at = state->share.at = NULL;
    state->reduced = 0;
    make_offer(schedule, state, &state->offers[schedule->node.self]);
    if (!state->offers[schedule->node.self].willing) {
        ms_team_tell(schedule, schedule->node, state->offers, sizeof *state->offers);
        ms_team_hear(schedule, schedule->node, state->offers, sizeof *state->offers);
        ms_algorithm_host.build(schedule);
        return;
    }
    ms_team_allgather(schedule, schedule->node, state->offers, sizeof *state->offers);
    ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_FENCE, .then = vote});
}

const struct ms_algorithm ms_algorithm_mapped = {estimate, build};
