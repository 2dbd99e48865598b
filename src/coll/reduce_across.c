/* Reductions between the two groups of an intercommunicator. Each rank that gets a result is sent
 * the other group's inputs, and reduces them: in device memory if it can, and else on the host. The
 * bits are the same, so that is its own choice. */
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
           !out->buffer.view.layout && plan->reducer.is_ours &&
           plan->reducer.layout->extent == (MPI_Aint)plan->reducer.layout->size &&
           (uintptr_t)out->at % plan->reducer.alignment == 0 && plan->bytes > MS_EAGER_BYTES &&
           task->comm->remote.size <= MS_REDUCE_RANKS;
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
        ms_task_reserve(task, &task->device->arena, plan->bytes);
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
            ms_pool_take(&schedule->task->device->arena, schedule->plan->bytes);
        if (!block)
            return false;
        ms_schedule_keep(schedule, block, NULL);
        inputs[i] = ms_view_of_block(block);
        ms_rkey_of_block(block, &rkeys[i]);
    }
    return true;
}

static void reduce_on_device(struct ms_schedule *schedule, const struct ms_view *inputs,
                             struct ms_range own)
{
    struct ms_reduction *reduction =
        ms_reduce_add_kernel(schedule, own.bytes, schedule->task->comm->remote.size);

    for (int i = 0; i < reduction->sources; i++)
        reduction->at[i] = (uintptr_t)inputs[i].at + own.first;
    reduction->at[reduction->sources] = (uintptr_t)schedule->plan->receives->at;
    reduction->targets = 1;
}

static void reduce_on_host(struct ms_schedule *schedule, struct ms_view *inputs,
                           struct ms_range own)
{
    int last = schedule->task->comm->remote.size - 1;

    for (int i = 0; i <= last; i++)
        inputs[i] = ms_view_from(inputs[i], own.first);
    ms_schedule_combine_all(schedule, inputs, last, inputs[last], own.bytes);
    ms_schedule_copy(schedule, schedule->plan->receives->buffer.view, inputs[last], own.bytes);
}

static void send_input(struct ms_schedule *schedule)
{
    const struct ms_end *end = schedule->plan->sends;
    struct ms_span to = targets(schedule->task);

    for (int i = 0; i < to.size; i++) {
        struct ms_view from = ms_collective_source(schedule->task, end);
        ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_SEND,
                                                   .may_copy = from.device,
                                                   .peer = to.first + i,
                                                   .from = from,
                                                   .size = end->buffer.bytes,
                                                   .rkey = &end->rkey});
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
            inputs[i] = ms_reduce_scratch(schedule, plan->bytes, true);
        ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_RECEIVE,
                                                   .may_copy = true,
                                                   .peer = comm->remote.first + (int)i,
                                                   .to = inputs[i],
                                                   .size = plan->bytes,
                                                   .rkey = on_device ? &rkeys[i] : NULL});
    }
    ms_schedule_fence(schedule);

    struct ms_range own = plan->blocks ? plan->blocks[comm->group->rank - comm->local.first]
                                       : (struct ms_range){0, plan->bytes};
    if (own.bytes && on_device)
        reduce_on_device(schedule, inputs, own);
    else if (own.bytes)
        reduce_on_host(schedule, inputs, own);
}

const struct ms_algorithm ms_algorithm_across = {estimate, build};
