/* A proxy is a task that copies in, has the MPI do the operation, and copies out.
 *
 * An enqueued collective has to match the blocking call of other ranks, which no nonblocking call
 * does. So a worker makes the blocking call, as it does a window's, which have no other form. */
#include "config.h"

#include "staged/proxy.h"

#include <limits.h>
#include <stdio.h>

#include "p2p/call.h"
#include "staged/legacy.h"
#include "util/memory.h"

enum phase {
    NOT_BEGUN,
    COPYING_IN,
    IN_MPI,
    BACK,
    COPYING_OUT
};

struct proxy {
    struct ms_task task;
    struct ms_staged *staged;
    const struct ms_proxy_window *window;
    struct ms_pattern pattern; /* of a receive */
    enum phase phase;
    unsigned pending;
    atomic_bool posted, cancels; /* the MPI has its request; and is to be asked for it back */
};

static struct proxy *proxy_of(const struct ms_task *task)
{
    return MS_CONTAINER(task, struct proxy, task);
}

static bool is_persistent(const struct proxy *proxy)
{
    return proxy->staged->call.timing == MS_PERSISTENT;
}

static bool is_message(const struct ms_staged *staged)
{
    return ms_verb_is_message(staged->call.verb);
}

static bool has_copies(const struct ms_staged *staged, bool in)
{
    for (size_t i = 0; i < staged->count; i++)
        if (in ? staged->pieces[i].in : staged->pieces[i].out)
            return true;
    return !in && staged->completed.first;
}

static int prepare(struct ms_task *task, const struct ms_place *place)
{
    struct ms_staged *staged = proxy_of(task)->staged;
    size_t sent = ms_shadow_pinned_bytes(&staged->send);
    size_t received = ms_shadow_pinned_bytes(&staged->recv);

    if (staged->call.partitions)
        return ms_fail(MPI_ERR_REQUEST, "a partitioned request cannot be started on a stream");
    if (sent && !staged->send.block)
        ms_task_reserve(task, &task->device->pinned, sent);
    if (received && !staged->recv.block)
        ms_task_reserve(task, &task->device->pinned, received);
    if (has_copies(staged, true) && proxy_of(task)->window)
        task->estimate.wait_launches = 2;
    else if (has_copies(staged, true))
        task->estimate.start_launches = 2;
    if (ms_verb_has(staged->call.verb, MS_SYNCS_WINDOW))
        received = MS_BOUNCE_BYTES; /* a guess at the results that it will copy */
    if (task->device)
        task->estimate.blocks = ms_copier_blocks(task->device, sent + received, true);
    return ms_staged_prepare(staged, place);
}

static void call_blocking(struct ms_task *task)
{
    const struct ms_proxy_window *window = proxy_of(task)->window;
    struct ms_staged *staged = proxy_of(task)->staged;

    if (!window)
        ms_staged_catch_up(task->comm);
    staged->call.status = &staged->status;
    ms_error_mute();
    staged->code =
        ms_error_unmute(window ? window->call(task, staged) : staged->call.forward(&staged->call));
}

static void call_nonblocking(struct ms_task *task)
{
    struct proxy *proxy = proxy_of(task);
    struct ms_staged *staged = proxy->staged;
    int done = 0;

    staged->call.request = &staged->inner;
    if (!proxy->posted) {
        ms_error_mute();
        staged->code = ms_error_unmute(is_persistent(proxy) ? PMPI_Start(&staged->inner)
                                                            : staged->call.forward(&staged->call));
    }
    bool cancels = atomic_exchange(&proxy->cancels, false) && !staged->code;
    /* At the end, the MPI can go on with a receive that needs no shadow. */
    if (cancels && task->is_forsaken && !staged->count)
        done = !PMPI_Request_free(&staged->inner);
    else if (cancels)
        PMPI_Cancel(&staged->inner);
    if (!staged->code && !done) {
        ms_error_mute();
        staged->code = ms_error_unmute(PMPI_Test(&staged->inner, &done, &staged->status));
    }
    proxy->posted = !done && !staged->code;
}

static void issue(struct proxy *proxy)
{
    proxy->phase = IN_MPI;
    proxy->cancels = false;
    if (proxy->staged->call.timing == MS_BLOCKING)
        ms_task_offload(&proxy->task, call_blocking);
    else
        ms_engine_call_mpi(&proxy->task, call_nonblocking);
}

/* A send is issued after its copies, so one that has none could overtake it. */
static bool waits_its_turn(const struct proxy *proxy)
{
    return proxy->task.estimate.follows && ms_verb_has(proxy->staged->call.verb, MS_SENDS);
}

static void start(struct ms_task *task)
{
    struct proxy *proxy = proxy_of(task);

    if (proxy->window && proxy->window->is_stale(task))
        return;
    proxy->phase = NOT_BEGUN;
    ms_staged_prepared(proxy->staged);

    int err = ms_staged_acquire(proxy->staged, false);
    if (!is_message(proxy->staged))
        ms_must(err); /* other ranks may be in the call */
    ms_error_keep(&task->error, err);
    if (err)
        ms_task_complete(task);
    else if (!has_copies(proxy->staged, true) && !waits_its_turn(proxy))
        issue(proxy);
}

static void complete(struct proxy *proxy)
{
    if (!is_persistent(proxy))
        ms_staged_relinquish(proxy->staged);
    ms_task_complete(&proxy->task);
}

static bool poll_mpi(struct ms_task *task)
{
    struct proxy *proxy = proxy_of(task);
    struct ms_staged *staged = proxy->staged;

    if (proxy->posted) {
        ms_engine_call_mpi(task, call_nonblocking);
        return true;
    }
    ms_error_keep(&task->error, ms_error_from_mpi(staged->code, "in the MPI's own call"));
    if (is_message(staged))
        task->bytes = ms_staged_received(staged, &task->cancelled);
    if (staged->call.verb == MS_RECV && staged->call.recv.rank == MPI_PROC_NULL) {
        task->source = MPI_PROC_NULL; /* MPICH 4.0 leaves it out of a request's status */
    } else if (staged->call.verb == MS_RECV && !task->cancelled) {
        task->source = staged->status.MPI_SOURCE;
        task->tag = staged->status.MPI_TAG;
    }
    proxy->phase = BACK;
    ms_engine_unwatch(task);
    ms_engine.worked = true;
    if (!has_copies(staged, false))
        complete(proxy);
    return false;
}

static bool awaits_copies(const struct proxy *proxy, const struct ms_gate *gate)
{
    return proxy->pending || (waits_its_turn(proxy) && !ms_copier_is_empty(&gate->copier));
}

static unsigned serve(struct ms_task *task, struct ms_gate *gate)
{
    struct proxy *proxy = proxy_of(task);

    if (proxy->phase == NOT_BEGUN) {
        proxy->phase = COPYING_IN;
        ms_must(ms_staged_copy_in(proxy->staged, &gate->copier, &proxy->pending));
    }
    if (proxy->phase == COPYING_IN && awaits_copies(proxy, gate))
        return MS_NEED_HASTE | MS_NEED_COPIES; /* later operations must not overtake this one */
    if (proxy->phase == COPYING_IN)
        issue(proxy);
    if (gate->goal == MS_GOAL_UNDERWAY)
        return 0;
    if (proxy->phase == IN_MPI)
        return MS_NEED_COPIES;

    if (proxy->phase == BACK) {
        proxy->phase = COPYING_OUT;
        ms_must(ms_staged_copy_out(proxy->staged, &gate->copier, &proxy->pending));
    }
    if (!proxy->pending)
        complete(proxy);
    return 0;
}

static void cancel(struct ms_task *task)
{
    proxy_of(task)->cancels = proxy_of(task)->phase == IN_MPI && is_message(proxy_of(task)->staged);
}

static int clone_proxy(struct ms_task *task, struct ms_task **clone)
{
    return ms_proxy_create(proxy_of(task)->staged, task->comm, NULL, clone);
}

static void describe(const struct ms_task *task, char *text, size_t room)
{
    const struct ms_call *call = &proxy_of(task)->staged->call;
    const struct ms_side *side = call->verb == MS_RECV ? &call->recv : &call->send;

    if (proxy_of(task)->window)
        snprintf(text, room, "the MPI's own call to return");
    else if (!ms_verb_has(call->verb, MS_COLLECTIVE))
        snprintf(text, room, "rank %d, with tag %d; likely it has not made the matching call",
                 side->rank, side->tag);
    else
        snprintf(text, room, "the other ranks; likely one has not made this collective call");
}

static const struct ms_pattern *expects(const struct ms_task *task)
{
    const struct proxy *proxy = proxy_of(task);

    return proxy->staged->call.verb == MS_RECV && !proxy->posted ? &proxy->pattern : NULL;
}

static void destroy(struct ms_task *task)
{
    task->comm->proxies--;
    ms_staged_release(proxy_of(task)->staged);
    free(proxy_of(task));
}

static const struct ms_task_ops proxy_ops = {
    .prepare = prepare,
    .start = start,
    .serve = serve,
    .poll = poll_mpi,
    .cancel = cancel,
    .clone = clone_proxy,
    .describe = describe,
    .expects = expects,
    .destroy = destroy,
};

int ms_proxy_create(struct ms_staged *staged, struct ms_comm *comm,
                    const struct ms_proxy_window *window, struct ms_task **task)
{
    const struct ms_call *call = &staged->call;
    struct proxy *proxy = ms_calloc(1, sizeof *proxy);

    if (!proxy)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for an enqueued operation");
    ms_task_init(&proxy->task, &proxy_ops, comm, call->name);
    proxy->task.device = staged->send.device ? staged->send.device : staged->recv.device;
    proxy->task.lingers = call->verb != MS_RECV;
    proxy->staged = staged;
    proxy->window = window;
    proxy->pattern =
        (struct ms_pattern){comm->context, call->recv.rank, call->recv.tag, MPIX_ANY_INDEX};
    staged->refs++;
    comm->proxies++;
    *task = &proxy->task;
    return MPI_SUCCESS;
}

static int make(const struct ms_call *call, struct ms_comm *comm, const struct ms_place *place,
                const struct ms_parts *parts, unsigned flags, struct ms_task **task)
{
    struct ms_staged *staged = NULL;

    int err = ms_staged_create(call, parts, flags, place, &staged);
    err = err ? err : ms_staged_detach(staged, parts);
    err = err ? err : ms_proxy_create(staged, comm, NULL, task);
    ms_staged_release(staged);
    return err;
}

#ifdef MS_HAVE_LARGE_COUNT
#define LARGE(function, buf, count, ...) function##_c(buf, count, __VA_ARGS__)
#else
#define LARGE(function, buf, count, ...)                                                           \
    ((count) > INT_MAX ? MPI_ERR_COUNT : function(buf, (int)(count), __VA_ARGS__))
#endif

/* MPICH before 4.1 raises a request's error on MPI_COMM_WORLD, so a receive that may block does. */
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40100000
static const bool requests_fail_on_world = true;
#else
static const bool requests_fail_on_world = false;
#endif

static int forward_message(const struct ms_call *call)
{
    const struct ms_side *s = call->verb == MS_RECV ? &call->recv : &call->send;

    if (call->timing == MS_BLOCKING)
        return LARGE(PMPI_Recv, s->buf, s->count, s->type, s->rank, s->tag, call->comm,
                     call->status);
    if (call->verb == MS_RECV)
        return LARGE(PMPI_Irecv, s->buf, s->count, s->type, s->rank, s->tag, call->comm,
                     call->request);
    if (call->verb == MS_SSEND)
        return LARGE(PMPI_Issend, s->buf, s->count, s->type, s->rank, s->tag, call->comm,
                     call->request);
    return LARGE(PMPI_Isend, s->buf, s->count, s->type, s->rank, s->tag, call->comm, call->request);
}

int ms_proxy_of_message(const struct ms_call *call, struct ms_comm *comm,
                        const struct ms_place *place, bool sends, struct ms_task **task)
{
    const struct ms_side *side = sends ? &call->send : &call->recv;
    struct ms_part part = ms_part_of(side);
    bool moves = side->rank != MPI_PROC_NULL;
    struct ms_parts parts = {.sends = {&part, sends && moves},
                             .receives = {&part, !sends && moves}};
    struct ms_call half = *call;
    bool may_block = !sends && !(place && place->is_grouped); /* workers keep no order */

    half.timing = requests_fail_on_world && may_block ? call->timing : MS_NONBLOCKING;
    half.forward = forward_message;
    if (call->verb == MS_SENDRECV)
        half.verb = sends ? MS_SEND : MS_RECV;
    int err = ms_p2p_check_address(comm, side->rank, side->tag, sends);
    return err ? err : make(&half, comm, place, &parts, MS_STAGE_MESSAGE, task);
}

int ms_proxy_of_collective(const struct ms_call *call, struct ms_comm *comm,
                           const struct ms_place *place, struct ms_task **task)
{
    struct ms_parts parts;

    if (!call->forward)
        return ms_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                       "this MPI has no large-count collectives, which "
                       "%s needs on this communicator; use the form without _c",
                       call->name);

    int err = ms_parts_of_collective(call, &parts);
    if (!err)
        err =
            make(call, comm, place, &parts, call->verb == MS_BCAST ? MS_STAGE_ONE_BUFFER : 0, task);
    ms_parts_destroy(&parts);
    return err;
}
