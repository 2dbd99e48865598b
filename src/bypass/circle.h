/* A circle: the neighbours in one of the program's communicators that keep the MPI's wire format.
 * Either each of them has a circle for it, with the same context, or none has. */
#ifndef MS_BYPASS_CIRCLE_H
#define MS_BYPASS_CIRCLE_H

#include "bypass/lock.h"
#include "bypass/neighbours.h"
#include "comm/comm.h"

/* What a duplicate has in common with its parent. */
struct ms_roster {
    int count;
    int members[MS_ROLL_MOST]; /* neighbours, by rank; those of one group, then those of the other
                                */
    int ranks[MS_ROLL_MOST];   /* of each member, in its group */
    struct ms_span local, remote; /* among the members, of an intercommunicator; else empty */
    bool is_whole;                /* the communicator has no other ranks */

    /* If a member may enqueue, its stream's calls are the MPI's and would not see placeholders. Nor
     * would a selection count the launches of its graphs. */
    bool has_streams;
    bool lacks_threads; /* a member does */
};

struct ms_circle {
    MPI_Comm handle; /* MPI_COMM_NULL once the program has freed it */
    uint64_t context;
    struct ms_map peers; /* struct ms_neighbour, by the rank that messages name */
    int rank;            /* of this process, in its group */
    uint64_t children;
    int refs;

    /* See unexpected.h. */
    struct ms_list unexpected, blocking_receives;

    /* For the collectives of a whole one. */
    struct ms_selection_user *selection;
    bool lacks_selection;
    uint64_t number; /* of the latest that has a selection */
    bool repeats;    /* the next has that number too */
    atomic_size_t deferred_count;
    struct ms_list deferred;  /* see dispatch/deferred.h */
    struct ms_link deferring; /* among the circles that have some */
    struct ms_comm *twin;

    struct ms_roster roster;
};

extern struct ms_map ms_circles;

static inline struct ms_circle *ms_circle_find(MPI_Comm handle)
{
    return ms_map_get(&ms_circles, MS_KEY(handle));
}

static inline struct ms_neighbour *ms_circle_peer(struct ms_circle *circle, int rank)
{
    return ms_map_get(&circle->peers, (uint64_t)rank);
}

/* Whether a receive could get a neighbour's message. Takes NULL. */
static inline bool ms_circle_may_hear(struct ms_circle *circle, int source)
{
    if (!circle || !circle->peers.count)
        return false;
    if (source == MPI_ANY_SOURCE)
        return true;
    return circle->roster.is_whole ? (size_t)source < circle->peers.count
                                   : ms_circle_peer(circle, source) != NULL;
}

void ms_circle_attach_world(void);

/* After a constructor, on any communicator. child may be MPI_COMM_NULL. */
void ms_circle_inherit(MPI_Comm parent, enum ms_derivation derivation, MPI_Comm child);

/* As ms_comm_detach() and ms_comm_detach_if(). */
void ms_circle_detach(MPI_Comm handle);
void ms_circle_detach_if(MPI_Comm handle, struct ms_circle *circle);

struct ms_circle *ms_circle_retain(struct ms_circle *circle); /* takes NULL */
void ms_circle_release(struct ms_circle *circle);
void ms_circle_close_all(void);

#endif
