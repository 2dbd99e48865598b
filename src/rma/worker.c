/* The task of a call that a window's worker makes, and the worker. */
#include "config.h"

#include "rma/worker.h"

#include <stdio.h>

#include "rma/forward.h"
#include "rma/verbs.h"
#include "util/hold.h"
#include "util/memory.h"
#include "util/thread.h"

enum phase {
    FRESH,
    COPYING_IN,
    WITH_WORKER,
    CALLED,
    COPYING_OUT
};

struct errand {
    struct ms_win_task base;
    struct ms_forward forward;
    struct ms_holds holds;
    bool has_group;
    struct ms_link link;
    _Atomic enum phase phase;
    unsigned pending;
    struct ms_error error; /* the worker's */
};

struct ms_worker {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct ms_list errands;
    bool stopping;
};

static void make_call(struct errand *errand)
{
    struct ms_win *win = errand->base.win;
    int code = ms_forward_call(&errand->forward, win);

    ms_error_keep(&errand->error, ms_error_from_mpi(code, "in the MPI"));
    if (!code) {
        pthread_mutex_lock(&win->lock);
        ms_forward_collect(&errand->forward, win);
        pthread_mutex_unlock(&win->lock);
    }
    errand->phase = CALLED; /* our last touch: serve() takes it from here */
}

static void *work(void *arg)
{
    struct ms_worker *worker = arg;

    pthread_mutex_lock(&worker->lock);
    while (worker->errands.first || !worker->stopping) {
        struct ms_link *link = worker->errands.first;
        if (!link) {
            pthread_cond_wait(&worker->wake, &worker->lock);
            continue;
        }
        ms_list_remove(&worker->errands, link);
        pthread_mutex_unlock(&worker->lock);
        make_call(MS_CONTAINER(link, struct errand, link));
        pthread_mutex_lock(&worker->lock);
    }
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

static int hire(struct ms_win *win)
{
    struct ms_worker *worker = ms_malloc(sizeof *worker);

    if (!worker)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a window's thread");
    *worker =
        (struct ms_worker){.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    int err = ms_thread_start("mpistream-win", work, worker, &worker->thread);
    if (err)
        free(worker);
    else
        win->worker = worker;
    return err;
}

void ms_worker_stop(struct ms_win *win)
{
    struct ms_worker *worker = win->worker;

    if (!worker)
        return;
    pthread_mutex_lock(&worker->lock);
    worker->stopping = true;
    pthread_cond_signal(&worker->wake);
    pthread_mutex_unlock(&worker->lock);
    pthread_join(worker->thread, NULL);
    free(worker);
    win->worker = NULL;
}

static struct errand *errand_of(struct ms_task *task)
{
    return MS_CONTAINER(task, struct errand, base.task);
}

static int prepare(struct ms_task *task, const struct ms_place *place, struct ms_copier *early)
{
    struct ms_forward *forward = &errand_of(task)->forward;
    size_t bytes = ms_verb_has(forward->call.verb, MS_SYNCS_WINDOW)
                       ? MS_BOUNCE_BYTES
                       : forward->buffers[MS_ORIGIN].bytes;

    (void)early;
    task->forecast.wait_launches = task->device ? 2 : 1;
    task->forecast.blocks = task->device ? ms_copier_blocks(task->device, bytes, true) : 1;
    return ms_forward_prepare(forward, place);
}

static void start(struct ms_task *task)
{
    if (!ms_win_task_is_stale(&errand_of(task)->base))
        errand_of(task)->phase = FRESH;
}

static void hand_over(struct errand *errand)
{
    struct ms_worker *worker = errand->base.win->worker;

    errand->phase = WITH_WORKER;
    pthread_mutex_lock(&worker->lock);
    ms_list_append(&worker->errands, &errand->link);
    pthread_cond_signal(&worker->wake);
    pthread_mutex_unlock(&worker->lock);
}

static unsigned serve(struct ms_task *task, struct ms_gate *gate)
{
    struct errand *errand = errand_of(task);

    if (errand->phase == FRESH) {
        ms_must(ms_forward_copy_in(&errand->forward, &gate->copier, &errand->pending));
        errand->phase = COPYING_IN;
    }
    if (errand->phase == COPYING_IN && !__atomic_load_n(&errand->pending, __ATOMIC_ACQUIRE))
        hand_over(errand);
    if (errand->phase == CALLED) {
        ms_error_keep(&task->error, ms_error_take(&errand->error));
        ms_must(ms_forward_copy_out(&errand->forward, &gate->copier, &errand->pending));
        errand->phase = COPYING_OUT;
    }
    if (errand->phase != COPYING_OUT)
        return MS_NEED_COPIES | MS_NEED_HASTE;
    if (!__atomic_load_n(&errand->pending, __ATOMIC_ACQUIRE)) {
        ms_loans_release(&errand->forward.due);
        ms_win_task_complete(&errand->base);
    }
    return 0;
}

static void describe(const struct ms_task *task, char *text, size_t room)
{
    (void)task;
    snprintf(text, room, "the MPI's own call to return");
}

static void destroy(struct ms_task *task)
{
    struct errand *errand = errand_of(task);

    if (errand->has_group)
        PMPI_Group_free(&errand->forward.call.group);
    ms_forward_close(&errand->forward);
    ms_holds_release(&errand->holds);
    ms_win_task_destroy(&errand->base);
    free(errand);
}

static const struct ms_task_ops errand_ops = {
    .prepare = prepare, .start = start, .serve = serve, .describe = describe, .destroy = destroy};

/* The program may free its handles as soon as the enqueue call returns. */
static int keep_handles(struct errand *errand)
{
    struct ms_call *call = &errand->forward.call;
    const struct ms_side *sides[] = {&call->send, &call->recv, &call->target};
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < sizeof sides / sizeof(void *) && !err; i++)
        if (sides[i]->type && sides[i]->type != MPI_DATATYPE_NULL)
            err = ms_holds_add(&errand->holds, MS_HOLD_TYPE, MS_KEY(sides[i]->type));
    if (err || (call->verb != MS_POST && call->verb != MS_START))
        return err;
    if (call->group == MPI_GROUP_NULL)
        return ms_fail(MPI_ERR_GROUP, "the group is MPI_GROUP_NULL");
    err = PMPI_Group_union(call->group, MPI_GROUP_EMPTY, &call->group);
    errand->has_group = !err && call->group != MPI_GROUP_EMPTY;
    return err;
}

static int fill(struct errand *errand, const struct ms_call *call, const struct ms_place *place)
{
    struct ms_win *win = errand->base.win;
    const struct ms_buffer *buffers = errand->forward.buffers;

    int err = ms_forward_open(call, place, &errand->forward);
    for (int i = 0; i < MS_RMA_BUFFERS && !err; i++)
        err = ms_task_own(&errand->base.task, &buffers[i]);
    if (err)
        return err;
    if (ms_verb_has(call->verb, MS_SYNCS_WINDOW))
        errand->base.task.device = win->device;
    else if (buffers[MS_RESULT].view.device)
        win->device = buffers[MS_RESULT].view.device;

    pthread_mutex_lock(&win->lock);
    err = win->worker ? MPI_SUCCESS : hire(win);
    pthread_mutex_unlock(&win->lock);
    return err ? err : keep_handles(errand);
}

int ms_worker_task(const struct ms_call *call, struct ms_win *win, const struct ms_place *place,
                   struct ms_task **task)
{
    if (win->mirror)
        return ms_fail(MPI_ERR_WIN, "a mirrored window takes no enqueue calls; create it with the "
                                    "info mpistream_direct=true on every rank");
    if (!call->forward)
        return ms_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                       "this MPI lacks the large-count calls; use the form without _c");

    struct errand *errand = ms_calloc(1, sizeof *errand);
    if (!errand)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a one-sided operation");
    ms_win_task_init(&errand->base, &errand_ops, win, call->name, place);
    *task = &errand->base.task;
    return fill(errand, call, place);
}
