/* What an MPIX_Prequest points to: a matched request, as kernels see it. protocol.h uses it.
 *
 * Each source of a request has a lane in its inbox, with two slots that the rounds use in turn. A
 * start pushes the input into its lane at each target, and a wait takes the output from its own
 * inbox. A send's wait ends once the slot of the next round is free. So no start waits, and no wait
 * needs more of a peer than that it has started the same round.
 *
 * Where the progress thread stands in for the peers, it is the one source and the one target. */
#ifndef MPISTREAM_DEVICE_PREQUEST_H
#define MPISTREAM_DEVICE_PREQUEST_H

#include "types.h"

/* A lane has cells; or else a flag for each piece, with the latest round that has written that, and
 * then the plain data. */
struct ms_lane_layout {
    uint32_t bytes;               /* of the data */
    uint32_t pieces, piece_bytes; /* 0 for cells */
    uint32_t slots[2];            /* where they start */
    uint32_t extent;
};

enum ms_misuse {
    MS_STARTED_TWICE = 1,
    MS_NOT_STARTED,
    MS_NO_SUCH_PARTITION,
    MS_READY_TWICE,
    MS_NOT_A_PARTITIONED_SEND,
    MS_NOT_A_PARTITIONED_RECEIVE
};

/* Who waits. */
enum ms_waiter {
    MS_BY_STREAM,
    MS_BY_PROGRAM, /* a kernel of the program's */
    MS_BY_LEGACY_CALL
};

/* In pinned host memory. The first two are cells: see cells.h. */
struct ms_prequest_status {
    /* The host's: the error class with which waits end, under the waiter that it is for, or 0. */
    uint64_t release;
    /* A long wait's round, over the waiter times MS_CHANNEL_RANKS plus the source. */
    uint64_t awaited;
    uint64_t misuse;
    uint64_t ticket; /* of the latest launch on a stream that is through with the request */
};

struct ms_prequest_state {
    uint64_t started, completed; /* rounds */
    uint64_t failure;            /* an error class, once a wait has been released */
    uint64_t arrivals;           /* of the blocks that share a start or a wait */
};

/* All that the usual round needs to know, which a thread loads at once: its data is in cells and in
 * whole words, and it has no partitions, no synchronous mode and no halves. */
struct __attribute__((aligned(16))) ms_plain_round {
    uint64_t input, output, inbox, first_lane, credit_at;
    uint32_t bytes;
    uint32_t slot_bytes; /* half of a lane; 0 unless the request is that plain */
    uint32_t sent;       /* the bytes that it reads of the input */
    uint8_t targets;
    uint8_t operands; /* a receive has one */
    uint8_t own;      /* where ours is among those, from the last rank down */
    uint8_t type, op;
    bool awaits_credit;
};

/* In device memory that the peers map. A mark for each partition follows it, and then the inbox.
 * What different parties write is a cache line apart. */
struct ms_prequest {
    struct ms_plain_round plain;
    uint64_t input, output, inbox, status;
    uint64_t lanes[MS_CHANNEL_RANKS]; /* ours at the targets */
    uint64_t credit_at;               /* the sender's credit, if this is to write that */
    struct ms_lane_layout out, in;
    uint32_t partitions, partition_bytes;
    int32_t request_error, argument_error; /* the MPI's numbers of these classes */
    uint16_t padding; /* of pairs: a bit for each byte of a vector that the output keeps */
    uint8_t targets, sources;
    uint8_t operands, rank; /* of a reduction, which has one operand more than sources; else 0 */
    uint8_t type, op;
    bool sends, awaits_credit;
    bool is_synchronous; /* a credit says that a receive has started, and not that it has ended */
    bool is_far;         /* the host or another GPU reads what it writes */

    struct ms_prequest_state state __attribute__((aligned(128)));
    uint64_t credit __attribute__((aligned(128)));
};

#endif
