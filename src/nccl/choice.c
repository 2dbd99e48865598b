/* Has the ranks agree on NCCL, by the setting and the info key. */
#include "config.h"

#include "nccl/choice.h"

#include "device/cpu.h"
#include "device/cuda.h"
#include "nccl/connection.h"
#include "nccl/library.h"
#include "util/hint.h"
#include "util/log.h"
#include "util/runtime.h"
#include "util/settings.h"

static const char key[] = "mpistream_nccl";

/* Of handles that have been given the key, for the stream communicators that are made from them. */
static struct ms_map wishes;
static bool answers[] = {false, true};

/* Bits that say what is so on any rank. */
enum finding {
    WANTED = 1,
    UNWANTED = 2,
    CPU_STREAM = 4,
    NO_DEVICE = 8,
    THREADS = 16
};

static int find_out(const struct ms_comm *comm, bool is_wanted, bool has_device, int *report)
{
    const struct ms_stream *stream = ms_comm_stream(comm, 0);
    MPI_Request request;

    has_device = has_device && stream && (stream->device || stream->kind == MS_STREAM_DEFAULT);
    *report = (is_wanted ? WANTED : UNWANTED) | (has_device ? 0 : NO_DEVICE) |
              (ms_runtime_is_concurrent ? THREADS : 0);
    if (stream && stream->device && stream->device->ops == &ms_backend_cpu)
        *report |= CPU_STREAM;

    int err = PMPI_Iallreduce(MPI_IN_PLACE, report, 1, MPI_INT, MPI_BOR, comm->handle, &request);
    err = err ? err : ms_runtime_wait(&request, MPI_STATUS_IGNORE);
    if (!err && *report & WANTED && *report & UNWANTED)
        err = ms_fail(MPI_ERR_NOT_SAME,
                      "only some ranks ask for NCCL; give all the same MPISTREAM_NCCL and %s", key);
    return err || *report & UNWANTED ? err : ms_runtime_agree(comm->handle, ms_nccl_load());
}

/* Leaves the communicator as it is, or on a failure perhaps without a connection. */
static int agree(struct ms_comm *comm, bool is_wanted, bool has_device, int failure)
{
    int report;

    int err = ms_runtime_agree(comm->handle, failure);
    err = err ? err : find_out(comm, is_wanted, has_device, &report);
    if (!err && !is_wanted)
        ms_nccl_leave(comm);
    if (err || !is_wanted || comm->connection || comm->group->size == 1)
        return err;
    if (report & CPU_STREAM) {
        ms_info("communicator %s does without NCCL, since it has a cpu stream", comm->name);
        return MPI_SUCCESS;
    }

    err = ms_runtime_agree(comm->handle, ms_nccl_create(comm, !(report & THREADS)));
    if (!err && !(report & NO_DEVICE))
        err = ms_nccl_connect_on_stream(comm);
    if (err)
        ms_nccl_leave(comm);
    return err;
}

static int read_wish(MPI_Info info, bool *is_wanted)
{
    char text[MPI_MAX_INFO_VAL + 1];
    int truth = ms_hint_read(info, key, text) ? ms_settings_truth(text) : *is_wanted;

    *is_wanted = truth > 0;
    return truth < 0 ? ms_fail(MPI_ERR_INFO_VALUE, "%s is \"%.64s\"; give on or off", key, text)
                     : MPI_SUCCESS;
}

int ms_nccl_begin(MPI_Comm base, struct ms_comm *comm, bool has_device)
{
    const bool *wish = ms_map_get(&wishes, MS_KEY(base));

    return comm->group ? agree(comm, wish ? *wish : ms_settings.nccl.value, has_device, MPI_SUCCESS)
                       : MPI_SUCCESS;
}

static bool has_key(MPI_Info info)
{
    char text[MPI_MAX_INFO_VAL + 1];

    return ms_hint_read(info, key, text);
}

/* Local. */
static int note_wish(MPI_Comm handle, MPI_Info info)
{
    bool is_wanted = false;

    if (!has_key(info))
        return MPI_SUCCESS;

    int err = read_wish(info, &is_wanted);
    if (!err && is_wanted)
        err = ms_nccl_load();
    return err ? err : ms_map_put(&wishes, MS_KEY(handle), &answers[is_wanted]);
}

/* The stream of MPI_COMM_WORLD is that of whichever GPU the program goes on to choose. */
static bool has_chosen_device(const struct ms_comm *comm)
{
    const struct ms_stream *stream = ms_comm_stream(comm, 0);

    return (stream && stream->device) || ms_cuda_has_context();
}

int ms_nccl_inherit(const struct ms_comm *parent, enum ms_derivation derivation,
                    const MPI_Info *info, MPI_Comm handle)
{
    struct ms_connection *connection = parent ? parent->connection : NULL;
    struct ms_comm *child = ms_comm_find(handle);
    bool is_dup = derivation == MS_DERIVE_DUP || derivation == MS_DERIVE_IDUP;
    bool is_wanted = connection;

    if (!ms_comm_is_full(child))
        return info ? note_wish(handle, *info) : MPI_SUCCESS;
    if (!connection && !info)
        return MPI_SUCCESS;

    int err = info ? read_wish(*info, &is_wanted) : MPI_SUCCESS;
    if (is_wanted && is_dup && connection && connection->is_shared) {
        connection->users++;
        child->connection = connection;
    } else if (is_wanted && is_dup && (connection || derivation == MS_DERIVE_IDUP)) {
        err = ms_nccl_load();
        err = err ? err : ms_nccl_create(child, false);
    }
    if (derivation == MS_DERIVE_IDUP) {
        ms_must(err); /* the other ranks cannot be told */
        return MPI_SUCCESS;
    }
    return agree(child, is_wanted, has_chosen_device(child), err);
}

int ms_nccl_set_info(MPI_Comm handle, MPI_Info info)
{
    struct ms_comm *comm = ms_comm_find(handle);
    bool is_wanted = false;

    if (!ms_comm_is_full(comm) || !has_key(info))
        return note_wish(handle, info);

    int err = read_wish(info, &is_wanted);
    err = agree(comm, is_wanted, has_chosen_device(comm), err);
    return err ? err : note_wish(handle, info);
}

void ms_nccl_forget(MPI_Comm handle)
{
    ms_nccl_leave(ms_comm_find(handle));
    if (wishes.count)
        ms_map_remove(&wishes, MS_KEY(handle));
}

void ms_nccl_forget_all(void)
{
    ms_nccl_close_all();
    ms_map_clear(&wishes, NULL);
}
