/* The MPI has given these messages up, so a failure here ends the job. */
#include "config.h"

#include "bypass/unexpected.h"

#include "bypass/receive.h"
#include "util/memory.h"

struct ms_unexpected *ms_unexpected_take(struct ms_comm *comm, int source, int tag)
{
    struct ms_unexpected *unexpected = ms_unexpected_find(comm, source, tag);

    if (unexpected)
        ms_list_remove(&comm->bypass->unexpected, &unexpected->link);
    return unexpected;
}

struct ms_unexpected *ms_unexpected_create(MPI_Message message, const MPI_Status *status)
{
    struct ms_unexpected *unexpected = ms_malloc(sizeof *unexpected);

    if (!unexpected)
        ms_error_abort(ms_fail(MPI_ERR_NO_MEM, "no host memory for a message that was probed"));
    *unexpected = (struct ms_unexpected){.status = *status, .message = message};
    PMPI_Status_set_cancelled(&unexpected->status, 0); /* MPICH's probes leave what was there */
    return unexpected;
}

static bool is_awaited(const struct ms_comm *comm, const MPI_Status *status)
{
    MS_EACH(link, &comm->bypass->blocking_receives) {
        const struct ms_blocking_receive *receive =
            MS_CONTAINER(link, struct ms_blocking_receive, link);
        if (ms_accepts(receive->source, receive->tag, status))
            return true;
    }
    return false;
}

int ms_unexpected_fetch(struct ms_comm *comm, const MPI_Status *shown)
{
    MPI_Message message;
    MPI_Status next;
    int found;

    do {
        int code = PMPI_Iprobe(shown->MPI_SOURCE, MPI_ANY_TAG, comm->handle, &found, &next);
        if (code || !found || is_awaited(comm, &next))
            return code;
        code = PMPI_Improbe(next.MPI_SOURCE, next.MPI_TAG, comm->handle, &found, &message, &next);
        if (code || !found)
            return code;
        ms_list_append(&comm->bypass->unexpected, &ms_unexpected_create(message, &next)->link);
    } while (next.MPI_TAG != shown->MPI_TAG);
    return MPI_SUCCESS;
}

/* The read completes a synchronous placeholder, so its sender is told that it has no receive yet:
 * see ms_rts_is_matched(). */
void ms_unexpected_identify(struct ms_comm *comm, struct ms_unexpected *unexpected)
{
    MPI_Status *status = &unexpected->status;

    if (unexpected->message == MPI_MESSAGE_NULL || !ms_rts_may_be_placeholder(comm, status) ||
        !ms_rts_find(comm, status))
        return;

    ms_own_segment()->is_probing = true;
    ms_must(ms_error_from_mpi(PMPI_Mrecv(&unexpected->bytes, MS_PLACEHOLDER_BYTES, MPI_BYTE,
                                         &unexpected->message, MPI_STATUS_IGNORE),
                              "reading a placeholder"));
    unexpected->rts = ms_rts_claim(comm, status, unexpected->bytes);
    if (unexpected->rts) {
        unexpected->rts->is_only_probed = true;
        PMPI_Status_set_elements_x(status, MPI_BYTE, (MPI_Count)unexpected->rts->bytes);
    }
    ms_own_segment()->is_probing = false;
}

/* The program may have freed the datatype of a persistent receive, so one is made from its layout.
 */
static void receive_in_mpi(MPI_Message *message, struct ms_bypass_op *receive)
{
    const struct ms_elements *target = &receive->target;
    MPI_Datatype type = MPI_BYTE;

    if (target->layout)
        ms_must(ms_layout_make_byte_type(target->layout, &type));
    receive->code =
        MS_WITH_COUNT(PMPI_Imrecv, target->buf, target->count, type, message, &receive->inner);
    if (target->layout)
        PMPI_Type_free(&type);
    if (receive->code)
        ms_bypass_enter(receive, MS_BYPASS_DONE);
    else
        ms_receive_post(receive);
}

void ms_unexpected_receive(struct ms_unexpected *unexpected, struct ms_bypass_op *receive)
{
    receive->status = unexpected->status;
    receive->code = MPI_SUCCESS;
    if (unexpected->message != MPI_MESSAGE_NULL) {
        receive_in_mpi(&unexpected->message, receive);
    } else if (unexpected->rts) {
        unexpected->rts->is_only_probed = false;
        ms_receive_rts(receive, unexpected->rts);
    } else {
        ms_receive_bytes(receive, &unexpected->bytes, sizeof unexpected->bytes);
    }
    free(unexpected);
}
