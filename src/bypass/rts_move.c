/* Gets the data of a send off the device.
 *
 * A send completes only then, since the program may reset the device. So if the receiver does not
 * pull it in time, it is pushed into the receive buffer or spilled to shared host memory. While the
 * program is elsewhere, a worker fills the rings. */
#include "config.h"

#include "bypass/rts_send.h"

#include "bypass/push.h"
#include "bypass/spill.h"
#include "util/log.h"
#include "util/worker.h"

enum {
    FILL_GRACE_NS = 200000,  /* for the program to come to its wait */
    RING_GRACE_NS = 10000000 /* for rings that others have, and that stand still */
};

static struct ms_lock lock; /* for these two */
static size_t ring_count;
static bool has_worker;

static bool take(struct ms_rts_send *send)
{
    return send->is_available && atomic_exchange(&send->is_available, false);
}

static void put_back(struct ms_rts_send *send)
{
    atomic_store_explicit(&send->is_available, true, memory_order_release);
}

/* ---- Moving the data ---- */

static void end_move(struct ms_rts_send *send)
{
    bool has_moved = ms_rts_of(send)->place != MS_RTS_ON_DEVICE;

    if (has_moved)
        send->to->polls_at_move = send->to->segment->polls + 1;
    ms_rndv_end_move(&send->data, has_moved);
}

bool ms_rts_is_receiver_away(const struct ms_rts_send *send)
{
    return send->to->polls_at_move == send->to->segment->polls + 1;
}

bool ms_rts_wants_push(const struct ms_rts_send *send)
{
    return send->data.rndv->wants_push;
}

/* A receiver that has drained some has taken its buffer off the list. */
void ms_rts_push(struct ms_rts_send *send)
{
    if (!take(send))
        return;
    if (!send->data.rndv->drained && ms_rndv_begin_move(&send->data)) {
        ms_push(ms_rts_of(send), &send->data, send->to);
        end_move(send);
    }
    put_back(send);
}

/* The receiver has been promised the data, so a failure ends the job. */
static bool begin_spill(struct ms_rts_send *send, struct ms_copier *copier)
{
    struct ms_rts *rts = ms_rts_of(send);

    if (!ms_rndv_begin_move(&send->data))
        return false;

    struct ms_copy copy = {ms_rts_inline_view(rts), ms_rndv_rest(&send->data),
                           .bytes = rts->bytes - send->data.rndv->drained};
    bool fits = copy.bytes <= MS_RTS_INLINE_BYTES;
    ms_trace("the receiver has not pulled %zu bytes with tag %d, so they spill to shared memory",
             copy.bytes, rts->tag);
    ms_must(fits ? ms_copier_add(copier, &copy)
                 : ms_spill_write(copy.from, copy.bytes, &rts->spill));
    rts->place = fits ? MS_RTS_INLINE : MS_RTS_IN_FILE;
    return true;
}

bool ms_rts_begin_spill(struct ms_rts_send *send, struct ms_copier *copier)
{
    if (!take(send))
        return false;

    bool has_begun = begin_spill(send, copier);
    if (!has_begun)
        put_back(send);
    return has_begun;
}

void ms_rts_end_spill(struct ms_rts_send *send)
{
    end_move(send);
    put_back(send);
}

uint64_t ms_rts_idle_ns(struct ms_rts_send *send)
{
    uint64_t idle_ns = 0;

    if (take(send)) {
        idle_ns = ms_rndv_idle_ns(&send->data);
        put_back(send);
    }
    return idle_ns;
}

/* ---- What a receiver waits for ---- */

static bool is_stuck(struct ms_rndv_send *data)
{
    return ms_rndv_is_refused(data) ||
           (ms_rndv_is_fill_due(data) && !data->block && ms_rndv_idle_ns(data) > RING_GRACE_NS);
}

bool ms_rts_serve(struct ms_rts_send *send)
{
    struct ms_copier copier = {0};

    if (!take(send))
        return false;

    bool spills = is_stuck(&send->data) && begin_spill(send, &copier);
    ms_must(ms_rndv_fill(&send->data, &copier));
    bool copies = spills || !ms_copier_is_empty(&copier);
    ms_must(ms_copier_flush(&copier, MPI_SUCCESS));
    ms_rndv_publish(&send->data);
    if (send->data.rndv->state == MS_RNDV_DONE) /* the program may be far from its wait */
        ms_rndv_release_ring(&send->data);
    if (spills)
        end_move(send);
    put_back(send);
    return copies;
}

bool ms_rts_has_left(struct ms_rts_send *send)
{
    const struct ms_rndv *rndv = send->data.rndv;

    if (rndv->is_pipelined)
        send->served_at = ms_now_ns();
    if (rndv->is_pipelined || rndv->state == MS_RNDV_REFUSED)
        ms_rts_serve(send);
    return rndv->has_moved || rndv->state == MS_RNDV_DONE;
}

static bool keeps_worker(void)
{
    ms_lock(&lock);
    bool keeps = has_worker = ring_count;
    ms_unlock(&lock);
    return keeps;
}

static void fill_rings(struct ms_job *job)
{
    struct ms_backoff backoff = {0};

    (void)job;
    for (; keeps_worker(); ms_backoff_pause_helper(&backoff))
        for (struct ms_rts_send *send = ms_rts_sends; send < ms_rts_sends + ms_rts_send_count;
             send++)
            if (send->has_ring && ms_now_ns() > send->served_at + FILL_GRACE_NS &&
                ms_rts_serve(send))
                backoff = (struct ms_backoff){0};
}

void ms_rts_begin_serving(struct ms_rts_send *send)
{
    static struct ms_job job = {.run = fill_rings};

    put_back(send);
    if (!send->data.rndv->is_pipelined)
        return;
    send->served_at = ms_now_ns();
    ms_lock(&lock);
    bool calls_worker = !has_worker;
    has_worker = true;
    send->has_ring = true;
    ring_count++;
    ms_unlock(&lock);
    if (calls_worker)
        ms_worker_submit(&job);
}

void ms_rts_end_serving(struct ms_rts_send *send)
{
    for (struct ms_backoff backoff = {0}; !take(send);)
        ms_backoff_pause(&backoff);
    if (!send->has_ring)
        return;
    ms_lock(&lock);
    send->has_ring = false;
    ring_count--;
    ms_unlock(&lock);
}

void ms_rts_stop_serving(void)
{
    ms_lock(&lock);
    ring_count = 0;
    ms_unlock(&lock);
}
