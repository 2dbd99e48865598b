/* Turns point-to-point calls into tasks. */
#include "config.h"

#include "p2p/call.h"

#include "stream/comm.h"
#include "stream/issue.h"
#include "util/runtime.h"
#include "wire/proxy.h"
#include "wire/wire.h"

int ms_p2p_check_address(const struct ms_comm *comm, int rank, int tag, bool sends)
{
    if ((rank < 0 || rank >= comm->peers) && rank != MPI_PROC_NULL &&
        (sends || rank != MPI_ANY_SOURCE))
        return ms_fail(MPI_ERR_RANK, "the %s is rank %d, but the communicator has ranks 0 to %d",
                       sends ? "destination" : "source", rank, comm->peers - 1);
    if ((tag < 0 || tag > ms_tag_ub) && (sends || tag != MPI_ANY_TAG))
        return ms_fail(MPI_ERR_TAG, "the tag is %d, but must be from 0 to %d", tag, ms_tag_ub);
    return MPI_SUCCESS;
}

static int check_index(int index, int count, const char *which)
{
    if (index >= 0 && index < count)
        return MPI_SUCCESS;
    return ms_fail(MPI_ERR_ARG, "the %s stream index is %d, but that rank has %d streams", which,
                   index, count);
}

static int check_indices(const struct ms_call *call, const struct ms_comm *comm, bool sends)
{
    int peer = sends ? call->send.rank : call->recv.rank;
    int own = sends ? call->from_index : call->to_index;
    int other = sends ? call->to_index : call->from_index;

    if (!comm || !comm->group || !comm->stream_counts)
        return ms_fail(MPI_ERR_COMM, "this is not a multiplex communicator; make one with "
                                     "MPIX_Stream_comm_create_multiplex");
    int err = check_index(own, MS_MAX(comm->stream_count, 1), sends ? "source" : "destination");
    if (err || peer < 0 || peer >= comm->peers || (!sends && other == MPIX_ANY_INDEX))
        return err;
    return check_index(other, MS_MAX(comm->stream_counts[peer], 1),
                       sends ? "destination" : "source");
}

int ms_p2p_make(const struct ms_call *call, struct ms_comm *comm, const struct ms_place *place,
                bool sends, struct ms_transfer **transfer)
{
    const struct ms_side *side = sends ? &call->send : &call->recv;
    struct ms_transfer_spec spec;

    spec.sends = sends;
    spec.synchronous = call->verb == MS_SSEND;
    spec.snapshot = sends && (call->verb == MS_BSEND || call->verb == MS_REPLACE);
    spec.pattern =
        (struct ms_pattern){.context = comm->context + (uint64_t)call->to_index,
                            .source = side->rank,
                            .tag = side->tag,
                            .index = call->indexed || sends ? call->from_index : MPIX_ANY_INDEX};
    int err = ms_p2p_check_address(comm, side->rank, side->tag, sends);
    if (!err)
        err = ms_buffer_open(side->buf,
                             side->rank == MPI_PROC_NULL ? MS_MIN(side->count, 0) : side->count,
                             side->type, place, &spec.buffer);
    if (err)
        return err;

    spec.window.id = 0;
    if (spec.buffer.bytes > MS_INLINE_BYTES && !spec.snapshot)
        ms_buffer_window(&spec.buffer, sends, &spec.window);
    err = ms_transfer_create(comm, call->name, &spec, transfer);
    ms_buffer_close(&spec.buffer);
    return err;
}

static int add_task(const struct ms_call *call, struct ms_issue *issue, bool sends)
{
    const struct ms_place *place = call->enqueue ? &issue->place : NULL;
    struct ms_task **task = &issue->tasks[issue->count];
    struct ms_transfer *transfer;
    int err;

    if (!issue->comm->group)
        err = ms_proxy_of_message(call, issue->comm, place, sends, task);
    else if (!(err = ms_p2p_make(call, issue->comm, place, sends, &transfer)))
        *task = &transfer->task;
    issue->count += !err;
    return err;
}

int ms_call_p2p(struct ms_call *call)
{
    struct ms_comm *comm = ms_comm_find(call->comm);
    bool sends = call->verb != MS_RECV;
    bool receives = call->verb >= MS_RECV;
    struct ms_issue issue;

    int err = call->indexed ? check_indices(call, comm, sends) : MPI_SUCCESS;
    if (err)
        return err;
    if (!call->enqueue && (!comm || !comm->group))
        return ms_wire_message(call, comm);

    /* The receive comes first: it gives the status, and it is posted before the peer hears of us.
     */
    err = ms_issue_begin(&issue, call, comm, sends ? call->from_index : call->to_index);
    if (!err && receives)
        err = add_task(call, &issue, false);
    if (!err && sends)
        err = add_task(call, &issue, true);
    if (!receives)
        call->status = MPI_STATUS_IGNORE;
    return ms_issue_end(&issue, call, err);
}
