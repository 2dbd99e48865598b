/* Has the ranks select the MPI or the library for a collective, and then routes or defers it. */
#include "config.h"

#include "dispatch/dispatch.h"

#include "bypass/node_comm.h"
#include "dispatch/deferred.h"
#include "dispatch/route.h"
#include "engine/progress.h"

/* Ranks that come at nearly the same time wait less for each other than deferring would take. */
static void await_near_votes(struct ms_call *call, struct ms_bypass_comm *bypass)
{
    enum {
        DEFERRAL_NS = 4000
    };
    uint64_t deadline = ms_now_ns() + DEFERRAL_NS;

    while (call->selection == MS_SELECTION_PENDING && ms_now_ns() < deadline)
        ms_node_comm_select(bypass, call);
}

/* Leaves the selection pending, or not begun, only for a call that has to be deferred. */
static void select_way(struct ms_call *call, struct ms_bypass_comm *bypass)
{
    struct ms_backoff backoff = {0};
    bool may_wait = call->timing != MS_NONBLOCKING;

    if (may_wait)
        ms_deferred_flush(bypass);
    else if (bypass->deferred_count)
        return;
    ms_node_comm_select(bypass, call);
    if (call->selection == MS_SELECTION_PENDING)
        await_near_votes(call, bypass);
    if (call->selection == MS_SELECTION_PENDING && ms_progress_start()) /* for the watchdog */
        ms_error_forget();
    for (; may_wait && call->selection == MS_SELECTION_PENDING; ms_node_comm_select(bypass, call))
        ms_deferred_pause(&backoff);
}

int ms_call_coll(struct ms_call *call)
{
    struct ms_comm *comm = ms_comm_find(call->comm);

    if (!ms_bypass_of(comm))
        return ms_route_collective(call, comm);

    struct ms_stream *stream = ms_comm_stream(comm, 0);
    call->has_synchronized = !call->enqueue && call->timing != MS_PERSISTENT;
    int err = call->has_synchronized ? ms_stream_synchronize(stream) : MPI_SUCCESS;
    if (call->enqueue) /* before the other ranks hear of the call */
        err = ms_stream_check_ungrouped(stream);
    if (err)
        return err;
    select_way(call, comm->bypass);
    if (call->selection == MS_SELECTION_MPI || call->selection == MS_SELECTION_NODE_COMM)
        return ms_route_collective(call, comm);
    err = ms_deferred_add(call, comm);
    return err ? ms_node_comm_take_back(comm->bypass, call, err) : err;
}
