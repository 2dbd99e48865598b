/* Makes the MPI's own call on staged buffers, and keeps its request if it has one. */
#include "config.h"

#include "request/staged.h"

#include "bypass/comm.h"
#include "bypass/neighbours.h"
#include "coll/reducer.h"
#include "device/nvtx.h"
#include "staged/aware.h"
#include "staged/partitioned.h"
#include "util/fallback.h"
#include "util/settings.h"
#include "util/summary.h"

static size_t staged_bytes(const struct ms_staged *staged)
{
    size_t bytes = 0;

    for (size_t i = 0; i < staged->count; i++)
        bytes += staged->pieces[i].buffer.bytes;
    return bytes;
}

static void note_missed_bypass(const struct ms_staged *staged)
{
    enum ms_verb verb = staged->call.verb;

    if (!staged->may_be_native && !staged->call.fh &&
        (ms_verb_has(verb, MS_SENDS) || ms_verb_has(verb, MS_COLLECTIVE)))
        ms_neighbours_note_staging(staged->call.comm, staged_bytes(staged));
}

/* doc/performance.md has these at about half the time on a full communicator. */
static bool gains_when_full(const struct ms_call *call)
{
    return call->timing == MS_BLOCKING &&
           (call->verb == MS_ALLGATHER || call->verb == MS_ALLTOALL ||
            (ms_verb_has(call->verb, MS_REDUCES) && ms_verb_has(call->verb, MS_COLLECTIVE) &&
             ms_reducer_has(call->op, call->send.type)));
}

static bool leads_several_nodes(const struct ms_call *call, const struct ms_comm *comm)
{
    int rank, size, is_inter;

    if (!ms_neighbours_are_known() || (ms_bypass_of(comm) && comm->bypass->group.is_whole))
        return false;
    PMPI_Comm_rank(call->comm, &rank);
    PMPI_Comm_size(call->comm, &size);
    PMPI_Comm_test_inter(call->comm, &is_inter);
    return !rank && size > 1 && !is_inter;
}

static void note_missed_direct(const struct ms_call *call, const struct ms_comm *comm, size_t bytes,
                               uint64_t began_ns)
{
    if (!ms_settings.world_direct.value && leads_several_nodes(call, comm))
        ms_fallback_note_time(MS_FALLBACK_NOT_DIRECT, bytes, ms_now_ns() - began_ns,
                              "%s and its like have taken seconds; if every rank has the library, "
                              "use mpistream-run --direct or MPISTREAM_WORLD_DIRECT=1",
                              call->name);
}

/* A persistent message that may be native gets a second request, on the program's buffer. */
static int forward(const struct ms_call *call, struct ms_staged *staged)
{
    int err = call->forward(&staged->call);

    if (!err && staged->is_native && call->timing == MS_NONBLOCKING)
        ms_aware_has_started(staged);
    if (err || !staged->may_be_native)
        return err;

    struct ms_call native = *call;
    native.request = &staged->native.handle;
    return call->forward(&native);
}

int ms_issue_staged(const struct ms_call *call, struct ms_comm *comm, struct ms_staged *staged)
{
    bool has_request = call->timing == MS_NONBLOCKING || call->timing == MS_PERSISTENT;
    struct ms_request *request = NULL;
    uint64_t range = ms_nvtx_begin(call->name);
    uint64_t began_ns = gains_when_full(call) ? ms_now_ns() : 0;

    staged->call.status = &staged->status;
    staged->call.request = staged->is_native ? &staged->native.handle : &staged->inner;
    int err = has_request && !call->request ? ms_fail(MPI_ERR_ARG, "the request argument is NULL")
                                            : ms_staged_load(staged);
    if (!err && has_request)
        err = ms_request_create(&ms_request_of_staged, call, comm, &request);
    if (!err) {
        err = forward(call, staged);
        if (call->timing == MS_BLOCKING)
            err = ms_staged_finish(staged, err, call->status);
    }
    ms_nvtx_end(range);
    ms_summary_add(call->name, MS_CALLS, !err);
    if (!err && !ms_neighbours.count)
        note_missed_bypass(staged);
    if (!err && began_ns)
        note_missed_direct(call, comm, staged_bytes(staged), began_ns);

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
    return request && request->ops == &ms_request_of_staged ? request->staged : NULL;
}

static int start_in_mpi(struct ms_staged *staged)
{
    if (staged->call.partitions)
        return ms_staged_start_partitions(staged);

    int code = PMPI_Start(staged->is_native ? &staged->native.handle : &staged->inner);
    if (!code && staged->is_native)
        ms_aware_has_started(staged);
    return code;
}

static int start(struct ms_request *const *requests, size_t count)
{
    struct ms_copier copier = {0};
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < count && !err; i++)
        if (staged_of(requests[i])) {
            ms_staged_catch_up(requests[i]->comm);
            ms_aware_decide_start(requests[i]->staged);
            err = ms_staged_restart(requests[i]->staged, &copier);
        }
    err = ms_copier_flush(&copier, err);
    for (size_t i = 0; i < count && !err; i++)
        if (staged_of(requests[i]))
            err = start_in_mpi(requests[i]->staged);
    return err;
}

/* MPICH's collective accesses to a file move only while they are tested, and take each other's
 * messages unless all ranks finish them in one order. So like its own wait for all, ours takes a
 * file's requests in turn. */
static bool awaits_turn(struct ms_request *const *requests, size_t index, enum ms_wait_mode mode)
{
    MPI_File file = requests[index]->staged->call.fh;

    while (file && mode == MS_AWAITS_ALL && index--) {
        const struct ms_staged *earlier = staged_of(requests[index]);
        if (earlier && earlier->call.fh == file && !earlier->finished)
            return true;
    }
    return false;
}

static int progress(struct ms_request *const *requests, size_t count, struct ms_round *round)
{
    struct ms_copier copier = {0};
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < count && !err; i++)
        if (staged_of(requests[i]) && !awaits_turn(requests, i, round->mode))
            err = ms_staged_poll(requests[i]->staged, &copier);
    err = ms_must_have_memory(ms_copier_flush(&copier, err));
    for (size_t i = 0; i < count; i++)
        if (staged_of(requests[i]))
            requests[i]->staged->done = requests[i]->staged->finished;
    round->activity = MS_MAX(round->activity, MS_POLLING);
    return err;
}

static bool is_done(const struct ms_request *request)
{
    return request->staged->done;
}

static int result(struct ms_request *request, MPI_Status *status, bool *is_ours)
{
    *is_ours = false;
    return ms_staged_result(request->staged, status);
}

static int cancel(struct ms_request *request)
{
    return ms_staged_cancel(request->staged);
}

static bool sends(const struct ms_staged *staged)
{
    return staged->is_native ? ms_verb_has(staged->call.verb, MS_SENDS) : staged->send.count;
}

static bool receives(const struct ms_staged *staged)
{
    return staged->is_native ? ms_verb_has(staged->call.verb, MS_RECEIVES) : staged->recv.count;
}

static enum ms_remainder let_go(struct ms_request *request)
{
    const struct ms_staged *staged = request->staged;

    if (staged->done)
        return MS_REMAINS_NOTHING;
    return sends(staged) && !receives(staged) ? MS_REMAINS_SENDING : MS_REMAINS_RECEIVE;
}

/* The MPI reads a send's shadow until the message is out. */
static void abandon(struct ms_request *request)
{
    if (!sends(request->staged))
        ms_staged_abandon(request->staged);
}

static void release(struct ms_request *request)
{
    ms_staged_release(request->staged);
}

const struct ms_request_ops ms_request_of_staged = {
    .start = start,
    .progress = progress,
    .is_done = is_done,
    .result = result,
    .cancel = cancel,
    .let_go = let_go,
    .abandon = abandon,
    .release = release,
};
