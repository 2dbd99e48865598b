/* The worker that serves stranded tasks. */
#include "config.h"

#include "engine/rescue.h"

#include "engine/legacy.h"

/* While a stream waits, our copy could be stuck behind it, where the program's own cannot. So then
 * the program gets far longer to come. */
enum {
    GRACE_NS = 200000,
    GRACE_WITH_STREAMS_NS = 100000000
};

static bool has_worker;

static struct ms_task *task_of(struct ms_link *link)
{
    return MS_CONTAINER(link, struct ms_task, stranded_link);
}

static bool is_any_due(void)
{
    return ms_engine.stranded.first &&
           ms_now_ns() - task_of(ms_engine.stranded.first)->stranded_at >
               (ms_engine.ever_enqueued ? GRACE_WITH_STREAMS_NS : GRACE_NS);
}

void ms_rescue_note(struct ms_task *task, bool is_stranded)
{
    if (is_stranded && !task->stranded_at) {
        task->stranded_at = ms_now_ns();
        ms_list_append(&ms_engine.stranded, &task->stranded_link);
    } else if (!is_stranded && task->stranded_at) {
        task->stranded_at = 0;
        ms_list_remove(&ms_engine.stranded, &task->stranded_link);
    }
}

static void run(struct ms_job *job)
{
    struct ms_backoff backoff = {0};

    (void)job;
    for (ms_engine_lock(); (has_worker = is_any_due()); ms_engine_lock()) {
        struct ms_task *task = task_of(ms_engine.stranded.first);
        struct ms_task *whole = task->parent ? task->parent : task;
        enum ms_activity activity = MS_IDLE;

        ms_list_remove(&ms_engine.stranded, &task->stranded_link);
        ms_list_append(&ms_engine.stranded, &task->stranded_link);
        whole->refs++;
        ms_engine_unlock();
        ms_must(ms_legacy_serve(&whole, 1, &activity));
        ms_task_release(whole);
        ms_engine_pause(activity, &backoff);
    }
    ms_engine_unlock();
}

void ms_rescue_tick(void)
{
    static struct ms_job job = {.run = run};

    if (has_worker || !is_any_due())
        return;
    has_worker = true;
    ms_worker_submit(&job);
}
