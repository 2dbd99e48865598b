/* The synchronization calls of a direct window. While one waits, it serves packets. */
#include "config.h"

#include <stdio.h>

#include "rma/epoch.h"
#include "rma/packet.h"
#include "rma/tasks.h"
#include "rma/verbs.h"
#include "util/memory.h"

enum {
    SERVING_LAUNCHES = 3
};

struct sync;

/* A call is a few steps. Each is called until it gives true, with begins set the first time. */
typedef bool step_fn(struct sync *sync, struct ms_rma *rma, bool begins);

struct sync {
    struct ms_win_task base;
    enum ms_verb verb;
    int *flag;

    step_fn *const *step;
    bool begun;
    int next; /* the party that the step has got to */
    bool asked;
    uint64_t ticket;
    MPI_Request barrier;

    int count;
    struct ms_party parties[];
};

static bool flush(struct sync *sync, struct ms_rma *rma, bool begins)
{
    bool local = sync->verb == MS_FLUSH_LOCAL || sync->verb == MS_FLUSH_LOCAL_ALL;
    enum ms_epoch epoch = sync->verb == MS_FENCE      ? MS_EPOCH_FENCE
                          : sync->verb == MS_COMPLETE ? MS_EPOCH_START
                                                      : MS_EPOCH_LOCK;

    for (int i = 0; begins && i < sync->count; i++) {
        struct ms_rma_peer *peer = &rma->peers[sync->parties[i].rank];
        bool matters = !local || peer->fetches;
        if (matters && peer->dirty) {
            peer->dirty = false;
            peer->flushes++;
            ms_packet_tell(rma, sync->parties[i].rank, MS_PACKET_FLUSH, epoch, 0);
        }
        sync->parties[i].flush = matters ? peer->flushes : 0;
    }

    for (; sync->next < sync->count; sync->next++) {
        const struct ms_party *party = &sync->parties[sync->next];
        struct ms_rma_peer *peer = &rma->peers[party->rank];
        if (peer->flushed < party->flush)
            return false;
        if (peer->was_refused)
            ms_error_keep(&sync->base.task.error,
                          ms_fail(MPI_ERR_RMA_RANGE,
                                  "an operation did not lie within memory that rank "
                                  "%d has attached, and was not carried out",
                                  party->rank));
        peer->was_refused = false;
    }
    return true;
}

static bool meet(struct sync *sync, struct ms_rma *rma, bool begins)
{
    int code = MPI_SUCCESS;
    int done = 0;

    if (rma->shares_boards) {
        struct ms_board *board = rma->peers[0].board;
        if (begins) {
            sync->ticket = ++rma->fences * (uint64_t)rma->size;
            board->arrivals++;
        }
        return board->arrivals >= sync->ticket;
    }
    if (begins)
        code = PMPI_Ibarrier(rma->fabric->comm, &sync->barrier);
    code = code ? code : PMPI_Test(&sync->barrier, &done, MPI_STATUS_IGNORE);
    ms_must(ms_error_from_mpi(code, "in a fence"));
    return done;
}

static bool signal_all(struct sync *sync, struct ms_rma *rma, bool begins)
{
    enum ms_signal signal = sync->verb == MS_POST ? MS_POSTED : MS_COMPLETED;

    for (int i = 0; begins && i < sync->count; i++) {
        int rank = sync->parties[i].rank;
        if (rma->peers[rank].board)
            rma->peers[rank].board->signals[rma->rank][signal]++;
        else
            ms_packet_tell(rma, rank, MS_PACKET_SIGNAL, MS_EPOCH_NONE, signal);
    }
    return true;
}

static bool take_signals(struct sync *sync, struct ms_rma *rma, bool begins)
{
    enum ms_signal signal = sync->verb == MS_START ? MS_POSTED : MS_COMPLETED;
    struct ms_board *board = rma->peers[rma->rank].board;

    (void)begins;
    for (; sync->next < sync->count; sync->next++)
        if (!board->signals[sync->parties[sync->next].rank][signal])
            return false;
    for (int i = 0; i < sync->count; i++)
        board->signals[sync->parties[i].rank][signal]--;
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
    (void)begins;
    for (; sync->next < sync->count; sync->next++, sync->asked = false) {
        const struct ms_party *party = &sync->parties[sync->next];
        struct ms_rma_peer *peer = &rma->peers[party->rank];
        bool exclusive = party->lock == MS_LOCK_EXCLUSIVE;

        if (party->lock == MS_LOCK_UNCHECKED)
            continue;
        if (!sync->asked && peer->board)
            sync->ticket = ms_board_ask(peer->board, exclusive);
        else if (!sync->asked)
            ms_packet_tell(rma, party->rank, MS_PACKET_LOCK, MS_EPOCH_NONE, exclusive);
        sync->asked = true;
        if (peer->board ? !ms_board_grants(peer->board, sync->ticket, exclusive) : !peer->granted)
            return false;
        peer->granted = false;
    }
    return true;
}

static bool unlock(struct sync *sync, struct ms_rma *rma, bool begins)
{
    for (int i = 0; begins && i < sync->count; i++) {
        const struct ms_party *party = &sync->parties[i];
        struct ms_board *board = rma->peers[party->rank].board;
        bool exclusive = party->lock == MS_LOCK_EXCLUSIVE;

        if (party->lock != MS_LOCK_UNCHECKED && board)
            ms_board_unlock(board, exclusive);
        else if (party->lock != MS_LOCK_UNCHECKED)
            ms_packet_tell(rma, party->rank, MS_PACKET_UNLOCK, MS_EPOCH_NONE, exclusive);
    }
    return true;
}

static step_fn *const steps[][3] = {
    [MS_FENCE] = {flush, meet},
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
    return MS_CONTAINER(task, struct sync, base.task);
}

static int prepare(struct ms_task *task, const struct ms_place *place, struct ms_copier *early)
{
    (void)place, (void)early;
    task->forecast.wait_launches = task->device ? SERVING_LAUNCHES : 1;
    task->forecast.blocks =
        task->device ? ms_copier_blocks(task->device, MS_BOUNCE_BYTES, true) : 1;
    return MPI_SUCCESS;
}

/* The steps wait for serve(): only by then has the engine finished what the stream did before. */
static void start(struct ms_task *task)
{
    struct sync *sync = sync_of(task);

    if (!ms_win_task_is_stale(&sync->base))
        sync->step = steps[sync->verb];
}

static unsigned serve(struct ms_task *task, struct ms_gate *gate)
{
    struct sync *sync = sync_of(task);
    struct ms_rma *rma = sync->base.win->rma;

    if (rma->has_packets)
        ms_engine.worked |=
            ms_packets_serve(rma, gate, *sync->step ? MS_SERVE_ALL : MS_SERVE_BEGUN);
    for (; *sync->step; sync->step++, sync->begun = false, sync->next = 0) {
        bool begins = !sync->begun;
        sync->begun = true;
        if (!(*sync->step)(sync, rma, begins))
            break;
    }
    if (*sync->step || ms_packets_hold(rma, gate))
        return MS_NEED_COPIES | MS_NEED_HASTE;
    ms_win_task_complete(&sync->base);
    return 0;
}

static void describe(const struct ms_task *task, char *text, size_t room)
{
    const struct sync *sync = sync_of(task);
    step_fn *step = *sync->step;
    int rank = sync->next < sync->count ? sync->parties[sync->next].rank : -1;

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
    ms_win_task_destroy(&sync_of(task)->base);
    free(sync_of(task));
}

static const struct ms_task_ops sync_ops = {
    .prepare = prepare, .start = start, .serve = serve, .describe = describe, .destroy = destroy};

static int create(const struct ms_call *call, struct ms_win *win, const struct ms_place *place,
                  int room, struct ms_task **task)
{
    struct sync *sync = ms_calloc(1, sizeof *sync + (size_t)room * sizeof *sync->parties);

    if (!sync)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory to synchronize a window");
    ms_win_task_init(&sync->base, &sync_ops, win, call->name, place);
    sync->verb = call->verb;
    sync->flag = call->flag.at;
    *task = &sync->base.task;
    (*task)->device = win->device;
    return MPI_SUCCESS;
}

int ms_rma_sync(const struct ms_call *call, struct ms_win *win, const struct ms_place *place,
                struct ms_task **task)
{
    int err =
        create(call, win, place, ms_verb_has(call->verb, MS_NAMES_RANK) ? 1 : win->rma->size, task);

    return err ? err
               : ms_epoch_enter(win->rma, call, sync_of(*task)->parties, &sync_of(*task)->count);
}

int ms_rma_await_fetches(const struct ms_call *call, struct ms_win *win, struct ms_task **task)
{
    int err = create(call, win, NULL, 1, task);
    if (err)
        return err;

    struct sync *sync = sync_of(*task);
    sync->verb = MS_FLUSH_LOCAL;
    sync->parties[sync->count++].rank = call->target.rank;
    return MPI_SUCCESS;
}
