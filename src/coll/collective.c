/* The task that runs a plan. */
#include "config.h"

#include "coll/collective.h"

#include <limits.h>
#include <stdio.h>

#include "coll/algorithm.h"
#include "engine/deferred.h"
#include "engine/engine.h"
#include "kernel_route/channel/channel.h"
#include "util/memory.h"

enum {
    TAGS_PER_SEGMENT = 2 /* one for each edge */
};

static const struct ms_task_ops collective_ops;

static int create(struct ms_plan *plan, struct ms_comm *comm, const char *name,
                  struct ms_task **task)
{
    struct ms_collective *collective =
        ms_calloc(1, sizeof *collective + (size_t)plan->segments * sizeof *collective->segments);
    int err = MPI_SUCCESS;

    if (!collective)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a collective");
    ms_task_init(&collective->task, &collective_ops, comm, name);
    collective->plan = plan;
    plan->refs++;
    for (size_t i = 0; i < plan->send_count + plan->receive_count && !err; i++)
        err = ms_task_own(&collective->task, &plan->ends[i].buffer);
    if (err)
        ms_task_release(&collective->task);
    else
        *task = &collective->task;
    return err;
}

static int clone_collective(struct ms_task *task, struct ms_task **clone)
{
    return create(ms_collective_of(task)->plan, task->comm, task->name, clone);
}

static void destroy(struct ms_task *task)
{
    struct ms_collective *collective = ms_collective_of(task);

    for (int i = 0; i < collective->plan->segments; i++) {
        free(collective->segments[i].steps);
        free(collective->segments[i].kept);
    }
    ms_block_release(collective->early);
    ms_plan_release(collective->plan);
    free(collective);
}

struct ms_view ms_collective_source(const struct ms_task *task, const struct ms_end *end)
{
    return end->early ? ms_view_from(ms_view_of_block(ms_collective_of(task)->early), end->early_at)
                      : end->buffer.view;
}

const struct ms_rkey *ms_collective_rkey(struct ms_schedule *schedule, const struct ms_end *end,
                                         size_t first)
{
    if (!first || end->buffer.view.layout)
        return first ? NULL : &end->rkey;

    struct ms_rkey *rkey = (void *)ms_schedule_scratch(schedule, sizeof *rkey, false).at;
    *rkey = end->rkey;
    rkey->offset += first;
    return rkey;
}

/* One move covers sends that follow each other in memory. */
static int pack(struct ms_task *task, struct ms_copier *early)
{
    const struct ms_plan *plan = ms_collective_of(task)->plan;
    struct ms_copy copy = {0};
    int err = MPI_SUCCESS;

    for (const struct ms_end *end = plan->sends; end < plan->sends + plan->send_count && !err;
         end++) {
        const struct ms_view *from = &end->buffer.view;
        if (!end->early || ms_end_repeats(end, plan->sends))
            continue;
        if (copy.bytes && !copy.from.layout && !from->layout &&
            copy.from.at + copy.bytes == from->at) {
            copy.bytes += end->buffer.bytes;
            continue;
        }
        err = ms_copier_add(early, &copy);
        copy = (struct ms_copy){
            .to = ms_collective_source(task, end), .from = *from, .bytes = end->buffer.bytes};
    }
    return err ? err : ms_copier_add(early, &copy);
}

void ms_collective_estimate_staging(struct ms_collective *collective)
{
    struct ms_task *task = &collective->task;
    struct ms_estimate *estimate = &task->estimate;
    const struct ms_plan *plan = collective->plan;
    unsigned segments = (unsigned)plan->segments;

    for (const struct ms_end *end = plan->ends; end < plan->receives + plan->receive_count; end++) {
        size_t bytes = end->buffer.bytes;
        bool in = end < plan->receives;

        if (!end->buffer.view.device || end->early || (in && ms_end_repeats(end, plan->sends)))
            continue;
        *(in ? &estimate->start_launches : &estimate->wait_launches) = segments;
        estimate->blocks = ms_copier_blocks(task->device, bytes, true);
        estimate->bytes += bytes;
        for (unsigned i = 0; i < segments && bytes > MS_EAGER_BYTES; i++)
            ms_task_reserve(task, &task->device->pinned,
                            MS_MIN(bytes, plan->segment_bytes) + (64 << 10));
    }
}

/* The bytes from a schedule's segment to its next one. */
static size_t stride_of(const struct ms_plan *plan)
{
    return (size_t)plan->segments * plan->segment_bytes;
}

/* An algorithm estimates the segments that are under way at once. With launches to spare, a gate
 * spends one on each peer's message as that comes. */
static void estimate_later_segments(const struct ms_plan *plan, struct ms_task *task)
{
    struct ms_estimate *estimate = &task->estimate;

    if (plan->length <= stride_of(plan))
        return;

    size_t peers = plan->is_swap ? plan->receive_count : (size_t)task->comm->remote.size;
    size_t each = estimate->start_launches + estimate->wait_launches + peers;
    estimate->wait_launches = (unsigned)(((plan->length - 1) / stride_of(plan) + 1) * each);
}

static int prepare(struct ms_task *task, const struct ms_place *place)
{
    struct ms_collective *collective = ms_collective_of(task);
    const struct ms_plan *plan = collective->plan;
    int err = MPI_SUCCESS;

    if (!plan->persistent) {
        collective->number = task->comm->issued++;
        if (place && place->capture)
            task->comm->has_captured = true;
    }
    if (plan->reducer.is_user_defined)
        ms_user_op_assign(&collective->user_op, task, place);
    if (plan->persistent || (place && place->capture))
        ms_plan_refresh(collective->plan, place && place->capture);
    if (task->comm->captured_attempts && task->comm->channel &&
        (!place || place->device != ms_home))
        err = ms_channel_demand_looks(task->comm->channel);
    if (err || !task->device)
        return err;
    if (plan->reducer.is_user_defined && task->comm->group->local_count > 1)
        ms_reducer_note_op(task->name, plan->reducer.op, plan->bytes);
    for (const struct ms_end *end = plan->ends; end < plan->receives + plan->receive_count && !err;
         end++)
        if (!ms_end_repeats(end, plan->ends))
            err = ms_buffer_prepare(&end->buffer, place);
    if (!err && plan->early_bytes)
        err = ms_pool_get_host(task->device, plan->early_bytes, &collective->early);
    plan->choice->algorithm->estimate(collective);
    estimate_later_segments(plan, task);

    /* Whether a send can be offered as it is, is settled only at the start. */
    for (size_t i = 0; i < plan->send_count && !plan->blocking; i++)
        if (plan->sends[i].buffer.view.device && !plan->sends[i].early)
            task->estimate.start_launches = MS_MAX(task->estimate.start_launches, 1);
    return err;
}

static void finish(struct ms_collective *collective)
{
    for (int i = collective->plan->segments; i--;)
        ms_schedule_clear(&collective->segments[i]);
    if (collective->plan->persistent && !collective->task.error.code) {
        collective->task.comm->running--;
        ms_channel_publish(collective->task.comm);
    }
    ms_task_complete(&collective->task);
}

static void begin_segment(struct ms_schedule *schedule, size_t first)
{
    const struct ms_plan *plan = schedule->plan;

    schedule->range.first = MS_MIN(first, plan->length);
    schedule->range.bytes = MS_MIN(plan->segment_bytes, plan->length - schedule->range.first);
    plan->choice->algorithm->build(schedule);
}

static bool has_next_segment(const struct ms_schedule *schedule)
{
    return schedule->plan->length - schedule->range.first > stride_of(schedule->plan);
}

/* True if the schedule was through, and has begun another segment. */
static bool go_on(struct ms_schedule *schedule)
{
    if (!schedule->done || !has_next_segment(schedule))
        return false;
    ms_schedule_clear(schedule);
    begin_segment(schedule, schedule->range.first + stride_of(schedule->plan));
    return true;
}

/* After its segments have advanced. True if it has to be polled. */
static bool take_stock(struct ms_collective *collective)
{
    struct ms_task *task = &collective->task;
    bool holds_up_peers = false;
    bool is_timed = false;
    bool is_done = true;

    for (int i = 0; i < collective->plan->segments; i++) {
        const struct ms_schedule *segment = &collective->segments[i];
        holds_up_peers = holds_up_peers || ms_schedule_holds_up_peers(segment);
        is_timed = is_timed || segment->is_timed;
        is_done = is_done && segment->done;
    }
    ms_deferred_copies_note(task, holds_up_peers && !collective->plan->blocking);
    if (is_timed)
        ms_engine_watch(task);
    if (is_done)
        finish(collective);
    return is_timed;
}

/* Takes the steps that need no gate. A transfer that completes has the task watched again. */
static bool poll_segments(struct ms_task *task)
{
    struct ms_collective *collective = ms_collective_of(task);

    for (int i = 0; i < collective->plan->segments; i++) {
        do
            ms_schedule_advance(&collective->segments[i], NULL);
        while (go_on(&collective->segments[i]));
    }
    ms_engine_unwatch(task);
    return take_stock(collective);
}

/* Gives a number that is the same on all ranks. Those that attempt this one give up at the count.
 */
static unsigned count_start(struct ms_comm *comm, const struct ms_plan *plan)
{
    uint64_t *started = &comm->started[ms_plan_sequence(plan)];
    unsigned number = plan->persistent ? (unsigned)plan->tag : (unsigned)*started;

    *started += plan->persistent ? ms_mix(number, 1) << 32 | 1 : 1;
    comm->running += plan->persistent;
    ms_channel_publish(comm);
    return number;
}

static void start(struct ms_task *task)
{
    struct ms_collective *collective = ms_collective_of(task);
    const struct ms_plan *plan = collective->plan;
    const struct ms_group *group = task->comm->group;
    unsigned number = count_start(task->comm, plan);

    for (size_t i = 0; i < plan->send_count + plan->receive_count; i++)
        ms_buffer_prepared(&plan->ends[i].buffer);
    for (int i = 0; i < plan->segments; i++) {
        struct ms_schedule *segment = &collective->segments[i];
        segment->task = task;
        segment->plan = plan;
        segment->all = (struct ms_team){NULL, group->size, group->rank};
        segment->node = (struct ms_team){group->local, group->local_count, group->local_rank};
        segment->context = task->comm->context - (plan->persistent ? 2 : 1);
        segment->tag =
            (int)((number * ms_most_segments + (unsigned)i) * TAGS_PER_SEGMENT & INT_MAX);
        begin_segment(segment, (size_t)i * plan->segment_bytes);
        segment->opening = segment->length;
    }
    poll_segments(task);
}

static unsigned serve(struct ms_task *task, struct ms_gate *gate)
{
    struct ms_collective *collective = ms_collective_of(task);
    bool may_copy = true;
    unsigned need = 0;

    /* One segment's copies a batch, so that its messages leave while the next one's are made. */
    for (int i = 0; i < collective->plan->segments; i++) {
        struct ms_schedule *segment = &collective->segments[i];

        do
            need |= ms_schedule_serve(segment, gate, may_copy);
        while (go_on(segment));
        if (gate->goal == MS_GOAL_COMPLETE && has_next_segment(segment))
            need |= MS_NEED_COPIES | MS_NEED_HASTE;
        may_copy = may_copy && !(segment->pending && ms_gate_has_spare_launch(gate));
    }

    take_stock(collective);
    return need;
}

static void describe(const struct ms_task *task, char *text, size_t room)
{
    const struct ms_collective *collective = ms_collective_of(task);

    for (int i = 0; i < collective->plan->segments; i++) {
        const struct ms_schedule *segment = &collective->segments[i];
        for (size_t k = segment->fenced; k < segment->next; k++) {
            const struct ms_step *step = &segment->steps[k];
            if (!step->transfer || ms_task_is_done(&step->transfer->task))
                continue;
            snprintf(text, room,
                     "rank %d; likely it, or a rank that it waits for, has not made this "
                     "collective call, or has made another one first",
                     step->peer);
            return;
        }
    }
    snprintf(text, room,
             task->offloaded
                 ? "its work on the host; likely a user-defined op has not returned"
                 : "its own copy; likely the GPU does not run that behind other work that waits");
}

static const struct ms_task_ops collective_ops = {
    .route = &ms_collective_route,
    .prepare = prepare,
    .pack = pack,
    .start = start,
    .serve = serve,
    .poll = poll_segments,
    .clone = clone_collective,
    .describe = describe,
    .destroy = destroy,
};

int ms_collective_make(const struct ms_call *call, struct ms_comm *comm,
                       const struct ms_place *place, struct ms_task **task)
{
    struct ms_plan *plan = NULL;
    struct ms_parts parts;

    int err = ms_parts_of_collective(call, &parts);
    err = err ? err : ms_plan_create(call, &parts, comm, place, &plan);
    err = err ? err : create(plan, comm, call->name, task);
    ms_plan_release(plan);
    ms_parts_destroy(&parts);
    return err;
}
