/* Connects ranks through NCCL, and watches over the connections. */
#include "config.h"

#include "nccl/connection.h"

#include "device/cuda.h"
#include "engine/legacy.h"
#include "nccl/library.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/runtime.h"

enum {
    LEAST_WARM_UP_BYTES = 16,
    MOST_WARM_UP_BYTES = 64 << 20
};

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

/* Of the calls that warm a connection up, on a buffer whose bytes do not matter. */
struct arguments {
    void *nccl, *queue;
    char *at;
    int rank, ranks;
};

static int greet_all(const struct arguments *run)
{
    ms_nccl.GroupStart();
    for (int rank = 0; rank < run->ranks; rank++) {
        ms_nccl.Send(run->at + run->ranks, 1, MS_NCCL_INT8, rank, run->nccl, run->queue);
        ms_nccl.Recv(run->at + rank, 1, MS_NCCL_INT8, rank, run->nccl, run->queue);
    }
    return ms_nccl.GroupEnd();
}

/* Switches can sum floats, and cannot multiply them, so the two get different algorithms. */
static int run_collectives(const struct arguments *run, size_t bytes)
{
    static const int ops[] = {MS_NCCL_SUM, MS_NCCL_PROD};
    size_t count = bytes / sizeof(float);
    size_t each = count / (size_t)run->ranks;
    char *own = run->at + (size_t)run->rank * each * sizeof(float);
    int result = each ? ms_nccl.AllGather(own, run->at, each, MS_NCCL_FLOAT, run->nccl, run->queue)
                      : MS_NCCL_SUCCESS;

    for (size_t i = 0; i < sizeof ops / sizeof *ops && !result; i++) {
        result = ms_nccl.AllReduce(run->at, run->at, count, MS_NCCL_FLOAT, ops[i], run->nccl,
                                   run->queue);
        if (!result && each)
            result = ms_nccl.ReduceScatter(run->at, own, each, MS_NCCL_FLOAT, ops[i], run->nccl,
                                           run->queue);
    }
    return result;
}

/* A broadcast and a reduction always go round the ring. */
static int run_algorithms(const struct arguments *run)
{
    int result = ms_nccl.Broadcast(run->at, run->at, 1, MS_NCCL_INT8, 0, run->nccl, run->queue);

    for (size_t bytes = LEAST_WARM_UP_BYTES; bytes <= MOST_WARM_UP_BYTES && !result; bytes *= 4)
        result = run_collectives(run, bytes);
    return result;
}

/* NCCL connects ranks for an algorithm, and a pair for messages, at the first use, and then waits
 * for the peers. An enqueue call may not, so that use is now. NCCL_RUNTIME_CONNECT=0 would do it
 * for the algorithms, but also for the program's own NCCL. */
static int warm_up(const struct ms_comm *comm)
{
    const struct ms_connection *connection = comm->connection;
    struct ms_device *device = connection->device;
    struct arguments run = {connection->nccl, .rank = comm->group->rank,
                            .ranks = comm->group->size};
    struct ms_block *block = NULL;

    int err = ms_device_get_queue(device, &run.queue);
    bool has_queue = !err;
    err = err ? err : ms_pool_get(&device->arena, MOST_WARM_UP_BYTES, &block);
    if (!(err = ms_runtime_agree(comm->handle, err))) {
        run.at = block->at;
        err = ms_nccl_result(run_algorithms(&run), "connecting");
    }
    if (!err && connection->use == MS_NCCL_ALL)
        err = ms_nccl_result(greet_all(&run), "connecting");
    err = err ? err : ms_nccl_await(device, run.queue);
    ms_block_release(block);
    if (has_queue)
        ms_device_put_queue(device, run.queue);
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
    err = err ? err : ms_runtime_agree(comm->handle, warm_up(comm));
    if (err && connection->nccl)
        ms_nccl.CommAbort(connection->nccl);
    if (err)
        connection->nccl = NULL;
    else
        ms_info("communicator %s is connected through NCCL", comm->name);
    return err;
}

int ms_nccl_create(struct ms_comm *comm, enum ms_nccl_use use, bool is_shared)
{
    struct ms_connection *connection = comm->connection = ms_malloc(sizeof *connection);

    if (!connection)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a connection through NCCL");
    *connection = (struct ms_connection){.lock = PTHREAD_MUTEX_INITIALIZER,
                                         .stream = ms_stream_retain(ms_comm_stream(comm, 0)),
                                         .users = 1,
                                         .use = use,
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

int ms_nccl_connect_on(struct ms_comm *comm, struct ms_device *device)
{
    struct ms_cuda_scope scope = ms_cuda_enter(device->context, true);

    pthread_mutex_lock(&comm->connection->lock);
    int err = ms_nccl_connect(comm, device);
    pthread_mutex_unlock(&comm->connection->lock);
    ms_cuda_leave(scope);
    return err;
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
