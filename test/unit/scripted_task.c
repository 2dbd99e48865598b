/* A task's side of engine/task.h. */
#include "config.h"

#include "scripted_task.h"

#include <stdlib.h>

#include "unit.h"

int scripted_tasks_alive;

static struct scripted_task *scripted(struct ms_task *task)
{
    return MS_CONTAINER(task, struct scripted_task, task);
}

static size_t total_bytes(const struct stage *stage)
{
    return (size_t)stage->copies * stage->bytes;
}

static uint64_t key_of(const struct scripted_task *task, int stage)
{
    return (uint64_t)task->tag << 16 | (unsigned)(task->starts * MOST_STAGES + stage);
}

static void start(struct ms_task *base)
{
    struct scripted_task *task = scripted(base);

    CHECK_EQ(task->pending, 0);
    task->starts++;
    task->stage = 0;
    task->heard = false;
    base->tag = task->stage_count ? -1 : task->tag;
    for (int i = 0; i < task->stage_count; i++)
        unit_fill(task->stages[i].source, total_bytes(&task->stages[i]), key_of(task, i));
}

static struct ms_view view_of(const struct scripted_task *task, enum end end, char *at)
{
    struct ms_device *device = task->task.device;

    return (struct ms_view){.at = at,
                            .device = end == DEVICE ? device : NULL,
                            .pinned = end == PINNED ? device->ops : NULL};
}

static void queue_copies(struct scripted_task *task, const struct stage *stage,
                         struct ms_gate *gate)
{
    for (size_t at = 0; at < total_bytes(stage); at += stage->bytes)
        ms_gate_copy(gate, (struct ms_copy){.to = view_of(task, stage->to, stage->target + at),
                                            .from = view_of(task, stage->from, stage->source + at),
                                            .bytes = stage->bytes,
                                            .pending = &task->pending});
}

static bool is_triggered(const struct scripted_task *task, const struct stage *stage,
                         const struct ms_gate *gate)
{
    return stage->trigger == COMMITMENT ? ms_gate_is_committed(gate)
                                        : stage->trigger == AT_ONCE || task->heard;
}

static unsigned serve(struct ms_task *base, struct ms_gate *gate)
{
    struct scripted_task *task = scripted(base);

    for (; task->stage < task->stage_count; task->stage++, task->heard = false) {
        const struct stage *stage = &task->stages[task->stage];
        bool hasty = stage->trigger == PEER_NEEDS_COPIES && task->pending;

        if (!is_triggered(task, stage, gate))
            return task->need = stage->need | (hasty ? MS_NEED_HASTE : 0);
        queue_copies(task, stage, gate);
    }

    base->tag = task->tag;
    if (task->code)
        ms_error_keep(&base->error, ms_fail(task->code, "as the script says"));
    task->need = 0;
    if (!task->pending)
        ms_task_complete(base);
    return 0;
}

static void destroy(struct ms_task *base)
{
    struct scripted_task *task = scripted(base);

    for (int i = 0; i < task->stage_count; i++) {
        free(task->stages[i].source);
        free(task->stages[i].target);
    }
    free(task);
    scripted_tasks_alive--;
}

struct scripted_task *scripted_task_create(struct ms_comm *comm, struct ms_device *device)
{
    static const struct ms_task_ops ops = {.start = start, .serve = serve, .destroy = destroy};
    struct scripted_task *task = unit_alloc(sizeof *task);

    ms_task_init(&task->task, &ops, comm, "a script");
    task->task.device = device;
    task->tag = ++scripted_tasks_alive;
    return task;
}

void scripted_task_add(struct scripted_task *task, struct stage stage)
{
    CHECK(task->stage_count < MOST_STAGES);
    stage.source = unit_alloc(total_bytes(&stage));
    stage.target = unit_alloc(total_bytes(&stage));
    task->stages[task->stage_count++] = stage;
}

void scripted_task_hear(struct scripted_task *task)
{
    if (task->stage == task->stage_count)
        return;

    enum trigger trigger = task->stages[task->stage].trigger;
    task->heard |= trigger == PEER || (trigger == PEER_NEEDS_COPIES && !task->pending);
}

bool scripted_task_has_delivered(const struct scripted_task *task)
{
    bool delivered = task->stage == task->stage_count;

    for (int i = 0; i < task->stage_count && delivered; i++)
        delivered =
            unit_holds(task->stages[i].target, total_bytes(&task->stages[i]), key_of(task, i));
    return delivered;
}
