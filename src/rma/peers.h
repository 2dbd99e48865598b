/* The ranks of a direct window, and the way to each.
 *
 * Every rank has a board, through which the others synchronize with it. Those on its node change
 * the board themselves, and the rest ask it to. Likewise a rank accesses memory that it has mapped,
 * and sends packets for any other. */
#ifndef MS_RMA_PEERS_H
#define MS_RMA_PEERS_H

#include "rma/window.h"
#include "transport/ipc.h"

enum ms_signal {
    MS_POSTED,
    MS_COMPLETED,
    MS_SIGNALS
};

/* In memory that the node shares. */
struct ms_board {
    _Alignas(64) _Atomic uint64_t arrivals; /* at fences; rank 0's counts for all */
    _Alignas(64) atomic_bool turnstile;     /* held during an atomic access */
    /* The window's lock, granted in order. Exclusive ones count in the low half, shared ones in the
     * high half. */
    _Alignas(64) _Atomic uint64_t locks_asked, locks_ended;
    _Alignas(64) atomic_uint signals[][MS_SIGNALS]; /* from each rank, not yet consumed */
};

static inline uint64_t ms_lock_weight(bool exclusive)
{
    return exclusive ? 1 : (uint64_t)1 << 32;
}

static inline uint64_t ms_board_ask(struct ms_board *board, bool exclusive)
{
    return atomic_fetch_add(&board->locks_asked, ms_lock_weight(exclusive));
}

static inline bool ms_board_grants(const struct ms_board *board, uint64_t ticket, bool exclusive)
{
    uint64_t ended = board->locks_ended;

    return exclusive ? ended == ticket : (uint32_t)ended == (uint32_t)ticket;
}

static inline void ms_board_unlock(struct ms_board *board, bool exclusive)
{
    board->locks_ended += ms_lock_weight(exclusive);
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
    struct ms_board *board; /* NULL on another node */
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
    bool granted;               /* its lock, to us */
    bool was_refused, refusing; /* an access out of range: ours by it, and its by us */
};

struct ms_attachment {
    char *base;
    size_t size;
    struct ms_device *device;
};

struct ms_rma {
    struct ms_win *win;
    struct ms_fabric *fabric;
    int rank, size;
    bool dynamic;
    bool shares_boards; /* every rank has every board */
    bool has_packets;   /* some rank may send one */
    struct ms_shared_name board_name;
    size_t board_bytes;
    struct ms_rma_peer *peers;

    /* In the order of the program's calls, under the window's lock. */
    bool fenced, started, posted, locked_all;
    int locks;

    /* The engine's. */
    uint64_t fences;
    struct ms_attachment *attachments;
    size_t attachment_count, attachment_room;
    struct ms_list leaving, arriving, waiting, lockers; /* packets */
    unsigned waiting_in[MS_EPOCH_LOCK + 1];
    const struct ms_gate *server; /* that last queued copies for the first that waits */

    struct ms_link agent_link;
    bool has_agent;
};

/* Collective: makes a window that has its memory a direct one. err is what went wrong before. */
int ms_rma_create(MPI_Comm comm, struct ms_win *win, int err);

/* Takes NULL too. */
void ms_rma_destroy(struct ms_rma *rma);

int ms_rma_attach(struct ms_rma *rma, void *base, MPI_Aint size);
int ms_rma_detach(struct ms_rma *rma, const void *base);

/* With the engine's lock: the first of the adjoining attachments, all in one kind of memory, that
 * hold these bytes; or NULL. */
const struct ms_attachment *ms_rma_attachment(const struct ms_rma *rma, uintptr_t low, size_t span);

#endif
