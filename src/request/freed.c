/* Only receives have to be served in full each time. The others just have to be reaped, and a few
 * of them take a turn, so that a call costs no more for there being many. */
#include "config.h"

#include "request/freed.h"

#include "bypass/receive.h"
#include "engine/deferred.h"
#include "engine/engine.h"
#include "transport/endpoint.h"
#include "transport/fabric.h"

enum {
    AT_ONCE = 64,
    LEAST_TURN = 2
};

atomic_size_t ms_freed_count;

static atomic_bool is_locked;
static _Thread_local bool is_serving; /* an error handler may call back in */
static struct queue {
    struct ms_list requests;
    size_t count;
} queues[MS_REMAINDERS];

static bool try_to_enter(void)
{
    return !is_serving && (is_serving = !atomic_exchange(&is_locked, true));
}

/* False if this thread has entered already. */
static bool enter(void)
{
    struct ms_backoff backoff = {0};

    if (is_serving)
        return false;
    while (!try_to_enter())
        ms_backoff_pause(&backoff);
    return true;
}

static void leave(void)
{
    is_serving = false;
    is_locked = false;
}

/* Gives the first few requests a turn, and the number of those that are done. Nobody is left to
 * hear of a failure. */
static size_t serve_some(struct queue *queue, size_t count, enum ms_wait_mode mode)
{
    struct ms_request *some[AT_ONCE] = {NULL};
    struct ms_task *tasks[2 * AT_ONCE];
    struct ms_round round = {mode, .tasks = tasks};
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

static void serve_all(struct queue *queue, enum ms_wait_mode mode)
{
    for (size_t left = queue->count, count; left; left -= count)
        serve_some(queue, count = MS_MIN(left, AT_ONCE), mode);
}

static void reap(struct queue *queue)
{
    while (queue->count && serve_some(queue, MS_MIN(queue->count, LEAST_TURN), MS_AWAITS_NONE))
        ;
}

/* Tasks have copies to make, and many share a launch. */
static void take_turns(struct queue *queue)
{
    while (queue->count && serve_some(queue, MS_MIN(queue->count, AT_ONCE), MS_AWAITS_ANY))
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
    if (remainder < MS_REMAINS_SENDING_TASK)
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
    serve_all(&queues[MS_REMAINS_TASK], MS_AWAITS_NONE);
    take_turns(&queues[MS_REMAINS_SENDING_TASK]);
    leave();
}

void ms_freed_serve_tasks(void)
{
    if (!ms_freed_count || !ms_engine_may_catch_up() || !try_to_enter())
        return;
    take_turns(&queues[MS_REMAINS_TASK]);
    take_turns(&queues[MS_REMAINS_SENDING_TASK]);
    leave();
}

/* ---- The end ---- */

/* The queues that end together, of which the first has the sends, and how their peers agree that
 * no more will come. */
struct protocol {
    struct queue *first, *last;
    void (*end_sends)(void);
    bool (*may_peer_send)(bool has_receives);
};

static void serve_all_queues(void)
{
    for (struct queue *queue = queues; queue < queues + MS_REMAINDERS; queue++)
        serve_all(queue, MS_AWAITS_ANY);
}

static void serve_and_pause(struct ms_backoff *backoff)
{
    serve_all_queues();
    ms_engine_pause(ms_engine_try_pass(), backoff);
}

static bool has_any(const struct protocol *protocol)
{
    for (const struct queue *queue = protocol->first; queue <= protocol->last; queue++)
        if (queue->count)
            return true;
    return false;
}

static void close_queues(const struct protocol *protocol)
{
    struct ms_backoff backoff = {0};

    enter();
    while (protocol->first->count)
        serve_and_pause(&backoff);
    protocol->end_sends();
    while (protocol->may_peer_send(has_any(protocol)))
        serve_and_pause(&backoff);
    serve_and_pause(&backoff);

    for (struct queue *queue = protocol->first; queue <= protocol->last; queue++)
        MS_EACH(link, &queue->requests) {
            struct ms_request *request = MS_CONTAINER(link, struct ms_request, link);
            request->ops->abandon(request);
        }
    while (has_any(protocol))
        serve_and_pause(&backoff);
    leave();
}

static bool may_neighbour_send(bool has_receives)
{
    return has_receives && !ms_neighbours_have_sent_all();
}

void ms_freed_close_in_mpi(void)
{
    close_queues(&(struct protocol){&queues[MS_REMAINS_SENDING], &queues[MS_REMAINS_RECEIVE],
                                    ms_neighbours_end_sends, may_neighbour_send});
}

static void end_engine_sends(void)
{
    ms_engine_drain(serve_all_queues);
    if (ms_self)
        ms_self->inbox->has_sent_all = true;
}

/* All ranks take leave of those on other nodes, whatever they still expect. */
static bool may_endpoint_send(bool has_receives)
{
    ms_lock(&ms_mpi_lock);
    bool may = !ms_fabric_leave_all();
    ms_unlock(&ms_mpi_lock);

    for (struct ms_endpoint *peer = ms_endpoints; peer && has_receives && !may; peer = peer->next)
        may = !peer->inbox->has_sent_all && !peer->inbox->closed;
    return may;
}

void ms_freed_close_tasks(void)
{
    ms_deferred_starts_flush(false);
    close_queues(&(struct protocol){&queues[MS_REMAINS_SENDING_TASK], &queues[MS_REMAINS_TASK],
                                    end_engine_sends, may_endpoint_send});
}
