/* A rendezvous: a message whose data stays in the sender's device memory, until one of the two
 * sides copies it. Its descriptor lies in the sender's inbox, and is named by the RTS of a full
 * communicator or of the bypass.
 *
 *   The sender offers   which it fills                  for
 *   its buffer                                          memory that the receiver can map
 *   a packed copy       at the start                    other memory, up to a window of staging
 *   a ring              while the receiver drains it    the rest
 *
 * The receiver pulls what has been filled. Unless it is at that, the sender may move the rest away
 * instead: into the receive buffer, or to the host. It is for the RTS's protocol to say where. Over
 * PCIe a read takes up to twice as long as a write, so there the receiver asks for that first.
 *
 * One thread at a time uses each side. Those that take a copier queue copies with it, and have to
 * be called again when these are done. */
#ifndef MS_TRANSPORT_RNDV_H
#define MS_TRANSPORT_RNDV_H

#include "device/copier.h"

struct ms_endpoint;
struct ms_mapping;

enum {
    MS_RNDVS = 16384,
    MS_RING_STEPS = 2 /* one is filled while the other is drained */
};

/* Who makes each transition, by compare and swap where both could. */
enum ms_rndv_state {
    MS_RNDV_DONE,    /* the receiver has the data, and has let go of the descriptor */
    MS_RNDV_READY,   /* the receiver goes to CLAIMED, or the sender to MOVING */
    MS_RNDV_CLAIMED, /* the receiver goes to PULLING or REFUSED, or after a part to READY */
    MS_RNDV_PULLING, /* it has all that it needs to go to DONE */
    MS_RNDV_REFUSED, /* it cannot map the data. The sender goes to MOVING */
    MS_RNDV_MOVING   /* the sender copies the data to another place, and goes to READY */
};

/* Of a buffer with gaps. */
struct ms_rndv_layout {
    uint64_t unit;  /* 0 if there is none */
    int64_t origin; /* from the start of the data's rkey */
    struct ms_rkey words;
};

struct ms_rndv {
    _Alignas(64) _Atomic enum ms_rndv_state state;
    atomic_bool is_awaited; /* the receiver has come for a ring */
    atomic_bool wants_push; /* it has named a target, and does not pull for a while */
    atomic_bool has_moved;
    bool is_pipelined;  /* through a ring */
    bool is_long;       /* it has a ring, or is over a window: no block takes it whole */
    bool is_unmappable; /* after a refusal: nor can the receiver map anything else */

    /* Bytes of the message. Each lies at its offset modulo the capacity. */
    _Atomic uint64_t filled, drained;
    uint64_t capacity;
    struct ms_rkey rkey;
    struct ms_rndv_layout layout;

    struct ms_rkey target; /* for a push, if the receiver has named one with a CTS or wants_push */
};

/* Whether a message between the device and the neighbour's is better written than read. */
bool ms_rndv_suits_push(const struct ms_endpoint *peer, const struct ms_device *device,
                        size_t bytes);

/* ---- The sender: rndv_send.c ---- */

struct ms_rndv_send {
    struct ms_rndv *rndv; /* NULL unless it is open */
    struct ms_endpoint *to;
    struct ms_view message;
    struct ms_block *block; /* the packed copy, or the ring */
    size_t bytes, queued;
    unsigned pending;           /* copies into the block */
    _Atomic uint64_t flowed_at; /* or 0 */
};

/* When data last went through any ring of this process's, which long reductions use too. */
extern _Atomic uint64_t ms_ring_flowed_at;

/* Whether a buffer that has this rkey can be offered as it is. */
bool ms_rndv_can_offer(const struct ms_endpoint *to, const struct ms_buffer *buffer,
                       const struct ms_rkey *rkey);

/* Whether a message of any other buffer is short enough for a packed copy. */
bool ms_rndv_may_pack(size_t bytes);

/* For the program's thread: what such a message should reserve on its device, within the limits of
 * the pools. That is a packed copy, or else a ring, or nothing where all rings are there. */
struct ms_reservation ms_rndv_staging_for(struct ms_device *device, size_t bytes);

/* The first offers the buffer itself. The second offers a packed copy, or else a ring, from what
 * its device's pools have. Each gives false without a descriptor, and the second also without
 * either. */
bool ms_rndv_open(struct ms_rndv_send *send, struct ms_endpoint *to, const struct ms_buffer *buffer,
                  const struct ms_rkey *rkey);
bool ms_rndv_open_relayed(struct ms_rndv_send *send, struct ms_endpoint *to,
                          const struct ms_buffer *buffer);

/* By which the receiver finds the descriptor. */
uint32_t ms_rndv_number(const struct ms_rndv_send *send);

/* Shows the receiver what has been copied, once that is done. */
void ms_rndv_publish(struct ms_rndv_send *send);

/* Does that, and queues the next copy if there is room for one. */
int ms_rndv_fill(struct ms_rndv_send *send, struct ms_copier *copier);

/* A thread in a legacy call counts its copies down without a lock: see ms_copier_run(). */
static inline bool ms_rndv_is_filling(const struct ms_rndv_send *send)
{
    return __atomic_load_n(&send->pending, __ATOMIC_ACQUIRE);
}

/* Whether the receiver can do the rest by itself, once the queued copies are done. */
static inline bool ms_rndv_is_all_queued(const struct ms_rndv_send *send)
{
    return send->queued == send->bytes;
}

/* Whether the receiver waits for the sender to fill a ring. */
static inline bool ms_rndv_is_fill_due(const struct ms_rndv_send *send)
{
    return send->rndv->is_awaited && !send->rndv->has_moved && !ms_rndv_is_all_queued(send);
}

/* Whether the receiver cannot map the data, so that it has to be moved. */
bool ms_rndv_is_refused(const struct ms_rndv_send *send);

/* For how long nothing has been filled or drained, counted from the first such question. A message
 * that waits for a ring counts the flow of those that have one. */
uint64_t ms_rndv_idle_ns(struct ms_rndv_send *send);

/* With no copy pending. False while the receiver pulls. The move is of what has not been drained,
 * which lies at ms_rndv_rest(). It may end with the data where it was. */
bool ms_rndv_begin_move(struct ms_rndv_send *send);
struct ms_view ms_rndv_rest(const struct ms_rndv_send *send);
void ms_rndv_end_move(struct ms_rndv_send *send, bool has_moved);

/* With no copy pending, once the receiver pulls no more: leaves its ring, if any, to others. */
void ms_rndv_release_ring(struct ms_rndv_send *send);

/* When no copy is pending, and the data has moved or the receiver does not look for it. It takes
 * one that is not open, too. */
void ms_rndv_close(struct ms_rndv_send *send);

/* At the end, when the inbox goes. */
void ms_rndv_forget_all(void);

/* ---- The receiver: rndv_receive.c ---- */

struct ms_rndv_receive {
    struct ms_rndv *rndv; /* NULL once it has let go */
    struct ms_endpoint *from;
    struct ms_view data; /* once it is mapped */
    struct ms_mapping *mapping;
    struct ms_remote_layout *layout;
    size_t queued;
    uint64_t pulls_from; /* if it wants a push: the time at which it gives that up */
    unsigned pending;    /* copies */
    bool has_claim, has_refused;
};

enum ms_pull_state {
    MS_PULL_WAITING, /* for the sender, to fill or to move the data */
    MS_PULL_PARTLY,  /* copies are queued, and more will follow */
    MS_PULL_LAST,    /* the last copies are queued */
    MS_PULL_MOVED,   /* what has not been drained is elsewhere. The receiver sees to that */
    MS_PULL_DONE
};

void ms_rndv_attach(struct ms_rndv_receive *receive, struct ms_endpoint *from, uint32_t number);

/* Before the first pull: asks for a push into the target, if the link calls for that. It has room
 * for the whole message. */
void ms_rndv_ask_for_push(struct ms_rndv_receive *receive, const struct ms_device *device,
                          const struct ms_rkey *target);

static inline bool ms_rndv_is_pulling(const struct ms_rndv_receive *receive)
{
    return __atomic_load_n(&receive->pending, __ATOMIC_ACQUIRE);
}

/* Copies the first bytes of the message. device maps the data, and may be NULL if to is in host
 * memory. Without a copier, it only takes note of the copies that are done. */
enum ms_pull_state ms_rndv_pull(struct ms_rndv_receive *receive, struct ms_view to, size_t bytes,
                                struct ms_device *device, struct ms_copier *copier);

/* After MS_PULL_DONE or MS_PULL_MOVED: tells the sender, and lets go. */
void ms_rndv_finish(struct ms_rndv_receive *receive);

/* Lets go without a word, between two pulls. It takes one that has let go, too. */
void ms_rndv_detach(struct ms_rndv_receive *receive);

#endif
