/* The life of a task. */
#include "config.h"

#include "engine/task.h"

#include "comm/comm.h"
#include "device/nvtx.h"
#include "engine/deferred.h"
#include "engine/engine.h"
#include "transport/endpoint.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/summary.h"

void ms_task_init(struct ms_task *task, const struct ms_task_ops *ops, struct ms_comm *comm,
                  const char *name)
{
    task->ops = ops;
    atomic_init(&task->refs, 1);
    task->comm = ms_comm_retain(comm);
    task->name = name;
    task->source = MPI_ANY_SOURCE;
    task->tag = MPI_ANY_TAG;
}

/* Destroying a task may free handles of the MPI's, and so call the program. */
void ms_task_release(struct ms_task *task)
{
    if (--task->refs)
        return;
    if (ms_lock_is_held(MS_LOCK_ENGINE)) {
        task->refs = 1;
        ms_list_append(&ms_engine.unreferenced, &task->job.link);
        return;
    }

    struct ms_comm *comm = task->comm;
    if (task->queued || task->captured)
        --*(task->queued ? &comm->queued : &comm->captured);
    ms_task_unreserve(task);
    ms_error_clear(&task->error);
    free(task->reservations);
    task->ops->destroy(task);
    ms_comm_release(comm);
}

int ms_task_prepare(struct ms_task *task, const struct ms_place *place)
{
    ms_task_unreserve(task);
    ms_engine_look_around();
    task->estimate = (struct ms_estimate){0};
    ms_task_set_attempted(task, false);
    task->is_suspended = task->is_cancelling = false;
    if (task->device) {
        ms_pool_refill(&task->device->pinned);
        ms_pool_refill(&task->device->arena);
    }
    atomic_store_explicit(&task->state, MS_TASK_IDLE, memory_order_relaxed);
    return task->ops->prepare(task, place);
}

int ms_task_own(struct ms_task *task, const struct ms_buffer *buffer)
{
    struct ms_device *device = buffer->view.device;

    if (device && task->device && device != task->device)
        return ms_fail(MPI_ERR_BUFFER, "the buffers of one call are on different devices");
    if (device)
        task->device = device;
    return MPI_SUCCESS;
}

bool ms_task_reserve(struct ms_task *task, struct ms_pool *pool, size_t bytes)
{
    if (ms_make_room(&task->reservations, &task->reservation_room, task->reservation_count,
                     sizeof *task->reservations) ||
        ms_pool_reserve(pool, bytes)) {
        ms_error_forget();
        return false;
    }
    task->reservations[task->reservation_count++] = (struct ms_reservation){pool, bytes};
    return true;
}

void ms_task_unreserve(struct ms_task *task)
{
    for (; task->reservation_count; task->reservation_count--)
        ms_pool_unreserve(task->reservations[task->reservation_count - 1].pool,
                          task->reservations[task->reservation_count - 1].bytes);
}

void ms_task_start(struct ms_task *task)
{
    task->refs++; /* until it completes */
    ms_error_clear(&task->error);
    task->cancelled = false;
    task->range = task->parent ? 0 : ms_nvtx_begin(task->name);
    atomic_store_explicit(&task->state, MS_TASK_ACTIVE, memory_order_relaxed);
    task->ops->start(task); /* whoever starts it holds a reference too */
    if (task->cancel_at_start && task->state == MS_TASK_ACTIVE)
        task->ops->cancel(task);
    task->cancel_at_start = false;
}

void ms_task_complete(struct ms_task *task)
{
    ms_nvtx_end(task->range);
    if (task->queued)
        task->comm->queued--;
    task->queued = false;
    ms_engine_unwatch(task);
    ms_deferred_copies_note(task, false);
    if (task->parent)
        ms_engine_watch(task->parent);
    ms_engine.worked = true;
    /* Whoever sees this, by the acquire in ms_task_is_done(), also sees the result. */
    atomic_store_explicit(&task->state, MS_TASK_DONE, memory_order_release);
    ms_task_release(task);
}

void ms_task_finish(struct ms_task *task)
{
    ms_trace("%s: done by kernels", task->name);
    ms_summary_add(task->name, MS_BY_KERNELS, 1);
    ms_nvtx_end(ms_nvtx_begin(task->name));
    if (task->error.code || task->cancelled ||
        task->cancel_at_start) { /* rarely, so the line stays shared */
        ms_error_clear(&task->error);
        task->cancelled = task->cancel_at_start = false;
    }
    atomic_store_explicit(&task->state, MS_TASK_DONE, memory_order_release);
}

void ms_status_set(MPI_Status *status, int source, int tag, size_t bytes, bool cancelled)
{
    if (status == MPI_STATUS_IGNORE)
        return;
    status->MPI_SOURCE = source;
    status->MPI_TAG = tag;
    PMPI_Status_set_elements_x(status, MPI_BYTE, (MPI_Count)bytes);
    PMPI_Status_set_cancelled(status, cancelled);
}

void ms_task_status(const struct ms_task *task, MPI_Status *status)
{
    ms_status_set(status, task->source, task->tag, task->bytes, task->cancelled);
}
