/* The legacy calls on requests whose rounds kernels run. */
#include "config.h"

#include "request/matched.h"

#include "matched/launch.h"
#include "request/tasks.h"

static int for_each_batch(struct ms_request *const *requests, size_t count,
                          int (*call)(struct ms_matched *const *sides, size_t count))
{
    struct ms_matched *sides[MS_LAUNCH_PREQUESTS];
    int err = MPI_SUCCESS;

    for (size_t i = 0, found = 0; i < count && !err; i++) {
        if ((sides[found] = ms_request_on_kernels(requests[i])))
            found++;
        if (found < MS_LAUNCH_PREQUESTS && i + 1 < count)
            continue;
        err = call(sides, found);
        found = 0;
    }
    return err;
}

static int start(struct ms_request *const *requests, size_t count)
{
    return for_each_batch(requests, count, ms_matched_start);
}

/* A proxy need not wait for the progress thread. */
static int progress(struct ms_request *const *requests, size_t count, struct ms_round *round)
{
    const enum ms_activity activity = ms_engine_try_pass();

    round->activity = MS_MAX(round->activity, activity);
    return for_each_batch(requests, count, ms_matched_test);
}

static bool is_done(const struct ms_request *request)
{
    return request->matched->is_done;
}

void ms_request_matched_status(const struct ms_request *request, MPI_Status *status)
{
    const struct ms_matched *matched = request->matched;

    if (matched->kind != MS_MATCHED_RECEIVE)
        ms_status_set(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0, false);
    else
        ms_status_set(status, matched->peer_count ? matched->peers->rank : MPI_PROC_NULL,
                      matched->tag, matched->bytes, false);
}

static int result(struct ms_request *request, MPI_Status *status, bool *is_ours)
{
    *is_ours = true;
    ms_request_matched_status(request, status);
    return request->matched->has_failed ? ms_matched_explain(request->matched) : MPI_SUCCESS;
}

static int cancel(struct ms_request *request)
{
    (void)request;
    return ms_fail(MPI_ERR_REQUEST, "a round of a matched request cannot be cancelled");
}

static enum ms_remainder let_go(struct ms_request *request)
{
    return request->capture || request->matched->is_done ? MS_REMAINS_NOTHING : MS_REMAINS_TASK;
}

static void abandon(struct ms_request *request)
{
    request->matched->is_done = true;
}

/* It keeps what it had before the match. */
static void release(struct ms_request *request)
{
    ms_request_of_tasks.release(request);
}

const struct ms_request_ops ms_request_of_matched = {
    .start = start,
    .progress = progress,
    .is_done = is_done,
    .result = result,
    .cancel = cancel,
    .let_go = let_go,
    .abandon = abandon,
    .release = release,
};
