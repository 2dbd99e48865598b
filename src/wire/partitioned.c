/* Partitioned communication. It matches nothing else, so it keeps the wire format everywhere. */
#include "config.h"

#include "wire/wire.h"

#include "util/memory.h"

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
    int err = ms_wire_begin(call, comm, &parts, 0, &staged);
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
    int err = check(request, MS_SEND, first, last);

    if (!err)
        err = ms_stream_synchronize(request->stream);
    if (!err)
        err = copy_now(request->staged, first, last - first + 1);
    return err ? err : PMPI_Pready_range(first, last, request->staged->inner);
}

int ms_wire_partition_arrived(struct ms_request *request, int partition, int *flag)
{
    struct ms_staged *staged = request->staged;

    int err = check(request, MS_RECV, partition, partition);
    if (!err)
        err = PMPI_Parrived(staged->inner, partition, flag);
    if (err || !*flag || !request->active || staged->finished || staged->arrived[partition])
        return err;
    staged->arrived[partition] = true;
    return copy_now(staged, partition, 1);
}
#endif
