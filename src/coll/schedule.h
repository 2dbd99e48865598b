/* A schedule: the steps that one rank takes for a collective. Every collective is built from these.
 *
 * Steps start in order, without waiting for each other, except that a fence waits for all before
 * it. Building cannot fail: without memory for a schedule the job ends, since peers depend on it.
 */
#ifndef MS_COLL_SCHEDULE_H
#define MS_COLL_SCHEDULE_H

#include "p2p/transfer.h"

struct ms_schedule;

/* Bytes in packed order. */
struct ms_range {
    size_t first, bytes;
};

static inline struct ms_range ms_range_overlap(struct ms_range a, struct ms_range b)
{
    size_t first = MS_MAX(a.first, b.first);
    size_t end = MS_MIN(a.first + a.bytes, b.first + b.bytes);

    return (struct ms_range){first, MS_MAX(first, end) - first};
}

/* Ranks of the communicator (NULL: all), and this rank's place among them. */
struct ms_team {
    const int *ranks;
    int size, self;
};

enum ms_step_kind {
    MS_STEP_SEND,
    MS_STEP_RECEIVE,
    MS_STEP_COPY,
    MS_STEP_COMBINE, /* on the host: its reduction, or else to = from op to */
    MS_STEP_AWAIT,   /* holds back the steps after it, but waits for none before it */
    MS_STEP_FENCE
};

struct ms_step {
    enum ms_step_kind kind;
    bool may_copy; /* it may need the gate */
    bool shared;
    bool is_early;  /* a copy of the input to our own device memory */
    bool is_urgent; /* a copy that peers wait for, though it writes the output */
    int peer, edge;
    struct ms_view to, from;
    size_t size; /* in packed bytes */
    const struct ms_rkey *rkey;
    const struct ms_reduction *reduction;
    void (*then)(struct ms_schedule *schedule); /* once a fence or an await is passed: adds more */
    /* Whether an await is over. gate is that of the wait for the collective, or NULL. */
    bool (*until)(struct ms_schedule *schedule, const struct ms_gate *gate);
    struct ms_transfer *transfer; /* while it runs */
};

struct ms_resource {
    struct ms_block *block;
    struct ms_mapping *mapping;
};

struct ms_schedule {
    struct ms_task *task;
    const struct ms_plan *plan;
    struct ms_team all, node;
    uint64_t context;
    int tag;
    struct ms_range range; /* its segment of the collective */
    void *state;           /* for the functions that fences call */

    struct ms_step *steps;
    size_t length, room;
    size_t opening;      /* the steps that it had at its start */
    size_t fenced, next; /* the steps before the one are finished, those before the other started */
    unsigned pending;    /* copies */
    bool done;           /* as of the last advance */
    bool is_timed;       /* an await will be over by itself, so it has to be polled */
    bool holds_start;    /* the gate of the start stays, and does all that the wait would */
    struct ms_resource *kept;
    size_t kept_count, kept_room;
};

void ms_schedule_add(struct ms_schedule *schedule, struct ms_step step);

/* Messages from and to host memory. */
void ms_schedule_send(struct ms_schedule *schedule, int peer, struct ms_view from, size_t bytes);
void ms_schedule_receive(struct ms_schedule *schedule, int peer, struct ms_view to, size_t bytes);

void ms_schedule_copy(struct ms_schedule *schedule, struct ms_view to, struct ms_view from,
                      size_t bytes);
void ms_schedule_combine(struct ms_schedule *schedule, struct ms_view in, struct ms_view inout,
                         size_t bytes);
/* sum = inputs[0] op (inputs[1] op (... op sum)), rounded as the kernels do. */
void ms_schedule_combine_all(struct ms_schedule *schedule, const struct ms_view *inputs, int count,
                             struct ms_view sum, size_t bytes);
void ms_schedule_fence(struct ms_schedule *schedule);

/* Keep a block or a mapping, which may be NULL, until the schedule ends. */
void ms_schedule_keep(struct ms_schedule *schedule, struct ms_block *block,
                      struct ms_mapping *mapping);

/* Host memory for the schedule's life; pinned if asked for and at hand. */
struct ms_view ms_schedule_scratch(struct ms_schedule *schedule, size_t bytes, bool pinned);

/* A reduction of so many bytes with the plan's op, as yet without sources and targets. */
struct ms_reduction *ms_schedule_reduction(struct ms_schedule *schedule, size_t bytes);

/* Whether every step that has started is finished. */
bool ms_schedule_catch_up(struct ms_schedule *schedule);

/* Ends holds_start. That gate still reads the input for the steps so far. */
void ms_schedule_release_start(struct ms_schedule *schedule);

/* Takes the steps that it can, with the gate's help if that is given. */
void ms_schedule_advance(struct ms_schedule *schedule, struct ms_gate *gate);

/* Advances, serves the transfers, and gives what is still needed. */
unsigned ms_schedule_serve(struct ms_schedule *schedule, struct ms_gate *gate, bool may_copy);

/* Whether peers wait for a copy that it needs a gate for. */
bool ms_schedule_holds_up_peers(const struct ms_schedule *schedule);

/* Empties a finished schedule, keeping its room. */
void ms_schedule_clear(struct ms_schedule *schedule);

#endif
