/* The life of a matched request, from its making until its peers have let go of it. */
#include "config.h"

#include "matched/matched.h"

#include "coll/collective.h"
#include "device/cpu.h"
#include "engine/engine.h"
#include "engine/enqueue.h"
#include "engine/submit.h"
#include "matched/prequest.h"
#include "matched/proxy.h"
#include "matched/watch.h"
#include "p2p/transfer.h"
#include "util/memory.h"

enum {
    CHECK_DEVICE_AFTER_NS = 100000000
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ms_list enlisted;
static struct ms_map by_handle;

static struct ms_matched *matched_of(struct ms_link *link)
{
    return MS_CONTAINER(link, struct ms_matched, link);
}

/* ---- Making one ---- */

static void describe_message(struct ms_matched *matched)
{
    const struct ms_transfer_spec *spec = &ms_transfer_of(matched->task)->spec;

    matched->kind = spec->sends ? MS_MATCHED_SEND : MS_MATCHED_RECEIVE;
    *(spec->sends ? &matched->input : &matched->output) = spec->buffer;
    matched->tag = spec->pattern.tag;
    matched->bytes = spec->buffer.bytes;
    matched->is_synchronous = spec->synchronous;
}

static void describe_collective(struct ms_matched *matched)
{
    const struct ms_plan *plan = ms_collective_of(matched->task)->plan;

    matched->kind = MS_MATCHED_COLLECTIVE;
    if (plan->verb != MS_ALLREDUCE)
        return;
    matched->input = plan->sends->buffer;
    matched->output = plan->receives->buffer;
    matched->bytes = plan->bytes;
}

/* That of its buffers, or else of its stream. */
static struct ms_device *find_device(const struct ms_task *task)
{
    struct ms_place place;

    if (task->device)
        return task->device;
    if (!ms_stream_locate(ms_comm_stream(task->comm, 0), &place))
        return place.device;
    ms_error_forget();
    return NULL;
}

int ms_matched_create(struct ms_task *task, int partitions, struct ms_matched **out)
{
    struct ms_matched *matched = *out = ms_malloc(sizeof *matched);

    if (!matched) {
        ms_task_release(task);
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a matched request");
    }
    *matched = (struct ms_matched){
        .refs = 1, .task = task, .partitions = partitions, .device = find_device(task)};
    (task->ops->route == &ms_message_route ? describe_message : describe_collective)(matched);
    if (!matched->device && partitions) /* something has to run its rounds */
        matched->device = ms_cpu_device();
    if (matched->device)
        ms_device_load(matched->device, !ms_engine.enqueued);
    return MPI_SUCCESS;
}

void ms_matched_enlist(struct ms_matched *matched)
{
    ms_enqueue_begin();
    matched->device->has_had_gates = true;
    matched->refs++;
    ms_engine_add_graph();

    pthread_mutex_lock(&lock);
    ms_list_append(&enlisted, &matched->link);
    pthread_mutex_unlock(&lock);
}

struct ms_task *ms_matched_post(const struct ms_matched *matched, bool sends,
                                struct ms_pattern pattern, void *buffer, size_t bytes)
{
    const struct ms_transfer_spec spec = {sends, .pattern = pattern,
                                          .buffer = {ms_view_of_host(buffer), bytes}};
    struct ms_transfer *transfer;

    /* The peer may depend on it already. */
    ms_must(ms_transfer_create(matched->task->comm, "MPIX_Matchall", &spec, &transfer));
    ms_engine_lock();
    ms_task_start(&transfer->task);
    ms_engine_unlock();
    return &transfer->task;
}

/* ---- Handles ---- */

int ms_matched_open_handle(struct ms_matched *matched, MPIX_Prequest *handle)
{
    if (!matched->on_device) {
        int err = ms_matched_proxy_open(matched);
        if (err)
            return err;
        ms_matched_enlist(matched);
    }

    int err = ms_map_put(&by_handle, MS_KEY(matched->on_device->at), matched);
    if (err)
        return err;
    matched->refs++;
    matched->handles++;
    *handle = (MPIX_Prequest)matched->on_device->at;
    return MPI_SUCCESS;
}

int ms_matched_close_handle(MPIX_Prequest handle)
{
    struct ms_matched *matched = ms_map_get(&by_handle, MS_KEY(handle));

    if (!matched)
        return ms_fail(MPI_ERR_REQUEST, "the handle is not from MPIX_Prequest_create, or has been "
                                        "freed already");
    pthread_mutex_lock(&lock); /* the watchdog may be in the midst of the same report */
    ms_matched_report_misuse(matched);
    pthread_mutex_unlock(&lock);
    if (!--matched->handles)
        ms_map_remove(&by_handle, MS_KEY(handle));
    ms_matched_release(matched);
    return MPI_SUCCESS;
}

/* ---- Closing ---- */

static bool has_finalized(const struct ms_matched *matched, int rank)
{
    return ms_group_peer(matched->task->comm->group, rank).endpoint->inbox->has_sent_all;
}

bool ms_matched_has_peer_closed(const struct ms_matched *matched, int index)
{
    const struct ms_matched_peer *peer = &matched->peers[index];

    return peer->closing && (ms_task_is_done(peer->closing) || has_finalized(matched, peer->rank));
}

/* Leaves the struct itself. */
static void empty(struct ms_matched *matched)
{
    for (struct ms_matched_peer *peer = matched->peers; peer < matched->peers + matched->peer_count;
         peer++) {
        if (!peer->closing)
            continue;
        ms_engine_lock();
        if (!ms_task_is_done(peer->closing))
            peer->closing->ops->cancel(peer->closing);
        ms_engine_unlock();
        ms_task_release(peer->closing);
    }
    ms_matched_proxy_close(matched);
    ms_prequest_close(matched);
    ms_task_release(matched->task);
    ms_error_clear(&matched->error);
    matched->task = NULL;
    matched->is_done = true;
}

void ms_matched_release(struct ms_matched *matched)
{
    if (!matched || --matched->refs)
        return;
    if (matched->task)
        empty(matched);
    free(matched);
}

static bool is_lost(struct ms_device *device)
{
    const bool is = device->ops->check(device);

    ms_error_forget();
    return is;
}

static bool is_unused(const struct ms_matched *matched)
{
    return matched->refs == 1 && (ms_matched_is_off_stream(matched) || is_lost(matched->device)) &&
           !ms_matched_proxy_is_sending(matched);
}

static void tell_peers(struct ms_matched *matched)
{
    for (int i = 0; i < matched->peer_count && matched->route == MS_MATCHED_DIRECT; i++) {
        struct ms_pattern pattern = matched->outgoing;

        pattern.source = matched->peers[i].rank;
        if (!has_finalized(matched, pattern.source))
            ms_task_release(ms_matched_post(matched, true, pattern, NULL, 0));
    }
    matched->has_closed = true;
}

static bool have_peers_closed(const struct ms_matched *matched)
{
    bool have = true;

    for (int i = 0; i < matched->peer_count && matched->route == MS_MATCHED_DIRECT; i++)
        have = have && ms_matched_has_peer_closed(matched, i);
    return have;
}

/* True if it can be destroyed. */
static bool close_if_unused(struct ms_matched *matched)
{
    if (!matched->has_closed && is_unused(matched))
        tell_peers(matched);
    return matched->has_closed && have_peers_closed(matched);
}

/* A task's end may call the program, so it comes without the lock. */
static void destroy_all(struct ms_list *list)
{
    MS_EACH(link, list) {
        struct ms_matched *matched = matched_of(link);

        empty(matched);
        ms_engine_remove_graph();
        ms_matched_release(matched);
    }
}

void ms_matched_reap(void)
{
    struct ms_list closed = {0};

    pthread_mutex_lock(&lock);
    MS_EACH(link, &enlisted) {
        if (!close_if_unused(matched_of(link)))
            continue;
        ms_list_remove(&enlisted, link);
        ms_list_append(&closed, link);
    }
    pthread_mutex_unlock(&lock);
    destroy_all(&closed);
}

void ms_matched_patrol(void)
{
    pthread_mutex_lock(&lock);
    MS_EACH(link, &enlisted)
        ms_matched_watch(matched_of(link));
    pthread_mutex_unlock(&lock);
    ms_matched_reap();
}

/* ---- The end ---- */

static bool is_any_busy(bool checks_devices)
{
    bool is_busy = false;

    pthread_mutex_lock(&lock);
    MS_EACH(link, &enlisted) {
        const struct ms_matched *matched = matched_of(link);
        is_busy =
            is_busy || ms_matched_proxy_is_sending(matched) ||
            !(ms_matched_is_off_stream(matched) || (checks_devices && is_lost(matched->device)));
    }
    pthread_mutex_unlock(&lock);
    return is_busy;
}

/* Gives a bit for each back end whose kernels may have one unseen. */
static unsigned release_programs_kernels(void)
{
    unsigned backends = 0;

    pthread_mutex_lock(&lock);
    MS_EACH(link, &enlisted) {
        struct ms_matched *matched = matched_of(link);

        ms_matched_report_misuse(matched);
        if (matched->handles)
            ms_matched_release_program(matched);
        if (matched->handles || matched->capture)
            backends |= 1U << matched->device->ops->index;
    }
    pthread_mutex_unlock(&lock);
    return backends;
}

void ms_matched_drain(void)
{
    const unsigned backends = release_programs_kernels();
    struct ms_backoff backoff = {0};

    while (is_any_busy(backoff.since && ms_now_ns() - backoff.since > CHECK_DEVICE_AFTER_NS))
        ms_engine_pause(ms_engine_try_pass(), &backoff);
    for (struct ms_device *device = ms_devices; device; device = device->next)
        if (backends >> device->ops->index & 1 && device->ops->await_graphs)
            device->ops->await_graphs(device);
}

static void drop_handles(void *value)
{
    struct ms_matched *matched = value;

    matched->refs -= matched->handles;
}

void ms_matched_close_all(void)
{
    ms_map_clear(&by_handle, drop_handles);
    destroy_all(&enlisted);
    enlisted = (struct ms_list){0};
}
