/* The receiver's side of rndv.h. */
#include "config.h"

#include "p2p/rndv.h"

#include <string.h>

#include "engine/deferred.h"
#include "engine/engine.h"
#include "p2p/help.h"
#include "p2p/protocol.h"
#include "p2p/transfer.h"

/* A sender that cannot reach the buffer is kept waiting this long for a block to land in, in case
 * the receiver is about to pull. */
enum {
    LANDING_GRACE_NS = 50000
};

static void clear_to_send(struct ms_transfer *receive, const struct ms_rkey *target)
{
    receive->state.receive.data.rndv->target = *target;
    ms_transfer_tell(receive, (struct ms_envelope){.kind = MS_CTS, .bytes = receive->state.length},
                     NULL);
}

void ms_receive_rndv_open(struct ms_transfer *receive, const void *payload)
{
    struct ms_receive_rndv *own = &receive->state.receive;
    uint32_t number;

    memcpy(&number, payload, sizeof number);
    ms_rndv_attach(&own->data, receive->state.peer.endpoint, number);
    receive->state.phase = MS_AGREED;
    own->is_long = own->data.rndv->is_long;
    if (own->is_long) {
        ms_help_add(receive);
        ms_engine_watch(&receive->task);
    }
    ms_transfer_enroll(receive);
    ms_rndv_ask_for_push(&own->data, receive->spec.buffer.view.device, &receive->spec.rkey);
    clear_to_send(receive, &receive->spec.rkey);
}

void ms_receive_rndv_close(struct ms_transfer *receive)
{
    ms_block_release(receive->state.receive.landing);
}

/* Before the transfer enters another phase. */
static void leave(struct ms_transfer *receive, void (*let_go)(struct ms_rndv_receive *data))
{
    struct ms_receive_rndv *own = &receive->state.receive;

    if (own->is_long)
        ms_help_remove(receive);
    ms_engine_unwatch(&receive->task);
    ms_deferred_copies_note(&receive->task, false);
    receive->state.pulled = own->data.queued;
    receive->state.length -= own->data.queued;
    let_go(&own->data);
}

static void take_in_bulk(struct ms_transfer *receive)
{
    leave(receive, ms_rndv_detach);
    ms_receive_in_bulk(receive);
}

static void take_pushed(struct ms_transfer *receive)
{
    struct ms_block *landing = receive->state.receive.landing;

    leave(receive, ms_rndv_finish);
    if (landing)
        ms_receive_copy(receive, ms_view_of_block(landing));
    else
        ms_transfer_end(receive);
}

static void say_if_refused(struct ms_transfer *receive)
{
    struct ms_receive_rndv *own = &receive->state.receive;

    if (own->has_told_refusal || !own->data.has_refused)
        return;
    own->has_told_refusal = true;
    ms_transfer_tell(receive, (struct ms_envelope){.kind = MS_CANNOT_PULL}, NULL);
}

/* Without a gate, it only takes note of the copies that are done. */
static enum ms_pull_state pull(struct ms_transfer *receive, struct ms_gate *gate,
                               struct ms_device *device)
{
    struct ms_transfer_state *state = &receive->state;
    enum ms_pull_state pulled = ms_rndv_pull(&state->receive.data, receive->spec.buffer.view,
                                             state->length, device, gate ? &gate->copier : NULL);

    if (pulled == MS_PULL_WAITING) {
        say_if_refused(receive);
    } else if (pulled == MS_PULL_MOVED) {
        take_pushed(receive);
    } else if (pulled == MS_PULL_DONE) {
        leave(receive, ms_rndv_finish);
        state->owes_done = true;
        ms_transfer_end(receive);
    }
    return pulled;
}

static bool does_sender_depend_on_pull(const struct ms_receive_rndv *own)
{
    return own->is_long && (own->data.rndv->is_pipelined || own->asked_at);
}

unsigned ms_receive_rndv_serve(struct ms_transfer *receive, struct ms_gate *gate)
{
    struct ms_receive_rndv *own = &receive->state.receive;
    struct ms_device *device =
        ms_gate_is_on_stream(gate) ? gate->copier.device : receive->task.device;
    bool pulls = ms_gate_is_committed(gate) || does_sender_depend_on_pull(own);

    if (own->is_long && ms_gate_is_programs(gate))
        ms_deferred_copies_note(&receive->task, false);

    switch (pull(receive, pulls ? gate : NULL, device)) {
    case MS_PULL_WAITING:
        return own->data.rndv->filled && !own->data.has_refused ? MS_NEED_COPIES : MS_NEED_MATCH;
    case MS_PULL_PARTLY:
        return MS_NEED_COPIES | MS_NEED_HASTE;
    case MS_PULL_LAST:
        return MS_NEED_HASTE;
    default:
        return 0;
    }
}

bool ms_receive_rndv_help(struct ms_transfer *receive, struct ms_device *device,
                          struct ms_gate *gate)
{
    if (!does_sender_depend_on_pull(&receive->state.receive))
        return false;

    enum ms_pull_state pulled = pull(receive, gate, device);
    return pulled == MS_PULL_PARTLY || pulled == MS_PULL_LAST;
}

/* For a message that is not long, whose sender has asked since it cannot reach the buffer. */
static void answer_if_due(struct ms_transfer *receive)
{
    struct ms_receive_rndv *own = &receive->state.receive;
    struct ms_device *device = receive->task.device;
    uint64_t waited = ms_now_ns() - own->asked_at;
    struct ms_rkey landing = {0};

    if (waited > LANDING_GRACE_NS && device && !own->has_tried_landing) {
        own->has_tried_landing = true;
        if ((own->landing = ms_pool_take(&device->arena, receive->state.length)))
            ms_rkey_of_block(own->landing, &landing);
    }
    if (landing.id) {
        ms_engine_unwatch(&receive->task);
        clear_to_send(receive, &landing);
    } else if (waited > MS_HOST_GRACE_NS || own->data.has_refused) {
        take_in_bulk(receive);
    }
}

bool ms_receive_rndv_poll(struct ms_transfer *receive)
{
    struct ms_receive_rndv *own = &receive->state.receive;

    if (!own->is_long && !own->data.has_claim) {
        answer_if_due(receive);
        return true;
    }
    if (pull(receive, NULL, NULL) == MS_PULL_DONE)
        return false;

    bool wants_worker = own->is_long && own->asked_at && !ms_engine.ever_enqueued;
    ms_deferred_copies_note(&receive->task, wants_worker && ms_transfer_is_unattended(receive));
    return false;
}

/* Either may find that the receiver has got on by itself. */
void ms_receive_rndv_hear(struct ms_transfer *receive, const struct ms_envelope *envelope)
{
    struct ms_receive_rndv *own = &receive->state.receive;

    if (receive->state.phase != MS_AGREED)
        return;
    if (envelope->kind == MS_DONE) {
        take_pushed(receive);
    } else if (envelope->flags & MS_ONLY_BULK) {
        if (!own->data.has_claim)
            take_in_bulk(receive);
    } else {
        own->asked_at = ms_now_ns();
        ms_engine_watch(&receive->task);
    }
}
