/* Runs schedules. Messages are ordinary transfers, in a context of the collectives' own. */
#include "config.h"

#include "coll/schedule.h"

#include <string.h>

#include "coll/collective.h"
#include "device/cpu.h"
#include "engine/engine.h"
#include "engine/user_op.h"
#include "transport/ipc.h"
#include "util/memory.h"

enum {
    MOST_LOCKED_BYTES = 8 * MS_EAGER_BYTES /* of small steps in a row */
};

void ms_schedule_add(struct ms_schedule *schedule, struct ms_step step)
{
    ms_must(ms_make_room(&schedule->steps, &schedule->room, schedule->length, sizeof step));
    schedule->steps[schedule->length++] = step;
}

void ms_schedule_send(struct ms_schedule *schedule, int peer, struct ms_view from, size_t bytes)
{
    ms_schedule_add(schedule, (struct ms_step){
                                  .kind = MS_STEP_SEND, .peer = peer, .from = from, .size = bytes});
}

void ms_schedule_receive(struct ms_schedule *schedule, int peer, struct ms_view to, size_t bytes)
{
    ms_schedule_add(
        schedule, (struct ms_step){.kind = MS_STEP_RECEIVE, .peer = peer, .to = to, .size = bytes});
}

void ms_schedule_copy(struct ms_schedule *schedule, struct ms_view to, struct ms_view from,
                      size_t bytes)
{
    if (!bytes || (to.at == from.at && to.layout == from.layout && to.skip == from.skip))
        return;
    ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_COPY,
                                               .may_copy = to.device || from.device,
                                               .shared = to.device && from.device,
                                               .to = to,
                                               .from = from,
                                               .size = bytes});
}

void ms_schedule_combine(struct ms_schedule *schedule, struct ms_view in, struct ms_view inout,
                         size_t bytes)
{
    ms_schedule_add(schedule, (struct ms_step){
                                  .kind = MS_STEP_COMBINE, .to = inout, .from = in, .size = bytes});
}

/* The address that a program would give for the view's first element. */
static char *element_at(struct ms_view view, const struct ms_layout *layout)
{
    return (char *)((uintptr_t)view.at - (uintptr_t)layout->origin +
                    view.skip / layout->size * (uintptr_t)layout->extent);
}

void ms_schedule_combine_all(struct ms_schedule *schedule, const struct ms_view *inputs, int count,
                             struct ms_view sum, size_t bytes)
{
    const struct ms_reducer *reducer = &schedule->plan->reducer;

    while (count > 1 && reducer->widens) {
        struct ms_reduction *reduction = ms_schedule_reduction(schedule, bytes);
        int taken = MS_MIN(count, MS_REDUCE_RANKS - 1);

        count -= taken;
        for (int i = 0; i < taken + 2; i++)
            reduction->at[i] =
                (uintptr_t)element_at(i < taken ? inputs[count + i] : sum, reducer->layout);
        reduction->sources = (uint8_t)(taken + 1);
        reduction->targets = 1;
        ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_COMBINE,
                                                   .reduction = reduction,
                                                   .size = bytes * (size_t)taken});
    }
    while (count--)
        ms_schedule_combine(schedule, inputs[count], sum, bytes);
}

void ms_schedule_fence(struct ms_schedule *schedule)
{
    if (schedule->length && schedule->steps[schedule->length - 1].kind != MS_STEP_FENCE)
        ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_FENCE});
}

void ms_schedule_keep(struct ms_schedule *schedule, struct ms_block *block,
                      struct ms_mapping *mapping)
{
    ms_must(ms_make_room(&schedule->kept, &schedule->kept_room, schedule->kept_count,
                         sizeof *schedule->kept));
    schedule->kept[schedule->kept_count++] = (struct ms_resource){block, mapping};
}

struct ms_view ms_schedule_scratch(struct ms_schedule *schedule, size_t bytes, bool pinned)
{
    struct ms_device *device = pinned ? schedule->task->device : NULL;
    struct ms_block *block;

    ms_must(ms_block_take_host(device ? &device->pinned : NULL, bytes, &block));
    ms_schedule_keep(schedule, block, NULL);
    return ms_view_of_block(block);
}

struct ms_reduction *ms_schedule_reduction(struct ms_schedule *schedule, size_t bytes)
{
    const struct ms_reducer *reducer = &schedule->plan->reducer;
    struct ms_reduction *reduction =
        (void *)ms_schedule_scratch(schedule, sizeof *reduction, false).at;

    memset(reduction, 0, offsetof(struct ms_reduction, at));
    reduction->count = bytes / reducer->layout->size;
    reduction->type = (uint8_t)reducer->reduce_type;
    reduction->op = (uint8_t)reducer->reduce_op;
    return reduction;
}

static void start_transfer(struct ms_schedule *schedule, struct ms_step *step)
{
    struct ms_task *task = schedule->task;
    struct ms_transfer_spec spec;

    spec.sends = step->kind == MS_STEP_SEND;
    spec.synchronous = spec.snapshot = spec.persistent = false;
    spec.pattern =
        (struct ms_pattern){schedule->context, step->peer, schedule->tag + step->edge, 0};
    if (spec.sends && ms_send_is_eager(step->from, step->size) &&
        ms_send_eagerly(task, &spec.pattern, step->from, step->size))
        return;
    spec.buffer =
        (struct ms_buffer){.view = spec.sends ? step->from : step->to, .bytes = step->size};
    spec.rkey.id = spec.rkey.is_exportable = false;
    if (step->rkey)
        spec.rkey = *step->rkey;

    ms_must(ms_transfer_create(task->comm, task->name, &spec, &step->transfer));
    step->transfer->task.parent = task;
    step->transfer->task.blocks = task->blocks;
    step->transfer->zero_copy =
        spec.sends && ms_transfer_can_offer(task->comm, step->peer, &spec.buffer, &spec.rkey);
    ms_task_start(&step->transfer->task);
}

static void adopt_error(struct ms_schedule *schedule, struct ms_task *child)
{
    if (child->error.code == MPI_ERR_TRUNCATE)
        ms_error_keep(&schedule->task->error,
                      ms_fail(MPI_ERR_TRUNCATE,
                              "rank %d sent more than this rank's arguments have "
                              "room for; the ranks' counts must agree",
                              child->source));
    ms_error_clear(&child->error);
}

bool ms_schedule_catch_up(struct ms_schedule *schedule)
{
    for (; schedule->fenced < schedule->next; schedule->fenced++) {
        struct ms_step *step = &schedule->steps[schedule->fenced];
        if (!step->transfer)
            continue;
        if (!ms_task_is_done(&step->transfer->task))
            return false;
        adopt_error(schedule, &step->transfer->task);
        ms_task_release(&step->transfer->task);
        step->transfer = NULL;
    }
    /* A legacy call counts this down without the engine's lock, in ms_copier_poll(). */
    return !__atomic_load_n(&schedule->pending, __ATOMIC_ACQUIRE);
}

static bool is_host_work(const struct ms_schedule *schedule, const struct ms_step *step)
{
    return step < schedule->steps + schedule->length &&
           (step->kind == MS_STEP_COMBINE || (step->kind == MS_STEP_COPY && !step->may_copy));
}

/* Does a step of the host's and those that follow it at once, and leaves them empty. */
static int work(const struct ms_schedule *schedule, struct ms_step *step)
{
    const struct ms_reducer *reducer = &schedule->plan->reducer;
    int err = MPI_SUCCESS;

    for (; !err && is_host_work(schedule, step); step++) {
        if (step->reduction)
            ms_cpu_reduce(step->reduction);
        else if (step->kind == MS_STEP_COMBINE)
            err = ms_reducer_combine(reducer, element_at(step->from, reducer->layout),
                                     element_at(step->to, reducer->layout),
                                     step->size / reducer->layout->size);
        else
            ms_copy_on_host(step->to, step->from, step->size);
        step->size = 0;
    }
    return err;
}

/* Without the engine's lock. */
static void work_offloaded(struct ms_task *task)
{
    struct ms_schedule *schedule = ms_collective_of(task)->offloaded;

    int err = work(schedule, &schedule->steps[schedule->next]);
    if (!err)
        return;
    ms_engine_lock();
    ms_error_keep(&task->error, err);
    ms_engine_unlock();
}

static bool has_messages_left(const struct ms_schedule *schedule)
{
    bool has = schedule->plan->segments > 1; /* the others wait for this one's work */

    for (size_t i = schedule->next; i < schedule->length && !has; i++)
        has = schedule->steps[i].kind == MS_STEP_SEND || schedule->steps[i].kind == MS_STEP_RECEIVE;
    return has;
}

/* Work that is long or foreign is offloaded. The schedule stays at the step meanwhile, which keeps
 * a gate waiting, and then finds it empty. */
static bool work_or_offload(struct ms_schedule *schedule, struct ms_step *first)
{
    const struct ms_reducer *reducer = &schedule->plan->reducer;
    size_t total = 0;
    bool brief = true;
    bool calls_op = false;

    if (schedule->task->offloaded || !first->size)
        return !schedule->task->offloaded;
    for (const struct ms_step *step = first; is_host_work(schedule, step); step++) {
        total += step->size;
        brief = brief && step->size <= MS_EAGER_BYTES && total <= MOST_LOCKED_BYTES &&
                (step->kind == MS_STEP_COPY || reducer->is_ours);
        calls_op = calls_op || (step->kind == MS_STEP_COMBINE && reducer->is_user_defined);
    }
    if (brief)
        return !work(schedule, first);
    ms_collective_of(schedule->task)->offloaded = schedule;
    if (calls_op)
        ms_user_op_offload(&ms_collective_of(schedule->task)->user_op, work_offloaded,
                           has_messages_left(schedule));
    else
        ms_task_offload(schedule->task, work_offloaded);
    return false;
}

static bool only_reads(const struct ms_step *step)
{
    return !step->to.device || step->is_early;
}

/* Unless it is held, the gate of a start only reads the input, and is gone when fences add more
 * steps. */
static bool is_for_start(const struct ms_schedule *schedule, const struct ms_step *step)
{
    return schedule->holds_start ||
           (step->from.device && only_reads(step) && step < schedule->steps + schedule->opening);
}

void ms_schedule_release_start(struct ms_schedule *schedule)
{
    if (schedule->holds_start)
        schedule->opening = schedule->length;
    schedule->holds_start = false;
}

static bool copy(struct ms_schedule *schedule, const struct ms_step *step, struct ms_gate *gate)
{
    if (!gate || (gate->goal == MS_GOAL_UNDERWAY && !is_for_start(schedule, step)))
        return false;
    ms_gate_copy(gate, (struct ms_copy){step->to, step->from, step->size, step->reduction,
                                        step->shared, &schedule->pending});
    return true;
}

void ms_schedule_advance(struct ms_schedule *schedule, struct ms_gate *gate)
{
    for (; schedule->next < schedule->length; schedule->next++) {
        struct ms_step *step = &schedule->steps[schedule->next];

        switch (step->kind) {
        case MS_STEP_SEND:
        case MS_STEP_RECEIVE:
            start_transfer(schedule, step);
            break;
        case MS_STEP_COPY:
        case MS_STEP_COMBINE:
            if (!(step->may_copy ? copy(schedule, step, gate) : work_or_offload(schedule, step)))
                return;
            break;
        case MS_STEP_AWAIT:
            if (!step->until(schedule, gate && gate->goal == MS_GOAL_COMPLETE ? gate : NULL))
                return;
            schedule->is_timed = false;
            if (step->then)
                step->then(schedule);
            break;
        case MS_STEP_FENCE:
            if (!ms_schedule_catch_up(schedule))
                return;
            if (step->then)
                step->then(schedule);
            break;
        }
        ms_engine.worked = true;
    }
    schedule->done = ms_schedule_catch_up(schedule);
}

static unsigned serve_transfers(struct ms_schedule *schedule, struct ms_gate *gate)
{
    unsigned need = 0;

    for (size_t i = schedule->fenced; i < schedule->next; i++) {
        struct ms_task *child =
            schedule->steps[i].transfer ? &schedule->steps[i].transfer->task : NULL;
        if (child && !ms_task_is_done(child))
            need |= child->ops->serve(child, gate);
        if (child && ms_transfer_has_copies(ms_transfer_of(child)) &&
            schedule->next < schedule->length)
            need |= MS_NEED_HASTE; /* later steps wait for that copy, so no batch can have both */
        if (child)
            adopt_error(schedule, child);
    }
    return need;
}

static unsigned later_needs(const struct ms_schedule *schedule, const struct ms_gate *gate)
{
    unsigned need = 0;

    for (size_t i = schedule->next; i < schedule->length; i++) {
        const struct ms_step *step = &schedule->steps[i];
        if (gate->goal == MS_GOAL_UNDERWAY)
            need |= is_for_start(schedule, step) ? MS_NEED_COPIES : 0;
        else if (step->kind != MS_STEP_FENCE || step->then)
            need |= step->may_copy || step->then ? MS_NEED_COPIES : MS_NEED_PEER;
    }
    return need;
}

unsigned ms_schedule_serve(struct ms_schedule *schedule, struct ms_gate *gate, bool may_copy)
{
    unsigned need;
    size_t next;

    ms_schedule_advance(schedule, may_copy ? gate : NULL);
    do {
        next = schedule->next;
        need = serve_transfers(schedule, gate);
        ms_schedule_advance(schedule, may_copy ? gate : NULL);
    } while (next != schedule->next);
    return need | later_needs(schedule, gate) | (schedule->pending ? MS_NEED_HASTE : 0);
}

bool ms_schedule_holds_up_peers(const struct ms_schedule *schedule)
{
    const struct ms_step *step = &schedule->steps[schedule->next];

    return schedule->next < schedule->length && step->kind == MS_STEP_COPY && step->may_copy &&
           (step->reduction ? !schedule->task->comm->remote.size
                            : only_reads(step) || step->is_urgent);
}

/* Backward, so that the next schedule finds each block in the same role, and warm in the caches. */
void ms_schedule_clear(struct ms_schedule *schedule)
{
    for (size_t i = schedule->kept_count; i--;) {
        ms_block_release(schedule->kept[i].block);
        ms_ipc_release(schedule->kept[i].mapping);
    }
    schedule->length = schedule->opening = schedule->fenced = schedule->next = 0;
    schedule->kept_count = 0;
    schedule->done = schedule->holds_start = false;
}
