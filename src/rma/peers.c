/* Sets a direct window up: maps control blocks and memory, and settles the routes. */
#include "config.h"

#include "engine/engine.h"
#include "rma/direct.h"

#include <sys/mman.h>
#include <unistd.h>

#include "engine/progress.h"
#include "engine/watchdog.h"
#include "rma/lazy.h"
#include "rma/packet.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/runtime.h"

/* What a rank tells the others. */
struct peer_info {
    int64_t size, disp_unit;
    struct ms_shared_name control;
    struct ms_rkey memory;
};

static int await(int code, MPI_Request *request)
{
    return ms_error_from_mpi(code ? code : ms_runtime_wait(request, MPI_STATUS_IGNORE),
                             "setting up a window");
}

/* The device whose kernels are to reach memory of a back end, or NULL for any. */
static struct ms_device *device_for(const struct ms_win *win, uint64_t backend)
{
    const struct ms_stream *stream = ms_comm_stream(&win->comm, 0);
    struct ms_device *choices[] = {stream ? stream->device : NULL, win->memory.view.device};

    for (size_t i = 0; i < sizeof choices / sizeof(void *); i++)
        if (choices[i] && (uint64_t)choices[i]->ops->index == backend)
            return choices[i];
    return NULL;
}

static void meet(struct ms_rma *rma, int rank, const struct peer_info *info)
{
    struct ms_endpoint *endpoint = ms_fabric_peer(rma->fabric, rank).endpoint;
    struct ms_rma_peer *peer = &rma->peers[rank];
    void *control;

    peer->size = (MPI_Aint)info->size;
    peer->disp_unit = (MPI_Aint)info->disp_unit;
    if (rank == rma->rank) {
        peer->memory = rma->win->memory.view;
        peer->mapped = !rma->dynamic;
        return;
    }
    if (endpoint->inbox && ms_shared_map(&info->control, rma->control_bytes, &control))
        ms_error_forget();
    else if (endpoint->inbox)
        peer->control = control;
    peer->mapped =
        peer->control && ms_watchdog_open_mapping(endpoint, &info->memory,
                                                  device_for(rma->win, info->memory.backend),
                                                  &peer->memory, &peer->mapping);
    if (!peer->mapped && peer->size)
        ms_info("window: the memory of rank %d is not mapped, so it will be sent requests", rank);
}

static int meet_all(struct ms_rma *rma, struct peer_info *infos)
{
    struct peer_info own = {
        .size = rma->win->size, .disp_unit = rma->win->disp_unit, .control = rma->control_name};
    int sends = rma->dynamic; /* packets */
    MPI_Comm comm = rma->fabric->comm;
    MPI_Request request;

    ms_export_buffer(&rma->win->memory, false, &rma->exported, &own.memory);
    ms_endpoint_announce();
    int err = await(PMPI_Ibarrier(comm, &request), &request);
    ms_engine_await_trials(); /* shows a beacon, which the second look tries */
    if (!err)
        err = await(PMPI_Iallgather(&own, sizeof own, MPI_BYTE, infos, sizeof own, MPI_BYTE, comm,
                                    &request),
                    &request);
    ms_engine_await_trials();
    for (int rank = 0; rank < rma->size && !err; rank++) {
        meet(rma, rank, &infos[rank]);
        sends |= !rma->peers[rank].control || (!rma->peers[rank].mapped && rma->peers[rank].size);
    }
    if (!err)
        err = await(PMPI_Iallreduce(MPI_IN_PLACE, &sends, 1, MPI_INT, MPI_MAX, comm, &request),
                    &request);
    rma->has_packets = !err && sends;
    return err;
}

static int make_control(struct ms_rma *rma)
{
    void *control;

    rma->control_bytes =
        sizeof(struct ms_control) + (size_t)rma->size * sizeof(atomic_uint[MS_SIGNALS]);
    int err = ms_shared_create(rma->control_bytes, &rma->control_name);
    if (!err && !(err = ms_shared_map(&rma->control_name, rma->control_bytes, &control)))
        rma->peers[rma->rank].control = control;
    return err;
}

int ms_rma_create(MPI_Comm comm, struct ms_win *win, int err)
{
    struct ms_rma *rma = win->rma = ms_calloc(1, sizeof *rma);

    if (!err)
        err = rma ? ms_progress_start_with_mpi()
                  : ms_fail(MPI_ERR_NO_MEM, "no host memory for a window");
    err = ms_runtime_agree(comm, err);
    err = err ? err : ms_fabric_create(comm, &rma->fabric);
    if (err)
        return err;

    rma->win = win;
    rma->dynamic = win->flavor == MPI_WIN_FLAVOR_DYNAMIC;
    rma->rank = rma->fabric->rank;
    rma->size = rma->fabric->size;
    rma->peers = ms_calloc((size_t)rma->size, sizeof *rma->peers);
    struct peer_info *infos = ms_calloc((size_t)rma->size, sizeof *infos);
    err = rma->peers && infos ? make_control(rma)
                              : ms_fail(MPI_ERR_NO_MEM, "no host memory for a window");
    err = ms_runtime_agree(comm, err);
    err = err ? err : meet_all(rma, infos);
    free(infos);
    if (rma->control_name.pid)
        close(rma->control_name.fd); /* whoever could has mapped it */
    if (err || !rma->has_packets)
        return err;
    win->device = win->memory.view.device;
    ms_packets_open(rma);
    return ms_runtime_agree(comm, MPI_SUCCESS); /* no packet may come before that */
}

void ms_rma_end_export(struct ms_rma *rma)
{
    ms_export_release(rma->exported);
    rma->exported = NULL;
}

void ms_rma_destroy(struct ms_rma *rma)
{
    if (!rma)
        return;
    if (rma->lazy_count) /* the program has not freed the window */
        ms_lazy_finish(rma->win);
    if (rma->has_packets)
        ms_packets_close(rma);
    if (rma->fabric)
        ms_fabric_release(rma->fabric);
    ms_lock(&ms_mpi_lock);
    ms_fabric_sweep(false); /* the MPI has only so many communicators */
    ms_unlock(&ms_mpi_lock);
    for (int rank = 0; rma->peers && rank < rma->size; rank++) {
        ms_ipc_release(rma->peers[rank].mapping);
        if (rma->peers[rank].control)
            munmap(rma->peers[rank].control, rma->control_bytes);
    }
    ms_rma_end_export(rma);
    free(rma->attachments);
    free(rma->peers);
    free(rma);
}

static int add_attachment(struct ms_rma *rma, struct ms_attachment fresh)
{
    for (size_t i = 0; i < rma->attachment_count; i++) {
        const struct ms_attachment *old = &rma->attachments[i];
        if (old->base < fresh.base + fresh.size && fresh.base < old->base + old->size)
            return ms_fail(MPI_ERR_RMA_ATTACH, "the memory at %p overlaps that attached at %p",
                           (void *)fresh.base, (void *)old->base);
    }

    int err =
        ms_make_room(&rma->attachments, &rma->attachment_room, rma->attachment_count, sizeof fresh);
    if (!err)
        rma->attachments[rma->attachment_count++] = fresh;
    return err;
}

int ms_rma_attach(struct ms_rma *rma, void *base, MPI_Aint size)
{
    struct ms_win *win = rma->win;
    struct ms_buffer memory;

    if (!rma->dynamic)
        return ms_fail(MPI_ERR_RMA_FLAVOR, "the window is not from MPI_Win_create_dynamic");
    if (size < 0)
        return ms_fail(MPI_ERR_SIZE, "the size is %lld, but cannot be negative", (long long)size);
    int err = ms_buffer_open(base, size, MPI_BYTE, NULL, &memory);
    if (!err && (memory.view.device || memory.view.pinned)) {
        win->reachable = true;
        err = ms_stream_synchronize(ms_comm_stream(&win->comm, 0));
    }
    if (err)
        return err;
    if (memory.view.device)
        win->device = memory.view.device;

    ms_engine_lock();
    err = add_attachment(rma, (struct ms_attachment){base, (size_t)size, memory.view.device});
    ms_engine_unlock();
    return err;
}

int ms_rma_detach(struct ms_rma *rma, const void *base)
{
    size_t i = 0;

    if (!rma->dynamic)
        return ms_fail(MPI_ERR_RMA_FLAVOR, "the window is not from MPI_Win_create_dynamic");
    ms_engine_lock();
    while (i < rma->attachment_count && rma->attachments[i].base != base)
        i++;
    bool found = i < rma->attachment_count;
    if (found)
        rma->attachments[i] = rma->attachments[--rma->attachment_count];
    ms_engine_unlock();
    return found ? MPI_SUCCESS : ms_fail(MPI_ERR_BASE, "no memory is attached at %p", base);
}

static const struct ms_attachment *attachment_at(const struct ms_rma *rma, uintptr_t at)
{
    for (size_t i = 0; i < rma->attachment_count; i++)
        if (at - (uintptr_t)rma->attachments[i].base < rma->attachments[i].size)
            return &rma->attachments[i];
    return NULL;
}

const struct ms_attachment *ms_rma_attachment(const struct ms_rma *rma, uintptr_t low, size_t span)
{
    const struct ms_attachment *first = attachment_at(rma, low);

    for (const struct ms_attachment *next = first; next && next->device == first->device;) {
        uintptr_t end = (uintptr_t)next->base + next->size;
        if (span <= end - low)
            return first;
        next = attachment_at(rma, end);
    }
    return NULL;
}
