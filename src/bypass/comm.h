/* What the bypass keeps of a communicator that the MPI matches. Either each of its neighbours has
 * this, and the same context, or none has. */
#ifndef MS_BYPASS_COMM_H
#define MS_BYPASS_COMM_H

#include "bypass/lock.h"
#include "bypass/neighbours.h"
#include "comm/comm.h"

/* The neighbours in a communicator. A duplicate has its parent's. */
struct ms_local_group {
    int count;
    int members[MS_MOST_NEIGHBOURS]; /* neighbours, by rank: one group's, and then the other's */
    int ranks[MS_MOST_NEIGHBOURS];   /* of each member, in its group */
    struct ms_span local, remote;    /* among the members, of an intercommunicator; else empty */
    bool is_whole;                   /* the communicator has no other ranks */

    /* If a member may enqueue, its stream's calls are the MPI's and would not see placeholders. Nor
     * would a selection count the launches of its graphs. */
    bool has_streams;
    bool lacks_threads; /* a member does */
};

struct ms_bypass_comm {
    struct ms_comm *comm;
    struct ms_map peers; /* struct ms_neighbour, by the rank that messages name */
    int rank;            /* of this process, in its group */

    /* See unexpected.h. */
    struct ms_list unexpected, blocking_receives;

    /* For collectives, if the group is whole. */
    struct ms_selection_user *selection;
    bool lacks_selection;
    uint64_t number; /* of the latest that has a selection */
    bool repeats;    /* the next has that number too */
    atomic_size_t deferred_count;
    struct ms_list deferred;  /* see dispatch/deferred.h */
    struct ms_link deferring; /* among the communicators that have some */
    struct ms_comm *node_comm;

    struct ms_local_group group;
};

/* Takes NULL. */
static inline struct ms_bypass_comm *ms_bypass_of(const struct ms_comm *comm)
{
    return comm ? comm->bypass : NULL;
}

static inline struct ms_neighbour *ms_bypass_peer(const struct ms_comm *comm, int rank)
{
    return ms_map_get(&comm->bypass->peers, (uint64_t)rank);
}

/* Whether a receive could get a neighbour's message. Takes NULL. */
static inline bool ms_bypass_may_hear(const struct ms_comm *comm, int source)
{
    const struct ms_bypass_comm *bypass = ms_bypass_of(comm);

    if (!bypass || !bypass->peers.count)
        return false;
    if (source == MPI_ANY_SOURCE)
        return true;
    return bypass->group.is_whole ? (size_t)source < bypass->peers.count
                                  : ms_bypass_peer(comm, source) != NULL;
}

void ms_bypass_attach_world(void);

/* After ms_comm_inherit(), if there is a parent. handle may be MPI_COMM_NULL. */
void ms_bypass_inherit(const struct ms_comm *parent, enum ms_derivation derivation,
                       MPI_Comm handle);

#endif
