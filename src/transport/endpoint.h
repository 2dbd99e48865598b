/* Endpoints: one for each peer. Those on this node have an inbox, which the others map. */
#ifndef MS_TRANSPORT_ENDPOINT_H
#define MS_TRANSPORT_ENDPOINT_H

#include "device/device.h"
#include "device/memory.h"
#include "transport/export.h"
#include "transport/rndv.h"
#include "util/cores.h"
#include "util/shared.h"

enum {
    MS_RING_BYTES = 1 << 20,
    MS_MOST_CONTEXTS = 256,    /* of a process with several GPUs, whose memory peers map */
    MS_LARGEST_PAGE = 64 << 10 /* what is pinned by itself has whole pages */
};

/* What a channel shows its peers: see kernel_route/channel/channel.c. */
struct ms_channel_control {
    _Alignas(128) struct ms_board board;
    _Atomic uint64_t context;
    atomic_int refs;
    struct ms_rkey inbox;
    _Atomic uint64_t host_rings[MS_CHANNEL_RANKS]; /* the peers' in its addresses, once pinned */
};

struct ms_outbox {
    union {
        struct {
            struct ms_host_fifos host;
            _Atomic uint32_t envelopes[MS_CHANNEL_RANKS]; /* that the engine has sent to each */
        };
        char pages[(sizeof(struct ms_host_fifos) / MS_LARGEST_PAGE + 1) * MS_LARGEST_PAGE];
    };
};

/* A GPU and its beacon, as neighbours find them: see reach.h. */
struct ms_gpu_card {
    int backend;
    char uuid[MS_UUID_BYTES];
    struct ms_gpu_topology topology;
    atomic_bool has_kernels;
    _Atomic uint64_t lit_on; /* the owner's address of the device that has the beacon, or 0 */
    struct ms_rkey beacon;
    uint64_t nonce;
    atomic_uint visitors;
};

/* The GPUs that a process has used. Entries are only added. */
struct ms_gpus {
    atomic_uint changes;
    atomic_int count, context_count;
    struct ms_gpu_card cards[MS_MOST_GPUS];
    struct {
        uint64_t address; /* of the device, as an rkey has it */
        int gpu;
    } contexts[MS_MOST_CONTEXTS];
};

enum ms_trial {
    MS_TRIAL_UNTRIED,
    MS_TRIAL_FAILED,
    MS_TRIAL_PASSED
};

struct ms_inbox {
    /* Pages that nobody has touched take no memory. */
    char host_ring[MS_KERNEL_RING_BYTES]; /* see kernel_route/channel/ring.h */
    struct ms_outbox outboxes[MS_CHANNELS];
    struct ms_channel_control controls[MS_CHANNELS];
    struct ms_export_control exports[MS_EXPORTS];
    struct ms_rndv rndvs[MS_RNDVS]; /* of the owner's sends */

    /* What the owner tells its neighbours. */
    atomic_bool has_device[MS_BACKENDS], has_kernels[MS_BACKENDS];
    atomic_bool has_sent_all; /* it is ending, and its sends are complete */
    atomic_bool closed;
    atomic_bool has_progress_thread;
    atomic_bool is_busy;   /* its program does something other than wait for peers */
    atomic_bool will_trim; /* it frees some of its staging once that is idle... */
    atomic_bool lags;      /* ...unless a neighbour has mappings that it has failed to close */
    struct ms_gpus gpus;

    atomic_bool has_stale_mappings; /* a neighbour may have revoked some */

    /* A ring of messages: see shm.c. */
    _Alignas(64) struct ms_lock writing;
    uint64_t tail, known_head;
    _Alignas(64) _Atomic uint64_t head;
    _Alignas(64) char ring[MS_RING_BYTES];
};

/* How a process introduces itself. */
struct ms_card {
    uint64_t id;
    uint64_t machine; /* the same for processes under one kernel... */
    uint64_t host;    /* ...and this, if they also have one host name and can see each other */
    uint64_t users;   /* its user namespace */
    uint64_t network; /* its network namespace */
    struct ms_shared_name inbox;
    int64_t pretend_node;
    struct ms_cores cores;
};

/* How a large message travels. */
enum ms_path {
    MS_PATH_UNTRIED,
    MS_PATH_DIRECT,  /* out of the program's device buffer, into the peer's memory */
    MS_PATH_RELAYED, /* likewise, from a copy in our own device memory */
    MS_PATH_HOST,    /* through host memory and the MPI */
    MS_PATH_NATIVE   /* out of the program's device buffer, through a CUDA-aware MPI */
};

/* Flow control between this process and a peer, in bytes: see p2p/flow.h. It starts zeroed, and
 * only the engine writes it. */
struct ms_credits {
    /* For our sends. */
    _Atomic int64_t spent;   /* what has been charged, less what has been granted */
    _Atomic int64_t pending; /* bytes of pending sends, but for the synchronous ones */
    uint32_t grants_received;

    /* For the peer's. */
    uint32_t grants_sent;
    int64_t balance;  /* credits that we have yet to return; if negative, its debt to the pool */
    int32_t widening; /* of its window */
    bool is_revoked;
    struct ms_list requests;
};

/* A peer process: the way to it, and what has been agreed with it. */
struct ms_endpoint {
    uint64_t id;
    const struct ms_transport *transport;
    struct ms_inbox *inbox; /* NULL on another node */
    struct ms_list backlog; /* messages that its ring had no room for */
    size_t backlog_bytes;
    struct ms_credits credits;
    atomic_bool unmappable;         /* mapping its memory has failed lately */
    _Atomic(const char *) obstacle; /* why a trial has failed, or NULL */
    atomic_uint explored;           /* the changes of its GPUs and ours that the trials have seen */
    bool are_controls_pinned, is_ring_pinned;
    enum ms_path path; /* of the last large message to it; the engine's */
    struct ms_endpoint *next;
    _Atomic uint8_t trials[MS_MOST_GPUS][MS_MOST_GPUS]; /* an ms_trial, from our GPU to its */
};

/* This process and all its neighbours, newest first. Entries stay until ms_endpoint_close_all(). */
extern _Atomic(struct ms_endpoint *) ms_endpoints;
extern _Atomic(struct ms_endpoint *) ms_self;

/* Stands for every process on another node, since nothing is agreed with those. */
extern struct ms_endpoint ms_remote;

/* NULL for the memory of the owner's library. */
static inline struct ms_export_control *ms_endpoint_export_control(const struct ms_endpoint *owner,
                                                                   const struct ms_rkey *rkey)
{
    return rkey->control ? &owner->inbox->exports[rkey->control - 1] : NULL;
}

/* A mapping of VMM memory is good while this stays what it was before the mapping was made. */
static inline unsigned ms_endpoint_export_version(const struct ms_endpoint *owner,
                                                  const struct ms_rkey *rkey)
{
    return rkey->is_vmm ? ms_endpoint_export_control(owner, rkey)->version : 0;
}

int ms_endpoint_card(struct ms_card *card);

/* The neighbour behind a card, or NULL if it shares no memory with us. */
struct ms_endpoint *ms_endpoint_meet(const struct ms_card *card);

/* A neighbour that has been met. */
struct ms_endpoint *ms_endpoint_find(uint64_t id);

/* Tells the neighbours of devices that have been opened or loaded since the last call. */
void ms_endpoint_announce(void);

/* Whether process can probably map memory of our device. */
bool ms_endpoint_can_map(const struct ms_endpoint *endpoint, struct ms_device *device);

/* Why some process on this machine shares no memory with us, or NULL. */
extern _Atomic(const char *) ms_endpoint_why_hidden;

/* Whether some neighbour is in another network namespace, and so cannot reach our fd server. */
extern atomic_bool ms_endpoints_span_networks;

/* The processes that may be using the device, this one included. */
unsigned ms_endpoint_sharers(const struct ms_device *device);

uint64_t ms_random_id(void);

void ms_endpoint_close_all(void);

#endif
