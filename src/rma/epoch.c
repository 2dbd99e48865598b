/* Checks one-sided calls against the epochs that are open. Epochs follow the order of the program's
 * calls, so a mistake is refused when it is made, even in an enqueue call. */
#include "config.h"

#include "rma/direct.h"

#include "util/memory.h"

static int check_rank(const struct ms_rma *rma, int rank)
{
    if (rank >= 0 && rank < rma->size)
        return MPI_SUCCESS;
    return ms_fail(MPI_ERR_RANK, "the target is rank %d, but the window has ranks 0 to %d", rank,
                   rma->size - 1);
}

int ms_epoch_of(struct ms_rma *rma, int rank, enum ms_epoch *epoch)
{
    int err = check_rank(rma, rank);
    if (err)
        return err;

    pthread_mutex_lock(&rma->win->lock);
    if (rma->peers[rank].lock)
        *epoch = MS_EPOCH_LOCK;
    else if (rma->peers[rank].in_group[MS_COMPLETED])
        *epoch = MS_EPOCH_START;
    else
        *epoch = rma->fenced ? MS_EPOCH_FENCE : MS_EPOCH_NONE;
    pthread_mutex_unlock(&rma->win->lock);
    if (*epoch)
        return MPI_SUCCESS;
    return ms_fail(MPI_ERR_RMA_SYNC,
                   "no epoch is open to rank %d; call MPI_Win_fence, MPI_Win_start or "
                   "MPI_Win_lock first",
                   rank);
}

/* Why the call cannot be made now, or NULL. */
static const char *objection(const struct ms_rma *rma, const struct ms_call *call)
{
    const char *access = rma->started ? "an epoch of MPI_Win_start is open; complete it first"
                         : rma->locks ? "a lock is held; unlock it first"
                                      : NULL;
    const char *exposure =
        rma->posted ? "an epoch of MPI_Win_post is open; wait for it first" : NULL;
    bool locked = ms_verb_has(call->verb, MS_NAMES_RANK)
                      ? rma->peers[call->target.rank].lock != MS_UNLOCKED
                      : rma->locks > 0;

    switch (call->verb) {
    case MS_FENCE:
        return access ? access : exposure;
    case MS_POST:
        return exposure;
    case MS_START:
    case MS_LOCK_ALL:
        return access;
    case MS_LOCK:
        return locked || rma->started ? access : NULL;
    case MS_COMPLETE:
        return rma->started ? NULL : "MPI_Win_start has not been called";
    case MS_WIN_WAIT:
    case MS_WIN_TEST:
        return rma->posted ? NULL : "MPI_Win_post has not been called";
    case MS_UNLOCK:
        return locked && !rma->locked_all ? NULL : "MPI_Win_lock has not locked that rank";
    case MS_UNLOCK_ALL:
        return rma->locked_all ? NULL : "MPI_Win_lock_all has not been called";
    case MS_WIN_SYNC:
        return NULL;
    default:
        return locked ? NULL : "a flush needs a lock on its target";
    }
}

static int check_arguments(const struct ms_rma *rma, const struct ms_call *call)
{
    const int known = MPI_MODE_NOCHECK | MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOPRECEDE |
                      MPI_MODE_NOSUCCEED;

    if (call->assertion & ~known)
        return ms_fail(MPI_ERR_ASSERT, "the assertion %d is not made of MPI_MODE_NO* flags",
                       call->assertion);
    if (call->verb == MS_LOCK && call->lock_type != MPI_LOCK_SHARED &&
        call->lock_type != MPI_LOCK_EXCLUSIVE)
        return ms_fail(MPI_ERR_LOCKTYPE,
                       "the lock type is %d; use MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE",
                       call->lock_type);
    if (call->verb == MS_WIN_TEST && !call->flag.at)
        return ms_fail(MPI_ERR_ARG, "the flag argument is NULL");
    return ms_verb_has(call->verb, MS_NAMES_RANK) ? check_rank(rma, call->target.rank)
                                                  : MPI_SUCCESS;
}

static int list_group(const struct ms_rma *rma, MPI_Group group, struct ms_sync_peer *peers,
                      int *count)
{
    MPI_Group all;
    int size = 0;
    int rank = 0;

    if (group == MPI_GROUP_NULL)
        return ms_fail(MPI_ERR_GROUP, "the group is MPI_GROUP_NULL");
    PMPI_Group_size(group, &size);
    PMPI_Comm_group(rma->fabric->comm, &all);
    for (int i = 0; i < size && rank != MPI_UNDEFINED; i++)
        if (!PMPI_Group_translate_ranks(group, 1, &i, all, &rank) && rank != MPI_UNDEFINED)
            peers[(*count)++].rank = rank;
    PMPI_Group_free(&all);
    return *count == size ? MPI_SUCCESS
                          : ms_fail(MPI_ERR_GROUP, "the group has a rank outside the window");
}

static bool concerns(const struct ms_call *call, const struct ms_rma_peer *peer)
{
    if (call->verb == MS_WIN_WAIT || call->verb == MS_WIN_TEST)
        return peer->in_group[MS_POSTED];
    return call->verb == MS_COMPLETE ? peer->in_group[MS_COMPLETED] : call->verb != MS_WIN_SYNC;
}

static void end_exposure(struct ms_rma *rma)
{
    rma->posted = false;
    for (int rank = 0; rank < rma->size; rank++)
        rma->peers[rank].in_group[MS_POSTED] = false;
}

static enum ms_lock_mode mode_of(const struct ms_call *call)
{
    if (call->assertion & MPI_MODE_NOCHECK)
        return MS_LOCK_UNCHECKED;
    return call->verb == MS_LOCK && call->lock_type == MPI_LOCK_EXCLUSIVE ? MS_LOCK_EXCLUSIVE
                                                                          : MS_LOCK_SHARED;
}

static void commit(struct ms_rma *rma, const struct ms_call *call, struct ms_sync_peer *peers,
                   int count)
{
    enum ms_verb verb = call->verb;
    bool locks = verb == MS_LOCK || verb == MS_LOCK_ALL;
    bool unlocks = verb == MS_UNLOCK || verb == MS_UNLOCK_ALL;

    for (int i = 0; i < count; i++) {
        struct ms_rma_peer *peer = &rma->peers[peers[i].rank];
        peers[i].lock = locks ? mode_of(call) : peer->lock;
        if (locks || unlocks)
            peer->lock = locks ? peers[i].lock : MS_UNLOCKED;
        if (verb == MS_START || verb == MS_COMPLETE)
            peer->in_group[MS_COMPLETED] = verb == MS_START;
        if (verb == MS_POST)
            peer->in_group[MS_POSTED] = true;
    }

    rma->locks += (locks - unlocks) * count;
    if (verb == MS_FENCE || verb == MS_START || locks)
        rma->fenced = verb == MS_FENCE && !(call->assertion & MPI_MODE_NOSUCCEED);
    if (verb == MS_LOCK_ALL || verb == MS_UNLOCK_ALL)
        rma->locked_all = locks;
    if (verb == MS_START || verb == MS_COMPLETE)
        rma->started = verb == MS_START;
    if (verb == MS_POST)
        rma->posted = true;
    if (verb == MS_WIN_WAIT)
        end_exposure(rma);
}

int ms_epoch_enter(struct ms_rma *rma, const struct ms_call *call, struct ms_sync_peer *peers,
                   int *count)
{
    bool has_group = call->verb == MS_POST || call->verb == MS_START;

    *count = 0;
    if (ms_verb_has(call->verb, MS_NAMES_RANK) && call->target.rank == MPI_PROC_NULL)
        return MPI_SUCCESS;
    int err = check_arguments(rma, call);
    if (!err && has_group)
        err = list_group(rma, call->group, peers, count);
    if (err)
        return err;

    pthread_mutex_lock(&rma->win->lock);
    if (ms_verb_has(call->verb, MS_NAMES_RANK))
        peers[(*count)++].rank = call->target.rank;
    else if (!has_group)
        for (int rank = 0; rank < rma->size; rank++)
            if (concerns(call, &rma->peers[rank]))
                peers[(*count)++].rank = rank;
    const char *why = objection(rma, call);
    if (!why)
        commit(rma, call, peers, *count);
    pthread_mutex_unlock(&rma->win->lock);
    return why ? ms_fail(MPI_ERR_RMA_SYNC, "%s: %s", call->name, why) : MPI_SUCCESS;
}

void ms_epoch_end_exposure(struct ms_rma *rma)
{
    pthread_mutex_lock(&rma->win->lock);
    end_exposure(rma);
    pthread_mutex_unlock(&rma->win->lock);
}
