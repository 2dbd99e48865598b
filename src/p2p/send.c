/* The sender's side of protocol.h. */
#include "config.h"

#include "p2p/pipeline.h"
#include "p2p/transfer.h"

#include <string.h>

#include "comm/comm.h"
#include "engine/deferred.h"
#include "engine/engine.h"
#include "p2p/dormant.h"
#include "p2p/fifo.h"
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
        task->forecast.instant = task->forecast.vacuous = true;
        return MPI_SUCCESS;
    }
    if (spec->snapshot && place)
        return ms_fail(MPI_ERR_REQUEST, "a buffered send cannot be started on a stream; "
                                        "use MPI_Send_init");

    ms_transfer_refresh(send, place);

    int err = ms_buffer_prepare(&spec->buffer, place);
    if (!err && packs)
        err = ms_pool_get_host(task->device, spec->buffer.bytes, &send->early);
    else if (!err)
        send->zero_copy =
            ms_transfer_forecast(task, true, spec->pattern.source, &spec->buffer, &spec->rkey);
    task->forecast.instant = small && !spec->synchronous && (packs || !spec->buffer.bytes);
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

    envelope.from = send->flight.id;
    return envelope;
}

void ms_send_eagerly(const struct ms_task *task, const struct ms_pattern *pattern,
                     struct ms_view message, size_t bytes, uint64_t id)
{
    struct ms_peer peer = ms_group_peer(task->comm->group, pattern->source);
    struct ms_envelope envelope = address(task->comm, pattern, bytes, MS_EAGER);

    envelope.from = id;
    envelope.payload_bytes = (uint16_t)bytes;
    ms_fifo_stamp(task->comm, pattern->source, &envelope);
    ms_summary_add(task->name, peer.endpoint->inbox ? MS_BYTES_SHARED : MS_BYTES_MPI, bytes);
    ms_must(ms_peer_send(&peer, &envelope, message));
}

static void send_eagerly(struct ms_transfer *send)
{
    if (send->spec.synchronous)
        ms_transfer_enroll(send);
    ms_send_eagerly(&send->task, &send->spec.pattern, message_of(send), send->spec.buffer.bytes,
                    send->flight.id);
    if (!send->spec.synchronous)
        ms_transfer_end(send);
}

/* Gets the first bytes of message into contiguous host memory, unless the MPI takes them as they
 * are. */
static int stage_on_host(struct ms_transfer *send, struct ms_view message, size_t bytes)
{
    struct ms_flight *flight = &send->flight;
    struct ms_view staged = message;

    if ((message.device && !ms_transfer_is_native(send)) || message.layout) {
        int err = ms_transfer_stage(send, message.device, bytes, &staged);
        if (err)
            return err;
        ms_transfer_begin_copy(send, staged, message, bytes);
    }
    flight->to = staged;
    return MPI_SUCCESS;
}

static void note_path(const struct ms_flight *flight, enum ms_path path)
{
    flight->peer.endpoint->path = path;
}

static void make_offer(struct ms_transfer *send)
{
    struct ms_flight *flight = &send->flight;
    struct ms_view message = message_of(send);
    size_t bytes = send->spec.buffer.bytes;
    struct ms_offer offer = {0};

    if (send->zero_copy)
        offer.data = send->spec.rkey;
    else if (message.device && ms_endpoint_can_map(flight->peer.endpoint, message.device) &&
             (flight->arena = ms_pool_take(&message.device->arena, bytes)))
        ms_rkey_of_block(flight->arena, &offer.data);

    flight->has_rkey = offer.data.id;
    flight->filled = send->zero_copy;
    int err = flight->has_rkey ? MPI_SUCCESS : stage_on_host(send, message, bytes);
    if (err) {
        ms_transfer_give_up(send, err);
        return;
    }
    if (flight->has_rkey && !send->zero_copy) {
        ms_transfer_begin_copy(send, ms_view_of_block(flight->arena), message, bytes);
        flight->shared = true;
    }
    ms_trace("%s: offering %zu bytes to rank %d %s", send->task.name, bytes,
             send->spec.pattern.source, flight->has_rkey ? "in device memory" : "from the host");

    ms_transfer_enroll(send);
    struct ms_envelope envelope = envelope_of(send, MS_RTS);
    envelope.flags = flight->filled ? MS_IS_FILLED : 0;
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

    send->flight = (struct ms_flight){0};
    if (destination == MPI_PROC_NULL) {
        ms_transfer_end(send);
        return;
    }
    if (!task->parent)
        ms_dormant_wake(task->comm->channel);
    ms_buffer_prepared(&send->spec.buffer);
    send->flight.peer = ms_group_peer(task->comm->group, destination);
    if (ms_send_is_eager(message_of(send), send->spec.buffer.bytes))
        send_eagerly(send);
    else
        make_offer(send);
}

/* What the offered rkey holds. */
static struct ms_view offered(const struct ms_transfer *send)
{
    return send->flight.arena ? ms_view_of_block(send->flight.arena) : message_of(send);
}

static bool map_target(struct ms_transfer *send, const struct ms_rkey *rkey, struct ms_view *view)
{
    struct ms_flight *flight = &send->flight;

    ms_ipc_release(flight->mapping);
    return ms_ipc_open(flight->peer.endpoint, rkey, offered(send).device, view, &flight->mapping);
}

static void ask(struct ms_transfer *send)
{
    struct ms_flight *flight = &send->flight;
    bool can_push = map_target(send, &flight->remote, &flight->to);

    flight->phase = MS_ASKED;
    ms_transfer_tell(
        send, (struct ms_envelope){.kind = MS_ASK, .flags = can_push ? MS_CAN_PUSH : 0}, NULL);
}

static void tell_if_filled(struct ms_transfer *send)
{
    struct ms_flight *flight = &send->flight;

    if (flight->phase != MS_AGREED || flight->filled || flight->copied < flight->total)
        return;
    flight->filled = true;
    ms_transfer_tell(send, (struct ms_envelope){.kind = MS_FILLED}, NULL);
}

/* Also called when the message has been packed on the host. */
static bool poll_bulk(struct ms_task *task)
{
    struct ms_transfer *send = ms_transfer_of(task);
    struct ms_flight *flight = &send->flight;

    ms_transfer_count_copied(send);
    if (flight->phase == MS_UNMATCHED) {
        ms_engine_unwatch(task);
        return false;
    }

    bool in_bulk = flight->phase == MS_IN_BULK;
    bool moving = in_bulk && ms_pipeline_poll(send);
    if (!in_bulk || send->bulk->finished == flight->length)
        ms_transfer_end(send);
    return moving;
}

static unsigned serve(struct ms_task *task, struct ms_gate *gate)
{
    struct ms_transfer *send = ms_transfer_of(task);
    struct ms_flight *flight = &send->flight;
    unsigned need = ms_pipeline_serve(send, gate);

    tell_if_filled(send);
    if (flight->phase == MS_ENDED ||
        (flight->phase == MS_COPYING && flight->copied == flight->total))
        ms_transfer_end(send);
    if (gate->goal == MS_GOAL_UNDERWAY)
        return need;

    if (flight->phase == MS_AGREED && flight->filled &&
        (ms_gate_is_committed(gate) || flight->cannot_pull))
        ask(send);
    switch (flight->phase) {
    case MS_UNMATCHED:
        return need | (flight->has_rkey ? MS_NEED_MATCH : MS_NEED_PEER);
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
    struct ms_flight *flight = &send->flight;

    if (envelope->payload_bytes) {
        memcpy(&flight->remote, payload, sizeof flight->remote);
        if (!map_target(send, &flight->remote, &flight->to)) {
            ms_transfer_tell(send, (struct ms_envelope){.kind = MS_ASK, .flags = MS_CANNOT_MAP},
                             NULL);
            return;
        }
    }
    flight->phase = MS_COPYING;
    flight->shared = flight->owes_done = true;
    ms_transfer_begin_copy(send, flight->to, offered(send), flight->length);
}

void ms_send_hear(struct ms_transfer *send, const struct ms_envelope *envelope, const void *payload)
{
    struct ms_flight *flight = &send->flight;

    switch (envelope->kind) {
    case MS_CTS:
        note_path(flight, flight->arena ? MS_PATH_RELAYED : MS_PATH_DIRECT);
        flight->phase = MS_AGREED;
        flight->peer_id = envelope->from;
        flight->length = envelope->bytes;
        memcpy(&flight->remote, payload, envelope->payload_bytes);
        tell_if_filled(send);
        break;
    case MS_PULLING:
        flight->phase = MS_AWAITING;
        break;
    case MS_CANNOT_PULL:
        flight->cannot_pull = true;
        if (envelope->flags & MS_CANNOT_MAP)
            flight->peer.endpoint->unmappable = true;
        if (flight->phase == MS_AGREED)
            ms_deferred_copies_note(&send->task, true);
        break;
    case MS_PUSH:
        push(send, envelope, payload);
        break;
    case MS_BULK:
        flight->length = envelope->bytes;
        if (flight->has_rkey)
            ms_must(stage_on_host(send, offered(send), flight->length));
        note_path(flight, flight->to.device ? MS_PATH_NATIVE : MS_PATH_HOST);
        ms_transfer_begin_bulk(send, flight->to, send->spec.buffer.bytes, envelope->tag);
        break;
    default:
        send->task.cancelled = envelope->kind == MS_CANCELLED;
        ms_transfer_end(send);
    }
}

static void cancel(struct ms_task *task)
{
    struct ms_transfer *send = ms_transfer_of(task);
    const struct ms_peer *peer = &send->flight.peer;
    struct ms_return_address address = {peer->fabric->id, peer->fabric->rank};
    struct ms_envelope envelope = envelope_of(send, MS_CANCEL);

    envelope.payload_bytes = sizeof address;
    if (send->flight.phase == MS_UNMATCHED)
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
