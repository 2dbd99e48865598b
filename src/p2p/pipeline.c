/* Queues the copies of transfers, step by step. */
#include "config.h"

#include "p2p/pipeline.h"

#include "engine/engine.h"
#include "engine/rescue.h"
#include "util/thread.h"

enum {
    LEAST_PATIENCE_NS = 10000000,
    BYTES_PER_NS = 8 /* it waits about as long as the message would take */
};

static struct ms_list receives; /* with several pieces */

static struct ms_gate *server_of(const struct ms_transfer *transfer)
{
    return (transfer->task.parent ? transfer->task.parent : &transfer->task)->server;
}

static size_t finished_in(const struct ms_transfer *transfer)
{
    return transfer->flight.in_bulk ? transfer->bulk->finished : 0;
}

/* With may_stretch, it takes one more piece if the window has stood still for long. */
static void slide(struct ms_transfer *transfer, bool may_stretch)
{
    struct ms_flight *flight = &transfer->flight;
    struct ms_staging *staging = &flight->staging;

    if (!staging->pieces)
        return;

    size_t first = transfer->spec.sends ? finished_in(transfer) : flight->copied;
    size_t used = transfer->spec.sends ? flight->queued : finished_in(transfer);
    size_t dropped = staging->dropped;
    uint64_t now = ms_now_ns();

    ms_staging_slide(staging, first, first + ms_staging_window());
    if (staging->dropped > dropped || !flight->waits_since)
        flight->waits_since = now;
    if (may_stretch && used == staging->taken &&
        now - flight->waits_since > LEAST_PATIENCE_NS + staging->bytes / BYTES_PER_NS)
        ms_staging_slide(staging, first, used + MS_PIECE_BYTES);
}

/* Where the next copy should end. Each launch of a gate that does not spin is one step. */
static size_t end_of_step(const struct ms_transfer *transfer, const struct ms_gate *gate)
{
    const struct ms_flight *flight = &transfer->flight;
    const struct ms_staging *staging = &flight->staging;
    bool is_stepwise = gate->may_spin || ms_gate_has_spare_launch(gate) || staging->pieces;

    if (!staging->bytes)
        return flight->total;

    size_t held = MS_MIN(staging->taken, flight->total);
    size_t ready = transfer->spec.sends || !flight->in_bulk ? held : finished_in(transfer);
    if (!is_stepwise)
        return ready == flight->total ? ready : flight->queued;
    if (flight->pending)
        return flight->queued;
    if (transfer->spec.sends) /* the network is the slower, so steps can double */
        return MS_MIN(ready, MS_MAX(2 * flight->queued, ms_bulk_chunk(flight->total)));

    size_t least = gate->on_stream && gate->launches_left > 1
                       ? MS_MIN(flight->total, ms_staging_window()) / MS_BULK_DEPTH
                       : 0;
    return ready == held || ready - flight->queued >= least ? ready : flight->queued;
}

static void queue_step(struct ms_transfer *transfer, struct ms_gate *gate)
{
    struct ms_flight *flight = &transfer->flight;

    for (size_t end = end_of_step(transfer, gate); flight->queued < end;) {
        struct ms_copy copy = {ms_view_from(flight->to, flight->queued),
                               ms_view_from(flight->from, flight->queued), end - flight->queued,
                               .shared = flight->shared, .pending = &flight->pending};
        if (flight->staging.pieces)
            *(transfer->spec.sends ? &copy.to : &copy.from) =
                ms_staging_view(&flight->staging, flight->queued, &copy.bytes);
        ms_gate_copy(gate, copy);
        flight->queued += copy.bytes;
    }
}

static unsigned help_receives(const struct ms_device *device, struct ms_gate *gate)
{
    unsigned need = 0;

    MS_EACH(link, &receives) {
        struct ms_transfer *receive = MS_CONTAINER(link, struct ms_transfer, posted.link);
        struct ms_flight *flight = &receive->flight;
        const struct ms_gate *server = server_of(receive);

        ms_transfer_count_copied(receive);
        if (receive->task.device != device || flight->pending || (server && server != gate))
            continue;
        queue_step(receive, gate);
        flight->is_helped = true;
        need |= flight->pending ? MS_NEED_HASTE : 0;
    }
    return need;
}

unsigned ms_pipeline_serve(struct ms_transfer *transfer, struct ms_gate *gate)
{
    struct ms_flight *flight = &transfer->flight;
    bool is_start = gate->goal == MS_GOAL_UNDERWAY;
    bool holds = is_start && ms_engine.ever_enqueued;

    ms_transfer_count_copied(transfer);
    if (transfer->task.offloaded)
        return is_start ? 0 : MS_NEED_PEER;
    if ((flight->is_helped = flight->is_helped && flight->pending))
        return MS_NEED_COPIES; /* this gate must not end before those of the other */
    if (flight->staging.pieces && (gate->on_stream || !ms_thread_is_ours))
        ms_rescue_note(&transfer->task, false);
    slide(transfer, holds);
    queue_step(transfer, gate);

    bool is_awaited = transfer->spec.sends || flight->owes_done || flight->queued < flight->total;
    unsigned need = flight->pending && is_awaited ? MS_NEED_HASTE : 0;
    if (flight->queued <
        (is_start && !holds && flight->staging.pieces ? flight->staging.taken : flight->total))
        need |= MS_NEED_COPIES;
    if (holds && flight->staging.pieces && flight->queued < flight->total)
        need |= help_receives(transfer->task.device, gate);
    return need;
}

bool ms_pipeline_poll(struct ms_transfer *transfer)
{
    struct ms_flight *flight = &transfer->flight;
    const struct ms_gate *server = server_of(transfer);
    bool sends = transfer->spec.sends;
    size_t ready = flight->length;

    ms_transfer_count_copied(transfer);
    if (flight->staging.pieces) {
        bool is_alone = !server || server->goal == MS_GOAL_UNDERWAY;
        bool stretches = !sends && ms_engine.ever_enqueued;

        slide(transfer, is_alone && stretches);
        ms_rescue_note(&transfer->task,
                       !stretches && (!server || transfer->task.stranded_at) &&
                           (sends ? flight->queued : flight->staging.taken) < flight->length);
    }
    if (flight->staging.bytes)
        ready = MS_MIN(ready, sends ? flight->copied : flight->staging.taken);
    return ms_bulk_poll(transfer->bulk, ready);
}

void ms_pipeline_begin(struct ms_transfer *transfer)
{
    if (transfer->flight.staging.pieces && !transfer->spec.sends)
        ms_list_append(&receives, &transfer->posted.link);
}

void ms_pipeline_end(struct ms_transfer *transfer)
{
    if (transfer->flight.staging.pieces && !transfer->spec.sends)
        ms_list_remove(&receives, &transfer->posted.link);
    ms_staging_close(&transfer->flight.staging);
}
