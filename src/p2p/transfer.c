/* What sends and receives have in common, and the sorting of incoming messages. */
#include "config.h"

#include "p2p/transfer.h"

#include <stdio.h>

#include "comm/comm.h"
#include "device/cuda.h"
#include "engine/engine.h"
#include "engine/native.h"
#include "kernel_route/p2p/fifo.h"
#include "p2p/fetch.h"
#include "p2p/pending.h"
#include "p2p/pipeline.h"
#include "p2p/protocol.h"
#include "util/memory.h"
#include "util/summary.h"

enum {
    OVERLAP_FROM = 4 << 20 /* bytes; below this, more launches cost more than they hide */
};

_Static_assert(sizeof(struct ms_transfer) <= 1024, "malloc is slower for larger blocks");

static struct ms_map enrolled;
static uint64_t last_id;

int ms_transfer_create(struct ms_comm *comm, const char *name, const struct ms_transfer_spec *spec,
                       struct ms_transfer **out)
{
    struct ms_transfer *transfer = ms_malloc(sizeof *transfer);

    if (!transfer)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a message");
    memset(transfer, 0, offsetof(struct ms_transfer, state));
    ms_task_init(&transfer->task, spec->sends ? &ms_send_ops : &ms_receive_ops, comm, name);
    transfer->task.device = spec->buffer.view.device;
    transfer->task.lingers = spec->sends;
    transfer->spec = *spec;
    ms_layout_retain(spec->buffer.view.layout);
    *out = transfer;
    return MPI_SUCCESS;
}

int ms_transfer_clone(struct ms_task *task, struct ms_task **clone)
{
    struct ms_transfer *transfer;
    int err = ms_transfer_create(task->comm, task->name, &ms_transfer_of(task)->spec, &transfer);

    if (!err)
        *clone = &transfer->task;
    return err;
}

void ms_transfer_destroy(struct ms_task *task)
{
    struct ms_transfer *transfer = ms_transfer_of(task);

    ms_export_release(transfer->exported);
    ms_buffer_close(&transfer->spec.buffer);
    ms_block_release(transfer->early);
    free(transfer->message);
    free(transfer->bulk);
    free(transfer);
}

static bool can_map(const struct ms_group *group, int rank, struct ms_device *device)
{
    if (rank == MPI_ANY_SOURCE)
        return group->node_count == 1;
    return ms_endpoint_can_map(ms_group_peer(group, rank).endpoint, device);
}

bool ms_transfer_can_offer(const struct ms_comm *comm, int rank, const struct ms_buffer *buffer,
                           const struct ms_rkey *rkey)
{
    return rkey->id && buffer->view.device && can_map(comm->group, rank, buffer->view.device) &&
           ms_rndv_can_offer(ms_group_peer(comm->group, rank).endpoint, buffer, rkey);
}

static void reserve_staging(struct ms_task *task, struct ms_pool *pinned, size_t bytes)
{
    size_t window = ms_staging_window();

    if (bytes <= window)
        ms_task_reserve(task, pinned, bytes);
    for (size_t held = 0; bytes > window && held < window; held += MS_PIECE_BYTES)
        ms_task_reserve(task, pinned, MS_PIECE_BYTES);
}

/* A receive uses no ring. */
static void reserve_on_device(struct ms_task *task, bool sends, struct ms_device *device,
                              size_t bytes)
{
    struct ms_reservation staging = ms_rndv_staging_for(device, bytes);

    if (staging.pool && (sends || staging.pool == &device->arena))
        ms_task_reserve(task, staging.pool, staging.bytes);
}

bool ms_transfer_estimate(struct ms_task *task, bool sends, int rank,
                          const struct ms_buffer *buffer, const struct ms_rkey *rkey)
{
    struct ms_estimate *estimate = &task->estimate;
    const struct ms_group *group = task->comm->group;
    struct ms_device *device = buffer->view.device;
    size_t bytes = buffer->bytes;
    bool small = bytes <= MS_EAGER_BYTES;

    estimate->outlasts = estimate->outlasts || (sends && (device || !small));
    if (!device)
        return false;

    bool near = can_map(group, rank, device);
    bool zero_copy = sends && ms_transfer_can_offer(task->comm, rank, buffer, rkey);
    bool native = !near && rank != MPI_ANY_SOURCE && !ms_group_peer(group, rank).endpoint->inbox &&
                  ms_native_suits_bulk(buffer, rkey, task->blocks);
    unsigned launches = near || native || bytes < OVERLAP_FROM ? 1 : MS_BULK_DEPTH;

    if (!small || buffer->view.layout)
        estimate->blocks += ms_copier_blocks(device, bytes * (buffer->view.layout ? 8 : 1), !near);
    estimate->bytes += bytes;
    if (!sends)
        estimate->wait_launches = MS_MAX(estimate->wait_launches, launches);
    else if (!zero_copy)
        estimate->start_launches = MS_MAX(estimate->start_launches, launches);

    if (!near && !small && !native)
        reserve_staging(task, &device->pinned, bytes);
    else if (near && (sends ? !zero_copy : !small && !rkey->id))
        reserve_on_device(task, sends, device, bytes);
    return zero_copy;
}

void ms_transfer_refresh(struct ms_transfer *transfer, const struct ms_place *place)
{
    struct ms_transfer_spec *spec = &transfer->spec;
    bool is_captured = place && place->capture;
    bool is_declared = spec->persistent || is_captured;
    bool exports = spec->buffer.bytes > MS_EAGER_BYTES && !spec->snapshot;

    /* Short messages do not depend on the allocation, and asking CUDA about it is slow. */
    if (is_declared && (exports || spec->buffer.view.pinned))
        ms_buffer_refresh(&spec->buffer, is_captured);
    if (exports)
        ms_export_buffer(&spec->buffer, spec->sends, is_declared ? &transfer->exported : NULL,
                         &spec->rkey);
}

void ms_transfer_enroll(struct ms_transfer *transfer)
{
    transfer->state.id = ++last_id;
    ms_must(ms_map_put(&enrolled, last_id, transfer));
}

void ms_transfer_tell(struct ms_transfer *transfer, struct ms_envelope envelope,
                      const void *payload)
{
    const struct ms_peer *peer = &transfer->state.peer;

    envelope.to = transfer->state.peer_id;
    envelope.from = transfer->state.id;
    if (envelope.kind == MS_RTS)
        ms_fifo_stamp(transfer->task.comm, transfer->spec.pattern.source, &envelope);
    ms_must(ms_peer_send(peer, &envelope, ms_view_of_host(payload)));
    ms_engine.worked = true;
}

static void copy_on_host(struct ms_task *task)
{
    const struct ms_transfer_state *state = &ms_transfer_of(task)->state;

    ms_copy_on_host(state->to, state->from, state->total);
}

void ms_transfer_begin_copy(struct ms_transfer *transfer, struct ms_view to, struct ms_view from,
                            size_t total)
{
    struct ms_transfer_state *state = &transfer->state;

    state->to = to;
    state->from = from;
    state->total = total;
    state->queued = state->copied = 0;
    if (to.device || from.device || state->phase == MS_IN_BULK)
        return;
    state->queued = total;
    if (total > MS_EAGER_BYTES)
        ms_task_offload(&transfer->task, copy_on_host);
    else
        copy_on_host(&transfer->task);
    ms_transfer_count_copied(transfer);
}

bool ms_transfer_has_copies(const struct ms_transfer *transfer)
{
    const struct ms_transfer_state *state = &transfer->state;

    return __atomic_load_n(&state->pending, __ATOMIC_ACQUIRE) ||
           (transfer->spec.sends ? ms_rndv_is_filling(&state->send.data)
                                 : ms_rndv_is_pulling(&state->receive.data));
}

bool ms_transfer_go_native(struct ms_transfer *transfer)
{
    return !transfer->state.peer.endpoint->inbox && !transfer->early &&
           ms_native_takes_bulk(&transfer->spec.buffer, &transfer->spec.rkey, transfer->task.blocks,
                                &transfer->state.has_begun_native);
}

/* The host packs all at once, and a ring cannot tell its sender to wait for a piece. */
int ms_transfer_stage(struct ms_transfer *transfer, struct ms_device *device, size_t bytes,
                      struct ms_view *staged)
{
    struct ms_transfer_state *state = &transfer->state;
    bool is_whole = !device || !state->peer.fabric ||
                    (!transfer->spec.sends && state->peer.fabric->comm == MPI_COMM_NULL);

    int err = ms_staging_open(&state->staging, device ? &device->pinned : NULL, bytes, is_whole);
    if (err)
        return err;
    if (state->staging.only)
        ms_block_turn(&state->staging.only, !transfer->spec.sends);
    *staged = ms_staging_view(&state->staging, 0, &bytes);
    return MPI_SUCCESS;
}

void ms_transfer_begin_bulk(struct ms_transfer *transfer, struct ms_view view, size_t whole,
                            int tag)
{
    const struct ms_staging *staging = &transfer->state.staging;

    transfer->state.phase = MS_IN_BULK;
    transfer->state.in_bulk = true;
    if (view.device)
        ms_cuda_lend_context(view.device);
    if (!transfer->bulk && !(transfer->bulk = ms_malloc(sizeof *transfer->bulk)))
        ms_error_abort(ms_fail(MPI_ERR_NO_MEM, "no host memory for a message under way"));
    *transfer->bulk = (struct ms_bulk){.peer = transfer->state.peer,
                                       .at = view.at,
                                       .staging = staging->pieces ? staging : NULL,
                                       .device = view.device,
                                       .bytes = transfer->state.length,
                                       .chunk = ms_bulk_chunk(whole),
                                       .tag = tag,
                                       .sending = transfer->spec.sends};
    ms_pipeline_begin(transfer);
    ms_engine_watch(&transfer->task);
}

static void count_bytes(const struct ms_transfer *send)
{
    const struct ms_transfer_state *state = &send->state;
    size_t mapped = state->pulled + (state->in_bulk ? 0 : state->length);
    const char *name = send->task.name;

    if (state->in_bulk)
        ms_summary_add(name, ms_bulk_is_local(send->bulk) ? MS_BYTES_SHARED : MS_BYTES_MPI,
                       state->length);
    ms_summary_add(name, MS_BYTES_MAPPED, mapped);
    ms_summary_add(name, MS_BYTES_RELAYED, state->send.is_relayed ? mapped : state->pulled);
}

void ms_transfer_end(struct ms_transfer *transfer)
{
    struct ms_transfer_state *state = &transfer->state;

    state->phase = MS_ENDED;
    state->total = state->queued;
    ms_engine_unwatch(&transfer->task);
    if (state->copied != state->queued ||
        (transfer->spec.sends && ms_rndv_is_filling(&state->send.data)))
        return;

    if (transfer->spec.sends)
        count_bytes(transfer);
    if (state->owes_done)
        ms_transfer_tell(transfer, (struct ms_envelope){.kind = MS_DONE}, NULL);
    if (state->id)
        ms_map_remove(&enrolled, state->id);
    if (state->has_begun_native)
        ms_native_end();
    state->has_begun_native = false;
    (transfer->spec.sends ? ms_send_rndv_close : ms_receive_rndv_close)(transfer);
    ms_pipeline_end(transfer);
    ms_task_complete(&transfer->task);
}

void ms_transfer_give_up(struct ms_transfer *transfer, int err)
{
    if (transfer->task.parent)
        ms_error_abort(err); /* the other ranks of the collective would wait for ever */
    ms_error_keep(&transfer->task.error, err);
    transfer->task.bytes = transfer->state.length = 0;
    ms_transfer_end(transfer);
}

void ms_transfer_describe(const struct ms_task *task, char *text, size_t room)
{
    const struct ms_transfer *transfer = ms_transfer_of(task);
    const struct ms_pattern *pattern = &transfer->spec.pattern;
    char peer[32] = "any rank";
    char tag[32] = "any tag";

    if (pattern->source != MPI_ANY_SOURCE)
        snprintf(peer, sizeof peer, "rank %d", pattern->source);
    if (pattern->tag != MPI_ANY_TAG)
        snprintf(tag, sizeof tag, "tag %d", pattern->tag);
    if (transfer->state.phase == MS_UNMATCHED)
        snprintf(text, room,
                 "%s to %s %s; likely it has not made that call, or its stream has not "
                 "got there",
                 peer, transfer->spec.sends ? "receive" : "send", tag);
    else
        snprintf(text, room,
                 "the copy of its matched message (%s, %s); likely a GPU does not run "
                 "that copy behind other work that waits",
                 peer, tag);
}

static void cancel_arrival(const struct ms_envelope *envelope, const void *payload)
{
    struct ms_pattern pattern = {envelope->context, envelope->source, envelope->tag,
                                 envelope->index};
    struct ms_arrival *arrival = ms_match_find(&pattern, NULL);
    struct ms_return_address address;

    memcpy(&address, payload, sizeof address);
    while (arrival && arrival->envelope.from != envelope->from)
        arrival = ms_match_find(&pattern, arrival);
    struct ms_fabric *fabric = arrival ? ms_fabric_find(address.fabric) : NULL;
    if (!fabric)
        return;

    struct ms_peer peer = ms_fabric_peer(fabric, (int)address.rank);
    struct ms_envelope reply = {.kind = MS_CANCELLED, .to = envelope->from};
    if (ms_fetch_cancel(&peer, arrival)) {
        ms_fifo_remove(arrival);
        free(arrival);
        ms_must(ms_peer_send(&peer, &reply, ms_view_of_host(NULL)));
    }
    fabric->unsent--;
}

bool ms_transfer_deliver(const struct ms_envelope *envelope, const void *payload)
{
    if (envelope->kind == MS_CANCEL) {
        cancel_arrival(envelope, payload);
        return true;
    }
    if (envelope->kind == MS_EAGER || envelope->kind == MS_RTS)
        return ms_fifo_deliver(envelope, payload);
    if (envelope->kind == MS_HEADER || envelope->kind == MS_DATA)
        return ms_fetch_deliver(envelope, payload);

    /* An ASK may find that the receiver has pulled the message and gone. */
    struct ms_transfer *transfer = ms_map_get(&enrolled, envelope->to);
    if (transfer && transfer->state.is_pending)
        ms_pending_hear(transfer, envelope);
    else if (transfer && transfer->spec.sends)
        ms_send_hear(transfer, envelope);
    else if (transfer)
        ms_receive_rndv_hear(transfer, envelope);
    return true;
}

void ms_transfer_close(void)
{
    ms_map_clear(&enrolled, NULL);
    ms_match_close();
    ms_fetch_close();
}
