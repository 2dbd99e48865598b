/* Reductions between the two groups of an intercommunicator. Each rank that gets a result is sent
 * the other group's inputs, a segment at a time, and reduces them: in device memory if it can, and
 * else on the host. The bits are the same, so that is its own choice. */
#include "config.h"

#include "coll/algorithm.h"

static const struct ms_end *output(const struct ms_plan *plan)
{
    return plan->receive_count && plan->receives->buffer.bytes ? plan->receives : NULL;
}

static bool suits_kernels(const struct ms_task *task)
{
    const struct ms_plan *plan = ms_collective_of(task)->plan;
    const struct ms_end *out = output(plan);

    return out && out->buffer.view.device && out->buffer.view.device->has_kernels &&
           !out->buffer.view.layout && ms_reducer_is_dense(&plan->reducer) &&
           (uintptr_t)out->at % plan->reducer.alignment == 0 && plan->bytes > MS_EAGER_BYTES &&
           task->comm->remote.size <= MS_REDUCE_RANKS &&
           ms_rndv_may_pack(MS_MIN(plan->bytes, plan->segment_bytes));
}

/* The ranks of the other group that get this rank's input. */
static struct ms_span targets(const struct ms_task *task)
{
    const struct ms_plan *plan = ms_collective_of(task)->plan;
    struct ms_span remote = task->comm->remote;

    if (!plan->send_count || !plan->bytes)
        return (struct ms_span){0};
    return plan->verb == MS_REDUCE ? (struct ms_span){remote.first + plan->root, 1} : remote;
}

static void estimate(struct ms_collective *collective)
{
    struct ms_task *task = &collective->task;
    const struct ms_plan *plan = collective->plan;
    struct ms_span to = targets(task);

    for (int i = 0; i < to.size && !plan->sends->early; i++)
        ms_transfer_estimate(task, true, to.first + i, &plan->sends->buffer, &plan->sends->rkey);
    for (int i = 0; i < task->comm->remote.size && suits_kernels(task); i++)
        ms_task_reserve(task, &task->device->arena, MS_MIN(plan->bytes, plan->segment_bytes));
    task->estimate.wait_launches += 2;
    task->estimate.blocks += ms_copier_blocks(task->device, plan->bytes, false);
    task->estimate.bytes += plan->bytes;
    task->estimate.reduces = task->estimate.outlasts = true;
}

/* False without device memory for all of the inputs. */
static bool take_blocks(struct ms_schedule *schedule, struct ms_view *inputs, struct ms_rkey *rkeys)
{
    for (int i = 0; i < schedule->task->comm->remote.size; i++) {
        struct ms_block *block =
            ms_pool_take(&schedule->task->device->arena, schedule->range.bytes);
        if (!block)
            return false;
        ms_schedule_keep(schedule, block, NULL);
        inputs[i] = ms_view_of_block(block);
        ms_rkey_of_block(block, &rkeys[i]);
    }
    return true;
}

static void reduce_on_device(struct ms_schedule *schedule, const struct ms_view *inputs,
                             struct ms_view result, size_t bytes)
{
    struct ms_reduction *reduction =
        ms_reduce_add_kernel(schedule, bytes, schedule->task->comm->remote.size);

    for (int i = 0; i < reduction->sources; i++)
        reduction->at[i] = (uintptr_t)inputs[i].at;
    reduction->at[reduction->sources] = (uintptr_t)result.at;
    reduction->targets = 1;
}

static void reduce_on_host(struct ms_schedule *schedule, const struct ms_view *inputs,
                           struct ms_view result, size_t bytes)
{
    int last = schedule->task->comm->remote.size - 1;

    ms_schedule_combine_all(schedule, inputs, last, inputs[last], bytes);
    ms_schedule_copy(schedule, result, inputs[last], bytes);
}

static void send_input(struct ms_schedule *schedule)
{
    const struct ms_end *end = schedule->plan->sends;
    struct ms_span to = targets(schedule->task);
    struct ms_range range = schedule->range;

    for (int i = 0; i < to.size; i++) {
        struct ms_view from = ms_view_from(ms_collective_source(schedule->task, end), range.first);
        const struct ms_rkey *rkey = ms_collective_rkey(schedule, end, range.first);

        ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_SEND,
                                                   .may_copy = from.device,
                                                   .peer = to.first + i,
                                                   .from = from,
                                                   .size = range.bytes,
                                                   .rkey = rkey});
    }
}

/* A sender cannot know how the other group divides a reduce-scatter, so each gets all of it. */
static void build(struct ms_schedule *schedule)
{
    const struct ms_plan *plan = schedule->plan;
    const struct ms_comm *comm = schedule->task->comm;
    size_t count = (size_t)comm->remote.size;

    send_input(schedule);
    if (!plan->receive_count || !plan->bytes)
        return;

    struct ms_view *inputs =
        (void *)ms_schedule_scratch(schedule, count * sizeof *inputs, false).at;
    struct ms_rkey *rkeys = (void *)ms_schedule_scratch(schedule, count * sizeof *rkeys, false).at;
    bool on_device = suits_kernels(schedule->task) && take_blocks(schedule, inputs, rkeys);
    for (size_t i = 0; i < count; i++) {
        if (!on_device)
            inputs[i] = ms_reduce_scratch(schedule, schedule->range.bytes, true);
        ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_RECEIVE,
                                                   .may_copy = true,
                                                   .peer = comm->remote.first + (int)i,
                                                   .to = inputs[i],
                                                   .size = schedule->range.bytes,
                                                   .rkey = on_device ? &rkeys[i] : NULL});
    }
    ms_schedule_fence(schedule);

    struct ms_range block = plan->blocks ? plan->blocks[comm->group->rank - comm->local.first]
                                         : (struct ms_range){0, plan->bytes};
    struct ms_range own = ms_range_overlap(block, schedule->range);
    if (!own.bytes)
        return;
    for (size_t i = 0; i < count; i++)
        inputs[i] = ms_view_from(inputs[i], own.first - schedule->range.first);
    (on_device ? reduce_on_device : reduce_on_host)(
        schedule, inputs, ms_view_from(plan->receives->buffer.view, own.first - block.first),
        own.bytes);
}

const struct ms_algorithm ms_algorithm_across = {estimate, build};
