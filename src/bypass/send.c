/* A send has to complete once it is matched, though its receiver may be in a call that we never see
 * return. And programs count on small sends to complete with no receive at all. So a send that has
 * waited for a while spills its data, and leaves the receiver to pull it from there. The
 * placeholder of a large one is synchronous, so that it spills only what a receive has room for. */
#include "config.h"

#include "bypass/send.h"

#include "util/summary.h"

enum {
    BUFFERED_BYTES = 64 << 10, /* as much as MPIs send without a receive */
    SMALL_GRACE_NS = 25000,
    LARGE_GRACE_NS = 500000
};

static bool is_small(const struct ms_passage *send)
{
    return send->buffer.bytes <= BUFFERED_BYTES;
}

int ms_send_prepare(struct ms_passage *send, struct ms_copier *copier)
{
    return send->buffer.view.device ? ms_handoff_prepare(send->circle, send->rank, send->tag,
                                                         &send->buffer, copier, &send->offered)
                                    : MPI_SUCCESS;
}

void ms_send_post(struct ms_passage *send)
{
    MPI_Comm comm = send->circle->handle;

    send->state = MS_PASSAGE_IN_MPI;
    ms_summary_add(send->name, MS_BYTES_MAPPED, send->buffer.bytes);
    ms_handoff_publish(send->offered);
    ms_must(ms_error_from_mpi(
        send->synchronous || !is_small(send)
            ? PMPI_Issend(NULL, 0, MPI_BYTE, send->rank, send->tag, comm, &send->inner)
            : PMPI_Isend(NULL, 0, MPI_BYTE, send->rank, send->tag, comm, &send->inner),
        "sending a placeholder"));
}

void ms_send_poll(struct ms_passage *send)
{
    if (send->state == MS_PASSAGE_IN_MPI && ms_passage_test(send)) {
        send->offering_since = 0;
        if (send->offered)
            send->state = MS_PASSAGE_OFFERING;
        else
            ms_passage_finish(send);
    }
    if (send->state == MS_PASSAGE_OFFERING && ms_handoff_has_left(send->offered)) {
        ms_handoff_release(send->offered);
        send->offered = NULL;
        ms_passage_finish(send);
    }
}

void ms_send_spill_overdue(struct ms_passage *const *passages, size_t count)
{
    struct ms_copier copier = {0};
    struct ms_list spilling = {0};
    uint64_t now = ms_now_ns();

    for (size_t i = 0; i < count; i++) {
        struct ms_passage *send = passages[i];
        if (send->state != MS_PASSAGE_OFFERING)
            continue;
        if (!send->offering_since)
            send->offering_since = now;
        if (now - send->offering_since > (is_small(send) ? SMALL_GRACE_NS : LARGE_GRACE_NS) &&
            ms_handoff_spill(send->offered, &copier))
            ms_list_append(&spilling, &send->link);
    }
    ms_must(ms_copier_flush(&copier, MPI_SUCCESS)); /* the receivers have been promised the data */
    MS_EACH(link, &spilling) {
        struct ms_passage *send = MS_CONTAINER(link, struct ms_passage, link);
        ms_handoff_reoffer(send->offered);
        ms_send_poll(send);
    }
}
