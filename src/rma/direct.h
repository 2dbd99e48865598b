/* A direct window: its ranks, the way to each, and its calls.
 *
 * Every rank has a control block, through which the others synchronize with it. Those on its node
 * change the block themselves, and the rest ask it to. Likewise a rank accesses memory that it has
 * mapped, and sends packets for any other. */
#ifndef MS_RMA_DIRECT_H
#define MS_RMA_DIRECT_H

#include "rma/window.h"
#include "transport/ipc.h"

enum ms_signal {
    MS_POSTED,
    MS_COMPLETED,
    MS_FENCED,
    MS_GRANTED,  /* a lock that a packet has asked for */
    MS_CREDITED, /* see credit.h */
    MS_SIGNALS
};

/* In memory that the node shares. */
struct ms_control {
    _Alignas(64) atomic_bool accumulate_lock; /* held during an atomic access */
    /* The window's lock, granted in order. Exclusive ones count in the low half, shared ones in the
     * high half. */
    _Alignas(64) _Atomic uint64_t locks_asked, locks_ended;
    _Alignas(64) atomic_uint signals[][MS_SIGNALS]; /* from each rank, not yet consumed */
};

static inline uint64_t ms_lock_weight(bool exclusive)
{
    return exclusive ? 1 : (uint64_t)1 << 32;
}

static inline uint64_t ms_control_ask(struct ms_control *control, bool exclusive)
{
    return atomic_fetch_add(&control->locks_asked, ms_lock_weight(exclusive));
}

static inline bool ms_control_grants(const struct ms_control *control, uint64_t ticket,
                                     bool exclusive)
{
    uint64_t ended = control->locks_ended;

    return exclusive ? ended == ticket : (uint32_t)ended == (uint32_t)ticket;
}

enum ms_epoch {
    MS_EPOCH_NONE,
    MS_EPOCH_FENCE,
    MS_EPOCH_START,
    MS_EPOCH_LOCK
};

enum ms_lock_mode {
    MS_UNLOCKED,
    MS_LOCK_SHARED,
    MS_LOCK_EXCLUSIVE,
    MS_LOCK_UNCHECKED
};

struct ms_rma_peer {
    MPI_Aint size, disp_unit;
    struct ms_control *control; /* NULL on another node */
    bool mapped;
    struct ms_view memory;
    struct ms_mapping *mapping;

    /* In the order of the program's calls, under the window's lock. */
    enum ms_lock_mode lock;
    bool in_group[MS_SIGNALS]; /* of MPI_Win_post, and of MPI_Win_start */

    /* The engine's. */
    bool dirty;                 /* it has been sent a packet since the last flush */
    uint64_t flushes, flushed;  /* asked for, and answered */
    unsigned fetches;           /* that have yet to reach their buffers */
    bool was_refused, refusing; /* an access out of range: ours by it, and its by us */
    size_t uncredited;          /* bytes that it has been sent since we last asked for credit */
    bool awaits_credit;
};

struct ms_attachment {
    char *base;
    size_t size;
    struct ms_device *device;
};

enum {
    MS_MOST_LAZY = 96
};

struct ms_rma {
    struct ms_win *win;
    struct ms_fabric *fabric;
    struct ms_exported *exported; /* this rank's memory */
    int rank, size;
    bool dynamic;
    bool has_packets; /* some rank may send one */
    struct ms_shared_name control_name;
    size_t control_bytes;
    struct ms_rma_peer *peers;

    /* In the order of the program's calls, under the window's lock. */
    bool fenced, started, posted, locked_all;
    int locks;
    struct ms_task *lazy[MS_MOST_LAZY]; /* see lazy.h */
    size_t lazy_count;

    /* The engine's. */
    struct ms_attachment *attachments;
    size_t attachment_count, attachment_room;
    struct ms_list leaving, waiting, lock_queue; /* packets */
    struct ms_list creditors; /* those that wait, and whose origins wait for credit */
    uint64_t bulk_started;
    unsigned waiting_in[MS_EPOCH_LOCK + 1];
    const struct ms_gate *server; /* that last queued copies for the first that waits */
    struct ms_task progress;      /* watched for as long as the window takes packets */
    struct ms_link link;
};

/* With the engine's lock: consumes a signal from a rank, if there is one. */
static inline bool ms_rma_take_signal(struct ms_rma *rma, int rank, enum ms_signal signal)
{
    atomic_uint *count = &rma->peers[rma->rank].control->signals[rank][signal];

    return *count && (*count)--;
}

/* Collective: makes a window that has its memory a direct one. err is what went wrong before. */
int ms_rma_create(MPI_Comm comm, struct ms_win *win, int err);

/* Before the fence of MPI_Win_free, so that each neighbour knows by its end whether to close its
 * mapping. */
void ms_rma_end_export(struct ms_rma *rma);

/* Takes NULL too. */
void ms_rma_destroy(struct ms_rma *rma);

int ms_rma_attach(struct ms_rma *rma, void *base, MPI_Aint size);
int ms_rma_detach(struct ms_rma *rma, const void *base);

/* With the engine's lock: the first of the adjoining attachments, all in one kind of memory, that
 * hold these bytes; or NULL. */
const struct ms_attachment *ms_rma_attachment(const struct ms_rma *rma, uintptr_t low, size_t span);

/* A rank that a synchronization call concerns. */
struct ms_sync_peer {
    int rank;
    enum ms_lock_mode lock;
    uint64_t flush; /* the engine's: the one to wait for */
};

/* Checks the rank, and gives the epoch in which it may be accessed. */
int ms_epoch_of(struct ms_rma *rma, int rank, enum ms_epoch *epoch);

/* Checks a synchronization call, opens or closes its epoch, and lists the ranks that it concerns.
 * peers has room for one if the call names a rank, and otherwise for all. */
int ms_epoch_enter(struct ms_rma *rma, const struct ms_call *call, struct ms_sync_peer *peers,
                   int *count);

/* For an MPI_Win_test that has succeeded. */
void ms_epoch_end_exposure(struct ms_rma *rma);

/* The tasks of the calls. The caller releases one, if it got one, even after a failure.
 *
 * A call that opens an epoch waits until its targets may be accessed, so an operation never waits
 * for a peer's program. It is complete once its origin buffer has been read; on mapped memory, once
 * all is done. Given an operation, ms_rma_sync() waits for what was fetched from its target. */
int ms_rma_operation(const struct ms_call *call, struct ms_win *win, const struct ms_place *place,
                     struct ms_task **task);
int ms_rma_sync(const struct ms_call *call, struct ms_win *win, struct ms_task **task);

#endif
