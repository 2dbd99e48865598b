/* Ordered delivery of small messages between processes. */
#ifndef MS_TRANSPORT_TRANSPORT_H
#define MS_TRANSPORT_TRANSPORT_H

#include "device/buffer.h"
#include "transport/endpoint.h"

enum {
    MS_EAGER_BYTES = 16 << 10
}; /* the largest payload */

/* Whose handler gets a message. */
enum ms_protocol {
    MS_PROTOCOL_P2P,
    MS_PROTOCOL_RMA,
    MS_PROTOCOL_CHANNEL,
    MS_PROTOCOL_REGISTRATION,
    MS_PROTOCOL_BULK,
    MS_PROTOCOL_CREDIT,
    MS_PROTOCOL_GROWTH,
    MS_PROTOCOLS
};

/* What precedes a payload. The protocol gives the other fields their meaning. */
struct ms_envelope {
    uint64_t context, to, from, bytes;
    int32_t source, tag;
    int16_t index;
    uint8_t protocol, kind, flags;
    uint16_t payload_bytes;
};

/* The envelopes that a receive or a probe accepts. */
struct ms_pattern {
    uint64_t context;
    int source, tag, index; /* each may be its wildcard */
};

struct ms_peer {
    struct ms_fabric *fabric;
    int rank; /* in the fabric */
    struct ms_endpoint *endpoint;
};

/* Takes a message, whose payload lasts only for the call. False leaves it for a later poll, and
 * halts all behind it, so that is only for an obstacle that passes by itself. */
typedef bool ms_deliver_fn(const struct ms_envelope *envelope, const void *payload);

/* All but progress are called with the engine's lock. */
struct ms_transport {
    const char *name;
    /* Never waits, and is done with the payload, which is in host memory, when it returns. */
    int (*send)(const struct ms_peer *peer, const struct ms_envelope *envelope,
                struct ms_view payload);
    /* True if anything happened. */
    bool (*poll)(ms_deliver_fn *deliver);
    bool (*is_sending)(void);
    /* The bytes that it has yet to pass on, and that a message to the peer would wait behind. */
    size_t (*backlog)(const struct ms_peer *peer);
    /* Makes the transport's calls into the MPI, with ms_mpi_lock. May be NULL. */
    void (*progress)(void);
};

enum {
    MS_TRANSPORTS = 2,
    MS_MOST_BACKLOG = 4 << 20
};

extern const struct ms_transport ms_transport_shm, ms_transport_pmpi;
extern const struct ms_transport *const ms_transports[MS_TRANSPORTS];

static inline int ms_peer_send(const struct ms_peer *peer, const struct ms_envelope *envelope,
                               struct ms_view payload)
{
    return peer->endpoint->transport->send(peer, envelope, payload);
}

/* Data that credits do not bound should then stay where it is. */
static inline bool ms_peer_is_congested(const struct ms_peer *peer)
{
    return peer->endpoint->transport->backlog(peer) >= MS_MOST_BACKLOG;
}

#endif
