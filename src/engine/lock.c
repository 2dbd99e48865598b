/* The engine's lock, and the work that is kept out from under it: whatever may block, take long or
 * call the program. */
#include "config.h"

#include "engine/engine.h"

#include "transport/fabric.h"
#include "util/runtime.h"

_Thread_local bool ms_engine_is_releasing;

static struct ms_task *task_of(struct ms_link *link)
{
    return MS_CONTAINER(link, struct ms_task, job.link);
}

bool ms_engine_try_lock(void)
{
    return !ms_engine.contenders && ms_lock_try(&ms_engine.lock);
}

void ms_engine_lock(void)
{
    ms_lock_assert_order(&ms_engine.lock);
    if (ms_lock_try(&ms_engine.lock))
        return;
    ms_engine.contenders++;
    ms_lock(&ms_engine.lock);
    ms_engine.contenders--;
}

static void resume(struct ms_task *task)
{
    task->offloaded = NULL;
    ms_engine_watch(task);
}

/* With ms_mpi_lock, so the unlocks in here do not come back to it. */
static void make_calls(void)
{
    ms_engine_lock();
    struct ms_list due = ms_list_take(&ms_engine.calling_mpi);
    ms_engine_unlock();

    MS_EACH(link, &due)
        task_of(link)->offloaded(task_of(link));
    ms_engine_lock();
    MS_EACH(link, &due)
        resume(task_of(link));
    ms_engine_unlock();
}

void ms_engine_catch_up(void)
{
    ms_engine_lock();
    ms_engine_read_doorbells();
    ms_engine_unlock();
    make_calls();
}

/* If another thread is at it, what is left is done after a later pass. */
static void drive_mpi(bool has_calls)
{
    if (!(has_calls || ms_fabrics_need_mpi) || !ms_runtime_may_drive() ||
        !ms_lock_try(&ms_mpi_lock))
        return;
    if (has_calls)
        make_calls();
    for (size_t i = 0; i < MS_TRANSPORTS; i++)
        if (ms_transports[i]->progress)
            ms_transports[i]->progress();
    ms_fabric_sweep(false);
    ms_unlock(&ms_mpi_lock);
}

/* That may free handles of the MPI's, and so call the program. */
static void release_all(struct ms_list *tasks)
{
    bool was_releasing = ms_engine_is_releasing;

    ms_engine_is_releasing = true;
    MS_EACH(link, tasks)
        ms_task_release(task_of(link));
    ms_engine_is_releasing = was_releasing;
    ms_engine.releasing--;
}

void ms_engine_unlock(void)
{
    struct ms_list offloaded = ms_list_take(&ms_engine.offloaded);
    struct ms_list unreferenced = ms_list_take(&ms_engine.unreferenced);
    bool has_calls = ms_engine.calling_mpi.first;

    if (unreferenced.first)
        ms_engine.releasing++;
    ms_unlock(&ms_engine.lock);
    MS_EACH(link, &offloaded)
        ms_worker_submit(&task_of(link)->job);
    if (unreferenced.first)
        release_all(&unreferenced);
    drive_mpi(has_calls);
}

static void run_offloaded(struct ms_job *job)
{
    struct ms_task *task = task_of(&job->link);

    task->offloaded(task);
    ms_engine_lock();
    resume(task);
    ms_engine_pass();
    ms_engine_unlock();
}

struct ms_job *ms_engine_put_off(struct ms_task *task, void (*work)(struct ms_task *task))
{
    task->offloaded = work;
    task->job.run = run_offloaded;
    ms_engine_unwatch(task);
    return &task->job;
}

void ms_task_offload(struct ms_task *task, void (*work)(struct ms_task *task))
{
    ms_list_append(&ms_engine.offloaded, &ms_engine_put_off(task, work)->link);
}

void ms_engine_call_mpi(struct ms_task *task, void (*call)(struct ms_task *task))
{
    ms_list_append(&ms_engine.calling_mpi, &ms_engine_put_off(task, call)->link);
}
