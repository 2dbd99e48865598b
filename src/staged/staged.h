/* An operation of the MPI's own, made on host shadows of the program's device buffers.
 *
 * A shadow has the layout of its buffer, so the call keeps every argument but the address. That of
 * a message is packed, and so is one whose pieces lie far apart: see packed.h. */
#ifndef MS_STAGED_STAGED_H
#define MS_STAGED_STAGED_H

#include "call/call.h"
#include "call/parts.h"
#include "device/copier.h"
#include "engine/native.h"
#include "util/hold.h"

struct ms_piece {
    struct ms_buffer buffer;
    struct ms_shadow *shadow;
    MPI_Aint offset; /* in a packed one, from the address that the MPI gets */
    bool in, out;    /* copied to the shadow before the operation, and from it after */
};

struct ms_shadow {
    char *user;
    struct ms_piece *pieces; /* among the operation's */
    size_t count;
    struct ms_device *device;
    intptr_t low, high; /* addresses, or if it is packed, offsets */
    bool packed;
    MPI_Datatype *types, *made; /* for the call, if it is packed; and those of them that are ours */
    size_t made_count, made_room;
    struct ms_block *block;
};

enum ms_staging_flag {
    MS_STAGE_ONE_BUFFER = 1, /* the call has one buffer for both directions */
    MS_STAGE_MESSAGE = 2,    /* it may be sent packed, and the status says how much came */
    MS_STAGE_BOTH_WAYS = 4,  /* what it writes is also copied in: it may not write all of it */
    MS_STAGE_ALWAYS = 8,     /* the request is ours even without device memory */
    MS_STAGE_COMPARE = 16,   /* the call's compare buffer is staged too */
    MS_STAGE_UNAWARE = 32,   /* as if the MPI were not CUDA-aware */
    MS_STAGE_SIDE = 64       /* of a call that the summary has counted */
};

/* The shadows of a one-sided operation, which the MPI uses until a later call completes it. */
struct ms_outstanding {
    struct ms_link link;
    uint64_t number;
    int target;
    struct ms_block *blocks[3];
    struct ms_copy result; /* holds a reference to its layout */
};

struct ms_staged {
    atomic_int refs;
    struct ms_call call; /* as the MPI gets it */
    unsigned flags;
    struct ms_shadow send, recv, compare;
    struct ms_piece *pieces; /* in the order of the shadows */
    size_t count, room;
    struct ms_holds holds;
    bool owns_group;
    void *arrays;             /* copies of the call's */
    struct ms_staged *origin; /* that has such copies for it, or NULL */

    /* Of a call on a window. */
    uint64_t ops_before;
    struct ms_list completed; /* outstanding operations, whose results it copies out */

    /* Of a nonblocking or persistent operation. */
    MPI_Request inner;
    MPI_Status status;
    int code;
    bool finished;         /* by the MPI */
    bool done;             /* and copied out */
    bool *arrived;         /* the partitions that have been copied out */
    atomic_int unready;    /* partitions of a send that is... */
    atomic_bool held_back; /* ...not started in the MPI yet */

    /* See aware.h. A native operation has no shadows, unless it is persistent: that has a request
     * for either way. */
    bool is_native, may_be_native;
    bool owes_native_end; /* it has begun, and the request below does not stand for it */
    struct ms_native_request native;
};

/* Describes the parts that are in device memory. The shadows have no memory yet. */
int ms_staged_create(const struct ms_call *call, const struct ms_parts *parts, unsigned flags,
                     const struct ms_place *place, struct ms_staged **staged);

/* Has an operation whose shadows have no memory yet do without them. */
void ms_staged_drop_shadows(struct ms_staged *staged, const struct ms_call *call);

/* Makes the operation independent of the call's handles and arrays. */
int ms_staged_detach(struct ms_staged *staged, const struct ms_parts *parts);

/* The pinned memory that a shadow would like, or 0. */
size_t ms_shadow_pinned_bytes(const struct ms_shadow *shadow);

/* Gives the shadows memory, and points the call at them. The progress thread may not allocate. */
int ms_staged_acquire(struct ms_staged *staged, bool may_allocate);
void ms_staged_relinquish(struct ms_staged *staged);

/* ms_buffer_prepare() for every piece. */
int ms_staged_prepare(struct ms_staged *staged, const struct ms_place *place);
void ms_staged_prepared(struct ms_staged *staged);

/* Queue the copies before the operation, and those after it, given its status. */
int ms_staged_copy_in(struct ms_staged *staged, struct ms_copier *copier, unsigned *pending);
int ms_staged_copy_out(struct ms_staged *staged, struct ms_copier *copier, unsigned *pending);

/* Of a message: the bytes that have come, by its status. */
size_t ms_staged_received(const struct ms_staged *staged, bool *cancelled);

/* The copy of packed bytes [first, first + bytes) of a piece. */
struct ms_copy ms_piece_copy(const struct ms_piece *piece, bool in, size_t first, size_t bytes);

/* Moves the shadows' memory, which the call still points at, to a new outstanding operation. */
int ms_staged_hand_over(struct ms_staged *staged, struct ms_list *ops);
void ms_outstanding_destroy_all(struct ms_list *ops);

/* Takes NULL too. */
void ms_staged_release(struct ms_staged *staged);

#endif
