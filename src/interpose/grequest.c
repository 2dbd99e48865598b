/* Relays the callbacks of a generalized request. */
#include "config.h"

#include "interpose/grequest.h"

#include "interpose/callback.h"
#include "util/memory.h"

/* In MPICH, Fortran's integers and statuses are those of C. */
typedef void fortran_query(void *state, MPI_Status *status, int *code);
typedef void fortran_free(void *state, int *code);
typedef void fortran_cancel(void *state, int *complete, int *code);

#define AS(type, function) ((type *)(void (*)(void))(function))

struct grequest {
    struct ms_callback freeing, cancelling;
    MPI_Grequest_query_function *query;
    MPI_Grequest_free_function *free;
    MPI_Grequest_cancel_function *cancel;
    void *state;
    bool is_fortran;
    int complete; /* for the cancel callback */
    /* One for the MPI, and one while a cancel is deferred: another thread may free the request. */
    atomic_int refs;
};

static _Thread_local struct grequest *latest;

static int call_query(void *arg, MPI_Status *status)
{
    const struct grequest *grequest = arg;
    int code = MPI_SUCCESS;

    if (!grequest->is_fortran)
        return grequest->query(grequest->state, status);
    AS(fortran_query, grequest->query)(grequest->state, status, &code);
    return code;
}

/* The last one calls the free callback. */
static int release(struct grequest *grequest)
{
    int code = MPI_SUCCESS;

    if (--grequest->refs)
        return code;
    if (grequest->is_fortran)
        AS(fortran_free, grequest->free)(grequest->state, &code);
    else
        code = grequest->free(grequest->state);
    free(grequest);
    return code;
}

static int cancel_and_release(struct grequest *grequest)
{
    int code = MPI_SUCCESS;

    if (grequest->is_fortran)
        AS(fortran_cancel, grequest->cancel)(grequest->state, &grequest->complete, &code);
    else
        code = grequest->cancel(grequest->state, grequest->complete);

    int freed = release(grequest);
    return code ? code : freed;
}

/* By now the MPI has decided what its call returns. */
static void report(int code)
{
    if (code)
        ms_raise(MPI_COMM_WORLD, ms_fail(code, "a callback of a generalized request has failed"));
}

static void run_freeing(struct ms_callback *deferred)
{
    report(release(MS_CONTAINER(deferred, struct grequest, freeing)));
}

static void run_cancelling(struct ms_callback *deferred)
{
    report(cancel_and_release(MS_CONTAINER(deferred, struct grequest, cancelling)));
}

static int on_free(void *arg)
{
    struct grequest *grequest = arg;

    if (!ms_callback_is_locked())
        return release(grequest);
    ms_callback_defer(&grequest->freeing);
    return MPI_SUCCESS;
}

static int on_cancel(void *arg, int complete)
{
    struct grequest *grequest = arg;

    grequest->complete = complete;
    grequest->refs++;
    if (!ms_callback_is_locked())
        return cancel_and_release(grequest);
    ms_callback_defer(&grequest->cancelling);
    return MPI_SUCCESS;
}

int ms_grequest_start(MPI_Grequest_query_function *query_fn, MPI_Grequest_free_function *free_fn,
                      MPI_Grequest_cancel_function *cancel_fn, void *extra_state,
                      MPI_Request *request)
{
    latest = NULL;
    if (!query_fn || !free_fn || !cancel_fn || !ms_callback_prepare())
        return PMPI_Grequest_start(query_fn, free_fn, cancel_fn, extra_state, request);

    struct grequest *grequest = ms_malloc(sizeof *grequest);
    if (!grequest)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a generalized request");
    *grequest = (struct grequest){.freeing.run = run_freeing,
                                  .cancelling.run = run_cancelling,
                                  .query = query_fn,
                                  .free = free_fn,
                                  .cancel = cancel_fn,
                                  .state = extra_state,
                                  .refs = 1};

    int code = PMPI_Grequest_start(call_query, on_free, on_cancel, grequest, request);
    if (code)
        free(grequest);
    else
        latest = grequest;
    return code;
}

bool ms_grequest_note_fortran(void)
{
    if (latest)
        latest->is_fortran = true;
    return latest;
}
