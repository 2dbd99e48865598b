/* A send has to complete once it is matched, though its receiver may be in a call that we never see
 * return. And programs count on small sends to complete with no receive at all. So a send that has
 * waited for a while moves its data itself. The placeholder of a large one is synchronous, so that
 * it moves only what a receive has room for. */
#include "config.h"

#include "bypass/send.h"

#include "transport/obstacle.h"
#include "util/log.h"

/* A receiver gets about as long to pull as the sender's way would cost more. */
enum {
    COPY_GRACE_NS = 25000,
    FILE_GRACE_NS = 500000,
    SPILLED_BYTES_PER_NS = 2
};

static bool is_small(const struct ms_bypass_op *send)
{
    return send->buffer.bytes <= MS_RTS_INLINE_BYTES;
}

static bool needs_receive(const struct ms_bypass_op *send)
{
    return send->synchronous || !is_small(send);
}

void ms_send_trace_fallback(const struct ms_bypass_op *send, const char *why)
{
    ms_trace("%s: goes through the MPI to rank %d: %s", send->name, send->rank, why);
}

static const char *why_not_offered(const struct ms_bypass_op *send, const struct ms_endpoint *to)
{
    const char *obstacle = ms_obstacle_find(to, send->buffer.view.device);

    if (ms_settings.native.value == MS_ON)
        return "MPISTREAM_NATIVE is on";
    if (send->buffer.bytes < MS_PLACEHOLDER_BYTES)
        return "it is shorter than a placeholder";
    if (obstacle)
        return obstacle;
    if (!ms_endpoint_can_map(to, send->buffer.view.device))
        return "the trial between the two GPUs has not been made yet";
    return send->buffer.bytes <= MS_EAGER_BYTES
               ? "it is small, and its allocation is new or cannot be mapped as it is"
               : "too many sends are under way, or there is no device staging for it";
}

int ms_send_prepare(struct ms_bypass_op *send, struct ms_copier *copier)
{
    const struct ms_buffer *buffer = &send->buffer;

    if (!buffer->view.device)
        return MPI_SUCCESS;

    int err = ms_rts_prepare(send->comm, send->rank, send->tag, buffer,
                             ms_bypass_export_holder(send), copier, &send->rts_send);
    const struct ms_neighbour *to =
        err || send->rts_send ? NULL : ms_bypass_peer(send->comm, send->rank);
    if (!to)
        return err;
    if (ms_settings.log.value >= MS_LOG_TRACE)
        ms_send_trace_fallback(send, why_not_offered(send, to->endpoint));
    if (ms_settings.native.value != MS_ON)
        ms_obstacle_note(to->endpoint, buffer->view.device, buffer->bytes);
    return MPI_SUCCESS;
}

void ms_send_post(struct ms_bypass_op *send)
{
    const uint64_t *placeholder = ms_rts_publish(send->rts_send);

    ms_bypass_enter(send, MS_BYPASS_IN_MPI);
    ms_trace("%s: offering %zu bytes to rank %d, by a placeholder", send->name, send->buffer.bytes,
             send->rank);
    int code = (needs_receive(send) ? PMPI_Issend : PMPI_Isend)(placeholder, MS_PLACEHOLDER_BYTES,
                                                                MPI_BYTE, send->rank, send->tag,
                                                                send->comm->handle, &send->inner);
    ms_must(ms_error_from_mpi(code, "sending a placeholder"));
}

void ms_send_deliver(struct ms_bypass_op *send)
{
    send->next_push = 0;
    if (!send->rts_send)
        ms_bypass_enter(send, MS_BYPASS_DONE);
    else
        ms_bypass_enter(send, needs_receive(send) ? MS_BYPASS_DELIVERED : MS_BYPASS_SENDING);
}

static void poll(struct ms_bypass_op *send)
{
    if (send->state == MS_BYPASS_DELIVERED && ms_rts_is_matched(send->rts_send))
        ms_bypass_enter(send, MS_BYPASS_SENDING);
    if (send->state == MS_BYPASS_SENDING && ms_rts_has_left(send->rts_send)) {
        ms_rts_count(send->rts_send, send->name);
        ms_rts_release(send->rts_send);
        send->rts_send = NULL;
        ms_bypass_enter(send, MS_BYPASS_DONE);
    }
}

/* The MPI may report the match before the placeholder is in its buffer, so this is tried again. */
static void push_if_overdue(struct ms_bypass_op *send, uint64_t waited, bool is_away)
{
    const bool is_urgent = is_away || ms_rts_wants_push(send->rts_send);

    if (is_small(send) || waited < MS_MAX(send->next_push, is_urgent ? 0 : COPY_GRACE_NS))
        return;
    send->next_push = 2 * waited + 1;
    ms_rts_push(send->rts_send);
}

static bool is_spill_overdue(const struct ms_bypass_op *send, uint64_t waited, bool is_away)
{
    uint64_t grace = is_small(send) ? COPY_GRACE_NS : FILE_GRACE_NS;

    if (is_away)
        return is_small(send) || waited > COPY_GRACE_NS;
    return waited > grace + send->buffer.bytes / SPILLED_BYTES_PER_NS;
}

/* One launch spills all the small ones. */
static void move_overdue(struct ms_bypass_op *const *ops, size_t count, bool moves_small,
                         bool moves_large)
{
    struct ms_copier copier = {0};
    struct ms_list spilling = {0};

    for (size_t i = 0; i < count; i++) {
        struct ms_bypass_op *send = ops[i];
        if (!send->sends || send->state != MS_BYPASS_SENDING ||
            !(is_small(send) ? moves_small : moves_large))
            continue;

        uint64_t waited = ms_rts_idle_ns(send->rts_send);
        bool is_away = ms_rts_is_receiver_away(send->rts_send);
        push_if_overdue(send, waited, is_away);
        if (is_spill_overdue(send, waited, is_away) && ms_rts_begin_spill(send->rts_send, &copier))
            ms_list_append(&spilling, &send->link);
    }
    ms_must(ms_copier_flush(&copier, MPI_SUCCESS)); /* the receivers have been promised the data */
    MS_EACH(link, &spilling) {
        struct ms_bypass_op *send = MS_CONTAINER(link, struct ms_bypass_op, link);
        ms_rts_end_spill(send->rts_send);
        poll(send);
    }
}

void ms_send_progress(struct ms_bypass_op *const *ops, size_t count, bool are_awaited,
                      bool awaits_messages)
{
    for (size_t i = 0; i < count; i++)
        if (ops[i]->sends)
            poll(ops[i]);
    move_overdue(ops, count, !awaits_messages, are_awaited);
}
