/* The MPI has matched placeholders to receives in the order of their posting, so receives claim
 * handoffs in that order too, however the program waits for them. */
#include "config.h"

#include "bypass/receipt.h"

enum {
    BATCH_GAP_NS = 5000, /* less than the launch that it may save */
    POLLS_PER_SWEEP = 8
};

static struct ms_list posted; /* those that may yet claim a handoff, in order */
static struct ms_list due;
static _Atomic uint64_t next_order;
static uint64_t last_due_at;

uint64_t ms_receipt_order(void)
{
    return atomic_load_explicit(&next_order, memory_order_acquire);
}

static struct ms_passage *passage_of(struct ms_link *link)
{
    return MS_CONTAINER(link, struct ms_passage, link);
}

void ms_receipt_post(struct ms_passage *receive)
{
    receive->state = MS_PASSAGE_IN_MPI;
    receive->order = ms_receipt_order();
    atomic_store_explicit(&next_order, receive->order + 1, memory_order_release);
    ms_list_append(&posted, &receive->link);
}

static void make_due(struct ms_passage *receive)
{
    receive->state = MS_PASSAGE_DUE;
    ms_list_append(&due, &receive->link);
    last_due_at = ms_now_ns();
}

static int open_buffer(struct ms_passage *receive)
{
    struct ms_buffer *buffer = &receive->buffer;

    ms_buffer_close(buffer);
    if (receive->staged && receive->staged->recv.count) {
        *buffer = receive->staged->recv.pieces->buffer;
        ms_layout_retain(buffer->view.layout);
        return MPI_SUCCESS;
    }

    int err = ms_buffer_open(receive->buf, receive->count, receive->type, NULL, buffer);
    return err ? err : ms_buffer_prepare(buffer, NULL);
}

void ms_receipt_give(struct ms_passage *receive, struct ms_handoff *handoff)
{
    /* After a failure the message is dropped, as the end of a truncated one is. */
    int err = open_buffer(receive);

    if (err)
        receive->buffer.bytes = 0;
    else if (handoff->bytes > receive->buffer.bytes)
        err = ms_fail(MPI_ERR_TRUNCATE,
                      "rank %d sent %zu bytes with tag %d, but the receive has room for %zu; give "
                      "it a larger count",
                      receive->status.MPI_SOURCE, (size_t)handoff->bytes, handoff->tag,
                      receive->buffer.bytes);
    ms_error_keep(&receive->error, err);
    receive->buffer.bytes = MS_MIN(receive->buffer.bytes, handoff->bytes);
    PMPI_Status_set_elements_x(&receive->status, MPI_BYTE, (MPI_Count)receive->buffer.bytes);
    receive->handoff = handoff;
    make_due(receive);
}

struct ms_neighbour *ms_receipt_sender_if_empty(struct ms_circle *circle, const MPI_Status *status)
{
    int bytes = 1;
    int cancelled = 0;

    PMPI_Get_count(status, MPI_BYTE, &bytes);
    if (!bytes)
        PMPI_Test_cancelled(status, &cancelled);
    return bytes || cancelled ? NULL : ms_circle_peer(circle, status->MPI_SOURCE);
}

static bool accepts(const struct ms_passage *receive, const MPI_Status *status)
{
    return (receive->rank == status->MPI_SOURCE || receive->rank == MPI_ANY_SOURCE) &&
           (receive->tag == status->MPI_TAG || receive->tag == MPI_ANY_TAG);
}

/* Polling one may take it and earlier ones off the list, but no later one. */
// NOLINTNEXTLINE(misc-no-recursion): each call is for an earlier receive, and takes it off the list
bool ms_receipt_settle_earlier(const struct ms_circle *circle, const MPI_Status *status,
                               uint64_t order)
{
    MS_EACH(link, &posted) {
        struct ms_passage *earlier = passage_of(link);
        if (earlier->order >= order)
            break;
        if (earlier->circle != circle || !accepts(earlier, status))
            continue;
        ms_receipt_poll(earlier); /* it has a message, or it would have got this one */
        if (earlier->state == MS_PASSAGE_IN_MPI || earlier->state == MS_PASSAGE_EMPTY)
            return false;
    }
    return true;
}

static void unlist(struct ms_passage *receive)
{
    if (!receive->is_blocking)
        ms_list_remove(&posted, &receive->link);
}

// NOLINTNEXTLINE(misc-no-recursion)
static void claim(struct ms_passage *receive)
{
    struct ms_circle *circle = receive->circle;
    const MPI_Status *status = &receive->status;
    const struct ms_neighbour *from = ms_circle_peer(circle, status->MPI_SOURCE);

    if (ms_handoff_peek(circle, from, status->MPI_TAG) &&
        !ms_receipt_settle_earlier(circle, status, receive->after))
        return;
    unlist(receive);

    struct ms_handoff *handoff = ms_handoff_claim(circle, from, status->MPI_TAG);
    if (handoff)
        ms_receipt_give(receive, handoff);
    else
        ms_passage_finish(receive);
}

void ms_receipt_arrive(struct ms_passage *receive)
{
    if (!receive->code && ms_receipt_sender_if_empty(receive->circle, &receive->status)) {
        receive->state = MS_PASSAGE_EMPTY;
        return;
    }
    unlist(receive);
    if (receive->staged)
        make_due(receive);
    else
        ms_passage_finish(receive);
}

// NOLINTNEXTLINE(misc-no-recursion)
void ms_receipt_poll(struct ms_passage *receive)
{
    if (receive->state == MS_PASSAGE_IN_MPI && ms_passage_test(receive))
        ms_receipt_arrive(receive);
    if (receive->state == MS_PASSAGE_EMPTY)
        claim(receive);
}

/* False if it has to be tried again. */
static bool queue_copy(struct ms_passage *receive, struct ms_copier *copier)
{
    const struct ms_buffer *buffer = &receive->buffer;

    if (!receive->handoff) {
        receive->staged->status = receive->status;
        receive->staged->code = receive->code;
        ms_error_keep(&receive->error, ms_staged_copy_out(receive->staged, copier, NULL));
        return true;
    }
    if (!ms_handoff_begin_pull(receive->handoff, buffer->view.device, &receive->pull))
        return false;

    struct ms_copy copy = {buffer->view, receive->pull.from, .bytes = buffer->bytes};
    ms_error_keep(&receive->error, ms_copier_add(copier, &copy));
    return true;
}

static void make_copies(void)
{
    struct ms_copier copier = {0};
    struct ms_list batch = {0};

    MS_EACH(link, &due)
        if (queue_copy(passage_of(link), &copier)) {
            ms_list_remove(&due, link);
            ms_list_append(&batch, link);
        }

    int err = ms_copier_flush(&copier, MPI_SUCCESS);
    MS_EACH(link, &batch) {
        struct ms_passage *receive = passage_of(link);
        if (receive->handoff)
            ms_handoff_end_pull(receive->handoff, &receive->pull);
        receive->handoff = NULL;
        ms_error_keep(&receive->error, err);
        ms_passage_finish(receive);
    }
}

void ms_receipt_serve_all(bool may_wait)
{
    static unsigned polls;

    /* A sender waits for its receive, which may not be one that the program is waiting for. */
    if (++polls % POLLS_PER_SWEEP == 0 && ms_handoff_any())
        MS_EACH(link, &posted)
            ms_receipt_poll(passage_of(link));
    if (due.first && !(may_wait && ms_now_ns() - last_due_at < BATCH_GAP_NS))
        make_copies();
}
