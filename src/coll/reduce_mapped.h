/* What reduce_mapped.c shares with reduce_rounds.c. */
#ifndef MS_COLL_REDUCE_MAPPED_H
#define MS_COLL_REDUCE_MAPPED_H

#include "coll/algorithm.h"

/* What a rank tells the others of its buffers. */
struct ms_mapped_offer {
    bool willing;
    bool in_has_rounds, out_has_rounds; /* its rkey is of a block that holds one round */
    struct ms_rkey in, out;
};

struct ms_mapped_state {
    struct ms_mapped_offer offers[MS_REDUCE_RANKS];
    struct ms_view in[MS_REDUCE_RANKS], out[MS_REDUCE_RANKS];
    uint8_t votes[MS_REDUCE_RANKS];
    bool is_relayed;         /* our own memory stands in for the input or the output */
    uint64_t urged_at;       /* by a rank that is present */
    struct ms_view stand_in; /* our own memory, in place of an output that peers cannot map */
    struct ms_range own;     /* the share that this rank reduces... */
    struct ms_view share;    /* ...and its place on the host, for the other nodes */
    struct ms_view round;    /* this rank's block for the rounds, if it has one */
    size_t reduced;          /* bytes of each share, in the rounds so far */
};

/* Adds the reduction of so many bytes from an address for each rank of the node. The result goes to
 * sole_target, or without one, to the addresses of all ranks that get it. */
void ms_reduce_mapped_add(struct ms_schedule *schedule, size_t bytes, char *const *in,
                          char *const *out, char *sole_target);

/* Adds the next round, which adds the one after it. */
void ms_reduce_add_round(struct ms_schedule *schedule);

#endif
