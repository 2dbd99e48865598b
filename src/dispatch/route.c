/* Chooses the route of each point-to-point and collective call, and sends the call down it. */
#include "config.h"

#include "dispatch/dispatch.h"

#include "bypass/twin.h"
#include "channel/channel.h"
#include "coll/collective.h"
#include "dispatch/deferred.h"
#include "engine/progress.h"
#include "engine/script.h"
#include "nccl/collective.h"
#include "p2p/call.h"
#include "p2p/probe.h"
#include "request/bypass.h"
#include "request/issue.h"
#include "request/staged.h"
#include "staged/proxy.h"
#include "util/thread.h"

/* comm is NULL for a plain communicator. */
struct route {
    bool (*accepts)(const struct ms_call *call, const struct ms_comm *comm);
    int (*message)(struct ms_call *call, struct ms_comm *comm);
    int (*collective)(struct ms_call *call, struct ms_comm *comm);
};

typedef int make_message_fn(const struct ms_call *call, struct ms_comm *comm,
                            const struct ms_place *place, bool sends, struct ms_task **task);
typedef int make_collective_fn(const struct ms_call *call, struct ms_comm *comm,
                               const struct ms_place *place, struct ms_task **task);

static int issue_message(struct ms_call *call, struct ms_comm *comm, make_message_fn *make)
{
    bool sends = ms_verb_has(call->verb, MS_SENDS);
    bool receives = ms_verb_has(call->verb, MS_RECEIVES);
    struct ms_issue issue;
    const struct ms_place *place = call->enqueue ? &issue.place : NULL;

    int err = ms_issue_begin(&issue, call, comm, sends ? call->from_index : call->to_index);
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
        err = make(call, comm, issue.place.device ? &issue.place : NULL, issue.tasks);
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
    return comm && comm->group;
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

static bool is_on(const void *buf, const struct ms_device *device)
{
    struct ms_memory memory;

    return !ms_memory_query(buf, &memory) && memory.device == device;
}

/* A blocking collective that kernels can do goes on the stream, so that the host waits once. There
 * it would hold up the calls of other threads. */
static bool may_ride_stream(const struct ms_call *call, const struct ms_comm *comm)
{
    struct ms_stream *stream = ms_comm_stream(comm, 0);
    struct ms_place place;

    if (!ms_verb_has(call->verb, MS_COLLECTIVE) || call->timing != MS_BLOCKING || call->enqueue ||
        !is_full(call, comm) || comm->group->node_count > 1 || !stream || !stream->device ||
        stream->has_error || ms_runtime_is_concurrent || ms_thread_is_ours)
        return false;

    bool may =
        ms_channel_is_possible(comm, stream->device) && ms_script_may_spin(stream->device) &&
        (!ms_verb_has(call->verb, MS_REDUCES) || ms_reducer_has(call->op, call->send.type)) &&
        is_on(call->recv.buf, stream->device) &&
        (call->send.buf == MPI_IN_PLACE || is_on(call->send.buf, stream->device)) &&
        !ms_stream_place(stream, &place) && !place.capture;
    ms_error_forget();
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
    (void)comm;
    if (ms_verb_has(call->verb, MS_COLLECTIVE))
        return call->selection == MS_SELECTION_TWIN;

    struct ms_circle *circle = ms_circle_find(call->comm);
    return circle && ms_bypass_takes(circle, call);
}

static int bypass_message(struct ms_call *call, struct ms_comm *comm)
{
    return ms_issue_bypass(call, ms_circle_find(call->comm), comm);
}

static int bypass_collective(struct ms_call *call, struct ms_comm *comm)
{
    struct ms_comm *twin;

    int err = ms_twin_open(ms_circle_find(call->comm), comm, &twin);
    return err ? err : engine_collective(call, twin);
}

static int stage_message(struct ms_call *call, struct ms_comm *comm)
{
    struct ms_staged *staged;

    int err = ms_staged_begin_message(call, comm, 0, &staged);
    if (err)
        return err;
    return staged ? ms_issue_staged(call, comm, staged) : call->forward(call);
}

static int stage_collective(struct ms_call *call, struct ms_comm *comm)
{
    struct ms_parts parts = {0};

    int err = ms_memory_has_devices() ? ms_parts_of_collective(call, &parts) : MPI_SUCCESS;
    if (!err)
        err = ms_stage_and_issue(call, comm, &parts,
                                 call->verb == MS_BCAST ? MS_STAGE_ONE_BUFFER : 0);
    ms_parts_destroy(&parts);
    return err;
}

/* The first that accepts wins, and the last takes all. */
static const struct route routes[] = {
    {ms_nccl_has, NULL, try_nccl},                   /* if the buffers suit it */
    {may_ride_stream, NULL, ride_stream},            /* enqueued, and then waited for */
    {is_full, engine_message, engine_collective},    /* our own protocol */
    {may_bypass, bypass_message, bypass_collective}, /* around the MPI, among neighbours */
    {is_enqueued, proxy_message, proxy_collective}, /* the MPI's call, when the stream gets there */
    {NULL, stage_message, stage_collective},        /* the MPI's call, now */
};

static const struct route *choose(const struct ms_call *call, const struct ms_comm *comm)
{
    const struct route *route = routes;

    while (route->accepts && !route->accepts(call, comm))
        route++;
    return route;
}

static int check_index(int index, int count, const char *which)
{
    if (index >= 0 && index < count)
        return MPI_SUCCESS;
    return ms_fail(MPI_ERR_ARG, "the %s stream index is %d, but that rank has %d streams", which,
                   index, count);
}

static int check_indices(const struct ms_call *call, const struct ms_comm *comm, bool sends)
{
    int peer = sends ? call->send.rank : call->recv.rank;
    int own = sends ? call->from_index : call->to_index;
    int other = sends ? call->to_index : call->from_index;

    if (!comm || !comm->group || !comm->stream_counts)
        return ms_fail(MPI_ERR_COMM, "this is not a multiplex communicator; make one with "
                                     "MPIX_Stream_comm_create_multiplex");
    int err = check_index(own, MS_MAX(comm->stream_count, 1), sends ? "source" : "destination");
    if (err || peer < 0 || peer >= comm->peers || (!sends && other == MPIX_ANY_INDEX))
        return err;
    return check_index(other, MS_MAX(comm->stream_counts[peer], 1),
                       sends ? "destination" : "source");
}

static int check_status(const struct ms_call *call)
{
    bool has_status = call->timing == MS_BLOCKING && ms_verb_has(call->verb, MS_RECEIVES);

    return has_status && !call->status && MPI_STATUS_IGNORE ? ms_refuse_null("status")
                                                            : MPI_SUCCESS;
}

int ms_call_p2p(struct ms_call *call)
{
    struct ms_comm *comm = ms_comm_find(call->comm);
    int err =
        call->indexed ? check_indices(call, comm, ms_verb_has(call->verb, MS_SENDS)) : MPI_SUCCESS;

    err = err ? err : check_status(call);
    return err ? err : choose(call, comm)->message(call, comm);
}

int ms_route_collective(struct ms_call *call, struct ms_circle *circle, struct ms_comm *comm)
{
    int err = choose(call, comm)->collective(call, comm);

    return err && circle ? ms_twin_take_back(circle, call, err) : err;
}

/* Ranks that come at nearly the same time wait less for each other than deferring would take. */
static void await_near_votes(struct ms_call *call, struct ms_circle *circle)
{
    enum {
        DEFERRAL_NS = 4000
    };
    uint64_t deadline = ms_now_ns() + DEFERRAL_NS;

    while (call->selection == MS_SELECTION_PENDING && ms_now_ns() < deadline)
        ms_twin_select(circle, call);
}

/* Leaves the selection pending, or not begun, only for a call that has to be deferred. */
static void select_way(struct ms_call *call, struct ms_circle *circle)
{
    struct ms_backoff backoff = {0};
    bool may_wait = call->timing != MS_NONBLOCKING;

    if (may_wait)
        ms_deferred_flush(circle);
    else if (circle->deferred_count)
        return;
    ms_twin_select(circle, call);
    if (call->selection == MS_SELECTION_PENDING)
        await_near_votes(call, circle);
    if (call->selection == MS_SELECTION_PENDING && ms_progress_start()) /* for the watchdog */
        ms_error_forget();
    for (; may_wait && call->selection == MS_SELECTION_PENDING; ms_twin_select(circle, call))
        ms_deferred_pause(&backoff);
}

int ms_call_coll(struct ms_call *call)
{
    struct ms_comm *comm = ms_comm_find(call->comm);
    struct ms_circle *circle = ms_circle_find(call->comm);

    if (!circle)
        return ms_route_collective(call, NULL, comm);

    call->has_synchronized = !call->enqueue && call->timing != MS_PERSISTENT;
    int err = call->has_synchronized ? ms_stream_synchronize(ms_comm_stream(comm, 0)) : MPI_SUCCESS;
    if (err)
        return err;
    select_way(call, circle);
    if (call->selection == MS_SELECTION_MPI || call->selection == MS_SELECTION_TWIN)
        return ms_route_collective(call, circle, comm);
    err = ms_deferred_add(call, circle, comm);
    return err ? ms_twin_take_back(circle, call, err) : err;
}

static int receive_matched(struct ms_call *call, struct ms_message *message)
{
    struct ms_issue issue;

    int err = ms_issue_begin(&issue, call, message->comm, 0);
    if (!err)
        err = ms_message_receive(call, message, issue.tasks);
    issue.count = !err;
    return ms_issue_end(&issue, call, err);
}

/* The probe has settled the route. */
int ms_call_mrecv(struct ms_call *call)
{
    struct ms_message *message = ms_message_find(call->message);
    struct ms_comm *comm = message ? message->comm : NULL;
    int err = check_status(call);

    if (err)
        return ms_raise(comm && !comm->freed ? comm->handle : MPI_COMM_NULL, err);
    if (message && message->unexpected) {
        call->comm = message->circle->handle;
        return ms_raise(call->comm, ms_issue_probed(call, message));
    }
    call->comm = comm && !comm->freed ? comm->handle : MPI_COMM_NULL;
    if (comm && comm->group) {
        err = receive_matched(call, message);
    } else {
        /* Forgotten first: once the MPI has the handle back, another thread's probe may get it. */
        MPI_Message handle = message ? *call->message : MPI_MESSAGE_NULL;
        ms_map_remove(&ms_messages, MS_KEY(handle));
        err = stage_message(call, comm);
    }
    err = ms_raise(call->comm, err);
    if (message && !message->arrival)
        ms_message_destroy(message);
    return err;
}

int ms_call_probe(MPI_Comm handle, int source, int tag, int *flag, MPI_Message *message,
                  MPI_Status *status)
{
    struct ms_circle *circle = ms_circle_find(handle);
    struct ms_comm *comm = ms_comm_find(handle);

    if ((circle || comm) && !status && MPI_STATUS_IGNORE)
        return ms_refuse_null("status");
    if (ms_circle_may_hear(circle, source))
        return ms_bypass_probe(circle, comm, source, tag, flag, message, status);
    return comm ? ms_probe(comm, source, tag, flag, message, status)
                : ms_probe_in_mpi(handle, source, tag, flag, message, status);
}
