/* The synchronization calls of a direct window. While one waits, it serves packets. */
#include "config.h"

#include <stdio.h>

#include "rma/packet.h"
#include "util/memory.h"

enum {
    SERVING_LAUNCHES = 3
};

struct sync;

/* A call is a few steps. Each is called until it gives true, with begins set the first time. */
typedef bool step_fn(struct sync *sync, struct ms_rma *rma, bool begins);

struct sync {
    struct ms_task task;
    enum ms_verb verb;
    int *flag;

    step_fn *const *step;
    bool begun;
    int next; /* the peer or the round that the step has got to */
    uint64_t ticket;

    int count;
    struct ms_sync_peer peers[];
};

static bool flush(struct sync *sync, struct ms_rma *rma, bool begins)
{
    bool local = sync->verb == MS_FLUSH_LOCAL || sync->verb == MS_FLUSH_LOCAL_ALL;
    enum ms_epoch epoch = sync->verb == MS_FENCE      ? MS_EPOCH_FENCE
                          : sync->verb == MS_COMPLETE ? MS_EPOCH_START
                                                      : MS_EPOCH_LOCK;

    for (int i = 0; begins && i < sync->count; i++) {
        struct ms_rma_peer *peer = &rma->peers[sync->peers[i].rank];
        bool matters = !local || peer->fetches;
        if (matters && peer->dirty) {
            peer->dirty = false;
            peer->flushes++;
            ms_packet_tell(rma, sync->peers[i].rank, MS_PACKET_FLUSH, epoch, 0);
        }
        sync->peers[i].flush = matters ? peer->flushes : 0;
    }

    for (; sync->next < sync->count; sync->next++) {
        const struct ms_sync_peer *entry = &sync->peers[sync->next];
        struct ms_rma_peer *peer = &rma->peers[entry->rank];
        if (peer->flushed < entry->flush)
            return false;
        if (peer->was_refused)
            ms_error_keep(&sync->task.error,
                          ms_fail(MPI_ERR_RMA_RANGE,
                                  "an operation did not lie within memory that rank "
                                  "%d has attached, and was not carried out",
                                  entry->rank));
        peer->was_refused = false;
    }
    return true;
}

/* By dissemination. */
static bool barrier(struct sync *sync, struct ms_rma *rma, bool begins)
{
    for (; 1 << sync->next < rma->size; sync->next++, begins = true) {
        int distance = 1 << sync->next;
        if (begins)
            ms_packet_tell(rma, (rma->rank + distance) % rma->size, MS_PACKET_SIGNAL, MS_EPOCH_NONE,
                           MS_FENCED);
        if (!ms_rma_take_signal(rma, (rma->rank - distance + rma->size) % rma->size, MS_FENCED))
            return false;
    }
    return true;
}

static bool signal_all(struct sync *sync, struct ms_rma *rma, bool begins)
{
    for (int i = 0; begins && i < sync->count; i++)
        ms_packet_tell(rma, sync->peers[i].rank, MS_PACKET_SIGNAL, MS_EPOCH_NONE,
                       sync->verb == MS_POST ? MS_POSTED : MS_COMPLETED);
    return true;
}

static bool take_signals(struct sync *sync, struct ms_rma *rma, bool begins)
{
    enum ms_signal signal = sync->verb == MS_START ? MS_POSTED : MS_COMPLETED;
    struct ms_control *control = rma->peers[rma->rank].control;

    (void)begins;
    for (; sync->next < sync->count; sync->next++)
        if (!control->signals[sync->peers[sync->next].rank][signal])
            return false;
    for (int i = 0; i < sync->count; i++)
        control->signals[sync->peers[i].rank][signal]--;
    return true;
}

static bool test_signals(struct sync *sync, struct ms_rma *rma, bool begins)
{
    *sync->flag = take_signals(sync, rma, begins);
    return true;
}

/* In the order of the ranks, so that two calls of MPI_Win_lock_all cannot block each other. */
static bool lock(struct sync *sync, struct ms_rma *rma, bool begins)
{
    for (; sync->next < sync->count; sync->next++, begins = true) {
        const struct ms_sync_peer *entry = &sync->peers[sync->next];
        struct ms_rma_peer *peer = &rma->peers[entry->rank];
        bool exclusive = entry->lock == MS_LOCK_EXCLUSIVE;

        if (entry->lock == MS_LOCK_UNCHECKED)
            continue;
        if (begins && peer->control)
            sync->ticket = ms_control_ask(peer->control, exclusive);
        else if (begins)
            ms_packet_tell(rma, entry->rank, MS_PACKET_LOCK, MS_EPOCH_NONE, exclusive);
        if (peer->control ? !ms_control_grants(peer->control, sync->ticket, exclusive)
                          : !ms_rma_take_signal(rma, entry->rank, MS_GRANTED))
            return false;
    }
    return true;
}

static bool unlock(struct sync *sync, struct ms_rma *rma, bool begins)
{
    for (int i = 0; begins && i < sync->count; i++)
        if (sync->peers[i].lock != MS_LOCK_UNCHECKED)
            ms_packet_tell(rma, sync->peers[i].rank, MS_PACKET_UNLOCK, MS_EPOCH_NONE,
                           sync->peers[i].lock == MS_LOCK_EXCLUSIVE);
    return true;
}

static step_fn *const steps[][3] = {
    [MS_FENCE] = {flush, barrier},
    [MS_POST] = {signal_all},
    [MS_START] = {take_signals},
    [MS_COMPLETE] = {flush, signal_all},
    [MS_WIN_WAIT] = {take_signals},
    [MS_WIN_TEST] = {test_signals},
    [MS_WIN_SYNC] = {NULL},
    [MS_LOCK] = {lock},
    [MS_LOCK_ALL] = {lock},
    [MS_UNLOCK] = {flush, unlock},
    [MS_UNLOCK_ALL] = {flush, unlock},
    [MS_FLUSH] = {flush},
    [MS_FLUSH_ALL] = {flush},
    [MS_FLUSH_LOCAL] = {flush},
    [MS_FLUSH_LOCAL_ALL] = {flush},
};

static struct sync *sync_of(const struct ms_task *task)
{
    return MS_CONTAINER(task, struct sync, task);
}

static int prepare(struct ms_task *task, const struct ms_place *place)
{
    (void)place;
    task->estimate.wait_launches = task->device ? SERVING_LAUNCHES : 1;
    task->estimate.blocks =
        task->device ? ms_copier_blocks(task->device, MS_BOUNCE_BYTES, true) : 1;
    return MPI_SUCCESS;
}

/* The steps wait for serve(): only by then has the engine finished what the stream did before. */
static void start(struct ms_task *task)
{
    if (!ms_win_task_is_stale(task))
        sync_of(task)->step = steps[sync_of(task)->verb];
}

static unsigned serve(struct ms_task *task, struct ms_gate *gate)
{
    struct sync *sync = sync_of(task);
    struct ms_rma *rma = ms_win_of(task)->rma;

    if (rma->has_packets)
        ms_engine.worked |=
            ms_packets_serve(rma, gate, *sync->step ? MS_SERVE_ALL : MS_SERVE_BEGUN);
    for (; *sync->step; sync->step++, sync->begun = false, sync->next = 0) {
        bool begins = !sync->begun;
        sync->begun = true;
        if (!(*sync->step)(sync, rma, begins))
            break;
    }

    unsigned need = ms_packets_need(rma, gate, *sync->step);
    if (!need)
        ms_task_complete(task);
    return need;
}

static void describe(const struct ms_task *task, char *text, size_t room)
{
    const struct sync *sync = sync_of(task);
    step_fn *step = *sync->step;
    int rank = sync->next < sync->count ? sync->peers[sync->next].rank : -1;

    if (step == flush)
        snprintf(text, room, "rank %d to carry out the operations sent to it", rank);
    else if (step == lock)
        snprintf(text, room, "the lock of rank %d", rank);
    else if (step == take_signals)
        snprintf(text, room, "rank %d to call %s", rank,
                 sync->verb == MS_START ? "MPI_Win_post" : "MPI_Win_complete");
    else
        snprintf(text, room, "every rank of the window to make the call");
}

static void destroy(struct ms_task *task)
{
    free(sync_of(task));
}

static const struct ms_task_ops sync_ops = {
    .prepare = prepare, .start = start, .serve = serve, .describe = describe, .destroy = destroy};

int ms_rma_sync(const struct ms_call *call, struct ms_win *win, struct ms_task **task)
{
    bool syncs = ms_verb_has(call->verb, MS_SYNCS_WINDOW);
    size_t room = syncs && !ms_verb_has(call->verb, MS_NAMES_RANK) ? (size_t)win->rma->size : 1;
    struct sync *sync = ms_calloc(1, sizeof *sync + room * sizeof *sync->peers);

    if (!sync)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory to synchronize a window");
    ms_task_init(*task = &sync->task, &sync_ops, &win->comm, call->name);
    sync->task.device = win->device;
    sync->verb = syncs ? call->verb : MS_FLUSH_LOCAL;
    sync->flag = call->flag.at;
    if (syncs)
        return ms_epoch_enter(win->rma, call, sync->peers, &sync->count);
    sync->peers[sync->count++].rank = call->target.rank;
    return MPI_SUCCESS;
}
