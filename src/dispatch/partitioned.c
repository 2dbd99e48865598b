/* Partitioned communication. It matches nothing else, so it takes the staged route everywhere. */
#include "config.h"

#include "dispatch/dispatch.h"

#include "engine/progress.h"
#include "request/staged.h"
#include "staged/partitioned.h"

bool ms_partitions_are_ours(MPI_Comm comm)
{
    return ms_comm_has_streams(ms_comm_find(comm)) ||
           (ms_partitions_are_frail() && ms_progress_is_running());
}

int ms_call_part(struct ms_call *call)
{
    bool sends = call->verb == MS_SEND;
    const struct ms_side *side = sends ? &call->send : &call->recv;
    struct ms_part whole = {side->buf, side->count * call->partitions, side->type, .peer = 0};
    struct ms_parts parts = {.sends = {&whole, sends}, .receives = {&whole, !sends}};

    if (call->partitions <= 0)
        return call->forward(call);
    return ms_stage_and_issue(call, ms_comm_find(call->comm), &parts,
                              ms_partitions_are_ours(call->comm) ? MS_STAGE_ALWAYS : 0);
}

#ifdef MS_HAVE_PARTITIONED
static int check(const struct ms_request *request, enum ms_verb verb, int first, int last)
{
    const struct ms_call *call = request->staged ? &request->staged->call : NULL;

    if (!call || !call->partitions || call->verb != verb)
        return ms_fail(MPI_ERR_REQUEST, "the request is not a partitioned %s",
                       verb == MS_SEND ? "send" : "receive");
    if (first < 0 || last >= call->partitions || first > last)
        return ms_fail(MPI_ERR_ARG, "partitions %d to %d are not among the request's %d", first,
                       last, call->partitions);
    return MPI_SUCCESS;
}

int ms_partitions_ready(struct ms_request *request, int first, int last)
{
    int err = check(request, MS_SEND, first, last);

    if (!err && !request->active)
        err = ms_fail(MPI_ERR_REQUEST, "the partitioned send has not been started");
    if (!err)
        err = ms_stream_synchronize(request->stream);
    return err ? err : ms_staged_partitions_ready(request->staged, first, last);
}

int ms_partition_arrived(struct ms_request *request, int partition, int *flag)
{
    int err = check(request, MS_RECV, partition, partition);

    return err ? err
               : ms_staged_partition_arrived(request->staged, request->active, partition, flag);
}
#endif
