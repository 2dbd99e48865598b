/* Keeps passages in requests. */
#include "config.h"

#include "request/bypass.h"

enum {
    AT_ONCE = 256
};

static int create(const struct ms_call *call, struct ms_comm *comm, struct ms_request **request)
{
    return call->request ? ms_request_create(call, comm, request) : ms_refuse_null("request");
}

static int hand_out(struct ms_request *request, MPI_Request *handle, int err)
{
    request->active = !err && !request->persistent;
    request->buffered = false; /* the MPI's request says when it is complete */
    if (err)
        ms_request_destroy(request);
    else
        *handle = request->handle;
    return err;
}

int ms_issue_bypass(struct ms_call *call, struct ms_circle *circle, struct ms_comm *comm)
{
    MPI_Request *handle = call->request;
    struct ms_request *request;

    if (call->timing == MS_BLOCKING)
        return ms_bypass_run(call, circle, comm);
    int err = create(call, comm, &request);
    return err ? err
               : hand_out(request, handle, ms_bypass_issue(call, circle, comm, request->passages));
}

int ms_issue_probed(struct ms_call *call, struct ms_message *message)
{
    struct ms_request *request;
    struct ms_passage *receive;

    int err = ms_stream_synchronize(ms_comm_stream(message->comm, 0));
    if (!err && call->timing != MS_BLOCKING && !(err = create(call, message->comm, &request)))
        return hand_out(request, call->request,
                        ms_bypass_receive_probed(call, message, request->passages));
    if (err || (err = ms_bypass_receive_probed(call, message, &receive)))
        return err;
    ms_passage_wait(receive);
    err = ms_passage_result(receive, call->status);
    ms_passage_free(receive);
    return err;
}

/* Gives the passages that are under way or not, of the requests from *next on. */
static size_t gather(struct ms_request *const *requests, size_t count, size_t *next, bool are_done,
                     struct ms_passage *passages[AT_ONCE])
{
    size_t found = 0;

    for (; *next < count && found + 2 <= AT_ONCE; ++*next)
        for (int k = 0; k < 2 && requests[*next] && requests[*next]->passages[k]; k++)
            if (ms_passage_is_done(requests[*next]->passages[k]) == are_done)
                passages[found++] = requests[*next]->passages[k];
    return found;
}

int ms_request_start_passages(struct ms_request *const *requests, size_t count)
{
    struct ms_passage *passages[AT_ONCE];
    int err = MPI_SUCCESS;

    for (size_t next = 0, found; !err && (found = gather(requests, count, &next, true, passages));)
        err = ms_bypass_start(passages, found);
    return err;
}

void ms_request_advance_passages(struct ms_request *const *requests, size_t count, bool may_wait)
{
    struct ms_passage *passages[AT_ONCE];

    for (size_t next = 0, found; (found = gather(requests, count, &next, false, passages));)
        ms_passage_advance(passages, found, may_wait);
}
