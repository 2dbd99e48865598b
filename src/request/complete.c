/* Legacy waits and tests. Each round moves our requests along, then tests the MPI's. */
#include "config.h"

#include "request/complete.h"

#include "engine/deferred.h"
#include "engine/legacy.h"
#include "request/in_mpi.h"
#include "util/memory.h"

enum {
    FEW = 16,
    SLICE = 128
};

/* The array, split up. theirs has MPI_REQUEST_NULL in place of ours, and ours has NULL for theirs
 * and for inactive ones. */
struct split {
    const struct ms_completion *call;
    struct ms_request **ours;
    MPI_Request *theirs;
    struct ms_round round;
    bool *is_theirs;
    bool has_theirs;
    int first; /* ours before this are done */
    MPI_Comm reports_to;
    struct ms_error error;
};

bool ms_complete_search(int count, const MPI_Request *handles)
{
    for (int i = 0; handles && i < count; i++)
        if (ms_map_get(&ms_requests, MS_KEY(handles[i])))
            return true;
    return false;
}

const char *ms_complete_lacks(const struct ms_completion *call)
{
    bool has_many = ms_complete_has_many_statuses(call);

    if (!call->handles)
        return "requests";
    // NOLINTNEXTLINE(bugprone-branch-clone): an MPI may give the two the same value
    if (!call->statuses && (has_many ? MPI_STATUSES_IGNORE : MPI_STATUS_IGNORE))
        return "status";
    if (call->kind == MS_SOME)
        return !call->outcount ? "outcount" : call->indices ? NULL : "indices";
    if (call->kind == MS_ANY && !call->index)
        return "index";
    return call->waits || call->flag ? NULL : "flag";
}

static bool is_done(const struct ms_request *request)
{
    return request->ops->is_done(request);
}

static MPI_Status *status_at(const struct ms_completion *call, int index)
{
    if (call->kind == MS_ONE || call->kind == MS_ANY)
        return call->statuses;
    return call->statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : &call->statuses[index];
}

static int split_up(struct split *split)
{
    const struct ms_completion *call = split->call;

    for (int i = 0; i < call->count; i++) {
        struct ms_request *request = ms_request_find(call->handles[i]);
        int err = request ? MPI_SUCCESS : ms_request_check_foreign(call->handles[i]);
        if (err)
            return err;
        split->is_theirs[i] = !request;
        split->theirs[i] = request ? MPI_REQUEST_NULL : call->handles[i];
        split->has_theirs = split->has_theirs || split->theirs[i] != MPI_REQUEST_NULL;
        split->ours[i] = request && request->active ? request : NULL;
        if (!split->ours[i])
            continue;
        split->reports_to = ms_request_comm(request);
        if ((err = ms_request_check_enqueued(request)))
            return err;
        if (request->capture)
            return ms_fail(MPI_ERR_REQUEST,
                           "the request was started in a graph capture; complete it "
                           "with MPIX_Wait_enqueue in the same capture");
    }
    return MPI_SUCCESS;
}

/* A wait for all looks at a slice of the array at a time, or a long array would cost its square.
 */
static int advance(struct split *split)
{
    const struct ms_completion *call = split->call;
    bool sliced = call->waits && call->kind == MS_ALL;

    while (split->first < call->count &&
           (!split->ours[split->first] || is_done(split->ours[split->first])))
        split->first++;

    int end = sliced ? MS_MIN(split->first + SLICE, call->count) : call->count;
    ms_deferred_starts_flush(call->waits && (call->kind == MS_ALL || call->count == 1));
    split->round.mode = sliced ? MS_AWAITS_ALL : MS_AWAITS_ANY;
    int err = ms_request_progress(split->ours + split->first, (size_t)(end - split->first),
                                  &split->round);
    if (split->has_theirs && !sliced)
        split->round.activity = MS_MAX(split->round.activity, MS_POLLING);
    return err;
}

/* Gives the request's result, and keeps the first failure for the call to raise. */
static int conclude(struct split *split, int index, MPI_Status *status)
{
    struct ms_request *request = split->ours[index];
    bool is_ours = false;

    int code = request->ops->result(request, status, &is_ours);
    if (code && is_ours && !split->error.code)
        split->reports_to = ms_request_comm(request);
    if (is_ours)
        ms_error_keep(&split->error, code);
    if (!split->call->keeps)
        ms_request_retire(request, &split->call->handles[index]);
    return code;
}

static void write_back(const struct split *split)
{
    for (int i = 0; i < split->call->count && split->has_theirs && !split->call->keeps; i++)
        if (split->is_theirs[i])
            split->call->handles[i] = split->theirs[i];
}

/* The call, on the MPI's own requests. found is its index or its count. */
static int ask_about_theirs(const struct split *split, bool waits, int *flag, int *found)
{
    struct ms_completion theirs = *split->call;

    theirs.kind = theirs.kind == MS_ONE ? MS_ANY : theirs.kind;
    theirs.waits = waits;
    theirs.handles = split->theirs;
    theirs.flag = flag;
    *(theirs.kind == MS_SOME ? &theirs.outcount : &theirs.index) = found;
    return ms_complete_in_mpi(&theirs);
}

/* Fills MPI_ERROR as the calls with many statuses do: only if something has failed. */
static void note_error(const struct split *split, int at, int filled, int code, int *overall)
{
    const struct ms_completion *call = split->call;

    if (!code && !*overall)
        return;
    for (int i = 0; i < filled && !*overall && call->statuses != MPI_STATUSES_IGNORE; i++)
        call->statuses[i].MPI_ERROR = MPI_SUCCESS;
    if (call->statuses != MPI_STATUSES_IGNORE)
        call->statuses[at].MPI_ERROR = code;
    *overall = MPI_ERR_IN_STATUS;
}

static int try_all(struct split *split, int *done)
{
    const struct ms_completion *call = split->call;
    int code = MPI_SUCCESS;

    for (int i = split->first; i < call->count; i++)
        if (split->ours[i] && !is_done(split->ours[i]))
            return MPI_SUCCESS;

    *done = 1;
    if (split->has_theirs)
        code = ask_about_theirs(split, call->waits, done, NULL);
    *done = *done || code;
    for (int i = 0; i < call->count && *done; i++) {
        if (split->ours[i])
            note_error(split, i, call->count, conclude(split, i, status_at(call, i)), &code);
        else if (!split->has_theirs)
            ms_status_set(status_at(call, i), MPI_ANY_SOURCE, MPI_ANY_TAG, 0, false);
    }
    return code;
}

static int try_any(struct split *split, int *done)
{
    const struct ms_completion *call = split->call;
    int found = MPI_UNDEFINED;
    bool has_active = false;
    int code = MPI_SUCCESS;

    for (int i = 0; i < call->count && !*done; i++) {
        has_active = has_active || split->ours[i];
        if (split->ours[i] && is_done(split->ours[i])) {
            code = conclude(split, found = i, call->statuses);
            *done = 1;
        }
    }
    if (!*done && split->has_theirs) {
        code = ask_about_theirs(split, false, done, &found);
        *done = code || (*done && (found != MPI_UNDEFINED || !has_active));
    } else if (!*done && !has_active) {
        ms_status_set(call->statuses, MPI_ANY_SOURCE, MPI_ANY_TAG, 0, false);
        *done = 1;
    }
    if (call->index)
        *call->index = found;
    return code;
}

static int try_some(struct split *split, int *done)
{
    const struct ms_completion *call = split->call;
    int found = MPI_UNDEFINED;
    int code = split->has_theirs ? ask_about_theirs(split, false, NULL, &found) : MPI_SUCCESS;

    for (int i = 0; i < call->count; i++) {
        if (split->ours[i] && found == MPI_UNDEFINED)
            found = 0;
        if (!split->ours[i] || !is_done(split->ours[i]))
            continue;
        note_error(split, found, found, conclude(split, i, status_at(call, found)), &code);
        call->indices[found++] = i;
    }
    *call->outcount = found;
    *done = code || found;
    return code;
}

static int run(struct split *split)
{
    static int (*const tries[])(struct split *, int *) = {
        [MS_ONE] = try_any, [MS_ALL] = try_all, [MS_ANY] = try_any, [MS_SOME] = try_some};
    const struct ms_completion *call = split->call;
    struct ms_legacy_backoff waiting = {0};
    const struct ms_round *round = &split->round;
    int done = 0;

    int err = split_up(split);
    if (!err && ms_complete_lacks(call))
        err = ms_refuse_null(ms_complete_lacks(call));
    while (!err && !(err = advance(split))) {
        int code = tries[call->kind](split, &done);
        if (!done && call->waits) {
            ms_legacy_pause(round->tasks, round->task_count, round->activity, &waiting);
            continue;
        }
        if (!done && !round->has_tested_mpi)
            ms_legacy_give_way();
        if (call->flag)
            *call->flag = done;
        write_back(split);
        ms_error_take(&split->error);
        return code;
    }
    return err;
}

int ms_complete(const struct ms_completion *call)
{
    struct ms_request *ours[FEW];
    struct ms_task *tasks[2 * FEW];
    MPI_Request theirs[FEW];
    bool is_theirs[FEW];
    struct split split = {
        call, ours, theirs, {.tasks = tasks}, is_theirs, .reports_to = MPI_COMM_NULL};
    size_t count = (size_t)call->count;
    void **storage = count > FEW ? ms_malloc(count * 5 * sizeof *storage) : NULL;

    if (count > FEW && !storage)
        return ms_raise(MPI_COMM_NULL, ms_fail(MPI_ERR_NO_MEM, "no host memory for a wait"));
    if (storage) {
        split.ours = (struct ms_request **)storage;
        split.round.tasks = (struct ms_task **)(storage + count);
        split.theirs = (MPI_Request *)(storage + 3 * count);
        split.is_theirs = (bool *)(storage + 4 * count);
    }

    int err = run(&split);
    free(storage);
    return ms_raise(split.reports_to, err);
}
