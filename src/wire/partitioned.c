/* Partitioned communication. It matches nothing else, so it keeps the wire format everywhere. */
#include "config.h"

#include "wire/wire.h"

#include "engine/progress.h"
#include "util/memory.h"
#include "util/runtime.h"

/* Open MPI 5.0 loses partitions if it makes progress between the start of a send and its last
 * MPI_Pready, as our threads would have it do. So it gets both at once, while they keep out of it.
 * Its MPI_Parrived can be true too early, so there a partition arrives with the whole. */
#ifdef OPEN_MPI
static const bool is_frail = true;
#else
static const bool is_frail = false;
#endif

bool ms_wire_takes_parts(MPI_Comm comm)
{
    return ms_comm_find(comm) || (is_frail && ms_progress_is_running());
}

static int start_in_mpi(struct ms_staged *staged)
{
    ms_engine_lock();
    ms_runtime_hush(true);
    int code = PMPI_Start(&staged->inner);
#ifdef MS_HAVE_PARTITIONED
    if (!code && is_frail && staged->call.verb == MS_SEND)
        code = PMPI_Pready_range(0, staged->call.partitions - 1, staged->inner);
#endif
    ms_runtime_hush(false);
    ms_engine_unlock();
    return code;
}

int ms_wire_start_partitions(struct ms_staged *staged)
{
    staged->unready = is_frail && staged->call.verb == MS_SEND ? staged->call.partitions : 0;
    staged->held_back = staged->unready;
    return staged->held_back ? MPI_SUCCESS : start_in_mpi(staged);
}

int ms_call_part(struct ms_call *call)
{
    bool sends = call->verb == MS_SEND;
    const struct ms_side *side = sends ? &call->send : &call->recv;
    struct ms_part whole = {side->buf, side->count * call->partitions, side->type, 0, 0};
    struct ms_parts parts = {.sends = {&whole, sends}, .receives = {&whole, !sends}};
    struct ms_comm *comm = ms_comm_find(call->comm);
    struct ms_staged *staged;

    if (call->partitions <= 0)
        return call->forward(call);
    int err = ms_wire_begin(call, comm, &parts,
                            ms_wire_takes_parts(call->comm) ? MS_STAGE_ALWAYS : 0, &staged);
    if (err || !staged)
        return err ? err : call->forward(call);

    staged->arrived = ms_calloc((size_t)call->partitions, sizeof *staged->arrived);
    if (staged->arrived)
        return ms_wire_run(call, comm, staged);
    ms_staged_release(staged);
    return ms_fail(MPI_ERR_NO_MEM, "no host memory for a partitioned request");
}

static int queue_copy(const struct ms_staged *staged, int first, int count,
                      struct ms_copier *copier)
{
    const struct ms_shadow *shadow = staged->call.verb == MS_SEND ? &staged->send : &staged->recv;

    if (!shadow->count)
        return MPI_SUCCESS;

    size_t each = shadow->pieces->buffer.bytes / (size_t)staged->call.partitions;
    struct ms_copy copy = ms_shadow_copy(shadow, shadow->pieces, shadow == &staged->send,
                                         (size_t)first * each, (size_t)count * each);
    return ms_copier_add(copier, &copy);
}

int ms_wire_copy_late_partitions(struct ms_staged *staged, struct ms_copier *copier)
{
    int partitions = staged->call.verb == MS_RECV ? staged->call.partitions : 0;
    int err = MPI_SUCCESS;

    for (int first = 0, end = 0; first < partitions && !err; first = ++end) {
        while (end < partitions && !staged->arrived[end])
            end++;
        err = queue_copy(staged, first, end - first, copier);
    }
    return err;
}

#ifdef MS_HAVE_PARTITIONED
static int copy_now(const struct ms_staged *staged, int first, int count)
{
    struct ms_copier copier = {0};
    int err = queue_copy(staged, first, count, &copier);

    err = err ? err : ms_copier_run(&copier, NULL);
    ms_copier_destroy(&copier);
    return err;
}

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

int ms_wire_partitions_ready(struct ms_request *request, int first, int last)
{
    struct ms_staged *staged = request->staged;

    int err = check(request, MS_SEND, first, last);
    if (!err && !request->active)
        err = ms_fail(MPI_ERR_REQUEST, "the partitioned send has not been started");
    if (!err)
        err = ms_stream_synchronize(request->stream);
    if (!err)
        err = copy_now(staged, first, last - first + 1);
    if (err || !is_frail)
        return err ? err : PMPI_Pready_range(first, last, staged->inner);

    int ready = last - first + 1;
    if (atomic_fetch_sub(&staged->unready, ready) != ready)
        return MPI_SUCCESS;
    err = start_in_mpi(staged);
    staged->held_back = false;
    return err;
}

int ms_wire_partition_arrived(struct ms_request *request, int partition, int *flag)
{
    struct ms_staged *staged = request->staged;

    int err = check(request, MS_RECV, partition, partition);
    if (!err)
        err = is_frail ? PMPI_Request_get_status(staged->inner, flag, MPI_STATUS_IGNORE)
                       : PMPI_Parrived(staged->inner, partition, flag);
    if (err || !*flag || !request->active || staged->finished || staged->arrived[partition])
        return err;
    staged->arrived[partition] = true;
    return copy_now(staged, partition, 1);
}
#endif
