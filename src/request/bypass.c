/* Keeps operations of the bypass in requests. */
#include "config.h"

#include "request/bypass.h"

enum {
    AT_ONCE = 256
};

static int create(const struct ms_call *call, struct ms_comm *comm, struct ms_request **request)
{
    return call->request ? ms_request_create(&ms_request_of_bypass, call, comm, request)
                         : ms_refuse_null("request");
}

/* After a failure, the send of a call with both sides may be under way. */
static int hand_out(struct ms_request *request, MPI_Request *handle, int err)
{
    request->active = !request->persistent && request->sides[0];
    request->buffered = false; /* the MPI's request says when it is complete */
    if (err)
        ms_request_free(request);
    else
        *handle = request->handle;
    return err;
}

int ms_issue_bypass(struct ms_call *call, struct ms_comm *comm)
{
    MPI_Request *handle = call->request;
    struct ms_request *request;

    if (call->timing == MS_BLOCKING)
        return ms_bypass_run(call, comm);
    int err = create(call, comm, &request);
    return err ? err : hand_out(request, handle, ms_bypass_issue(call, comm, request->sides));
}

int ms_issue_probed(struct ms_call *call, struct ms_message *message)
{
    struct ms_bypass_op *receive = NULL;
    struct ms_request *request;

    int err = ms_stream_synchronize(ms_comm_stream(message->comm, 0));
    if (!err && call->timing != MS_BLOCKING && !(err = create(call, message->comm, &request)))
        return hand_out(request, call->request,
                        ms_bypass_receive_probed(call, message, request->sides));
    if (!err && !(err = ms_bypass_receive_probed(call, message, &receive))) {
        ms_bypass_wait(receive);
        err = ms_bypass_result(receive, call->status);
    }
    ms_bypass_destroy(receive);
    return err;
}

/* Gives the operations that are done, or those that are not, of the requests from *next on. */
static size_t gather(struct ms_request *const *requests, size_t count, size_t *next, bool are_done,
                     struct ms_bypass_op *ops[AT_ONCE])
{
    size_t found = 0;

    for (; *next < count && found + 2 <= AT_ONCE; ++*next)
        for (int k = 0; k < 2 && requests[*next] && requests[*next]->sides[k]; k++)
            if (ms_bypass_is_done(requests[*next]->sides[k]) == are_done)
                ops[found++] = requests[*next]->sides[k];
    return found;
}

static int start(struct ms_request *const *requests, size_t count)
{
    struct ms_bypass_op *ops[AT_ONCE];
    int err = MPI_SUCCESS;

    for (size_t next = 0, found; !err && (found = gather(requests, count, &next, true, ops));)
        err = ms_bypass_start(ops, found);
    return err;
}

static int progress(struct ms_request *const *requests, size_t count, struct ms_round *round)
{
    struct ms_bypass_op *ops[AT_ONCE];

    for (size_t next = 0, found; (found = gather(requests, count, &next, false, ops));)
        ms_bypass_progress(ops, found, round->mode);
    round->has_tested_mpi = true;
    round->activity = MS_MAX(round->activity, MS_POLLING);
    return MPI_SUCCESS;
}

static bool is_done(const struct ms_request *request)
{
    return ms_bypass_is_done(request->sides[0]) &&
           (!request->sides[1] || ms_bypass_is_done(request->sides[1]));
}

static int result(struct ms_request *request, MPI_Status *status, bool *is_ours)
{
    int code = ms_bypass_result(request->sides[0], status);

    *is_ours = request->sides[0]->error.code;
    return code || !request->sides[1] ? code : request->sides[1]->code;
}

static int cancel(struct ms_request *request)
{
    return ms_bypass_cancel(request->sides[0]);
}

static enum ms_remainder let_go(struct ms_request *request)
{
    const struct ms_bypass_op *first = request->sides[0];

    if (is_done(request))
        return MS_REMAINS_NOTHING;
    if (first->sends)
        return MS_REMAINS_SENDING;
    return first->staged || request->sides[1] ? MS_REMAINS_RECEIVE : MS_REMAINS_HOST_RECEIVE;
}

static void abandon(struct ms_request *request)
{
    ms_bypass_abandon(request->sides[0]);
}

static void release(struct ms_request *request)
{
    ms_bypass_destroy(request->sides[0]);
    ms_bypass_destroy(request->sides[1]);
}

const struct ms_request_ops ms_request_of_bypass = {
    .start = start,
    .progress = progress,
    .is_done = is_done,
    .result = result,
    .cancel = cancel,
    .let_go = let_go,
    .abandon = abandon,
    .release = release,
};
