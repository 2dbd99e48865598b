/* Chooses the route of each point-to-point and collective call, and sends the call down it. */
#include "config.h"

#include "dispatch/route.h"

#include "bypass/node_comm.h"
#include "coll/collective.h"
#include "dispatch/arguments.h"
#include "dispatch/dispatch.h"
#include "nccl/collective.h"
#include "p2p/call.h"
#include "request/bypass.h"
#include "request/issue.h"
#include "request/staged.h"
#include "staged/proxy.h"
#include "util/log.h"
#include "util/thread.h"

/* comm is NULL for a communicator without a record. */
struct route {
    bool (*accepts)(const struct ms_call *call, const struct ms_comm *comm);
    int (*message)(struct ms_call *call, struct ms_comm *comm);
    int (*collective)(struct ms_call *call, struct ms_comm *comm);
};

typedef int make_message_fn(const struct ms_call *call, struct ms_comm *comm,
                            const struct ms_place *place, bool sends, struct ms_task **task);
typedef int make_collective_fn(const struct ms_call *call, struct ms_comm *comm,
                               const struct ms_place *place, struct ms_task **task);

/* NULL for a legacy call. */
static const struct ms_place *place_of(const struct ms_issue *issue)
{
    return issue->place.device ? &issue->place : NULL;
}

static int issue_message(struct ms_call *call, struct ms_comm *comm, make_message_fn *make)
{
    bool sends = ms_verb_has(call->verb, MS_SENDS);
    bool receives = ms_verb_has(call->verb, MS_RECEIVES);
    struct ms_issue issue;

    int err = ms_issue_begin(&issue, call, comm, sends ? call->from_index : call->to_index);
    const struct ms_place *place = place_of(&issue);
    /* The receive gives the status, and is posted before the peer hears of us. */
    if (!err && receives && !(err = make(call, comm, place, false, issue.tasks)))
        issue.count++;
    if (!err && sends && !(err = make(call, comm, place, true, &issue.tasks[issue.count])))
        issue.count++;
    if (!receives)
        call->status = MPI_STATUS_IGNORE;
    return ms_issue_end(&issue, call, err);
}

static int issue_collective(struct ms_call *call, struct ms_comm *comm, make_collective_fn *make)
{
    struct ms_issue issue;

    int err = ms_issue_begin(&issue, call, comm, 0);
    if (!err)
        err = make(call, comm, place_of(&issue), issue.tasks);
    issue.count = !err;
    call->status = MPI_STATUS_IGNORE;
    err = ms_issue_end(&issue, call, err);
    if (!err && call->timing == MS_PERSISTENT)
        comm->persistent_collectives++;
    return err;
}

static bool is_full(const struct ms_call *call, const struct ms_comm *comm)
{
    (void)call;
    return ms_comm_is_full(comm);
}

static int engine_message(struct ms_call *call, struct ms_comm *comm)
{
    return issue_message(call, comm, ms_p2p_make);
}

static int engine_collective(struct ms_call *call, struct ms_comm *comm)
{
    return issue_collective(call, comm, ms_collective_make);
}

static int try_nccl(struct ms_call *call, struct ms_comm *comm)
{
    struct ms_issue issue;
    bool is_taken = true;

    int err = ms_issue_begin(&issue, call, comm, 0);
    err = err ? err : ms_nccl_collective(call, comm, &issue.place, &is_taken);
    return is_taken ? err : engine_collective(call, comm);
}

static bool is_blocking_legacy_collective(const struct ms_call *call)
{
    return ms_verb_has(call->verb, MS_COLLECTIVE) && call->timing == MS_BLOCKING && !call->enqueue;
}

/* A kernel that waits on the stream would hold up the calls of other threads. */
static bool is_only_caller(void)
{
    return !ms_runtime_is_concurrent && !ms_thread_is_ours;
}

/* An error of earlier work has to be returned before the call begins. */
static bool is_usable(const struct ms_stream *stream)
{
    return stream && stream->device && !stream->has_error;
}

static bool kernels_have_op(const struct ms_call *call)
{
    return !ms_verb_has(call->verb, MS_REDUCES) || ms_reducer_has(call->op, call->send.type);
}

static bool is_on(const void *buf, const struct ms_device *device)
{
    struct ms_memory memory;

    return !ms_memory_query(buf, &memory) && memory.device == device;
}

static bool buffers_are_on(const struct ms_call *call, const struct ms_device *device)
{
    return is_on(call->recv.buf, device) &&
           (call->send.buf == MPI_IN_PLACE || is_on(call->send.buf, device));
}

static bool is_outside_capture(struct ms_stream *stream)
{
    struct ms_place place;

    return !ms_stream_place(stream, &place) && !place.capture;
}

/* A blocking collective that kernels can do goes on the stream, so that the host waits once, where
 * a deferred start would wait for the stream and then for its own launch. */
static bool may_ride_stream(const struct ms_call *call, const struct ms_comm *comm)
{
    if (!is_blocking_legacy_collective(call) || !is_full(call, comm) || !is_only_caller())
        return false;

    struct ms_stream *stream = ms_comm_stream(comm, 0);
    if (!is_usable(stream) || !ms_collective_may_attempt(comm, stream->device))
        return false;

    bool may =
        kernels_have_op(call) && buffers_are_on(call, stream->device) && is_outside_capture(stream);
    ms_error_forget(); /* the route that takes the call instead reports what is wrong */
    return may;
}

static int ride_stream(struct ms_call *call, struct ms_comm *comm)
{
    call->rides_stream = true;
    int err = engine_collective(call, comm);
    return err ? err : ms_stream_synchronize(ms_comm_stream(comm, 0));
}

static bool is_enqueued(const struct ms_call *call, const struct ms_comm *comm)
{
    (void)comm;
    return call->enqueue;
}

static int proxy_message(struct ms_call *call, struct ms_comm *comm)
{
    return issue_message(call, comm, ms_proxy_of_message);
}

static int proxy_collective(struct ms_call *call, struct ms_comm *comm)
{
    return issue_collective(call, comm, ms_proxy_of_collective);
}

static bool may_bypass(const struct ms_call *call, const struct ms_comm *comm)
{
    if (ms_verb_has(call->verb, MS_COLLECTIVE))
        return call->selection == MS_SELECTION_NODE_COMM;
    return ms_bypass_of(comm) && ms_bypass_takes(comm, call);
}

static int bypass_collective(struct ms_call *call, struct ms_comm *comm)
{
    struct ms_comm *node_comm;

    int err = ms_node_comm_open(comm, &node_comm);
    return err ? err : engine_collective(call, node_comm);
}

static const char *why_no_bypass(const struct ms_comm *comm)
{
    if (!ms_bypass_of(comm))
        return "the communicator has no bypass";
    return comm->bypass->group.has_streams ? "a rank of the communicator may enqueue"
                                           : "that is no neighbour";
}

int ms_route_staged(struct ms_call *call, struct ms_comm *comm)
{
    struct ms_staged *staged;

    int err = ms_staged_begin_message(call, comm, 0, &staged);
    if (err)
        return err;
    if (staged && staged->count && ms_verb_has(call->verb, MS_SENDS))
        ms_trace("%s: goes through the MPI to rank %d: %s", call->name, call->send.rank,
                 why_no_bypass(comm));
    return staged ? ms_issue_staged(call, comm, staged) : call->forward(call);
}

static int stage_collective(struct ms_call *call, struct ms_comm *comm)
{
    struct ms_parts parts = {0};

    if (call->selection == MS_SELECTION_NONE) /* or the selection has said why */
        ms_trace("%s: goes through the MPI: %s", call->name, why_no_bypass(comm));

    int err = ms_memory_has_devices() ? ms_parts_of_collective(call, &parts) : MPI_SUCCESS;
    if (!err)
        err = ms_stage_and_issue(call, comm, &parts,
                                 call->verb == MS_BCAST ? MS_STAGE_ONE_BUFFER : 0);
    ms_parts_destroy(&parts);
    return err;
}

/* The first that accepts wins, and the last takes all. */
static const struct route routes[] = {
    {ms_nccl_has, NULL, try_nccl},                    /* if the buffers suit it */
    {may_ride_stream, NULL, ride_stream},             /* enqueued, and then waited for */
    {is_full, engine_message, engine_collective},     /* our own protocol */
    {may_bypass, ms_issue_bypass, bypass_collective}, /* around the MPI, among neighbours */
    {is_enqueued, proxy_message, proxy_collective}, /* the MPI's call, when the stream gets there */
    {NULL, ms_route_staged, stage_collective},      /* the MPI's call, now */
};

static const struct route *choose(const struct ms_call *call, const struct ms_comm *comm)
{
    const struct route *route = routes;

    while (route->accepts && !route->accepts(call, comm))
        route++;
    return route;
}

int ms_call_p2p(struct ms_call *call)
{
    struct ms_comm *comm = ms_comm_find(call->comm);
    int err = ms_check_message(call, comm);

    return err ? err : choose(call, comm)->message(call, comm);
}

/* For a collective that the bypass has left to the MPI, which has found nothing wrong with it. */
static void note_op(const struct ms_call *call, const struct ms_local_group *group)
{
    struct ms_parts parts;

    if (!ms_verb_has(call->verb, MS_REDUCES) || !group->is_whole || group->count < 2 ||
        !(ms_memory_is_device(call->send.buf) || ms_memory_is_device(call->recv.buf)))
        return;
    if (ms_parts_of_collective(call, &parts))
        ms_error_forget();
    else if (parts.sends.count)
        ms_reducer_note_op(call->name, call->op, ms_part_bytes(parts.sends.items));
    ms_parts_destroy(&parts);
}

int ms_route_collective(struct ms_call *call, struct ms_comm *comm)
{
    int err = choose(call, comm)->collective(call, comm);

    if (!err && call->selection == MS_SELECTION_MPI)
        note_op(call, &comm->bypass->group);
    return err && ms_bypass_of(comm) ? ms_node_comm_take_back(comm->bypass, call, err) : err;
}
