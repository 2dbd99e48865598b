/* Sets a direct window up: maps boards and memory, and settles the routes. */
#include "config.h"

#include "rma/peers.h"

#include <sys/mman.h>
#include <unistd.h>

#include "engine/progress.h"
#include "rma/agent.h"
#include "rma/packet.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/runtime.h"

/* What a rank tells the others. */
struct notice {
    int64_t size, disp_unit;
    struct ms_shared_name board;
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
    const struct ms_stream *stream = ms_comm_stream(win->comm, 0);
    struct ms_device *choices[] = {stream ? stream->device : NULL, win->memory.view.device};

    for (size_t i = 0; i < sizeof choices / sizeof(void *); i++)
        if (choices[i] && (uint64_t)choices[i]->ops->index == backend)
            return choices[i];
    return NULL;
}

static void meet(struct ms_rma *rma, int rank, const struct notice *notice)
{
    struct ms_endpoint *endpoint = ms_fabric_peer(rma->fabric, rank).endpoint;
    struct ms_rma_peer *peer = &rma->peers[rank];
    void *board;

    peer->size = (MPI_Aint)notice->size;
    peer->disp_unit = (MPI_Aint)notice->disp_unit;
    if (rank == rma->rank) {
        peer->memory = rma->win->memory.view;
        peer->mapped = !rma->dynamic;
        return;
    }
    if (endpoint->inbox && ms_shared_map(&notice->board, rma->board_bytes, &board))
        ms_error_forget();
    else if (endpoint->inbox)
        peer->board = board;
    peer->mapped = peer->board && ms_ipc_open(endpoint, &notice->memory,
                                              device_for(rma->win, notice->memory.backend),
                                              &peer->memory, &peer->mapping);
    if (!peer->mapped && peer->size)
        ms_info("window: the memory of rank %d is not mapped, so it will be sent requests", rank);
}

static int meet_all(struct ms_rma *rma, struct notice *notices)
{
    struct notice own = {
        .size = rma->win->size, .disp_unit = rma->win->disp_unit, .board = rma->board_name};
    int lacks[2] = {0, rma->dynamic}; /* a board, and a mapping */
    MPI_Comm comm = rma->fabric->comm;
    MPI_Request request;

    ms_buffer_rkey(&rma->win->memory, false, &own.memory);
    int err = await(
        PMPI_Iallgather(&own, sizeof own, MPI_BYTE, notices, sizeof own, MPI_BYTE, comm, &request),
        &request);
    for (int rank = 0; rank < rma->size && !err; rank++) {
        meet(rma, rank, &notices[rank]);
        lacks[0] |= !rma->peers[rank].board;
        lacks[1] |= !rma->peers[rank].mapped && rma->peers[rank].size;
    }
    if (!err)
        err = await(PMPI_Iallreduce(MPI_IN_PLACE, lacks, 2, MPI_INT, MPI_MAX, comm, &request),
                    &request);
    rma->shares_boards = !lacks[0];
    rma->has_packets = lacks[0] || lacks[1];
    return err;
}

static int make_board(struct ms_rma *rma)
{
    void *board;

    rma->board_bytes =
        sizeof(struct ms_board) + (size_t)rma->size * sizeof(atomic_uint[MS_SIGNALS]);
    int err = ms_shared_create(rma->board_bytes, &rma->board_name);
    if (!err && !(err = ms_shared_map(&rma->board_name, rma->board_bytes, &board)))
        rma->peers[rma->rank].board = board;
    return err;
}

int ms_rma_create(MPI_Comm comm, struct ms_win *win, int err)
{
    struct ms_rma *rma = win->rma = ms_calloc(1, sizeof *rma);

    if (!err)
        err = rma ? ms_progress_start() : ms_fail(MPI_ERR_NO_MEM, "no host memory for a window");
    err = ms_runtime_agree(comm, err);
    err = err ? err : ms_fabric_create(comm, &rma->fabric);
    if (err)
        return err;

    rma->win = win;
    rma->dynamic = win->flavor == MPI_WIN_FLAVOR_DYNAMIC;
    rma->rank = rma->fabric->rank;
    rma->size = rma->fabric->size;
    rma->peers = ms_calloc((size_t)rma->size, sizeof *rma->peers);
    struct notice *notices = ms_calloc((size_t)rma->size, sizeof *notices);
    err = rma->peers && notices ? make_board(rma)
                                : ms_fail(MPI_ERR_NO_MEM, "no host memory for a window");
    err = ms_runtime_agree(comm, err);
    err = err ? err : meet_all(rma, notices);
    free(notices);
    if (rma->board_name.pid)
        close(rma->board_name.fd); /* whoever could has mapped it */
    if (err || !rma->has_packets)
        return err;
    win->device = win->memory.view.device;
    return ms_runtime_agree(comm, ms_agent_add(rma));
}

void ms_rma_destroy(struct ms_rma *rma)
{
    if (!rma)
        return;
    ms_agent_remove(rma);
    ms_engine_lock();
    ms_packets_close(rma);
    if (rma->fabric)
        ms_fabric_release(rma->fabric);
    ms_fabric_sweep(false); /* the MPI has only so many communicators */
    ms_engine_unlock();
    for (int rank = 0; rma->peers && rank < rma->size; rank++) {
        ms_ipc_release(rma->peers[rank].mapping);
        if (rma->peers[rank].board)
            munmap(rma->peers[rank].board, rma->board_bytes);
    }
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
        err = ms_stream_synchronize(ms_comm_stream(win->comm, 0));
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
