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
#include "p2p/help.h"
#include "p2p/protocol.h"
#include "util/memory.h"

enum {
    RIDES_IN_BATCH = 2048 /* so few bytes need no pinned memory */
};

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

static struct ms_view rest_of_buffer(const struct ms_transfer *receive)
{
    return ms_view_from(receive->spec.buffer.view, receive->state.pulled);
}

void ms_receive_copy(struct ms_transfer *receive, struct ms_view from)
{
    struct ms_transfer_state *state = &receive->state;

    state->phase = MS_COPYING;
    ms_transfer_begin_copy(receive, rest_of_buffer(receive), from, state->length);
    if (state->copied == state->total)
        ms_transfer_end(receive);
}

void ms_receive_in_bulk(struct ms_transfer *receive)
{
    struct ms_transfer_state *state = &receive->state;
    struct ms_view buffer = rest_of_buffer(receive);
    bool staged = (buffer.device && !ms_transfer_go_native(receive)) || buffer.layout;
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
    ms_receive_copy(receive, staged);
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
        ms_receive_in_bulk(receive);
    } else {
        ms_receive_rndv_open(receive, payload);
    }
}

static bool poll_receive(struct ms_task *task)
{
    struct ms_transfer *receive = ms_transfer_of(task);
    struct ms_transfer_state *state = &receive->state;

    if (state->phase == MS_AGREED)
        return ms_receive_rndv_poll(receive);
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
        ms_receive_copy(receive, ms_view_of_block(state->staging.only));
    } else {
        ms_transfer_end(receive);
    }
    return false;
}

static unsigned serve(struct ms_task *task, struct ms_gate *gate)
{
    struct ms_transfer *receive = ms_transfer_of(task);
    struct ms_transfer_state *state = &receive->state;
    unsigned need;

    if (gate->goal == MS_GOAL_UNDERWAY)
        return 0;
    if (state->helper && ms_help_is_under_way(receive, gate))
        return MS_NEED_COPIES;
    if (state->phase == MS_AGREED && (need = ms_receive_rndv_serve(receive, gate)))
        return need;

    switch (state->phase) {
    case MS_ENDED:
        return 0;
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

static bool is_arriving(const struct ms_task *task)
{
    enum ms_phase phase = ms_transfer_of(task)->state.phase;

    return phase == MS_IN_BULK || phase == MS_COPYING || phase == MS_ENDED;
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
    .is_arriving = is_arriving,
    .destroy = ms_transfer_destroy,
};
