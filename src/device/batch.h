/* What the host and the copy kernel say to each other. Both C and CUDA C++ read this file.
 *
 * A stream is never told at enqueue what to copy. It runs the copy kernel, which rings a doorbell
 * and then serves batches of moves that the host posts in a slot, until one of them says to leave.
 */
#ifndef MS_DEVICE_BATCH_H
#define MS_DEVICE_BATCH_H

#include <mpistream_device/types.h>

enum {
    MS_THREADS = 256, /* in a block of the copy kernel */
    MS_MOST_BLOCKS = 704,
    MS_BATCH_BYTES = 4096,
    MS_HEAD_WORDS = 32, /* 32-bit words of a batch that arrive with the poll itself */
    MS_LAUNCH_MOVES = 8,
    MS_INLINE_WORDS = 128,
    MS_REDUCE_RANKS = 32,
    MS_TICKETS = 1 << 16,
    MS_SLOTS = 1 << 16
};

enum ms_move_flag {
    MS_MOVE_INLINE = 1, /* src is an offset into the batch, or the launch */
    MS_MOVE_REDUCE = 2, /* src is the offset of a struct ms_reduction */
    MS_MOVE_REPEATED =
        4 /* other queues may meanwhile make the same move, and read what it writes */
};

struct ms_move {
    uint64_t dst, src, bytes;
    uint64_t dst_layout, src_layout; /* 0, or words in device memory: see datatype/locate.h */
    uint64_t skip : 48;              /* packed bytes of the layouts that precede this move */
    uint64_t flags : 8;
    uint64_t unit : 8; /* 1 to 16: divides every address, and every run of a layout */
};

enum ms_reduce_mode {
    MS_REDUCE_ALL,   /* every target gets s0 op (s1 op (s2 ...)) */
    MS_REDUCE_SCAN,  /* target i gets sources 0 to i */
    MS_REDUCE_EXSCAN /* target i gets sources 0 to i - 1 */
};

/* An element-wise reduction. A target may be one of the sources. It lies among a batch's moves. */
struct __attribute__((may_alias)) ms_reduction {
    uint64_t count;
    uint8_t type, op, mode, sources, targets;
    uint8_t unused[3];
    uint64_t at[2 * MS_REDUCE_RANKS]; /* the sources, then the targets */
};

enum ms_batch_flag {
    MS_BATCH_LEAVE = 1, /* the kernel ends after this batch */
    MS_BATCH_QUIET = 2, /* only later work on the stream reads what it writes: no fence */
    MS_BATCH_FAR = 4    /* every block fences for the whole system */
};

/* The moves of a batch run in no order. Inline bytes and reductions follow the last move. */
struct ms_batch {
    uint32_t bytes, moves, flags;
    uint32_t shares; /* the kernel sets this: the blocks that take part */
    struct ms_move move[(MS_BATCH_BYTES - 16) / sizeof(struct ms_move)];
};

/* In pinned host memory. Batches are numbered from 1 for the life of the slot, so nothing is ever
 * reset and a graph can replay its launches. */
struct ms_mailbox {
    /* The start of the batch, each word under the batch's number in the upper half. A word is thus
     * its own flag, and a small batch costs the GPU one trip over the bus. */
    uint64_t head[MS_HEAD_WORDS];
    uint32_t go; /* the host counts it up to release stream memory waits */
    uint32_t unused_go[15];
    uint32_t done;     /* the number of the last batch that the kernel has finished */
    uint32_t has_left; /* its patience has run out. The host clears this */
    uint32_t unused_done[14];
    struct ms_batch batch;
};

/* In device memory: where a kernel's first block shows batches to its helpers, the other blocks. */
struct ms_relay {
    uint64_t head[MS_HEAD_WORDS]; /* as in a mailbox */
    struct ms_batch batch;
    uint32_t
        deserted[MS_MOST_BLOCKS]; /* by block: the number of the first batch that it left undone */
};

/* The slot's other half, in device memory. */
struct ms_counters {
    uint32_t served;  /* batches of the host's so far */
    uint32_t relayed; /* batches that earlier launches have shown their helpers */
    /* To the batches with even and odd numbers: helpers that have deserted, over those that have
     * done their share. */
    uint32_t answers[2];
    uint32_t finished; /* blocks of a launch without a mailbox */
    uint32_t unused;
    uint64_t has_failed; /* the last attempt in a hurry */
    /* Of the blocks of a collective's attempt, and 0 between those. */
    uint64_t decision, arrivals;
};

/* A slot, as a kernel sees it. */
struct ms_slot_view {
    uint64_t mailbox, counters;
    uint64_t relay;   /* for a grid of more than one block */
    uint32_t salt;    /* added to the relay's numbers, since that memory has had other uses */
    uint32_t timeout; /* clock ticks that helpers wait for a batch */
};

enum ms_doorbell_state {
    MS_DOORBELL_SILENT,
    MS_DOORBELL_RUNG,
    MS_DOORBELL_PASSED, /* an attempt has succeeded, and the stream has gone on */
    MS_DOORBELL_VOID
};

struct ms_doorbell_view {
    uint64_t at;      /* a word for its state, or with a counter, the ring of tickets */
    uint64_t counter; /* in device memory: gives tickets their order */
    uint64_t ticket;
};

/* The copy kernel's argument. It makes the moves, rings, and then serves the mailbox; each is
 * optional. Without a mailbox all blocks share the moves, and more than one need the counters. */
struct ms_launch {
    struct ms_slot_view slot;
    struct ms_doorbell_view doorbell;
    uint64_t count;  /* a word in device memory to count up before ringing */
    uint64_t rewind; /* a word to set to rewind_to before ringing */
    /* After ringing, give the host a moment to change this word from rewind_to. A time-sliced GPU
     * switches to another process as soon as it meets a stream memory wait that is not over. */
    uint64_t linger;
    /* A few words for the host, each written under a 1 that marks it as there. That spares the
     * fence which moves need before the doorbell. */
    uint64_t inline_data, inline_from;
    uint32_t inline_words;
    uint32_t rewind_to;
    uint32_t moves;
    uint32_t is_far;   /* as MS_BATCH_FAR */
    uint64_t patience; /* clock ticks that a lone block waits for each batch, or 0 for no end */
    struct ms_move move[MS_LAUNCH_MOVES];
};

#endif
