/* A gate: a point at which tasks are started, and at which they get copies made.
 *
 * The stream writes a doorbell to tell the engine that it has reached the gate. It then runs the
 * copy kernel once or more, and each launch waits until the engine posts its copies. In a legacy
 * call, the calling thread launches the copy kernel itself. */
#ifndef MS_ENGINE_GATE_H
#define MS_ENGINE_GATE_H

#include "engine/task.h"
#include "transport/lease.h"

enum ms_goal {
    MS_GOAL_UNDERWAY, /* the tasks can go on without this process's devices, until their wait */
    MS_GOAL_COMPLETE
};

struct ms_entry {
    struct ms_task *task;
    MPI_Status *status; /* or MPI_STATUS_IGNORE */
    bool starts;        /* this gate starts it */
    bool joins;         /* its error goes into the previous entry's status */
    uint8_t part;       /* of the gate's attempt, from 1 */
    bool is_taken;      /* by the attempt, this time, so the gate does not start it */
};

/* Of a gate that its stream has reached. */
enum ms_gate_stage {
    MS_GATE_SERVING,
    MS_GATE_UNDECIDED, /* its attempt has rung while it still waits for a peer */
    MS_GATE_PACKING,   /* the copies that come before the start of its tasks are being made */
    MS_GATE_THROUGH
};

/* Of a gate that leaves tasks dormant, or waits for them: see p2p/dormant.c. */
struct ms_gate_cohort {
    uint64_t id;
    uint32_t earlier;  /* in a capture, the ticket of the gate before it in the cohort */
    uint32_t woken_in; /* the serial in which its tasks were last started */
    bool has_sends;
};

struct ms_doorbell {
    uint32_t state;
    uint64_t inline_data[]; /* or for an attempt, its struct ms_report */
};

struct ms_gate {
    enum ms_goal goal;
    /* From now on the gate makes copies for peers promptly, so its tasks may offer them. It holds
     * back until all are matched, because only the first batch of a launch has the whole grid. */
    bool committed;
    bool on_stream;
    bool may_spin; /* so its last launch can stay for more batches at no cost */
    struct ms_copier copier;

    /* The rest is for gates on a stream. */
    struct ms_link link;
    struct ms_gate *next_submitted, *next_abandoned;
    struct ms_stream *stream;
    struct ms_block *doorbell; /* a struct ms_doorbell */
    uint32_t ticket;           /* if not 0, it rings with this instead */
    uint32_t inline_words;
    char *inline_to;
    void *event;     /* if given, it rings with this instead */
    bool is_vacuous; /* it has rung already, wherever its stream is */
    bool captured;
    bool is_legacy;  /* it is on a private queue, and its thread makes the passes */
    bool packs_late; /* its launch rings without making the early copies */
    const struct ms_kernel_route *route; /* if it is not on the general one */
    struct ms_leases leases;
    struct ms_gate_cohort cohort;
    enum ms_gate_stage stage;
    unsigned launches, launches_left;
    bool has_tail;   /* after the launches, the stream waits once more */
    bool has_passed; /* its stream has not waited */
    bool in_launch, released, arrived, abandoned, reported_stall;
    uint64_t seen_at;
    size_t count;
    struct ms_entry entries[];
};

/* What a gate on a stream is made from. */
struct ms_gate_spec {
    struct ms_stream *stream;
    const struct ms_place *place;
    const struct ms_entry *entries;
    size_t count;
    enum ms_goal goal;
};

/* The entries follow those of the gate that it replaces, if any. It takes references of its own. */
int ms_gate_create(const struct ms_gate_spec *spec, const struct ms_gate *replaced,
                   struct ms_gate **out);

static inline struct ms_gate *ms_gate_of(struct ms_link *link)
{
    return MS_CONTAINER(link, struct ms_gate, link);
}

/* Whether the gate can make a copy now without making a later one slow. */
static inline bool ms_gate_has_spare_launch(const struct ms_gate *gate)
{
    return !gate->on_stream || gate->launches_left > 1;
}

/* Queues a copy for a task that is being served. */
void ms_gate_copy(struct ms_gate *gate, struct ms_copy copy);

/* With the engine's lock: the needs of a task, which the gate serves from now on if none else does.
 */
unsigned ms_gate_serve_task(struct ms_gate *gate, struct ms_task *task);

/* With the engine's lock, for gates on a stream. ms_gate_advance() is true when the gate is
 * through. */
void ms_gate_arrive(struct ms_gate *gate, bool has_passed);
bool ms_gate_advance(struct ms_gate *gate);
void ms_gate_start_task(struct ms_gate *gate, struct ms_task *task);
void ms_gate_wake(const struct ms_gate *gate); /* its dormant tasks */

void ms_gate_destroy(struct ms_gate *gate);

/* Starts to fetch what a gate holds from the cache of the thread that last had it. */
void ms_gate_prefetch(const struct ms_gate *gate);

/* Gives the error of a settled entry, if any, to its status and to the stream. */
void ms_gate_report(struct ms_gate *gate);

#endif
