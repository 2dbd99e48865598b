/* One side of a request that has been matched for its life. doc/in-kernel.md has what users see.
 *
 *   route      its rounds are run by                          for
 *   direct     kernels, which write each other's inboxes      a node's contiguous device memory
 *   general    its task, in a context of the pair's own       the rest; kernels get a proxy
 *   proxied    kernels and a proxy                            the rest, if it is partitioned
 *   staged     the MPI, as before                             partitions that kernels cannot copy
 *
 * Kernels may use one that has a prequest at any time, unseen. So to the engine it is like a graph.
 */
#ifndef MS_MATCHED_MATCHED_H
#define MS_MATCHED_MATCHED_H

#include "engine/task.h"
#include "transport/ipc.h"

enum ms_matched_kind {
    MS_MATCHED_SEND,
    MS_MATCHED_RECEIVE,
    MS_MATCHED_COLLECTIVE
};

enum ms_matched_route {
    MS_MATCHED_GENERAL,
    MS_MATCHED_DIRECT,
    MS_MATCHED_PROXIED,
    MS_MATCHED_STAGED
};

/* Another side. On the direct route the two keep their inboxes until each has told the other that
 * it has closed. */
struct ms_matched_peer {
    int rank;
    struct ms_mapping *mapping;
    struct ms_task *closing; /* receives that word */
};

struct ms_matched {
    struct ms_link link; /* among those that have a prequest */
    atomic_int refs;     /* of that list, the request, the handles and the graphs */
    enum ms_matched_kind kind;
    enum ms_matched_route route;
    struct ms_task *task;           /* the whole operation, on the program's buffers */
    struct ms_buffer input, output; /* the task's, or empty */
    int partitions;
    struct ms_device *device; /* on which kernels would run it, or NULL */

    /* What the match has settled. */
    struct ms_pattern outgoing, incoming; /* of the sides' own messages, but for the rank */
    struct ms_matched_peer peers[MS_CHANNEL_RANKS];
    int peer_count;
    int tag;
    size_t bytes;
    bool is_synchronous;

    /* See prequest.h. The first is NULL until kernels can use it. */
    struct ms_block *on_device, *on_host;
    struct ms_prequest prequest; /* as it was uploaded */
    struct ms_task *proxy;

    /* Of the thread that has the request. */
    uint64_t ticket;          /* of the latest launch on a stream */
    uint64_t capture;         /* the latest that holds a reference */
    bool is_done, has_failed; /* the round that a legacy call waits for */
    struct ms_error error;    /* of the handshake */

    /* The watchdog's. */
    atomic_int handles;
    uint64_t awaited, awaited_since; /* see struct ms_prequest_status */
    int vain_looks;                  /* at that wait, since its peer has closed */
    bool is_stall_reported, has_closed;
    char cause[MS_ERROR_TEXT]; /* of the release, which is written after this */
};

/* Takes the reference to the task, also when it fails. */
int ms_matched_create(struct ms_task *task, int partitions, struct ms_matched **matched);

/* On any thread, and also after the end. Takes NULL too. */
void ms_matched_release(struct ms_matched *matched);

/* Hands one that has got its prequest to the watchdog, which destroys it once no kernel can reach
 * that. */
void ms_matched_enlist(struct ms_matched *matched);

static inline bool ms_matched_is_run_by_kernels(const struct ms_matched *matched)
{
    return matched->route == MS_MATCHED_DIRECT || matched->route == MS_MATCHED_PROXIED;
}

static inline struct ms_prequest_status *ms_matched_status(const struct ms_matched *matched)
{
    return (struct ms_prequest_status *)matched->on_host->at;
}

/* Whether streams are through with it, but for graphs. */
static inline bool ms_matched_is_off_stream(const struct ms_matched *matched)
{
    return __atomic_load_n(&ms_matched_status(matched)->ticket, __ATOMIC_ACQUIRE) >=
           matched->ticket;
}

/* Whether a peer has freed its side, or finalized. Only the direct route knows. */
bool ms_matched_has_peer_closed(const struct ms_matched *matched, int index);

/* The error class with which waits have been released, or 0; whether those are all, and not only
 * the program's kernels; and then, that as a failure. */
static inline int ms_matched_release_class(const struct ms_matched *matched)
{
    return (int)(uint32_t)__atomic_load_n(&ms_matched_status(matched)->release, __ATOMIC_SEQ_CST);
}

static inline bool ms_matched_is_released(const struct ms_matched *matched)
{
    return ms_matched_release_class(matched) && *matched->cause;
}

static inline int ms_matched_explain(const struct ms_matched *matched)
{
    return ms_fail(ms_matched_release_class(matched), "%s: %s", matched->task->name,
                   matched->cause);
}

/* Starts a message of the sides' own. The task has to outlast it, and so has the buffer. */
struct ms_task *ms_matched_post(const struct ms_matched *matched, bool sends,
                                struct ms_pattern pattern, void *buffer, size_t bytes);

/* For MPIX_Prequest_create and MPIX_Prequest_free. */
int ms_matched_open_handle(struct ms_matched *matched, MPIX_Prequest *handle);
int ms_matched_close_handle(MPIX_Prequest handle);

/* Destroys those that both sides have let go of. The second, the watchdog's, does that too. */
void ms_matched_reap(void);
void ms_matched_patrol(void);

/* At the end: the first releases the program's kernels, and waits for ours. The second comes once
 * the threads have stopped. */
void ms_matched_drain(void);
void ms_matched_close_all(void);

#endif
