/* Makes the MPI's own call on staged buffers, and keeps its request if it has one. */
#include "config.h"

#include "request/staged.h"

#include "device/nvtx.h"
#include "staged/partitioned.h"
#include "util/summary.h"

int ms_issue_staged(const struct ms_call *call, struct ms_comm *comm, struct ms_staged *staged)
{
    bool has_request = call->timing == MS_NONBLOCKING || call->timing == MS_PERSISTENT;
    struct ms_request *request = NULL;
    uint64_t range = ms_nvtx_begin(call->name);

    staged->call.status = &staged->status;
    staged->call.request = &staged->inner;
    int err = has_request && !call->request ? ms_fail(MPI_ERR_ARG, "the request argument is NULL")
                                            : ms_staged_load(staged);
    if (!err && has_request)
        err = ms_request_create(call, comm, &request);
    if (!err) {
        err = call->forward(&staged->call);
        if (call->timing == MS_BLOCKING)
            err = ms_staged_finish(staged, err, call->status);
    }
    ms_nvtx_end(range);
    ms_summary_add(call->name, MS_CALLS, !err);

    if (request) {
        request->staged = staged;
        request->active = !err && !request->persistent;
        if (err)
            ms_request_destroy(request);
        else
            *call->request = request->handle;
    } else if (call->timing != MS_SPLIT) {
        ms_staged_release(staged);
    }
    return err;
}

int ms_stage_and_issue(const struct ms_call *call, struct ms_comm *comm,
                       const struct ms_parts *parts, unsigned flags)
{
    struct ms_staged *staged;

    int err = ms_staged_begin(call, comm, parts, flags, &staged);
    /* The MPI reads the array of types until the end, and Open MPI's Fortran bindings free it. */
    if (!err && staged && call->request && call->recv.types &&
        (err = ms_staged_detach(staged, parts)))
        ms_staged_release(staged);
    if (err)
        return err;
    return staged ? ms_issue_staged(call, comm, staged) : call->forward(call);
}

static struct ms_staged *staged_of(const struct ms_request *request)
{
    return request && !request->count ? request->staged : NULL;
}

int ms_request_start_staged(struct ms_request *const *requests, size_t count)
{
    struct ms_copier copier = {0};
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < count && !err; i++)
        if (staged_of(requests[i])) {
            ms_staged_catch_up(requests[i]->comm);
            err = ms_staged_restart(requests[i]->staged, &copier);
        }
    err = ms_copier_flush(&copier, err);
    for (size_t i = 0; i < count && !err; i++)
        if (staged_of(requests[i]))
            err = requests[i]->staged->call.partitions
                      ? ms_staged_start_partitions(requests[i]->staged)
                      : PMPI_Start(&requests[i]->staged->inner);
    return err;
}

int ms_request_advance_staged(struct ms_request *const *requests, size_t count)
{
    struct ms_copier copier = {0};
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < count && !err; i++)
        if (staged_of(requests[i]))
            err = ms_staged_poll(requests[i]->staged, &copier);
    err = ms_copier_flush(&copier, err);
    for (size_t i = 0; i < count; i++)
        if (staged_of(requests[i]))
            requests[i]->staged->done = requests[i]->staged->finished;
    return err;
}
