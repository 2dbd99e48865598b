/* Checks stream indices and statuses. */
#include "config.h"

#include "dispatch/arguments.h"

#include "util/error.h"

static int check_index(int index, int count, const char *which)
{
    if (index >= 0 && index < count)
        return MPI_SUCCESS;
    return ms_fail(MPI_ERR_ARG, "the %s stream index is %d, but that rank has %d streams", which,
                   index, count);
}

static int check_indices(const struct ms_call *call, const struct ms_comm *comm)
{
    bool sends = ms_verb_has(call->verb, MS_SENDS);
    int peer = sends ? call->send.rank : call->recv.rank;
    int own = sends ? call->from_index : call->to_index;
    int other = sends ? call->to_index : call->from_index;

    if (!ms_comm_is_full(comm) || !comm->stream_counts)
        return ms_fail(MPI_ERR_COMM, "this is not a multiplex communicator; make one with "
                                     "MPIX_Stream_comm_create_multiplex");
    int err = check_index(own, MS_MAX(comm->stream_count, 1), sends ? "source" : "destination");
    if (err || peer < 0 || peer >= comm->peers || (!sends && other == MPIX_ANY_INDEX))
        return err;
    return check_index(other, MS_MAX(comm->stream_counts[peer], 1),
                       sends ? "destination" : "source");
}

int ms_check_status(const struct ms_call *call)
{
    bool has_status = call->timing == MS_BLOCKING && ms_verb_has(call->verb, MS_RECEIVES);

    return has_status && !call->status && MPI_STATUS_IGNORE ? ms_refuse_null("status")
                                                            : MPI_SUCCESS;
}

int ms_check_message(const struct ms_call *call, const struct ms_comm *comm)
{
    int err = call->indexed ? check_indices(call, comm) : MPI_SUCCESS;

    return err ? err : ms_check_status(call);
}
