/* A node communicator: a full communicator that the program does not see, with the ranks of a
 * communicator of neighbours. It runs their collectives on device memory. */
#ifndef MS_BYPASS_NODE_COMM_H
#define MS_BYPASS_NODE_COMM_H

#include "bypass/comm.h"
#include "call/call.h"

/* What all ranks know alike of a collective. op and type count only in a reduction. */
struct ms_collective_kind {
    enum ms_verb verb;
    enum ms_timing timing;
    MPI_Op op;
    MPI_Datatype type;
};

/* Collectives that wait for their selection, on all communicators: see dispatch/deferred.h. */
extern atomic_size_t ms_node_comm_deferred;

bool ms_node_comm_select_for_host(struct ms_bypass_comm *bypass,
                                  const struct ms_collective_kind *kind);

/* The wrappers' question, for a call on host memory. If it is true, ms_node_comm_select() follows.
 */
static inline bool ms_node_comm_wants_host(const struct ms_comm *comm,
                                           const struct ms_collective_kind *kind)
{
    if (kind->verb == MS_BARRIER &&
        !atomic_load_explicit(&ms_node_comm_deferred, memory_order_relaxed))
        return false;

    struct ms_bypass_comm *bypass = ms_bypass_of(comm);
    return bypass && ms_node_comm_select_for_host(bypass, kind);
}

/* Sets the call's selection. While that is pending, it has to be called again. */
void ms_node_comm_select(struct ms_bypass_comm *bypass, struct ms_call *call);

/* After a collective has failed, either way. These give the code. */
int ms_node_comm_take_back_host(const struct ms_comm *comm, const struct ms_collective_kind *kind,
                                int code);
int ms_node_comm_take_back(struct ms_bypass_comm *bypass, const struct ms_call *call, int code);

int ms_node_comm_open(struct ms_comm *comm, struct ms_comm **node_comm);

#endif
