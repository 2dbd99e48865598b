/* MPIX_Matchall: checks the requests, has them matched, and moves each to its route. */
#include "config.h"

#include "request/matched.h"

#include "engine/progress.h"
#include "matched/handshake.h"
#include "request/tasks.h"
#include "staged/staged.h"
#include "util/memory.h"

struct entry {
    struct ms_request *request;
    size_t index;
};

static int check(MPI_Request handle, const struct ms_request *request)
{
    if (!request && ms_request_check_foreign(handle))
        return MPI_ERR_REQUEST;
    if (!request || !ms_comm_is_full(request->comm) || request->comm->is_hidden ||
        !(request->count || request->whole))
        return ms_fail(MPI_ERR_REQUEST,
                       "the request is not of a full stream communicator; make one "
                       "with MPIX_Stream_comm_create");
    if (!request->persistent || request->active)
        return ms_fail(MPI_ERR_REQUEST, "only an inactive persistent request can be matched");
    if (request->matched)
        return ms_fail(MPI_ERR_REQUEST,
                       "the request has been matched already, or is in the array twice");
    return MPI_SUCCESS;
}

static int give_side(struct ms_request *request)
{
    struct ms_task *task = request->whole ? request->whole : request->tasks[0];

    int err = task->ops->clone(task, &task);
    return err ? err
               : ms_matched_create(task, request->whole ? request->staged->call.partitions : 0,
                                   &request->matched);
}

static void take_side_back(struct ms_request *request)
{
    ms_matched_release(request->matched);
    request->matched = NULL;
}

/* Partitioned requests match in the order in which they were made. The others have no number. */
static int compare_turns(const void *one, const void *other)
{
    const struct entry *a = one;
    const struct entry *b = other;

    if (a->request->number != b->request->number)
        return a->request->number < b->request->number ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

/* Its old tasks may still be on a stream, or in a graph, where they stay unmatched. */
static void take_route(struct ms_request *request)
{
    struct ms_matched *matched = request->matched;

    if (matched->route == MS_MATCHED_STAGED)
        return;
    ms_request_drop_tasks(request);
    if (ms_matched_is_run_by_kernels(matched)) {
        request->ops = &ms_request_of_matched;
        return;
    }
    request->tasks[request->count++] = matched->task;
    matched->task->refs++;
}

static int match(struct entry *entries, struct ms_matched **sides, size_t count, MPI_Comm *comm)
{
    struct ms_error first = {0};

    qsort(entries, count, sizeof *entries, compare_turns);
    for (size_t i = 0; i < count; i++)
        sides[i] = entries[i].request->matched;
    ms_matched_reap();

    int err = ms_progress_start_with_mpi();
    err = err ? err : ms_handshake_all(sides, count);
    ms_error_keep(&first, err);
    for (size_t i = 0; i < count; i++) {
        struct ms_request *request = entries[i].request;

        if (!err && !sides[i]->error.code) {
            take_route(request);
            continue;
        }
        *comm = first.code ? *comm : ms_request_comm(request);
        ms_error_keep(&first, ms_error_take(&sides[i]->error));
        take_side_back(request);
    }
    return ms_error_take(&first);
}

int ms_match_all(int count, const MPI_Request *handles)
{
    MPI_Comm comm = MPI_COMM_NULL;
    size_t found = 0;

    int err = ms_request_check_array(count, handles);
    if (err || !count)
        return ms_raise(comm, err);

    struct entry *entries = ms_calloc((size_t)count, sizeof *entries);
    struct ms_matched **sides = ms_calloc((size_t)count, sizeof(struct ms_matched *));
    if (!entries || !sides)
        err = ms_fail(MPI_ERR_NO_MEM, "no host memory to match %d requests", count);
    for (int i = 0; i < count && !err; i++) {
        struct ms_request *request = ms_request_find(handles[i]);

        if (handles[i] == MPI_REQUEST_NULL)
            continue;
        comm = request ? ms_request_comm(request) : comm;
        if (!(err = check(handles[i], request)) && !(err = give_side(request)))
            entries[found++] = (struct entry){request, (size_t)i};
    }
    for (size_t i = 0; i < found && err; i++)
        take_side_back(entries[i].request);
    if (found && !err)
        err = match(entries, sides, found, &comm);
    free(sides);
    free(entries);
    return ms_raise(comm, err);
}
