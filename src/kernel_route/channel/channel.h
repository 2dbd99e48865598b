/* A channel: what one rank of a full stream communicator has for the kernel route.
 *
 * It is opened by the first call that has device data. Its first attempt clears the inbox
 * and declines, and the engine then connects it to the channels that the node's other ranks have.
 * Peers go by their place among the ranks of the node. */
#ifndef MS_KERNEL_ROUTE_CHANNEL_CHANNEL_H
#define MS_KERNEL_ROUTE_CHANNEL_CHANNEL_H

#include "kernel_route/engine/attempt.h"
#include "transport/ipc.h"

struct ms_channel_peer {
    struct ms_endpoint *endpoint;
    /* The engine's. */
    struct ms_channel_control *control; /* holds a reference; NULL until the two have met */
    const struct ms_outbox *outbox;
    struct ms_mapping *mapping;
    uint32_t delivered; /* of the outbox's count of envelopes */
};

/* The suspended messages that have been enqueued since the last wait for all of them. */
struct ms_message_epoch {
    uint64_t capture, id;
    uint32_t count;
    uint32_t ticket;  /* in a capture, of the latest gate that has some */
    uint8_t sends_to; /* a bit for each peer */
};

/* The engine's side of epochs: see kernel_route/p2p/suspended.c. */
struct ms_suspended_transfers {
    struct ms_list eager;
    uint64_t woken[2]; /* as on the board, but only where the engine got them */
    uint64_t send_since;
    uint64_t opened, opened_at;
    bool is_waking;
};

struct ms_channel {
    struct ms_link link;
    struct ms_comm *comm;
    struct ms_channel_control *control;
    struct ms_outbox *outbox;
    struct ms_attempt *model; /* what all its attempts begin with */
    int rank, ranks;
    atomic_uint connected; /* a bit for each peer */
    atomic_uint untried;   /* peers that have been met before the trial of their GPU */
    unsigned unreached;    /* those whose inbox could not be mapped; the engine's lock guards it */
    atomic_bool has_greeted; /* so the other peers have no channel, or none that we can map */
    atomic_bool always_looks;
    struct ms_channel_peer peers[MS_CHANNEL_RANKS];

    /* The stream's order guards these: the eager epoch, the captured one, and that one as it was
     * before the latest gate. */
    _Alignas(64) struct ms_message_epoch epochs[2], before_gate;

    /* The engine's. */
    _Alignas(64) struct ms_suspended_transfers suspended;
    bool counts; /* pending includes all that the engine has posted and kept */
};

/* The engine's lock guards both. */
extern struct ms_list ms_channels;
struct ms_channel *ms_channel_find(uint64_t context);

/* Whether attempts on the device could ever be made on the communicator. */
bool ms_channel_is_possible(const struct ms_comm *comm, const struct ms_device *device);

/* With the stream's order: the communicator's channel on the device, or NULL. */
struct ms_channel *ms_channel_get(struct ms_comm *comm, struct ms_device *device, bool may_open);

/* For the watchdog: tries again to map the peers that could not be reached. */
void ms_channel_patrol(void);

/* Before a call has the engine start a collective with no gate on the channel's device, while
 * graphs hold attempts: has those read the engine's count from now on. */
int ms_channel_demand_looks(struct ms_channel *channel);

/* The place of a rank of the communicator among those of this node, or -1. */
static inline int ms_channel_place(const struct ms_comm *comm, int rank)
{
    for (int place = 0; place < comm->group->local_count; place++)
        if (comm->group->local[place] == rank)
            return place;
    return -1;
}

static inline struct ms_board *ms_channel_board(const struct ms_channel *channel)
{
    return &channel->control->board;
}

/* Words of a board. */
static inline uint64_t ms_board_get(const uint64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_SEQ_CST);
}

static inline void ms_board_set(uint64_t *word, uint64_t value)
{
    __atomic_store_n(word, value, __ATOMIC_SEQ_CST);
}

static inline void ms_board_add(uint64_t *word, int64_t amount)
{
    __atomic_fetch_add(word, (uint64_t)amount, __ATOMIC_SEQ_CST);
}

/* The rest is with the engine's lock. This one follows an attempt that has declined. */
void ms_channel_greet(struct ms_channel *channel);
ms_deliver_fn ms_channel_deliver;

/* Shows the communicator's counts of collectives to the kernels, if it has a channel. */
void ms_channel_publish(const struct ms_comm *comm);

/* Without the lock, when no stream uses them any more. */
void ms_channel_close_all(void);

#endif
