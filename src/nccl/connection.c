/* Has the ranks agree on NCCL, connects them, and watches over the connections. */
#include "config.h"

#include "nccl/connection.h"

#include "device/cpu.h"
#include "device/cuda.h"
#include "engine/legacy.h"
#include "nccl/library.h"
#include "util/hint.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/runtime.h"

static const char key[] = "mpistream_nccl";

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ms_list connections;

int ms_nccl_await(struct ms_device *device, void *queue)
{
    struct ms_backoff backoff = {0};
    enum ms_activity activity;
    void *event;

    int err = ms_device_get_event(device, &event);
    if (err)
        return err;
    err = device->ops->record(device, queue, event);
    while (!err && !device->ops->has_passed(device, event)) {
        err = backoff.since ? device->ops->check(device) : MPI_SUCCESS;
        err = err ? err : ms_legacy_serve(NULL, 0, &activity);
        if (!err)
            ms_engine_pause(activity, &backoff);
    }
    ms_device_put_event(device, event);
    return err;
}

/* NCCL connects a pair of ranks at their first message. */
static int greet_all(const struct ms_connection *connection, int ranks)
{
    struct ms_device *device = connection->device;
    struct ms_block *bytes = NULL;
    void *queue;

    int err = ms_device_get_queue(device, &queue);
    if (err)
        return err;
    if (!(err = ms_pool_get(&device->arena, (size_t)ranks + 1, &bytes))) {
        ms_nccl.GroupStart();
        for (int rank = 0; rank < ranks; rank++) {
            ms_nccl.Send(bytes->at + ranks, 1, MS_NCCL_INT8, rank, connection->nccl, queue);
            ms_nccl.Recv(bytes->at + rank, 1, MS_NCCL_INT8, rank, connection->nccl, queue);
        }
        err = ms_nccl_result(ms_nccl.GroupEnd(), "connecting");
    }
    err = err ? err : ms_nccl_await(device, queue);
    ms_block_release(bytes);
    ms_device_put_queue(device, queue);
    return err;
}

static int share_id(const struct ms_comm *comm, struct ms_nccl_id *id)
{
    MPI_Request request;

    int err = ms_nccl_result(comm->group->rank ? 0 : ms_nccl.GetUniqueId(id), "starting");
    if ((err = ms_runtime_agree(comm->handle, err)))
        return err;
    err = PMPI_Ibcast(id, sizeof *id, MPI_BYTE, 0, comm->handle, &request);
    return err ? err : ms_runtime_wait(&request, MPI_STATUS_IGNORE);
}

int ms_nccl_connect(struct ms_comm *comm, struct ms_device *device)
{
    struct ms_connection *connection = comm->connection;
    const struct ms_group *group = comm->group;
    struct ms_nccl_id id;

    connection->device = device;
    int err = share_id(comm, &id);
    if (!err)
        err = ms_nccl_result(ms_nccl.CommInitRank(&connection->nccl, group->size, id, group->rank),
                             "connecting");
    err = ms_runtime_agree(comm->handle, err);
    err = err ? err : ms_runtime_agree(comm->handle, greet_all(connection, group->size));
    if (err && connection->nccl)
        ms_nccl.CommAbort(connection->nccl);
    if (err)
        connection->nccl = NULL;
    else
        ms_info("communicator %s is connected through NCCL", comm->name);
    return err;
}

static int create(struct ms_comm *comm, bool is_shared)
{
    struct ms_connection *connection = comm->connection = ms_malloc(sizeof *connection);

    if (!connection)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a connection through NCCL");
    *connection = (struct ms_connection){.lock = PTHREAD_MUTEX_INITIALIZER,
                                         .stream = ms_stream_retain(ms_comm_stream(comm, 0)),
                                         .users = 1,
                                         .is_shared = is_shared};
    pthread_mutex_lock(&lock);
    ms_list_append(&connections, &connection->link);
    pthread_mutex_unlock(&lock);
    return MPI_SUCCESS;
}

/* NCCL would wait until the program has destroyed its graphs, so those keep their connection. */
static void destroy(struct ms_connection *connection)
{
    struct ms_device *device = connection->device;

    pthread_mutex_lock(&lock);
    ms_list_remove(&connections, &connection->link);
    pthread_mutex_unlock(&lock);
    if (connection->nccl && !connection->is_captured && !device->ops->check(device)) {
        struct ms_cuda_scope scope = ms_cuda_enter(device->context, true);
        ms_nccl.CommDestroy(connection->nccl);
        ms_cuda_leave(scope);
    }
    ms_stream_release(connection->stream);
    ms_error_clear(&connection->failure);
    free(connection);
}

void ms_nccl_leave(struct ms_comm *comm)
{
    if (comm && comm->connection && !--comm->connection->users)
        destroy(comm->connection);
    if (comm)
        comm->connection = NULL;
}

static int connect_now(struct ms_comm *comm)
{
    struct ms_place place;

    int err = ms_runtime_agree(comm->handle, ms_stream_place(ms_comm_stream(comm, 0), &place));
    if (err)
        return err;

    struct ms_cuda_scope scope = ms_cuda_enter(place.device->context, true);
    pthread_mutex_lock(&comm->connection->lock);
    err = ms_nccl_connect(comm, place.device);
    pthread_mutex_unlock(&comm->connection->lock);
    ms_cuda_leave(scope);
    return err;
}

/* Bits that say what is so on any rank. */
enum finding {
    WANTED = 1,
    UNWANTED = 2,
    CPU_STREAM = 4,
    NO_DEVICE = 8,
    THREADS = 16
};

static int find_out(const struct ms_comm *comm, bool is_wanted, bool has_device, int *findings)
{
    const struct ms_stream *stream = ms_comm_stream(comm, 0);
    MPI_Request request;

    has_device = has_device && stream && (stream->device || stream->kind == MS_STREAM_DEFAULT);
    *findings = (is_wanted ? WANTED : UNWANTED) | (has_device ? 0 : NO_DEVICE) |
                (ms_runtime_is_concurrent ? THREADS : 0);
    if (stream && stream->device && stream->device->ops == &ms_backend_cpu)
        *findings |= CPU_STREAM;

    int err = PMPI_Iallreduce(MPI_IN_PLACE, findings, 1, MPI_INT, MPI_BOR, comm->handle, &request);
    err = err ? err : ms_runtime_wait(&request, MPI_STATUS_IGNORE);
    if (!err && *findings & WANTED && *findings & UNWANTED)
        err = ms_fail(MPI_ERR_NOT_SAME,
                      "only some ranks ask for NCCL; give all the same MPISTREAM_NCCL and %s", key);
    return err || *findings & UNWANTED ? err : ms_runtime_agree(comm->handle, ms_nccl_load());
}

/* Leaves the communicator as it is, or on a failure perhaps without a connection. */
static int agree(struct ms_comm *comm, bool is_wanted, bool has_device, int failure)
{
    int findings;

    int err = ms_runtime_agree(comm->handle, failure);
    err = err ? err : find_out(comm, is_wanted, has_device, &findings);
    if (!err && !is_wanted)
        ms_nccl_leave(comm);
    if (err || !is_wanted || comm->connection || comm->group->size == 1)
        return err;
    if (findings & CPU_STREAM) {
        ms_info("communicator %s does without NCCL, since it has a cpu stream", comm->name);
        return MPI_SUCCESS;
    }

    err = ms_runtime_agree(comm->handle, create(comm, !(findings & THREADS)));
    if (!err && !(findings & NO_DEVICE))
        err = connect_now(comm);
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

int ms_nccl_begin(struct ms_comm *comm, bool has_device)
{
    return comm->group ? agree(comm, ms_settings.nccl.value, has_device, MPI_SUCCESS) : MPI_SUCCESS;
}

/* The stream of MPI_COMM_WORLD is that of whichever GPU the program goes on to choose. */
static bool has_chosen_device(const struct ms_comm *comm)
{
    const struct ms_stream *stream = ms_comm_stream(comm, 0);

    return (stream && stream->device) || ms_cuda_has_context();
}

int ms_nccl_inherit(const struct ms_comm *parent, enum ms_derivation derivation,
                    const MPI_Info *info, struct ms_comm *child)
{
    struct ms_connection *connection = parent->connection;
    bool is_dup = derivation == MS_DERIVE_DUP || derivation == MS_DERIVE_IDUP;
    bool is_wanted = connection;

    if (!child || !child->group || !(connection || info))
        return MPI_SUCCESS;

    int err = info ? read_wish(*info, &is_wanted) : MPI_SUCCESS;
    if (is_wanted && is_dup && connection && connection->is_shared) {
        connection->users++;
        child->connection = connection;
    } else if (is_wanted && is_dup && (connection || derivation == MS_DERIVE_IDUP)) {
        err = ms_nccl_load();
        err = err ? err : create(child, false);
    }
    if (derivation == MS_DERIVE_IDUP) {
        ms_must(err); /* the other ranks cannot be told */
        return MPI_SUCCESS;
    }
    return agree(child, is_wanted, has_chosen_device(child), err);
}

int ms_nccl_set_info(struct ms_comm *comm, MPI_Info info)
{
    char text[MPI_MAX_INFO_VAL + 1];
    bool is_wanted = false;

    if (!ms_hint_read(info, key, text))
        return MPI_SUCCESS;

    int err = read_wish(info, &is_wanted);
    if (comm && comm->group)
        return agree(comm, is_wanted, has_chosen_device(comm), err);
    return is_wanted ? ms_fail(MPI_ERR_COMM,
                               "%s needs a full stream communicator; make one with "
                               "MPIX_Stream_comm_create, or use mpistream-run --direct",
                               key)
                     : err;
}

static void inspect(struct ms_connection *connection)
{
    int result = 0;

    if (connection->nccl)
        ms_nccl.CommGetAsyncError(connection->nccl, &result);

    int err = ms_nccl_result(result, "running a collective");
    if (!err)
        return;
    if (connection->is_fatal)
        ms_error_abort(err);
    ms_error_keep(&connection->failure, err);
    if (connection->stream)
        ms_stream_defer(connection->stream, ms_fail(err, "%s", connection->failure.text));
    ms_nccl.CommAbort(connection->nccl);
    connection->nccl = NULL;
}

void ms_nccl_patrol(void)
{
    pthread_mutex_lock(&lock);
    bool has_any = connections.first;
    MS_EACH(link, &connections) {
        struct ms_connection *connection = MS_CONTAINER(link, struct ms_connection, link);
        if (pthread_mutex_trylock(&connection->lock))
            continue;
        inspect(connection);
        pthread_mutex_unlock(&connection->lock);
    }
    pthread_mutex_unlock(&lock);
    if (has_any) /* a peer may need the MPI to finish a message before it gets to its collective */
        ms_runtime_poke();
}

void ms_nccl_close_all(void)
{
    MS_EACH(link, &connections)
        destroy(MS_CONTAINER(link, struct ms_connection, link));
}
