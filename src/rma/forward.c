/* Stages device buffers around the MPI's own one-sided calls. */
#include "config.h"

#include "rma/forward.h"

#include "device/nvtx.h"
#include "rma/mirror.h"
#include "staged/legacy.h"
#include "staged/proxy.h"
#include "util/runtime.h"
#include "util/summary.h"

/* In a legacy call, host buffers are the MPI's to judge. */
static bool is_ours(const struct ms_side *side, const struct ms_place *place)
{
    struct ms_layout *layout;

    if (place || ms_memory_is_device(side->buf))
        return true;
    if (!ms_layout_find(side->type, &layout))
        return !ms_buffer_is_host(side->buf, side->type);
    ms_error_forget();
    return false;
}

/* The caller releases staged, if it got one, even after a failure. */
static int describe(const struct ms_call *call, const struct ms_place *place,
                    struct ms_staged **staged)
{
    bool moves = !ms_verb_has(call->verb, MS_SYNCS_WINDOW) && call->target.rank != MPI_PROC_NULL;
    bool compares = moves && call->verb == MS_COMPARE_AND_SWAP && is_ours(&call->compare, place);
    struct ms_part origin = ms_part_of(&call->send);
    struct ms_part result = ms_part_of(&call->recv);
    struct ms_parts parts = {
        .sends = {&origin, moves && ms_rma_writes(call) && is_ours(&call->send, place)},
        .receives = {&result,
                     moves && ms_verb_has(call->verb, MS_FETCHES) && is_ours(&call->recv, place)}};

    int err = ms_staged_create(call, &parts, compares ? MS_STAGE_COMPARE : 0, place, staged);
    if (!err && (*staged)->recv.count) {
        /* The result buffer may have room for more than comes. */
        size_t *bytes = &(*staged)->recv.pieces->buffer.bytes;
        MPI_Count size = 0;
        if (call->target.count > 0 && call->target.type != MPI_DATATYPE_NULL)
            PMPI_Type_size_x(call->target.type, &size);
        *bytes = MS_MIN(*bytes, (size_t)(size * call->target.count));
    }
    return err || !place ? err : ms_staged_detach(*staged, &parts);
}

/* Makes the MPI's call, which may block. A request that brings data is seen through, since no later
 * call would copy the result. */
static int call_mpi(struct ms_staged *staged, struct ms_win *win)
{
    const struct ms_call *call = &staged->call;
    struct ms_list fresh = {0};

    staged->ops_before = win->ops_staged;
    if (call->request && staged->recv.count) {
        int err = call->forward(call);
        err = err ? err : ms_runtime_wait(call->request, MPI_STATUS_IGNORE);
        return err ? err : ms_rma_complete_request(call->request);
    }

    int err = staged->count ? ms_staged_hand_over(staged, &fresh) : MPI_SUCCESS;
    err = err ? err : call->forward(call);
    if (err || !fresh.first) {
        ms_outstanding_destroy_all(&fresh);
        return err;
    }
    pthread_mutex_lock(&win->lock);
    MS_CONTAINER(fresh.first, struct ms_outstanding, link)->number = win->ops_staged++;
    ms_list_append(&win->outstanding, fresh.first);
    pthread_mutex_unlock(&win->lock);
    return MPI_SUCCESS;
}

/* With the window's lock: gives a call that has succeeded the operations that it has completed. */
static void collect(struct ms_staged *staged, struct ms_win *win)
{
    const struct ms_call *call = &staged->call;

    if (!ms_verb_has(call->verb, MS_FLUSHES))
        return;
    MS_EACH(link, &win->outstanding) {
        const struct ms_outstanding *op = MS_CONTAINER(link, struct ms_outstanding, link);
        if (op->number < staged->ops_before &&
            (!ms_verb_has(call->verb, MS_NAMES_RANK) || op->target == call->target.rank)) {
            ms_list_remove(&win->outstanding, link);
            ms_list_append(&staged->completed, link);
        }
    }
}

static int run(struct ms_staged *staged, struct ms_win *win)
{
    const struct ms_call *call = &staged->call;

    if (staged->recv.device)
        win->device = staged->recv.device;
    int err = ms_staged_load(staged);
    if (!err && win->mirror && ms_verb_has(call->verb, MS_PUBLISHES)) {
        pthread_mutex_lock(&win->lock);
        err = ms_mirror_reconcile(win->mirror, call->name, true);
        pthread_mutex_unlock(&win->lock);
    }
    err = err ? err : call_mpi(staged, win);
    if (err)
        return err;

    /* The lock keeps another thread's flush from returning while we copy its results. */
    pthread_mutex_lock(&win->lock);
    collect(staged, win);
    err = ms_staged_finish(staged, MPI_SUCCESS, MPI_STATUS_IGNORE);
    if (!err && ms_verb_has(call->verb, MS_REFRESHES) &&
        (call->verb != MS_WIN_TEST || ms_ints_get(call->flag, 0)))
        err = ms_must_have_memory(ms_mirror_reconcile(win->mirror, call->name, false));
    pthread_mutex_unlock(&win->lock);
    return err;
}

int ms_forward_run(const struct ms_call *call, struct ms_win *win)
{
    bool syncs = ms_verb_has(call->verb, MS_SYNCS_WINDOW);
    struct ms_staged *staged;

    if (syncs ? !win->mirror && !win->ops_staged : !ms_memory_has_devices())
        return call->forward(call);

    int err = describe(call, NULL, &staged);
    if (err)
        return err;
    if (!syncs && (!staged->count || call->win == MPI_WIN_NULL)) {
        err = call->forward(call);
    } else if (win || !(err = ms_win_find_or_add(call->win, &win))) {
        uint64_t range = ms_nvtx_begin(call->name);
        err = run(staged, win);
        ms_nvtx_end(range);
        ms_summary_add(call->name, MS_CALLS, !err);
    }
    ms_staged_release(staged);
    return err;
}

static int call_for_stream(struct ms_task *task, struct ms_staged *staged)
{
    struct ms_win *win = ms_win_of(task);

    int err = call_mpi(staged, win);
    pthread_mutex_lock(&win->lock);
    if (!err)
        collect(staged, win);
    pthread_mutex_unlock(&win->lock);
    return err;
}

int ms_forward_task(const struct ms_call *call, struct ms_win *win, const struct ms_place *place,
                    struct ms_task **task)
{
    static const struct ms_proxy_window hooks = {ms_win_task_is_stale, call_for_stream};
    struct ms_staged *staged = NULL;

    if (win->mirror)
        return ms_fail(MPI_ERR_WIN, "a mirrored window takes no enqueue calls; create it with the "
                                    "info mpistream_direct=true on every rank");
    if (!call->forward)
        return ms_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                       "this MPI lacks the large-count calls; use the form without _c");

    int err = describe(call, place, &staged);
    err = err ? err : ms_proxy_create(staged, &win->comm, &hooks, task);
    if (!err && ms_verb_has(call->verb, MS_SYNCS_WINDOW))
        (*task)->device = win->device;
    else if (!err && staged->recv.device)
        win->device = staged->recv.device;
    if (!err && staged->recv.count)
        err = ms_task_own(*task, &staged->recv.pieces->buffer);
    ms_staged_release(staged);
    return err;
}
