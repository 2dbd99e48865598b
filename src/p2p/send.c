/* The sender's side of protocol.h. */
#include "config.h"

#include "p2p/pipeline.h"
#include "p2p/transfer.h"

#include "comm/comm.h"
#include "engine/deferred.h"
#include "engine/engine.h"
#include "kernel_route/p2p/fifo.h"
#include "kernel_route/p2p/suspended.h"
#include "p2p/flow.h"
#include "p2p/pending.h"
#include "p2p/protocol.h"
#include "transport/obstacle.h"
#include "util/log.h"
#include "util/summary.h"

/* The message as the transfer reads it. */
static struct ms_view message_of(const struct ms_transfer *send)
{
    return send->early ? ms_view_of_block(send->early) : send->spec.buffer.view;
}

static int pack(struct ms_task *task, struct ms_copier *early)
{
    const struct ms_transfer *send = ms_transfer_of(task);
    struct ms_copy copy = {message_of(send), send->spec.buffer.view,
                           .bytes = send->spec.buffer.bytes};

    return send->early ? ms_copier_add(early, &copy) : MPI_SUCCESS;
}

static int prepare(struct ms_task *task, const struct ms_place *place)
{
    struct ms_transfer *send = ms_transfer_of(task);
    const struct ms_transfer_spec *spec = &send->spec;
    bool small = spec->buffer.bytes <= MS_EAGER_BYTES;
    bool packs = spec->buffer.bytes && (spec->snapshot || (small && spec->buffer.view.device));

    if (spec->pattern.source == MPI_PROC_NULL) {
        task->estimate.instant = task->estimate.vacuous = true;
        return MPI_SUCCESS;
    }
    if (spec->snapshot && place)
        return ms_fail(MPI_ERR_REQUEST, "a buffered send cannot be started on a stream; "
                                        "use MPI_Send_init");

    ms_transfer_refresh(send, place);

    int err = ms_buffer_prepare(&spec->buffer, place);
    send->lacks_credit = !err && small && ms_pending_prepare(send, place);
    if (send->lacks_credit)
        return MPI_SUCCESS;
    if (!err && packs)
        err = ms_pool_get_host(task->device, spec->buffer.bytes, &send->early);
    else if (!err)
        send->zero_copy =
            ms_transfer_estimate(task, true, spec->pattern.source, &spec->buffer, &spec->rkey);
    task->estimate.instant = small && !spec->synchronous && (packs || !spec->buffer.bytes);
    return err;
}

static struct ms_envelope address(const struct ms_comm *comm, const struct ms_pattern *pattern,
                                  size_t bytes, enum ms_message_kind kind)
{
    return (struct ms_envelope){.context = pattern->context,
                                .bytes = bytes,
                                .source = comm->group->rank,
                                .tag = pattern->tag,
                                .index = (int16_t)pattern->index,
                                .kind = (uint8_t)kind};
}

struct ms_envelope ms_send_envelope(const struct ms_transfer *send, enum ms_message_kind kind)
{
    struct ms_envelope envelope =
        address(send->task.comm, &send->spec.pattern, send->spec.buffer.bytes, kind);

    envelope.from = send->state.id;
    return envelope;
}

/* id is that of a transfer that wants to hear of the match, or 0. */
static inline bool try_eager(const struct ms_task *task, const struct ms_peer *peer,
                             const struct ms_pattern *pattern, struct ms_view message, size_t bytes,
                             uint64_t id)
{
    if (!ms_flow_charge(peer, bytes, task->comm->is_hidden))
        return false;

    struct ms_envelope envelope = address(task->comm, pattern, bytes, MS_EAGER);
    envelope.from = id;
    envelope.flags = MS_CHARGED;
    envelope.payload_bytes = (uint16_t)bytes;
    ms_fifo_stamp(task->comm, pattern->source, &envelope);
    ms_summary_add(task->name, peer->endpoint->inbox ? MS_BYTES_SHARED : MS_BYTES_MPI, bytes);
    ms_must(ms_peer_send(peer, &envelope, message));
    return true;
}

bool ms_send_eagerly(const struct ms_task *task, const struct ms_pattern *pattern,
                     struct ms_view message, size_t bytes)
{
    struct ms_peer peer = ms_group_peer(task->comm->group, pattern->source);

    return try_eager(task, &peer, pattern, message, bytes, 0);
}

static void send_eagerly(struct ms_transfer *send)
{
    if (send->spec.synchronous)
        ms_transfer_enroll(send);
    if (!try_eager(&send->task, &send->state.peer, &send->spec.pattern, message_of(send),
                   send->spec.buffer.bytes, send->state.id))
        ms_pending_start(send);
    else if (!send->spec.synchronous)
        ms_transfer_end(send);
}

int ms_send_stage(struct ms_transfer *send, struct ms_view message, size_t bytes)
{
    struct ms_transfer_state *state = &send->state;
    struct ms_view staged = message;

    if ((message.device && !ms_transfer_go_native(send)) || message.layout) {
        int err = ms_transfer_stage(send, message.device, bytes, &staged);
        if (err)
            return err;
        ms_transfer_begin_copy(send, staged, message, bytes);
    }
    state->to = staged;
    return MPI_SUCCESS;
}

static void send_rts(struct ms_transfer *send)
{
    struct ms_view message = message_of(send);
    bool has_rndv = message.device && ms_send_rndv_open(send);

    if (message.device && !has_rndv)
        ms_obstacle_note(send->state.peer.endpoint, message.device, send->spec.buffer.bytes);

    int err = has_rndv ? MPI_SUCCESS : ms_send_stage(send, message, send->spec.buffer.bytes);
    if (err) {
        ms_transfer_give_up(send, err);
        return;
    }
    ms_trace("%s: offering %zu bytes to rank %d %s", send->task.name, send->spec.buffer.bytes,
             send->spec.pattern.source, has_rndv ? "in device memory" : "from the host");

    uint32_t number = has_rndv ? ms_rndv_number(&send->state.send.data) : 0;
    struct ms_envelope envelope = ms_send_envelope(send, MS_RTS);

    envelope.payload_bytes = has_rndv ? sizeof number : 0;
    ms_transfer_enroll(send);
    ms_transfer_tell(send, envelope, &number);
}

static void start(struct ms_task *task)
{
    struct ms_transfer *send = ms_transfer_of(task);
    int destination = send->spec.pattern.source;

    send->state = (struct ms_transfer_state){0};
    if (destination == MPI_PROC_NULL) {
        ms_transfer_end(send);
        return;
    }
    if (!task->parent)
        ms_suspended_wake(task->comm->channel);
    ms_buffer_prepared(&send->spec.buffer);
    send->state.peer = ms_group_peer(task->comm->group, destination);
    if (ms_send_is_eager(message_of(send), send->spec.buffer.bytes))
        send_eagerly(send);
    else if (send->lacks_credit)
        ms_pending_start(send);
    else
        send_rts(send);
}

/* A send that was to offer its buffer has had no launch at its start. If it has found no
 * descriptor, its copy to the host is left to the wait, or to a worker. */
static void call_for_staging(struct ms_transfer *send)
{
    const struct ms_transfer_state *state = &send->state;

    if (send->zero_copy && !state->send.data.rndv)
        ms_deferred_copies_note(&send->task,
                                state->queued < state->length && ms_transfer_is_unattended(send));
}

/* Also called when the message has been packed on the host. */
static bool poll_send(struct ms_task *task)
{
    struct ms_transfer *send = ms_transfer_of(task);
    struct ms_transfer_state *state = &send->state;

    ms_transfer_count_copied(send);
    if (ms_send_rndv_is_offered(send)) {
        ms_send_rndv_poll(send);
        return false;
    }
    if (state->phase != MS_IN_BULK && state->phase != MS_ENDED) {
        ms_engine_unwatch(task);
        return false;
    }

    bool in_bulk = state->phase == MS_IN_BULK;
    bool moving = in_bulk && ms_pipeline_poll(send);
    if (in_bulk)
        call_for_staging(send);
    if (!in_bulk || send->bulk->finished == state->length)
        ms_transfer_end(send);
    return moving;
}

static unsigned serve(struct ms_task *task, struct ms_gate *gate)
{
    struct ms_transfer *send = ms_transfer_of(task);
    struct ms_transfer_state *state = &send->state;

    if (state->is_pending)
        return ms_pending_serve(send, gate);

    unsigned need = ms_send_rndv_is_offered(send) ? ms_send_rndv_serve(send, gate) : 0;

    need |= ms_pipeline_serve(send, gate);
    if (state->phase == MS_COPYING && state->copied == state->total)
        ms_send_rndv_end_push(send);
    else if (state->phase == MS_ENDED)
        ms_transfer_end(send);

    bool awaits_peer = state->phase != MS_COPYING && state->phase != MS_ENDED;
    return gate->goal == MS_GOAL_COMPLETE && awaits_peer && !ms_send_rndv_is_offered(send)
               ? need | MS_NEED_PEER
               : need;
}

static void send_in_bulk(struct ms_transfer *send, const struct ms_envelope *envelope)
{
    struct ms_transfer_state *state = &send->state;

    state->length = envelope->bytes;
    if (ms_send_rndv_is_offered(send))
        ms_send_rndv_stage(send, state->length);
    state->peer.endpoint->path = state->to.device ? MS_PATH_NATIVE : MS_PATH_HOST;
    ms_transfer_begin_bulk(send, state->to, send->spec.buffer.bytes, envelope->tag);
}

void ms_send_hear(struct ms_transfer *send, const struct ms_envelope *envelope)
{
    if (envelope->kind == MS_BULK) {
        send_in_bulk(send, envelope);
    } else if (envelope->kind == MS_DONE || envelope->kind == MS_CANCELLED) {
        send->task.cancelled = envelope->kind == MS_CANCELLED;
        ms_transfer_end(send);
    } else {
        ms_send_rndv_hear(send, envelope);
    }
}

static void cancel(struct ms_task *task)
{
    struct ms_transfer *send = ms_transfer_of(task);
    const struct ms_peer *peer = &send->state.peer;
    struct ms_return_address address = {peer->fabric->id, peer->fabric->rank};
    struct ms_envelope envelope = ms_send_envelope(send, MS_CANCEL);

    envelope.payload_bytes = sizeof address;
    if (send->state.phase == MS_UNMATCHED)
        ms_must(ms_peer_send(peer, &envelope, ms_view_of_host(&address)));
}

const struct ms_task_ops ms_send_ops = {
    .route = &ms_message_route,
    .prepare = prepare,
    .pack = pack,
    .start = start,
    .serve = serve,
    .poll = poll_send,
    .cancel = cancel,
    .clone = ms_transfer_clone,
    .describe = ms_transfer_describe,
    .destroy = ms_transfer_destroy,
};
