/* A probe finds what the next receive would, so it too has its place in the order of receives. */
#include "config.h"

#include "bypass/probe.h"

#include "bypass/receipt.h"
#include "util/memory.h"

/* Gives the handoff's length, or 0 if the message really is empty. With taken, it claims that. */
static size_t look_behind(struct ms_circle *circle, const struct ms_neighbour *from,
                          const MPI_Status *status, uint64_t order, struct ms_handoff **taken)
{
    struct ms_backoff backoff = {0};

    ms_bypass_lock();
    while (ms_handoff_peek(circle, from, status->MPI_TAG) &&
           !ms_receipt_settle_earlier(circle, status, order)) {
        ms_bypass_unlock();
        ms_backoff_yield(&backoff);
        ms_bypass_lock();
    }

    struct ms_handoff *handoff =
        (taken ? ms_handoff_claim : ms_handoff_peek)(circle, from, status->MPI_TAG);
    size_t bytes = handoff ? handoff->bytes : 0;
    ms_bypass_unlock();
    if (taken)
        *taken = handoff;
    return bytes;
}

static void attach(MPI_Message *handle, struct ms_circle *circle, struct ms_handoff *handoff)
{
    if (!ms_message_find(handle))
        ms_must(ms_message_remember(NULL, *handle)); /* the MPI has given the message up */

    struct ms_message *message = ms_message_find(handle);
    message->handoff = handoff;
    message->circle = ms_circle_retain(circle);
}

int ms_bypass_probe(struct ms_circle *circle, struct ms_comm *comm, int source, int tag, int *flag,
                    MPI_Message *handle, MPI_Status *status)
{
    uint64_t order = ms_receipt_order();
    struct ms_handoff *handoff = NULL;
    MPI_Status own;

    if (status == MPI_STATUS_IGNORE)
        status = &own;
    int err = comm ? ms_probe(comm, source, tag, flag, handle, status)
                   : ms_probe_in_mpi(circle->handle, source, tag, flag, handle, status);
    if (err || (flag && !*flag))
        return err;

    PMPI_Status_set_cancelled(status, 0); /* MPICH's probes leave what was there */
    const struct ms_neighbour *from = ms_receipt_sender_if_empty(circle, status);
    if (!from)
        return MPI_SUCCESS;

    size_t bytes = look_behind(circle, from, status, order, handle ? &handoff : NULL);
    PMPI_Status_set_elements_x(status, MPI_BYTE, (MPI_Count)bytes);
    if (handoff)
        attach(handle, circle, handoff);
    return MPI_SUCCESS;
}

int ms_bypass_receive_probed(const struct ms_call *call, struct ms_message *message,
                             struct ms_passage **out)
{
    struct ms_passage *receive = *out = ms_malloc(sizeof *receive);

    if (!receive)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a message");
    ms_passage_init(receive, message->circle, call, false);
    ms_circle_release(message->circle);
    ms_map_remove(&ms_messages, MS_KEY(*call->message));
    receive->code = PMPI_Mrecv(NULL, 0, MPI_BYTE, call->message, &receive->status);
    ms_bypass_lock();
    ms_receipt_give(receive, message->handoff);
    ms_bypass_unlock();
    ms_message_destroy(message);
    return MPI_SUCCESS;
}
