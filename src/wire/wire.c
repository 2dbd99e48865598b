/* Stages device buffers around the MPI's own calls, from the calling thread. */
#include "config.h"

#include "wire/wire.h"

#include <string.h>

#include "device/nvtx.h"
#include "util/summary.h"
#include "wire/native.h"

_Atomic(struct ms_staged *) ms_wire_orphans;

static int flush(struct ms_copier *copier, int err)
{
    err = err ? err : ms_copier_run(copier, NULL);
    ms_copier_destroy(copier);
    return err;
}

int ms_wire_begin(const struct ms_call *call, struct ms_comm *comm, const struct ms_parts *parts,
                  unsigned flags, struct ms_staged **staged)
{
    bool persistent = call->timing == MS_PERSISTENT;
    /* A persistent request on a stream communicator is ours anyway: its starts synchronize. */
    bool keeps = (persistent && comm) || flags & MS_STAGE_ALWAYS;

    *staged = NULL;
    int err = persistent ? MPI_SUCCESS : ms_stream_synchronize(ms_comm_stream(comm, 0));
    if (err || (!ms_memory_has_devices() && !keeps))
        return err;
    if (ms_wire_orphans)
        ms_wire_serve_orphans();
    err = ms_staged_create(call, parts, flags, NULL, staged);
    if (err)
        return err;

    if (!keeps && (!ms_staged_has_device(*staged) || ms_native_suits(*staged))) {
        ms_staged_release(*staged);
        *staged = NULL;
    }
    return MPI_SUCCESS;
}

int ms_wire_result(const struct ms_staged *staged, MPI_Status *status)
{
    if (status && status != MPI_STATUS_IGNORE) {
        int untouched = status->MPI_ERROR;
        *status = staged->status;
        status->MPI_ERROR = untouched;
    }
    return staged->code;
}

int ms_wire_finish(struct ms_staged *staged, int code, MPI_Status *status)
{
    struct ms_copier copier = {0};

    staged->code = code;
    int err = flush(&copier, ms_staged_copy_out(staged, &copier, NULL));
    return err ? err : ms_wire_result(staged, status);
}

static int copy_in(struct ms_staged *staged, struct ms_copier *copier)
{
    staged->finished = staged->done = false;
    int err = ms_staged_prepare(staged, NULL);
    if (staged->arrived)
        memset(staged->arrived, 0, (size_t)staged->call.partitions * sizeof *staged->arrived);
    return err || staged->call.partitions ? err : ms_staged_copy_in(staged, copier, NULL);
}

int ms_wire_run(const struct ms_call *call, struct ms_comm *comm, struct ms_staged *staged)
{
    bool has_request = call->timing == MS_NONBLOCKING || call->timing == MS_PERSISTENT;
    struct ms_request *request = NULL;
    struct ms_copier copier = {0};
    uint64_t range = ms_nvtx_begin(call->name);

    staged->call.status = &staged->status;
    staged->call.request = &staged->inner;
    int err = has_request && !call->request ? ms_fail(MPI_ERR_ARG, "the request argument is NULL")
                                            : ms_staged_acquire(staged, true);
    if (!err && has_request)
        err = ms_request_create(call, comm, &request);
    if (!err && call->timing != MS_PERSISTENT)
        err = flush(&copier, copy_in(staged, &copier));
    if (!err) {
        err = call->forward(&staged->call);
        if (call->timing == MS_BLOCKING)
            err = ms_wire_finish(staged, err, call->status);
    }
    ms_nvtx_end(range);
    ms_summary_add(call->name, MS_CALLS, !err);

    if (request) {
        request->staged = staged;
        request->active = !err && !request->persistent;
        if (err)
            ms_request_destroy(request);
        else
            *call->request = request->handle;
    } else if (call->timing != MS_SPLIT) {
        ms_staged_release(staged);
    }
    return err;
}

int ms_wire_call(const struct ms_call *call, struct ms_comm *comm, const struct ms_parts *parts,
                 unsigned flags)
{
    struct ms_staged *staged;

    int err = ms_wire_begin(call, comm, parts, flags, &staged);
    /* The MPI reads the array of types until the end, and Open MPI's Fortran bindings free it. */
    if (!err && staged && call->request && call->recv.types &&
        (err = ms_staged_detach(staged, parts)))
        ms_staged_release(staged);
    if (err)
        return err;
    return staged ? ms_wire_run(call, comm, staged) : call->forward(call);
}

int ms_wire_message(struct ms_call *call, struct ms_comm *comm)
{
    struct ms_part sent = {call->send.buf, call->send.count, call->send.type, 0, 0};
    struct ms_part received = {call->recv.buf, call->recv.count, call->recv.type, 0, 0};
    /* The MPI may copy these two before it looks at the destination. */
    bool copies = call->verb == MS_BSEND || call->verb == MS_REPLACE;
    bool sends = call->verb != MS_RECV && (copies || call->send.rank != MPI_PROC_NULL);
    bool receives = call->verb >= MS_RECV && call->recv.rank != MPI_PROC_NULL;
    struct ms_parts parts = {.sends = {&sent, sends}, .receives = {&received, receives}};
    unsigned flags = MS_STAGE_MESSAGE | (call->verb == MS_REPLACE ? MS_STAGE_ONE_BUFFER : 0);

    /* Some MPIs leave the status of MPI_Isendrecv empty. */
    if (call->verb > MS_RECV && call->timing == MS_NONBLOCKING)
        flags |= MS_STAGE_BOTH_WAYS;
    return ms_wire_call(call, comm, &parts, flags);
}

int ms_wire_collective(struct ms_call *call, struct ms_comm *comm)
{
    struct ms_parts parts = {0};

    int err = ms_memory_has_devices() ? ms_parts_of_collective(call, &parts) : MPI_SUCCESS;
    if (!err)
        err = ms_wire_call(call, comm, &parts, call->verb == MS_BCAST ? MS_STAGE_ONE_BUFFER : 0);
    ms_parts_destroy(&parts);
    return err;
}

static struct ms_staged *staged_of(const struct ms_request *request)
{
    return request && !request->count ? request->staged : NULL;
}

int ms_wire_start(struct ms_request *const *requests, size_t count)
{
    struct ms_copier copier = {0};
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < count && !err; i++)
        if (staged_of(requests[i]))
            err = copy_in(requests[i]->staged, &copier);
    err = flush(&copier, err);
    for (size_t i = 0; i < count && !err; i++)
        if (staged_of(requests[i]))
            err = requests[i]->staged->call.partitions
                      ? ms_wire_start_partitions(requests[i]->staged)
                      : PMPI_Start(&requests[i]->staged->inner);
    return err;
}

static int poll_inner(struct ms_staged *staged, struct ms_copier *copier)
{
    int flag = 0;

    if (staged->finished || staged->held_back)
        return MPI_SUCCESS;
    staged->code = PMPI_Test(&staged->inner, &flag, &staged->status);
    staged->finished = flag || staged->code;
    if (!staged->finished)
        return MPI_SUCCESS;
    return staged->call.partitions ? ms_wire_copy_late_partitions(staged, copier)
                                   : ms_staged_copy_out(staged, copier, NULL);
}

int ms_wire_advance(struct ms_request *const *requests, size_t count)
{
    struct ms_copier copier = {0};
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < count && !err; i++)
        if (staged_of(requests[i]))
            err = poll_inner(requests[i]->staged, &copier);
    err = flush(&copier, err);
    for (size_t i = 0; i < count; i++)
        if (staged_of(requests[i]))
            requests[i]->staged->done = requests[i]->staged->finished;
    return err;
}

int ms_wire_cancel(struct ms_staged *staged)
{
    return staged->finished ? MPI_SUCCESS : PMPI_Cancel(&staged->inner);
}

void ms_wire_adopt(struct ms_staged *staged)
{
    staged->next_orphan = ms_wire_orphans;
    while (!atomic_compare_exchange_weak(&ms_wire_orphans, &staged->next_orphan, staged))
        ;
}

void ms_wire_serve_orphans(void)
{
    for (struct ms_staged *staged = atomic_exchange(&ms_wire_orphans, NULL), *next; staged;
         staged = next) {
        struct ms_copier copier = {0};

        next = staged->next_orphan;
        ms_engine_must(flush(&copier, poll_inner(staged, &copier)));
        if (staged->finished)
            ms_staged_release(staged);
        else
            ms_wire_adopt(staged);
    }
}

void ms_wire_close(void)
{
    struct ms_backoff backoff = {0};

    /* The MPI reads a send's shadow until the message is out. A receive may never be matched. */
    for (bool sending = true; sending; ms_backoff_yield(&backoff)) {
        ms_wire_serve_orphans();
        sending = false;
        for (const struct ms_staged *staged = ms_wire_orphans; staged; staged = staged->next_orphan)
            sending = sending || staged->send.count;
    }
    for (struct ms_staged *staged = atomic_exchange(&ms_wire_orphans, NULL), *next; staged;
         staged = next) {
        next = staged->next_orphan;
        if (staged->call.verb == MS_RECV && !staged->call.partitions &&
            !PMPI_Cancel(&staged->inner))
            PMPI_Wait(&staged->inner, MPI_STATUS_IGNORE);
        ms_staged_release(staged);
    }
}
