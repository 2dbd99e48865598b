/* Only receives have to be served in full each time. The others just have to be reaped, and a few
 * of them take a turn, so that a call costs no more for there being many. */
#include "config.h"

#include "request/freed.h"

#include "bypass/receive.h"
#include "engine/orphans.h"

enum {
    AT_ONCE = 64,
    LEAST_TURN = 2
};

atomic_size_t ms_freed_count;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool is_serving; /* an error handler may call back in */
static struct queue {
    struct ms_list requests;
    size_t count;
} queues[MS_REMAINDERS];

static bool enter(void)
{
    if (is_serving)
        return false;
    pthread_mutex_lock(&lock);
    is_serving = true;
    return true;
}

static void leave(void)
{
    is_serving = false;
    pthread_mutex_unlock(&lock);
}

/* Gives the first few requests a turn, and the number of those that are done. Nobody is left to
 * hear of a failure. */
static size_t serve_some(struct queue *queue, size_t count, enum ms_awaited awaited)
{
    struct ms_request *some[AT_ONCE];
    struct ms_task *tasks[2 * AT_ONCE];
    struct ms_round round = {awaited, .tasks = tasks};
    size_t done = 0;

    for (size_t i = 0; i < count; i++) {
        some[i] = MS_CONTAINER(queue->requests.first, struct ms_request, link);
        ms_list_remove(&queue->requests, &some[i]->link);
    }
    ms_must(ms_request_progress(some, count, &round));
    for (size_t i = 0; i < count; i++) {
        if (!some[i]->ops->is_done(some[i])) {
            ms_list_append(&queue->requests, &some[i]->link);
            continue;
        }
        ms_request_destroy(some[i]);
        done++;
    }
    queue->count -= done;
    ms_freed_count -= done;
    return done;
}

static void serve_all(struct queue *queue, enum ms_awaited awaited)
{
    for (size_t left = queue->count, count; left; left -= count)
        serve_some(queue, count = MS_MIN(left, AT_ONCE), awaited);
}

static void reap(struct queue *queue)
{
    while (queue->count && serve_some(queue, MS_MIN(queue->count, LEAST_TURN), MS_AWAITS_NONE))
        ;
}

void ms_freed_add(struct ms_request *request, enum ms_remainder remainder)
{
    struct queue *queue = &queues[remainder];
    bool has_entered = enter();

    ms_list_append(&queue->requests, &request->link);
    queue->count++;
    ms_freed_count++;
    if (!has_entered)
        return;
    reap(queue);
    leave();
}

void ms_freed_progress(void)
{
    struct queue *host_receives = &queues[MS_REMAINS_HOST_RECEIVE];

    if (!ms_engine_may_catch_up() || !enter())
        return;
    serve_all(&queues[MS_REMAINS_RECEIVE], MS_AWAITS_NONE);
    if (host_receives->count && ms_receive_is_any_unfinished())
        serve_all(host_receives, MS_AWAITS_NONE);
    else
        reap(host_receives);
    reap(&queues[MS_REMAINS_SENDING]);
    ms_orphans_serve_receives();
    leave();
}

static void serve_while(bool (*is_wanted)(void))
{
    struct ms_backoff backoff = {0};

    for (bool wanted = true; wanted; ms_backoff_yield(&backoff)) {
        wanted = is_wanted();
        for (struct queue *queue = queues; queue < queues + MS_REMAINDERS; queue++)
            serve_all(queue, MS_AWAITS_ANY);
    }
}

static bool has_sends(void)
{
    return queues[MS_REMAINS_SENDING].count;
}

static bool may_neighbour_send(void)
{
    return ms_freed_count && !ms_neighbours_have_sent_all();
}

static bool has_any(void)
{
    return ms_freed_count;
}

void ms_freed_close(void)
{
    enter();
    serve_while(has_sends);
    ms_neighbours_end_sends();
    serve_while(may_neighbour_send);
    for (struct queue *queue = queues; queue < queues + MS_REMAINDERS; queue++)
        MS_EACH(link, &queue->requests) {
            struct ms_request *request = MS_CONTAINER(link, struct ms_request, link);
            request->ops->abandon(request);
        }
    serve_while(has_any);
    leave();
}
