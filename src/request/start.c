/* MPI_Start and MPI_Request_free on the MPI's own requests, some of which may be watched. */
#include "config.h"

#include "request/in_mpi.h"

#include "bypass/host_receive.h"
#include "request/bypass.h"

/* On MPICH 5 a round may have ended in the program's MPI_Request_get_status, with no wait. */
static struct ms_bypass_op *find_inactive(MPI_Request handle)
{
    struct ms_bypass_op *receive = ms_host_receive_find(handle);

    if (receive && receive->is_persistent && ms_bypass_is_done(receive))
        ms_host_receive_retire(receive);
    return receive && !receive->is_started ? receive : NULL;
}

static bool has_unexpected(const struct ms_bypass_op *receive)
{
    return receive && ms_unexpected_find(receive->comm, receive->rank, receive->tag);
}

/* The MPI's request stays inactive, and for this round its handle stands for one of ours. */
static int start_unexpected(const struct ms_bypass_op *receive)
{
    struct ms_request *request;

    int err = ms_request_borrow(&ms_request_of_bypass, receive->inner, &request);
    if (err)
        return err;
    err = ms_host_receive_start_unexpected(receive, request->sides);
    request->active = !err;
    if (err)
        ms_request_destroy(request);
    return err;
}

/* With the lock, so that no probe comes between the look and the MPI's call. */
static int start(MPI_Request *handle)
{
    struct ms_bypass_op *receive = find_inactive(*handle);

    if (has_unexpected(receive))
        return ms_raise(ms_comm_live_handle(receive->comm), start_unexpected(receive));

    int code = PMPI_Start(handle);
    if (!code && receive)
        ms_host_receive_start(receive);
    return code;
}

int ms_start_in_mpi(int count, MPI_Request *handles)
{
    int code = MPI_SUCCESS;

    if (!ms_host_receive_has_requests() || count <= 0 || !handles)
        return count == 1 ? PMPI_Start(handles) : PMPI_Startall(count, handles);
    ms_bypass_lock();
    for (int i = 0; i < count && !code; i++)
        code = start(&handles[i]);
    ms_bypass_unlock();
    return code;
}

int ms_free_in_mpi(MPI_Request *handle)
{
    struct ms_request *request = NULL;
    int err = MPI_SUCCESS;

    ms_bypass_lock();
    struct ms_bypass_op *receive = handle ? ms_host_receive_find(*handle) : NULL;
    if (receive)
        err = ms_request_create(&ms_request_of_bypass, &(struct ms_call){0}, NULL, &request);
    if (request)
        ms_host_receive_release(request->sides[0] = receive);
    ms_bypass_unlock();
    if (!receive)
        return PMPI_Request_free(handle);
    if (!request)
        return ms_raise(ms_comm_live_handle(receive->comm), err);

    request->active = true;
    ms_request_free(request);
    *handle = MPI_REQUEST_NULL;
    return MPI_SUCCESS;
}
