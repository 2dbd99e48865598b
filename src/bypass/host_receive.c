/* The table of watched requests. This is in the path of programs that use no device, so it keeps
 * its operations for the next time, and needs no atomic operation. */
#include "config.h"

#include "bypass/host_receive.h"

#include "bypass/receive.h"
#include "util/memory.h"

enum {
    BUCKET_BITS = 14,
    MOST_SPARES = 1024
};

atomic_size_t ms_host_receive_count;

static struct ms_bypass_op *buckets[1 << BUCKET_BITS];
static struct ms_bypass_op *spares;
static size_t spare_count;

static struct ms_bypass_op **bucket_of(MPI_Request request)
{
    return &buckets[MS_KEY(request) * 0x9e3779b97f4a7c15U >> (64 - BUCKET_BITS)];
}

static void count_up(size_t step)
{
    atomic_store_explicit(&ms_host_receive_count, ms_host_receive_count + step,
                          memory_order_relaxed);
}

/* Some MPIs leave the status of MPI_Isendrecv empty, which would hide a placeholder. And while
 * MPI_Sendrecv waits for its send, other threads' probes would wait for its receive. */
static bool needs_two_operations(const struct ms_host_receive *receive)
{
    return receive->sends &&
           (receive->timing != MS_BLOCKING || (ms_runtime_is_concurrent && ms_devices));
}

/* A request is made with the lock, so that no probe comes between the look and the MPI's call. */
bool ms_host_receive_begin_in(struct ms_host_receive *receive, struct ms_comm *comm)
{
    bool blocks = receive->timing == MS_BLOCKING;

    if (needs_two_operations(receive) || ms_rts_receive_type(&receive->buffer, &receive->type)) {
        ms_error_forget();
        return false;
    }
    receive->comm = comm;
    if (blocks && !ms_runtime_is_concurrent)
        return !ms_unexpected_find(comm, receive->source, receive->tag);

    ms_bypass_lock();
    bool is_in_mpi = receive->timing == MS_PERSISTENT ||
                     !ms_unexpected_find(comm, receive->source, receive->tag);
    if (is_in_mpi && blocks) {
        ms_blocking_receive_begin(&receive->blocking, comm, receive->source, receive->tag);
        ms_comm_retain(comm);
    }
    if (blocks || !is_in_mpi)
        ms_bypass_unlock();
    return is_in_mpi;
}

/* With the lock. */
static void describe(struct ms_bypass_op *op, const struct ms_host_receive *receive)
{
    op->comm = receive->comm;
    op->name = receive->name;
    op->target = receive->buffer;
    op->rank = receive->source;
    op->tag = receive->tag;
    ms_comm_retain(op->comm);
    ms_layout_retain(op->target.layout);
}

/* With the lock, which it drops. */
static int complete_blocking(const struct ms_host_receive *receive, MPI_Status *status)
{
    struct ms_bypass_op op = {.persistent = MPI_REQUEST_NULL, .status = *status};

    describe(&op, receive);
    ms_receive_arrive(&op);
    ms_bypass_unlock();
    ms_bypass_wait(&op);
    int err = ms_bypass_result(&op, status);
    ms_bypass_clear(&op);
    return ms_raise(receive->comm->handle, err);
}

int ms_host_receive_finish_blocking(struct ms_host_receive *receive, MPI_Status *status, int code)
{
    bool was_listed = receive->blocking.is_listed;

    ms_bypass_lock();
    ms_blocking_receive_end(&receive->blocking, receive->comm);
    if (!code && ms_rts_may_be_placeholder(receive->comm, status))
        code = complete_blocking(receive, status);
    else
        ms_bypass_unlock();
    if (was_listed)
        ms_comm_release(receive->comm);
    return code;
}

/* The MPI has the receive already, so a failure ends the job. */
static struct ms_bypass_op *take_spare(void)
{
    struct ms_bypass_op *op = spares;

    if (op) {
        spares = op->next;
        spare_count--;
        return op;
    }
    if (!(op = ms_calloc(1, sizeof *op)))
        ms_error_abort(ms_fail(MPI_ERR_NO_MEM, "no host memory to keep track of a receive"));
    op->persistent = MPI_REQUEST_NULL;
    op->is_watched = true;
    return op;
}

static void add(const struct ms_host_receive *receive, MPI_Request request)
{
    struct ms_bypass_op *op = take_spare();

    describe(op, receive);
    op->inner = request;
    op->is_persistent = receive->timing == MS_PERSISTENT;
    op->next = *bucket_of(request);
    *bucket_of(request) = op;
    count_up(1);
    if (!op->is_persistent)
        ms_host_receive_start(op);
}

int ms_host_receive_end_request(const struct ms_host_receive *receive, const MPI_Request *request,
                                int code)
{
    if (!receive->comm)
        return code;
    if (!code && (receive->timing == MS_PERSISTENT ||
                  ms_elements_bytes(&receive->buffer) >= MS_PLACEHOLDER_BYTES))
        add(receive, *request);
    ms_bypass_unlock();
    return code;
}

struct ms_bypass_op *ms_host_receive_find(MPI_Request request)
{
    struct ms_bypass_op *op = *bucket_of(request);

    /* The MPI may have given the handle of a busy one to another request already. */
    while (op && (op->inner != request || op->is_busy))
        op = op->next;
    return op;
}

void ms_host_receive_start(struct ms_bypass_op *receive)
{
    receive->is_started = true;
    ms_receive_post(receive);
}

int ms_host_receive_start_unexpected(const struct ms_bypass_op *receive, struct ms_bypass_op **copy)
{
    struct ms_call call = {.name = receive->name,
                           .recv = {.rank = receive->rank, .tag = receive->tag}};

    int err = ms_bypass_create(receive->comm, &call, false, copy);
    if (err)
        return err;
    (*copy)->target = receive->target;
    ms_layout_retain(receive->target.layout);
    ms_unexpected_receive(ms_unexpected_take(receive->comm, receive->rank, receive->tag), *copy);
    return MPI_SUCCESS;
}

static void unlist(const struct ms_bypass_op *op)
{
    struct ms_bypass_op **at = bucket_of(op->inner);

    while (*at != op)
        at = &(*at)->next;
    *at = op->next;
    count_up(SIZE_MAX);
}

void ms_host_receive_retire(struct ms_bypass_op *receive)
{
    receive->is_busy = receive->is_started = false;
    if (receive->error.code)
        ms_error_clear(&receive->error);
    if (receive->is_persistent)
        return;
    unlist(receive);
    ms_bypass_clear(receive);
    if (spare_count == MOST_SPARES) {
        free(receive);
        return;
    }
    receive->next = spares;
    spares = receive;
    spare_count++;
}

void ms_host_receive_release(struct ms_bypass_op *receive)
{
    unlist(receive);
    receive->is_watched = false;
    /* Whatever no test will end of the MPI's request is freed with the operation. */
    if (receive->is_persistent || receive->state != MS_BYPASS_IN_MPI)
        receive->persistent = receive->inner;
}

void ms_host_receive_close(void)
{
    for (size_t i = 0; i < sizeof buckets / sizeof(void *) && ms_host_receive_count; i++)
        while (buckets[i]) {
            ms_receive_unpost(buckets[i]);
            buckets[i]->is_persistent = false;
            ms_host_receive_retire(buckets[i]);
        }
    for (struct ms_bypass_op *next; spares; spares = next) {
        next = spares->next;
        free(spares);
    }
    spare_count = 0;
}
