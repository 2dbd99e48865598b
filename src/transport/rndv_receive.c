/* The receiver's side of rndv.h. */
#include "config.h"

#include "transport/rndv.h"

#include "transport/ipc.h"
#include "transport/link_type.h"
#include "util/error.h"
#include "util/log.h"
#include "util/memory.h"

enum {
    LEAST_PUSHED_BYTES = 1 << 20, /* below which the trip to the sender costs more */
    PUSHED_BYTES_PER_NS = 25
};

/* Stands for the sender's layout, of which the copy kernel needs only the words and the unit. */
struct ms_remote_layout {
    struct ms_mapping *mapping;
    struct ms_layout layout;
    struct ms_layout_copy copy;
    struct ms_block words;
};

void ms_rndv_attach(struct ms_rndv_receive *receive, struct ms_endpoint *from, uint32_t number)
{
    *receive = (struct ms_rndv_receive){.rndv = &from->inbox->rndvs[number], .from = from};
}

bool ms_rndv_suits_push(const struct ms_endpoint *peer, const struct ms_device *device,
                        size_t bytes)
{
    return bytes >= LEAST_PUSHED_BYTES && device && peer->inbox &&
           ms_link_type_between(ms_self, peer, device) >= MS_PCIE;
}

/* The sender may be far from its wait, so it gets as long as a pull would cost more. */
void ms_rndv_ask_for_push(struct ms_rndv_receive *receive, const struct ms_device *device,
                          const struct ms_rkey *target)
{
    struct ms_rndv *rndv = receive->rndv;

    if (!target->id || rndv->is_pipelined ||
        !ms_rndv_suits_push(receive->from, device, rndv->capacity))
        return;
    rndv->target = *target;
    rndv->wants_push = true;
    receive->pulls_from = ms_now_ns() + rndv->capacity / PUSHED_BYTES_PER_NS;
}

static bool awaits_push(const struct ms_rndv_receive *receive)
{
    return receive->pulls_from && !receive->rndv->has_moved && ms_now_ns() < receive->pulls_from;
}

static void unmap(struct ms_rndv_receive *receive)
{
    ms_ipc_release(receive->mapping);
    if (receive->layout)
        ms_ipc_release(receive->layout->mapping);
    free(receive->layout);
    receive->mapping = NULL;
    receive->layout = NULL;
    receive->data = (struct ms_view){0};
}

static bool map_layout(struct ms_rndv_receive *receive)
{
    const struct ms_rndv_layout *offered = &receive->rndv->layout;
    struct ms_remote_layout *remote = receive->layout = ms_calloc(1, sizeof *remote);
    struct ms_view *data = &receive->data;
    struct ms_view words;

    if (!remote ||
        !ms_ipc_open(receive->from, &offered->words, data->device, &words, &remote->mapping))
        return false;
    remote->words.at = words.at;
    remote->copy = (struct ms_layout_copy){.device = data->device, .words = &remote->words};
    remote->layout = (struct ms_layout){.unit = (unsigned)offered->unit, .copies = &remote->copy};
    data->at = (char *)((uintptr_t)data->at + (uintptr_t)offered->origin);
    data->layout = &remote->layout;
    return true;
}

/* A receive into host memory borrows a device, which the program may have reset since. */
static struct ms_device *borrow_device(const struct ms_rndv_receive *receive)
{
    const struct ms_rkey *rkey = &receive->rndv->rkey;
    struct ms_device *device = ms_device_newest((int)rkey->backend);

    if (receive->from == ms_self)
        return (struct ms_device *)(uintptr_t)rkey->device;
    if (device && !ms_lock_is_held(MS_LOCK_ENGINE) && device->ops->check(device)) {
        ms_error_forget();
        return NULL;
    }
    return device;
}

static bool map(struct ms_rndv_receive *receive, struct ms_device *device)
{
    const struct ms_rndv *rndv = receive->rndv;

    if (receive->data.device && (!device || device == receive->data.device))
        return true;
    unmap(receive);
    device = device ? device : borrow_device(receive);
    return device &&
           ms_ipc_open(receive->from, &rndv->rkey, device, &receive->data, &receive->mapping) &&
           (!rndv->layout.unit || map_layout(receive));
}

/* False if there is nothing new, or the sender is moving the data. */
static bool claim(struct ms_rndv_receive *receive)
{
    struct ms_rndv *rndv = receive->rndv;
    enum ms_rndv_state ready = MS_RNDV_READY;

    if (rndv->filled == receive->queued && !rndv->has_moved)
        return false;
    receive->has_claim = atomic_compare_exchange_strong(&rndv->state, &ready, MS_RNDV_CLAIMED);
    return receive->has_claim;
}

static void end_claim(struct ms_rndv_receive *receive, enum ms_rndv_state state)
{
    receive->rndv->drained = receive->queued;
    receive->rndv->state = state;
    receive->has_claim = false;
}

/* Takes one step of a ring at a time, so that the sender can fill the other. The sender has been
 * told that the data is taken, so a failure ends the job. */
static void queue_step(struct ms_rndv_receive *receive, struct ms_view to, size_t bytes,
                       struct ms_copier *copier)
{
    const struct ms_rndv *rndv = receive->rndv;
    size_t offset = receive->queued % rndv->capacity;
    size_t ready = MS_MIN(rndv->filled, bytes) - receive->queued;
    size_t step = rndv->is_pipelined ? rndv->capacity / MS_RING_STEPS : rndv->capacity;
    struct ms_copy copy = {ms_view_from(to, receive->queued), ms_view_from(receive->data, offset),
                           MS_MIN(ready, step), .pending = &receive->pending};

    copy.shared = rndv->is_long; /* its wait may be on another stream, while this kernel runs on */
    ms_must(ms_copier_add(copier, &copy));
    receive->queued += copy.bytes;
}

static enum ms_pull_state begin_step(struct ms_rndv_receive *receive, struct ms_view to,
                                     size_t bytes, struct ms_device *device,
                                     struct ms_copier *copier)
{
    struct ms_rndv *rndv = receive->rndv;

    if (rndv->is_pipelined && !rndv->is_awaited)
        rndv->is_awaited = true;
    if (awaits_push(receive) || !claim(receive))
        return MS_PULL_WAITING;
    if (rndv->has_moved)
        return MS_PULL_MOVED;
    if (!map(receive, device)) {
        unmap(receive);
        rndv->is_unmappable = receive->from->unmappable;
        receive->has_refused = true;
        ms_trace("refusing %zu bytes, since the sender's memory cannot be mapped here", bytes);
        end_claim(receive, MS_RNDV_REFUSED);
        return MS_PULL_WAITING;
    }
    queue_step(receive, to, bytes, copier);
    if (receive->queued < bytes)
        return MS_PULL_PARTLY;
    atomic_store_explicit(&rndv->state, MS_RNDV_PULLING, memory_order_release);
    return MS_PULL_LAST;
}

enum ms_pull_state ms_rndv_pull(struct ms_rndv_receive *receive, struct ms_view to, size_t bytes,
                                struct ms_device *device, struct ms_copier *copier)
{
    bool is_last = receive->has_claim && receive->queued == bytes;

    if (ms_rndv_is_pulling(receive))
        return is_last ? MS_PULL_LAST : MS_PULL_PARTLY;
    if (is_last)
        return MS_PULL_DONE;
    if (receive->has_claim)
        end_claim(receive, MS_RNDV_READY);
    return copier ? begin_step(receive, to, bytes, device, copier) : MS_PULL_WAITING;
}

void ms_rndv_detach(struct ms_rndv_receive *receive)
{
    unmap(receive);
    receive->rndv = NULL;
}

void ms_rndv_finish(struct ms_rndv_receive *receive)
{
    struct ms_rndv *rndv = receive->rndv;

    ms_rndv_detach(receive);
    rndv->state = MS_RNDV_DONE; /* the sender may use it again, so this is our last touch */
}
