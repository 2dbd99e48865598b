/* The table of windows, and the life of a record. */
#include "config.h"

#include "rma/window.h"

#include <stdio.h>

#include "rma/direct.h"
#include "rma/mirror.h"
#include "staged/staged.h"
#include "util/memory.h"
#include "util/runtime.h"

_Static_assert(offsetof(struct ms_win, comm) == 0, "ms_comm_release() frees the record");

struct ms_map ms_wins;

int ms_win_new(const struct ms_comm *parent, struct ms_win **out)
{
    struct ms_win *win = ms_aligned_alloc(sizeof *win);
    struct ms_stream **streams = ms_calloc(1, sizeof(struct ms_stream *));

    if (!win || !streams) {
        free(win);
        free(streams);
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a window");
    }
    *streams = ms_stream_retain(ms_comm_stream(parent, 0));
    *win = (struct ms_win){.handle = MPI_WIN_NULL, .lock = PTHREAD_MUTEX_INITIALIZER};
    win->comm = (struct ms_comm){.handle = MPI_COMM_NULL,
                                 .has_streams = true,
                                 .may_enqueue = !parent || parent->may_enqueue,
                                 .stream_count = 1,
                                 .streams = streams,
                                 .fatal = true,
                                 .refs = 1};
    snprintf(win->comm.name, sizeof win->comm.name, "%s", parent ? parent->name : "of a window");
    *out = win;
    return MPI_SUCCESS;
}

int ms_win_list(struct ms_win *win, MPI_Win handle)
{
    win->handle = handle;
    return ms_map_put(&ms_wins, MS_KEY(handle), win);
}

int ms_win_find_or_add(MPI_Win handle, struct ms_win **win)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    int err = MPI_SUCCESS;

    pthread_mutex_lock(&lock);
    if (!(*win = ms_win_find(handle)) && !(err = ms_win_new(NULL, win)) &&
        (err = ms_win_list(*win, handle)))
        ms_win_close(*win);
    pthread_mutex_unlock(&lock);
    return err;
}

bool ms_win_is_busy(const struct ms_win *win)
{
    if (win->comm.queued) {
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
    win->comm.freed = true;
    ms_rma_destroy(win->rma);
    ms_mirror_destroy(win->mirror);
    ms_outstanding_destroy_all(&win->outstanding);
    if (win->owns_memory)
        free_memory(win);
    ms_comm_release(&win->comm);
}

bool ms_win_task_is_stale(struct ms_task *task)
{
    if (!task->comm->freed)
        return false;
    ms_error_keep(&task->error,
                  ms_fail(MPI_ERR_WIN, "a graph was launched after its window was freed"));
    ms_task_complete(task);
    return true;
}

int ms_rma_complete_request(MPI_Request *request)
{
    MPI_Comm self;

    int err = ms_runtime_self(&self);
    return err ? err : PMPI_Irecv(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, self, request);
}

static void close_left_over(void *win)
{
    ms_win_close(win);
}

void ms_win_close_all(void)
{
    ms_map_clear(&ms_wins, close_left_over);
}
