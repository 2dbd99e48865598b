/* Start, legacy or enqueued, and the enqueued waits. */
#include "config.h"

#include "request/complete.h"

#include "engine/enqueue.h"
#include "kernel_route/engine/attempt.h"
#include "matched/launch.h"
#include "request/in_mpi.h"
#include "request/matched.h"
#include "request/tasks.h"

/* Requests in one gate. Each wait completes by itself, so a long array can be cut anywhere. */
enum {
    AT_ONCE = MS_PARTS
};

_Static_assert((int)AT_ONCE <= (int)MS_LAUNCH_PREQUESTS,
               "the matched ones among them are one launch");

/* Where the stream last asked about is, since most arrays have only one. */
struct cached_place {
    const struct ms_stream *stream;
    struct ms_place place;
};

static int locate(struct ms_stream *stream, struct cached_place *cached)
{
    int err = stream && stream == cached->stream ? MPI_SUCCESS
                                                 : ms_stream_group_place(stream, &cached->place);

    cached->stream = stream;
    return err;
}

static int refuse_foreign(void)
{
    return ms_fail(MPI_ERR_REQUEST,
                   "the request does not come from a call on a stream communicator "
                   "that takes enqueue calls");
}

/* A group's tasks are prepared at its end, which is too late to refuse one of them. */
static int check_groupable(const struct ms_request *request)
{
    struct ms_place place;

    int err = ms_enqueue_place(request->comm, request->is_message, &place);
    if (err || !place.is_grouped)
        return err;
    if (request->buffered)
        return ms_fail(MPI_ERR_REQUEST, "a buffered send cannot be started in a group; "
                                        "use MPI_Send_init");
    if (request->group == ms_stream_group_id(request->stream))
        return ms_fail(MPI_ERR_REQUEST, "the group has a wait for this request, and its starts "
                                        "come before its waits; end the group first");
    return MPI_SUCCESS;
}

/* Whatever its route is. */
static int check_matched(const struct ms_request *request, struct cached_place *cached)
{
    int err = request->matched ? locate(request->stream, cached) : MPI_SUCCESS;

    return err || !request->matched ? err
                                    : ms_matched_check_place(request->matched, &cached->place);
}

/* checked is a communicator that is known to take enqueue calls. */
static int check_startable(const struct ms_request *request, bool enqueue,
                           const struct ms_comm **checked)
{
    struct ms_place place;

    if (!request)
        return enqueue ? refuse_foreign() : MPI_SUCCESS;
    if (!request->persistent || request->active)
        return ms_fail(MPI_ERR_REQUEST, "only an inactive persistent request can be started");
    if (ms_stream_has_groups(request->stream))
        return enqueue ? check_groupable(request) : ms_stream_check_ungrouped(request->stream);
    if (!enqueue || (request->comm && request->comm == *checked))
        return MPI_SUCCESS;
    *checked = request->comm;
    return ms_enqueue_place(request->comm, request->is_message, &place);
}

/* An attempt takes many messages, or one collective. */
static bool starts_alone(const struct ms_request *request)
{
    const struct ms_kernel_route *route = request->count ? request->tasks[0]->ops->route : NULL;

    return route && !route->shares_nodes;
}

/* The requests at the start of the array that are ours and can share a gate. */
static size_t gather(const MPI_Request *handles, int count, bool enqueue,
                     struct ms_request **requests)
{
    size_t found = 0;

    while ((int)found < count && found < AT_ONCE &&
           (requests[found] = ms_request_find(handles[found])) &&
           requests[found]->stream == requests[0]->stream &&
           !(enqueue && found && (starts_alone(requests[0]) || starts_alone(requests[found]))))
        found++;
    return found;
}

static int start_run(struct ms_request *const *requests, size_t count, bool enqueue)
{
    struct ms_place place;
    int err = enqueue ? ms_stream_group_place(requests[0]->stream, &place)
                      : ms_stream_synchronize(requests[0]->stream);

    if (err)
        return err;
    return enqueue ? ms_request_start_on(requests, count, &place)
                   : ms_request_start(requests, count);
}

int ms_start(int count, MPI_Request *handles, bool enqueue)
{
    struct ms_request *requests[AT_ONCE] = {0};
    const struct ms_comm *checked = NULL;
    struct cached_place cached = {0};
    int err = ms_request_check_array(count, handles);

    for (int i = 0; i < count && !err; i++) {
        requests[0] = ms_request_find(handles[i]);
        err = requests[0] ? MPI_SUCCESS : ms_request_check_foreign(handles[i]);
        err = err ? err : check_startable(requests[0], enqueue, &checked);
        err = err || !enqueue ? err : check_matched(requests[0], &cached);
    }
    for (int i = 0; i < count && !err;) {
        size_t found = gather(handles + i, count - i, enqueue, requests);
        err = found ? start_run(requests, found, enqueue) : ms_start_in_mpi(1, &handles[i]);
        i += (int)MS_MAX(found, 1);
    }
    return ms_raise(ms_request_comm(requests[0]), err);
}

static int check_awaitable(MPI_Request handle, const struct ms_request *request,
                           struct cached_place *cached)
{
    if (handle == MPI_REQUEST_NULL || (request && !request->active))
        return MPI_SUCCESS;
    if (!request && ms_request_check_foreign(handle))
        return MPI_ERR_REQUEST;
    if (!request || !(request->count || ms_request_on_kernels(request)))
        return refuse_foreign();

    const struct ms_task *task = request->count ? request->tasks[0] : NULL;
    if (task && !task->attempted) /* the engine has had it */
        ms_prefetch(task, offsetof(struct ms_task, server));
    int err = locate(request->stream, cached);
    err = err ? err : check_matched(request, cached);
    if (!err && task && task->grouped_at)
        err = ms_stream_group_check_task(task, request->stream);
    if (err || cached->place.capture == request->capture)
        return err;
    return ms_fail(MPI_ERR_REQUEST, "the request crosses the edge of a graph capture; start it and "
                                    "wait for it both inside the same capture, or both outside");
}

/* Enqueues one gate for the requests at the start of the array that share a stream, and one launch
 * for those whose rounds kernels run. A test may have completed one of those already. */
static int await_run(MPI_Request *handles, int count, MPI_Status *statuses,
                     struct cached_place *cached, int *taken)
{
    struct ms_entry entries[2 * AT_ONCE];
    struct ms_matched *sides[AT_ONCE];
    struct ms_stream *stream = NULL;
    size_t total = 0;
    size_t side_count = 0;
    int i = 0;

    for (; i < count && i < AT_ONCE; i++) {
        struct ms_request *request = ms_request_find(handles[i]);
        MPI_Status *status = statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : &statuses[i];

        if (!request || !request->active || request->buffered) {
            ms_status_set(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0, false);
            if (status != MPI_STATUS_IGNORE)
                status->MPI_ERROR = MPI_SUCCESS;
            continue;
        }
        if (stream && stream != request->stream)
            break;
        stream = request->stream;
        if (ms_request_on_kernels(request)) {
            ms_request_matched_status(request, status);
            if (status != MPI_STATUS_IGNORE)
                status->MPI_ERROR = MPI_SUCCESS;
            if (!request->matched->is_done)
                sides[side_count++] = request->matched;
        }
        for (size_t k = 0; k < request->count; k++)
            entries[total++] = (struct ms_entry){request->tasks[k], status, .joins = k > 0};
    }

    *taken = i;
    int err = stream ? locate(stream, cached) : MPI_SUCCESS;
    if (total && !err)
        err = ms_enqueue(stream, &cached->place, entries, total, MS_GOAL_COMPLETE);
    if (side_count && !err)
        err = ms_matched_enqueue(sides, side_count, MS_PREQUEST_WAIT, &cached->place);

    uint64_t group = total && !err && cached->place.is_grouped ? ms_stream_group_id(stream) : 0;
    while (!err && i--) {
        struct ms_request *request = ms_request_find(handles[i]);
        if (request && request->active) {
            request->group = group;
            ms_request_retire(request, &handles[i]);
        }
    }
    return err;
}

int ms_complete_on_stream(int count, MPI_Request *handles, MPI_Status *statuses)
{
    MPI_Comm comm = MPI_COMM_NULL;
    struct cached_place cached = {0};
    int err = count > 0 && !statuses && MPI_STATUSES_IGNORE
                  ? ms_refuse_null("status")
                  : ms_request_check_array(count, handles);

    for (int i = 0; i < count && !err; i++) {
        const struct ms_request *request = ms_request_find(handles[i]);
        comm = request ? ms_request_comm(request) : comm;
        err = check_awaitable(handles[i], request, &cached);
    }
    if (!err && cached.stream)
        ms_enqueue_begin();
    for (int i = 0, taken = 0; i < count && !err; i += taken)
        err = await_run(handles + i, count - i,
                        statuses == MPI_STATUSES_IGNORE ? statuses : statuses + i, &cached, &taken);
    return ms_raise(comm, err);
}
