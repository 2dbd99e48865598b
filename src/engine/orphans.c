/* Keeps and serves the orphans. */
#include "config.h"

#include "engine/orphans.h"

#include "engine/deferred.h"
#include "engine/engine.h"
#include "engine/legacy.h"
#include "transport/endpoint.h"
#include "transport/fabric.h"
#include "util/runtime.h"

enum {
    AT_ONCE = 64,
    QUIET_ROUNDS = 2, /* one for the MPI to deliver, and one for the task to see it */
    MOST_ROUNDS = 64
};

atomic_size_t ms_orphan_count;

static struct ms_lock lock = {.rank = MS_LOCK_ORPHANS};
static struct ms_list orphans;
static atomic_size_t lingering;

static struct ms_task *task_of(struct ms_link *link)
{
    return MS_CONTAINER(link, struct ms_task, orphan_link);
}

void ms_orphans_adopt(struct ms_task *task)
{
    ms_lock(&lock);
    ms_list_append(&orphans, &task->orphan_link);
    ms_orphan_count++;
    lingering += task->lingers;
    ms_unlock(&lock);
}

static void let_go(struct ms_task *task)
{
    ms_orphan_count--;
    lingering -= task->lingers;
    ms_task_release(task);
}

/* Whether a worker is copying a receive's message to its place on the host. */
static bool is_unpacking(const struct ms_task *task)
{
    return !task->lingers && task->ops->cancel && task->comm->group &&
           __atomic_load_n(&task->offloaded, __ATOMIC_RELAXED);
}

/* Gives the number that are done. */
static size_t serve_some(bool *has_worked)
{
    struct ms_task *some[AT_ONCE];
    enum ms_activity activity;
    size_t taken = 0;
    size_t done = 0;

    for (; taken < AT_ONCE && orphans.first; taken++)
        ms_list_remove(&orphans, &(some[taken] = task_of(orphans.first))->orphan_link);
    ms_legacy_serve_only(some, taken, &activity);
    *has_worked |= activity == MS_WORKED;
    for (size_t i = 0; i < taken; i++) {
        while (is_unpacking(some[i]))
            ms_legacy_serve_only(&some[i], 1, &activity);
        if (!ms_task_is_done(some[i])) {
            ms_list_append(&orphans, &some[i]->orphan_link);
            continue;
        }
        let_go(some[i]);
        done++;
    }
    return done;
}

void ms_orphans_serve(void)
{
    if (!ms_orphan_count || !ms_lock_try(&lock))
        return;
    while (serve_some(&(bool){false}) && ms_orphan_count)
        ;
    ms_unlock(&lock);
}

/* True if anything has moved. */
static bool serve_each(void)
{
    bool has_worked = false;

    ms_lock(&lock);
    for (size_t turns = (ms_orphan_count + AT_ONCE - 1) / AT_ONCE; turns; turns--)
        serve_some(&has_worked);
    ms_unlock(&lock);
    return has_worked;
}

/* A message whose send is complete has only a few steps left, all of them on this side. */
void ms_orphans_serve_receives(void)
{
    if (ms_orphan_count <= lingering) {
        ms_orphans_serve();
        return;
    }
    ms_deferred_starts_flush(false);
    for (int round = 0, quiet = 0; round < MOST_ROUNDS && quiet < QUIET_ROUNDS; round++) {
        ms_lock(&ms_mpi_lock); /* a thread that is taking messages from the MPI has this */
        ms_unlock(&ms_mpi_lock);
        quiet = serve_each() ? 0 : quiet + 1;
    }
}

static void serve_while(bool (*is_wanted)(void *), void *arg)
{
    struct ms_backoff backoff = {0};

    for (bool wanted = true; wanted; ms_engine_pause(ms_engine_try_pass(), &backoff)) {
        wanted = is_wanted(arg);
        serve_each();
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
    for (struct ms_endpoint *peer = ms_endpoints; peer && ms_orphan_count; peer = peer->next)
        if (!peer->inbox->has_sent_all && !peer->inbox->closed)
            return true;
    return false;
}

static bool may_other_node_send(void *unused)
{
    (void)unused;
    ms_lock(&ms_mpi_lock);
    bool is_over = ms_fabric_leave_all();
    ms_unlock(&ms_mpi_lock);
    return !is_over;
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

void ms_orphans_close(void)
{
    ms_deferred_starts_flush(false);
    serve_while(has_lingering, NULL);
    ms_engine_drain(ms_orphans_serve);
    if (ms_self)
        ms_self->inbox->has_sent_all = true;
    serve_while(may_other_node_send, NULL);
    serve_while(may_neighbour_send, NULL);
    forsake();
    serve_while(has_lingering, NULL);

    ms_lock(&lock);
    MS_EACH(link, &orphans)
        let_go(task_of(link));
    orphans = (struct ms_list){0};
    ms_unlock(&lock);
}
