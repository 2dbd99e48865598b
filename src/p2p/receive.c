/* The receiver's side of protocol.h. */
#include "config.h"

#include "p2p/pipeline.h"
#include "p2p/transfer.h"

#include "comm/comm.h"
#include "engine/engine.h"
#include "kernel_route/p2p/fifo.h"
#include "kernel_route/p2p/suspended.h"
#include "p2p/fetch.h"
#include "p2p/flow.h"
#include "p2p/protocol.h"
#include "util/memory.h"

/* A sender that cannot reach the buffer has to go through staging. It is kept waiting this long,
 * for the device's and for the host's, in case the receiver is about to pull. */
enum {
    ARENA_GRACE_NS = 50000,
    HOST_GRACE_NS = 500000
};

enum {
    RIDES_IN_BATCH = 2048
}; /* so few bytes need no pinned memory */

static int prepare(struct ms_task *task, const struct ms_place *place)
{
    const struct ms_transfer_spec *spec = &ms_transfer_of(task)->spec;

    if (spec->pattern.source == MPI_PROC_NULL) {
        task->source = MPI_PROC_NULL; /* in a graph, it may never be started */
        task->estimate.instant = task->estimate.vacuous = true;
        return MPI_SUCCESS;
    }
    ms_transfer_refresh(ms_transfer_of(task), place);
    ms_transfer_estimate(task, false, spec->pattern.source, &spec->buffer, &spec->rkey);
    return ms_buffer_prepare(&spec->buffer, place);
}

static void start(struct ms_task *task)
{
    struct ms_transfer *receive = ms_transfer_of(task);
    struct ms_arrival *arrival = receive->message;

    receive->state = (struct ms_transfer_state){0};
    task->source = receive->spec.pattern.source;
    task->tag = MPI_ANY_TAG;
    task->bytes = 0;
    if (task->source == MPI_PROC_NULL) {
        ms_transfer_end(receive);
        return;
    }
    if (!task->parent)
        ms_suspended_wake(task->comm->channel);
    ms_buffer_prepared(&receive->spec.buffer);

    receive->message = NULL;
    if (!arrival && (arrival = ms_match_find(&receive->spec.pattern, NULL)))
        ms_fifo_remove(arrival);
    if (arrival) {
        ms_receive_match(receive, &arrival->envelope, arrival->payload);
        free(arrival);
        return;
    }
    receive->posted.pattern = receive->spec.pattern;
    ms_match_post(&receive->posted);
    ms_fifo_count_posted(receive, 1);
}

static int stage_on_host(struct ms_transfer *receive, struct ms_view *staged)
{
    struct ms_transfer_state *state = &receive->state;
    struct ms_device *device = state->length > RIDES_IN_BATCH ? receive->task.device : NULL;

    return ms_transfer_stage(receive, device, state->length, staged);
}

/* The whole message is at from: only this side's copy is left. */
static void copy_from(struct ms_transfer *receive, struct ms_view from)
{
    struct ms_transfer_state *state = &receive->state;

    state->phase = MS_COPYING;
    ms_transfer_begin_copy(receive, receive->spec.buffer.view, from, state->length);
    if (state->copied == state->total)
        ms_transfer_end(receive);
}

static void begin_bulk(struct ms_transfer *receive)
{
    struct ms_transfer_state *state = &receive->state;
    struct ms_view buffer = receive->spec.buffer.view;
    bool staged = (buffer.device && !ms_transfer_is_native(receive)) || buffer.layout;
    struct ms_view landing = buffer;

    int err = staged ? stage_on_host(receive, &landing) : MPI_SUCCESS;
    if (err) {
        state->owes_done = true; /* the message is dropped, as the end of a truncated one is */
        ms_transfer_give_up(receive, err);
        return;
    }

    int tag = ms_fabric_next_tag(state->peer.fabric);

    ms_transfer_begin_bulk(receive, landing, state->offered, tag);
    if (staged)
        ms_transfer_begin_copy(receive, buffer, landing, state->length);
    ms_pipeline_poll(receive);
    ms_transfer_tell(
        receive, (struct ms_envelope){.kind = MS_BULK, .bytes = state->length, .tag = tag}, NULL);
}

static void take_inline(struct ms_transfer *receive, struct ms_view payload)
{
    struct ms_view staged = payload;

    if (receive->task.device) {
        ms_must(stage_on_host(receive, &staged));
        ms_copy_on_host(staged, payload, receive->state.length);
    }
    copy_from(receive, staged);
}

/* Without memory for the layout, the sender will have to make the copy. */
static void note_offer(struct ms_transfer_state *state, const char *payload, size_t bytes)
{
    memcpy(&state->remote, payload, sizeof state->remote);
    if (bytes < sizeof(struct ms_offer))
        return;
    state->remote_layout = ms_calloc(1, sizeof *state->remote_layout);
    state->cannot_pull = !state->remote_layout;
    if (state->remote_layout)
        memcpy(&state->remote_layout->offered, payload + offsetof(struct ms_offer, layout),
               sizeof state->remote_layout->offered);
}

void ms_receive_match(struct ms_transfer *receive, const struct ms_envelope *envelope,
                      const void *payload)
{
    struct ms_task *task = &receive->task;
    struct ms_transfer_state *state = &receive->state;
    size_t room = receive->spec.buffer.bytes;

    if (envelope->kind == MS_HEADER) {
        ms_fetch_match(receive, payload);
        return;
    }
    task->source = envelope->source;
    task->tag = envelope->tag;
    task->bytes = state->length = MS_MIN(envelope->bytes, room);
    state->offered = envelope->bytes;
    if (state->offered > room)
        ms_error_keep(&task->error, ms_fail(MPI_ERR_TRUNCATE,
                                            "rank %d sent %zu bytes with tag %d, but the receive "
                                            "has room for %zu; give it a larger count",
                                            task->source, state->offered, task->tag, room));
    if (envelope->from) {
        state->peer = ms_group_peer(task->comm->group, envelope->source);
        state->peer_id = envelope->from;
    }
    if (envelope->flags & MS_CHARGED) {
        struct ms_peer sender = ms_group_peer(task->comm->group, envelope->source);
        ms_flow_release(&sender, envelope->bytes);
    }

    if (envelope->from && (envelope->kind == MS_EAGER || !state->length))
        ms_transfer_tell(receive, (struct ms_envelope){.kind = MS_DONE}, NULL);
    if (!state->length) {
        ms_transfer_end(receive);
    } else if (envelope->kind == MS_EAGER) {
        take_inline(receive, ms_view_of_host(payload));
    } else if (!envelope->payload_bytes) {
        begin_bulk(receive);
    } else {
        note_offer(state, payload, envelope->payload_bytes);
        state->phase = MS_AGREED;
        state->filled = envelope->flags & MS_IS_FILLED;
        ms_transfer_enroll(receive);
        ms_transfer_tell(receive, (struct ms_envelope){.kind = MS_CTS, .bytes = state->length},
                         state->peer.endpoint->inbox->map_cache_full ? NULL : &receive->spec.rkey);
    }
}

static void grant_push(struct ms_transfer *receive, const struct ms_rkey *landing)
{
    receive->state.phase = MS_AWAITING;
    ms_engine_unwatch(&receive->task);
    ms_transfer_tell(receive, (struct ms_envelope){.kind = MS_PUSH}, landing);
}

/* Answers a sender that has asked, but cannot reach the buffer. */
static void answer_late(struct ms_transfer *receive)
{
    struct ms_transfer_state *state = &receive->state;
    struct ms_device *device = receive->task.device;
    uint64_t waited = ms_now_ns() - state->waits_since;
    struct ms_rkey landing = {0};

    if (waited > ARENA_GRACE_NS && device && !state->cannot_land) {
        state->cannot_land = true;
        if ((state->arena = ms_pool_take(&device->arena, state->length)))
            ms_rkey_of_block(state->arena, &landing);
    }
    if (landing.id)
        grant_push(receive, &landing);
    else if (waited > HOST_GRACE_NS || state->cannot_pull)
        begin_bulk(receive);
}

void ms_receive_hear(struct ms_transfer *receive, const struct ms_envelope *envelope)
{
    struct ms_transfer_state *state = &receive->state;

    if (envelope->kind == MS_FILLED) {
        state->filled = true;
    } else if (envelope->kind == MS_DONE && state->arena) {
        copy_from(receive, ms_view_of_block(state->arena));
    } else if (envelope->kind == MS_DONE) {
        ms_transfer_end(receive);
    } else if (envelope->flags & MS_CANNOT_MAP) {
        begin_bulk(receive);
    } else if (state->phase == MS_AGREED && envelope->flags & MS_CAN_PUSH) {
        grant_push(receive, NULL);
    } else if (state->phase == MS_AGREED) {
        state->waits_since = ms_now_ns();
        ms_engine_watch(&receive->task);
    }
}

static bool poll_receive(struct ms_task *task)
{
    struct ms_transfer *receive = ms_transfer_of(task);
    struct ms_transfer_state *state = &receive->state;

    if (state->phase == MS_AGREED) {
        answer_late(receive);
        return true;
    }
    if (state->phase == MS_COPYING) { /* it has been unpacked on the host */
        ms_transfer_count_copied(receive);
        ms_transfer_end(receive);
        return false;
    }

    bool moving = ms_pipeline_poll(receive);
    if (receive->bulk->finished < state->length)
        return moving;
    if (task->device && state->staging.bytes) {
        state->phase = MS_COPYING;
        ms_engine_unwatch(task);
        ms_engine.worked = true;
    } else if (state->staging.bytes) {
        copy_from(receive, ms_view_of_block(state->staging.only));
    } else {
        ms_transfer_end(receive);
    }
    return false;
}

static bool map_offer(struct ms_transfer_state *state, struct ms_device *device,
                      struct ms_view *view)
{
    struct ms_remote_layout *remote = state->remote_layout;
    struct ms_view words;

    if (!ms_ipc_open(state->peer.endpoint, &state->remote, device, view, &state->mapping))
        return false;
    if (!remote)
        return true;

    const struct ms_offer_layout *offer = &remote->offered;
    if (!ms_ipc_open(state->peer.endpoint, &offer->words, view->device, &words, &remote->mapping))
        return false;
    remote->words.at = words.at;
    remote->copy = (struct ms_layout_copy){.device = view->device, .words = &remote->words};
    remote->layout = (struct ms_layout){.unit = (unsigned)offer->unit, .copies = &remote->copy};
    view->at = (char *)((uintptr_t)view->at + (uintptr_t)offer->origin);
    view->layout = &remote->layout;
    return true;
}

static void pull(struct ms_transfer *receive, const struct ms_gate *gate)
{
    struct ms_transfer_state *state = &receive->state;
    struct ms_device *device =
        ms_gate_is_on_stream(gate) ? gate->copier.device : receive->task.device;
    struct ms_view from;

    if (!map_offer(state, device, &from)) {
        state->cannot_pull = true;
        return;
    }
    ms_engine_unwatch(&receive->task);
    ms_transfer_tell(receive, (struct ms_envelope){.kind = MS_PULLING}, NULL);
    state->owes_done = true;
    copy_from(receive, from);
}

static void say_cannot_pull(struct ms_transfer *receive)
{
    uint8_t flags = receive->state.peer.endpoint->unmappable ? MS_CANNOT_MAP : 0;

    receive->state.said_cannot_pull = true;
    ms_transfer_tell(receive, (struct ms_envelope){.kind = MS_CANNOT_PULL, .flags = flags}, NULL);
}

static unsigned serve(struct ms_task *task, struct ms_gate *gate)
{
    struct ms_transfer *receive = ms_transfer_of(task);
    struct ms_transfer_state *state = &receive->state;
    unsigned need;

    if (gate->goal == MS_GOAL_UNDERWAY)
        return 0;
    if (state->phase == MS_AGREED && state->filled && !state->cannot_pull &&
        ms_gate_is_committed(gate))
        pull(receive, gate);
    if (state->phase == MS_AGREED && state->cannot_pull && !state->said_cannot_pull)
        say_cannot_pull(receive);

    switch (state->phase) {
    case MS_AGREED:
        return state->filled && !state->cannot_pull ? MS_NEED_COPIES : MS_NEED_MATCH;
    case MS_AWAITING:
        return state->arena ? MS_NEED_COPIES : MS_NEED_PEER;
    case MS_IN_BULK:
        return task->device && state->staging.bytes ? ms_pipeline_serve(receive, gate)
                                                    : MS_NEED_PEER;
    case MS_COPYING:
        need = ms_pipeline_serve(receive, gate);
        if (state->copied == state->total)
            ms_transfer_end(receive);
        return need;
    default:
        return MS_NEED_MATCH;
    }
}

static void cancel(struct ms_task *task)
{
    struct ms_transfer *receive = ms_transfer_of(task);

    if (receive->state.phase != MS_UNMATCHED)
        return;
    ms_match_withdraw(&receive->posted);
    ms_fifo_count_posted(receive, -1);
    task->cancelled = true;
    ms_transfer_end(receive);
}

static const struct ms_pattern *expects(const struct ms_task *task)
{
    return &ms_transfer_of(task)->spec.pattern;
}

const struct ms_task_ops ms_receive_ops = {
    .route = &ms_message_route,
    .prepare = prepare,
    .start = start,
    .serve = serve,
    .poll = poll_receive,
    .cancel = cancel,
    .clone = ms_transfer_clone,
    .describe = ms_transfer_describe,
    .expects = expects,
    .destroy = ms_transfer_destroy,
};
