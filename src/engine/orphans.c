/* Keeps and serves the orphans. */
#include "config.h"

#include "engine/orphans.h"

#include "engine/engine.h"
#include "engine/held.h"
#include "engine/legacy.h"
#include "transport/endpoint.h"

enum {
    AT_ONCE = 64
};

static struct ms_lock lock = {.rank = MS_LOCK_ORPHANS};
static struct ms_list orphans;
static atomic_size_t count, lingering;

static struct ms_task *task_of(struct ms_link *link)
{
    return MS_CONTAINER(link, struct ms_task, orphan_link);
}

void ms_orphans_adopt(struct ms_task *task)
{
    ms_lock(&lock);
    ms_list_append(&orphans, &task->orphan_link);
    count++;
    lingering += task->lingers;
    ms_unlock(&lock);
}

static void let_go(struct ms_task *task)
{
    count--;
    lingering -= task->lingers;
    ms_task_release(task);
}

/* True if that is worth doing again. */
static bool serve_some(void)
{
    struct ms_task *some[AT_ONCE];
    enum ms_activity activity;
    size_t before = count;
    size_t taken = 0;

    for (; taken < AT_ONCE && orphans.first; taken++)
        ms_list_remove(&orphans, &(some[taken] = task_of(orphans.first))->orphan_link);
    ms_legacy_serve_only(some, taken, &activity);
    for (size_t i = 0; i < taken; i++)
        if (ms_task_is_done(some[i]))
            let_go(some[i]);
        else
            ms_list_append(&orphans, &some[i]->orphan_link);
    return count && count < before;
}

void ms_orphans_serve(void)
{
    if (!count || !ms_lock_try(&lock))
        return;
    while (serve_some())
        ;
    ms_unlock(&lock);
}

static void serve_while(bool (*is_wanted)(void *), void *arg)
{
    struct ms_backoff backoff = {0};

    for (bool wanted = true; wanted; ms_engine_pause(ms_engine_try_pass(), &backoff)) {
        wanted = is_wanted(arg);
        for (size_t turns = count / AT_ONCE + 1; turns; turns--)
            ms_orphans_serve();
    }
}

static bool has_lingering(void *unused)
{
    (void)unused;
    return lingering;
}

static bool may_neighbour_send(void *unused)
{
    (void)unused;
    for (struct ms_endpoint *peer = ms_endpoints; peer && count; peer = peer->next)
        if (!peer->inbox->has_sent_all && !peer->inbox->closed)
            return true;
    return false;
}

static bool is_pending(void *request)
{
    int done = 0;

    return !PMPI_Test(request, &done, MPI_STATUS_IGNORE) && !done;
}

/* Cancels the receives that nothing will match. */
static void forsake(void)
{
    ms_lock(&lock);
    MS_EACH(link, &orphans) {
        struct ms_task *task = task_of(link);

        if (!task->ops->cancel || task->is_forsaken)
            continue;
        lingering += !task->lingers;
        task->is_forsaken = task->lingers = true;
        ms_legacy_cancel(task);
    }
    ms_unlock(&lock);
}

void ms_orphans_close(MPI_Comm everyone)
{
    MPI_Request barrier;

    ms_held_release(false);
    serve_while(has_lingering, NULL);
    ms_engine_drain(ms_orphans_serve);
    if (ms_self)
        ms_self->inbox->has_sent_all = true;
    if (everyone != MPI_COMM_NULL && !PMPI_Ibarrier(everyone, &barrier))
        serve_while(is_pending, &barrier);
    serve_while(may_neighbour_send, NULL);
    forsake();
    serve_while(has_lingering, NULL);

    ms_lock(&lock);
    MS_EACH(link, &orphans)
        let_go(task_of(link));
    orphans = (struct ms_list){0};
    ms_unlock(&lock);
}
