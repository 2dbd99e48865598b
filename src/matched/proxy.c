/* The operation is prepared once and started many times, as that of a graph is. */
#include "config.h"

#include "matched/proxy.h"

#include <stdio.h>

#include "coll/collective.h"
#include "engine/legacy.h"
#include "engine/progress.h"
#include "matched/prequest.h"
#include "matched/watch.h"
#include "p2p/transfer.h"
#include "util/memory.h"

struct proxy {
    struct ms_task task; /* is watched for its whole life */
    struct ms_matched *matched;
    struct ms_task *operation;
    uint64_t round;
    uint32_t pushed; /* pieces of that round */
    bool is_running;
};

static struct proxy *proxy_of(const struct ms_task *task)
{
    return MS_CONTAINER(task, struct proxy, task);
}

/* ---- With the engine's lock ---- */

/* The kernel has fenced each piece before its flag. */
static bool has_round_started(struct proxy *proxy)
{
    const struct ms_prequest *prequest = &proxy->matched->prequest;
    const uint64_t *flags = (const uint64_t *)prequest->lanes[0];

    while (proxy->pushed < prequest->out.pieces &&
           __atomic_load_n(&flags[proxy->pushed], __ATOMIC_ACQUIRE) >= proxy->round)
        proxy->pushed++;
    return proxy->pushed == prequest->out.pieces;
}

static void end_round(struct proxy *proxy)
{
    const struct ms_prequest *prequest = &proxy->matched->prequest;
    struct ms_error *error = &proxy->operation->error;

    if (error->code) {
        ms_matched_release_waits(proxy->matched, ms_error_take(error),
                                 proxy->matched->handles ? MS_BY_PROGRAM : MS_BY_STREAM);
        ms_engine_unwatch(&proxy->task);
        return;
    }
    for (uint32_t piece = 0; piece < prequest->in.pieces; piece++)
        __atomic_store_n((uint64_t *)prequest->inbox + piece, proxy->round, __ATOMIC_RELEASE);
    proxy->round++;
    proxy->pushed = 0;
}

static bool poll(struct ms_task *task)
{
    struct proxy *proxy = proxy_of(task);

    if (!proxy->is_running && has_round_started(proxy)) {
        proxy->is_running = ms_engine.worked = true;
        ms_task_start(proxy->operation);
    }
    if (proxy->is_running && ms_task_is_done(proxy->operation)) {
        proxy->is_running = false;
        end_round(proxy);
    }
    return false;
}

static void destroy(struct ms_task *task)
{
    ms_task_release(proxy_of(task)->operation);
    free(proxy_of(task));
}

static const struct ms_task_ops proxy_ops = {.poll = poll, .destroy = destroy};

/* ---- Opening ---- */

/* Where the operation reads and writes. at is the program's address. */
static char *input_of(const struct ms_matched *matched, char *at)
{
    const struct ms_prequest *prequest = &matched->prequest;

    return matched->input.view.device ? (char *)prequest->lanes[0] + prequest->out.slots[0] : at;
}

static char *output_of(const struct ms_matched *matched, char *at)
{
    const struct ms_prequest *prequest = &matched->prequest;

    return matched->output.view.device ? (char *)prequest->inbox + prequest->in.slots[0] : at;
}

static int make_transfer(const struct ms_matched *matched, struct ms_task **task)
{
    struct ms_transfer_spec spec = ms_transfer_of(matched->task)->spec;
    const char *shadow = (spec.sends ? input_of : output_of)(matched, NULL);
    struct ms_transfer *transfer;

    spec.rkey.id = spec.rkey.is_exportable = false;

    int err = ms_buffer_open(shadow, (MPI_Count)matched->bytes, MPI_BYTE, NULL, &spec.buffer);
    err =
        err ? err : ms_transfer_create(matched->task->comm, matched->task->name, &spec, &transfer);
    if (!err)
        *task = &transfer->task;
    return err;
}

/* It has the tag of the program's, so the peers' meet either. */
static int make_allreduce(const struct ms_matched *matched, struct ms_task **task)
{
    const struct ms_plan *plan = ms_collective_of(matched->task)->plan;
    const struct ms_reducer *reducer = &plan->reducer;
    struct ms_comm *comm = matched->task->comm;
    const MPI_Count count = (MPI_Count)(plan->bytes / reducer->layout->size);
    const struct ms_call call = {
        .name = matched->task->name,
        .verb = MS_ALLREDUCE,
        .timing = MS_PERSISTENT,
        .send = {input_of(matched, plan->sends->at), count, reducer->type},
        .recv = {output_of(matched, plan->receives->at), count, reducer->type},
        .comm = ms_comm_live_handle(comm),
        .op = reducer->op};

    if (call.comm == MPI_COMM_NULL)
        return ms_fail(MPI_ERR_COMM,
                       "the request's communicator has been freed; make the handle first");

    int err = ms_collective_make(&call, comm, NULL, task);
    if (!err)
        ms_collective_of(*task)->plan->tag = plan->tag;
    return err;
}

static int make_operation(const struct ms_matched *matched, struct ms_task **task)
{
    const struct ms_place as_in_graph = {matched->device, .capture = 1};
    int err;

    if (!matched->task->device)
        err = matched->task->ops->clone(matched->task, task);
    else
        err = (matched->kind == MS_MATCHED_COLLECTIVE ? make_allreduce : make_transfer)(matched,
                                                                                        task);
    if (!err && (err = ms_task_prepare(*task, &as_in_graph)))
        ms_task_release(*task);
    return err;
}

int ms_matched_proxy_open(struct ms_matched *matched)
{
    struct proxy *proxy = ms_calloc(1, sizeof *proxy);

    int err = proxy ? ms_prequest_check(matched)
                    : ms_fail(MPI_ERR_NO_MEM, "no host memory for a matched request");
    err = err ? err : ms_progress_start_with_mpi();
    err = err ? err : ms_prequest_open_proxied(matched);
    err = err ? err : ms_prequest_upload(matched);
    err = err ? err : make_operation(matched, &proxy->operation);
    if (err) {
        ms_prequest_close(matched);
        free(proxy);
        return err;
    }
    ms_task_init(&proxy->task, &proxy_ops, matched->task->comm, matched->task->name);
    proxy->matched = matched;
    proxy->round = 1;
    matched->proxy = &proxy->task;
    ms_engine_lock();
    ms_engine_watch(&proxy->task);
    ms_engine_unlock();
    return MPI_SUCCESS;
}

/* ---- Without the lock ---- */

bool ms_matched_proxy_is_sending(const struct ms_matched *matched)
{
    if (!matched->proxy || matched->kind != MS_MATCHED_SEND || ms_matched_release_class(matched))
        return false;

    ms_engine_lock();
    const bool is =
        proxy_of(matched->proxy)->is_running || has_round_started(proxy_of(matched->proxy));
    ms_engine_unlock();
    return is;
}

bool ms_matched_proxy_describe(const struct ms_matched *matched, char *text, size_t room)
{
    if (!matched->proxy)
        return false;

    const struct proxy *proxy = proxy_of(matched->proxy);
    ms_engine_lock();
    if (proxy->is_running)
        proxy->operation->ops->describe(proxy->operation, text, room);
    else
        snprintf(text, room, "its own partitions to be ready");
    ms_engine_unlock();
    return true;
}

/* An operation that is under way was left so by a kernel, and may still write to its lanes. */
void ms_matched_proxy_close(struct ms_matched *matched)
{
    if (!matched->proxy)
        return;

    struct ms_task *operation = proxy_of(matched->proxy)->operation;
    ms_engine_lock();
    ms_engine_unwatch(matched->proxy);
    if (operation->state == MS_TASK_ACTIVE && matched->kind == MS_MATCHED_RECEIVE)
        operation->ops->cancel(operation);
    const bool is_under_way = operation->state == MS_TASK_ACTIVE;
    ms_engine_unlock();
    if (is_under_way) {
        ms_block_abandon(matched->on_host);
        matched->on_host = NULL;
    }
    ms_task_release(matched->proxy);
}
