/* What reduce_mapped.c, reduce_rounds.c and reduce_rails.c share. */
#ifndef MS_COLL_REDUCE_MAPPED_H
#define MS_COLL_REDUCE_MAPPED_H

#include "coll/algorithm.h"
#include "engine/engine.h"

enum {
    MS_WAIT_GRACE_NS = 50000, /* for a rank to get to its start, or to its wait */
    MS_HOST_NS_PER_BYTE = 1   /* about what the way through the host takes */
};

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
    struct ms_view sums;  /* all shares, where the ranks collect them on the host */

    /* For a start that stays. */
    uint64_t waits_since;
    bool have_all_started;
    struct ms_view on_host; /* the input, if it has given up */

    /* For rounds. */
    struct ms_link link; /* among those that wait for a ring */
    const struct ms_comm *comm;
    struct ms_block *ring;
    size_t slice_bytes; /* 0 without rounds */
    size_t reduced;     /* bytes of each share, in the rounds so far */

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

static inline bool ms_mapped_gets_result(const struct ms_plan *plan, int rank)
{
    return plan->verb != MS_REDUCE || rank == plan->root;
}

/* Where others need a rank's copies before its wait, a worker makes them. In a process that has
 * enqueued, a worker's could be stuck, so there the start stays to make them. */
static inline bool ms_mapped_must_hold_start(const struct ms_plan *plan)
{
    return !plan->blocking && ms_engine.ever_enqueued;
}

/* ---- reduce_mapped.c ---- */

/* Adds the fence after the first offers, and what follows it. A rank that gives up first leaves its
 * input on the host, and lets its start go. */
void ms_mapped_await_offers(struct ms_schedule *schedule, bool gives_up);

/* For the summary. */
void ms_mapped_count(const struct ms_schedule *schedule, size_t bytes);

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

/* ---- reduce_rails.c ---- */

/* Whether the node's ranks pass their shares of the result to each other on the host. */
static inline bool ms_rails_collect_on_host(const struct ms_task *task)
{
    return !ms_collective_of(task)->plan->blocking && task->comm->group->node_count > 1;
}

/* After a rank's offer: adds a short wait for the others', during which the start stays. */
void ms_rails_hold_start(struct ms_schedule *schedule);

/* Finds a place for this rank's share. False unless kernels can write there. */
bool ms_rails_place_share(struct ms_schedule *schedule);

/* Adds all that follows the reduction of the node's shares. */
void ms_rails_finish(struct ms_schedule *schedule);

#endif
