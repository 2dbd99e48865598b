/* The agent's thread, which visits the windows in turn. */
#include "config.h"

#include "rma/agent.h"

#include "rma/packet.h"
#include "util/thread.h"

enum {
    SLEEP_NS = 1000000000
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for starting and stopping */
static pthread_t thread;
static atomic_bool running;
static atomic_uint changes;

/* The engine's lock guards changes to these. */
static struct ms_list windows;
static atomic_size_t window_count;
static _Atomic(struct ms_rma *) visited;

/* Serves the window whose turn it is, and leaves no packet half done. */
static enum ms_activity visit(struct ms_gate *gate)
{
    enum ms_activity activity = MS_IDLE;

    ms_engine_lock();
    struct ms_link *link = windows.first;
    if (link) {
        struct ms_rma *rma = MS_CONTAINER(link, struct ms_rma, agent_link);
        ms_list_remove(&windows, link);
        ms_list_append(&windows, link);
        visited = rma;
        if (ms_packets_serve(rma, gate, MS_SERVE_URGENT) || ms_packets_hold(rma, gate))
            activity = MS_WORKED;
        else if (rma->leaving.first || rma->arriving.first)
            activity = MS_POLLING;
        while (ms_packets_hold(rma, gate)) {
            ms_engine_unlock();
            ms_must(ms_copier_run(&gate->copier, NULL));
            ms_engine_lock();
            ms_packets_serve(rma, gate, MS_SERVE_URGENT);
        }
        visited = NULL;
    }
    ms_engine_unlock();
    return activity;
}

static void *run(void *arg)
{
    struct ms_gate gate = {.goal = MS_GOAL_COMPLETE};
    struct ms_backoff backoff = {0};

    for (unsigned seen = changes; running; seen = changes) {
        enum ms_activity most = MS_IDLE;

        for (size_t left = window_count; left; left--) {
            enum ms_activity activity = visit(&gate);
            most = MS_MAX(most, activity);
        }
        if (most != MS_IDLE)
            backoff.since = 0;
        if (!window_count)
            ms_sleep_on(&changes, seen, SLEEP_NS);
        else if (most != MS_WORKED)
            ms_backoff_pause_helper(&backoff);
    }
    ms_copier_destroy(&gate.copier);
    return arg;
}

static void wake(void)
{
    changes++;
    ms_wake(&changes);
}

int ms_agent_add(struct ms_rma *rma)
{
    int err = MPI_SUCCESS;

    pthread_mutex_lock(&lock);
    if (!atomic_exchange(&running, true))
        err = ms_thread_start("mpistream-agent", run, NULL, &thread);
    running = !err;
    pthread_mutex_unlock(&lock);
    if (err)
        return err;

    ms_engine_lock();
    ms_list_append(&windows, &rma->agent_link);
    rma->has_agent = true;
    window_count++;
    ms_engine_unlock();
    wake();
    return MPI_SUCCESS;
}

void ms_agent_remove(struct ms_rma *rma)
{
    struct ms_backoff backoff = {0};

    if (!rma->has_agent)
        return;
    ms_engine_lock();
    ms_list_remove(&windows, &rma->agent_link);
    window_count--;
    ms_engine_unlock();
    while (visited == rma)
        ms_backoff_pause(&backoff);
}

void ms_agent_stop(void)
{
    pthread_mutex_lock(&lock);
    if (atomic_exchange(&running, false)) {
        wake();
        pthread_join(thread, NULL);
    }
    pthread_mutex_unlock(&lock);
}
