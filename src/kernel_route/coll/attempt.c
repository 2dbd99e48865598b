/* Collectives on the kernel route: which of them are attempted, and what becomes of an attempt. */
#include "config.h"

#include "coll/algorithm.h"

#include "engine/launch_list.h"
#include "kernel_route/coll/edges.h"
#include "util/summary.h"

/* What all ranks have to agree on. */
static uint64_t sum_up(const struct ms_plan *plan, int ranks)
{
    uint64_t sum = ms_mix(plan->verb, (uint64_t)plan->tag);

    if (!ms_verb_has(plan->verb, MS_REDUCES))
        return sum;
    sum = ms_mix(sum, plan->bytes << 16 | plan->reducer.reduce_type << 8 | plan->reducer.reduce_op);
    for (int rank = 0; plan->blocks && rank < ranks; rank++)
        sum = ms_mix(sum, plan->blocks[rank].bytes);
    return ms_mix(sum, (uint64_t)plan->root);
}

static bool suits(const struct ms_task *task)
{
    const struct ms_plan *plan = ms_collective_of(task)->plan;
    bool suits = task->comm->group->node_count == 1 && !task->comm->remote.size;

    for (const struct ms_end *end = plan->ends; end < plan->receives + plan->receive_count; end++)
        suits = suits && (end->buffer.view.device || !end->buffer.bytes) &&
                !end->buffer.view.is_mixed && end->buffer.bytes <= MS_LONGEST_PART;
    return suits && (!ms_verb_has(plan->verb, MS_REDUCES) || ms_plan_is_dense(plan));
}

/* A hurried attempt takes a second round, so all ranks must see this alike. Only a hidden
 * communicator is sure that none of its blocking calls is enqueued. */
static bool is_hurried(const struct ms_task *task)
{
    return !ms_collective_of(task)->plan->blocking || task->comm->is_hidden;
}

static enum ms_gate_path plan_start(struct ms_gate_builder *builder, struct ms_task *task)
{
    struct ms_collective *collective = ms_collective_of(task);
    const struct ms_plan *plan = collective->plan;
    const struct ms_channel *channel =
        suits(task) ? ms_channel_get(task->comm, builder->gate->copier.device, task->device) : NULL;
    struct ms_attempt *attempt = &builder->attempt;

    if (!channel || !ms_attempt_has_hope(builder, channel, (1U << channel->ranks) - 1))
        return MS_GATE_PATH_GENERAL;

    ms_attempt_begin(builder, channel, MS_ATTEMPT_LARGE_COLLECTIVE);
    ms_edges_sign(attempt, sum_up(plan, channel->ranks));
    attempt->collective.sequence = ms_plan_sequence(plan);
    attempt->collective.number = collective->number;
    if (!task->comm->persistent_collectives && !task->comm->has_captured)
        attempt->collective.traits = MS_IS_NUMBERED;
    else if (!plan->persistent)
        attempt->collective.started =
            ms_board_get(&ms_channel_board(channel)->started[MS_SEQUENCE_ORDERED]);
    attempt->needs = (uint8_t)((1U << channel->ranks) - 1);
    if (is_hurried(task))
        attempt->flags |= MS_HURRIED | MS_FENCES;
    return ms_edges_add(builder, channel, collective) ? MS_GATE_PATH_ATTEMPT : MS_GATE_PATH_GENERAL;
}

static enum ms_gate_path plan_gate(struct ms_gate_builder *builder)
{
    const struct ms_gate *gate = builder->gate;
    struct ms_task *first = gate->entries->task;

    if (gate->entries->starts)
        return gate->count == 1 ? plan_start(builder, first) : MS_GATE_PATH_GENERAL;

    for (size_t i = 0; i < gate->count; i++) {
        if (!gate->entries[i].task->attempted)
            return MS_GATE_PATH_GENERAL;
        builder->received += gate->entries[i].task->estimate.bytes;
    }
    ms_attempt_begin(builder, first->comm->channel, MS_ATTEMPT_COMPLETION);
    builder->attempt.unfinished = (uintptr_t)&ms_channel_board(first->comm->channel)->running;
    return MS_GATE_PATH_ATTEMPT;
}

static bool forgo(const struct ms_gate_builder *builder, const struct ms_entry *entry)
{
    const struct ms_comm *comm = entry->task->comm;

    return entry->starts && comm->group->node_count == 1 && ms_attempt_could_follow(builder, comm);
}

static void conclude(struct ms_gate *gate, enum ms_attempt_result result,
                     const struct ms_report *report)
{
    struct ms_entry *entry = gate->entries;
    const struct ms_plan *plan = ms_collective_of(entry->task)->plan;

    (void)report;
    if (result != MS_SUCCEEDED) {
        ms_channel_greet(entry->task->comm->channel);
    } else if (entry->starts) {
        for (size_t i = 0; i < plan->send_count + plan->receive_count; i++)
            ms_buffer_prepared(&plan->ends[i].buffer);
        ms_summary_add(entry->task->name, MS_BYTES_MAPPED, ms_collective_of(entry->task)->moved);
        ms_summary_add(entry->task->name, MS_BYTES_RELAYED, ms_collective_of(entry->task)->relayed);
        ms_task_finish(entry->task);
        entry->is_taken = true;
    }
}

bool ms_collective_may_attempt(const struct ms_comm *comm, const struct ms_device *device)
{
    return comm->group->node_count == 1 && ms_channel_is_possible(comm, device) &&
           ms_launch_list_may_spin(device);
}

static bool may_defer(const struct ms_task *task)
{
    return is_hurried(task) && suits(task) && ms_collective_may_attempt(task->comm, task->device);
}

const struct ms_kernel_route ms_collective_route = {
    .may_defer = may_defer, .plan = plan_gate, .forgo = forgo, .conclude = conclude};
