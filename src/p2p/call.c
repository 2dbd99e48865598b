/* Turns point-to-point calls into tasks. */
#include "config.h"

#include "p2p/call.h"

#include "comm/comm.h"
#include "util/runtime.h"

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

int ms_p2p_make(const struct ms_call *call, struct ms_comm *comm, const struct ms_place *place,
                bool sends, struct ms_task **task)
{
    const struct ms_side *side = sends ? &call->send : &call->recv;
    struct ms_transfer_spec spec;
    struct ms_transfer *transfer;

    spec.sends = sends;
    spec.synchronous = call->verb == MS_SSEND;
    spec.persistent = call->timing == MS_PERSISTENT;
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

    spec.rkey.id = spec.rkey.is_exportable = false;
    err = ms_transfer_create(comm, call->name, &spec, &transfer);
    if (!err)
        *task = &transfer->task;
    ms_buffer_close(&spec.buffer);
    return err;
}
