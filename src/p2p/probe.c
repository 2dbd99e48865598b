/* Probes. Each skips the messages that a receive which is still enqueued could match. */
#include "config.h"

#include "p2p/probe.h"

#include "engine/deferred.h"
#include "engine/legacy.h"
#include "kernel_route/p2p/fifo.h"
#include "p2p/call.h"
#include "p2p/expected.h"
#include "util/memory.h"
#include "util/runtime.h"

enum {
    FIRST_HANDLE = 0x01000000
};

struct ms_map ms_messages;

/* A handle that no other message has. Where handles are integers, it is one that MPICH never uses.
 * Where they are pointers, the MPI may follow them, so it is that of an empty message to ourselves.
 */
static int make_handle(MPI_Message *handle)
{
    static atomic_uint made;
    MPI_Request request;
    MPI_Comm self;

    if (sizeof(MPI_Message) == sizeof(int)) {
        do
            *handle = (MPI_Message)(uintptr_t)(FIRST_HANDLE + ++made % FIRST_HANDLE);
        while (ms_message_find(handle));
        return MPI_SUCCESS;
    }

    int err = ms_runtime_self(&self);
    if (err)
        return err;
    int code = PMPI_Isend(NULL, 0, MPI_BYTE, 0, 0, self, &request);
    code = code ? code : PMPI_Request_free(&request);
    code = code ? code : PMPI_Mprobe(0, 0, self, handle, MPI_STATUS_IGNORE);
    return ms_error_from_mpi(code, "making a message handle");
}

static void free_handle(MPI_Message *handle)
{
    if (sizeof(MPI_Message) != sizeof(int))
        PMPI_Mrecv(NULL, 0, MPI_BYTE, handle, MPI_STATUS_IGNORE);
    *handle = MPI_MESSAGE_NULL;
}

int ms_message_remember(struct ms_comm *comm, MPI_Message handle)
{
    struct ms_message *message = ms_malloc(sizeof *message);
    int err = message ? ms_map_put(&ms_messages, MS_KEY(handle), message)
                      : ms_fail(MPI_ERR_NO_MEM, "no host memory for a message handle");

    if (err)
        free(message);
    else
        *message = (struct ms_message){.comm = ms_comm_retain(comm)};
    return err;
}

int ms_message_create(struct ms_comm *comm, MPI_Message *handle)
{
    int err = make_handle(handle);

    if (!err && (err = ms_message_remember(comm, *handle)))
        free_handle(handle);
    return err;
}

void ms_message_free(MPI_Message *handle)
{
    ms_message_destroy(ms_map_remove(&ms_messages, MS_KEY(*handle)));
    free_handle(handle);
}

/* A skipped message that may be left over must not be overtaken, so it hides its sender's later
 * ones until the stream gets there. Senders that share a bit only wait for each other. */
static struct ms_arrival *first_visible(const struct ms_comm *comm,
                                        const struct ms_pattern *pattern)
{
    struct ms_arrival *arrival = ms_match_find(pattern, NULL);
    struct ms_expected expected;
    uint64_t hidden = 0;

    if (!arrival)
        return NULL;
    if (ms_expected_gather(comm, &expected))
        arrival = NULL;
    for (; arrival; arrival = ms_match_find(pattern, arrival)) {
        const struct ms_envelope *envelope = &arrival->envelope;
        uint64_t sender = UINT64_C(1) << (unsigned)envelope->source % 64;
        if (hidden & sender)
            continue;
        if (!ms_expected_could_match(&expected, envelope->source, envelope->tag))
            break;
        if (pattern->tag == MPI_ANY_TAG &&
            !ms_expected_take(&expected, envelope->source, envelope->tag))
            hidden |= sender;
    }
    ms_expected_destroy(&expected);
    if (expected.err) /* a later look may have the memory */
        ms_error_forget();
    return arrival;
}

/* With the engine's lock. Takes the message if taken is given. */
static bool look_at_ours(struct ms_comm *comm, int source, int tag, struct ms_arrival **taken,
                         MPI_Status *status)
{
    struct ms_pattern pattern = {comm->context, source, tag, MPIX_ANY_INDEX};

    if (ms_deferred_start_count) /* another thread's receive may be among them */
        return false;
    ms_fifo_drain(comm, &pattern);
    struct ms_arrival *arrival = first_visible(comm, &pattern);
    if (arrival)
        ms_status_set(status, arrival->envelope.source, arrival->envelope.tag,
                      arrival->envelope.bytes, false);
    if (arrival && taken)
        ms_fifo_remove(*taken = arrival);
    return arrival;
}

/* No enqueued receive gets into the MPI between the look and the taking. */
static int look_at_mpi(struct ms_comm *comm, int source, int tag, int *found, MPI_Message *handle,
                       MPI_Status *status)
{
    MPI_Status seen;

    ms_lock(&ms_mpi_lock);
    ms_engine_catch_up();
    int code = PMPI_Iprobe(source, tag, comm->handle, found, &seen);
    if (!code && *found) {
        struct ms_expected expected;
        ms_engine_lock();
        code = ms_expected_gather(comm, &expected);
        *found = !code && !ms_expected_could_match(&expected, seen.MPI_SOURCE, seen.MPI_TAG);
        ms_engine_unlock();
        ms_expected_destroy(&expected);
    }
    if (!code && *found)
        code = handle ? PMPI_Improbe(seen.MPI_SOURCE, seen.MPI_TAG, comm->handle, found, handle,
                                     status)
                      : PMPI_Iprobe(source, tag, comm->handle, found, status);
    ms_unlock(&ms_mpi_lock);
    return code;
}

static int probe_in_engine(struct ms_comm *comm, int source, int tag, int *flag,
                           MPI_Message *handle, MPI_Status *status)
{
    struct ms_backoff backoff = {0};
    MPI_Message ours = MPI_MESSAGE_NULL;
    struct ms_message *message = NULL;
    int err = MPI_SUCCESS;
    int found = 0;

    while (!err) {
        ms_deferred_starts_flush(false);
        ms_engine_lock();
        ms_engine.calls++;
        enum ms_activity activity = ms_engine_pass();
        if (comm->group)
            found = look_at_ours(comm, source, tag, message ? &message->arrival : NULL, status);
        ms_engine_unlock();

        if (!comm->group) {
            err = look_at_mpi(comm, source, tag, &found, handle, status);
        } else if (found && handle && !message) {
            /* The handle comes first, so that no failure can lose a message that has been taken. */
            err = ms_message_create(comm, &ours);
            message = ms_message_find(&ours);
            continue;
        }
        if (found || flag)
            break;
        ms_engine_pause(activity, &backoff);
    }

    if (message && found)
        *handle = ours;
    else if (message)
        ms_message_free(&ours);
    if (flag && !(*flag = found && !err))
        ms_legacy_give_way();
    return err;
}

int ms_probe_in_mpi(MPI_Comm comm, int source, int tag, int *flag, MPI_Message *handle,
                    MPI_Status *status)
{
    if (handle)
        return flag ? PMPI_Improbe(source, tag, comm, flag, handle, status)
                    : PMPI_Mprobe(source, tag, comm, handle, status);
    return flag ? PMPI_Iprobe(source, tag, comm, flag, status)
                : PMPI_Probe(source, tag, comm, status);
}

int ms_probe(struct ms_comm *comm, int source, int tag, int *flag, MPI_Message *handle,
             MPI_Status *status)
{
    int err = ms_p2p_check_address(comm, source, tag, false);
    if (err)
        return err;

    if (source == MPI_PROC_NULL || (!comm->group && !comm->proxies))
        err = ms_probe_in_mpi(comm->handle, source, tag, flag, handle, status);
    else
        err = probe_in_engine(comm, source, tag, flag, handle, status);
    if (err || comm->group || !handle || (flag && !*flag) || source == MPI_PROC_NULL)
        return err;
    return ms_message_remember(comm, *handle);
}

int ms_message_receive(struct ms_call *call, struct ms_message *message, struct ms_task **task)
{
    call->recv.rank = message->arrival->envelope.source;
    call->recv.tag = message->arrival->envelope.tag;
    int err = ms_p2p_make(call, message->comm, NULL, false, task);
    if (err)
        return err;

    ms_transfer_of(*task)->message = message->arrival;
    message->arrival = NULL;
    ms_map_remove(&ms_messages, MS_KEY(*call->message));
    free_handle(call->message);
    return MPI_SUCCESS;
}

void ms_message_destroy(void *arg)
{
    struct ms_message *message = arg;

    ms_comm_release(message->comm);
    free(message->arrival);
    free(message->unexpected);
    free(message);
}

void ms_probe_close(void)
{
    ms_map_clear(&ms_messages, ms_message_destroy);
}
