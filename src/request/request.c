/* Makes, starts and ends our requests.
 *
 * A handle is a generalized request that is never completed, and is used again and again. Should
 * one reach the MPI past our wrappers, its wait blocks instead of returning before the data is
 * there. */
#include "config.h"

#include "request/request.h"

#include "engine/attempt.h"
#include "engine/enqueue.h"
#include "engine/held.h"
#include "engine/legacy.h"
#include "engine/orphans.h"
#include "request/bypass.h"
#include "request/staged.h"
#include "staged/proxy.h"
#include "util/memory.h"

enum {
    AT_ONCE = 64
};

struct ms_map ms_requests;

static struct ms_lock spares_lock;
static struct ms_request *spares;

static int query_nothing(void *state, MPI_Status *status)
{
    (void)state;
    ms_status_set(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0, false);
    return MPI_SUCCESS;
}

static int free_nothing(void *state)
{
    (void)state;
    return MPI_SUCCESS;
}

static int cancel_nothing(void *state, int complete)
{
    (void)state, (void)complete;
    return MPI_SUCCESS;
}

static void discard(struct ms_request *request)
{
    PMPI_Grequest_complete(request->handle);
    PMPI_Request_free(&request->handle);
    free(request);
}

static int get_spare(struct ms_request **out)
{
    ms_lock(&spares_lock);
    struct ms_request *request = spares;
    if (request)
        spares = request->next_spare;
    ms_unlock(&spares_lock);
    if ((*out = request))
        return MPI_SUCCESS;

    if (!(request = ms_malloc(sizeof *request)))
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a request");
    int err =
        PMPI_Grequest_start(query_nothing, free_nothing, cancel_nothing, NULL, &request->handle);
    if (err)
        free(request);
    else if ((err = ms_map_put(&ms_requests, MS_KEY(request->handle), request)))
        discard(request);
    else
        *out = request;
    return err;
}

static void put_spare(struct ms_request *request)
{
    request->is_spare = true;
    ms_lock(&spares_lock);
    request->next_spare = spares;
    spares = request;
    ms_unlock(&spares_lock);
}

int ms_request_create(const struct ms_call *call, struct ms_comm *comm, struct ms_request **out)
{
    struct ms_request *request;

    int err = get_spare(&request);
    if (err)
        return err;
    *request = (struct ms_request){.handle = request->handle,
                                   .stream = ms_comm_stream(comm, 0),
                                   .reports_to = call->comm ? call->comm : MPI_COMM_NULL,
                                   .persistent = call->timing == MS_PERSISTENT,
                                   .buffered = call->verb == MS_BSEND};
    request->comm = ms_comm_retain(comm);
    *out = request;
    return MPI_SUCCESS;
}

/* Lets go of a task. If it is running, later calls make its copies. */
static void let_go(const struct ms_request *request, struct ms_task *task)
{
    if (request->active && !request->capture && !ms_task_is_done(task))
        ms_orphans_adopt(task);
    else
        ms_task_release(task);
}

void ms_request_destroy(struct ms_request *request)
{
    if (request->staged && request->active && !request->count)
        ms_staged_adopt(request->staged);
    else if (request->staged)
        ms_staged_release(request->staged);
    ms_passage_free(request->passages[0]);
    ms_passage_free(request->passages[1]);
    request->active = request->active && !request->buffered; /* that was let go at its start */
    for (size_t i = 0; i < request->count; i++)
        let_go(request, request->tasks[i]);
    for (size_t i = 0; i < MS_EARLIER_ROUNDS && request->persistent; i++)
        if (request->earlier[i])
            ms_task_release(request->earlier[i]);
    ms_comm_release(request->comm);
    put_spare(request);
}

static void deactivate(struct ms_request *request)
{
    request->active = false;
    if (request->persistent && request->staged && request->count) {
        ms_task_release(request->tasks[0]);
        request->count = 0;
    }
}

void ms_request_retire(struct ms_request *request, MPI_Request *handle)
{
    deactivate(request);
    if (request->persistent)
        return;
    ms_request_destroy(request);
    *handle = MPI_REQUEST_NULL;
}

/* A gate or a graph may still hold the last round's task. An earlier round's is then used again, if
 * that is free by now. */
static int renew(struct ms_request *request)
{
    for (size_t i = 0; i < request->count; i++) {
        struct ms_task *task = request->tasks[i];
        struct ms_task **earlier = &request->earlier[request->rounds++ % MS_EARLIER_ROUNDS];
        if (task->refs == 1)
            continue;

        if (*earlier && (*earlier)->refs == 1) {
            request->tasks[i] = *earlier;
        } else {
            int err = task->ops->clone(task, &request->tasks[i]);
            if (err)
                return err;
            if (*earlier)
                ms_task_release(*earlier);
        }
        *earlier = request->staged ? NULL : task; /* a proxy counts as enqueued while it lives */
        if (request->staged)
            ms_task_release(task);
    }
    return MPI_SUCCESS;
}

static int start_tasks(struct ms_request *const *requests, size_t count)
{
    struct ms_task *tasks[2 * AT_ONCE];
    size_t total = 0;

    for (size_t i = 0; i < count; i++) {
        int err = renew(requests[i]);
        if (err)
            return err;
        for (size_t k = 0; k < requests[i]->count; k++)
            tasks[total++] = requests[i]->tasks[k];
    }
    return total ? ms_legacy_start(tasks, total, true) : MPI_SUCCESS;
}

static void mark_started(struct ms_request *const *requests, size_t count, uint64_t capture)
{
    for (size_t i = 0; i < count; i++) {
        struct ms_request *request = requests[i];
        request->active = true;
        request->capture = capture;
        /* A buffered send is complete to the program, and goes on by itself. */
        if (request->buffered && request->count) {
            request->tasks[0]->refs++;
            let_go(request, request->tasks[0]);
        }
    }
}

int ms_request_start(struct ms_request *const *requests, size_t count)
{
    for (size_t first = 0; first < count; first += AT_ONCE) {
        size_t some = MS_MIN(count - first, AT_ONCE);
        int err = start_tasks(requests + first, some);
        if (!err)
            err = ms_request_start_staged(requests + first, some);
        if (!err)
            err = ms_request_start_passages(requests + first, some);
        if (err)
            return err;
        mark_started(requests + first, some, 0);
    }
    return MPI_SUCCESS;
}

int ms_request_start_on(struct ms_request *const *requests, size_t count,
                        const struct ms_place *place)
{
    struct ms_entry entries[2 * AT_ONCE];
    int err = MPI_SUCCESS;

    for (size_t first = 0; first < count && !err; first += AT_ONCE) {
        size_t some = MS_MIN(count - first, AT_ONCE);
        size_t total = 0;

        for (size_t i = first; i < first + some && !err; i++) {
            struct ms_request *request = requests[i];
            if (request->staged && !request->count)
                request->count =
                    !(err = ms_proxy_create(request->staged, request->comm, NULL, request->tasks));
            err = err ? err : renew(request);
            for (size_t k = 0; k < request->count; k++)
                entries[total++] =
                    (struct ms_entry){request->tasks[k], MPI_STATUS_IGNORE, .starts = true};
        }
        if (!err)
            err = ms_enqueue(requests[0]->stream, place, entries, total, MS_GOAL_UNDERWAY);
        if (!err)
            mark_started(requests + first, some, place->capture);
        for (size_t i = first; i < first + some && err; i++)
            if (requests[i]->staged)
                deactivate(requests[i]);
    }
    return err;
}

int ms_request_cancel(struct ms_request *request)
{
    if (!request->active)
        return MPI_SUCCESS;
    if (request->passages[0])
        return ms_passage_cancel(request->passages[0]);
    if (!request->count)
        return ms_staged_cancel(request->staged);
    if (request->capture)
        return ms_fail(MPI_ERR_REQUEST, "a request that a graph has captured cannot be cancelled");

    struct ms_task *task = request->tasks[0];
    if (!task->ops->cancel)
        return ms_fail(MPI_ERR_REQUEST, "a collective cannot be cancelled");
    if (!request->buffered && request->count == 1)
        ms_legacy_cancel(task);
    return MPI_SUCCESS;
}

MPI_Comm ms_request_comm(const struct ms_request *request)
{
    if (request && request->passages[0])
        return request->passages[0]->circle->handle;
    return !request || (request->comm && request->comm->freed) ? MPI_COMM_NULL
                                                               : request->reports_to;
}

static void destroy_left_over(void *arg)
{
    struct ms_request *request = arg;

    if (!request->is_spare)
        ms_request_destroy(request);
}

void ms_request_close_all(void)
{
    ms_map_clear(&ms_requests, destroy_left_over);
    while (spares) {
        struct ms_request *request = spares;
        spares = request->next_spare;
        discard(request);
    }
}
