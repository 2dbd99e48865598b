/* Partitioned communication. It matches nothing else, so it takes the staged route everywhere,
 * until MPIX_Matchall gives it another. */
#include "config.h"

#include "dispatch/dispatch.h"

#include "engine/progress.h"
#include "matched/launch.h"
#include "p2p/call.h"
#include "request/matched.h"
#include "request/staged.h"
#include "staged/partitioned.h"

bool ms_partitions_are_ours(MPI_Comm comm)
{
    return ms_comm_has_streams(ms_comm_find(comm)) ||
           (ms_partitions_are_frail() && ms_progress_is_running());
}

/* The MPI has its request by now, and the peer's may have met that. */
static void prepare_for_match(const struct ms_call *call, struct ms_comm *comm)
{
    static _Atomic uint64_t made;
    struct ms_request *request = ms_request_find(*call->request);
    struct ms_call whole = *call;

    whole.send.count *= call->partitions;
    whole.recv.count *= call->partitions;
    request->number = ++made;
    if (ms_must_have_memory(
            ms_p2p_make(&whole, comm, NULL, call->verb == MS_SEND, &request->whole)))
        ms_error_forget();
}

int ms_call_part(struct ms_call *call)
{
    bool sends = call->verb == MS_SEND;
    const struct ms_side *side = sends ? &call->send : &call->recv;
    struct ms_part whole = {side->buf, side->count * call->partitions, side->type, .peer = 0};
    struct ms_parts parts = {.sends = {&whole, sends}, .receives = {&whole, !sends}};

    if (call->partitions <= 0)
        return call->forward(call);

    struct ms_comm *comm = ms_comm_find(call->comm);
    int err = ms_stage_and_issue(call, comm, &parts,
                                 ms_partitions_are_ours(call->comm) ? MS_STAGE_ALWAYS : 0);
    if (!err && ms_comm_is_full(comm))
        prepare_for_match(call, comm);
    return err;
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
    if (!err && ms_request_on_kernels(request))
        return ms_matched_ready(request->matched, first, last);
    return err ? err : ms_staged_partitions_ready(request->staged, first, last);
}

int ms_partition_arrived(struct ms_request *request, int partition, int *flag)
{
    int err = check(request, MS_RECV, partition, partition);

    if (!err && ms_request_on_kernels(request))
        return ms_matched_arrived(request->matched, partition, flag);
    return err ? err
               : ms_staged_partition_arrived(request->staged, request->active, partition, flag);
}
#endif
