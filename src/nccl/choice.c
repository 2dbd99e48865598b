/* Has the ranks agree on NCCL, by the setting and the info key. */
#include "config.h"

#include "nccl/choice.h"

#include <string.h>
#include <strings.h>

#include "device/cpu.h"
#include "device/cuda.h"
#include "nccl/connection.h"
#include "nccl/library.h"
#include "util/hint.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/runtime.h"
#include "util/settings.h"

static const char key[] = "mpistream_nccl";

/* Of handles that have been given the key, for the stream communicators that are made from them. */
static struct ms_map wishes;
static enum ms_nccl_use uses[] = {MS_NCCL_OFF, MS_NCCL_ON, MS_NCCL_ALL};

/* Bits that say what is so on any rank. */
enum finding {
    USES = 7, /* a bit for each ms_nccl_use */
    CPU_STREAM = 8,
    NO_DEVICE = 16,
    THREADS = 32
};

static int combine(const struct ms_comm *comm, int *bits)
{
    MPI_Request request;

    int err = PMPI_Iallreduce(MPI_IN_PLACE, bits, 1, MPI_INT, MPI_BOR, comm->handle, &request);
    return err ? err : ms_runtime_wait(&request, MPI_STATUS_IGNORE);
}

/* A default stream is that of whichever GPU the program goes on to choose. */
static bool has_device(const struct ms_stream *stream)
{
    return stream &&
           (stream->device || (stream->kind == MS_STREAM_DEFAULT && ms_cuda_has_context()));
}

static int find_out(const struct ms_comm *comm, enum ms_nccl_use use, bool may_connect, int *report)
{
    const struct ms_stream *stream = ms_comm_stream(comm, 0);

    *report = 1 << use | (use && may_connect && has_device(stream) ? 0 : NO_DEVICE) |
              (ms_runtime_is_concurrent ? THREADS : 0);
    if (stream && stream->device && stream->device->ops == &ms_backend_cpu)
        *report |= CPU_STREAM;

    int err = combine(comm, report);
    if (!err && (*report & USES) != 1 << use)
        err = ms_fail(MPI_ERR_NOT_SAME,
                      "only some ranks ask for NCCL, or for all of it; give all the same "
                      "MPISTREAM_NCCL and %s",
                      key);
    return err || !use ? err : ms_runtime_agree(comm->handle, ms_nccl_load());
}

/* Collective. NCCL refuses ranks that share a GPU, so if one of those has a default stream, it has
 * likely touched the first GPU and has yet to choose its own. */
static int find_gpu_to_change(const struct ms_comm *comm, const struct ms_device *device,
                              int *will_change)
{
    const struct ms_group *group = comm->group;
    char(*gpus)[MS_UUID_BYTES] = ms_calloc((size_t)group->size, sizeof *gpus);
    MPI_Request request;

    int err = ms_runtime_agree(
        comm->handle, gpus ? MPI_SUCCESS : ms_fail(MPI_ERR_NO_MEM, "no host memory for NCCL"));
    err = err ? err
              : PMPI_Iallgather(device->uuid, MS_UUID_BYTES, MPI_BYTE, gpus, MS_UUID_BYTES,
                                MPI_BYTE, comm->handle, &request);
    err = err ? err : ms_runtime_wait(&request, MPI_STATUS_IGNORE);
    *will_change = false;
    for (int rank = 0; rank < group->size && !err && !ms_comm_stream(comm, 0)->device; rank++)
        *will_change |= rank != group->rank && !memcmp(gpus[rank], device->uuid, MS_UUID_BYTES);
    free(gpus);
    return err ? err : combine(comm, will_change);
}

/* Otherwise the first collective connects. */
static int connect_if_gpus_are_chosen(struct ms_comm *comm)
{
    struct ms_place place;
    int will_change;

    int err = ms_runtime_agree(comm->handle, ms_stream_locate(ms_comm_stream(comm, 0), &place));
    err = err ? err : find_gpu_to_change(comm, place.device, &will_change);
    return err || will_change ? err : ms_nccl_connect_on(comm, place.device);
}

static enum ms_nccl_use use_of(const struct ms_comm *comm)
{
    return comm && comm->connection ? comm->connection->use : MS_NCCL_OFF;
}

/* Leaves the communicator as it is, or on a failure perhaps without a connection. */
static int agree(struct ms_comm *comm, enum ms_nccl_use use, bool may_connect, int failure)
{
    int report;

    int err = ms_runtime_agree(comm->handle, failure);
    err = err ? err : find_out(comm, use, may_connect, &report);
    if (!err && use != use_of(comm))
        ms_nccl_leave(comm);
    if (err || !use || comm->connection || comm->group->size == 1)
        return err;
    if (report & CPU_STREAM) {
        ms_info("communicator %s does without NCCL, since it has a cpu stream", comm->name);
        return MPI_SUCCESS;
    }

    err = ms_runtime_agree(comm->handle, ms_nccl_create(comm, use, !(report & THREADS)));
    if (!err && !(report & NO_DEVICE))
        err = connect_if_gpus_are_chosen(comm);
    if (err)
        ms_nccl_leave(comm);
    return err;
}

/* Leaves *use as it is without the key. */
static int read_wish(MPI_Info info, enum ms_nccl_use *use)
{
    char text[MPI_MAX_INFO_VAL + 1];

    if (!ms_hint_read(info, key, text))
        return MPI_SUCCESS;

    bool is_all = !strcasecmp(text, "all");
    int truth = ms_settings_truth(text);
    *use = is_all ? MS_NCCL_ALL : truth > 0 ? MS_NCCL_ON : MS_NCCL_OFF;
    return is_all || truth >= 0
               ? MPI_SUCCESS
               : ms_fail(MPI_ERR_INFO_VALUE, "%s is \"%.64s\"; give all, on or off", key, text);
}

int ms_nccl_begin(MPI_Comm base, struct ms_comm *comm, bool may_connect)
{
    const enum ms_nccl_use *wish = ms_map_get(&wishes, MS_KEY(base));
    enum ms_nccl_use use = wish ? *wish : uses[ms_settings.nccl.value];

    return comm->group ? agree(comm, use, may_connect, MPI_SUCCESS) : MPI_SUCCESS;
}

static bool has_key(MPI_Info info)
{
    char text[MPI_MAX_INFO_VAL + 1];

    return ms_hint_read(info, key, text);
}

/* Local. */
static int note_wish(MPI_Comm handle, MPI_Info info)
{
    enum ms_nccl_use use = MS_NCCL_OFF;

    if (!has_key(info))
        return MPI_SUCCESS;

    int err = read_wish(info, &use);
    if (!err && use)
        err = ms_nccl_load();
    return err ? err : ms_map_put(&wishes, MS_KEY(handle), &uses[use]);
}

int ms_nccl_inherit(const struct ms_comm *parent, enum ms_derivation derivation,
                    const MPI_Info *info, MPI_Comm handle)
{
    struct ms_connection *connection = parent ? parent->connection : NULL;
    struct ms_comm *child = ms_comm_find(handle);
    bool is_dup = derivation == MS_DERIVE_DUP || derivation == MS_DERIVE_IDUP;
    enum ms_nccl_use use = use_of(parent);

    if (!ms_comm_is_full(child))
        return info ? note_wish(handle, *info) : MPI_SUCCESS;
    if (!connection && !info)
        return MPI_SUCCESS;

    int err = info ? read_wish(*info, &use) : MPI_SUCCESS;
    if (is_dup && connection && use == connection->use && connection->is_shared) {
        connection->users++;
        child->connection = connection;
    } else if (use && is_dup && (connection || derivation == MS_DERIVE_IDUP)) {
        err = ms_nccl_load();
        err = err ? err : ms_nccl_create(child, use, false);
    }
    if (derivation == MS_DERIVE_IDUP) {
        ms_must(err); /* the other ranks cannot be told */
        return MPI_SUCCESS;
    }
    return agree(child, use, true, err);
}

int ms_nccl_set_info(MPI_Comm handle, MPI_Info info)
{
    struct ms_comm *comm = ms_comm_find(handle);
    enum ms_nccl_use use = MS_NCCL_OFF;

    if (!ms_comm_is_full(comm) || !has_key(info))
        return note_wish(handle, info);

    int err = read_wish(info, &use);
    err = agree(comm, use, true, err);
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
