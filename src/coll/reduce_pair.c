/* Reductions between two ranks on two nodes. To swap the inputs takes the bytes of two shots in one
 * round, and the kernel that would have copied the result to the device can compute it. The bits
 * are those of the host, so that is each rank's own choice. */
#include "config.h"

#include "coll/algorithm.h"

static bool suits_kernels(const struct ms_task *task)
{
    const struct ms_plan *plan = ms_collective_of(task)->plan;
    bool suits =
        plan->receive_count && task->device && task->device->has_kernels && ms_plan_is_dense(plan);

    for (const struct ms_end *end = plan->ends; end < plan->receives + plan->receive_count; end++)
        suits = suits && end->buffer.view.device == task->device;
    return suits;
}

static void estimate(struct ms_collective *collective)
{
    ms_collective_estimate_staging(collective);
    collective->task.estimate.reduces = suits_kernels(&collective->task);
}

static void reduce_on_device(struct ms_schedule *schedule, struct ms_view theirs)
{
    const struct ms_plan *plan = schedule->plan;
    const struct ms_range range = schedule->range;
    const int self = schedule->all.self;

    if (plan->verb == MS_ALLREDUCE)
        ms_schedule_send(schedule, !self, ms_reduce_host_input(schedule), range.bytes);
    ms_schedule_receive(schedule, !self, theirs, range.bytes);
    ms_schedule_fence(schedule);

    struct ms_reduction *reduction = ms_reduce_add_kernel(schedule, range.bytes, 2);
    reduction->at[self] = (uintptr_t)plan->sends->buffer.view.at + range.first;
    reduction->at[!self] = (uintptr_t)theirs.at;
    reduction->at[reduction->sources] = (uintptr_t)plan->receives->buffer.view.at + range.first;
    reduction->targets = 1;
}

static void build(struct ms_schedule *schedule)
{
    struct ms_view theirs = {0};

    if (!schedule->range.bytes)
        return;
    if (suits_kernels(schedule->task))
        theirs = ms_reduce_scratch(schedule, schedule->range.bytes, true);
    if (theirs.pinned)
        reduce_on_device(schedule, theirs);
    else
        ms_reduce_on_host(schedule, ms_reduce_host_input(schedule));
}

const struct ms_algorithm ms_algorithm_pair = {estimate, build};
