/* A send has to complete once it is matched, though its receiver may be in a call that we never see
 * return. And programs count on small sends to complete with no receive at all. So a send that has
 * waited for a while moves its data itself. The placeholder of a large one is synchronous, so that
 * it moves only what a receive has room for. */
#include "config.h"

#include "bypass/send.h"

#include "util/summary.h"

/* A receiver gets about as long to pull as the sender's way would cost more. */
enum {
    COPY_GRACE_NS = 25000,
    FILE_GRACE_NS = 500000,
    SPILLED_BYTES_PER_NS = 2
};

static bool is_small(const struct ms_bypass_op *send)
{
    return send->buffer.bytes <= MS_RNDV_INLINE_BYTES;
}

static bool needs_receive(const struct ms_bypass_op *send)
{
    return send->synchronous || !is_small(send);
}

int ms_send_prepare(struct ms_bypass_op *send, struct ms_copier *copier)
{
    return send->buffer.view.device ? ms_rndv_prepare(send->comm, send->rank, send->tag,
                                                      &send->buffer, copier, &send->rndv_send)
                                    : MPI_SUCCESS;
}

void ms_send_post(struct ms_bypass_op *send)
{
    const uint64_t *placeholder = ms_rndv_publish(send->rndv_send);

    send->state = MS_BYPASS_IN_MPI;
    ms_summary_add(send->name, MS_BYTES_MAPPED, send->buffer.bytes);
    int code = (needs_receive(send) ? PMPI_Issend : PMPI_Isend)(placeholder, MS_PLACEHOLDER_BYTES,
                                                                MPI_BYTE, send->rank, send->tag,
                                                                send->comm->handle, &send->inner);
    ms_must(ms_error_from_mpi(code, "sending a placeholder"));
}

void ms_send_deliver(struct ms_bypass_op *send)
{
    send->sending_since = send->next_push = 0;
    if (!send->rndv_send)
        ms_bypass_enter(send, MS_BYPASS_DONE);
    else
        ms_bypass_enter(send, needs_receive(send) ? MS_BYPASS_DELIVERED : MS_BYPASS_SENDING);
}

static void poll(struct ms_bypass_op *send)
{
    if (send->state == MS_BYPASS_DELIVERED && ms_rndv_is_matched(send->rndv_send))
        ms_bypass_enter(send, MS_BYPASS_SENDING);
    if (send->state == MS_BYPASS_SENDING && ms_rndv_has_left(send->rndv_send)) {
        ms_rndv_release(send->rndv_send);
        send->rndv_send = NULL;
        ms_bypass_enter(send, MS_BYPASS_DONE);
    }
}

/* The MPI may report the match before the placeholder is in its buffer, so this is tried again. */
static void push_if_overdue(struct ms_bypass_op *send, uint64_t waited, bool is_away)
{
    if (is_small(send) || waited < MS_MAX(send->next_push, is_away ? 0 : COPY_GRACE_NS))
        return;
    send->next_push = 2 * waited + 1;
    ms_rndv_push(send->rndv_send);
}

static bool is_spill_overdue(const struct ms_bypass_op *send, uint64_t waited, bool is_away)
{
    uint64_t grace = is_small(send) ? COPY_GRACE_NS : FILE_GRACE_NS;

    if (is_away)
        return is_small(send) || waited > COPY_GRACE_NS;
    return waited > grace + send->buffer.bytes / SPILLED_BYTES_PER_NS;
}

/* One launch spills all the small ones. */
static void move_overdue(struct ms_bypass_op *const *ops, size_t count, bool are_awaited)
{
    struct ms_copier copier = {0};
    struct ms_list spilling = {0};
    uint64_t now = ms_now_ns();

    for (size_t i = 0; i < count; i++) {
        struct ms_bypass_op *send = ops[i];
        if (!send->sends || send->state != MS_BYPASS_SENDING || (!are_awaited && !is_small(send)))
            continue;
        if (!send->sending_since)
            send->sending_since = now;

        uint64_t waited = now - send->sending_since;
        bool is_away = ms_rndv_is_receiver_away(send->rndv_send);
        push_if_overdue(send, waited, is_away);
        if (is_spill_overdue(send, waited, is_away) &&
            ms_rndv_begin_spill(send->rndv_send, &copier))
            ms_list_append(&spilling, &send->link);
    }
    ms_must(ms_copier_flush(&copier, MPI_SUCCESS)); /* the receivers have been promised the data */
    MS_EACH(link, &spilling) {
        struct ms_bypass_op *send = MS_CONTAINER(link, struct ms_bypass_op, link);
        ms_rndv_end_spill(send->rndv_send);
        poll(send);
    }
}

void ms_send_progress(struct ms_bypass_op *const *ops, size_t count, bool are_awaited)
{
    for (size_t i = 0; i < count; i++)
        if (ops[i]->sends)
            poll(ops[i]);
    move_overdue(ops, count, are_awaited);
}
