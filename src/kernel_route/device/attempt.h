/* What the host and the attempt kernel say to each other, and what the kernels of a node share.
 * Both C and CUDA C++ read this file. doc/kernel-route.md has the protocol.
 *
 * An attempt tries to carry out a gate's tasks with the peers' kernels alone. If it declines, it
 * rings the gate's doorbell and goes on as the copy kernel. Words that two parties share have 64
 * bits, and each is read and written whole. */
#ifndef MS_KERNEL_ROUTE_DEVICE_ATTEMPT_H
#define MS_KERNEL_ROUTE_DEVICE_ATTEMPT_H

#include <stdbool.h>
#include <stddef.h>

#include "datatype/locate.h"
#include "device/batch.h"

enum {
    MS_CHANNELS = 20,
    MS_PARTS = 64,
    MS_GRAIN = 32, /* bytes; what is put into an inbox starts at a multiple */
    MS_FIFO_MESSAGES = 128,
    MS_FIFO_BYTES = 512 << 10,  /* from all ranks together */
    MS_FIFO_OVERHANG = 16 << 10 /* the longest payload, which may start at a FIFO's last grain */
};

/* Where a kernel finds some bytes. */
struct ms_source {
    uint64_t at;
    uint64_t layout; /* 0, or the address of its words plus its unit */
};

/* ---- Messages ---- */

struct ms_descriptor {
    struct ms_source source; /* of a put, the offset of its payload in the FIFO */
    int32_t tag;
    uint32_t bytes;
    union {
        uint32_t end;    /* the position after it */
        uint32_t number; /* in a receiver's own copy: the messages before it */
    };
    uint32_t
        step; /* 0 for a put. An offer is there in steps of so many bytes: see relay_kernel.h */
};

/* A FIFO for each rank. Every message is written twice: to the receiver's device for its kernels,
 * and to the sender's shared memory for the receiver's engine. */
struct ms_fifos {
    struct ms_descriptor messages[MS_CHANNEL_RANKS][MS_FIFO_MESSAGES];
    char payload[MS_FIFO_BYTES + MS_CHANNEL_RANKS * MS_FIFO_OVERHANG];
};

struct ms_host_fifos {
    uint64_t tails[MS_CHANNEL_RANKS];
    uint64_t unused[MS_CHANNEL_RANKS * 3];
    struct ms_fifos fifos;
};

/* A cursor is a count of messages above a position in bytes, so later ones are greater. */
enum {
    MS_POSITION_BITS = 24,
    MS_TAKING = 1 /* in a head: its writer is taking messages, or about to */
};

MS_SHARED_CODE uint64_t ms_cursor(uint64_t count, uint64_t position)
{
    return count << MS_POSITION_BITS | position % (1 << MS_POSITION_BITS);
}

MS_SHARED_CODE uint64_t ms_cursor_count(uint64_t cursor)
{
    return cursor >> MS_POSITION_BITS;
}

MS_SHARED_CODE uint64_t ms_cursor_later(uint64_t a, uint64_t b)
{
    return (a > b ? a : b) & ~(uint64_t)MS_TAKING;
}

/* A power of two. */
MS_SHARED_CODE uint32_t ms_fifo_bytes(unsigned ranks)
{
    return MS_FIFO_BYTES >> ((ranks > 1) + (ranks > 2) + (ranks > 4));
}

MS_SHARED_CODE uint32_t ms_fifo_start(unsigned ranks, unsigned rank)
{
    return rank * (ms_fifo_bytes(ranks) + MS_FIFO_OVERHANG);
}

/* ---- Collectives ---- */

/* Persistent collectives may be started in any order, so they are counted apart. */
enum ms_sequence {
    MS_SEQUENCE_ORDERED,
    MS_SEQUENCE_PERSISTENT,
    MS_SEQUENCES
};

enum {
    MS_LANES = 2, /* edges that a collective may have between two ranks */
    MS_EDGES = MS_LANES * MS_CHANNEL_RANKS,
    MS_SMALL_GRID = 48,                    /* blocks */
    MS_SMALL_GRID_BYTES = 6 << 20,         /* up to which its quicker start outweighs more blocks */
    MS_ONE_SHOT_BYTES = 256 << 10,         /* that an inbox takes from all ranks together */
    MS_DATA_CELLS = MS_ONE_SHOT_BYTES / 4, /* see cells.h */
    MS_WARP_BYTES = 512,                   /* that a warp moves at a time */
    MS_OFFER_CELLS = 2 * MS_WARP_BYTES / 4,
    MS_HALF_CELLS = MS_OFFER_CELLS + MS_DATA_CELLS,
    MS_KERNEL_RING_BYTES = 16 << 20,
    MS_RING_CHANNELS = 64
};

/* What each rank tells each other, in one cell. */
enum ms_notice {
    MS_NOTICE_HEADER,
    MS_NOTICE_VOTE,
    MS_NOTICE_DONE,
    MS_NOTICES
};

/* What a rank may offer on an edge. Each is a vector among the first cells of the peer's inbox. */
enum ms_offer_kind {
    MS_OFFER_OF_RECEIVE,
    MS_OFFER_OF_SEND,
    MS_OFFER_OF_RING,
    MS_OFFER_KINDS
};

/* Each edge from another rank has a place in the cells of an inbox, and in a ring. */
struct ms_inbox_half {
    uint64_t notices[MS_NOTICES][MS_CHANNEL_RANKS];
    uint64_t unused[8];
    uint64_t cells[MS_HALF_CELLS];
};

/* Only the holder of the lock writes this, but for always_looks. */
struct ms_collective_state {
    uint64_t lock;       /* the count of collectives that kernels have done, over its holder or 0 */
    uint64_t generation; /* the channel's, once all its ranks are connected */
    uint64_t started;    /* as last read on the board... */
    uint64_t general_gates; /* ...and the device's count before that */
    uint64_t always_looks;  /* the generation, once a legacy call has met with a graph */
    uint64_t declined;      /* the tag of the last persistent one that was, over the generation */
};

/* ---- A channel's memory ---- */

/* What every attempt starts by reading. The arrays are by peer. */
struct ms_channel_cache {
    uint64_t inboxes[MS_CHANNEL_RANKS], boards[MS_CHANNEL_RANKS]; /* as on the board */
    uint64_t tails[MS_CHANNEL_RANKS];                             /* of the FIFO to it */
    uint64_t acked[MS_CHANNEL_RANKS];   /* how far it is known to have taken from that */
    uint64_t heads[MS_CHANNEL_RANKS];   /* of the FIFO from it, as the kernels last knew it */
    uint64_t arrived[MS_CHANNEL_RANKS]; /* the tail of that */
    uint64_t open;                      /* the captured epoch that has begun and not ended, or 0 */
    uint64_t serial;                    /* how many have begun */
};

/* In device memory that the peers map. Collectives use its two halves in turn. */
struct ms_device_inbox {
    struct ms_channel_cache cache;
    uint64_t unused[30];
    uint64_t ring_steps[MS_RING_CHANNELS][MS_CHANNEL_RANKS]; /* that each peer has made */
    /* Of a relayed message, by peer and place in the FIFO: its bytes so far, under its number. */
    uint64_t filled[MS_CHANNEL_RANKS][MS_FIFO_MESSAGES],
        drained[MS_CHANNEL_RANKS][MS_FIFO_MESSAGES];
    struct ms_inbox_half halves[2];
    struct ms_fifos fifos;
};

/* These two are in device memory that is zero at first, and outlasts the channels. */
struct ms_channel_state {
    /* For messages and for connecting: the mark of its last holder, in the upper half. A mark is
     * the channel's generation, over 16 bits that stand for a capture. */
    uint64_t lock;
    uint64_t unused;
    struct ms_collective_state collective;
};

struct ms_route_state {
    struct ms_channel_state channels[MS_CHANNELS];
    uint64_t general_gates; /* that have had the engine start what an attempt could overtake */
    uint64_t withdrawals;   /* see kernel_route/transport/registration.h */
    uint64_t ring_lock;
};

/* Of a sender's kernel whose offers have no answer yet. */
enum ms_priority {
    MS_PATIENT,
    MS_ASKING, /* whether their receives are suspended, since it could then make the copies */
    MS_INSISTING
};

/* What a kernel has to know before it matches. It is read in one trip. */
struct ms_engine_words {
    uint64_t heads[MS_CHANNEL_RANKS];
    /* What a kernel's match could overtake: receives that the engine has posted, and messages that
     * it holds or that are on their way to it. */
    uint64_t pending;
    uint64_t woken[2]; /* the last epoch that the engine has asked for: eager, and captured */
};

/* In shared host memory, which the kernels and engines of all the ranks reach.
 *
 * For each FIFO to this rank, its kernels and its engine have a head, and the later one counts.
 * Either sets MS_TAKING in its own and then reads the other's. */
struct ms_board {
    struct ms_engine_words engine;
    /* Collectives that the engine has started: their count, under a sum of what they were. */
    uint64_t started[MS_SEQUENCES];
    uint64_t running; /* persistent ones of those that are not complete, or have failed */
    uint64_t knock;   /* some FIFO is urgent */
    uint64_t ready;   /* a kernel has cleared the inbox */

    uint64_t kernel_heads[MS_CHANNEL_RANKS];
    uint64_t claimed[2]; /* the last epoch that a kernel has asked for */
    uint64_t opened;     /* the serial of a captured epoch, over the ticket of its latest start */
    uint64_t unused[5];

    uint64_t bounced[MS_CHANNEL_RANKS]; /* the count up to and with the offer last bounced */
    uint64_t urgent[MS_CHANNEL_RANKS];  /* an enum ms_priority */
    /* The peers', in this process's addresses. 0 until the two are connected. */
    uint64_t inboxes[MS_CHANNEL_RANKS], boards[MS_CHANNEL_RANKS];
};

/* ---- The attempt ---- */

/* The parts of an attempt are in this order. Those of a collective are the two ends of each of its
 * edges, which count as puts, and then its offers. */
enum ms_role {
    MS_ROLE_PUT,    /* is copied into the peer's inbox */
    MS_ROLE_OFFER,  /* stays where it is, and the peer gets its address */
    MS_ROLE_RECEIVE /* gets what the peer has put or offered */
};

struct ms_attempt_part {
    struct ms_source source;
    uint32_t bytes;
    union {
        int32_t tag;
        uint32_t place; /* in a collective: of its edge at the receiver, or an offer's vector */
    };
    /* Of an offer whose address in the peer is not known yet: see
     * kernel_route/transport/registration.h. */
    uint16_t registration, layout_registration;
    union {
        /* Of a send, the grains that earlier puts to the peer take. Of a receive, the earlier
         * receives from the peer that have its tag. */
        uint16_t before;
        bool is_offered; /* in a collective: the peer offers the other end */
    };
    uint8_t lane; /* of a message, the earlier ones that go the same way */
    uint8_t peer;
};

enum ms_attempt_kind {
    MS_ATTEMPT_MESSAGES,   /* which may be none, and then it needs no channel */
    MS_ATTEMPT_COMPLETION, /* a wait for tasks that were attempted at their start */
    MS_ATTEMPT_ONE_SHOT_MOVE,
    MS_ATTEMPT_ONE_SHOT_REDUCTION,
    MS_ATTEMPT_LARGE_COLLECTIVE
};

/* X(name, kind, the most parts, flags that it needs). The first that takes an attempt gets it. A
 * launch costs by the size of its argument, and a collective by the ranks that it has registers
 * for. */
#define MS_ATTEMPT_KERNELS(X)                                                                      \
    X(ms_put_kernel, MS_ATTEMPT_MESSAGES, 16, MS_PLAIN_PUTS)                                       \
    X(ms_message_kernel, MS_ATTEMPT_MESSAGES, 16, 0)                                               \
    X(ms_wide_message_kernel, MS_ATTEMPT_MESSAGES, MS_PARTS, 0)                                    \
    X(ms_completion_kernel, MS_ATTEMPT_COMPLETION, 0, 0)                                           \
    X(ms_move_of_2_kernel, MS_ATTEMPT_ONE_SHOT_MOVE, 2 * 2, 0)                                     \
    X(ms_move_of_4_kernel, MS_ATTEMPT_ONE_SHOT_MOVE, 2 * 4, 0)                                     \
    X(ms_wide_move_kernel, MS_ATTEMPT_ONE_SHOT_MOVE, 2 * MS_EDGES, 0)                              \
    X(ms_reduction_of_2_kernel, MS_ATTEMPT_ONE_SHOT_REDUCTION, 2 * 2, 0)                           \
    X(ms_reduction_of_4_kernel, MS_ATTEMPT_ONE_SHOT_REDUCTION, 2 * 4, 0)                           \
    X(ms_reduction_of_8_kernel, MS_ATTEMPT_ONE_SHOT_REDUCTION, 2 * 8, 0)                           \
    X(ms_large_of_2_kernel, MS_ATTEMPT_LARGE_COLLECTIVE, 4 * 2, 0)                                 \
    X(ms_large_of_4_kernel, MS_ATTEMPT_LARGE_COLLECTIVE, 4 * 4, 0)                                 \
    X(ms_wide_large_kernel, MS_ATTEMPT_LARGE_COLLECTIVE, MS_PARTS, 0)

#define MS_NUMBER_KERNEL(name, kind, parts, flags) name##_number,
enum {
    MS_ATTEMPT_KERNELS(MS_NUMBER_KERNEL) MS_ATTEMPT_KERNEL_COUNT
};

enum ms_attempt_flag {
    MS_FAR = 1,   /* a peer may be on another GPU */
    MS_TELLS = 2, /* the stream waits until the engine has read the report, even of a success */
    MS_FENCES =
        4, /* whoever hears of a success may rely on all it wrote, and on the report's parts */
    MS_HURRIED = 8,       /* a start, which may not wait for peers for long */
    MS_OFFERS = 16,       /* some part is an offer to another rank */
    MS_SUSPENDS = 32,     /* it leaves tasks suspended in a captured epoch */
    MS_HELPED_SENDS = 64, /* all blocks make the puts */
    MS_HELPED_RECEIVES = 128,
    MS_PLAIN_PUTS = 256, /* these two choose a form of plain_message_kernel.h */
    MS_PLAIN_OFFERS = 512,
    MS_IS_SETTLED = 1024 /* of a completion: unfinished does not change while it runs */
};

enum ms_collective_trait {
    MS_IS_NUMBERED = 1,
    MS_REDUCES_DATA = 2,
    MS_SCATTERS = 4, /* each rank reduces a part of the inputs for itself */
    MS_PUSHES = 8,   /* between mapped buffers, it writes to the peers' */
    MS_HAS_SHORT_EDGES = 16,
    MS_RECEIVES_LONG = 32, /* from another rank */
    MS_CANNOT_OFFER = 64,
    MS_OFFERS_RING = 128,
    MS_IS_PLAIN = 256,        /* see plain_kernel.h */
    MS_OFFERS_VMM = 512,      /* in a graph */
    MS_HAS_SMALL_GRID = 1024, /* at most MS_SMALL_GRID blocks, with little to do for each */
    MS_CROSSES_LINKS = 2048,  /* its grid is for those, so all blocks stay and spread over them */
    MS_STAGGERS = 4096        /* its channels: see ms_staggered_chunk() */
};

struct ms_collective_attempt {
    uint64_t started;        /* ordered collectives that the engine had, when this was planned */
    uint32_t signature;      /* those of all ranks add up to 0 if their calls agree */
    uint32_t number;         /* if it is numbered, the collectives that come before it */
    uint32_t one_shot_bytes; /* a longer part is offered, or goes through the rings */
    uint32_t longest;        /* of the parts, or in a large reduction, of all shares */
    uint32_t withdrawals;    /* of registrations, when this was planned */
    uint16_t copied; /* a bit for each edge whose copy between mapped buffers this rank makes */
    uint16_t traits;
    uint8_t sequence;
    uint8_t places_shift; /* how many an inbox is divided into */
    uint8_t type, op, mode, element_shift;
    uint8_t operands; /* they are from the first so many ranks. 1 too where all get our block */
    /* A bit for each rank. The targets get our data in one shot, and else our share's result. */
    uint8_t targets, offered_to, offered_by;
    uint8_t sources;   /* likewise: those whose data goes into our share */
    uint8_t from_host; /* and those that have been offered the host ring */
    uint64_t host_ring;
};

/* Its sends are all puts, or all offers. */
struct ms_messages_attempt {
    uint64_t sends, receives; /* 8 bits for each peer */
    uint64_t grains[2];       /* 16 bits for each */
    uint64_t relayed;         /* a bit for each offer that goes through the ring */
    uint64_t claims;          /* an eager epoch, or anything but 0 for the captured one */
    uint32_t expects, leaves; /* ms_channel_cache.open before and after */
};

/* The attempt kernel's argument. Only the parts in use are passed. */
struct ms_attempt {
    uint64_t inbox, board, outbox, registrations;
    uint64_t lock, route; /* the struct ms_channel_state, and the struct ms_route_state */
    uint64_t ring;        /* if it offers that */
    uint32_t mark;
    uint16_t flags;
    uint8_t kind, rank, ranks;
    uint8_t needs; /* a bit for each peer that has to be connected */
    uint8_t puts, sends, part_count;
    union {
        struct ms_collective_attempt collective;
        struct ms_messages_attempt messages;
        uint64_t unfinished; /* the address of a word that is 0 if those tasks are complete */
    };
    struct ms_doorbell_view doorbell;
    uint64_t report;
    struct ms_slot_view slot;
    struct ms_attempt_part parts[MS_PARTS];
};

MS_SHARED_CODE size_t ms_attempt_bytes(unsigned parts)
{
    return offsetof(struct ms_attempt, parts) + parts * sizeof(struct ms_attempt_part);
}

MS_SHARED_CODE unsigned ms_edge_count(const struct ms_attempt *attempt)
{
    return attempt->puts / 2U;
}

/* Where an edge's ends are among the parts. */
MS_SHARED_CODE unsigned ms_send_of(unsigned edge)
{
    return 2 * edge;
}

MS_SHARED_CODE unsigned ms_receive_of(unsigned edge)
{
    return 2 * edge + 1;
}

enum ms_attempt_result {
    MS_UNDECIDED,
    MS_DECLINED, /* nothing has been done */
    MS_HALTED,   /* the parts say what has, and an epoch that it claims has been asked for */
    MS_SUCCEEDED
};

/* In pinned host memory, after the gate's doorbell. The engine clears the result. */
struct ms_report {
    uint64_t result;
    uint64_t awaited; /* while undecided: a bit for each peer */
    uint64_t parts[]; /* of messages: 0 if it is not done, else 1 plus what it has received */
};

#endif
