/* Turns a plan into NCCL's calls. */
#include "config.h"

#include "nccl/collective.h"

#include "coll/collective.h"
#include "device/cpu.h"
#include "device/cuda.h"
#include "nccl/connection.h"
#include "nccl/library.h"
#include "util/fallback.h"
#include "util/stall.h"
#include "util/summary.h"

enum {
    NONE = -1
};

/* Within a node our own routes serve as well. Between nodes, decline() has a look at the call. */
static bool may_need_pairs(const struct ms_comm *comm)
{
    return comm->connection->use == MS_NCCL_ALL || comm->group->node_count > 1;
}

bool ms_nccl_has(const struct ms_call *call, const struct ms_comm *comm)
{
    if (!comm || !comm->connection || call->timing != MS_BLOCKING)
        return false;
    switch (call->verb) {
    case MS_ALLTOALL:
        return call->send.buf != MPI_IN_PLACE && may_need_pairs(comm);
    case MS_GATHER:
    case MS_SCATTER:
        return may_need_pairs(comm);
    case MS_BCAST:
    case MS_ALLGATHER:
    case MS_REDUCE:
    case MS_ALLREDUCE:
    case MS_REDUCE_SCATTER_BLOCK:
        return true;
    default:
        return false;
    }
}

static int type_of(const struct ms_reducer *reducer)
{
    static const int types[] = {
        [MS_I8] = MS_NCCL_INT8,   [MS_U8] = MS_NCCL_UINT8,   [MS_I16] = NONE,
        [MS_U16] = NONE,          [MS_I32] = MS_NCCL_INT32,  [MS_U32] = MS_NCCL_UINT32,
        [MS_I64] = MS_NCCL_INT64, [MS_U64] = MS_NCCL_UINT64, [MS_F32] = MS_NCCL_FLOAT,
        [MS_F64] = MS_NCCL_DOUBLE};

    if (!reducer->is_ours || reducer->reduce_op > MS_MAXIMUM)
        return NONE;
    if (reducer->reduce_type >= MS_F16)
        return reducer->reduce_type == MS_F16 ? MS_NCCL_FLOAT16 : MS_NCCL_BFLOAT16;
    return reducer->reduce_type <= MS_F64 ? types[reducer->reduce_type] : NONE;
}

static int op_of(const struct ms_reducer *reducer)
{
    static const int ops[] = {[MS_SUM] = MS_NCCL_SUM,
                              [MS_PROD] = MS_NCCL_PROD,
                              [MS_MINIMUM] = MS_NCCL_MIN,
                              [MS_MAXIMUM] = MS_NCCL_MAX};

    return ops[reducer->reduce_op];
}

static bool suits(const struct ms_plan *plan)
{
    bool does =
        plan->bytes && (!ms_verb_has(plan->verb, MS_REDUCES) || type_of(&plan->reducer) != NONE);

    for (const struct ms_end *end = plan->ends; end < plan->receives + plan->receive_count; end++)
        does = does && end->buffer.view.device && end->buffer.view.device->ops != &ms_backend_cpu &&
               !end->buffer.view.layout;
    return does;
}

static int reduce(const struct ms_plan *plan, const struct ms_comm *comm, void *queue)
{
    const struct ms_connection *connection = comm->connection;
    char *in = plan->sends->buffer.view.at;
    char *out = plan->receive_count ? plan->receives->buffer.view.at : NULL;
    size_t size = plan->reducer.layout->size;
    int type = type_of(&plan->reducer);
    int op = op_of(&plan->reducer);

    if (plan->verb == MS_ALLREDUCE)
        return ms_nccl.AllReduce(in, out, plan->bytes / size, type, op, connection->nccl, queue);
    if (plan->verb == MS_REDUCE)
        return ms_nccl.Reduce(in, out, plan->bytes / size, type, op, plan->root, connection->nccl,
                              queue);

    struct ms_range own = plan->blocks[comm->group->rank];
    return ms_nccl.ReduceScatter(in, plan->in_place ? in + own.first : out, own.bytes / size, type,
                                 op, connection->nccl, queue);
}

/* In place, NCCL leaves a rank's block where it was, and MPI has it at the start. */
static int move_block(const struct ms_plan *plan, const struct ms_comm *comm, void *queue)
{
    struct ms_view all = plan->sends->buffer.view;
    struct ms_range own = plan->blocks[comm->group->rank];

    if (!plan->in_place || !own.first)
        return MPI_SUCCESS;
    return all.device->ops->copy(
        all.device, queue, &(struct ms_rows){all.at, all.at + own.first, own.bytes, .count = 1});
}

/* GroupEnd gives the failure of any call in the group. */
static int exchange(const struct ms_plan *plan, void *nccl, void *queue)
{
    ms_nccl.GroupStart();
    for (const struct ms_end *end = plan->sends; end < plan->sends + plan->send_count; end++)
        ms_nccl.Send(end->buffer.view.at, end->buffer.bytes, MS_NCCL_INT8, end->peer, nccl, queue);
    for (const struct ms_end *end = plan->receives; end < plan->receives + plan->receive_count;
         end++)
        ms_nccl.Recv(end->buffer.view.at, end->buffer.bytes, MS_NCCL_INT8, end->peer, nccl, queue);
    return ms_nccl.GroupEnd();
}

/* Of the blocks of an allgather, or NULL if the datatype leaves gaps between them. */
static char *start_of_row(const struct ms_plan *plan, int rank)
{
    char *all = plan->receives->buffer.view.at - (size_t)plan->receives->peer * plan->bytes;
    bool is_row =
        !plan->in_place || plan->sends->buffer.view.at == all + (size_t)rank * plan->bytes;

    for (const struct ms_end *end = plan->receives; end < plan->receives + plan->receive_count;
         end++)
        is_row = is_row && end->buffer.view.at == all + (size_t)end->peer * plan->bytes;
    return is_row ? all : NULL;
}

static bool needs_pairs(const struct ms_plan *plan, int rank)
{
    if (plan->verb == MS_ALLGATHER)
        return !start_of_row(plan, rank);
    return plan->verb != MS_BCAST && !ms_verb_has(plan->verb, MS_REDUCES);
}

/* True for a call that suits NCCL, but not this connection. */
static bool decline(const char *name, const struct ms_plan *plan, const struct ms_comm *comm)
{
    if (comm->connection->use == MS_NCCL_ALL || !needs_pairs(plan, comm->group->rank))
        return false;
    if (comm->group->node_count > 1 && !comm->group->rank)
        ms_fallback_note(MS_FALLBACK_NO_NCCL, plan->bytes,
                         "%s does not go through NCCL, which would have to connect every pair of "
                         "ranks; MPISTREAM_NCCL=all has it do that",
                         name);
    return true;
}

static int launch(const struct ms_plan *plan, const struct ms_comm *comm, void *queue)
{
    void *nccl = comm->connection->nccl;
    char *first = plan->ends->buffer.view.at;

    if (ms_verb_has(plan->verb, MS_REDUCES))
        return reduce(plan, comm, queue);
    if (plan->verb == MS_BCAST)
        return ms_nccl.Broadcast(first, first, plan->bytes, MS_NCCL_INT8, plan->root, nccl, queue);

    char *all = plan->verb == MS_ALLGATHER ? start_of_row(plan, comm->group->rank) : NULL;
    return all ? ms_nccl.AllGather(first, all, plan->bytes, MS_NCCL_INT8, nccl, queue)
               : exchange(plan, nccl, queue);
}

static int check(const struct ms_connection *connection)
{
    return connection->failure.code
               ? ms_fail(connection->failure.code, "%s", connection->failure.text)
               : MPI_SUCCESS;
}

static int put_on(const struct ms_place *place, const struct ms_plan *plan, struct ms_comm *comm)
{
    struct ms_connection *connection = comm->connection;
    struct ms_cuda_scope scope = ms_cuda_enter(place->device->context, true);

    pthread_mutex_lock(&connection->lock);
    int err = check(connection);
    if (!err && !connection->nccl)
        err = ms_nccl_connect(comm, place->device);
    if (!err && connection->device != place->device)
        err = ms_fail(MPI_ERR_BUFFER, "NCCL has connected this communicator on another GPU; "
                                      "make a communicator for each");
    err = err ? err : ms_nccl_result(launch(plan, comm, place->queue), "launching a collective");
    if (!err && plan->blocks)
        err = move_block(plan, comm, place->queue);
    connection->is_captured = connection->is_captured || place->capture;
    connection->is_fatal = comm->fatal;
    pthread_mutex_unlock(&connection->lock);
    ms_cuda_leave(scope);
    return err;
}

static int run(const char *name, const struct ms_plan *plan, struct ms_comm *comm)
{
    MS_WAITS_IN(name);
    struct ms_place place = {.device = plan->ends->buffer.view.device};

    int err = ms_device_get_queue(place.device, &place.queue);
    if (err)
        return err;
    err = put_on(&place, plan, comm);
    err = err ? err : ms_nccl_await(place.device, place.queue);
    ms_device_put_queue(place.device, place.queue);

    pthread_mutex_lock(&comm->connection->lock);
    err = err ? err : check(comm->connection);
    pthread_mutex_unlock(&comm->connection->lock);
    return err;
}

/* Like the other columns, the bytes are those that this rank contributes. */
static void count(const char *name, const struct ms_plan *plan)
{
    ms_summary_add(name, MS_CALLS, 1);
    ms_summary_add(name, MS_BY_NCCL, 1);
    for (const struct ms_end *end = plan->sends; end < plan->sends + plan->send_count; end++)
        if (!ms_end_repeats(end, plan->sends))
            ms_summary_add(name, MS_BYTES_ON_DEVICE, end->buffer.bytes);
}

int ms_nccl_collective(const struct ms_call *call, struct ms_comm *comm,
                       const struct ms_place *place, bool *is_taken)
{
    struct ms_plan *plan = NULL;
    struct ms_parts parts;

    int err = ms_parts_of_collective(call, &parts);
    err = err ? err : ms_plan_create(call, &parts, comm, place->device ? place : NULL, &plan);
    *is_taken = err || (suits(plan) && !decline(call->name, plan, comm));
    if (!err && *is_taken) {
        err = place->device ? put_on(place, plan, comm) : run(call->name, plan, comm);
        if (!err)
            count(call->name, plan);
    }
    ms_plan_release(plan);
    ms_parts_destroy(&parts);
    return err;
}
