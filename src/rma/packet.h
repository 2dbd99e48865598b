/* Packets: the messages between the ranks of a direct window. The engine's lock guards them.
 *
 * Those that touch a control block are handled as they arrive. The rest wait in order until a gate
 * makes their copies: that of one of the target's synchronization calls, or, if they cannot wait
 * for such a call, that of a worker. A worker's copies may be stuck while a stream waits. */
#ifndef MS_RMA_PACKET_H
#define MS_RMA_PACKET_H

#include "rma/access.h"
#include "rma/direct.h"
#include "transport/bulk.h"
#include "util/summary.h"

enum ms_packet_kind {
    MS_PACKET_ACCESS,
    MS_PACKET_FETCHED,
    MS_PACKET_FLUSH,
    MS_PACKET_FLUSHED,
    MS_PACKET_SIGNAL,
    MS_PACKET_LOCK,
    MS_PACKET_UNLOCK
};

/* The body follows it: the target's layout, the origin's bytes, and those to compare with. */
struct ms_packet_head {
    uint8_t kind, epoch;
    uint8_t reads, writes, compares, atomic, reduces, mpi_reduces;
    uint8_t value; /* an enum ms_signal; or whether exclusive; or whether an access was refused */
    int op, type;
    uint32_t credit;                 /* if not 0, the bytes that it asks credit for */
    uint64_t at, skip, bytes, words; /* at counts from the window's base */
    uint64_t low, span;              /* of the whole operation, of which this may be a part */
    const struct ms_fetch *fetch;    /* in the origin's memory */
};

/* Sets its op and type, which are predefined, to numbers that mean the same in every process. */
void ms_packet_name_reduction(struct ms_packet_head *head, MPI_Op op, MPI_Datatype type);

/* Where the answers to an operation go. Each that is awaited holds a reference to the task. */
struct ms_fetch {
    struct ms_task *task;
    struct ms_view result;
};

struct ms_packet {
    struct ms_link link;
    int peer;
    struct ms_bulk bulk; /* the body, which goes this way if it does not fit in the message */

    /* Of one that has arrived. */
    uint64_t since, ticket;
    bool opened;
    bool has_loan;
    struct ms_link credit_link;
    struct ms_access access;
    struct ms_layout layout;
    struct ms_reducer reducer;
    struct ms_packet *answer;

    struct ms_packet_head head;
    char body[];
};

/* Which of the waiting packets a gate takes on. */
enum ms_packet_scope {
    MS_SERVE_BEGUN,
    MS_SERVE_URGENT,
    MS_SERVE_ALL
};

/* NULL if there is no memory. */
struct ms_packet *ms_packet_new(int peer, struct ms_packet_head head, size_t body_bytes);

/* Takes the packet. */
void ms_packet_send(struct ms_rma *rma, struct ms_packet *packet);

/* The summary's column for the way that such a packet takes, to or from the rank. */
enum ms_column ms_packet_column(const struct ms_rma *rma, int rank, size_t body_bytes);

/* Sends one without a body. A signal or an unlock goes straight to a control block that is mapped.
 */
void ms_packet_tell(struct ms_rma *rma, int peer, enum ms_packet_kind kind, enum ms_epoch epoch,
                    int value);

/* The handler of MS_PROTOCOL_RMA. */
bool ms_packet_deliver(const struct ms_envelope *envelope, const void *payload);

/* True if it got something done. */
bool ms_packets_serve(struct ms_rma *rma, struct ms_gate *gate, enum ms_packet_scope scope);

/* Whether the gate is in the middle of a packet, and so has to stay. */
bool ms_packets_hold(const struct ms_rma *rma, const struct ms_gate *gate);

/* The needs of a task that serves packets, and that waits for something else or does not. */
unsigned ms_packets_need(const struct ms_rma *rma, const struct ms_gate *gate, bool waits);

/* Without the engine's lock: start and stop taking packets. */
void ms_packets_open(struct ms_rma *rma);
void ms_packets_close(struct ms_rma *rma);

#endif
