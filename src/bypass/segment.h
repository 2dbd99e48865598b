/* The shared segment that a rank shows its neighbours for the bypass. It starts as zeros, and pages
 * that nobody touches take no memory. */
#ifndef MS_BYPASS_SEGMENT_H
#define MS_BYPASS_SEGMENT_H

#include "bypass/bootstrap.h"
#include "device/memory.h"
#include "util/lock.h"
#include "util/shared.h"

enum {
    MS_RTS_COUNT = 1024,
    MS_RTS_INLINE_BYTES = 64 << 10, /* as much as MPIs send without a receive */
    MS_POSTED_BUFFERS = 1024,
    MS_SELECTIONS = 16384,
    MS_SELECTION_WINDOW = 256
};

/* Where the data of a rendezvous is, or the rest of it. */
enum ms_rts_place {
    MS_RTS_ON_DEVICE,
    MS_RTS_INLINE,
    MS_RTS_IN_FILE,
    MS_RTS_PUSHED,     /* in the receive buffer */
    MS_RTS_PUSHED_TAIL /* likewise, but for the head, in whose place the placeholder still lies */
};

/* Bytes in a rank's spill file: see spill.h. */
struct ms_spill {
    struct ms_shared_name file;
    uint64_t offset;
};

/* See rts.h. */
struct ms_rts {
    _Alignas(64) uint64_t placeholder;
    uint64_t context, bytes;
    int32_t source, tag;
    uint32_t rndv;   /* its number, in the sender's inbox */
    uint32_t next;   /* the number of an older RTS, in its receiver's stack */
    uint16_t sender; /* among the neighbours */
    _Atomic uint8_t place;
    atomic_bool is_only_probed; /* the MPI has delivered the placeholder, but to no receive */
    union {
        struct ms_spill spill;
        uint64_t head;
    };
};

/* The buffer of a receive that is in the MPI: see push.h. */
struct ms_posted_buffer {
    atomic_uint version;  /* odd while the rest holds */
    uint64_t placeholder; /* the owner's address at which the MPI would put one */
    uint64_t bytes;
    struct ms_rkey rkey; /* none for host memory, which starts at that address */
};

/* A rank's part in the selections of one communicator: see selection.h. */
struct ms_selection_rank {
    _Atomic uint64_t entered; /* twice the number of its latest collective, and 1 if it voted */
    _Atomic uint64_t agreed;  /* the latest one for which it saw all ranks vote */
};

struct ms_selection_user {
    uint64_t context;
    int ranks; /* that have yet to let go of it */
};

struct ms_segment {
    /* The RTSs to this rank: the newest that it has not seen, or 0; and how many it has not
     * found the placeholder of. */
    _Alignas(64) _Atomic uint32_t newest;
    atomic_uint unclaimed;

    _Alignas(64) atomic_uint polls; /* counts up while it looks for data to pull */
    atomic_bool is_probing;         /* it reads a placeholder that no receive has matched */
    _Alignas(64) atomic_bool has_sent_all;
    atomic_bool has_left;

    struct ms_rts rts[MS_RTS_COUNT];
    char inline_data[MS_RTS_COUNT][MS_RTS_INLINE_BYTES];

    _Atomic uint64_t posted_keys[MS_POSTED_BUFFERS]; /* 0 where there is none */
    struct ms_posted_buffer posted[MS_POSTED_BUFFERS];

    struct ms_selection_rank selections[MS_SELECTIONS];

    /* Only the first neighbour's are used. The lock guards all but the decisions. */
    struct ms_lock lock;
    int selection_count;
    bool has_run_out;
    struct ms_selection_user users[MS_SELECTIONS];
    _Alignas(64) _Atomic uint64_t decisions[MS_SELECTIONS][MS_SELECTION_WINDOW];
};

#endif
