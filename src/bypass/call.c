/* Each side of a call becomes an operation: a rendezvous, or a call of the MPI's. */
#include "config.h"

#include "bypass/call.h"

#include "bypass/receive.h"
#include "bypass/send.h"
#include "bypass/unexpected.h"
#include "engine/engine.h"
#include "staged/legacy.h"
#include "util/memory.h"
#include "util/summary.h"

static bool is_host(const struct ms_side *side)
{
    return ms_buffer_is_host(side->buf, side->type);
}

static bool sends(const struct ms_call *call)
{
    return ms_verb_has(call->verb, MS_SENDS);
}

static bool receives(const struct ms_call *call)
{
    return ms_verb_has(call->verb, MS_RECEIVES);
}

/* The MPI refuses any other, and before it sends anything. */
static bool is_valid_receive(const struct ms_side *side)
{
    return side->count >= 0 &&
           (side->tag == MPI_ANY_TAG || (side->tag >= 0 && side->tag <= ms_tag_ub));
}

bool ms_bypass_takes(const struct ms_comm *comm, const struct ms_call *call)
{
    if (call->enqueue || (receives(call) && !is_valid_receive(&call->recv)))
        return false;
    return (receives(call) && ms_bypass_may_hear(comm, call->recv.rank)) ||
           (sends(call) && ms_bypass_peer(comm, call->send.rank) && !is_host(&call->send));
}

static int forward_isend(const struct ms_call *call)
{
    return MS_WITH_COUNT(PMPI_Isend, call->send.buf, call->send.count, call->send.type,
                         call->send.rank, call->send.tag, call->comm, call->request);
}

static int forward_irecv(const struct ms_call *call)
{
    return MS_WITH_COUNT(PMPI_Irecv, call->recv.buf, call->recv.count, call->recv.type,
                         call->recv.rank, call->recv.tag, call->comm, call->request);
}

static int forward_recv(const struct ms_call *call)
{
    return MS_WITH_COUNT(PMPI_Recv, call->recv.buf, call->recv.count, call->recv.type,
                         call->recv.rank, call->recv.tag, call->comm, call->status);
}

/* Gives the call that the MPI is to get: this one, or that of the shadow. */
static int stage(struct ms_call **call, struct ms_bypass_op *op, unsigned flags)
{
    int err = ms_staged_begin_message(*call, NULL, flags | MS_STAGE_SIDE, &op->staged);
    if (err || !op->staged)
        return err;
    ms_engine_look_around();
    *call = &op->staged->call;
    return ms_staged_load(op->staged);
}

static int try_rndv(struct ms_bypass_op *send, const struct ms_call *call)
{
    const struct ms_side *side = &call->send;
    struct ms_copier copier = {0};

    if (call->verb == MS_BSEND || !ms_bypass_peer(send->comm, send->rank)) {
        ms_send_trace_fallback(send, call->verb == MS_BSEND ? "the MPI buffers it"
                                                            : "that is no neighbour");
        return MPI_SUCCESS;
    }

    int err = ms_buffer_open(side->buf, side->count, side->type, NULL, &send->buffer);
    if (err || !send->buffer.view.device || call->timing == MS_PERSISTENT)
        return err;
    err = ms_copier_flush(&copier, ms_send_prepare(send, &copier));
    if (send->rts_send && err)
        ms_rts_release(send->rts_send);
    else if (send->rts_send)
        ms_send_post(send);
    return err;
}

static int send_in_mpi(struct ms_call *call, struct ms_bypass_op *send)
{
    int err = stage(&call, send, 0);

    call->request = call->timing == MS_PERSISTENT ? &send->persistent : &send->inner;
    err = err ? err : call->forward(call);
    if (!err && call->timing == MS_NONBLOCKING)
        ms_bypass_enter(send, MS_BYPASS_IN_MPI);
    return err;
}

static int issue_send(struct ms_call *call, struct ms_bypass_op *send)
{
    int err = try_rndv(send, call);

    return err || !ms_bypass_is_done(send) ? err : send_in_mpi(call, send);
}

/* Points a send at a host copy of its message, which the caller frees. */
static int take_snapshot(struct ms_side *side, void **snapshot)
{
    struct ms_buffer buffer;

    int err = ms_buffer_open(side->buf, side->count, side->type, NULL, &buffer);
    err = err ? err : ms_buffer_prepare(&buffer, NULL);
    if (!err && !(*snapshot = ms_malloc(buffer.bytes)))
        err = ms_fail(MPI_ERR_NO_MEM, "no host memory for a copy of %zu bytes", buffer.bytes);
    err = err ? err : ms_copy_now(ms_view_of_host(*snapshot), buffer.view, buffer.bytes);
    side->buf = *snapshot;
    side->count = (MPI_Count)buffer.bytes;
    side->type = MPI_BYTE;
    ms_buffer_close(&buffer);
    return err;
}

/* Starts the send of a call that has both sides. A shadow serves as the snapshot of device memory.
 */
static int issue_send_side(const struct ms_call *both, struct ms_bypass_op *send)
{
    struct ms_call call = *both;
    struct ms_call *staged = &call;

    call.verb = MS_SEND;
    call.timing = MS_NONBLOCKING;
    call.forward = forward_isend;
    if (both->verb != MS_REPLACE || call.send.rank == MPI_PROC_NULL)
        return is_host(&call.send) ? send_in_mpi(&call, send) : issue_send(&call, send);

    int err = stage(&staged, send, MS_STAGE_UNAWARE);
    if (send->staged)
        ms_send_trace_fallback(send, "the call also receives into its buffer");
    if (!err && !send->staged)
        err = take_snapshot(&staged->send, &send->snapshot);
    staged->request = &send->inner;
    err = err ? err : forward_isend(staged);
    if (!err)
        ms_bypass_enter(send, MS_BYPASS_IN_MPI);
    return err;
}

/* Leaves of a call with both sides only the receive. */
static void keep_receive_side(struct ms_call *call)
{
    call->verb = MS_RECV;
    call->forward = call->timing == MS_BLOCKING ? forward_recv : forward_irecv;
}

/* A CUDA-aware MPI would put a placeholder into device memory, whence it is slow to read. */
static bool expects_placeholder(const struct ms_bypass_op *receive)
{
    const struct ms_neighbour *sender = ms_bypass_peer(receive->comm, receive->rank);

    if (ms_settings.native.value == MS_ON)
        return false;
    if (receive->rank == MPI_ANY_SOURCE)
        return receive->comm->bypass->group.is_whole;
    return sender && !sender->endpoint->unmappable && !sender->endpoint->obstacle;
}

/* Gives the call that the MPI is to get. */
static int prepare_receive(struct ms_call **call, struct ms_bypass_op *receive)
{
    int err = stage(call, receive, expects_placeholder(receive) ? MS_STAGE_UNAWARE : 0);

    return err ? err : ms_receive_aim(receive, &(*call)->recv);
}

/* With the lock. False if the unexpected queue has no message for it. */
static bool receive_unexpected(struct ms_bypass_op *receive)
{
    struct ms_unexpected *unexpected =
        ms_unexpected_take(receive->comm, receive->rank, receive->tag);

    if (unexpected)
        ms_unexpected_receive(unexpected, receive);
    return unexpected;
}

static void run_receive(struct ms_call *call, struct ms_bypass_op *receive)
{
    struct ms_blocking_receive blocking;

    ms_bypass_lock();
    if (!receive_unexpected(receive)) {
        ms_blocking_receive_begin(&blocking, receive->comm, receive->rank, receive->tag);
        ms_bypass_unlock();
        call->status = &receive->status;
        receive->status.MPI_SOURCE = MPI_PROC_NULL;
        receive->code = call->forward(call);
        ms_bypass_lock();
        ms_blocking_receive_end(&blocking, receive->comm);
        ms_receive_arrive(receive);
    }
    ms_bypass_unlock();
    ms_bypass_wait(receive);
}

static int issue_receive(struct ms_call *call, struct ms_bypass_op *receive)
{
    int code = MPI_SUCCESS;

    if (call->timing == MS_PERSISTENT) {
        call->request = &receive->persistent;
        return call->forward(call);
    }
    call->request = &receive->inner;
    ms_bypass_lock();
    if (!receive_unexpected(receive) && !(code = call->forward(call)))
        ms_receive_post(receive);
    ms_bypass_unlock();
    return code;
}

static bool has_device_data(const struct ms_call *call)
{
    return (sends(call) && !is_host(&call->send)) || (receives(call) && !is_host(&call->recv));
}

static void count_call(const struct ms_call *call, const struct ms_comm *comm, int err)
{
    if (ms_settings.summary.value && !err && (comm->has_streams || has_device_data(call)))
        ms_summary_add(call->name, MS_CALLS, 1);
}

static int run_send(struct ms_call *call, struct ms_comm *comm)
{
    struct ms_bypass_op send;

    ms_bypass_init(&send, comm, call, true);
    int err = issue_send(call, &send);
    count_call(call, comm, err);
    ms_bypass_wait(&send);
    ms_bypass_clear(&send);
    return err;
}

/* The receive is prepared first, so that one which is refused leaves nothing sent. */
static int run_with_receive(struct ms_call *call, struct ms_comm *comm)
{
    struct ms_call receive_side = *call;
    struct ms_call *in_mpi = &receive_side;
    struct ms_bypass_op receive;
    struct ms_bypass_op storage;
    struct ms_bypass_op *send = sends(call) ? &storage : NULL;

    ms_bypass_init(&receive, comm, call, false);
    if (send) {
        ms_bypass_init(send, comm, call, true);
        keep_receive_side(&receive_side);
    }

    int err = prepare_receive(&in_mpi, &receive);
    if (!err && send)
        err = issue_send_side(call, send);
    count_call(call, comm, err);
    if (!err)
        run_receive(in_mpi, &receive);
    if (send) {
        ms_bypass_wait(send);
        err = err ? err : send->code;
        ms_bypass_clear(send);
    }
    err = err ? err : ms_bypass_result(&receive, call->status);
    ms_bypass_clear(&receive);
    return err;
}

int ms_bypass_run(struct ms_call *call, struct ms_comm *comm)
{
    int err = ms_stream_synchronize(ms_comm_stream(comm, 0));

    return err ? err : (receives(call) ? run_with_receive : run_send)(call, comm);
}

static int issue_with_receive(const struct ms_call *call, struct ms_comm *comm,
                              struct ms_bypass_op *ops[2])
{
    struct ms_call receive_side = *call;
    struct ms_call *in_mpi = &receive_side;

    if (sends(call))
        keep_receive_side(&receive_side);

    int err = ms_bypass_create(comm, call, false, &ops[0]);
    err = err ? err : prepare_receive(&in_mpi, ops[0]);
    if (!err && sends(call) && !(err = ms_bypass_create(comm, call, true, &ops[1])))
        err = issue_send_side(call, ops[1]);
    return err ? err : issue_receive(in_mpi, ops[0]);
}

int ms_bypass_issue(struct ms_call *call, struct ms_comm *comm, struct ms_bypass_op *ops[2])
{
    int err = call->timing != MS_PERSISTENT ? ms_stream_synchronize(ms_comm_stream(comm, 0))
                                            : MPI_SUCCESS;

    if (!err && receives(call))
        err = issue_with_receive(call, comm, ops);
    else if (!err && !(err = ms_bypass_create(comm, call, true, ops)))
        err = issue_send(call, *ops);
    count_call(call, comm, err);
    return err;
}

static int prepare_start(struct ms_bypass_op *op, struct ms_copier *copier)
{
    if (op->sends && op->buffer.view.device)
        ms_buffer_refresh(&op->buffer, false);

    /* A placeholder needs the communicator, which the program may have freed. */
    int err = op->sends && !op->comm->freed ? ms_send_prepare(op, copier) : MPI_SUCCESS;

    if (op->error.code)
        ms_error_clear(&op->error);
    return err || op->rts_send || !op->staged ? err : ms_staged_restart(op->staged, copier);
}

static int start(struct ms_bypass_op *op)
{
    if (op->rts_send) {
        ms_send_post(op);
        return MPI_SUCCESS;
    }
    if (!op->sends && receive_unexpected(op))
        return MPI_SUCCESS;

    int code = PMPI_Start(&op->persistent);
    op->inner = op->persistent;
    if (!code && op->sends)
        ms_bypass_enter(op, MS_BYPASS_IN_MPI);
    else if (!code)
        ms_receive_post(op);
    return code;
}

int ms_bypass_start(struct ms_bypass_op *const *ops, size_t count)
{
    struct ms_copier copier = {0};
    int err = MPI_SUCCESS;

    ms_engine_look_around();
    for (size_t i = 0; i < count && !err; i++)
        err = prepare_start(ops[i], &copier);
    err = ms_copier_flush(&copier, err);

    ms_bypass_lock();
    for (size_t i = 0; i < count; i++) {
        if (!err) {
            err = start(ops[i]);
        } else if (ops[i]->rts_send) {
            ms_rts_release(ops[i]->rts_send);
            ops[i]->rts_send = NULL;
        }
    }
    ms_bypass_unlock();
    return err;
}
