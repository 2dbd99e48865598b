/* A desk: the shared memory that a rank shows its neighbours for the bypass. It starts as zeros,
 * and pages that nobody touches take no memory. */
#ifndef MS_BYPASS_DESK_H
#define MS_BYPASS_DESK_H

#include "bypass/roll.h"
#include "device/memory.h"
#include "util/lock.h"
#include "util/shared.h"

enum {
    MS_HANDOFFS = 1024,
    MS_DESK_BYTES = 16 << 10, /* of a handoff whose data can lie on the desk */
    MS_TAG_GROUPS = 16,
    MS_SIGNPOSTS = 16384
};

/* Who makes each transition, by compare and swap where both could. */
enum ms_handoff_state {
    MS_HANDOFF_TAKEN,   /* the receiver has the data. The sender offers it anew */
    MS_HANDOFF_OFFERED, /* the receiver goes to PULLING, or the sender to MOVING */
    MS_HANDOFF_MOVING,  /* the sender copies the data elsewhere, and offers that */
    MS_HANDOFF_PULLING, /* the receiver goes to TAKEN, or to REFUSED */
    MS_HANDOFF_REFUSED  /* it cannot map the data. The sender moves that to the host */
};

enum ms_handoff_place {
    MS_ON_DEVICE,
    MS_ON_DESK,
    MS_IN_FILE
};

/* See handoff.h. */
struct ms_handoff {
    _Alignas(64) _Atomic enum ms_handoff_state state;
    uint32_t next; /* the number of another, in a stack or a queue of its receiver's */
    uint64_t context, bytes;
    int32_t tag;
    uint16_t sender;
    uint8_t place;
    bool is_unmappable;
    union {
        struct ms_rkey rkey;
        struct ms_shared_name file;
    };
};

/* See signpost.h. */
struct ms_signpost {
    _Alignas(64) atomic_uint version; /* odd while a rank moves the bounds */
    atomic_bool has_mixed_reduction;
    _Atomic uint64_t first, end; /* end is 0 while there is none */
    uint64_t context;
    int users; /* that have yet to let go of it */
};

struct ms_desk {
    /* The number of the newest handoff to this rank that it has not seen, or 0. */
    _Alignas(64) _Atomic uint32_t newest;
    _Alignas(64) atomic_bool has_left;

    /* The messages without data that it has received from each neighbour. */
    _Alignas(64) _Atomic uint64_t empties[MS_ROLL_MOST][MS_TAG_GROUPS];
    struct ms_handoff handoffs[MS_HANDOFFS];
    char spills[MS_HANDOFFS][MS_DESK_BYTES];

    /* Its own count of collectives, for the communicator of each signpost. */
    _Atomic uint64_t entered[MS_SIGNPOSTS];

    /* Only the first neighbour's are used. The lock guards their contexts and users. */
    struct ms_lock lock;
    int signpost_count;
    bool has_run_out;
    struct ms_signpost signposts[MS_SIGNPOSTS];
};

#endif
