/* Queues the copies of transfers, step by step. */
#include "config.h"

#include "p2p/pipeline.h"

#include "engine/deferred.h"
#include "engine/engine.h"
#include "p2p/help.h"

enum {
    LEAST_TIMEOUT_NS = 10000000,
    BYTES_PER_NS = 8 /* it waits about as long as the message would take */
};

/* What the gate that serves a transfer is to it. The two starts differ only if it is windowed. */
enum gate_role {
    WAIT,          /* makes all its copies */
    START,         /* fills one window, and leaves the rest to the wait or a worker */
    BLOCKING_START /* makes all its copies, since a worker's could be stuck behind a stream */
};

/* Whether the message is longer than the window, and so is staged in several pieces. */
static bool is_windowed(const struct ms_transfer_state *state)
{
    return state->staging.pieces;
}

static size_t finished_in(const struct ms_transfer *transfer)
{
    return transfer->state.in_bulk ? transfer->bulk->finished : 0;
}

/* With may_stretch, it takes one more piece if the window has stood still for long. */
static void slide(struct ms_transfer *transfer, bool may_stretch)
{
    struct ms_transfer_state *state = &transfer->state;
    struct ms_staging *staging = &state->staging;
    size_t first = transfer->spec.sends ? finished_in(transfer) : state->copied;
    size_t used = transfer->spec.sends ? state->queued : finished_in(transfer);
    size_t dropped = staging->dropped;
    uint64_t now = ms_now_ns();

    ms_staging_slide(staging, first, first + ms_staging_window());
    if (staging->dropped > dropped || !state->waits_since)
        state->waits_since = now;
    if (may_stretch && used == staging->taken &&
        now - state->waits_since > LEAST_TIMEOUT_NS + staging->bytes / BYTES_PER_NS)
        ms_staging_slide(staging, first, used + MS_PIECE_BYTES);
}

/* Where the next copy should end. Each launch of a gate that does not spin is one step. */
static size_t end_of_step(const struct ms_transfer *transfer, const struct ms_gate *gate)
{
    const struct ms_transfer_state *state = &transfer->state;
    const struct ms_staging *staging = &state->staging;
    bool is_stepwise = gate->plan.may_spin || ms_gate_has_spare_launch(gate) || is_windowed(state);

    if (!staging->bytes)
        return state->total;

    size_t held = MS_MIN(staging->taken, state->total);
    size_t ready = transfer->spec.sends || !state->in_bulk ? held : finished_in(transfer);
    if (!is_stepwise)
        return ready == state->total ? ready : state->queued;
    if (state->pending)
        return state->queued;
    if (transfer->spec.sends) /* the network is the slower, so steps can double */
        return MS_MIN(ready, MS_MAX(2 * state->queued, ms_bulk_chunk(state->total)));

    size_t least = ms_gate_is_on_stream(gate) && gate->launches_left > 1
                       ? MS_MIN(state->total, ms_staging_window()) / MS_BULK_DEPTH
                       : 0;
    return ready == held || ready - state->queued >= least ? ready : state->queued;
}

static void queue_step(struct ms_transfer *transfer, struct ms_gate *gate)
{
    struct ms_transfer_state *state = &transfer->state;

    for (size_t end = end_of_step(transfer, gate); state->queued < end;) {
        struct ms_copy copy = {ms_view_from(state->to, state->queued),
                               ms_view_from(state->from, state->queued), end - state->queued,
                               .shared = state->shared, .pending = &state->pending};
        if (is_windowed(state))
            *(transfer->spec.sends ? &copy.to : &copy.from) =
                ms_staging_view(&state->staging, state->queued, &copy.bytes);
        ms_gate_copy(gate, copy);
        state->queued += copy.bytes;
    }
}

bool ms_pipeline_help(struct ms_transfer *receive, struct ms_gate *gate)
{
    ms_transfer_count_copied(receive);
    queue_step(receive, gate);
    return receive->state.pending;
}

static enum gate_role role_of(const struct ms_gate *gate)
{
    if (gate->goal == MS_GOAL_COMPLETE)
        return WAIT;
    return ms_engine.ever_enqueued ? BLOCKING_START : START;
}

static bool is_all_queued(const struct ms_transfer_state *state)
{
    return state->queued >= state->total;
}

/* A peer waits for a send's data, for a DONE, or for a receive to make room for more. */
static bool peer_awaits_copies(const struct ms_transfer *transfer)
{
    const struct ms_transfer_state *state = &transfer->state;

    if (!state->pending)
        return false;
    return transfer->spec.sends || state->owes_done || !is_all_queued(state);
}

/* What a gate needs to go on, once it has queued what it could. */
static unsigned needs_of(const struct ms_transfer *transfer, enum gate_role role)
{
    const struct ms_transfer_state *state = &transfer->state;
    size_t due = role == START && is_windowed(state) ? state->staging.taken : state->total;
    unsigned need = 0;

    if (peer_awaits_copies(transfer))
        need |= MS_NEED_HASTE;
    if (state->queued < due)
        need |= MS_NEED_COPIES;
    return need;
}

unsigned ms_pipeline_serve(struct ms_transfer *transfer, struct ms_gate *gate)
{
    struct ms_transfer_state *state = &transfer->state;
    enum gate_role role = role_of(gate);

    ms_transfer_count_copied(transfer);
    if (transfer->task.offloaded) /* a worker makes the copy, on the host */
        return role == WAIT ? MS_NEED_PEER : 0;

    if (!is_windowed(state)) {
        queue_step(transfer, gate);
        return needs_of(transfer, role);
    }

    if (ms_gate_is_programs(gate))
        ms_deferred_copies_note(&transfer->task, false);
    slide(transfer, role == BLOCKING_START);
    queue_step(transfer, gate);
    if (role == BLOCKING_START && !is_all_queued(state))
        ms_help_receives(transfer->task.device, gate);
    return needs_of(transfer, role);
}

/* Moves the window along between gates, and says whether a worker has to make the copies. */
static void poll_window(struct ms_transfer *transfer)
{
    const struct ms_transfer_state *state = &transfer->state;
    const struct ms_gate *server = ms_transfer_server(transfer);
    bool is_before_wait = !server || server->goal == MS_GOAL_UNDERWAY;
    bool stretches = !transfer->spec.sends && ms_engine.ever_enqueued;

    slide(transfer, is_before_wait && stretches);

    size_t staged = transfer->spec.sends ? state->queued : state->staging.taken;
    ms_deferred_copies_note(&transfer->task, !stretches && ms_transfer_is_unattended(transfer) &&
                                                 staged < state->length);
}

bool ms_pipeline_poll(struct ms_transfer *transfer)
{
    struct ms_transfer_state *state = &transfer->state;
    size_t ready = state->length;

    ms_transfer_count_copied(transfer);
    if (is_windowed(state))
        poll_window(transfer);
    if (state->staging.bytes)
        ready = MS_MIN(ready, transfer->spec.sends ? state->copied : state->staging.taken);
    return ms_bulk_poll(transfer->bulk, ready);
}

void ms_pipeline_begin(struct ms_transfer *transfer)
{
    if (is_windowed(&transfer->state) && !transfer->spec.sends)
        ms_help_add(transfer);
}

void ms_pipeline_end(struct ms_transfer *transfer)
{
    if (is_windowed(&transfer->state) && !transfer->spec.sends)
        ms_help_remove(transfer);
    ms_staging_close(&transfer->state.staging);
}
