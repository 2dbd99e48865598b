/* Stages device buffers around the MPI's own calls, from the calling thread. */
#include "config.h"

#include "staged/legacy.h"

#include <string.h>

#include "engine/engine.h"
#include "engine/progress.h"
#include "staged/aware.h"
#include "staged/partitioned.h"
#include "util/runtime.h"

void ms_staged_catch_up(const struct ms_comm *comm)
{
    if (!comm || !comm->proxies)
        return;
    ms_lock(&ms_mpi_lock);
    ms_engine_catch_up();
    ms_unlock(&ms_mpi_lock);
}

int ms_staged_begin(const struct ms_call *call, struct ms_comm *comm, const struct ms_parts *parts,
                    unsigned flags, struct ms_staged **staged)
{
    bool persistent = call->timing == MS_PERSISTENT;
    /* A persistent request on a stream communicator is ours anyway: its starts synchronize. */
    bool keeps = (persistent && ms_comm_has_streams(comm)) || flags & MS_STAGE_ALWAYS;
    bool is_for_streams = flags & MS_STAGE_ALWAYS || (keeps && comm->may_enqueue);

    *staged = NULL;
    int err = persistent || call->has_synchronized ? MPI_SUCCESS
                                                   : ms_stream_synchronize(ms_comm_stream(comm, 0));
    ms_staged_catch_up(comm);
    if (err || (!ms_memory_has_devices() && !keeps))
        return err;
    err = ms_staged_create(call, parts, flags, NULL, staged);
    if (err || is_for_streams)
        return err;
    if ((*staged)->count ? ms_aware_takes(*staged, call, parts, keeps) : !keeps) {
        ms_staged_release(*staged);
        *staged = NULL;
    }
    return MPI_SUCCESS;
}

int ms_staged_begin_message(const struct ms_call *call, struct ms_comm *comm, unsigned flags,
                            struct ms_staged **staged)
{
    struct ms_part sent = {call->send.buf, call->send.count, call->send.type, .peer = 0};
    struct ms_part received = {call->recv.buf, call->recv.count, call->recv.type, .peer = 0};
    /* The MPI may copy these two before it looks at the destination. */
    bool copies = call->verb == MS_BSEND || call->verb == MS_REPLACE;
    bool sends = call->verb != MS_RECV && (copies || call->send.rank != MPI_PROC_NULL);
    bool receives = ms_verb_has(call->verb, MS_RECEIVES) && call->recv.rank != MPI_PROC_NULL;
    struct ms_parts parts = {.sends = {&sent, sends}, .receives = {&received, receives}};

    flags |= MS_STAGE_MESSAGE | (call->verb == MS_REPLACE ? MS_STAGE_ONE_BUFFER : 0);
    /* Some MPIs leave the status of MPI_Isendrecv empty. */
    if (ms_verb_has(call->verb, MS_SENDS | MS_RECEIVES) && call->timing == MS_NONBLOCKING)
        flags |= MS_STAGE_BOTH_WAYS;
    return ms_staged_begin(call, comm, &parts, flags, staged);
}

int ms_staged_load(struct ms_staged *staged)
{
    struct ms_copier copier = {0};

    int err = ms_progress_start(); /* for the watchdog */
    err = err ? err : ms_staged_acquire(staged, true);
    if (err || staged->call.timing == MS_PERSISTENT)
        return err;
    return ms_copier_flush(&copier, ms_staged_restart(staged, &copier));
}

int ms_staged_result(const struct ms_staged *staged, MPI_Status *status)
{
    ms_status_copy(status, &staged->status);
    return staged->code;
}

int ms_staged_finish(struct ms_staged *staged, int code, MPI_Status *status)
{
    struct ms_copier copier = {0};

    staged->code = code;
    int err = ms_copier_flush(&copier, ms_staged_copy_out(staged, &copier, NULL));
    return err ? ms_must_have_memory(err) : ms_staged_result(staged, status);
}

int ms_staged_restart(struct ms_staged *staged, struct ms_copier *copier)
{
    staged->finished = staged->done = false;
    if (staged->is_native)
        return MPI_SUCCESS;

    int err = ms_staged_prepare(staged, NULL);
    if (staged->arrived)
        memset(staged->arrived, 0, (size_t)staged->call.partitions * sizeof *staged->arrived);
    return err || staged->call.partitions ? err : ms_staged_copy_in(staged, copier, NULL);
}

static void poll_native(struct ms_staged *staged)
{
    if (!(staged->finished = ms_native_request_test(&staged->native)))
        return;
    staged->status = staged->native.status;
    staged->code = staged->native.code;
}

int ms_staged_poll(struct ms_staged *staged, struct ms_copier *copier)
{
    int flag = 0;

    if (staged->finished || staged->held_back)
        return MPI_SUCCESS;
    if (staged->is_native) {
        poll_native(staged);
        return MPI_SUCCESS;
    }
    staged->code = PMPI_Test(&staged->inner, &flag, &staged->status);
    staged->finished = flag || staged->code;
    if (!staged->finished)
        return MPI_SUCCESS;
    return staged->call.partitions ? ms_staged_copy_late_partitions(staged, copier)
                                   : ms_staged_copy_out(staged, copier, NULL);
}

int ms_staged_cancel(struct ms_staged *staged)
{
    if (staged->is_native)
        return ms_native_request_cancel(&staged->native);
    return staged->finished ? MPI_SUCCESS : PMPI_Cancel(&staged->inner);
}

void ms_staged_abandon(struct ms_staged *staged)
{
    ms_block_abandon(staged->recv.block);
    staged->recv.block = NULL;
    staged->finished = true;
}
