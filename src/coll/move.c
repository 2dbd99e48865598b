/* The barrier, and the collectives that move each part of their data in one message. */
#include "config.h"

#include "coll/algorithm.h"

static struct ms_view entry_of(void *entries, size_t size, int member)
{
    return ms_view_of_host((char *)((uintptr_t)entries + (size_t)member * size));
}

void ms_team_tell(struct ms_schedule *schedule, struct ms_team team, void *entries, size_t size)
{
    for (int i = team.self + 1; i < team.self + team.size; i++)
        ms_schedule_send(schedule, ms_team_rank(team, i), entry_of(entries, size, team.self), size);
}

void ms_team_hear(struct ms_schedule *schedule, struct ms_team team, void *entries, size_t size)
{
    for (int i = team.self + 1; i < team.self + team.size; i++)
        ms_schedule_receive(schedule, ms_team_rank(team, i), entry_of(entries, size, i % team.size),
                            size);
}

void ms_team_allgather(struct ms_schedule *schedule, struct ms_team team, void *entries,
                       size_t size)
{
    ms_team_tell(schedule, team, entries, size);
    ms_team_hear(schedule, team, entries, size);
    ms_schedule_fence(schedule);
}

static void build_meet(struct ms_schedule *schedule)
{
    ms_team_allgather(schedule, schedule->all, NULL, 0);
}

static void build_dissemination(struct ms_schedule *schedule)
{
    struct ms_team all = schedule->all;
    struct ms_view nothing = {0};

    for (long reach = 1; reach < all.size; reach *= 2) {
        ms_schedule_send(schedule, ms_team_rank(all, all.self + reach), nothing, 0);
        ms_schedule_receive(schedule, ms_team_rank(all, all.self - reach), nothing, 0);
        ms_schedule_fence(schedule);
    }
}

const struct ms_algorithm ms_algorithm_meet = {.build = build_meet};
const struct ms_algorithm ms_algorithm_dissemination = {.build = build_dissemination};

static bool can_map(const struct ms_group *group, const struct ms_end *end)
{
    return ms_endpoint_can_map(ms_group_peer(group, end->peer).endpoint, end->buffer.view.device);
}

/* Whether a send is read from a copy: because a receive will overwrite it, or so that bytes that go
 * to several ranks which cannot map them are staged once. On the device, a long one takes rings. */
static bool needs_copy(const struct ms_plan *plan, const struct ms_comm *comm,
                       const struct ms_end *end)
{
    if (end->early || !end->buffer.bytes)
        return false;
    if (plan->in_place && ms_verb_has(plan->verb, MS_PERSONALIZED))
        return true;
    if (!end->buffer.view.device || plan->send_count <= 2 ||
        !ms_end_repeats(&plan->sends[1], plan->sends) ||
        ms_transfer_can_offer(comm, end->peer, &end->buffer, &end->rkey))
        return false;
    return ms_rndv_may_pack(end->buffer.bytes) || !can_map(comm->group, end);
}

static size_t longest_message(const struct ms_plan *plan, const struct ms_end *end)
{
    return plan->is_swap ? MS_MIN(end->buffer.bytes, plan->segment_bytes) : end->buffer.bytes;
}

static bool copies_on_device(const struct ms_plan *plan, const struct ms_group *group,
                             const struct ms_end *end)
{
    return (plan->blocking || !ms_verb_has(plan->verb, MS_PERSONALIZED)) &&
           end->buffer.view.device && can_map(group, end);
}

static void estimate_exchange(struct ms_collective *collective)
{
    struct ms_task *task = &collective->task;
    const struct ms_plan *plan = collective->plan;
    const struct ms_group *group = task->comm->group;
    bool has_copy = false;

    for (const struct ms_end *end = plan->sends; end < plan->sends + plan->send_count; end++) {
        if (!needs_copy(plan, task->comm, end) || !end->buffer.view.device) {
            if (!end->early)
                ms_transfer_estimate(task, true, end->peer, &end->buffer, &end->rkey);
            continue;
        }
        bool on_device = copies_on_device(plan, group, end);
        if (!has_copy || !ms_end_repeats(end, plan->sends))
            ms_task_reserve(task, on_device ? &task->device->arena : &task->device->pinned,
                            longest_message(plan, end));
        has_copy = task->estimate.outlasts = true;
        task->estimate.start_launches = MS_MAX(task->estimate.start_launches, 1);
        task->estimate.blocks += ms_copier_blocks(task->device, end->buffer.bytes, !on_device);
    }
    for (const struct ms_end *end = plan->receives; end < plan->receives + plan->receive_count;
         end++)
        ms_transfer_estimate(task, false, end->peer, &end->buffer, &end->rkey);
}

/* Makes the step read a copy of its send. */
static void copy_send(struct ms_schedule *schedule, const struct ms_end *end, struct ms_step *step)
{
    struct ms_device *device = end->buffer.view.device;
    struct ms_view source = step->from;
    struct ms_block *block = NULL;

    if (copies_on_device(schedule->plan, schedule->task->comm->group, end))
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
    ms_schedule_copy(schedule, step->from, source, step->size);
    schedule->steps[schedule->length - 1].is_early = true;
}

/* The message of an end; or in a swap, what this segment has of it. */
static struct ms_step step_for(struct ms_schedule *schedule, const struct ms_end *end)
{
    bool sends = end < schedule->plan->receives;
    struct ms_range range = {0, end->buffer.bytes};

    if (schedule->plan->is_swap && schedule->plan->length > schedule->plan->segment_bytes)
        range = ms_range_overlap(range, schedule->range);

    struct ms_step step = {.kind = sends ? MS_STEP_SEND : MS_STEP_RECEIVE,
                           .may_copy = true,
                           .peer = end->peer,
                           .edge = end->edge,
                           .size = range.bytes,
                           .rkey = ms_collective_rkey(schedule, end, range.first)};
    *(sends ? &step.from : &step.to) =
        ms_view_from(ms_collective_source(schedule->task, end), range.first);
    return step;
}

/* The blocks of a swap may end in different segments. */
static void add_message(struct ms_schedule *schedule, struct ms_step step)
{
    if (step.size || !schedule->range.first)
        ms_schedule_add(schedule, step);
}

/* Every part is one message, so each pair of ranks finds its own best route. */
static void build_exchange(struct ms_schedule *schedule)
{
    const struct ms_plan *plan = schedule->plan;
    const struct ms_group *group = schedule->task->comm->group;
    struct ms_step *sends =
        (void *)ms_schedule_scratch(schedule, plan->send_count * sizeof *sends, false).at;
    const struct ms_step *copied = NULL;

    for (size_t i = 0; i < plan->send_count; i++) {
        const struct ms_end *end = &plan->sends[i];

        sends[i] = step_for(schedule, end);
        copied = ms_end_repeats(end, plan->sends) ? copied : NULL;
        if (needs_copy(plan, schedule->task->comm, end) && copied) {
            sends[i].from = copied->from;
            sends[i].rkey = copied->rkey;
        } else if (needs_copy(plan, schedule->task->comm, end) && sends[i].size) {
            copy_send(schedule, end, &sends[i]);
            copied = &sends[i];
        }
        sends[i].may_copy = sends[i].from.device;
    }
    ms_schedule_fence(schedule);

    /* Each rank starts with another peer, so that all links work at once; except where repeated
     * edges have to stay in order. */
    size_t turn = ms_verb_has(plan->verb, MS_NEIGHBORLY) ? 0 : (size_t)group->rank + 1;
    for (size_t i = 0; i < plan->receive_count; i++)
        add_message(schedule,
                    step_for(schedule, &plan->receives[(i + turn) % plan->receive_count]));
    for (size_t i = 0; i < plan->send_count; i++)
        add_message(schedule, sends[(i + turn) % plan->send_count]);
}

const struct ms_algorithm ms_algorithm_exchange = {estimate_exchange, build_exchange};
