/* The job that tests stranded sends, as MPI_Test would. */
#include "config.h"

#include "p2p/rescue.h"

#include "engine/legacy.h"
#include "util/memory.h"

/* Our copy could be stuck behind the program's wait, where the program's own cannot. So the program
 * gets this long to come. */
enum {
    GRACE_NS = 100000000,
    NAP_NS = 1000000
};

struct stranded {
    struct ms_link link;
    struct ms_task *send, *whole; /* the send itself, or its collective */
    uint64_t since;
};

static atomic_uint wanted;   /* the job is submitted, and has not been told to stop */
static struct ms_list added; /* under the engine's lock */

/* True if it has got anywhere. */
static bool visit(struct ms_list *own, struct stranded *stranded)
{
    enum ms_activity activity = MS_IDLE;

    if (!wanted || stranded->send->state != MS_TASK_ACTIVE) {
        ms_list_remove(own, &stranded->link);
        ms_task_release(stranded->send);
        ms_task_release(stranded->whole);
        free(stranded);
    } else if (ms_now_ns() - stranded->since > GRACE_NS) {
        ms_must(ms_legacy_serve(&stranded->whole, 1, &activity));
    }
    return activity == MS_WORKED;
}

static void run(struct ms_job *job)
{
    struct ms_list own = {0};

    (void)job;
    for (bool more = true; more;) {
        bool worked = false;

        MS_EACH(link, &own)
            worked |= visit(&own, MS_CONTAINER(link, struct stranded, link));
        if (!worked)
            ms_sleep_on(&wanted, 1, NAP_NS);
        ms_engine_lock();
        MS_EACH(link, &added)
            ms_list_append(&own, link);
        added = (struct ms_list){0};
        if (!(more = own.first))
            wanted = 0;
        ms_engine_unlock();
    }
}

void ms_rescue_add(struct ms_transfer *send)
{
    static struct ms_job job = {.run = run};
    struct ms_task *task = &send->task;
    struct stranded *stranded = ms_malloc(sizeof *stranded);

    if (!stranded)
        ms_error_abort(ms_fail(MPI_ERR_NO_MEM, "no host memory to reroute a message"));
    *stranded = (struct stranded){
        .send = task, .whole = task->parent ? task->parent : task, .since = ms_now_ns()};
    stranded->send->refs++;
    stranded->whole->refs++;
    ms_list_append(&added, &stranded->link);
    if (!atomic_exchange(&wanted, 1))
        ms_worker_submit(&job);
}

void ms_rescue_stop(void)
{
    wanted = 0;
}
