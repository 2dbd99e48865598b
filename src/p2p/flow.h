/* Flow control by credits. All of this is with the engine's lock, unless it says otherwise.
 *
 * A sender has a window of credits at each receiver. An EAGER is charged to it, and the receiver
 * returns the credits once the message has been received. Without credit, a send is pending: only
 * its HEADER goes, and the receiver fetches the data later. So a transport never has to hold a
 * message back, and matching sees every send in order.
 *
 * The receiver fetches at once for a receive that has matched. It fetches ahead with the sender's
 * own credits, or with a loan from its pool, which all senders share. growth.h grows that. */
#ifndef MS_P2P_FLOW_H
#define MS_P2P_FLOW_H

#include "transport/fabric.h"

enum {
    MS_FIRST_WINDOW = 256 << 10,
    MS_FIRST_WINDOWS = 16 << 20, /* of a fabric's ranks on other nodes, together */
    MS_FIRST_POOL = 32 << 20,
    MS_MESSAGE_OVERHEAD = 128 /* what a receiver needs to keep a message, beside its data */
};

/* Names a sender to a receiver that may not have its communicator. */
struct ms_flow_address {
    uint64_t endpoint; /* 0 from another node */
    uint64_t fabric;
    int32_t rank;
    uint32_t grants; /* that it has had from that receiver */
};

/* A pending send, as its receiver sees it. */
struct ms_flow_request {
    struct ms_link link, peer_link;
    struct ms_peer peer;
    uint64_t send; /* its id */
    uint32_t bytes, grants;
    bool has_credit, is_queued, is_charged;
};

static inline struct ms_credits *ms_flow_credits(const struct ms_peer *peer)
{
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only a neighbour may lack a fabric
    return peer->endpoint->inbox ? &peer->endpoint->credits : &peer->fabric->credits[peer->rank];
}

/* Both sides know it without a message. */
static inline int64_t ms_flow_first_window(const struct ms_peer *peer)
{
    return peer->endpoint->inbox ? MS_FIRST_WINDOW
                                 : MS_MIN(MS_FIRST_WINDOW, MS_FIRST_WINDOWS / peer->fabric->size);
}

/* Sends a message whose payload is our address. */
void ms_flow_tell(const struct ms_peer *peer, struct ms_envelope envelope);

/* False if the sender is unknown. Otherwise its fabric, if it needs one, stays until it is let go.
 */
bool ms_flow_find_peer(const struct ms_flow_address *address, struct ms_peer *peer);
void ms_flow_let_go(const struct ms_peer *peer);

/* ---- The sender ---- */

/* The credits that a message would leave, which may be negative. Any thread may ask. */
static inline int64_t ms_flow_left_after(const struct ms_peer *peer, size_t bytes)
{
    return ms_flow_first_window(peer) - (int64_t)(bytes + MS_MESSAGE_OVERHEAD) -
           atomic_load_explicit(&ms_flow_credits(peer)->spent, memory_order_relaxed);
}

/* Whether a message goes without credit, since nobody is there to fetch it. Only the ranks of a
 * hidden communicator can lack a progress thread. */
bool ms_flow_may_overdraw(const struct ms_peer *peer, size_t bytes, bool is_hidden);

/* False if the send has to be pending. */
static inline bool ms_flow_charge(const struct ms_peer *peer, size_t bytes, bool is_hidden)
{
    int64_t left = ms_flow_left_after(peer, bytes);

    if (left < 0 && !ms_flow_may_overdraw(peer, bytes, is_hidden))
        return false;
    atomic_store_explicit(&ms_flow_credits(peer)->spent, ms_flow_first_window(peer) - left,
                          memory_order_relaxed);
    return true;
}

/* The handler of MS_PROTOCOL_CREDIT, whose "bytes" are signed. */
ms_deliver_fn ms_flow_deliver;

/* ---- The receiver ---- */

/* For a message that was charged, and is kept no longer. */
void ms_flow_release(const struct ms_peer *peer, size_t bytes);

/* Charges a message that is kept although it has come without credit, as those of kernels do. */
void ms_flow_absorb(const struct ms_peer *peer, size_t bytes);

bool ms_flow_is_pool_empty(void);

/* For each HEADER: its sender has run out of credit. */
void ms_flow_widen(const struct ms_flow_request *request);

/* A request is fetched when there is credit for it, or now; or not at all. Fetching charges it. */
void ms_flow_enqueue(struct ms_flow_request *request);
void ms_flow_fetch(struct ms_flow_request *request);
void ms_flow_withdraw(struct ms_flow_request *request);

/* Says that fetched data has come. More may be behind it, which a busy GPU is slow to pack. */
void ms_flow_note_data(void);

/* For other data that waits at this process. One that is refused a loan has to keep asking. */
bool ms_flow_borrow(size_t bytes);
void ms_flow_repay(size_t bytes);

/* ---- For growth.c ---- */

/* Since the last look. */
struct ms_flow_news {
    bool is_stuck;   /* the oldest request has stayed in the queue, or no loan was to be had */
    bool has_moved;  /* a message has been received, or its data has come */
    bool is_relaxed; /* now, the pool at its first size would be enough */
};

struct ms_flow_news ms_flow_look(void);

/* The one makes the pool half as large again, for good. The other sets what it has beyond that. */
void ms_flow_grow_pool(void);
void ms_flow_stretch_pool(int64_t bytes);

void ms_flow_close(void);

#endif
