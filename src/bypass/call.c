/* Each side of a call is either handed off, or left in the call that the MPI gets. */
#include "config.h"

#include "bypass/call.h"

#include "bypass/receipt.h"
#include "bypass/send.h"
#include "engine/engine.h"
#include "staged/legacy.h"
#include "util/memory.h"
#include "util/summary.h"

#ifdef MS_HAVE_LARGE_COUNT
#define WITH_COUNT(name, buf, count, ...) name##_c(buf, count, __VA_ARGS__)
#else
#define WITH_COUNT(name, buf, count, ...) name(buf, (int)(count), __VA_ARGS__)
#endif

static bool is_host(const struct ms_side *side)
{
    return ms_buffer_is_host(side->buf, side->type);
}

static bool sends(const struct ms_call *call)
{
    return ms_verb_has(call->verb, MS_SENDS);
}

static bool receives(const struct ms_call *call)
{
    return ms_verb_has(call->verb, MS_RECEIVES);
}

bool ms_bypass_takes(struct ms_circle *circle, const struct ms_call *call)
{
    if (call->enqueue)
        return false;
    return (receives(call) && ms_circle_may_hear(circle, call->recv.rank)) ||
           (sends(call) && ms_circle_peer(circle, call->send.rank) && !is_host(&call->send));
}

/* Opens the buffer of a send that could be handed off. ms_bypass_takes() has looked at a lone one.
 */
static int open_send(struct ms_passage *send, const struct ms_call *call)
{
    if (call->verb != MS_BSEND && call->verb != MS_REPLACE &&
        ms_circle_peer(send->circle, send->rank) && !(receives(call) && is_host(&call->send)))
        return ms_buffer_open(send->buf, send->count, send->type, NULL, &send->buffer);
    return MPI_SUCCESS;
}

static int try_to_hand_off(struct ms_passage *send, const struct ms_call *call)
{
    struct ms_copier copier = {0};

    int err = open_send(send, call);
    if (err || !send->buffer.view.device || call->timing == MS_PERSISTENT)
        return err;
    err = ms_copier_flush(&copier, ms_send_prepare(send, &copier));
    if (send->offered && err) {
        ms_handoff_release(send->offered);
    } else if (send->offered) {
        ms_bypass_lock();
        ms_send_post(send);
        ms_bypass_unlock();
    }
    return err;
}

/* Gives the call that the MPI is to get: this one, or that of the shadows. */
static int stage(struct ms_call **call, struct ms_staged **staged)
{
    if ((!sends(*call) || is_host(&(*call)->send)) && (!receives(*call) || is_host(&(*call)->recv)))
        return MPI_SUCCESS;

    int err = ms_staged_begin_message(*call, NULL, staged);
    if (err || !*staged)
        return err;
    ms_engine_look_around();
    *call = &(*staged)->call;
    return ms_staged_load(*staged);
}

static int run_in_mpi(struct ms_call *call, struct ms_passage *receive)
{
    int err = stage(&call, &receive->staged);
    if (err)
        return err;

    call->status = &receive->status;
    receive->status.MPI_SOURCE = MPI_PROC_NULL;
    receive->after = ms_receipt_order();
    receive->code = call->forward(call);
    if (!receives(call) ||
        (!receive->staged &&
         (receive->code || !ms_receipt_sender_if_empty(receive->circle, &receive->status))))
        return MPI_SUCCESS;

    ms_bypass_lock();
    ms_receipt_arrive(receive);
    ms_bypass_unlock();
    ms_passage_wait(receive);
    return MPI_SUCCESS;
}

int ms_bypass_run(struct ms_call *call, struct ms_circle *circle, struct ms_comm *comm)
{
    MPI_Status *status = call->status;
    struct ms_passage rest;
    struct ms_passage send;

    int err = comm ? ms_stream_synchronize(ms_comm_stream(comm, 0)) : MPI_SUCCESS;
    if (err)
        return err;
    ms_passage_init(&rest, circle, call, false);
    if (sends(call)) {
        ms_passage_init(&send, circle, call, true);
        err = try_to_hand_off(&send, call);
    }

    bool is_handed_off = sends(call) && !ms_passage_is_done(&send);
    if (is_handed_off)
        call->send = (struct ms_side){.type = MPI_BYTE, .rank = MPI_PROC_NULL};
    if (!err && (!is_handed_off || receives(call)))
        err = run_in_mpi(call, &rest);
    ms_summary_add(call->name, MS_CALLS, !err && (is_handed_off || rest.staged || comm));
    if (is_handed_off)
        ms_passage_wait(&send);
    if (ms_passage_orphans)
        ms_passage_serve_orphans();

    err = err ? err : ms_passage_result(&rest, receives(call) ? status : MPI_STATUS_IGNORE);
    if (sends(call))
        ms_passage_clear(&send);
    ms_passage_clear(&rest);
    return err;
}

static void note_start(struct ms_passage *passage)
{
    if (passage->sends)
        passage->state = MS_PASSAGE_IN_MPI;
    else
        ms_receipt_post(passage);
}

static int issue_in_mpi(struct ms_call *call, struct ms_passage *passage)
{
    bool persistent = call->timing == MS_PERSISTENT;

    int err = stage(&call, &passage->staged);
    if (err)
        return err;
    call->request = persistent ? &passage->persistent : &passage->inner;
    passage->after = ms_receipt_order();
    if ((err = call->forward(call)))
        return err;
    ms_bypass_lock();
    if (!passage->sends)
        ms_passage_keep_type(passage);
    if (!persistent)
        note_start(passage);
    ms_bypass_unlock();
    return MPI_SUCCESS;
}

/* Of a call with one side. */
static int issue(struct ms_call *call, struct ms_circle *circle, struct ms_passage **out)
{
    struct ms_passage *passage = *out = ms_malloc(sizeof *passage);

    if (!passage)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a message");
    ms_passage_init(passage, circle, call, sends(call));
    int err = passage->sends ? try_to_hand_off(passage, call) : MPI_SUCCESS;
    return err || !ms_passage_is_done(passage) ? err : issue_in_mpi(call, passage);
}

static int forward_isend(const struct ms_call *call)
{
    return WITH_COUNT(PMPI_Isend, call->send.buf, call->send.count, call->send.type,
                      call->send.rank, call->send.tag, call->comm, call->request);
}

static int forward_irecv(const struct ms_call *call)
{
    return WITH_COUNT(PMPI_Irecv, call->recv.buf, call->recv.count, call->recv.type,
                      call->recv.rank, call->recv.tag, call->comm, call->request);
}

/* Points a send at a host copy of its message, which the caller frees. */
static int take_snapshot(struct ms_side *side, void **snapshot)
{
    struct ms_buffer buffer;

    int err = ms_buffer_open(side->buf, side->count, side->type, NULL, &buffer);
    err = err ? err : ms_buffer_prepare(&buffer, NULL);
    if (!err && !(*snapshot = ms_malloc(buffer.bytes)))
        err = ms_fail(MPI_ERR_NO_MEM, "no host memory for a copy of %zu bytes", buffer.bytes);
    err = err ? err : ms_copy_now(ms_view_of_host(*snapshot), buffer.view, buffer.bytes);
    side->buf = *snapshot;
    side->count = (MPI_Count)buffer.bytes;
    side->type = MPI_BYTE;
    ms_buffer_close(&buffer);
    return err;
}

/* Some MPIs leave the status of MPI_Isendrecv empty, which would hide a placeholder. */
static int issue_both(const struct ms_call *call, struct ms_circle *circle,
                      struct ms_passage *passages[2])
{
    struct ms_call receive = *call;
    struct ms_call send = *call;
    void *snapshot = NULL;

    receive.verb = MS_RECV;
    receive.forward = forward_irecv;
    send.verb = MS_SEND;
    send.forward = forward_isend;
    int err = call->verb == MS_REPLACE ? take_snapshot(&send.send, &snapshot) : MPI_SUCCESS;
    err = err ? err : issue(&send, circle, &passages[1]);
    if (passages[1])
        passages[1]->snapshot = snapshot;
    else
        free(snapshot);
    return err ? err : issue(&receive, circle, &passages[0]);
}

int ms_bypass_issue(struct ms_call *call, struct ms_circle *circle, struct ms_comm *comm,
                    struct ms_passage *passages[2])
{
    int err = comm && call->timing != MS_PERSISTENT ? ms_stream_synchronize(ms_comm_stream(comm, 0))
                                                    : MPI_SUCCESS;

    if (!err)
        err = sends(call) && receives(call) ? issue_both(call, circle, passages)
                                            : issue(call, circle, passages);
    ms_summary_add(call->name, MS_CALLS,
                   !err && (passages[0]->offered || passages[0]->staged || comm));
    return err;
}

static int prepare_start(struct ms_passage *passage, struct ms_copier *copier)
{
    if (passage->sends && passage->buffer.view.device)
        ms_buffer_refresh(&passage->buffer, false);

    /* A placeholder needs the communicator, which the program may have freed. */
    int err = passage->sends && passage->circle->handle != MPI_COMM_NULL
                  ? ms_send_prepare(passage, copier)
                  : MPI_SUCCESS;

    if (passage->error.code)
        ms_error_clear(&passage->error);
    return err || passage->offered || !passage->staged ? err
                                                       : ms_staged_restart(passage->staged, copier);
}

static int start(struct ms_passage *passage)
{
    if (passage->offered) {
        ms_send_post(passage);
        return MPI_SUCCESS;
    }

    passage->after = ms_receipt_order();
    int code = PMPI_Start(&passage->persistent);
    passage->inner = passage->persistent;
    if (!code)
        note_start(passage);
    return code;
}

int ms_bypass_start(struct ms_passage *const *passages, size_t count)
{
    struct ms_copier copier = {0};
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < count && !err; i++)
        err = prepare_start(passages[i], &copier);
    err = ms_copier_flush(&copier, err);

    ms_bypass_lock();
    for (size_t i = 0; i < count; i++) {
        if (!err) {
            err = start(passages[i]);
        } else if (passages[i]->offered) {
            ms_handoff_release(passages[i]->offered);
            passages[i]->offered = NULL;
        }
    }
    ms_bypass_unlock();
    return err;
}
