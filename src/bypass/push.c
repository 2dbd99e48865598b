/* The list of posted buffers, and the sender's search in it. */
#include "config.h"

#include "bypass/push.h"

#include <string.h>
#include <sys/uio.h>

#include "device/chunks.h"
#include "transport/ipc.h"
#include "util/log.h"

static size_t listed, latest;

/* Entries are used in turn, so a sender's next match mostly follows its last. */
struct ms_posted_buffer *ms_push_list(uint64_t key, const void *placeholder, size_t bytes,
                                      const struct ms_rkey *rkey)
{
    struct ms_segment *own = ms_own_segment();

    if (listed == MS_POSTED_BUFFERS)
        return NULL;
    do
        latest = (latest + 1) % MS_POSTED_BUFFERS;
    while (own->posted_keys[latest]);

    struct ms_posted_buffer *posted = &own->posted[latest];
    posted->placeholder = (uintptr_t)placeholder;
    posted->bytes = bytes;
    posted->rkey = rkey ? *rkey : (struct ms_rkey){0};
    posted->version++;
    atomic_store_explicit(&own->posted_keys[latest], key, memory_order_release);
    listed++;
    return posted;
}

void ms_push_unlist(struct ms_posted_buffer *posted)
{
    struct ms_segment *own = ms_own_segment();

    posted->version++;
    atomic_store_explicit(&own->posted_keys[posted - own->posted], 0, memory_order_relaxed);
    listed--;
}

static bool is_among(uint64_t key, const uint64_t keys[MS_RTS_KEYS])
{
    for (int i = 0; i < MS_RTS_KEYS; i++)
        if (key == keys[i])
            return true;
    return false;
}

/* Copies the entry, which its owner may be changing. Once it is known to have our placeholder, its
 * buffer stays until the move has ended. */
static bool has_matched(const struct ms_rts *rts, pid_t receiver,
                        const struct ms_posted_buffer *entry, struct ms_posted_buffer *posted)
{
    unsigned version = entry->version;
    uint64_t bytes = 0;

    posted->placeholder = entry->placeholder;
    posted->bytes = entry->bytes;
    posted->rkey = entry->rkey;
    process_vm_readv(receiver, &(struct iovec){&bytes, sizeof bytes}, 1,
                     &(struct iovec){(void *)posted->placeholder, sizeof bytes}, 1, 0);
    return bytes == rts->placeholder && version % 2 && entry->version == version;
}

static bool find(const struct ms_rts *rts, struct ms_neighbour *to, struct ms_posted_buffer *posted)
{
    const struct ms_segment *segment = to->segment;
    size_t last = to->last_pushed;
    uint64_t keys[MS_RTS_KEYS];

    ms_rts_keys(rts, keys);
    for (size_t i = 1; i <= MS_POSTED_BUFFERS; i++) {
        size_t at = (last + i) % MS_POSTED_BUFFERS;
        if (is_among(segment->posted_keys[at], keys) &&
            has_matched(rts, to->pid, &segment->posted[at], posted)) {
            to->last_pushed = at;
            return true;
        }
    }
    return false;
}

static bool push_to_device(const struct ms_posted_buffer *posted, struct ms_view data, size_t bytes,
                           struct ms_neighbour *to)
{
    struct ms_copy copy = {.from = data, .bytes = bytes, .shared = true};
    struct ms_copier copier = {0};
    struct ms_mapping *mapping;

    if (!ms_ipc_open(to->endpoint, &posted->rkey, data.device, &copy.to, &mapping))
        return false;
    int err = ms_copier_flush(&copier, ms_copier_add(&copier, &copy));
    ms_ipc_release(mapping);
    return !err;
}

struct host_push {
    pid_t receiver;
    uint64_t at;
    uint64_t head;
};

/* The receiver has yet to read the placeholder, so the bytes that belong there are kept back. */
static int write_chunk(void *arg, char *chunk, size_t offset, size_t bytes)
{
    struct host_push *push = arg;
    size_t kept = offset ? 0 : sizeof push->head;
    struct iovec from = {chunk + kept, bytes - kept};
    struct iovec to = {(void *)(push->at + offset + kept), from.iov_len};

    memcpy(&push->head, chunk, kept);
    return process_vm_writev(push->receiver, &from, 1, &to, 1, 0) == (ssize_t)from.iov_len
               ? MPI_SUCCESS
               : ms_fail(MPI_ERR_OTHER, "cannot write to the receiver's memory");
}

void ms_push(struct ms_rts *rts, const struct ms_rndv_send *send, struct ms_neighbour *to)
{
    const struct ms_view data = ms_rndv_rest(send);
    const bool is_asked = send->rndv->wants_push;
    struct ms_posted_buffer posted = {.bytes = rts->bytes};

    if (is_asked)
        posted.rkey = send->rndv->target;
    else if (!find(rts, to, &posted))
        return;

    size_t bytes = MS_MIN(rts->bytes, posted.bytes);
    struct host_push push = {to->pid, posted.placeholder, 0};
    if (posted.rkey.id && push_to_device(&posted, data, bytes, to)) {
        rts->place = MS_RTS_PUSHED;
    } else if (!posted.rkey.id && !ms_chunks_out(data, bytes, write_chunk, &push)) {
        rts->head = push.head;
        rts->place = MS_RTS_PUSHED_TAIL;
    }
    ms_trace("the receiver has %s %zu bytes with tag %d, and a push into its %s buffer %s",
             is_asked ? "asked for" : "not pulled", bytes, rts->tag,
             posted.rkey.id ? "device" : "host",
             rts->place == MS_RTS_ON_DEVICE ? "has failed" : "has moved them");
    ms_error_forget(); /* the data can still be pulled or spilled */
}
