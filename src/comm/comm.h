/* What the library keeps beside the program's handle of a communicator, with or without streams.
 *
 * A full one has a group, and the library matches its messages. Any other is matched by the MPI and
 * keeps its wire format, because some of its ranks may lack the library. One that has neither
 * streams nor the bypass may have no record. */
#ifndef MS_COMM_COMM_H
#define MS_COMM_COMM_H

#include "comm/group.h"
#include "comm/stream.h"

/* Ranks that follow each other. */
struct ms_span {
    int first, size;
};

struct ms_comm;

/* Of the route that keeps something for a communicator: the kernel route or the bypass. */
struct ms_comm_ops {
    void (*detach)(struct ms_comm *comm); /* the program has freed the handle. May be NULL */
    void (*destroy)(struct ms_comm *comm);
};

struct ms_comm {
    MPI_Comm handle;
    struct ms_group *group;
    uint64_t context; /* the same on all its ranks, and on no other communicator of theirs */
    int peers;        /* that a message can address */
    struct ms_span local, remote; /* in the group, of a hidden intercommunicator; else empty */
    bool has_streams;             /* though they may be MPIX_STREAM_NULL */
    bool may_enqueue, is_hidden;
    int stream_count;
    struct ms_stream **streams;
    int *stream_counts; /* of every rank, for a multiplex communicator */
    char name[MPI_MAX_OBJECT_NAME + 2];
    atomic_bool fatal; /* its handler ends the job */
    atomic_bool freed;
    uint64_t children;
    atomic_uint persistent_collectives;
    atomic_int proxies;          /* operations enqueued in the wire format */
    atomic_int queued, captured; /* of a window: tasks that are on its stream, and in graphs */

    struct ms_connection *connection; /* through NCCL, or NULL */
    struct ms_bypass_comm *bypass;    /* or NULL */
    const struct ms_comm_ops *ops;    /* or NULL */

    /* For the kernel route. */
    _Atomic(struct ms_channel *) channel;
    atomic_int captured_attempts;
    atomic_bool shuns_kernels;
    /* Collectives that have been called or enqueued, but for persistent ones. No kernel has to ask
     * for that count unless graphs have some too, or there are persistent ones. Another thread may
     * plan a deferred start while those two change. */
    unsigned issued;
    atomic_bool has_captured;

    _Alignas(64) atomic_int refs;

    /* The engine's counts. A board has the meaning of the first two. */
    _Alignas(64) uint64_t started[MS_SEQUENCES];
    uint64_t running;
    long posted; /* receives */
};

/* How a derived communicator relates to its parent. */
enum ms_derivation {
    MS_DERIVE_DUP,     /* the same ranks */
    MS_DERIVE_IDUP,    /* the same ranks; it is not usable yet */
    MS_DERIVE_SUBSET,  /* some of the ranks, all of which made the call */
    MS_DERIVE_PRIVATE, /* some of the ranks, and only those made the call */
    MS_DERIVE_FOREIGN  /* other ranks too */
};

extern struct ms_map ms_comms;

static inline struct ms_comm *ms_comm_find(MPI_Comm handle)
{
    return ms_map_get(&ms_comms, MS_KEY(handle));
}

/* These three take NULL. */

static inline bool ms_comm_has_streams(const struct ms_comm *comm)
{
    return comm && comm->has_streams;
}

static inline bool ms_comm_is_full(const struct ms_comm *comm)
{
    return comm && comm->group;
}

/* MPI_COMM_NULL once the program has freed it. */
static inline MPI_Comm ms_comm_live_handle(const struct ms_comm *comm)
{
    return comm && !comm->freed ? comm->handle : MPI_COMM_NULL;
}

/* Gives a handle a record without streams. Local. */
int ms_comm_attach_plain(MPI_Comm handle, struct ms_comm **comm);

/* Makes handle, which has the ranks of base, a stream communicator. Collective over base if full,
 * and then a failure that one rank brings along fails it on all. */
int ms_comm_attach(MPI_Comm base, MPI_Comm handle, bool full, struct ms_stream *const *streams,
                   int count, int failure, struct ms_comm **comm);

/* A full communicator for the collectives of visible, with its stream. ms_comm_find() does not give
 * it. It takes the reference to group. Local. */
int ms_comm_create_hidden(const struct ms_comm *visible, struct ms_group *group,
                          struct ms_comm **comm);

/* Collective: lets the ranks address each other's streams by index. */
int ms_comm_multiplex(struct ms_comm *comm);

/* Before a constructor: waits for enqueued collectives that it must not overtake. */
void ms_comm_settle(struct ms_comm *parent);

/* After a constructor. child may be MPI_COMM_NULL, and a failure frees it. */
int ms_comm_inherit(struct ms_comm *parent, enum ms_derivation derivation, MPI_Comm *child);

/* Forgets a handle, ours or not. */
void ms_comm_detach(MPI_Comm handle);

/* The two halves of that: what stream communicators made from it share; and comm, unless the handle
 * has since been given to another. comm may be NULL. */
void ms_comm_detach_base(MPI_Comm handle);
void ms_comm_detach_if(MPI_Comm handle, struct ms_comm *comm);

/* Notes the handle's name and error handler, which the engine may need after it is freed. */
void ms_comm_refresh(struct ms_comm *comm);

/* Both take NULL. */
struct ms_comm *ms_comm_retain(struct ms_comm *comm);
void ms_comm_release(struct ms_comm *comm);

/* The stream at an index, or NULL. Takes NULL. */
static inline struct ms_stream *ms_comm_stream(const struct ms_comm *comm, int index)
{
    return comm && index >= 0 && index < comm->stream_count ? comm->streams[index] : NULL;
}

void ms_comm_close_all(void);

#endif
