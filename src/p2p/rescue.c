/* The thread that tests stranded sends, as MPI_Test would. */
#include "config.h"

#include "p2p/rescue.h"

#include "engine/engine.h"
#include "engine/legacy.h"
#include "util/memory.h"
#include "util/thread.h"

/* Our copy could be stuck behind the program's wait, where the program's own cannot. So the program
 * gets this long to come. */
enum {
    GRACE_NS = 100000000,
    NAP_NS = 1000000,
    SLEEP_NS = 1000000000
};

struct stranded {
    struct ms_link link;
    struct ms_task *send, *whole; /* the send itself, or its collective */
    uint64_t since;
};

static pthread_t thread;
static atomic_bool running;
static atomic_uint changes;
static struct ms_list all; /* under the engine's lock */

static void release(struct stranded *stranded)
{
    ms_task_release(stranded->send);
    ms_task_release(stranded->whole);
    free(stranded);
}

static enum ms_activity visit(struct ms_list *own)
{
    enum ms_activity most = MS_IDLE;

    MS_EACH(link, own) {
        struct stranded *stranded = MS_CONTAINER(link, struct stranded, link);
        enum ms_activity activity = MS_IDLE;

        if (stranded->send->state != MS_TASK_ACTIVE) {
            ms_list_remove(own, link);
            release(stranded);
        } else if (ms_now_ns() - stranded->since > GRACE_NS) {
            ms_must(ms_legacy_serve(&stranded->whole, 1, &activity));
        }
        most = MS_MAX(most, activity);
    }
    return most;
}

static void take_new(struct ms_list *own)
{
    ms_engine_lock();
    MS_EACH(link, &all) {
        ms_list_remove(&all, link);
        ms_list_append(own, link);
    }
    ms_engine_unlock();
}

static void *run(void *arg)
{
    struct ms_list own = {0};

    for (unsigned seen = changes; running; seen = changes) {
        take_new(&own);
        if (visit(&own) != MS_WORKED)
            ms_sleep_on(&changes, seen, own.first ? NAP_NS : SLEEP_NS);
    }
    take_new(&own);
    MS_EACH(link, &own)
        release(MS_CONTAINER(link, struct stranded, link));
    return arg;
}

static void wake(void)
{
    changes++;
    ms_wake(&changes);
}

void ms_rescue_add(struct ms_transfer *send)
{
    struct ms_task *task = &send->task;
    struct stranded *stranded = ms_malloc(sizeof *stranded);

    if (!stranded)
        ms_error_abort(ms_fail(MPI_ERR_NO_MEM, "no host memory to reroute a message"));
    *stranded = (struct stranded){
        .send = task, .whole = task->parent ? task->parent : task, .since = ms_now_ns()};
    stranded->send->refs++;
    stranded->whole->refs++;
    ms_list_append(&all, &stranded->link);
    if (!atomic_exchange(&running, true))
        ms_must(ms_thread_start("mpistream-help", run, NULL, &thread));
    wake();
}

void ms_rescue_stop(void)
{
    if (!atomic_exchange(&running, false))
        return;
    wake();
    pthread_join(thread, NULL);
}
