/* Issues the tasks of a call. */
#include "config.h"

#include "request/issue.h"

#include "engine/enqueue.h"
#include "engine/legacy.h"
#include "request/tasks.h"
#include "util/summary.h"

int ms_issue_begin(struct ms_issue *issue, const struct ms_call *call, struct ms_comm *comm,
                   int index)
{
    *issue = (struct ms_issue){.comm = comm, .stream = ms_comm_stream(comm, index)};
    if (call->timing != MS_BLOCKING && !call->request)
        return ms_refuse_null("request");
    if (call->enqueue)
        return ms_enqueue_place(comm, ms_verb_is_message(call->verb), &issue->place);
    if (call->rides_stream)
        return ms_stream_place(issue->stream, &issue->place);
    if (call->timing == MS_PERSISTENT || call->has_synchronized)
        return MPI_SUCCESS;
    return ms_stream_synchronize(issue->stream);
}

int ms_issue_result(struct ms_task *const *tasks, size_t count, MPI_Status *status)
{
    ms_task_status(tasks[0], status);
    for (size_t i = 0; i < count; i++)
        if (tasks[i]->error.code)
            return ms_fail(tasks[i]->error.code, "%s: %s", tasks[i]->name,
                           tasks[i]->error.text ? tasks[i]->error.text : "the operation failed");
    return MPI_SUCCESS;
}

static int run(struct ms_issue *issue, MPI_Status *status)
{
    for (size_t i = 0; i < issue->count; i++)
        issue->tasks[i]->blocks = true;

    int err = ms_legacy_start(issue->tasks, issue->count, false);
    if (!err)
        err = ms_legacy_wait(issue->tasks, issue->count);
    return err ? err : ms_issue_result(issue->tasks, issue->count, status);
}

static int enqueue(struct ms_issue *issue, MPI_Status *status)
{
    struct ms_entry entries[] = {
        {issue->tasks[0], status, .starts = true},
        {issue->tasks[1], MPI_STATUS_IGNORE, .starts = true, .joins = true}};

    return ms_enqueue(issue->stream, &issue->place, entries, issue->count, MS_GOAL_COMPLETE);
}

static int make_request(struct ms_issue *issue, const struct ms_call *call)
{
    struct ms_request *request;

    int err = ms_request_create(&ms_request_of_tasks, call, issue->comm, &request);
    if (err)
        return err;
    request->stream = issue->stream;
    for (; request->count < issue->count; request->count++) {
        request->tasks[request->count] = issue->tasks[request->count];
        issue->tasks[request->count] = NULL;
    }

    if (call->timing != MS_PERSISTENT)
        err = call->enqueue ? ms_request_start_on(&request, 1, &issue->place)
                            : ms_request_start(&request, 1);
    if (err || !call->request)
        ms_request_free(request);
    else
        *call->request = request->handle;
    return err;
}

/* A buffered send outlives its call, as an operation whose request has been freed does. */
static int send_buffered(struct ms_issue *issue, const struct ms_call *call)
{
    struct ms_call without_handle = *call;

    without_handle.request = NULL;
    return make_request(issue, &without_handle);
}

int ms_issue_end(struct ms_issue *issue, const struct ms_call *call, int err)
{
    if (!err && call->timing != MS_BLOCKING)
        err = make_request(issue, call);
    else if (!err && call->verb == MS_BSEND)
        err = send_buffered(issue, call);
    else if (!err)
        err = (call->enqueue || call->rides_stream ? enqueue : run)(issue, call->status);
    ms_summary_add(call->name, MS_CALLS, !err);

    for (size_t i = 0; i < issue->count; i++)
        if (issue->tasks[i])
            ms_task_release(issue->tasks[i]);
    return err;
}
