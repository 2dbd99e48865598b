/* The task that runs a plan. */
#include "config.h"

#include "coll/collective.h"

#include <limits.h>
#include <stdio.h>

#include "engine/engine.h"
#include "util/memory.h"

enum {
    TAGS_PER_SEGMENT = 2, /* one for each edge */
    SEGMENT_GRAIN = 256   /* segments start at multiples of this, so that they stay aligned */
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

static struct ms_view early_view(const struct ms_collective *collective, const struct ms_end *end)
{
    return ms_view_from(ms_view_of_block(collective->early), end->early_at);
}

struct ms_view ms_collective_source(const struct ms_schedule *schedule, const struct ms_end *end)
{
    return end->early ? early_view(ms_collective_of(schedule->task), end) : end->buffer.view;
}

/* One move covers sends that follow each other in memory. */
static int pack_early(struct ms_collective *collective, struct ms_copier *early)
{
    const struct ms_plan *plan = collective->plan;
    struct ms_copy copy = {0};
    int err = MPI_SUCCESS;

    if (!collective->early)
        err = ms_pool_get(&collective->task.device->pinned, plan->early_bytes, &collective->early);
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
            .to = early_view(collective, end), .from = *from, .bytes = end->buffer.bytes};
    }
    return err ? err : ms_copier_add(early, &copy);
}

void ms_collective_forecast_staging(struct ms_collective *collective, const struct ms_end *end,
                                    bool in)
{
    struct ms_task *task = &collective->task;
    int segments = collective->plan->segments;
    size_t bytes = end->buffer.bytes;

    if (!end->buffer.view.device || (in && end->early))
        return;
    *(in ? &task->forecast.start_launches : &task->forecast.wait_launches) = (unsigned)segments;
    task->forecast.blocks = ms_copier_blocks(task->device, bytes, true);
    task->forecast.bytes += bytes;
    for (int i = 0; i < segments && bytes > MS_EAGER_BYTES; i++)
        ms_task_reserve(task, &task->device->pinned, bytes / (size_t)segments + (64 << 10));
}

static int prepare(struct ms_task *task, const struct ms_place *place, struct ms_copier *early)
{
    struct ms_collective *collective = ms_collective_of(task);
    const struct ms_plan *plan = collective->plan;
    int err = MPI_SUCCESS;

    if (!task->device)
        return MPI_SUCCESS;
    for (const struct ms_end *end = plan->ends; end < plan->receives + plan->receive_count && !err;
         end++)
        if (!ms_end_repeats(end, plan->ends))
            err = ms_buffer_prepare(&end->buffer, place);
    if (!err && plan->early_bytes)
        err = pack_early(collective, early);
    plan->algorithm->forecast(collective);

    /* Whether a send can be offered as it is, is settled only at the start. */
    for (size_t i = 0; i < plan->send_count && !plan->blocking; i++)
        if (plan->sends[i].buffer.view.device && !plan->sends[i].early)
            task->forecast.start_launches = MS_MAX(task->forecast.start_launches, 1);
    return err;
}

static bool is_done(const struct ms_collective *collective)
{
    for (int i = 0; i < collective->plan->segments; i++)
        if (!ms_schedule_is_done(&collective->segments[i]))
            return false;
    return true;
}

static void finish(struct ms_collective *collective)
{
    for (int i = 0; i < collective->plan->segments; i++)
        ms_schedule_clear(&collective->segments[i]);
    ms_task_complete(&collective->task);
}

/* Takes the steps that need no gate. A transfer that completes has the task watched again. */
static bool poll_segments(struct ms_task *task)
{
    struct ms_collective *collective = ms_collective_of(task);

    for (int i = 0; i < collective->plan->segments; i++)
        ms_schedule_advance(&collective->segments[i], NULL);
    ms_engine_unwatch(task);
    if (is_done(collective))
        finish(collective);
    return false;
}

static void start(struct ms_task *task)
{
    struct ms_collective *collective = ms_collective_of(task);
    const struct ms_plan *plan = collective->plan;
    unsigned number = plan->persistent ? (unsigned)plan->tag : task->comm->collectives++;
    size_t share = (plan->count / (size_t)plan->segments / SEGMENT_GRAIN + 1) * SEGMENT_GRAIN;

    for (size_t i = 0; i < plan->send_count + plan->receive_count; i++)
        ms_buffer_prepared(&plan->ends[i].buffer);
    for (int i = 0; i < plan->segments; i++) {
        struct ms_schedule *segment = &collective->segments[i];
        segment->task = task;
        segment->reducer = &plan->reducer;
        segment->context = task->comm->context - (plan->persistent ? 2 : 1);
        segment->tag =
            (int)((number * MS_MOST_SEGMENTS + (unsigned)i) * TAGS_PER_SEGMENT & INT_MAX);
        segment->first = MS_MIN((size_t)i * share, plan->count);
        segment->count = MS_MIN(share, plan->count - segment->first);
        plan->algorithm->build(segment);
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
        need |= ms_schedule_serve(&collective->segments[i], gate, may_copy);
        may_copy = may_copy && !(collective->segments[i].pending && ms_gate_has_spare_launch(gate));
    }

    if (is_done(collective))
        finish(collective);
    return need;
}

static void describe(const struct ms_task *task, char *text, size_t room)
{
    const struct ms_collective *collective = ms_collective_of(task);
    const struct ms_transfer *obstacle = NULL;

    for (int i = 0; i < collective->plan->segments && !obstacle; i++)
        obstacle = ms_schedule_obstacle(&collective->segments[i]);
    if (obstacle)
        snprintf(text, room,
                 "rank %d; likely it, or a rank that it waits for, has not made this "
                 "collective call, or has made another one first",
                 obstacle->spec.pattern.source);
    else if (task->offloaded)
        snprintf(text, room, "its work on the host; likely a user-defined op has not returned");
    else
        snprintf(text, room,
                 "its own copy; likely the GPU does not run that behind other work that waits");
}

static const struct ms_task_ops collective_ops = {
    .prepare = prepare,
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
    struct ms_plan *plan;

    int err = ms_plan_create(call, comm, place, &plan);
    if (err)
        return err;
    err = create(plan, comm, call->name, task);
    ms_plan_release(plan);
    return err;
}
