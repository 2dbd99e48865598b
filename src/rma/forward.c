/* Stages device buffers around the MPI's own one-sided calls. */
#include "config.h"

#include "rma/forward.h"

#include "device/nvtx.h"
#include "rma/mirror.h"
#include "rma/verbs.h"
#include "util/memory.h"
#include "util/runtime.h"
#include "util/summary.h"

enum {
    ALIGNMENT = 16 /* a shadow keeps this much of its buffer's */
};

struct ms_loan {
    struct ms_link link;
    uint64_t number;
    int target;
    char *memory[MS_RMA_BUFFERS];
    struct ms_view shadows[MS_RMA_BUFFERS];
    struct ms_buffer result;
};

static struct ms_side *side_of(struct ms_call *call, int index)
{
    struct ms_side *sides[] = {&call->send, &call->compare, &call->recv};

    return sides[index];
}

int ms_forward_open(const struct ms_call *call, const struct ms_place *place,
                    struct ms_forward *forward)
{
    bool used[] = {ms_rma_writes(call), call->verb == MS_COMPARE_AND_SWAP, ms_rma_reads(call)};

    *forward = (struct ms_forward){.call = *call};
    if (ms_verb_has(call->verb, MS_SYNCS_WINDOW) || call->target.rank == MPI_PROC_NULL)
        return MPI_SUCCESS;
    for (int i = 0; i < MS_RMA_BUFFERS; i++) {
        const struct ms_side *side = side_of(&forward->call, i);
        struct ms_buffer *buffer = &forward->buffers[i];
        int err = used[i] ? ms_buffer_open(side->buf, side->count, side->type, place, buffer)
                          : MPI_SUCCESS;
        if (err && (place || buffer->memory.device || ms_memory_is_device(side->buf)))
            return err;
        if (err)
            ms_error_forget(); /* host buffers are the MPI's to judge */
        else if (buffer->view.device)
            forward->device = buffer->view.device;
    }
    return MPI_SUCCESS;
}

static void free_loan(struct ms_loan *loan)
{
    if (!loan)
        return;
    for (int i = 0; i < MS_RMA_BUFFERS; i++)
        free(loan->memory[i]);
    ms_buffer_close(&loan->result);
    free(loan);
}

void ms_loans_release(struct ms_list *loans)
{
    MS_EACH(link, loans)
        free_loan(MS_CONTAINER(link, struct ms_loan, link));
    *loans = (struct ms_list){0};
}

void ms_forward_close(struct ms_forward *forward)
{
    for (int i = 0; i < MS_RMA_BUFFERS; i++)
        ms_buffer_close(&forward->buffers[i]);
    free_loan(forward->loan);
    ms_loans_release(&forward->due);
}

int ms_forward_prepare(struct ms_forward *forward, const struct ms_place *place)
{
    int err = MPI_SUCCESS;

    for (int i = 0; i < MS_RMA_BUFFERS && !err; i++)
        err = ms_buffer_prepare(&forward->buffers[i], place);
    return err;
}

/* A shadow has the layout of its buffer, so the call keeps every argument but the address. */
static int cast_shadow(const struct ms_buffer *buffer, struct ms_loan *loan, int index)
{
    char *memory = loan->memory[index] = ms_malloc(buffer->span + ALIGNMENT);

    if (!memory)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory to stage %zu bytes", buffer->span);
    memory += (uintptr_t)buffer->low % ALIGNMENT;
    loan->shadows[index] = (struct ms_view){.at = memory + (buffer->view.at - buffer->low),
                                            .layout = buffer->view.layout};
    return MPI_SUCCESS;
}

int ms_forward_copy_in(struct ms_forward *forward, struct ms_copier *copier, unsigned *pending)
{
    int err = MPI_SUCCESS;

    if (!forward->device)
        return MPI_SUCCESS;
    struct ms_loan *loan = forward->loan = ms_calloc(1, sizeof *loan);
    if (!loan)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a one-sided operation");
    loan->target = forward->call.target.rank;

    for (int i = 0; i < MS_RMA_BUFFERS && !err; i++) {
        const struct ms_buffer *buffer = &forward->buffers[i];
        if (!buffer->view.device || (err = cast_shadow(buffer, loan, i)))
            continue;
        ms_buffer_prepared(buffer);
        ms_summary_add(forward->call.name, MS_BYTES_STAGED, buffer->bytes);
        if (i != MS_RESULT)
            err = ms_copier_add(copier, &(struct ms_copy){.to = loan->shadows[i],
                                                          .from = buffer->view,
                                                          .bytes = buffer->bytes,
                                                          .pending = pending});
    }
    if (!err && loan->memory[MS_RESULT]) {
        const struct ms_side *target = &forward->call.target;
        MPI_Count size = 0;
        loan->result = forward->buffers[MS_RESULT];
        ms_layout_retain(loan->result.view.layout);
        /* The result buffer may have room for more than comes. */
        if (target->count > 0 && target->type != MPI_DATATYPE_NULL)
            PMPI_Type_size_x(target->type, &size);
        loan->result.bytes = MS_MIN(loan->result.bytes, (size_t)(size * target->count));
    }
    return err;
}

/* The request that the program gets is complete already: no later call would copy the result. */
static int finish_request(struct ms_forward *forward, struct ms_loan *loan)
{
    MPI_Comm self;

    int err = ms_runtime_wait(forward->call.request, MPI_STATUS_IGNORE);
    if (err) {
        free_loan(loan);
        return err;
    }
    ms_list_append(&forward->due, &loan->link);
    err = ms_runtime_self(&self);
    return err ? err : PMPI_Irecv(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, self, forward->call.request);
}

int ms_forward_call(struct ms_forward *forward, struct ms_win *win)
{
    struct ms_call call = forward->call;
    struct ms_loan *loan = forward->loan;

    forward->loan = NULL;
    forward->loans_before = win->loans_made;
    for (int i = 0; loan && i < MS_RMA_BUFFERS; i++) {
        struct ms_side *side = side_of(&call, i);
        if (loan->memory[i])
            side->buf = (void *)((uintptr_t)side->buf + (uintptr_t)loan->shadows[i].at -
                                 (uintptr_t)forward->buffers[i].view.at);
    }

    int code = call.forward(&call);
    if (code || !loan) {
        free_loan(loan);
        return code;
    }
    if (call.request && loan->memory[MS_RESULT])
        return finish_request(forward, loan);
    pthread_mutex_lock(&win->lock);
    loan->number = win->loans_made++;
    ms_list_append(&win->loans, &loan->link);
    pthread_mutex_unlock(&win->lock);
    return MPI_SUCCESS;
}

static bool completes_operations(const struct ms_call *call)
{
    return call->verb == MS_FENCE || call->verb == MS_COMPLETE || call->verb >= MS_UNLOCK;
}

void ms_forward_collect(struct ms_forward *forward, struct ms_win *win)
{
    const struct ms_call *call = &forward->call;

    if (!completes_operations(call))
        return;
    MS_EACH(link, &win->loans) {
        const struct ms_loan *loan = MS_CONTAINER(link, struct ms_loan, link);
        if (loan->number < forward->loans_before &&
            (!ms_verb_has(call->verb, MS_NAMES_RANK) || loan->target == call->target.rank)) {
            ms_list_remove(&win->loans, link);
            ms_list_append(&forward->due, link);
        }
    }
}

int ms_forward_copy_out(struct ms_forward *forward, struct ms_copier *copier, unsigned *pending)
{
    MS_EACH(link, &forward->due) {
        const struct ms_loan *loan = MS_CONTAINER(link, struct ms_loan, link);
        const struct ms_buffer *result = &loan->result;
        int err = ms_copier_add(copier, &(struct ms_copy){.to = result->view,
                                                          .from = loan->shadows[MS_RESULT],
                                                          .bytes = result->bytes,
                                                          .pending = pending});
        if (err)
            return err;
    }
    return MPI_SUCCESS;
}

/* The calls at which, by the separate memory model, the private copy's updates become public... */
static bool publishes(const struct ms_call *call)
{
    return call->verb == MS_FENCE || call->verb == MS_POST || call->verb == MS_UNLOCK ||
           call->verb == MS_UNLOCK_ALL || call->verb == MS_WIN_SYNC;
}

/* ...and those at which the public copy's become private. */
static bool pulls(const struct ms_call *call)
{
    if (call->verb == MS_WIN_TEST)
        return ms_ints_get(call->flag, 0);
    return (publishes(call) && call->verb != MS_POST) || call->verb == MS_WIN_WAIT ||
           call->verb == MS_LOCK || call->verb == MS_LOCK_ALL;
}

static int run(struct ms_forward *forward, struct ms_win *win, struct ms_copier *copier)
{
    int err = ms_forward_prepare(forward, NULL);

    err = err ? err : ms_forward_copy_in(forward, copier, NULL);
    err = err ? err : ms_copier_run(copier, NULL);
    if (!err && win->mirror && publishes(&forward->call)) {
        pthread_mutex_lock(&win->lock);
        err = ms_mirror_reconcile(win->mirror);
        pthread_mutex_unlock(&win->lock);
    }
    err = err ? err : ms_forward_call(forward, win);
    if (err)
        return err;

    /* The lock keeps another thread's flush from returning while we copy its results. */
    pthread_mutex_lock(&win->lock);
    ms_forward_collect(forward, win);
    err = ms_forward_copy_out(forward, copier, NULL);
    err = err ? err : ms_copier_run(copier, NULL);
    if (!err && win->mirror && pulls(&forward->call))
        err = ms_mirror_pull(win->mirror);
    pthread_mutex_unlock(&win->lock);
    return err;
}

int ms_forward_run(const struct ms_call *call, struct ms_win *win)
{
    struct ms_copier copier = {0};
    struct ms_forward forward;

    if (ms_verb_has(call->verb, MS_SYNCS_WINDOW) ? !win->mirror && !win->loans_made
                                                 : !ms_memory_has_devices())
        return call->forward(call);

    int err = ms_forward_open(call, NULL, &forward);
    if (!err && !ms_verb_has(call->verb, MS_SYNCS_WINDOW) &&
        (!forward.device || call->win == MPI_WIN_NULL)) {
        err = call->forward(call);
    } else if (!err && (win || !(err = ms_win_find_or_add(call->win, &win)))) {
        if (forward.buffers[MS_RESULT].view.device)
            win->device = forward.buffers[MS_RESULT].view.device;
        uint64_t range = ms_nvtx_begin(call->name);
        err = run(&forward, win, &copier);
        ms_nvtx_end(range);
        ms_summary_add(call->name, MS_CALLS, !err);
    }
    ms_forward_close(&forward);
    ms_copier_destroy(&copier);
    return err;
}
