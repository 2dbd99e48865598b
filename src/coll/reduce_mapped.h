/* What reduce_mapped.c and reduce_rounds.c share. */
#ifndef MS_COLL_REDUCE_MAPPED_H
#define MS_COLL_REDUCE_MAPPED_H

#include "coll/algorithm.h"

/* What a rank tells the others of its buffers. */
struct ms_mapped_offer {
    bool willing;
    bool in_has_rounds, out_has_rounds; /* a ring stands in for the buffer */
    struct ms_rkey in, out;
};

struct ms_mapped_state {
    bool is_relayed;      /* our own memory stands in for the input or the output */
    uint64_t urged_at;    /* by a rank that is present */
    char *stand_in;       /* a block, in place of an output that peers cannot map */
    struct ms_range own;  /* the share that this rank reduces... */
    struct ms_view share; /* ...and its place on the host, for the other nodes */

    /* For rounds. */
    struct ms_link link; /* among those that wait for a ring */
    const struct ms_comm *comm;
    uint64_t waits_since;
    bool have_all_started;
    struct ms_block *ring;
    struct ms_view on_host; /* the input, if the start has given up */
    size_t slice_bytes;     /* 0 without rounds */
    size_t reduced;         /* bytes of each share, in the rounds so far */

    /* These do not start zeroed. */
    struct ms_mapped_offer offers[MS_REDUCE_RANKS];
    struct ms_view in[MS_REDUCE_RANKS], out[MS_REDUCE_RANKS];
    uint8_t votes[MS_REDUCE_RANKS];
};

/* So many packed bytes of a rank's share, and how far into each place they lie. */
struct ms_slice {
    size_t bytes;
    size_t in_input, in_output, in_ring;
};

static inline bool ms_offer_has_rounds(const struct ms_mapped_offer *offer)
{
    return offer->in_has_rounds || offer->out_has_rounds;
}

/* How far into a buffer the element is that follows these packed bytes. */
static inline size_t ms_reduce_offset(const struct ms_plan *plan, size_t bytes)
{
    return bytes / plan->reducer.layout->size * (size_t)plan->reducer.layout->extent;
}

/* ---- reduce_mapped.c ---- */

/* What follows the fence after the ranks' first offers. */
void ms_mapped_read_offers(struct ms_schedule *schedule);

/* These add steps: a copy of elements within the device; this rank's reductions, and a fence; and
 * the copy of the result out of a block, if there is one. */
void ms_mapped_copy(struct ms_schedule *schedule, char *to, char *from, size_t bytes,
                    bool is_input);
void ms_mapped_reduce(struct ms_schedule *schedule);
void ms_mapped_finish(struct ms_schedule *schedule);

/* ---- reduce_rounds.c ---- */

/* Reserves a ring, and estimates the launches for so many copies in each round. */
void ms_rounds_estimate(struct ms_task *task, unsigned copies);

/* After a rank's first offer: adds the wait for the others' and for a ring. */
void ms_rounds_await_ring(struct ms_schedule *schedule);

/* Completes an offer that has rounds, or withdraws it if that wait has failed. */
void ms_rounds_offer_ring(const struct ms_mapped_state *state, struct ms_mapped_offer *offer);

/* Adds the first round. Each adds the next. */
void ms_rounds_begin(struct ms_schedule *schedule);

/* What this round has of a rank's share. Without rounds, that is all of it. */
struct ms_slice ms_rounds_slice(const struct ms_schedule *schedule, int owner);

#endif
