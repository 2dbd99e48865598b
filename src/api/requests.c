/* The wrappers of the calls that take requests, and of the probes. */
#include "config.h"

#include "dispatch/dispatch.h"
#include "engine/watchdog.h"
#include "request/catch_up.h"
#include "request/in_mpi.h"
#include "util/export.h"

#define COMPLETE(...) complete(__func__, &(struct ms_completion){__VA_ARGS__})

static inline int complete(const char *name, struct ms_completion *call)
{
    MS_HEARS_FROM_PEERS(name);
    if (!call->waits)
        ms_mark_poll(ms_mark);
    return ms_complete_has_ours(call->count, call->handles) ? ms_complete(call)
                                                            : ms_complete_in_mpi(call);
}

MS_EXPORT int MPI_Wait(MPI_Request *request, MPI_Status *status)
{
    return COMPLETE(MS_ONE, .waits = true, .count = 1, .handles = request, .statuses = status);
}

MS_EXPORT int MPI_Test(MPI_Request *request, int *flag, MPI_Status *status)
{
    return COMPLETE(MS_ONE, .count = 1, .handles = request, .flag = flag, .statuses = status);
}

MS_EXPORT int MPI_Waitall(int count, MPI_Request requests[], MPI_Status *statuses)
{
    return COMPLETE(MS_ALL, .waits = true, .count = count, .handles = requests,
                    .statuses = statuses);
}

MS_EXPORT int MPI_Testall(int count, MPI_Request requests[], int *flag, MPI_Status *statuses)
{
    return COMPLETE(MS_ALL, .count = count, .handles = requests, .flag = flag,
                    .statuses = statuses);
}

MS_EXPORT int MPI_Waitany(int count, MPI_Request requests[], int *index, MPI_Status *status)
{
    return COMPLETE(MS_ANY, .waits = true, .count = count, .handles = requests, .index = index,
                    .statuses = status);
}

MS_EXPORT int MPI_Testany(int count, MPI_Request requests[], int *index, int *flag,
                          MPI_Status *status)
{
    return COMPLETE(MS_ANY, .count = count, .handles = requests, .flag = flag, .index = index,
                    .statuses = status);
}

MS_EXPORT int MPI_Waitsome(int incount, MPI_Request requests[], int *outcount, int indices[],
                           MPI_Status *statuses)
{
    return COMPLETE(MS_SOME, .waits = true, .count = incount, .handles = requests,
                    .outcount = outcount, .indices = indices, .statuses = statuses);
}

MS_EXPORT int MPI_Testsome(int incount, MPI_Request requests[], int *outcount, int indices[],
                           MPI_Status *statuses)
{
    return COMPLETE(MS_SOME, .count = incount, .handles = requests, .outcount = outcount,
                    .indices = indices, .statuses = statuses);
}

MS_EXPORT int MPI_Request_get_status(MPI_Request request, int *flag, MPI_Status *status)
{
    return COMPLETE(MS_ONE, .keeps = true, .count = 1, .handles = &request, .flag = flag,
                    .statuses = status);
}

#ifdef MS_HAVE_GET_STATUS_ALL
MS_EXPORT int MPI_Request_get_status_all(int count, const MPI_Request requests[], int *flag,
                                         MPI_Status *statuses)
{
    return COMPLETE(MS_ALL, .keeps = true, .count = count, .handles = (MPI_Request *)requests,
                    .flag = flag, .statuses = statuses);
}

MS_EXPORT int MPI_Request_get_status_any(int count, const MPI_Request requests[], int *index,
                                         int *flag, MPI_Status *status)
{
    return COMPLETE(MS_ANY, .keeps = true, .count = count, .handles = (MPI_Request *)requests,
                    .flag = flag, .index = index, .statuses = status);
}

MS_EXPORT int MPI_Request_get_status_some(int incount, const MPI_Request requests[], int *outcount,
                                          int indices[], MPI_Status *statuses)
{
    return COMPLETE(MS_SOME, .keeps = true, .count = incount, .handles = (MPI_Request *)requests,
                    .outcount = outcount, .indices = indices, .statuses = statuses);
}
#endif

MS_EXPORT int MPIX_Wait_enqueue(MPI_Request *request, MPI_Status *status)
{
    return ms_complete_on_stream(1, request,
                                 status == MPI_STATUS_IGNORE ? MPI_STATUSES_IGNORE : status);
}

MS_EXPORT int MPIX_Waitall_enqueue(int count, MPI_Request array_of_requests[],
                                   MPI_Status *array_of_statuses)
{
    return ms_complete_on_stream(count, array_of_requests, array_of_statuses);
}

MS_EXPORT int MPI_Start(MPI_Request *request)
{
    return ms_complete_has_ours(1, request) ? ms_start(1, request, false)
                                            : ms_start_in_mpi(1, request);
}

MS_EXPORT int MPI_Startall(int count, MPI_Request requests[])
{
    return ms_complete_has_ours(count, requests) ? ms_start(count, requests, false)
                                                 : ms_start_in_mpi(count, requests);
}

MS_EXPORT int MPIX_Start_enqueue(MPI_Request *request)
{
    return ms_start(1, request, true);
}

MS_EXPORT int MPIX_Startall_enqueue(int count, MPI_Request array_of_requests[])
{
    return ms_start(count, array_of_requests, true);
}

static struct ms_request *ours(const MPI_Request *request)
{
    return request ? ms_request_find(*request) : NULL;
}

static int refuse_if_stale(const MPI_Request *request)
{
    return request ? ms_raise(MPI_COMM_NULL, ms_request_check_foreign(*request)) : MPI_SUCCESS;
}

MS_EXPORT int MPI_Request_free(MPI_Request *request)
{
    struct ms_request *found = ours(request);

    if (!found)
        return refuse_if_stale(request) ? MPI_ERR_REQUEST : ms_free_in_mpi(request);

    bool is_the_mpis = found->borrows_handle;
    bool is_persistent = found->persistent;
    ms_request_free(found);
    if (is_persistent)
        ms_watchdog_await_unmapping(__func__);
    if (is_the_mpis)
        return ms_free_in_mpi(request);
    *request = MPI_REQUEST_NULL;
    return MPI_SUCCESS;
}

MS_EXPORT int MPI_Cancel(MPI_Request *request)
{
    struct ms_request *found = ours(request);

    if (!found)
        return refuse_if_stale(request) ? MPI_ERR_REQUEST : PMPI_Cancel(request);
    return ms_raise(ms_request_comm(found), ms_request_cancel(found));
}

#ifdef MS_HAVE_PARTITIONED
MS_EXPORT int MPI_Pready_range(int partition_low, int partition_high, MPI_Request request)
{
    struct ms_request *found = ours(&request);

    if (!found)
        return PMPI_Pready_range(partition_low, partition_high, request);
    return ms_raise(ms_request_comm(found),
                    ms_partitions_ready(found, partition_low, partition_high));
}

MS_EXPORT int MPI_Pready(int partition, MPI_Request request)
{
    return ours(&request) ? MPI_Pready_range(partition, partition, request)
                          : PMPI_Pready(partition, request);
}

/* MPIs differ on whether the list is const, so the name is given to the linker only. */
MS_EXPORT int ms_pready_list(int length, int partitions[],
                             MPI_Request request) __asm__("MPI_Pready_list");

int ms_pready_list(int length, int partitions[], MPI_Request request)
{
    int err = MPI_SUCCESS;

    if (!ours(&request))
        return PMPI_Pready_list(length, partitions, request);
    for (int i = 0; i < length && !err; i++)
        err = MPI_Pready(partitions[i], request);
    return err;
}

MS_EXPORT int MPI_Parrived(MPI_Request request, int partition, int *flag)
{
    MS_HEARS_FROM_PEERS(__func__);
    ms_mark_poll(ms_mark);
    struct ms_request *found = ours(&request);

    if (!found)
        return PMPI_Parrived(request, partition, flag);
    return ms_raise(ms_request_comm(found),
                    flag ? ms_partition_arrived(found, partition, flag) : ms_refuse_null("flag"));
}
#endif

MS_EXPORT int MPI_Probe(int source, int tag, MPI_Comm comm, MPI_Status *status)
{
    MS_HEARS_FROM_PEERS(__func__);
    return ms_raise(comm, ms_call_probe(comm, source, tag, NULL, NULL, status));
}

MS_EXPORT int MPI_Iprobe(int source, int tag, MPI_Comm comm, int *flag, MPI_Status *status)
{
    MS_HEARS_FROM_PEERS(__func__);
    ms_mark_poll(ms_mark);
    if (!flag)
        return PMPI_Iprobe(source, tag, comm, flag, status);
    return ms_raise(comm, ms_call_probe(comm, source, tag, flag, NULL, status));
}

MS_EXPORT int MPI_Mprobe(int source, int tag, MPI_Comm comm, MPI_Message *message,
                         MPI_Status *status)
{
    MS_HEARS_FROM_PEERS(__func__);
    if (!message)
        return PMPI_Mprobe(source, tag, comm, message, status);
    return ms_raise(comm, ms_call_probe(comm, source, tag, NULL, message, status));
}

MS_EXPORT int MPI_Improbe(int source, int tag, MPI_Comm comm, int *flag, MPI_Message *message,
                          MPI_Status *status)
{
    MS_HEARS_FROM_PEERS(__func__);
    ms_mark_poll(ms_mark);
    if (!flag || !message)
        return PMPI_Improbe(source, tag, comm, flag, message, status);
    return ms_raise(comm, ms_call_probe(comm, source, tag, flag, message, status));
}
