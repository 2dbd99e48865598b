/* Sends whose receiver has found that it cannot map what they offer. Only the sender's device can
 * then move the message, yet the sender's program may never reach its wait before the receiver has
 * it. After a while, a worker waits in its place. */
#include "config.h"

#include "engine/legacy.h"
#include "p2p/transfer.h"

/* Our copy could be stuck behind the program's wait, where the program's own cannot. So the program
 * gets this long to come. */
enum {
    GRACE_NS = 100000000
};

/* The engine's lock guards both. */
static struct ms_list stranded;
static bool has_worker;

static void run(struct ms_job *job)
{
    struct ms_backoff backoff = {0};

    (void)job;
    for (ms_engine_lock(); (has_worker = stranded.first); ms_engine_lock()) {
        struct ms_transfer *send = MS_CONTAINER(stranded.first, struct ms_transfer, posted.link);
        struct ms_task *whole = send->task.parent ? send->task.parent : &send->task;
        bool is_due = ms_now_ns() - send->flight.stranded_at > GRACE_NS;
        enum ms_activity activity = MS_IDLE;

        ms_list_remove(&stranded, &send->posted.link);
        ms_list_append(&stranded, &send->posted.link);
        whole->refs++;
        ms_engine_unlock();
        if (is_due)
            ms_must(ms_legacy_serve(&whole, 1, &activity));
        ms_task_release(whole);
        ms_engine_pause(activity, &backoff);
    }
    ms_engine_unlock();
}

void ms_rescue_add(struct ms_transfer *send)
{
    static struct ms_job job = {.run = run};

    send->flight.stranded_at = ms_now_ns();
    ms_list_append(&stranded, &send->posted.link);
    if (!has_worker)
        ms_worker_submit(&job);
    has_worker = true;
}

void ms_rescue_remove(struct ms_transfer *send)
{
    ms_list_remove(&stranded, &send->posted.link);
}
