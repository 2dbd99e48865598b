/* Makes the MPI's call, and then completes the receives that have got placeholders. */
#include "config.h"

#include "request/in_mpi.h"

#include "bypass/host_receive.h"
#include "bypass/receive.h"
#include "util/memory.h"
#include "util/runtime.h"

enum {
    FEW = 64
};

/* The MPI's call, with statuses. */
struct look {
    struct ms_completion *call;
    struct ms_bypass_op **watched; /* for each request, or NULL */
    int code;
};

static int wait_for(const struct ms_completion *call)
{
    switch (call->kind) {
    case MS_ONE:
        return PMPI_Wait(call->handles, call->statuses);
    case MS_ALL:
        return PMPI_Waitall(call->count, call->handles, call->statuses);
    case MS_ANY:
        return PMPI_Waitany(call->count, call->handles, call->index, call->statuses);
    default:
        return PMPI_Waitsome(call->count, call->handles, call->outcount, call->indices,
                             call->statuses);
    }
}

static int test(const struct ms_completion *call)
{
    switch (call->kind) {
    case MS_ONE:
        return PMPI_Test(call->handles, call->flag, call->statuses);
    case MS_ALL:
        return PMPI_Testall(call->count, call->handles, call->flag, call->statuses);
    case MS_ANY:
        return PMPI_Testany(call->count, call->handles, call->index, call->flag, call->statuses);
    default:
        return PMPI_Testsome(call->count, call->handles, call->outcount, call->indices,
                             call->statuses);
    }
}

static int get_status(const struct ms_completion *call)
{
#ifdef MS_HAVE_GET_STATUS_ALL
    if (call->kind == MS_ALL)
        return PMPI_Request_get_status_all(call->count, call->handles, call->flag, call->statuses);
    if (call->kind == MS_ANY)
        return PMPI_Request_get_status_any(call->count, call->handles, call->index, call->flag,
                                           call->statuses);
    if (call->kind == MS_SOME)
        return PMPI_Request_get_status_some(call->count, call->handles, call->outcount,
                                            call->indices, call->statuses);
#endif
    return PMPI_Request_get_status(*call->handles, call->flag, call->statuses);
}

static int forward(const struct ms_completion *call)
{
    if (call->keeps)
        return get_status(call);
    return call->waits ? wait_for(call) : test(call);
}

static bool ignores_statuses(const struct ms_completion *call)
{
    bool has_many = ms_complete_has_many_statuses(call);

    // NOLINTNEXTLINE(bugprone-branch-clone): an MPI may give the two the same value
    return call->statuses == (has_many ? MPI_STATUSES_IGNORE : MPI_STATUS_IGNORE);
}

/* How many statuses the MPI has filled. */
static int count_reported(const struct look *look)
{
    const struct ms_completion *call = look->call;

    if (call->kind == MS_SOME)
        return MS_MAX(*call->outcount, 0);
    if (call->kind == MS_ANY)
        return *call->index != MPI_UNDEFINED;
    return look->code || *call->flag ? call->count : 0;
}

/* The watched receive that one of those is about, if the MPI is through with it. */
static inline struct ms_bypass_op *reported(const struct look *look, int at)
{
    const struct ms_completion *call = look->call;
    int index = call->kind == MS_SOME ? call->indices[at] : call->index ? *call->index : at;
    struct ms_bypass_op *receive = look->watched[index];

    if (!receive || !look->code || call->kind != MS_ALL || call->handles[index] == MPI_REQUEST_NULL)
        return receive;
    return (receive->is_persistent || call->keeps) &&
                   call->statuses[at].MPI_ERROR != MPI_ERR_PENDING
               ? receive
               : NULL;
}

static int code_of(const struct look *look, int at)
{
    return look->code && ms_complete_has_many_statuses(look->call)
               ? look->call->statuses[at].MPI_ERROR
               : look->code;
}

/* With the lock. False if none of the requests is watched. */
static bool find_watched(struct look *look, bool blocks)
{
    bool has_any = false;

    for (int i = 0; i < look->call->count; i++) {
        struct ms_bypass_op *receive = ms_host_receive_find(look->call->handles[i]);
        look->watched[i] = receive && receive->is_started ? receive : NULL;
        if (look->watched[i])
            receive->is_busy = blocks;
        has_any = has_any || look->watched[i];
    }
    return has_any;
}

/* With the lock, which it keeps in the end. */
static void ask_mpi(struct look *look, bool blocks)
{
    struct ms_backoff backoff = {0};

    if (blocks) {
        ms_bypass_unlock();
        look->code = wait_for(look->call);
        ms_bypass_lock();
        for (int i = 0; i < look->call->count; i++)
            if (look->watched[i])
                look->watched[i]->is_busy = false;
        return;
    }
    while (!(look->code = (look->call->keeps ? get_status : test)(look->call)) &&
           look->call->waits &&
           !*(look->call->kind == MS_SOME ? look->call->outcount : look->call->flag)) {
        ms_bypass_unlock();
        ms_receive_progress(false);
        ms_backoff_yield(&backoff);
        ms_bypass_lock();
    }
}

static int note_failure(struct look *look, int at, int count, int err)
{
    if (!ms_complete_has_many_statuses(look->call))
        return err;
    for (int i = 0; i < count && !look->code; i++)
        look->call->statuses[i].MPI_ERROR = MPI_SUCCESS;
    look->call->statuses[at].MPI_ERROR = err;
    return MPI_ERR_IN_STATUS;
}

/* With the lock, which it drops. */
static int conclude(struct look *look)
{
    int count = count_reported(look);
    MPI_Comm reports_to = MPI_COMM_NULL;
    struct ms_bypass_op *receive;

    /* All of them first, since their requests are gone, and one launch makes their copies. */
    for (int at = 0; at < count; at++) {
        if (!(receive = reported(look, at)))
            continue;
        receive->is_busy = true;
        if (receive->state == MS_BYPASS_IN_MPI) {
            receive->status = look->call->statuses[at];
            receive->code = code_of(look, at);
            ms_receive_arrive(receive);
        }
    }
    bool has_failed = look->code;
    for (int at = 0; at < count; at++) {
        if (!(receive = reported(look, at)))
            continue;
        if (!ms_bypass_is_done(receive)) {
            ms_bypass_unlock();
            ms_bypass_wait(receive);
            ms_bypass_lock();
        }
        receive->is_busy = false;

        int err = ms_bypass_result(receive, &look->call->statuses[at]);
        if (receive->error.code) {
            look->code = note_failure(look, at, count, err);
            reports_to = ms_comm_live_handle(receive->comm);
        }
        if (!look->call->keeps)
            ms_host_receive_retire(receive);
    }
    ms_bypass_unlock();
    return look->code && !has_failed ? ms_raise(reports_to, look->code) : look->code;
}

/* With the lock, which it drops. room is for as many statuses as there are requests. */
static int complete_watched(struct look *look, bool blocks, MPI_Status *room)
{
    struct ms_completion *call = look->call;
    int flag = 1;

    if (ignores_statuses(call))
        call->statuses = room;
    if (call->waits)
        call->flag = &flag;
    if (call->kind == MS_ANY)
        *call->index = MPI_UNDEFINED;
    if (call->kind == MS_SOME)
        *call->outcount = 0;
    ask_mpi(look, blocks);

    int code = conclude(look);
    call->flag = NULL;
    return code;
}

int ms_complete_in_mpi(struct ms_completion *call)
{
    struct ms_bypass_op *watched[FEW];
    MPI_Status statuses[FEW];
    struct look look = {call, watched, MPI_SUCCESS};
    bool blocks = call->waits && !ms_devices; /* else senders may wait for us to pull */
    size_t count = (size_t)call->count;
    void *storage = NULL;
    int code;

    if (!ms_host_receive_has_requests() || call->count <= 0 || ms_complete_lacks(call))
        return forward(call);
    if (count > FEW &&
        !(look.watched = storage = ms_malloc(count * (sizeof(void *) + sizeof *statuses))))
        return ms_raise(MPI_COMM_NULL, ms_fail(MPI_ERR_NO_MEM, "no host memory for a wait"));

    ms_bypass_lock();
    if (find_watched(&look, blocks)) {
        code = complete_watched(&look, blocks, storage ? (void *)(look.watched + count) : statuses);
    } else {
        ms_bypass_unlock();
        code = forward(call);
    }
    if (storage)
        free(storage);
    return code;
}
