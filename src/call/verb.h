/* What a call does, whatever its form: blocking or not, enqueued or not. */
#ifndef MS_CALL_VERB_H
#define MS_CALL_VERB_H

#include <stdbool.h>

enum ms_verb {
    MS_SEND,
    MS_SSEND,
    MS_BSEND,
    MS_RECV,
    MS_SENDRECV,
    MS_REPLACE,
    MS_BARRIER,
    MS_BCAST,
    MS_GATHER,
    MS_GATHERV,
    MS_SCATTER,
    MS_SCATTERV,
    MS_ALLGATHER,
    MS_ALLGATHERV,
    MS_ALLTOALL,
    MS_ALLTOALLV,
    MS_ALLTOALLW,
    MS_NEIGHBOR_ALLGATHER,
    MS_NEIGHBOR_ALLGATHERV,
    MS_NEIGHBOR_ALLTOALL,
    MS_NEIGHBOR_ALLTOALLV,
    MS_NEIGHBOR_ALLTOALLW,
    MS_REDUCE,
    MS_ALLREDUCE,
    MS_REDUCE_SCATTER,
    MS_REDUCE_SCATTER_BLOCK,
    MS_SCAN,
    MS_EXSCAN,
    MS_REDUCE_LOCAL,
    MS_PACK,
    MS_UNPACK,
    MS_PUT,
    MS_GET,
    MS_ACCUMULATE,
    MS_GET_ACCUMULATE,
    MS_FETCH_AND_OP,
    MS_COMPARE_AND_SWAP,
    MS_FENCE,
    MS_POST,
    MS_START,
    MS_COMPLETE,
    MS_WIN_WAIT,
    MS_WIN_TEST,
    MS_WIN_SYNC,
    MS_LOCK,
    MS_LOCK_ALL,
    MS_UNLOCK,
    MS_UNLOCK_ALL,
    MS_FLUSH,
    MS_FLUSH_ALL,
    MS_FLUSH_LOCAL,
    MS_FLUSH_LOCAL_ALL,
    MS_VERBS
};

enum ms_trait {
    MS_SENDS = 1 << 0,    /* a message */
    MS_RECEIVES = 1 << 1, /* a message */
    MS_COLLECTIVE = 1 << 2,
    MS_ROOTED = 1 << 3,       /* moves data, as it is, to or from a root */
    MS_NEIGHBORLY = 1 << 4,   /* follows the communicator's topology */
    MS_PERSONALIZED = 1 << 5, /* sends each peer a block of its own */
    MS_REDUCES = 1 << 6,
    MS_SYNCS_WINDOW = 1 << 7,
    MS_FLUSHES = 1 << 8,    /* completes one-sided operations at their origin */
    MS_NAMES_RANK = 1 << 9, /* synchronizes with one target */
    MS_FETCHES = 1 << 10,   /* brings data back from a window */
    /* In the separate memory model: makes the private copy's updates public, and the reverse. */
    MS_PUBLISHES = 1 << 11,
    MS_REFRESHES = 1 << 12
};

extern const unsigned ms_verb_traits[MS_VERBS];

/* Whether the verb has all of the traits. */
static inline bool ms_verb_has(enum ms_verb verb, unsigned traits)
{
    return (ms_verb_traits[verb] & traits) == traits;
}

#endif
