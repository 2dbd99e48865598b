/* The life of an operation of the bypass. */
#include "config.h"

#include "bypass/op.h"

#include "bypass/receive.h"
#include "bypass/send.h"
#include "staged/legacy.h"
#include "util/memory.h"
#include "util/runtime.h"

void ms_bypass_init(struct ms_bypass_op *op, struct ms_comm *comm, const struct ms_call *call,
                    bool sends)
{
    const struct ms_side *side = sends ? &call->send : &call->recv;

    memset(op, 0, offsetof(struct ms_bypass_op, pull));
    op->comm = ms_comm_retain(comm);
    op->name = call->name;
    op->sends = sends;
    op->synchronous = call->verb == MS_SSEND;
    op->rank = side->rank;
    op->tag = side->tag;
    op->persistent = op->inner = MPI_REQUEST_NULL;
    op->buffer.view = (struct ms_view){0};
}

void ms_bypass_clear(struct ms_bypass_op *op)
{
    if (op->persistent != MPI_REQUEST_NULL)
        PMPI_Request_free(&op->persistent);
    if (op->exported)
        ms_export_release(op->exported);
    if (op->staged)
        ms_staged_release(op->staged);
    if (op->error.code)
        ms_error_clear(&op->error);
    if (op->buffer.view.layout)
        ms_buffer_close(&op->buffer);
    if (op->snapshot)
        free(op->snapshot);
    ms_layout_release(op->target.layout);
    ms_comm_release(op->comm);
}

int ms_bypass_create(struct ms_comm *comm, const struct ms_call *call, bool sends,
                     struct ms_bypass_op **op)
{
    if (!(*op = ms_malloc(sizeof **op)))
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a message");
    ms_bypass_init(*op, comm, call, sends);
    return MPI_SUCCESS;
}

void ms_bypass_destroy(struct ms_bypass_op *op)
{
    if (op)
        ms_bypass_clear(op);
    free(op);
}

bool ms_bypass_test(struct ms_bypass_op *op)
{
    bool is_persistent = op->inner == op->persistent;
    int done = 0;

    if (op->is_watched) {
        op->code =
            op->is_busy ? MPI_SUCCESS : PMPI_Request_get_status(op->inner, &done, &op->status);
        return done || op->code;
    }
    op->code = PMPI_Test(&op->inner, &done, &op->status);
    if (is_persistent) /* Open MPI frees one that has failed */
        op->persistent = op->inner;
    return done || op->code;
}

/* What the operations of one call still wait for. */
struct pending {
    bool message, copy, receiver;
};

static struct pending poll(struct ms_bypass_op *const *ops, size_t count)
{
    struct pending pending = {0};

    ms_bypass_lock();
    for (size_t i = 0; i < count; i++) {
        struct ms_bypass_op *op = ops[i];

        if (op->state == MS_BYPASS_IN_MPI && ms_bypass_test(op))
            (op->sends ? ms_send_deliver : ms_receive_arrive)(op);
        pending.message |= op->state == MS_BYPASS_IN_MPI;
        pending.copy |= op->state == MS_BYPASS_DUE;
        pending.receiver |= op->state == MS_BYPASS_DELIVERED || op->state == MS_BYPASS_SENDING;
    }
    ms_bypass_unlock();
    return pending;
}

static void see_through(struct ms_bypass_op *const *ops, size_t count)
{
    struct ms_backoff backoff = {0};

    ms_receive_progress(false);
    for (size_t i = 0; i < count; i++)
        while (ops[i]->state == MS_BYPASS_DUE) {
            ms_backoff_yield(&backoff);
            ms_receive_progress(false);
        }
}

void ms_bypass_progress(struct ms_bypass_op *const *ops, size_t count, enum ms_wait_mode mode)
{
    struct pending pending = poll(ops, count);

    if (mode == MS_AWAITS_NONE && pending.copy)
        see_through(ops, count);
    else if (mode != MS_AWAITS_NONE && (pending.message || pending.copy || pending.receiver))
        ms_receive_progress(mode == MS_AWAITS_ALL && pending.message);
    if (pending.receiver)
        ms_send_progress(ops, count, mode != MS_AWAITS_NONE,
                         mode == MS_AWAITS_ALL && pending.message);
    if (mode != MS_AWAITS_NONE && !pending.message && (pending.copy || pending.receiver))
        ms_runtime_poke();
}

void ms_bypass_wait(struct ms_bypass_op *op)
{
    struct ms_backoff backoff = {0};

    while (!ms_bypass_is_done(op)) {
        ms_bypass_progress(&op, 1, MS_AWAITS_ANY);
        if (!ms_bypass_is_done(op))
            ms_backoff_yield(&backoff);
    }
}

int ms_bypass_result(const struct ms_bypass_op *op, MPI_Status *status)
{
    ms_status_copy(status, &op->status);
    if (!op->error.code)
        return op->code;
    return ms_fail(op->error.code, "%s: %s", op->name,
                   op->error.text ? op->error.text : "the operation failed");
}

/* An RTS that has been published cannot be taken back, so such a send goes on. */
int ms_bypass_cancel(struct ms_bypass_op *op)
{
    ms_bypass_lock();
    int code =
        op->state == MS_BYPASS_IN_MPI && !op->rts_send ? PMPI_Cancel(&op->inner) : MPI_SUCCESS;
    ms_bypass_unlock();
    return code;
}

/* The MPI may still complete it for a rank on another node. */
void ms_bypass_abandon(struct ms_bypass_op *op)
{
    ms_bypass_lock();
    if (op->state == MS_BYPASS_IN_MPI) {
        ms_receive_unpost(op);
        if (op->staged)
            ms_staged_abandon(op->staged);
        if (op->inner != op->persistent)
            PMPI_Request_free(&op->inner);
        ms_bypass_enter(op, MS_BYPASS_DONE);
    }
    ms_bypass_unlock();
}
