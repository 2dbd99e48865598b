/* The sender's side of rndv.h. */
#include "config.h"

#include "p2p/rndv.h"

#include "engine/deferred.h"
#include "engine/engine.h"
#include "p2p/help.h"
#include "p2p/protocol.h"
#include "p2p/transfer.h"
#include "transport/ipc.h"
#include "util/log.h"

enum {
    /* The receiver may be at its wait too, and the two should share the work. */
    PULL_GRACE_NS = 3000,
    BULK_BYTES_PER_NS = 8
};

bool ms_send_rndv_open(struct ms_transfer *send)
{
    struct ms_send_rndv *own = &send->state.send;
    struct ms_endpoint *to = send->state.peer.endpoint;
    const struct ms_buffer *buffer = &send->spec.buffer;
    struct ms_device *device = buffer->view.device;

    if (send->zero_copy)
        return ms_rndv_open(&own->data, to, buffer, &send->spec.rkey);
    if (!ms_endpoint_can_map(to, device))
        return false;
    own->is_relayed = ms_rndv_open_relayed(&own->data, to, buffer);
    if (own->is_relayed &&
        own->data.rndv->is_pipelined) /* to see when the ring is due to be filled */
        ms_engine_watch(&send->task);
    return own->is_relayed;
}

void ms_send_rndv_close(struct ms_transfer *send)
{
    ms_ipc_release(send->state.send.mapping);
    ms_rndv_close(&send->state.send.data);
}

bool ms_send_rndv_is_offered(const struct ms_transfer *send)
{
    const struct ms_transfer_state *state = &send->state;

    return state->send.data.rndv && !state->send.is_staged &&
           (state->phase == MS_UNMATCHED || state->phase == MS_AGREED);
}

static void ask(struct ms_transfer *send, bool only_bulk)
{
    ms_transfer_tell(
        send, (struct ms_envelope){.kind = MS_ASK, .flags = only_bulk ? MS_ONLY_BULK : 0}, NULL);
}

/* The receiver has been promised the data, so a failure ends the job. */
void ms_send_rndv_stage(struct ms_transfer *send, size_t bytes)
{
    struct ms_send_rndv *own = &send->state.send;

    own->is_staged = true;
    send->state.pulled = own->data.rndv->drained;
    ms_must(ms_send_stage(send, ms_rndv_rest(&own->data), bytes));
}

/* The move never ends, which keeps the receiver from pulling until it hears of this. */
static void withdraw(struct ms_transfer *send)
{
    struct ms_rndv_send *data = &send->state.send.data;
    bool is_matched = send->state.phase == MS_AGREED;

    if (!ms_rndv_begin_move(data))
        return;

    size_t rest = (is_matched ? send->state.length : data->bytes) - data->rndv->drained;
    ms_trace("%s: rank %d does not pull, so %zu bytes go through the host", send->task.name,
             send->spec.pattern.source, rest);
    ms_rndv_release_ring(data);
    ms_send_rndv_stage(send, rest);
    if (is_matched)
        ask(send, true);
}

static void push(struct ms_transfer *send)
{
    struct ms_transfer_state *state = &send->state;
    struct ms_send_rndv *own = &state->send;

    if (!ms_rndv_begin_move(&own->data))
        return;
    if (own->data.rndv->wants_push)
        ms_trace("%s: pushing, as the receiver has asked", send->task.name);
    state->pulled = own->data.rndv->drained;
    state->length -= state->pulled;
    state->phase = MS_COPYING;
    state->shared = state->owes_done = true;
    own->is_relayed = own->is_landing || (own->is_relayed && !own->data.rndv->is_pipelined);
    ms_deferred_copies_note(&send->task, false);

    struct ms_view to = {own->target + state->pulled, .device = own->data.message.device};
    ms_transfer_begin_copy(send, to, ms_rndv_rest(&own->data), state->length);
}

void ms_send_rndv_end_push(struct ms_transfer *send)
{
    ms_rndv_end_move(&send->state.send.data, true);
    ms_transfer_end(send);
}

static void try_target(struct ms_transfer *send)
{
    struct ms_send_rndv *own = &send->state.send;
    struct ms_view view = {0};
    bool is_mapped = ms_ipc_open(own->data.to, &own->data.rndv->target, own->data.message.device,
                                 &view, &own->mapping);

    own->target = view.at;
    own->target_state = is_mapped ? MS_TARGET_MAPPED : MS_TARGET_UNREACHED;
    if (!is_mapped)
        ask(send, own->is_landing);
}

static bool is_overdue(struct ms_rndv_send *data)
{
    return ms_rndv_idle_ns(data) > MS_HOST_GRACE_NS + data->bytes / BULK_BYTES_PER_NS;
}

/* Whether a gate stays until the receiver needs no more of this side's copies. */
static bool stays(const struct ms_gate *gate, const struct ms_rndv_send *data)
{
    return gate->goal == MS_GOAL_COMPLETE ||
           (ms_engine.ever_enqueued && !ms_rndv_is_all_queued(data) && data->rndv->is_pipelined);
}

/* A push saves one of a ring's two copies. Others wait for the batch that has the whole grid. */
static bool wants_to_push(struct ms_rndv_send *data, const struct ms_gate *gate)
{
    return data->rndv->is_pipelined || ms_rndv_is_refused(data) ||
           (ms_gate_is_committed(gate) && data->rndv->filled);
}

static bool gives_way_to_receiver(struct ms_rndv_send *data)
{
    const struct ms_rndv *rndv = data->rndv;

    return !rndv->is_pipelined && !rndv->wants_push && rndv->state == MS_RNDV_READY &&
           ms_rndv_idle_ns(data) < PULL_GRACE_NS;
}

/* For a matched send with no copy pending, whose receiver has not taken it over. */
static unsigned move_if_due(struct ms_transfer *send, const struct ms_gate *gate)
{
    struct ms_send_rndv *own = &send->state.send;
    struct ms_rndv_send *data = &own->data;

    if (!wants_to_push(data, gate))
        return MS_NEED_COPIES;
    if (gives_way_to_receiver(data))
        return MS_NEED_ANSWER;
    if (own->target_state == MS_TARGET_UNTRIED)
        try_target(send);

    if (own->target_state == MS_TARGET_MAPPED)
        push(send);
    else if (data->rndv->is_long && (ms_rndv_is_refused(data) || is_overdue(data)))
        withdraw(send);
    if (!ms_send_rndv_is_offered(send))
        return 0;
    return data->rndv->is_long ? MS_NEED_COPIES : MS_NEED_ANSWER;
}

/* What a gate that stays still needs. */
static unsigned see_through(struct ms_transfer *send, const struct ms_gate *gate)
{
    struct ms_rndv_send *data = &send->state.send.data;
    enum ms_rndv_state state = data->rndv->state;
    bool is_start = gate->goal == MS_GOAL_UNDERWAY;

    if (state == MS_RNDV_PULLING || state == MS_RNDV_DONE)
        return is_start ? 0 : MS_NEED_PEER;
    if (ms_rndv_is_filling(data))
        return send->state.phase == MS_AGREED ? MS_NEED_COPIES : MS_NEED_MATCH;
    if (send->state.phase == MS_AGREED)
        return move_if_due(send, gate);
    if (is_start && is_overdue(data))
        withdraw(send);
    return ms_send_rndv_is_offered(send) ? MS_NEED_MATCH : 0;
}

unsigned ms_send_rndv_serve(struct ms_transfer *send, struct ms_gate *gate)
{
    struct ms_rndv_send *data = &send->state.send.data;

    ms_rndv_publish(data);
    unsigned need = stays(gate, data) ? see_through(send, gate) : 0;
    if (!ms_send_rndv_is_offered(send))
        return need;

    ms_must(ms_rndv_fill(data, &gate->copier));
    if (data->rndv->is_pipelined && ms_gate_is_programs(gate))
        ms_deferred_copies_note(&send->task, false);
    if (need & (MS_NEED_MATCH | MS_NEED_COPIES) && data->rndv->is_long)
        ms_help_receives(data->message.device, gate);
    return ms_rndv_is_filling(data) ? need | MS_NEED_HASTE : need;
}

void ms_send_rndv_poll(struct ms_transfer *send)
{
    struct ms_rndv_send *data = &send->state.send.data;
    bool holds_up_peer = ms_rndv_is_fill_due(data) || ms_rndv_is_refused(data);

    ms_deferred_copies_note(&send->task, holds_up_peer && ms_transfer_is_unattended(send));
}

static void take_cts(struct ms_transfer *send, const struct ms_envelope *envelope)
{
    struct ms_transfer_state *state = &send->state;
    struct ms_send_rndv *own = &state->send;

    own->is_landing = state->phase == MS_AGREED;
    own->target_state = MS_TARGET_UNTRIED;
    state->phase = MS_AGREED;
    state->peer_id = envelope->from;
    state->length = envelope->bytes;
    state->peer.endpoint->path = send->zero_copy ? MS_PATH_DIRECT : MS_PATH_RELAYED;
    if (own->is_staged)
        ask(send, true);
}

void ms_send_rndv_hear(struct ms_transfer *send, const struct ms_envelope *envelope)
{
    if (envelope->kind == MS_CTS)
        take_cts(send, envelope);
    else if (ms_send_rndv_is_offered(send) && ms_rndv_is_refused(&send->state.send.data))
        ms_deferred_copies_note(&send->task, true);
}
