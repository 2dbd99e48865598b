/* The sender's side of protocol.h. */
#include "config.h"

#include "p2p/pipeline.h"
#include "p2p/transfer.h"

#include <string.h>

#include "comm/comm.h"
#include "engine/deferred.h"
#include "engine/engine.h"
#include "kernel_route/p2p/fifo.h"
#include "kernel_route/p2p/suspended.h"
#include "p2p/flow.h"
#include "p2p/pending.h"
#include "p2p/protocol.h"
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
    if (!err && small && ms_pending_prepare(send, place))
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

static struct ms_envelope envelope_of(const struct ms_transfer *send, enum ms_message_kind kind)
{
    struct ms_envelope envelope =
        address(send->task.comm, &send->spec.pattern, send->spec.buffer.bytes, kind);

    envelope.from = send->state.id;
    return envelope;
}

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
                     struct ms_view message, size_t bytes, uint64_t id)
{
    struct ms_peer peer = ms_group_peer(task->comm->group, pattern->source);

    return try_eager(task, &peer, pattern, message, bytes, id);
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

/* Gets the first bytes of message into contiguous host memory, unless the MPI takes them as they
 * are. */
static int stage_on_host(struct ms_transfer *send, struct ms_view message, size_t bytes)
{
    struct ms_transfer_state *state = &send->state;
    struct ms_view staged = message;

    if ((message.device && !ms_transfer_is_native(send)) || message.layout) {
        int err = ms_transfer_stage(send, message.device, bytes, &staged);
        if (err)
            return err;
        ms_transfer_begin_copy(send, staged, message, bytes);
    }
    state->to = staged;
    return MPI_SUCCESS;
}

static void note_path(const struct ms_transfer_state *state, enum ms_path path)
{
    state->peer.endpoint->path = path;
}

static void make_offer(struct ms_transfer *send)
{
    struct ms_transfer_state *state = &send->state;
    struct ms_view message = message_of(send);
    size_t bytes = send->spec.buffer.bytes;
    struct ms_offer offer = {0};

    if (send->zero_copy)
        offer.data = send->spec.rkey;
    else if (message.device && ms_endpoint_can_map(state->peer.endpoint, message.device) &&
             (state->arena = ms_pool_take(&message.device->arena, bytes)))
        ms_rkey_of_block(state->arena, &offer.data);

    state->has_rkey = offer.data.id;
    state->filled = send->zero_copy;
    int err = state->has_rkey ? MPI_SUCCESS : stage_on_host(send, message, bytes);
    if (err) {
        ms_transfer_give_up(send, err);
        return;
    }
    if (state->has_rkey && !send->zero_copy) {
        ms_transfer_begin_copy(send, ms_view_of_block(state->arena), message, bytes);
        state->shared = true;
    }
    ms_trace("%s: offering %zu bytes to rank %d %s", send->task.name, bytes,
             send->spec.pattern.source, state->has_rkey ? "in device memory" : "from the host");

    ms_transfer_enroll(send);
    struct ms_envelope envelope = envelope_of(send, MS_RTS);
    envelope.flags = state->filled ? MS_IS_FILLED : 0;
    if (send->zero_copy && message.layout) {
        ms_rkey_of_block(ms_layout_copy_on(message.layout, message.device)->words,
                         &offer.layout.words);
        offer.layout.origin =
            (int64_t)((uintptr_t)message.at - (offer.data.base + offer.data.offset));
        offer.layout.unit = message.layout->unit;
        envelope.payload_bytes = sizeof offer;
    }
    ms_transfer_tell(send, envelope, &offer.data);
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
        make_offer(send);
}

/* What the offered rkey holds. */
static struct ms_view offered(const struct ms_transfer *send)
{
    return send->state.arena ? ms_view_of_block(send->state.arena) : message_of(send);
}

static bool map_target(struct ms_transfer *send, const struct ms_rkey *rkey, struct ms_view *view)
{
    struct ms_transfer_state *state = &send->state;

    ms_ipc_release(state->mapping);
    return ms_ipc_open(state->peer.endpoint, rkey, offered(send).device, view, &state->mapping);
}

static void ask(struct ms_transfer *send)
{
    struct ms_transfer_state *state = &send->state;
    bool can_push = map_target(send, &state->remote, &state->to);

    state->phase = MS_ASKED;
    ms_transfer_tell(
        send, (struct ms_envelope){.kind = MS_ASK, .flags = can_push ? MS_CAN_PUSH : 0}, NULL);
}

static void tell_if_filled(struct ms_transfer *send)
{
    struct ms_transfer_state *state = &send->state;

    if (state->phase != MS_AGREED || state->filled || state->copied < state->total)
        return;
    state->filled = true;
    ms_transfer_tell(send, (struct ms_envelope){.kind = MS_FILLED}, NULL);
}

/* Also called when the message has been packed on the host. */
static bool poll_bulk(struct ms_task *task)
{
    struct ms_transfer *send = ms_transfer_of(task);
    struct ms_transfer_state *state = &send->state;

    ms_transfer_count_copied(send);
    if (state->phase == MS_UNMATCHED) {
        ms_engine_unwatch(task);
        return false;
    }

    bool in_bulk = state->phase == MS_IN_BULK;
    bool moving = in_bulk && ms_pipeline_poll(send);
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

    unsigned need = ms_pipeline_serve(send, gate);
    tell_if_filled(send);
    if (state->phase == MS_ENDED || (state->phase == MS_COPYING && state->copied == state->total))
        ms_transfer_end(send);
    if (gate->goal == MS_GOAL_UNDERWAY)
        return need;

    if (state->phase == MS_AGREED && state->filled &&
        (ms_gate_is_committed(gate) || state->cannot_pull))
        ask(send);
    switch (state->phase) {
    case MS_UNMATCHED:
        return need | (state->has_rkey ? MS_NEED_MATCH : MS_NEED_PEER);
    case MS_AGREED:
        return need | MS_NEED_COPIES;
    case MS_ASKED:
        return MS_NEED_ANSWER;
    case MS_AWAITING:
    case MS_IN_BULK:
        return need | MS_NEED_PEER;
    default:
        return need;
    }
}

static void push(struct ms_transfer *send, const struct ms_envelope *envelope, const void *payload)
{
    struct ms_transfer_state *state = &send->state;

    if (envelope->payload_bytes) {
        memcpy(&state->remote, payload, sizeof state->remote);
        if (!map_target(send, &state->remote, &state->to)) {
            ms_transfer_tell(send, (struct ms_envelope){.kind = MS_ASK, .flags = MS_CANNOT_MAP},
                             NULL);
            return;
        }
    }
    state->phase = MS_COPYING;
    state->shared = state->owes_done = true;
    ms_transfer_begin_copy(send, state->to, offered(send), state->length);
}

void ms_send_hear(struct ms_transfer *send, const struct ms_envelope *envelope, const void *payload)
{
    struct ms_transfer_state *state = &send->state;

    switch (envelope->kind) {
    case MS_CTS:
        note_path(state, state->arena ? MS_PATH_RELAYED : MS_PATH_DIRECT);
        state->phase = MS_AGREED;
        state->peer_id = envelope->from;
        state->length = envelope->bytes;
        memcpy(&state->remote, payload, envelope->payload_bytes);
        tell_if_filled(send);
        break;
    case MS_PULLING:
        state->phase = MS_AWAITING;
        break;
    case MS_CANNOT_PULL:
        state->cannot_pull = true;
        if (envelope->flags & MS_CANNOT_MAP)
            state->peer.endpoint->unmappable = true;
        if (state->phase == MS_AGREED)
            ms_deferred_copies_note(&send->task, true);
        break;
    case MS_PUSH:
        push(send, envelope, payload);
        break;
    case MS_BULK:
        state->length = envelope->bytes;
        if (state->has_rkey)
            ms_must(stage_on_host(send, offered(send), state->length));
        note_path(state, state->to.device ? MS_PATH_NATIVE : MS_PATH_HOST);
        ms_transfer_begin_bulk(send, state->to, send->spec.buffer.bytes, envelope->tag);
        break;
    default:
        send->task.cancelled = envelope->kind == MS_CANCELLED;
        ms_transfer_end(send);
    }
}

static void cancel(struct ms_task *task)
{
    struct ms_transfer *send = ms_transfer_of(task);
    const struct ms_peer *peer = &send->state.peer;
    struct ms_return_address address = {peer->fabric->id, peer->fabric->rank};
    struct ms_envelope envelope = envelope_of(send, MS_CANCEL);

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
    .poll = poll_bulk,
    .cancel = cancel,
    .clone = ms_transfer_clone,
    .describe = ms_transfer_describe,
    .destroy = ms_transfer_destroy,
};
