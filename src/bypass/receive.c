/* Posted receives are kept by their keys, so that an RTS leads to the few that could have its
 * placeholder, however many others there are. */
#include "config.h"

#include "bypass/receive.h"

#include "bypass/push.h"
#include "engine/engine.h"
#include "engine/progress.h"
#include "transport/reach.h"
#include "util/log.h"

enum {
    BUCKET_BITS = 14,
    BATCH_GAP_NS = 5000, /* less than the launch that it may save */
    POLLS_PER_SWEEP = 8,
    RTS_PER_SWEEP = 64
};

static struct ms_list buckets[1 << BUCKET_BITS];
static struct ms_bypass_op *latest; /* of the posted ones */
static struct ms_list due;
static atomic_size_t unfinished; /* those that are due, and those whose copies are being made */
static uint64_t last_due_at;

static struct ms_bypass_op *op_of(struct ms_link *link)
{
    return MS_CONTAINER(link, struct ms_bypass_op, link);
}

static struct ms_list *bucket_of(uint64_t key)
{
    return &buckets[key >> (64 - BUCKET_BITS)];
}

int ms_receive_aim(struct ms_bypass_op *receive, struct ms_side *side)
{
    receive->target = (struct ms_elements){side->buf, side->count, NULL};
    int err = ms_rts_receive_type(&receive->target, &side->type);
    ms_layout_retain(receive->target.layout);
    return err;
}

static struct ms_view target_view(const struct ms_bypass_op *receive)
{
    const struct ms_elements *target = &receive->target;

    return ms_view_of_elements(target->buf, (size_t)target->count, target->layout);
}

/* The program's buffer, if the MPI has a shadow of it. */
static struct ms_buffer *shadowed_buffer(const struct ms_bypass_op *receive)
{
    return receive->staged && receive->staged->recv.count ? &receive->staged->recv.pieces->buffer
                                                          : NULL;
}

static void list_for_push(struct ms_bypass_op *receive, size_t bytes)
{
    struct ms_buffer *buffer = shadowed_buffer(receive);
    struct ms_view target = target_view(receive);
    struct ms_rkey rkey;

    if (buffer && receive->persistent != MPI_REQUEST_NULL)
        ms_buffer_refresh(buffer, false);
    if (buffer)
        ms_export_buffer(buffer, false, ms_bypass_export_holder(receive), &rkey);
    if (!target.layout && (!buffer || rkey.id))
        receive->posted = ms_push_list(receive->key, target.at, bytes, buffer ? &rkey : NULL);
}

/* The program may know that a receive whose request it has freed is over. */
static bool overlap(const struct ms_bypass_op *earlier, const struct ms_bypass_op *later)
{
    return earlier->is_watched && earlier->target.buf == later->target.buf &&
           earlier->target.layout == later->target.layout;
}

void ms_receive_post(struct ms_bypass_op *receive)
{
    size_t bytes = ms_elements_bytes(&receive->target);

    ms_bypass_enter(receive, MS_BYPASS_IN_MPI);
    receive->key = ms_rts_key(receive->comm->context, receive->rank, receive->tag);
    ms_list_append(bucket_of(receive->key), &receive->link);
    receive->shares_buffer = latest && overlap(latest, receive);
    if (receive->shares_buffer)
        latest->shares_buffer = true;
    latest = receive;
    if (bytes > MS_RTS_INLINE_BYTES && ms_devices)
        list_for_push(receive, bytes);
}

void ms_receive_unpost(struct ms_bypass_op *receive)
{
    if (receive->key)
        ms_list_remove(bucket_of(receive->key), &receive->link);
    if (receive->posted)
        ms_push_unlist(receive->posted);
    if (latest == receive)
        latest = NULL;
    receive->key = 0;
    receive->posted = NULL;
}

static void make_due(struct ms_bypass_op *receive)
{
    ms_bypass_enter(receive, MS_BYPASS_DUE);
    ms_list_append(&due, &receive->link);
    unfinished++;
    last_due_at = ms_now_ns();
}

static int open_buffer(struct ms_bypass_op *receive)
{
    const struct ms_buffer *shadowed = shadowed_buffer(receive);
    struct ms_buffer *buffer = &receive->buffer;

    ms_buffer_close(buffer);
    if (shadowed) {
        *buffer = *shadowed;
        ms_layout_retain(buffer->view.layout);
        return MPI_SUCCESS;
    }

    int err = ms_buffer_open_elements(&receive->target, buffer);
    return err ? err : ms_buffer_prepare(buffer, NULL);
}

/* Opens as much of the buffer as a message fills. After a failure the message is dropped, as the
 * end of a truncated one is. */
static void open_for(struct ms_bypass_op *receive, size_t bytes)
{
    int err = open_buffer(receive);

    if (err)
        receive->buffer.bytes = 0;
    else if (bytes > receive->buffer.bytes)
        err = ms_fail(MPI_ERR_TRUNCATE,
                      "rank %d sent %zu bytes with tag %d, but the receive has room for %zu; give "
                      "it a larger count",
                      receive->status.MPI_SOURCE, bytes, receive->status.MPI_TAG,
                      receive->buffer.bytes);
    ms_error_keep(&receive->error, err);
    receive->buffer.bytes = MS_MIN(receive->buffer.bytes, bytes);
    PMPI_Status_set_elements_x(&receive->status, MPI_BYTE, (MPI_Count)receive->buffer.bytes);
}

static void ask_for_push(struct ms_bypass_op *receive)
{
    struct ms_buffer *buffer = &receive->buffer;
    struct ms_rkey target;

    if (buffer->bytes < receive->rts->bytes ||
        !ms_rndv_suits_push(receive->pull.from, buffer->view.device, buffer->bytes))
        return;
    ms_export_buffer(buffer, false, NULL, &target);
    ms_rndv_ask_for_push(&receive->pull, buffer->view.device, &target);
}

void ms_receive_rts(struct ms_bypass_op *receive, struct ms_rts *rts)
{
    open_for(receive, rts->bytes);
    ms_trace("%s: got the placeholder of %zu bytes from rank %d", receive->name, (size_t)rts->bytes,
             receive->status.MPI_SOURCE);
    receive->rts = rts;
    ms_rts_attach(rts, &receive->pull);
    ask_for_push(receive);
    if (ms_progress_start()) /* whose watchdog closes mappings */
        ms_error_forget();
    make_due(receive);
}

void ms_receive_bytes(struct ms_bypass_op *receive, const void *data, size_t bytes)
{
    open_for(receive, bytes);
    ms_error_keep(&receive->error,
                  ms_copy_now(receive->buffer.view, ms_view_of_host(data), receive->buffer.bytes));
    ms_bypass_enter(receive, MS_BYPASS_DONE);
}

/* Only a CUDA-aware MPI has a target in device memory. Its sender waits, so a failure ends the job.
 */
static uint64_t read_placeholder(struct ms_bypass_op *receive)
{
    struct ms_view from = target_view(receive);
    uint64_t bytes = 0;

    if (!shadowed_buffer(receive) && !receive->is_watched && !open_buffer(receive))
        from = receive->buffer.view;
    ms_must(ms_copy_now(ms_view_of_host(&bytes), from, sizeof bytes));
    return bytes;
}

/* MPI forbids receives that overlap, but bandwidth benchmarks post many into one buffer. Their
 * placeholders overwrite each other, and any of their messages is as good as another. */
static struct ms_rts *claim_any(const struct ms_bypass_op *receive)
{
    const struct ms_rts *rts = ms_rts_find(receive->comm, &receive->status);

    return rts && rts->bytes <= ms_elements_bytes(&receive->target)
               ? ms_rts_claim(receive->comm, &receive->status, rts->placeholder)
               : NULL;
}

static struct ms_rts *claim(struct ms_bypass_op *receive)
{
    if (receive->code || !ms_rts_may_be_placeholder(receive->comm, &receive->status))
        return NULL;

    struct ms_rts *rts = ms_rts_claim(receive->comm, &receive->status, read_placeholder(receive));
    return rts || !receive->shares_buffer ? rts : claim_any(receive);
}

void ms_receive_arrive(struct ms_bypass_op *receive)
{
    struct ms_rts *rts = claim(receive);

    ms_receive_unpost(receive);
    if (rts)
        ms_receive_rts(receive, rts);
    else if (receive->staged)
        make_due(receive);
    else
        ms_bypass_enter(receive, MS_BYPASS_DONE);
}

/* MPICH 5's MPI_Request_get_status leaves a persistent request inactive. */
static bool may_look_at(const struct ms_bypass_op *receive)
{
    return !(receive->is_watched && receive->is_persistent);
}

/* Receives with one key are matched in the order of their posting, so this stops at the first that
 * is not complete. Should a later one have a placeholder, its sender makes the copy. */
static void poll_posted(uint64_t key)
{
    MS_EACH(link, bucket_of(key)) {
        struct ms_bypass_op *receive = op_of(link);
        if (receive->key != key || !may_look_at(receive))
            continue;
        if (!ms_bypass_test(receive))
            return;

        bool has_failed = receive->code; /* then its handler may have changed the list */
        ms_receive_arrive(receive);
        if (has_failed)
            return;
    }
}

/* A sender waits for its receive, which may not be one that the program is waiting for. */
static void sweep(void)
{
    const struct ms_rts *rts;
    uint64_t keys[MS_RTS_KEYS];

    for (int i = 0; i < RTS_PER_SWEEP && (rts = ms_rts_next_unclaimed()); i++) {
        if (rts->place != MS_RTS_ON_DEVICE)
            continue;
        ms_rts_keys(rts, keys);
        for (int k = 0; k < MS_RTS_KEYS; k++)
            poll_posted(keys[k]);
    }
}

static enum ms_pull_state pull(struct ms_bypass_op *receive, struct ms_copier *copier)
{
    const struct ms_buffer *to = &receive->buffer;

    /* The receive may be older than the sender's beacon, and one into host memory has not looked.
     */
    if (!to->view.device ||
        ms_reach_is_untried(receive->pull.from, &receive->pull.rndv->rkey, to->view.device))
        ms_engine_look_around();
    return ms_rndv_pull(&receive->pull, to->view, to->bytes, to->view.device, copier);
}

/* True if these are its last. */
static bool queue_copies(struct ms_bypass_op *receive, struct ms_copier *copier)
{
    if (!receive->rts) {
        receive->staged->status = receive->status;
        receive->staged->code = receive->code;
        ms_error_keep(&receive->error, ms_staged_copy_out(receive->staged, copier, NULL));
        return true;
    }

    enum ms_pull_state state = pull(receive, copier);
    if (state == MS_PULL_MOVED)
        ms_error_keep(&receive->error, ms_rts_take_moved(receive->rts, &receive->buffer,
                                                         receive->pull.queued, copier));
    return state == MS_PULL_MOVED || state == MS_PULL_LAST;
}

static void complete(struct ms_bypass_op *receive, int err)
{
    if (receive->rts)
        ms_rndv_finish(&receive->pull);
    receive->rts = NULL;
    ms_error_keep(&receive->error, err);
    ms_bypass_enter(receive, MS_BYPASS_DONE);
    unfinished--;
}

/* Leaves those on the list that have more to come. */
static void make_copies(struct ms_list *receives)
{
    struct ms_copier copier = {0};
    struct ms_list last = {0};

    MS_EACH(link, receives)
        if (queue_copies(op_of(link), &copier)) {
            ms_list_remove(receives, link);
            ms_list_append(&last, link);
        }

    int err = ms_copier_flush(&copier, MPI_SUCCESS);
    MS_EACH(link, receives) {
        if (!err) {
            pull(op_of(link), NULL);
        } else if (op_of(link)->pull.has_claim) {
            ms_list_remove(receives, link);
            ms_list_append(&last, link);
        }
    }
    MS_EACH(link, &last)
        complete(op_of(link), err);
}

static struct ms_list take_due(bool may_wait)
{
    atomic_uint *polls = &ms_own_segment()->polls;
    unsigned poll = atomic_load_explicit(polls, memory_order_relaxed) + 1;
    struct ms_list taken = {0};

    ms_bypass_lock();
    atomic_store_explicit(polls, poll, memory_order_relaxed);
    if (poll % POLLS_PER_SWEEP == 0 && ms_rts_is_expected())
        sweep();
    if (due.first && !(may_wait && ms_now_ns() - last_due_at < BATCH_GAP_NS))
        taken = ms_list_take(&due);
    ms_bypass_unlock();
    return taken;
}

void ms_receive_progress(bool may_wait)
{
    if (!ms_rts_is_expected() && !unfinished)
        return;

    struct ms_list taken = take_due(may_wait);
    if (taken.first)
        make_copies(&taken);
    if (!taken.first)
        return;
    ms_bypass_lock();
    MS_EACH(link, &taken)
        ms_list_append(&due, link);
    ms_bypass_unlock();
}

bool ms_receive_is_any_unfinished(void)
{
    ms_bypass_lock();
    bool is = ms_rts_is_expected() || unfinished;
    ms_bypass_unlock();
    return is;
}
