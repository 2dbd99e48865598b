/* Probes, and the receives of the messages that they have matched. */
#include "config.h"

#include "dispatch/dispatch.h"

#include "dispatch/arguments.h"
#include "dispatch/route.h"
#include "p2p/probe.h"
#include "request/bypass.h"
#include "request/issue.h"

static int receive_matched(struct ms_call *call, struct ms_message *message)
{
    struct ms_issue issue;

    int err = ms_issue_begin(&issue, call, message->comm, 0);
    if (!err)
        err = ms_message_receive(call, message, issue.tasks);
    issue.count = !err;
    return ms_issue_end(&issue, call, err);
}

/* The probe has settled the route. */
int ms_call_mrecv(struct ms_call *call)
{
    struct ms_message *message = ms_message_find(call->message);
    struct ms_comm *comm = message ? message->comm : NULL;
    int err = ms_check_status(call);

    if (err)
        return ms_raise(ms_comm_live_handle(comm), err);
    call->comm = ms_comm_live_handle(comm);
    if (message && message->unexpected)
        return ms_raise(call->comm, ms_issue_probed(call, message));
    if (ms_comm_is_full(comm)) {
        err = receive_matched(call, message);
    } else {
        /* Forgotten first: once the MPI has the handle back, another thread's probe may get it. */
        MPI_Message handle = message ? *call->message : MPI_MESSAGE_NULL;
        ms_map_remove(&ms_messages, MS_KEY(handle));
        err = ms_route_staged(call, comm);
    }
    err = ms_raise(call->comm, err);
    if (message && !message->arrival)
        ms_message_destroy(message);
    return err;
}

int ms_call_probe(MPI_Comm handle, int source, int tag, int *flag, MPI_Message *message,
                  MPI_Status *status)
{
    struct ms_comm *comm = ms_comm_find(handle);

    if (comm && !status && MPI_STATUS_IGNORE)
        return ms_refuse_null("status");
    /* It could not skip the messages of the group's receives. */
    int err = ms_stream_check_ungrouped(ms_comm_stream(comm, 0));
    if (err)
        return err;
    if (ms_bypass_may_hear(comm, source))
        return ms_bypass_probe(comm, source, tag, flag, message, status);
    return ms_comm_has_streams(comm) ? ms_probe(comm, source, tag, flag, message, status)
                                     : ms_probe_in_mpi(handle, source, tag, flag, message, status);
}
