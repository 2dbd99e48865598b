/* Makes, starts and ends our requests.
 *
 * Where handles are integers, ours are numbers that MPICH never uses, since it has only so many
 * requests. Where they are pointers, the MPI may follow them, so each is a generalized request that
 * is never completed. A few are kept for the next time. */
#include "config.h"

#include "request/request.h"

#include "bypass/op.h"
#include "matched/matched.h"
#include "request/freed.h"
#include "request/tasks.h"
#include "util/memory.h"

enum {
    FIRST_HANDLE = 0x02000000,
    MOST_SPARES = 1024,
    MOST_KINDS = 5,
    AT_ONCE = 64
};

struct ms_map ms_requests;

static struct ms_lock spares_lock;
static struct ms_list spares;
static size_t spare_count;

static int query_nothing(void *state, MPI_Status *status)
{
    (void)state;
    ms_status_set(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0, false);
    return MPI_SUCCESS;
}

static int free_nothing(void *state)
{
    (void)state;
    return MPI_SUCCESS;
}

static int cancel_nothing(void *state, int complete)
{
    (void)state, (void)complete;
    return MPI_SUCCESS;
}

static int make_handle(MPI_Request *handle)
{
    static atomic_uint made;

    if (sizeof(MPI_Request) != sizeof(int))
        return PMPI_Grequest_start(query_nothing, free_nothing, cancel_nothing, NULL, handle);
    if (ms_requests.count >= FIRST_HANDLE / 2)
        return ms_fail(MPI_ERR_NO_MEM, "more than %d requests are live; complete or free some",
                       FIRST_HANDLE / 2);
    do
        *handle = (MPI_Request)(uintptr_t)(FIRST_HANDLE + ++made % FIRST_HANDLE);
    while (ms_map_get(&ms_requests, MS_KEY(*handle)));
    return MPI_SUCCESS;
}

static void discard(struct ms_request *request)
{
    if (sizeof(MPI_Request) != sizeof(int) && !request->borrows_handle) {
        PMPI_Grequest_complete(request->handle);
        PMPI_Request_free(&request->handle);
    }
    free(request);
}

/* With a new handle, unless it borrows one. */
static int allocate(const MPI_Request *borrowed, struct ms_request **out)
{
    struct ms_request *request = ms_malloc(sizeof *request);

    if (!request)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a request");
    *request = (struct ms_request){.borrows_handle = borrowed, .is_stale = true};
    if (borrowed)
        request->handle = *borrowed;

    int err = borrowed ? MPI_SUCCESS : make_handle(&request->handle);
    if (err)
        free(request);
    else if ((err = ms_map_put(&ms_requests, MS_KEY(request->handle), request)))
        discard(request);
    else
        *out = request;
    return err;
}

static int get_spare(struct ms_request **out)
{
    ms_lock(&spares_lock);
    struct ms_link *link = spares.last;
    if (link) {
        ms_list_remove(&spares, link);
        spare_count--;
    }
    ms_unlock(&spares_lock);
    if (!link)
        return allocate(NULL, out);
    *out = MS_CONTAINER(link, struct ms_request, link);
    return MPI_SUCCESS;
}

static void put_spare(struct ms_request *request)
{
    request->is_stale = true;
    ms_lock(&spares_lock);
    bool is_kept = spare_count < MOST_SPARES && !request->borrows_handle;
    if (is_kept) {
        ms_list_append(&spares, &request->link);
        spare_count++;
    }
    ms_unlock(&spares_lock);
    if (is_kept)
        return;
    ms_map_remove_if(&ms_requests, MS_KEY(request->handle), request);
    discard(request);
}

int ms_request_check_array(int count, const MPI_Request *handles)
{
    if (count < 0)
        return ms_fail(MPI_ERR_COUNT, "the count of requests is %d, but cannot be negative", count);
    return count && !handles ? ms_fail(MPI_ERR_ARG, "the array of requests is NULL") : MPI_SUCCESS;
}

int ms_request_create(const struct ms_request_ops *ops, const struct ms_call *call,
                      struct ms_comm *comm, struct ms_request **out)
{
    struct ms_request *request;

    int err = get_spare(&request);
    if (err)
        return err;
    *request =
        (struct ms_request){.ops = ops,
                            .handle = request->handle,
                            .stream = ms_comm_stream(comm, 0),
                            .reports_to = call->comm ? call->comm : MPI_COMM_NULL,
                            .persistent = call->timing == MS_PERSISTENT,
                            .buffered = call->verb == MS_BSEND,
                            .is_message = ms_verb_is_message(call->verb) && !call->partitions};
    request->comm = ms_comm_retain(comm);
    *out = request;
    return MPI_SUCCESS;
}

int ms_request_borrow(const struct ms_request_ops *ops, MPI_Request handle, struct ms_request **out)
{
    int err = allocate(&handle, out);

    if (err)
        return err;
    (*out)->ops = ops;
    (*out)->reports_to = MPI_COMM_NULL;
    (*out)->is_stale = false;
    return MPI_SUCCESS;
}

int ms_request_create_internal(const struct ms_request_ops *ops, struct ms_request **out)
{
    if (!(*out = ms_malloc(sizeof **out)))
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a request");
    **out = (struct ms_request){.ops = ops, .handle = MPI_REQUEST_NULL, .active = true};
    return MPI_SUCCESS;
}

void ms_request_move(struct ms_request *to, struct ms_request *from)
{
    MPI_Request handle = to->handle;

    ms_comm_release(to->comm);
    *to = *from;
    to->handle = handle;
    put_spare(from);
}

static void empty(struct ms_request *request)
{
    request->ops->release(request);
    if (request->whole)
        ms_task_release(request->whole);
    if (request->matched)
        ms_matched_release(request->matched);
    ms_comm_release(request->comm);
}

void ms_request_destroy(struct ms_request *request)
{
    empty(request);
    if (request->handle == MPI_REQUEST_NULL)
        free(request);
    else
        put_spare(request);
}

void ms_request_free(struct ms_request *request)
{
    enum ms_remainder remainder =
        request->active ? request->ops->let_go(request) : MS_REMAINS_NOTHING;

    if (remainder == MS_REMAINS_NOTHING) {
        ms_request_destroy(request);
        return;
    }
    request->is_stale = true;
    if (request->borrows_handle)
        ms_map_remove(&ms_requests, MS_KEY(request->handle));
    ms_freed_add(request, remainder);
}

void ms_request_retire(struct ms_request *request, MPI_Request *handle)
{
    request->active = false;
    if (request->persistent) {
        ms_request_leave_stream(request);
        return;
    }
    if (!request->borrows_handle)
        *handle = MPI_REQUEST_NULL;
    ms_request_destroy(request);
}

/* The tables that an array's requests have had so far. */
struct kinds {
    const struct ms_request_ops *seen[MOST_KINDS];
    size_t count;
};

static bool is_first_of_kind(struct kinds *kinds, const struct ms_request *request)
{
    if (!request)
        return false;
    for (size_t i = 0; i < kinds->count; i++)
        if (kinds->seen[i] == request->ops)
            return false;
    kinds->seen[kinds->count++] = request->ops;
    return true;
}

static int start_some(struct ms_request *const *requests, size_t count)
{
    struct kinds kinds = {.count = 0};
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < count && !err; i++)
        if (is_first_of_kind(&kinds, requests[i]))
            err = requests[i]->ops->start(requests + i, count - i);
    if (!err)
        ms_request_mark_started(requests, count, 0);
    return err;
}

int ms_request_start(struct ms_request *const *requests, size_t count)
{
    int err = MPI_SUCCESS;

    for (size_t first = 0; first < count && !err; first += AT_ONCE)
        err = start_some(requests + first, MS_MIN(count - first, AT_ONCE));
    return err;
}

int ms_request_progress(struct ms_request *const *requests, size_t count, struct ms_round *round)
{
    struct kinds kinds = {.count = 0};
    int err = MPI_SUCCESS;

    round->activity = MS_IDLE;
    round->task_count = 0;
    for (size_t i = 0; i < count && !err; i++)
        if (is_first_of_kind(&kinds, requests[i]))
            err = requests[i]->ops->progress(requests + i, count - i, round);
    return err;
}

MPI_Comm ms_request_comm(const struct ms_request *request)
{
    if (request && request->sides[0])
        return ms_comm_live_handle(request->sides[0]->comm);
    return !request || (request->comm && request->comm->freed) ? MPI_COMM_NULL
                                                               : request->reports_to;
}

static void free_left_over(void *arg)
{
    struct ms_request *request = arg;

    if (request->is_stale) {
        discard(request);
        return;
    }
    /* The MPI may still use the memory of one that is active. */
    if (request->active && request->ops->let_go(request) != MS_REMAINS_NOTHING)
        return;
    empty(request);
    discard(request);
}

void ms_request_close_all(void)
{
    ms_map_clear(&ms_requests, free_left_over);
    spares = (struct ms_list){0};
    spare_count = 0;
}
