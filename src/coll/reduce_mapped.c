/* Reductions within a node, over each other's mapped buffers: each rank's kernel reduces one share
 * from all inputs, and writes it to all outputs.
 *
 * Only a rank knows what memory it has, so the ranks first exchange rkeys, and then vote on whether
 * they could map them. Unless all agree, the node goes through the host.
 *
 * In a nonblocking reduction a rank's kernel runs only at its wait, which may come after that of
 * others has ended. So a rank votes when it gets there, or as absent soon after another has. Those
 * that are present reduce the shares of those that are not. For several nodes, see reduce_rails.c.
 *
 * Where peers cannot map a buffer, a block of ours stands in for it; or where that would be too
 * much staging, a ring does: see reduce_rounds.c. */
#include "config.h"

#include "coll/reduce_mapped.h"

#include <string.h>

#include "transport/ipc.h"
#include "transport/obstacle.h"
#include "util/summary.h"

enum vote {
    SILENT,
    UNABLE,
    ABSENT,
    PRESENT
};

/* Whether a rank takes part, and for which of its buffers our own memory stands in. */
struct role {
    bool willing, copies_in, copies_out;
};

static const struct ms_end *output(const struct ms_plan *plan)
{
    return plan->receive_count && plan->receives->buffer.bytes ? plan->receives : NULL;
}

static bool suits(const struct ms_plan *plan, const struct ms_end *end)
{
    return !end || (end->buffer.view.device && (uintptr_t)end->at % plan->reducer.alignment == 0);
}

/* In a blocking reduce-scatter only its own rank writes an output. */
static bool shares_output(const struct ms_task *task)
{
    const struct ms_plan *plan = ms_collective_of(task)->plan;

    return output(plan) && !(plan->blocks && plan->blocking) && !ms_rails_collect_on_host(task);
}

static struct role take_role(const struct ms_task *task)
{
    const struct ms_plan *plan = ms_collective_of(task)->plan;
    const struct ms_group *group = task->comm->group;
    struct role role = {.willing = suits(plan, plan->sends) && suits(plan, output(plan))};

    for (int i = 0; i < group->local_count && role.willing; i++) {
        const struct ms_endpoint *endpoint = ms_group_peer(group, group->local[i]).endpoint;
        role.willing = ms_endpoint_can_map(endpoint, plan->sends->buffer.view.device);
        if (!role.willing)
            ms_obstacle_note(endpoint, plan->sends->buffer.view.device, plan->bytes);
    }
    /* In place, a reduce-scatter would write over blocks that others still read. */
    role.copies_in = !plan->sends->rkey.id || (plan->in_place && plan->blocks);
    role.copies_out = shares_output(task) && !output(plan)->rkey.id;

    /* The copies from the host would not keep the padding of pairs. */
    if (ms_reduce_offset(plan, plan->bytes) != plan->bytes && group->node_count > 1)
        role.willing = false;
    return role;
}

/* False if it will need a ring, or else the host. */
static bool reserve_blocks(struct ms_task *task, const struct ms_plan *plan, struct role role)
{
    size_t each = ms_reduce_offset(plan, MS_MIN(plan->bytes, plan->segment_bytes));
    struct ms_pool *arena = &task->device->arena;
    bool fits = ms_rndv_may_pack(each);

    for (int i = 0; i < plan->segments && fits; i++)
        fits = ms_task_reserve(task, arena, each);
    if (fits && plan->blocks && role.copies_out)
        fits = ms_task_reserve(task, arena, ms_reduce_offset(plan, output(plan)->buffer.bytes));
    return fits;
}

static void estimate(struct ms_collective *collective)
{
    struct ms_task *task = &collective->task;
    const struct ms_plan *plan = collective->plan;
    const struct ms_group *group = task->comm->group;
    size_t share = plan->segment_bytes / (size_t)group->fewest + 4096;
    struct role role = take_role(task);
    unsigned copies = role.copies_in + role.copies_out;
    bool spans_nodes = group->node_count > 1;

    if (!role.willing || ms_rails_collect_on_host(task)) {
        ms_algorithm_host.estimate(collective);
        task->estimate.reduces = true; /* a peer may have shown its device by the start */
        if (role.willing && copies && reserve_blocks(task, plan, role))
            task->estimate.start_launches *= 2;
        return;
    }
    for (int i = 0; i < plan->segments && spans_nodes && group->local_rank < group->fewest; i++)
        ms_task_reserve(task, &task->device->pinned, share);

    /* In a nonblocking one, the input is copied by the launch that every such start has. */
    unsigned launches = (plan->blocking ? copies : role.copies_out) + 1 + spans_nodes;
    task->estimate =
        (struct ms_estimate){.wait_launches = (unsigned)plan->segments * launches,
                             .blocks = ms_copier_blocks(task->device, 2 * plan->bytes, false),
                             .bytes = plan->bytes,
                             .outlasts = true,
                             .reduces = true};
    if (copies && !reserve_blocks(task, plan, role) && !spans_nodes)
        ms_rounds_estimate(task, copies);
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

void ms_mapped_count(const struct ms_schedule *schedule, size_t bytes)
{
    const struct ms_mapped_state *state = schedule->state;

    ms_summary_add(schedule->task->name, MS_BYTES_MAPPED, bytes);
    ms_summary_add(schedule->task->name, MS_BYTES_RELAYED, state->is_relayed ? bytes : 0);
}

void ms_mapped_copy(struct ms_schedule *schedule, char *to, char *from, size_t bytes, bool is_input)
{
    struct ms_view view = schedule->plan->sends->buffer.view; /* it has the layout of any padding */
    struct ms_step step = {.kind = MS_STEP_COPY,
                           .may_copy = true,
                           .shared = true,
                           .is_early = is_input,
                           .is_urgent = ((struct ms_mapped_state *)schedule->state)->ring,
                           .to = view,
                           .from = view,
                           .size = bytes};

    step.to.at = to;
    step.from.at = from;
    if (bytes)
        ms_schedule_add(schedule, step);
}

/* Reduces what is due of a rank's share: all of it, or this round's slice. */
static void add_reduction(struct ms_schedule *schedule, const struct ms_mapped_state *state,
                          int owner)
{
    const struct ms_plan *plan = schedule->plan;
    struct ms_team node = schedule->node;
    struct ms_slice slice = ms_rounds_slice(schedule, owner);

    if (!slice.bytes)
        return;

    struct ms_reduction *reduction = ms_reduce_add_kernel(schedule, slice.bytes, node.size);
    for (int i = 0; i < node.size; i++)
        reduction->at[i] = (uintptr_t)state->in[i].at +
                           (state->offers[i].in_has_rounds ? slice.in_ring : slice.in_input);
    for (int i = 0; i < node.size && !state->share.at; i++) {
        char *out = plan->blocks && plan->blocking ? plan->receives->at : state->out[i].at;
        size_t offset = state->offers[i].out_has_rounds ? slice.in_ring : slice.in_output;

        if (plan->blocks ? i == owner : ms_mapped_gets_result(plan, node.ranks[i]))
            add_target(reduction, (uintptr_t)out + offset);
    }
    if (state->share.at)
        add_target(reduction, (uintptr_t)state->share.at);
    ms_mapped_count(schedule, (size_t)(reduction->sources + reduction->targets - 2) * slice.bytes);
}

/* The ranks that are present take turns at the shares of the absent. */
void ms_mapped_reduce(struct ms_schedule *schedule)
{
    const struct ms_mapped_state *state = schedule->state;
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
        takes = takes || ms_offer_has_rounds(&state->offers[i]);
    return takes;
}

static bool are_all_willing(const struct ms_schedule *schedule)
{
    const struct ms_mapped_state *state = schedule->state;
    bool are = true;

    for (int i = 0; i < schedule->node.size; i++)
        are = are && state->offers[i].willing;
    return are;
}

static void fall_back(struct ms_schedule *schedule)
{
    const struct ms_mapped_state *state = schedule->state;

    if (schedule->range.bytes)
        ms_reduce_on_host(schedule,
                          state->on_host.at ? state->on_host : ms_reduce_host_input(schedule));
    ms_schedule_release_start(schedule);
}

void ms_mapped_finish(struct ms_schedule *schedule)
{
    const struct ms_mapped_state *state = schedule->state;
    const struct ms_plan *plan = schedule->plan;

    if (state->stand_in)
        ms_mapped_copy(schedule, plan->receives->at + ms_reduce_offset(plan, schedule->range.first),
                       state->stand_in, plan->blocks ? state->own.bytes : schedule->range.bytes,
                       false);
}

static void count_votes(struct ms_schedule *schedule)
{
    if (has_vote(schedule, UNABLE)) {
        fall_back(schedule);
        return;
    }
    if (takes_rounds(schedule)) {
        ms_rounds_begin(schedule);
        return;
    }
    ms_mapped_reduce(schedule);
    if (schedule->task->comm->group->node_count > 1) {
        ms_rails_finish(schedule);
        return;
    }
    ms_team_allgather(schedule, schedule->node, NULL, 0);
    ms_mapped_finish(schedule);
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
        !(schedule->is_timed && ms_now_ns() - state->urged_at > MS_WAIT_GRACE_NS))
        return false;
    state->votes[schedule->node.self] = gate ? PRESENT : ABSENT;
    return true;
}

static void vote(struct ms_schedule *schedule)
{
    struct ms_mapped_state *state = schedule->state;
    struct ms_team node = schedule->node;
    bool spans_nodes = schedule->task->comm->group->node_count > 1;
    bool may_be_deputy = !schedule->plan->blocking && !spans_nodes;
    bool able = !state->on_host.at;

    if (!are_all_willing(schedule)) {
        fall_back(schedule);
        return;
    }

    for (int i = 0; i < node.size && able && (state->own.bytes || may_be_deputy); i++)
        able = map(schedule, node.ranks[i], &state->offers[i].in, &state->in[i]) &&
               map(schedule, node.ranks[i], &state->offers[i].out, &state->out[i]);
    able = able && (!spans_nodes || ms_rails_place_share(schedule));
    memset(state->votes, SILENT, sizeof state->votes);
    ms_team_hear(schedule, node, state->votes, sizeof *state->votes);
    if (able && may_be_deputy && !state->ring)
        ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_AWAIT, .until = may_vote});
    else
        state->votes[node.self] = able ? PRESENT : UNABLE;
    ms_team_tell(schedule, node, state->votes, sizeof *state->votes);
    ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_FENCE, .then = count_votes});
}

/* Rings are taken only now that all ranks have started, so a second offer names them. */
static void read_offers(struct ms_schedule *schedule)
{
    struct ms_mapped_state *state = schedule->state;

    if (!are_all_willing(schedule) || !takes_rounds(schedule)) {
        vote(schedule);
        return;
    }
    ms_rounds_offer_ring(state, &state->offers[schedule->node.self]);
    ms_team_allgather(schedule, schedule->node, state->offers, sizeof *state->offers);
    ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_FENCE, .then = vote});
}

void ms_mapped_await_offers(struct ms_schedule *schedule, bool gives_up)
{
    struct ms_mapped_state *state = schedule->state;

    if (gives_up) {
        state->on_host = ms_reduce_host_input(schedule);
        ms_schedule_release_start(schedule);
    }
    ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_FENCE, .then = read_offers});
}

/* For so many packed bytes. NULL unless peers can map it. */
static struct ms_block *take_block(struct ms_schedule *schedule, size_t bytes)
{
    size_t span = ms_reduce_offset(schedule->plan, bytes);
    struct ms_block *block =
        ms_rndv_may_pack(span) ? ms_pool_take(&schedule->task->device->arena, span) : NULL;

    ms_schedule_keep(schedule, block, NULL);
    return block && block->region->exported ? block : NULL;
}

/* One block serves both ways, where each element of the result takes the place of its input. */
static bool offer_blocks(struct ms_schedule *schedule, struct role role,
                         struct ms_mapped_offer *offer)
{
    struct ms_mapped_state *state = schedule->state;
    const struct ms_plan *plan = schedule->plan;
    struct ms_range range = schedule->range;
    struct ms_block *in = take_block(schedule, range.bytes);
    struct ms_block *out =
        in && plan->blocks && role.copies_out ? take_block(schedule, state->own.bytes) : in;

    if (!out)
        return false;
    if (role.copies_in) {
        ms_rkey_of_block(in, &offer->in);
        ms_mapped_copy(schedule, in->at, plan->sends->at + ms_reduce_offset(plan, range.first),
                       range.bytes, true);
        ms_schedule_fence(schedule);
    }
    if (role.copies_out) {
        ms_rkey_of_block(out, &offer->out);
        state->stand_in = out->at;
    }
    return true;
}

static void make_offer(struct ms_schedule *schedule, struct ms_mapped_offer *offer)
{
    struct ms_mapped_state *state = schedule->state;
    const struct ms_plan *plan = schedule->plan;
    const struct ms_group *group = schedule->task->comm->group;
    struct role role = take_role(schedule->task);

    *offer = (struct ms_mapped_offer){.willing = role.willing};
    if (!offer->willing)
        return;
    offer->in = plan->sends->rkey;
    if (shares_output(schedule->task))
        offer->out = output(plan)->rkey;
    offer->in.offset += ms_reduce_offset(plan, schedule->range.first);
    offer->out.offset += ms_reduce_offset(plan, schedule->range.first);
    state->is_relayed = role.copies_in || role.copies_out;
    if (!state->is_relayed || offer_blocks(schedule, role, offer))
        return;

    offer->willing = group->node_count == 1 && schedule->task->device->rings.bytes;
    offer->in_has_rounds = offer->willing && role.copies_in;
    offer->out_has_rounds = offer->willing && role.copies_out;
    if (!offer->willing)
        ms_obstacle_note(ms_self, schedule->task->device, schedule->range.bytes);
}

static void build(struct ms_schedule *schedule)
{
    const struct ms_plan *plan = schedule->plan;
    struct ms_mapped_state *state = (void *)ms_schedule_scratch(schedule, sizeof *state, false).at;
    struct ms_mapped_offer *own = &state->offers[schedule->node.self];

    schedule->state = memset(state, 0, offsetof(struct ms_mapped_state, offers));
    state->own = ms_reduce_share(plan, schedule->range.bytes, plan->owners, schedule->node.self);
    make_offer(schedule, own);
    ms_team_tell(schedule, schedule->node, state->offers, sizeof *state->offers);
    ms_team_hear(schedule, schedule->node, state->offers, sizeof *state->offers);
    if (!own->willing)
        fall_back(schedule);
    else if (ms_offer_has_rounds(own))
        ms_rounds_await_ring(schedule);
    else if (ms_rails_collect_on_host(schedule->task) && ms_mapped_must_hold_start(plan))
        ms_rails_hold_start(schedule);
    else
        ms_mapped_await_offers(schedule, false);
}

const struct ms_algorithm ms_algorithm_mapped = {estimate, build};
