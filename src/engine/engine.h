/* The engine: one lock, and one pass that moves every operation along. The progress thread makes
 * passes, and so does any thread that waits in a legacy call. */
#ifndef MS_ENGINE_ENGINE_H
#define MS_ENGINE_ENGINE_H

#include "engine/gate.h"
#include "transport/transport.h"
#include "util/map.h"
#include "util/thread.h"

enum ms_activity {
    MS_IDLE,
    MS_POLLING,
    MS_WORKED
};

/* With the operations of its tasks, this is all that the engine calls in the layers above it. */
struct ms_engine_hooks {
    /* In each pass, with the lock. */
    ms_deliver_fn *deliver; /* takes a message from a transport */
    void (*poll)(void);     /* takes the messages that kernels have sent */

    /* In each round of a legacy wait, without the lock. */
    void (*serve_freed)(void);

    /* From the watchdog, without the lock. */
    void (*patrol)(void); /* in each of its patrols */
    void (*tick)(void);   /* ten times a second */
};

struct ms_engine {
    /* Written by the program's threads. Each pass reads the first line, and few the second. */
    _Alignas(64) _Atomic(struct ms_gate *) submitted;
    _Atomic(struct ms_gate *) abandoned;
    _Alignas(64) atomic_long enqueued; /* gates, captured or not, that are still the engine's */
    atomic_long captured;              /* those that graphs hold, once the engine has seen them */
    atomic_bool has_legacy_gate;       /* that is not through; enqueued does not count those */
    atomic_long pending_sends;         /* that lack credit, and need no receive to complete */
    atomic_bool may_enqueue;           /* the program has a stream, or imports the calls for one */
    atomic_bool ever_enqueued;
    atomic_bool has_destroyed_captured; /* at the end, while their graphs still exist */

    _Alignas(64) atomic_int contenders;
    _Alignas(64) struct ms_lock lock;
    const struct ms_engine_hooks *hooks;
    bool worked;
    uint64_t calls;          /* legacy calls so far */
    struct ms_list queues;   /* those that are not empty */
    struct ms_list ticketed; /* gates that are not captured and have not rung with their ticket */
    struct ms_list escorted; /* gates that have not started their tasks: see escort.h */
    atomic_int waiting_escorts;
    struct ms_map tickets;
    struct ms_list arrived, watched;

    /* Tasks for which something is to be done once the lock is dropped. */
    struct ms_list offloaded, calling_mpi, unreferenced;
    atomic_int releasing; /* threads that are destroying what they took from unreferenced */
};

extern struct ms_engine ms_engine;
extern _Thread_local bool ms_engine_is_releasing; /* this thread is one of those */

/* Whether this is a thread of the program's, in a call of its own. A callback may be making the
 * call, from within the very work that it would catch up on. */
static inline bool ms_engine_may_catch_up(void)
{
    return !ms_thread_is_ours && !ms_engine_is_releasing && !ms_locks_held;
}

/* ---- The pass: engine.c ---- */

/* With the lock. */
enum ms_activity ms_engine_pass(void);
void ms_engine_watch(struct ms_task *task);
void ms_engine_unwatch(struct ms_task *task);
bool ms_engine_is_sending(void);

/* Makes a pass, unless another thread is at it. */
enum ms_activity ms_engine_try_pass(void);

/* Pauses a loop of passes. */
void ms_engine_pause(enum ms_activity activity, struct ms_backoff *backoff);

/* For the program's threads: tells the neighbours of our devices, and tries the way to theirs. */
void ms_engine_look_around(void);

/* The same for a call that sets something up, which waits a while if a worker makes the trials. */
void ms_engine_await_trials(void);

/* ---- The lock, and work that is kept out from under it: lock.c ---- */

void ms_engine_lock(void);
bool ms_engine_try_lock(void);

/* Drops the lock, and then does what could not be done with it. */
void ms_engine_unlock(void);

/* With the lock: like ms_task_offload(), but the caller finds a thread for the job. */
struct ms_job *ms_engine_put_off(struct ms_task *task, void (*work)(struct ms_task *task));

/* With the lock: like ms_task_offload(), for a short call into the MPI. Such calls are made in
 * order, with ms_mpi_lock. */
void ms_engine_call_mpi(struct ms_task *task, void (*call)(struct ms_task *task));

/* With ms_mpi_lock only: makes the calls into the MPI that are due for what streams have passed. */
void ms_engine_catch_up(void);

/* ---- Where the streams are: doorbell.c and expected.c, all with the lock ---- */

void ms_engine_read_doorbells(void);
void ms_engine_read_events(void); /* likewise, and asks the devices about quiet gates at once */
struct ms_gate *ms_engine_find_gate(uint32_t ticket);

/* Visits what each receive accepts that is enqueued but not started. */
typedef void ms_expectation_fn(const struct ms_pattern *pattern, void *arg);
void ms_engine_each_expectation(ms_expectation_fn *visit, void *arg);

/* ---- Emptying the engine: drain.c ---- */

/* Whether every gate that has been enqueued is through, and no graph has any. */
bool ms_engine_is_clear(void);

/* Destroys every gate that is through, and the tasks that only those had. */
void ms_engine_tidy(void);

/* Waits for what is enqueued or on its way out. serve_freed, if given, is called meanwhile. */
void ms_engine_drain(void (*serve_freed)(void));

/* Destroys the gates of graphs. */
void ms_engine_close(void);

#endif
