/* A transfer: one send or one receive on a full stream communicator, as a task. The program's
 * point-to-point calls make them, and so do collectives. */
#ifndef MS_P2P_TRANSFER_H
#define MS_P2P_TRANSFER_H

#include "engine/task.h"
#include "p2p/match.h"
#include "p2p/protocol.h"
#include "p2p/rndv.h"
#include "transport/bulk.h"

struct ms_transfer_spec {
    bool sends;
    bool synchronous, persistent;
    bool snapshot;             /* the buffer is read before the call returns; legacy calls only */
    struct ms_pattern pattern; /* for a send, source is the destination */
    struct ms_buffer buffer;
    struct ms_rkey rkey; /* on the buffer, if peers can map it */
};

enum ms_phase {
    MS_UNMATCHED,
    MS_FETCHING, /* the data of a pending send has been asked for... */
    MS_READY,    /* ...and its sender has that on the host */
    MS_AGREED,   /* matched, with a rendezvous */
    MS_COPYING,  /* this side makes the last copy */
    MS_IN_BULK,
    MS_ENDED /* only copies in flight are left */
};

/* What changes while a transfer runs. */
struct ms_transfer_state {
    enum ms_phase phase;
    bool in_bulk, owes_done;
    bool is_pending;       /* see pending.h */
    bool has_begun_native; /* see engine/native.h */
    struct ms_peer peer;
    uint64_t id, peer_id;
    size_t offered; /* the bytes that the sender has */
    size_t length;  /* those that the receiver has yet to take */
    size_t pulled;  /* before the rest went another way */
    union {
        struct ms_send_rndv send;
        struct ms_receive_rndv receive;
    };
    uint64_t waits_since; /* for its window to slide */
    struct ms_staging staging;

    /* The copy that this side is making, step by step: see pipeline.h. */
    struct ms_view to, from;
    size_t total, queued, copied;
    unsigned pending;
    bool shared;
    const struct ms_gate *helper; /* that has queued its latest copies, or NULL: see help.h */
};

struct ms_transfer {
    struct ms_task task;
    struct ms_transfer_spec spec;
    struct ms_exported *exported; /* if the life of its buffer is declared */
    bool zero_copy;               /* a send that offers the buffer itself */
    bool lacks_credit;            /* a small send that is not packed ahead: see pending.h */
    struct ms_block *early;       /* the message, packed before the start */
    struct ms_arrival *message;   /* for a receive, one that a matched probe has taken */
    struct ms_posted posted;      /* the link also serves while it is suspended, pending or long */
    uint64_t epoch;               /* if it is suspended at its start... */
    const struct ms_gate *hurried_by; /* in a graph, the start that tries to complete it */
    uint8_t ordinal;                  /* ...and its place in that */
    struct ms_bulk *bulk;             /* made when first needed */
    struct ms_transfer_state state;
};

extern const struct ms_task_ops ms_send_ops, ms_receive_ops;
extern const struct ms_kernel_route ms_message_route;

/* Takes its own reference to the buffer's layout. */
int ms_transfer_create(struct ms_comm *comm, const char *name, const struct ms_transfer_spec *spec,
                       struct ms_transfer **transfer);

/* Whether a send to rank can offer the buffer itself. */
bool ms_transfer_can_offer(const struct ms_comm *comm, int rank, const struct ms_buffer *buffer,
                           const struct ms_rkey *rkey);

/* Adds to a task's estimate and reservations what a transfer of this buffer is likely to need. True
 * for a send that will offer the buffer itself. A send that is packed early needs none of this. */
bool ms_transfer_estimate(struct ms_task *task, bool sends, int rank,
                          const struct ms_buffer *buffer, const struct ms_rkey *rkey);

/* Whether copies that it has queued are not done. */
bool ms_transfer_has_copies(const struct ms_transfer *transfer);

/* Such a message is gone as soon as it is sent, so with credit it can do without a transfer. */
static inline bool ms_send_is_eager(struct ms_view message, size_t bytes)
{
    return bytes <= MS_EAGER_BYTES && !message.device;
}

/* With the engine's lock. False, with nothing sent, if it has no credit. */
bool ms_send_eagerly(const struct ms_task *task, const struct ms_pattern *pattern,
                     struct ms_view message, size_t bytes);

ms_deliver_fn ms_transfer_deliver;

void ms_transfer_close(void);

/* The rest is what send.c and receive.c share. */

static inline struct ms_transfer *ms_transfer_of(const struct ms_task *task)
{
    return MS_CONTAINER(task, struct ms_transfer, task);
}

/* As those of collectives and of matched requests have. Kernels do not match these. */
static inline bool ms_transfer_has_own_context(const struct ms_transfer *transfer)
{
    return transfer->spec.pattern.context != transfer->task.comm->context;
}

static inline struct ms_gate *ms_transfer_server(const struct ms_transfer *transfer)
{
    return (transfer->task.parent ? transfer->task.parent : &transfer->task)->server;
}

/* Whether a worker would have to make its copies. */
static inline bool ms_transfer_is_unattended(const struct ms_transfer *transfer)
{
    return !ms_transfer_server(transfer) || transfer->task.deferred_at;
}

/* For prepare: brings what is known of the buffer up to date, and exports it. */
void ms_transfer_refresh(struct ms_transfer *transfer, const struct ms_place *place);

/* Gives the transfer an id that messages can name. */
void ms_transfer_enroll(struct ms_transfer *transfer);

/* Sends a message about the transfer to its peer. */
void ms_transfer_tell(struct ms_transfer *transfer, struct ms_envelope envelope,
                      const void *payload);

void ms_transfer_begin_copy(struct ms_transfer *transfer, struct ms_view to, struct ms_view from,
                            size_t total);

/* A thread in a legacy call counts pending down without the engine's lock: see ms_copier_run(). */
static inline void ms_transfer_count_copied(struct ms_transfer *transfer)
{
    if (!__atomic_load_n(&transfer->state.pending, __ATOMIC_ACQUIRE) && !transfer->task.offloaded)
        transfer->state.copied = transfer->state.queued;
}

/* Decides whether the MPI gets the buffer, in device memory, as it is. */
bool ms_transfer_go_native(struct ms_transfer *transfer);

/* Opens the transfer's staging, and gives its first piece. */
int ms_transfer_stage(struct ms_transfer *transfer, struct ms_device *device, size_t bytes,
                      struct ms_view *staged);

/* Of the transfer's staging, if that is open, and else of the view. */
void ms_transfer_begin_bulk(struct ms_transfer *transfer, struct ms_view view, size_t whole,
                            int tag);

/* Completes the transfer as soon as no copy is in flight. That may destroy it. */
void ms_transfer_end(struct ms_transfer *transfer);

/* Ends it with an error, when its peer expects nothing more of it. */
void ms_transfer_give_up(struct ms_transfer *transfer, int err);

int ms_transfer_clone(struct ms_task *task, struct ms_task **clone);
void ms_transfer_describe(const struct ms_task *task, char *text, size_t room);
void ms_transfer_destroy(struct ms_task *task);

/* Gets the first bytes of message into contiguous host memory, unless the MPI takes them as they
 * are. */
int ms_send_stage(struct ms_transfer *send, struct ms_view message, size_t bytes);

/* What is left of the message is at from: only this side's copy remains. */
void ms_receive_copy(struct ms_transfer *receive, struct ms_view from);
void ms_receive_in_bulk(struct ms_transfer *receive);

struct ms_envelope ms_send_envelope(const struct ms_transfer *send, enum ms_message_kind kind);
void ms_send_hear(struct ms_transfer *send, const struct ms_envelope *envelope);
void ms_receive_match(struct ms_transfer *receive, const struct ms_envelope *envelope,
                      const void *payload);

#endif
