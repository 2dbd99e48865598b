/* Packets: what the ranks of a direct window send each other through the MPI, in host memory.
 *
 * Those that touch a board are handled as they arrive. The rest wait in order until a gate makes
 * their copies: that of one of the target's synchronization calls, or that of the agent.
 * The engine's lock guards all of it. */
#ifndef MS_RMA_PACKET_H
#define MS_RMA_PACKET_H

#include "rma/access.h"
#include "rma/peers.h"

enum ms_packet_kind {
    MS_PACKET_ACCESS,
    MS_PACKET_FETCHED,
    MS_PACKET_FLUSH,
    MS_PACKET_FLUSHED,
    MS_PACKET_SIGNAL,
    MS_PACKET_LOCK,
    MS_PACKET_GRANT,
    MS_PACKET_UNLOCK
};

/* The target's layout follows it, then the origin's bytes, then those to compare with. */
struct ms_packet_head {
    uint8_t kind, epoch;
    uint8_t reads, writes, compares, atomic, reduces;
    uint8_t value; /* an enum ms_signal; or whether exclusive; or whether an access was refused */
    MPI_Fint op, type;
    uint64_t at, skip, bytes, words; /* at counts from the window's base */
    uint64_t low, span;              /* of the whole operation, of which this may be a part */
    uint64_t fetch;                  /* the origin's struct ms_fetch */
};

/* Where the answer to an access goes. */
struct ms_fetch {
    struct ms_task *task; /* holds a reference, which keeps the view's layout */
    struct ms_view result;
};

struct ms_packet {
    struct ms_link link;
    MPI_Request request;
    int peer;
    size_t size;

    /* Of one that has arrived. */
    uint64_t since, ticket;
    bool opened;
    struct ms_access access;
    struct ms_layout layout;
    struct ms_reducer reducer;
    struct ms_packet *answer;

    struct ms_packet_head head;
    char body[];
};

enum ms_packet_zeal {
    MS_SERVE_BEGUN,
    MS_SERVE_URGENT,
    MS_SERVE_ALL
};

/* A packet with room for a body of this size. Ends the job if there is no memory. */
struct ms_packet *ms_packet_new(int peer, struct ms_packet_head head, size_t body);

/* Takes the packet. */
void ms_packet_send(struct ms_rma *rma, struct ms_packet *packet);

/* Sends one without a body. */
void ms_packet_tell(struct ms_rma *rma, int peer, enum ms_packet_kind kind, enum ms_epoch epoch,
                    int value);

/* Moves packets in and out, and serves those that wait. True if it got something done. */
bool ms_packets_serve(struct ms_rma *rma, struct ms_gate *gate, enum ms_packet_zeal zeal);

/* Whether the gate is in the middle of a packet, and so has to stay. */
bool ms_packets_hold(const struct ms_rma *rma, const struct ms_gate *gate);

void ms_packets_close(struct ms_rma *rma);

#endif
