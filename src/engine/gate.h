/* A gate: a point at which tasks are started, and at which they get copies made.
 *
 * The stream writes a doorbell to tell the engine that it has reached the gate. It then runs the
 * copy kernel once or more, and each launch waits until the engine posts its copies. In a legacy
 * call, the calling thread launches the copy kernel itself. */
#ifndef MS_ENGINE_GATE_H
#define MS_ENGINE_GATE_H

#include "engine/task.h"
#include "kernel_route/transport/registration.h"
#include "util/thread.h"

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

/* It is settled before the gate is submitted, so any thread may read it. */
enum ms_gate_kind {
    MS_GATE_IN_CALL, /* of a legacy call, whose thread makes the copies */
    MS_GATE_ON_STREAM,
    MS_GATE_IN_GRAPH,        /* each launch of the graph reaches it again */
    MS_GATE_ON_PRIVATE_QUEUE /* of a legacy call, whose thread makes the passes */
};

/* The engine takes a gate through these in order, under its lock. One in a graph then goes back to
 * the first. One in a call is serving or committed from the start. */
enum ms_gate_stage {
    MS_GATE_UNREACHED,
    MS_GATE_UNDECIDED, /* its attempt has rung while it still waits for a peer */
    MS_GATE_PACKING,   /* the copies that come before the start of its tasks are being made */
    MS_GATE_SERVING,
    /* It still serves, and makes copies for peers promptly, so its tasks may offer them. It holds
     * back until all are matched, because only the first batch of a launch has the whole grid. */
    MS_GATE_COMMITTED,
    MS_GATE_THROUGH
};

/* How a stream waits at a gate that it has reached, by what the engine has posted so far. */
enum ms_gate_wait {
    MS_WAIT_NONE,      /* it has gone on by itself */
    MS_WAIT_FOR_GO,    /* before a launch, or after the last */
    MS_WAIT_IN_LAUNCH, /* whose kernel has had a batch, and stays for more */
    MS_WAIT_RELEASED   /* it may go on, and the results have been reported */
};

/* What has been launched for a gate. It is settled before the gate is submitted. */
struct ms_gate_plan {
    unsigned launches; /* of the copy kernel */
    bool may_spin;     /* so the last launch can stay for more batches at no cost */
    bool has_tail;     /* after the launches, the stream waits once more */
    bool packs_late;   /* it rings without making the early copies */
    bool is_vacuous;   /* it has rung already, wherever its stream is */
};

/* The watchdog's notes on a gate. */
struct ms_gate_stall {
    uint64_t seen_at; /* or 0 */
    bool is_reported;
};

/* Of a gate that leaves tasks suspended, or waits for them: see kernel_route/p2p/suspended.c. */
struct ms_gate_epoch {
    uint64_t id;
    uint32_t earlier;  /* in a capture, the ticket of the gate before it in the epoch */
    uint32_t woken_in; /* the serial in which its tasks were last started */
    bool has_sends;
};

struct ms_doorbell {
    uint32_t state;
    uint64_t inline_data[]; /* or for an attempt, its struct ms_report */
};

struct ms_gate {
    enum ms_gate_kind kind;
    enum ms_goal goal;
    enum ms_gate_stage stage;
    struct ms_copier copier;
    bool is_helping; /* it has queued copies for a task that it does not serve: as MS_NEED_HASTE */

    /* The rest is not for a gate in a call. The thread that enqueues it sets these. */
    struct ms_stream *stream;
    const struct ms_kernel_route *route; /* if it is not on the general one */
    struct ms_gate_plan plan;
    struct ms_registrations registrations;
    struct ms_gate_epoch epoch;

    /* Likewise: how it rings. */
    struct ms_block *doorbell; /* a struct ms_doorbell */
    void *event;               /* if given, it rings with this instead */
    uint32_t ticket;           /* if not 0, it rings with this instead */
    uint32_t inline_words;
    char *inline_to;

    /* For the lists in submit.c, which take no lock. */
    struct ms_gate *next_submitted, *next_abandoned;

    /* The engine's lock guards these. */
    struct ms_link link;
    enum ms_gate_wait wait;
    unsigned launches_left;
    struct ms_gate_stall stall;
    bool is_abandoned; /* it will not ring again */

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

static inline bool ms_gate_is_on_stream(const struct ms_gate *gate)
{
    return gate->kind != MS_GATE_IN_CALL;
}

/* True for a stream or a call of the program's, and false for a worker that stands in for those. */
static inline bool ms_gate_is_programs(const struct ms_gate *gate)
{
    return ms_gate_is_on_stream(gate) || !ms_thread_is_ours;
}

static inline bool ms_gate_is_captured(const struct ms_gate *gate)
{
    return gate->kind == MS_GATE_IN_GRAPH;
}

static inline bool ms_gate_is_private(const struct ms_gate *gate)
{
    return gate->kind == MS_GATE_ON_PRIVATE_QUEUE;
}

static inline bool ms_gate_is_reached(const struct ms_gate *gate)
{
    return gate->stage != MS_GATE_UNREACHED;
}

static inline bool ms_gate_is_committed(const struct ms_gate *gate)
{
    return gate->stage == MS_GATE_COMMITTED;
}

/* Whether a task's gate has let its stream go on, and the engine has yet to see it through. */
static inline bool ms_task_server_has_released(const struct ms_task *task)
{
    return task->server && task->server->wait == MS_WAIT_RELEASED;
}

/* Whether the gate can make a copy now without making a later one slow. */
static inline bool ms_gate_has_spare_launch(const struct ms_gate *gate)
{
    return !ms_gate_is_on_stream(gate) || gate->launches_left > 1;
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
void ms_gate_wake(const struct ms_gate *gate); /* its suspended tasks */

void ms_gate_destroy(struct ms_gate *gate);

/* Starts to fetch what a gate holds from the cache of the thread that last had it. */
void ms_gate_prefetch(const struct ms_gate *gate);

/* Gives the error of a settled entry, if any, to its status and to the stream. */
void ms_gate_report(struct ms_gate *gate);

#endif
