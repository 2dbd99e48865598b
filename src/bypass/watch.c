/* The table of watched requests. This is in the path of programs that use no device, so it keeps
 * its passages for the next time, and needs no atomic operation. */
#include "config.h"

#include "bypass/watch.h"

#include "util/memory.h"

enum {
    BUCKET_BITS = 12
};

atomic_size_t ms_watch_count;

static struct ms_passage *buckets[1 << BUCKET_BITS];
static struct ms_passage *spares;

static struct ms_passage **bucket_of(MPI_Request request)
{
    return &buckets[MS_KEY(request) * 0x9e3779b97f4a7c15U >> (64 - BUCKET_BITS)];
}

static void count_up(size_t step)
{
    atomic_store_explicit(&ms_watch_count, ms_watch_count + step, memory_order_relaxed);
}

static void describe(struct ms_passage *passage, const struct ms_watched *receive,
                     struct ms_circle *circle)
{
    passage->circle = circle;
    passage->name = receive->name;
    passage->buf = receive->buf;
    passage->count = receive->count;
    passage->type = receive->type;
    passage->rank = receive->source;
    passage->tag = receive->tag;
    passage->after = receive->after;
    circle->refs++;
}

int ms_watch_look_behind(const struct ms_watched *receive, MPI_Status *status)
{
    struct ms_circle *circle = ms_circle_find(receive->comm);
    const struct ms_neighbour *from = circle ? ms_circle_peer(circle, status->MPI_SOURCE) : NULL;

    if (!from)
        return MPI_SUCCESS;
    ms_bypass_lock();
    if (!ms_handoff_peek(circle, from, status->MPI_TAG)) {
        ms_handoff_claim(circle, from, status->MPI_TAG);
        ms_bypass_unlock();
        return MPI_SUCCESS;
    }

    struct ms_passage passage = {
        .persistent = MPI_REQUEST_NULL, .status = *status, .is_blocking = true};
    describe(&passage, receive, circle);
    ms_receipt_arrive(&passage);
    ms_bypass_unlock();
    ms_passage_wait(&passage);
    int err = ms_passage_result(&passage, status);
    ms_passage_clear(&passage);
    return ms_raise(receive->comm, err);
}

/* The MPI has the receive already, so a failure ends the job. */
static struct ms_passage *take_spare(void)
{
    struct ms_passage *passage = spares;

    if (passage) {
        spares = passage->next;
        return passage;
    }
    if (!(passage = ms_calloc(1, sizeof *passage)))
        ms_error_abort(ms_fail(MPI_ERR_NO_MEM, "no host memory to keep track of a receive"));
    passage->persistent = MPI_REQUEST_NULL;
    passage->is_watched = true;
    return passage;
}

int ms_watch_request(const struct ms_watched *receive, const MPI_Request *request, bool persistent,
                     int code)
{
    struct ms_circle *circle = code ? NULL : ms_circle_find(receive->comm);

    if (!ms_circle_may_hear(circle, receive->source))
        return code;

    ms_bypass_lock();
    struct ms_passage *passage = take_spare();
    describe(passage, receive, circle);
    ms_passage_keep_type(passage);
    passage->inner = *request;
    passage->is_reusable = persistent;
    passage->is_started = !persistent;
    passage->next = *bucket_of(*request);
    *bucket_of(*request) = passage;
    count_up(1);
    if (!persistent)
        ms_receipt_post(passage);
    ms_bypass_unlock();
    return MPI_SUCCESS;
}

struct ms_passage *ms_watch_find(MPI_Request request)
{
    struct ms_passage *passage = *bucket_of(request);

    /* The MPI may have given the handle of a busy one to another request already. */
    while (passage && (passage->inner != request || passage->is_busy))
        passage = passage->next;
    return passage;
}

static void unlist(const struct ms_passage *passage)
{
    struct ms_passage **at = bucket_of(passage->inner);

    while (*at != passage)
        at = &(*at)->next;
    *at = passage->next;
    count_up(SIZE_MAX);
}

void ms_watch_retire(struct ms_passage *receive)
{
    receive->is_busy = receive->is_started = false;
    if (receive->error.code)
        ms_error_clear(&receive->error);
    if (receive->is_reusable)
        return;
    unlist(receive);
    ms_passage_clear(receive);
    receive->next = spares;
    spares = receive;
}

int ms_watch_start(int count, MPI_Request *requests)
{
    ms_bypass_lock(); /* so that the MPI's order is ours */
    int code = count == 1 ? PMPI_Start(requests) : PMPI_Startall(count, requests);
    for (int i = 0; i < count && !code; i++) {
        struct ms_passage *receive = ms_watch_find(requests[i]);
        if (!receive || receive->is_started)
            continue;
        receive->is_started = true;
        receive->after = ms_receipt_order();
        ms_receipt_post(receive);
    }
    ms_bypass_unlock();
    return code;
}

int ms_watch_free(MPI_Request *request)
{
    ms_bypass_lock();
    struct ms_passage *receive = request ? ms_watch_find(*request) : NULL;
    if (receive) {
        unlist(receive);
        receive->is_watched = false;
        /* Whatever is left of the MPI's request is then the passage's to free. */
        if (receive->is_reusable || receive->state != MS_PASSAGE_IN_MPI)
            receive->persistent = receive->inner;
        *request = MPI_REQUEST_NULL;
    }
    ms_bypass_unlock();
    ms_passage_free(receive);
    return receive ? MPI_SUCCESS : PMPI_Request_free(request);
}

void ms_watch_close(void)
{
    for (size_t i = 0; i < sizeof buckets / sizeof(void *) && ms_watch_count; i++)
        while (buckets[i]) {
            buckets[i]->is_reusable = false;
            ms_watch_retire(buckets[i]);
        }
    for (struct ms_passage *next; spares; spares = next) {
        next = spares->next;
        free(spares);
    }
}
