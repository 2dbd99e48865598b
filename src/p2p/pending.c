/* A pending send is MS_UNMATCHED until it is fetched, MS_FETCHING until its data is on the host,
 * and then MS_READY until the transport has room for it. */
#include "config.h"

#include "p2p/pending.h"

#include "engine/deferred.h"
#include "kernel_route/p2p/fifo.h"
#include "p2p/flow.h"
#include "p2p/protocol.h"
#include "util/log.h"
#include "util/summary.h"

enum {
    MOST_AT_ONCE = 64 /* that a pass sends, and that a legacy call packs */
};

static struct ms_list unfetched, ready;

static struct ms_transfer *send_at(struct ms_link *link)
{
    return MS_CONTAINER(link, struct ms_transfer, posted.link);
}

/* A graph has one plan for all its launches. A legacy call packs ahead where a worker might have to
 * do it later, and could be stuck behind a stream. */
static bool may_pack_late(const struct ms_transfer *send, const struct ms_place *place)
{
    if (place)
        return !place->capture;
    return !send->spec.snapshot && !send->task.blocks && !ms_engine.ever_enqueued;
}

/* The pending sends count too. Otherwise each grant would let all that the host has enqueued ahead
 * join them. */
static bool is_likely_to_have_credit(const struct ms_peer *peer, size_t bytes)
{
    return ms_flow_left_after(peer, bytes) >= ms_flow_credits(peer)->pending;
}

static void count_pending(const struct ms_transfer *send, int sign)
{
    if (send->spec.synchronous)
        return;
    ms_engine.pending_sends += sign;
    ms_flow_credits(&send->state.peer)->pending += sign * (int64_t)send->spec.buffer.bytes;
}

bool ms_pending_prepare_slow(struct ms_transfer *send, const struct ms_place *place)
{
    const struct ms_buffer *buffer = &send->spec.buffer;
    struct ms_peer peer = ms_group_peer(send->task.comm->group, send->spec.pattern.source);
    struct ms_estimate *estimate = &send->task.estimate;

    if (!may_pack_late(send, place) || is_likely_to_have_credit(&peer, buffer->bytes))
        return false;
    ms_block_release(send->early);
    send->early = NULL;
    estimate->outlasts = true;
    estimate->start_launches = place && buffer->view.device;
    estimate->bytes = buffer->view.device ? buffer->bytes : 0;
    return true;
}

void ms_pending_start(struct ms_transfer *send)
{
    ms_trace("%s: no credit at rank %d", send->task.name, send->spec.pattern.source);
    if (!send->state.id)
        ms_transfer_enroll(send);
    send->state.is_pending = true;
    ms_list_append(&unfetched, &send->posted.link);
    count_pending(send, 1);

    struct ms_envelope header = ms_send_envelope(send, MS_HEADER);
    header.flags = send->spec.synchronous ? MS_SYNCHRONOUS : 0;
    if (ms_flow_left_after(&send->state.peer, send->spec.buffer.bytes) >= 0)
        header.flags |= MS_HAS_CREDIT;
    ms_fifo_stamp(send->task.comm, send->spec.pattern.source, &header);
    ms_flow_tell(&send->state.peer, header);
}

static void end(struct ms_transfer *send)
{
    send->state.is_pending = false;
    count_pending(send, -1);
    ms_transfer_end(send);
}

static void send_data(struct ms_transfer *send)
{
    const struct ms_peer *peer = &send->state.peer;
    struct ms_view data = send->early ? ms_view_of_block(send->early) : send->spec.buffer.view;
    struct ms_envelope envelope = ms_send_envelope(send, MS_DATA);

    envelope.payload_bytes = (uint16_t)envelope.bytes;
    ms_summary_add(send->task.name, peer->endpoint->inbox ? MS_BYTES_SHARED : MS_BYTES_MPI,
                   envelope.bytes);
    ms_must(ms_peer_send(peer, &envelope, data));
    if (send->lacks_credit) {
        ms_block_release(send->early);
        send->early = NULL;
    }
    end(send);
}

/* A send to a congested peer goes to the back, and so holds up no other. */
static bool poll_ready(struct ms_task *task)
{
    for (int i = 0; i < MOST_AT_ONCE && ready.first; i++) {
        struct ms_transfer *send = send_at(ready.first);

        ms_list_remove(&ready, &send->posted.link);
        if (ms_peer_is_congested(&send->state.peer))
            ms_list_append(&ready, &send->posted.link);
        else
            send_data(send);
    }
    if (!ready.first)
        ms_engine_unwatch(task);
    return false;
}

static bool is_on_device(const struct ms_transfer *send)
{
    return !send->early && send->spec.buffer.view.device && send->spec.buffer.bytes;
}

static bool is_being_packed(const struct ms_transfer *send)
{
    return send->state.copied < send->state.queued;
}

static void send_if_ready(struct ms_transfer *send)
{
    static const struct ms_task_ops poller_ops = {.poll = poll_ready};
    static struct ms_task poller = {.ops = &poller_ops, .refs = 1};

    ms_transfer_count_copied(send);
    if (send->state.phase != MS_FETCHING || is_on_device(send) || is_being_packed(send))
        return;
    send->state.phase = MS_READY;
    ms_list_append(&ready, &send->posted.link);
    ms_engine_watch(&poller);
    ms_engine.worked = true;
}

static void note_fetch(struct ms_transfer *send)
{
    ms_list_remove(&unfetched, &send->posted.link);
    send->state.phase = MS_FETCHING;
    ms_deferred_copies_note(&send->task, is_on_device(send));
    send_if_ready(send);
}

/* A stream may not come by again before the data is fetched. */
static bool should_pack(const struct ms_transfer *send, const struct ms_gate *gate)
{
    if (ms_gate_is_on_stream(gate))
        return true;
    return send->state.phase == MS_FETCHING && gate->copier.count < MOST_AT_ONCE &&
           !ms_peer_is_congested(&send->state.peer);
}

static void pack(struct ms_transfer *send, struct ms_gate *gate)
{
    const struct ms_buffer *buffer = &send->spec.buffer;

    ms_must(ms_block_take_host(&buffer->view.device->pinned, buffer->bytes, &send->early));
    send->state.queued = buffer->bytes;
    ms_gate_copy(gate, (struct ms_copy){ms_view_of_block(send->early), buffer->view, buffer->bytes,
                                        .pending = &send->state.pending});
    ms_deferred_copies_note(&send->task, false);
}

unsigned ms_pending_serve(struct ms_transfer *send, struct ms_gate *gate)
{
    /* In a graph, the wait for a send that was attempted does nothing. So its start waits. */
    bool waits =
        gate->goal == MS_GOAL_COMPLETE || (ms_gate_is_captured(gate) && send->task.attempted);

    if (is_on_device(send) && should_pack(send, gate))
        pack(send, gate);
    send_if_ready(send);
    return (waits ? MS_NEED_PEER : 0) | (is_being_packed(send) ? MS_NEED_HASTE : 0);
}

void ms_pending_hear(struct ms_transfer *send, const struct ms_envelope *envelope)
{
    if (send->state.phase != MS_UNMATCHED) /* it has overdrawn */
        return;
    if (envelope->kind == MS_FETCH) {
        note_fetch(send);
        return;
    }
    ms_list_remove(&unfetched, &send->posted.link);
    send->task.cancelled = true;
    end(send);
}

bool ms_pending_patrol(void)
{
    bool is_unattended = false;

    MS_EACH(link, &unfetched) {
        struct ms_transfer *send = send_at(link);
        const struct ms_peer *peer = &send->state.peer;
        bool is_hidden = send->task.comm->is_hidden;

        if (!send->spec.synchronous &&
            ms_flow_may_overdraw(peer, send->spec.buffer.bytes, is_hidden))
            note_fetch(send);
        else if (is_hidden && !peer->endpoint->inbox->has_progress_thread)
            is_unattended = true;
    }
    return is_unattended;
}
