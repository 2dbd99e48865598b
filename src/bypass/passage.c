/* The life of a passage. */
#include "config.h"

#include "bypass/passage.h"

#include "bypass/receipt.h"
#include "bypass/send.h"
#include "util/memory.h"
#include "util/runtime.h"

enum {
    KNOWN_TYPES = 32
};

_Atomic(struct ms_passage *) ms_passage_orphans;

void ms_passage_init(struct ms_passage *passage, struct ms_circle *circle,
                     const struct ms_call *call, bool sends)
{
    const struct ms_side *side = sends ? &call->send : &call->recv;

    memset(passage, 0, offsetof(struct ms_passage, pull));
    passage->circle = ms_circle_retain(circle);
    passage->name = call->name;
    passage->sends = sends;
    passage->synchronous = call->verb == MS_SSEND;
    passage->buf = side->buf;
    passage->count = side->count;
    passage->type = side->type;
    passage->rank = side->rank;
    passage->tag = side->tag;
    passage->persistent = passage->inner = MPI_REQUEST_NULL;
    passage->is_blocking = call->timing == MS_BLOCKING;
    passage->buffer.view = (struct ms_view){0};
}

void ms_passage_keep_type(struct ms_passage *receive)
{
    static MPI_Datatype predefined[KNOWN_TYPES];
    MPI_Datatype *known = &predefined[ms_mix(0, MS_KEY(receive->type)) % KNOWN_TYPES];

    if (!receive->count || *known == receive->type)
        return;
    if (ms_type_is_predefined(receive->type))
        *known = receive->type;
    else
        ms_must(ms_holds_add(&receive->holds, MS_HOLD_TYPE, MS_KEY(receive->type)));
}

void ms_passage_clear(struct ms_passage *passage)
{
    if (passage->persistent != MPI_REQUEST_NULL)
        PMPI_Request_free(&passage->persistent);
    if (passage->staged)
        ms_staged_release(passage->staged);
    if (passage->holds.count)
        ms_holds_release(&passage->holds);
    if (passage->error.code)
        ms_error_clear(&passage->error);
    if (passage->buffer.view.layout)
        ms_buffer_close(&passage->buffer);
    if (passage->snapshot)
        free(passage->snapshot);
    ms_circle_release(passage->circle);
}

bool ms_passage_test(struct ms_passage *passage)
{
    bool is_persistent = passage->inner == passage->persistent;
    int done = 0;

    if (passage->is_watched) {
        passage->code = passage->is_busy
                            ? MPI_SUCCESS
                            : PMPI_Request_get_status(passage->inner, &done, &passage->status);
        return done || passage->code;
    }
    passage->code = PMPI_Test(&passage->inner, &done, &passage->status);
    if (is_persistent) /* Open MPI frees one that has failed */
        passage->persistent = passage->inner;
    return done || passage->code;
}

void ms_passage_advance(struct ms_passage *const *passages, size_t count, bool may_wait)
{
    bool awaits_message = false;
    bool awaits_copy = false;
    bool has_sends = false;

    ms_bypass_lock();
    for (size_t i = 0; i < count; i++) {
        struct ms_passage *passage = passages[i];
        (passage->sends ? ms_send_poll : ms_receipt_poll)(passage);
        awaits_message = awaits_message || passage->state == MS_PASSAGE_IN_MPI;
        awaits_copy = awaits_copy ||
                      (passage->state != MS_PASSAGE_IN_MPI && passage->state != MS_PASSAGE_DONE);
        has_sends = has_sends || passage->state == MS_PASSAGE_OFFERING;
    }
    if (awaits_message || awaits_copy)
        ms_receipt_serve_all(may_wait && awaits_message);
    if (has_sends)
        ms_send_spill_overdue(passages, count);
    ms_bypass_unlock();
    if (awaits_copy && !awaits_message)
        ms_runtime_poke();
}

void ms_passage_wait(struct ms_passage *passage)
{
    for (struct ms_backoff backoff = {0};; ms_backoff_yield(&backoff)) {
        ms_passage_advance(&passage, 1, false);
        if (ms_passage_is_done(passage))
            return;
    }
}

int ms_passage_result(const struct ms_passage *passage, MPI_Status *status)
{
    if (status && status != MPI_STATUS_IGNORE) {
        int untouched = status->MPI_ERROR;
        *status = passage->status;
        status->MPI_ERROR = untouched;
    }
    if (!passage->error.code)
        return passage->code;
    return ms_fail(passage->error.code, "%s: %s", passage->name,
                   passage->error.text ? passage->error.text : "the operation failed");
}

/* A handoff that has been published cannot be taken back, so such a send goes on. */
int ms_passage_cancel(struct ms_passage *passage)
{
    ms_bypass_lock();
    int code = passage->state == MS_PASSAGE_IN_MPI && !passage->offered
                   ? PMPI_Cancel(&passage->inner)
                   : MPI_SUCCESS;
    ms_bypass_unlock();
    return code;
}

void ms_passage_free(struct ms_passage *passage)
{
    if (passage && ms_passage_is_done(passage)) {
        ms_passage_clear(passage);
        free(passage);
    } else if (passage) {
        passage->next = ms_passage_orphans;
        while (!atomic_compare_exchange_weak(&ms_passage_orphans, &passage->next, passage))
            ;
    }
}

void ms_passage_serve_orphans(void)
{
    for (struct ms_passage *passage = atomic_exchange(&ms_passage_orphans, NULL), *next; passage;
         passage = next) {
        next = passage->next;
        ms_passage_advance(&passage, 1, false);
        ms_passage_free(passage);
    }
}

/* A receive may never be matched, and then the MPI is left to end it. */
static bool is_awaited_at_end(const struct ms_passage *passage)
{
    return passage->sends || passage->state != MS_PASSAGE_IN_MPI;
}

void ms_passage_close(void)
{
    struct ms_backoff backoff = {0};

    for (bool waits = true; waits; ms_backoff_yield(&backoff)) {
        ms_passage_serve_orphans();
        waits = false;
        for (const struct ms_passage *at = ms_passage_orphans; at; at = at->next)
            waits = waits || is_awaited_at_end(at);
    }
    for (struct ms_passage *at = ms_passage_orphans; at; at = at->next)
        ms_passage_cancel(at);
    for (; ms_passage_orphans; ms_backoff_yield(&backoff))
        ms_passage_serve_orphans();
    ms_own_desk()->has_left = true;
    ms_handoff_drain();
}
