/* The table of windows, and the life of a record. */
#include "config.h"

#include "rma/window.h"

#include <stdio.h>

#include "rma/agent.h"
#include "rma/forward.h"
#include "rma/mirror.h"
#include "rma/worker.h"
#include "util/memory.h"

struct ms_map ms_wins;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ms_list listed;

int ms_win_new(const struct ms_comm *parent, struct ms_win **out)
{
    struct ms_win *win = ms_malloc(sizeof *win);
    struct ms_comm *comm = ms_aligned_alloc(sizeof *comm);
    struct ms_stream **streams = ms_calloc(1, sizeof(struct ms_stream *));

    if (!win || !comm || !streams) {
        free(win);
        free(comm);
        free(streams);
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a window");
    }
    *streams = ms_stream_retain(ms_comm_stream(parent, 0));
    *comm = (struct ms_comm){.handle = MPI_COMM_NULL,
                             .may_enqueue = !parent || parent->may_enqueue,
                             .stream_count = 1,
                             .streams = streams,
                             .fatal = true,
                             .refs = 1};
    snprintf(comm->name, sizeof comm->name, "%s", parent ? parent->name : "of a window");
    *win = (struct ms_win){
        .refs = 1, .handle = MPI_WIN_NULL, .comm = comm, .lock = PTHREAD_MUTEX_INITIALIZER};
    *out = win;
    return MPI_SUCCESS;
}

static void release(struct ms_win *win)
{
    if (--win->refs)
        return;
    ms_comm_release(win->comm);
    free(win);
}

static int list_locked(struct ms_win *win, MPI_Win handle)
{
    win->handle = handle;
    int err = ms_map_put(&ms_wins, MS_KEY(handle), win);
    if (!err)
        ms_list_append(&listed, &win->link);
    return err;
}

int ms_win_list(struct ms_win *win, MPI_Win handle)
{
    pthread_mutex_lock(&lock);
    int err = list_locked(win, handle);
    pthread_mutex_unlock(&lock);
    return err;
}

void ms_win_unlist(struct ms_win *win)
{
    pthread_mutex_lock(&lock);
    ms_map_remove(&ms_wins, MS_KEY(win->handle));
    ms_list_remove(&listed, &win->link);
    pthread_mutex_unlock(&lock);
}

int ms_win_find_or_add(MPI_Win handle, struct ms_win **win)
{
    int err = MPI_SUCCESS;

    pthread_mutex_lock(&lock);
    if (!(*win = ms_win_find(handle)) && !(err = ms_win_new(NULL, win)) &&
        (err = list_locked(*win, handle)))
        release(*win);
    pthread_mutex_unlock(&lock);
    return err;
}

bool ms_win_is_busy(const struct ms_win *win)
{
    if (win->queued) {
        ms_engine_lock();
        ms_engine_pass();
        ms_engine_unlock();
    }
    return ms_win_has_enqueued(win);
}

static void free_memory(struct ms_win *win)
{
    struct ms_device *device = win->memory.memory.device;

    if (!device)
        free(win->base);
    else if (device->ops->check(device))
        ms_error_forget();
    else
        device->ops->free(device, win->base);
}

void ms_win_close(struct ms_win *win)
{
    win->freed = true;
    ms_worker_stop(win);
    ms_rma_destroy(win->rma);
    ms_mirror_destroy(win->mirror);
    ms_loans_release(&win->loans);
    if (win->owns_memory)
        free_memory(win);
    release(win);
}

void ms_win_task_init(struct ms_win_task *task, const struct ms_task_ops *ops, struct ms_win *win,
                      const char *name, const struct ms_place *place)
{
    ms_task_init(&task->task, ops, win->comm, name);
    win->refs++;
    task->win = win;
    if (place) {
        task->counted = place->capture ? &win->captured : &win->queued;
        ++*task->counted;
    }
}

void ms_win_task_destroy(struct ms_win_task *task)
{
    if (task->counted)
        --*task->counted;
    release(task->win);
}

void ms_win_task_complete(struct ms_win_task *task)
{
    if (task->counted == &task->win->queued) {
        task->win->queued--;
        task->counted = NULL;
    }
    ms_task_complete(&task->task);
}

bool ms_win_task_is_stale(struct ms_win_task *task)
{
    if (!task->win->freed)
        return false;
    ms_error_keep(&task->task.error,
                  ms_fail(MPI_ERR_WIN, "a graph was launched after its window was freed"));
    ms_win_task_complete(task);
    return true;
}

void ms_win_stop_threads(void)
{
    pthread_mutex_lock(&lock);
    MS_EACH(link, &listed)
        ms_worker_stop(MS_CONTAINER(link, struct ms_win, link));
    pthread_mutex_unlock(&lock);
    ms_agent_stop();
}

static void close_left_over(void *win)
{
    ms_win_close(win);
}

void ms_win_close_all(void)
{
    listed = (struct ms_list){0};
    ms_map_clear(&ms_wins, close_left_over);
}
