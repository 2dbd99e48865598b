/* Hands one-sided calls to the MPI's window, or turns them into tasks. */
#include "config.h"

#include "coll/half_op.h"
#include "dispatch/dispatch.h"

#include "request/issue.h"
#include "rma/direct.h"
#include "rma/forward.h"
#include "rma/lazy.h"
#include "util/runtime.h"
#include "util/summary.h"

static bool waits_for_stream(const struct ms_call *call, const struct ms_win *win)
{
    if (!ms_verb_has(call->verb, MS_SYNCS_WINDOW))
        return true;
    return call->verb != MS_WIN_TEST && (win->reachable || ms_win_is_busy(win));
}

static int make_task(const struct ms_call *call, struct ms_win *win, struct ms_issue *issue)
{
    const struct ms_place *place = call->enqueue ? &issue->place : NULL;
    int err;

    issue->count = 1;
    if (!win->rma)
        err = ms_forward_task(call, win, place, issue->tasks);
    else if (ms_verb_has(call->verb, MS_SYNCS_WINDOW))
        err = ms_rma_sync(call, win, issue->tasks);
    else
        err = ms_rma_operation(call, win, place, issue->tasks);
    if (!err && place) {
        issue->tasks[0]->captured = place->capture;
        issue->tasks[0]->queued = !place->capture;
        ++*(place->capture ? &win->comm.captured : &win->comm.queued);
    }
    return err;
}

/* A graph may end the epoch without a call. */
static bool may_be_lazy(const struct ms_call *call, const struct ms_win *win)
{
    return (call->verb == MS_PUT || call->verb == MS_GET) && !call->enqueue && !call->request &&
           !win->comm.captured;
}

static int issue_lazily(const struct ms_call *call, struct ms_win *win, struct ms_issue *issue)
{
    int err = make_task(call, win, issue);

    if (err || !issue->tasks[0]->device || !win->rma->peers[call->target.rank].mapped)
        return ms_issue_end(issue, call, err);
    err = ms_lazy_start(win, issue->tasks[0]);
    ms_summary_add(call->name, MS_CALLS, !err);
    ms_task_release(issue->tasks[0]);
    return err;
}

/* The operation is seen through to its local completion, so its request is a complete one. */
static int give_request(const struct ms_call *call, struct ms_win *win)
{
    const struct ms_call step = {.verb = call->verb, .status = MPI_STATUS_IGNORE};
    struct ms_issue issue = {.count = 1};
    int err = MPI_SUCCESS;

    if (ms_verb_has(call->verb, MS_FETCHES) && call->target.rank != MPI_PROC_NULL)
        err = ms_issue_end(&issue, &step, ms_rma_sync(call, win, issue.tasks));
    return err ? err : ms_rma_complete_request(call->request);
}

static int call_mpi(const struct ms_call *call, struct ms_win *win)
{
    if (call->verb == MS_WIN_TEST && !call->flag.at)
        return ms_refuse_null("flag");
    /* The post that it asks about may still be on the stream. */
    if (call->verb == MS_WIN_TEST && win->comm.queued) {
        *(int *)call->flag.at = 0;
        return MPI_SUCCESS;
    }
    /* MPICH answers before it makes progress, and our calls since the post may have made none. */
    if (call->verb == MS_WIN_TEST)
        ms_runtime_poke();
    return ms_forward_run(call, win);
}

int ms_call_rma(struct ms_call *call)
{
    struct ms_win *win = ms_win_find(call->win);
    struct ms_issue issue;

    if (call->verb == MS_FETCH_AND_OP || call->verb == MS_COMPARE_AND_SWAP)
        call->send.count = call->recv.count = call->compare.count = call->target.count = 1;
    if (!win && call->enqueue)
        return ms_fail(MPI_ERR_WIN, "the window has no stream; create it on a communicator from "
                                    "MPIX_Stream_comm_create");
    if ((!win || !win->rma) && call->op && ms_half_defeats_accumulate(call->op, call->target.type))
        return ms_fail(MPI_ERR_OP,
                       "this MPI cannot accumulate half precision; create the window on "
                       "a stream communicator, with the info mpistream_direct=true");
    if (!win)
        return ms_forward_run(call, NULL);

    call->status = MPI_STATUS_IGNORE;
    int err = ms_issue_begin(&issue, call, &win->comm,
                             call->enqueue || waits_for_stream(call, win) ? 0 : -1);
    if (err)
        return err;
    if (!call->enqueue && ms_verb_has(call->verb, MS_SYNCS_WINDOW) && call->verb != MS_WIN_TEST)
        ms_buffer_sync_memops(&win->memory);
    if (!win->rma && !call->enqueue)
        return call_mpi(call, win);

    if (may_be_lazy(call, win))
        return call->target.rank == MPI_PROC_NULL ? MPI_SUCCESS : issue_lazily(call, win, &issue);
    if (win->rma && (err = ms_lazy_finish(win)))
        return err;
    if (ms_verb_has(call->verb, MS_SYNCS_WINDOW) || call->target.rank != MPI_PROC_NULL)
        err = ms_issue_end(&issue, call, make_task(call, win, &issue));
    if (!err && call->verb == MS_WIN_TEST && ms_ints_get(call->flag, 0))
        ms_epoch_end_exposure(win->rma);
    return err || !call->request ? err : give_request(call, win);
}

int ms_call_rma_request(struct ms_call *call)
{
    return call->request ? ms_call_rma(call) : ms_fail(MPI_ERR_ARG, "the request argument is NULL");
}

int ms_win_settle(struct ms_win *win)
{
    struct ms_call fence = {.name = "MPI_Win_free", .verb = MS_FENCE, .win = win->handle};

    if (win->rma) {
        ms_rma_end_export(win->rma);
        return ms_call_rma(&fence);
    }
    return win->reachable || ms_win_is_busy(win)
               ? ms_stream_synchronize(ms_comm_stream(&win->comm, 0))
               : MPI_SUCCESS;
}
