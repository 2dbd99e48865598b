/* Keeps a window's lazy operations. */
#include "config.h"

#include "rma/lazy.h"

#include "engine/deferred.h"
#include "engine/legacy.h"

/* With the window's lock. */
static int finish(struct ms_rma *rma)
{
    int err = ms_legacy_wait(rma->lazy, rma->lazy_count);

    for (size_t i = 0; i < rma->lazy_count; i++) {
        struct ms_task *task = rma->lazy[i];

        if (!err && task->error.code)
            err = ms_error_take(&task->error);
        ms_task_release(task);
    }
    rma->lazy_count = 0;
    return err;
}

int ms_lazy_start(struct ms_win *win, struct ms_task *task)
{
    struct ms_rma *rma = win->rma;

    pthread_mutex_lock(&win->lock);
    int err = rma->lazy_count == MS_MOST_LAZY ? finish(rma) : MPI_SUCCESS;
    if (!err && !(err = ms_legacy_start(&task, 1, true))) {
        task->refs++;
        rma->lazy[rma->lazy_count++] = task;
    }
    if (!err && (rma->locks || rma->locked_all)) { /* its target may be watching for it */
        ms_engine_lock();
        ms_deferred_copies_note(task, !ms_task_is_done(task));
        ms_engine_unlock();
    }
    pthread_mutex_unlock(&win->lock);
    return err;
}

int ms_lazy_finish(struct ms_win *win)
{
    pthread_mutex_lock(&win->lock);
    int err = finish(win->rma);
    pthread_mutex_unlock(&win->lock);
    return err;
}
