/* Keeps the calls of user-defined ops for the program's threads. */
#include "config.h"

#include "engine/user_op.h"

#include "engine/engine.h"
#include "util/runtime.h"
#include "util/stall.h"
#include "util/thread.h"

/* How long peers wait for an op while the program stays in one call of the MPI's, and while it is
 * elsewhere. It may then be blocked where it leaves no mark, as in MPI_File_sync. */
static const uint64_t in_call_ns = 100000000, elsewhere_ns = 10000000000;

atomic_bool ms_user_op_awaits_program;

static struct ms_list waiting; /* the engine's lock guards it */
static atomic_size_t waiting_count;
static bool has_worker;
static uint64_t serving_call; /* the latest of the program's that has taken such work */

/* A worker holds this while it calls ops, and no call of the program's returns meanwhile. */
static pthread_mutex_t exclusion = PTHREAD_MUTEX_INITIALIZER;

static struct ms_user_op *op_of(struct ms_link *link)
{
    return MS_CONTAINER(link, struct ms_user_op, link);
}

static struct ms_job *take_if(bool (*accepts)(const struct ms_user_op *op))
{
    MS_EACH(link, &waiting) {
        if (!accepts(op_of(link)))
            continue;
        ms_list_remove(&waiting, link);
        waiting_count--;
        return &op_of(link)->task->job;
    }
    return NULL;
}

static void run_if(bool (*accepts)(const struct ms_user_op *op))
{
    for (;;) {
        ms_engine_lock();
        struct ms_job *job = take_if(accepts);
        ms_engine_unlock();
        if (!job)
            return;
        job->run(job);
    }
}

static bool is_for_this_thread(const struct ms_user_op *op)
{
    return op->task->blocks ? pthread_equal(op->caller, pthread_self()) : !ms_thread_is_ours;
}

struct ms_job *ms_user_op_take(void)
{
    struct ms_job *job = take_if(is_for_this_thread);

    if (job && !ms_runtime_is_concurrent)
        serving_call = ms_marks_current_call();
    return job;
}

/* The mark is clear by now, so a worker that gets the mutex after this leaves the ops alone. */
void ms_user_op_catch_up(void)
{
    if (!ms_engine_may_catch_up())
        return;
    pthread_mutex_lock(&exclusion);
    pthread_mutex_unlock(&exclusion);
    if (waiting_count)
        run_if(is_for_this_thread);
}

void ms_user_op_assign(struct ms_user_op *op, struct ms_task *task, const struct ms_place *place)
{
    op->task = task;
    op->caller = pthread_self();
    op->is_for_program =
        !place && !ms_thread_is_ours && (task->blocks || !ms_runtime_is_concurrent);
    if (op->is_for_program && !task->blocks)
        ms_user_op_awaits_program = true;
}

void ms_user_op_offload(struct ms_user_op *op, void (*work)(struct ms_task *task),
                        bool holds_up_peers)
{
    if (!op->is_for_program) {
        ms_task_offload(op->task, work);
        return;
    }
    op->holds_up_peers_since = holds_up_peers ? ms_now_ns() : 0;
    ms_engine_put_off(op->task, work);
    ms_list_append(&waiting, &op->link);
    waiting_count++;
}

/* A stream may be waiting for any task, and the program for that stream, outside MPI. */
static bool has_busy_streams(void)
{
    return ms_engine.queues.first || ms_engine.arrived.first || ms_engine.tickets.count ||
           ms_engine.escorted.first || ms_engine.waiting_escorts;
}

static bool is_program_stuck(void)
{
    static uint64_t seen, since;
    uint64_t call = ms_marks_current_call();

    if (call != seen)
        since = ms_now_ns();
    seen = call;
    return call && call != serving_call && ms_now_ns() - since > in_call_ns;
}

static bool is_for_worker(const struct ms_user_op *op)
{
    uint64_t since = op->holds_up_peers_since;

    if (op->task->blocks)
        return false;
    return has_busy_streams() ||
           (since && (is_program_stuck() || ms_now_ns() - since > elsewhere_ns));
}

static void stand_in(struct ms_job *job)
{
    (void)job;
    pthread_mutex_lock(&exclusion);
    run_if(is_for_worker);
    pthread_mutex_unlock(&exclusion);
    ms_engine_lock();
    has_worker = false;
    ms_engine_unlock();
}

void ms_user_op_tick(void)
{
    static struct ms_job job = {.run = stand_in};

    MS_EACH(link, &waiting) {
        if (has_worker || !is_for_worker(op_of(link)))
            continue;
        has_worker = true;
        ms_worker_submit(&job);
    }
}
