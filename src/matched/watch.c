/* Reads what kernels have left in the status of a request. */
#include "config.h"

#include "matched/watch.h"

#include <stdio.h>

#include "engine/engine.h"
#include "matched/proxy.h"
#include "util/log.h"
#include "util/stall.h"

/* All that a peer has written is there when it closes. But the first two times that the watchdog
 * then hears of a wait, that may be from a poll that came earlier. */
enum {
    MOST_VAIN_LOOKS = 3
};

void ms_matched_report_misuse(const struct ms_matched *matched)
{
    static const char *const causes[] = {
        [MS_STARTED_TWICE] = "MPIX_Pstart of a request that is active; call MPIX_Pwait first",
        [MS_NOT_STARTED] = "MPIX_Pready of a request that has not been started",
        [MS_NO_SUCH_PARTITION] = "a partition that the request does not have",
        [MS_READY_TWICE] = "MPIX_Pready of a partition that is ready already",
        [MS_NOT_A_PARTITIONED_SEND] = "MPIX_Pready of a request that is no partitioned send",
        [MS_NOT_A_PARTITIONED_RECEIVE] =
            "MPIX_Parrived of a request that is no partitioned receive"};
    const uint64_t misuse =
        __atomic_exchange_n(&ms_matched_status(matched)->misuse, 0, __ATOMIC_SEQ_CST);

    if (misuse)
        ms_warn("%s on communicator %s: a kernel's call was refused: %s", matched->task->name,
                matched->task->comm->name, causes[misuse]);
}

static void release(const struct ms_matched *matched, uint64_t cell)
{
    __atomic_store_n(&ms_matched_status(matched)->release, cell, __ATOMIC_SEQ_CST);
}

void ms_matched_release_waits(struct ms_matched *matched, int err, enum ms_waiter waiter)
{
    const struct ms_task *task = matched->task;
    struct ms_stream *stream = ms_comm_stream(task->comm, 0);

    snprintf(matched->cause, sizeof matched->cause, "%s", ms_error_forget());
    if (waiter == MS_BY_PROGRAM)
        ms_warn("%s on communicator %s: a kernel's wait has failed: %s", task->name,
                task->comm->name, matched->cause);
    if (waiter == MS_BY_STREAM && stream) {
        ms_error_describe("%s: %s", task->name, matched->cause);
        if (task->comm->fatal)
            ms_error_abort(err);
        ms_stream_defer(stream, err);
    }
    release(matched, (uint64_t)err);
}

void ms_matched_release_program(const struct ms_matched *matched)
{
    if (!ms_matched_release_class(matched))
        release(matched, (uint64_t)MS_BY_PROGRAM << 32 | MPI_ERR_OTHER);
}

static void describe(const struct ms_matched *matched, int source, char *text, size_t room)
{
    const int rank = matched->peers[source].rank;
    const char *likely = "likely it has not made that call, or its stream has not got there";

    if (ms_matched_proxy_describe(matched, text, room))
        return;
    if (matched->kind == MS_MATCHED_COLLECTIVE)
        snprintf(text, room, "rank %d to start this collective; %s", rank, likely);
    else if (matched->kind == MS_MATCHED_RECEIVE)
        snprintf(text, room, "rank %d to send tag %d; %s", rank, matched->tag, likely);
    else
        snprintf(text, room, "%srank %d to receive tag %d; %s",
                 matched->partitions ? "its own partitions to be ready, or for " : "", rank,
                 matched->tag, likely);
}

static void report_stall(struct ms_matched *matched, enum ms_waiter waiter, int source)
{
    static const char *const waiters[] = {[MS_BY_STREAM] = "on its stream",
                                          [MS_BY_PROGRAM] = "in a kernel",
                                          [MS_BY_LEGACY_CALL] = "on the host"};
    const struct ms_task *task = matched->task;
    char text[400];

    describe(matched, source, text, sizeof text);
    ms_warn("stall: a matched %s on communicator %s has waited %s over %zu s for %s", task->name,
            task->comm->name, waiters[waiter], ms_settings.stall.value, text);
    matched->is_stall_reported = true;
    ms_stall_conclude();
}

void ms_matched_watch(struct ms_matched *matched)
{
    const uint64_t awaited =
        __atomic_exchange_n(&ms_matched_status(matched)->awaited, 0, __ATOMIC_SEQ_CST);
    const enum ms_waiter waiter = (enum ms_waiter)((uint32_t)awaited / MS_CHANNEL_RANKS);
    const int source = (int)(awaited % MS_CHANNEL_RANKS);

    ms_matched_report_misuse(matched);
    if (!awaited || ms_matched_release_class(matched))
        return;
    if (awaited >> 32 != matched->awaited >> 32) {
        matched->awaited_since = ms_now_ns();
        matched->is_stall_reported = false;
        matched->vain_looks = 0;
    }
    matched->awaited = awaited;

    if (ms_matched_has_peer_closed(matched, source) && ++matched->vain_looks == MOST_VAIN_LOOKS)
        ms_matched_release_waits(
            matched,
            ms_fail(MPI_ERR_OTHER,
                    "rank %d has freed its side of the matched request, or has "
                    "finalized; start both sides equally often",
                    matched->peers[source].rank),
            waiter);
    else if (!matched->is_stall_reported && ms_stall_is_due(matched->awaited_since))
        report_stall(matched, waiter, source);
}
