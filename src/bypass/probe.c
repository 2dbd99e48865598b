/* A probe never blocks in the MPI, since another thread's may take its message to the unexpected
 * queue. */
#include "config.h"

#include "bypass/probe.h"

#include <stdlib.h>

#include "bypass/receive.h"
#include "bypass/unexpected.h"
#include "util/summary.h"

struct probe {
    struct ms_comm *comm;
    int source, tag;
    int found;
    MPI_Status status;
};

static bool is_ambiguous(struct probe *probe)
{
    PMPI_Status_set_cancelled(&probe->status, 0); /* MPICH's probes leave what was there */
    return ms_rts_may_be_placeholder(probe->comm, &probe->status) &&
           ms_rts_find(probe->comm, &probe->status);
}

static void show(struct probe *probe, struct ms_unexpected *unexpected)
{
    probe->found = unexpected != NULL;
    if (!unexpected)
        return;
    ms_unexpected_identify(probe->comm, unexpected);
    probe->status = unexpected->status;
}

static int look(struct probe *probe)
{
    struct ms_comm *comm = probe->comm;

    if (!ms_unexpected_find(comm, probe->source, probe->tag)) {
        int code =
            PMPI_Iprobe(probe->source, probe->tag, comm->handle, &probe->found, &probe->status);
        if (code || !probe->found || !is_ambiguous(probe))
            return code;
        if ((code = ms_unexpected_fetch(comm, &probe->status)))
            return code;
    }
    show(probe, ms_unexpected_find(comm, probe->source, probe->tag));
    return MPI_SUCCESS;
}

/* The MPI has given the message up, so a failure ends the job. */
static void hand_out(const struct probe *probe, struct ms_unexpected *unexpected,
                     MPI_Message *handle)
{
    if (unexpected && unexpected->message == MPI_MESSAGE_NULL) {
        ms_must(ms_message_create(probe->comm, handle));
        ms_message_find(handle)->unexpected = unexpected;
        return;
    }
    if (unexpected)
        *handle = unexpected->message;
    free(unexpected);
    if (probe->comm->has_streams)
        ms_must(ms_message_remember(probe->comm, *handle));
}

static int take(struct probe *probe, MPI_Message *handle)
{
    struct ms_unexpected *unexpected = ms_unexpected_take(probe->comm, probe->source, probe->tag);

    if (!unexpected) {
        int code = PMPI_Improbe(probe->source, probe->tag, probe->comm->handle, &probe->found,
                                handle, &probe->status);
        if (code || !probe->found)
            return code;
        if (is_ambiguous(probe))
            unexpected = ms_unexpected_create(*handle, &probe->status);
    }
    if (unexpected)
        show(probe, unexpected);
    hand_out(probe, unexpected, handle);
    return MPI_SUCCESS;
}

int ms_bypass_probe(struct ms_comm *comm, int source, int tag, int *flag, MPI_Message *handle,
                    MPI_Status *status)
{
    struct probe probe = {comm, source, tag, .found = 0};
    int code;

    for (struct ms_backoff backoff = {0};; ms_backoff_yield(&backoff)) {
        ms_bypass_lock();
        code = handle ? take(&probe, handle) : look(&probe);
        ms_bypass_unlock();
        if (code || probe.found)
            break;
        ms_receive_progress(false);
        if (flag)
            break;
    }
    if (flag && !code)
        *flag = probe.found;
    if (probe.found && !code)
        ms_status_copy(status, &probe.status);
    return code;
}

int ms_bypass_receive_probed(struct ms_call *call, struct ms_message *message,
                             struct ms_bypass_op **op)
{
    struct ms_buffer buffer;

    int err = ms_buffer_open(call->recv.buf, call->recv.count, call->recv.type, NULL, &buffer);
    ms_buffer_close(&buffer);
    if (err || (err = ms_bypass_create(message->comm, call, false, op)) ||
        (err = ms_receive_aim(*op, &call->recv)))
        return err;

    ms_bypass_lock();
    ms_unexpected_receive(message->unexpected, *op);
    ms_bypass_unlock();
    ms_summary_add(call->name, MS_CALLS, buffer.view.device || message->comm->has_streams);
    message->unexpected = NULL;
    ms_message_free(call->message);
    return MPI_SUCCESS;
}
