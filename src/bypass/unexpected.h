/* The unexpected queue: messages that a probe has taken from the MPI.
 *
 * A probe has to read a placeholder to give its message's length, and the MPI does not take a
 * message back. So it stays here, behind those that its sender sent before it, and receives look
 * here before they go to the MPI. All of this needs the lock of the bypass. */
#ifndef MS_BYPASS_UNEXPECTED_H
#define MS_BYPASS_UNEXPECTED_H

#include "bypass/op.h"

struct ms_unexpected {
    struct ms_link link;
    MPI_Status status;   /* as the program is to see it */
    MPI_Message message; /* MPI_MESSAGE_NULL once it has been read */
    struct ms_rts *rts;
    uint64_t bytes; /* that were read, if they were no placeholder */
};

/* A receive that blocks in the MPI, or is about to, while other threads may probe. They leave the
 * messages that it accepts alone. */
struct ms_blocking_receive {
    struct ms_link link;
    int source, tag;
    bool is_listed;
};

static inline void ms_blocking_receive_begin(struct ms_blocking_receive *receive,
                                             struct ms_comm *comm, int source, int tag)
{
    *receive = (struct ms_blocking_receive){.source = source, .tag = tag, .is_listed = true};
    ms_list_append(&comm->bypass->blocking_receives, &receive->link);
}

static inline void ms_blocking_receive_end(struct ms_blocking_receive *receive,
                                           struct ms_comm *comm)
{
    if (receive->is_listed)
        ms_list_remove(&comm->bypass->blocking_receives, &receive->link);
}

static inline bool ms_accepts(int source, int tag, const MPI_Status *status)
{
    return (source == status->MPI_SOURCE || source == MPI_ANY_SOURCE) &&
           (tag == status->MPI_TAG || tag == MPI_ANY_TAG);
}

/* The oldest that a receive would get, or NULL. */
static inline struct ms_unexpected *ms_unexpected_find(const struct ms_comm *comm, int source,
                                                       int tag)
{
    MS_EACH(link, &comm->bypass->unexpected)
        if (ms_accepts(source, tag, &MS_CONTAINER(link, struct ms_unexpected, link)->status))
            return MS_CONTAINER(link, struct ms_unexpected, link);
    return NULL;
}

/* The same, and takes it off the queue. */
struct ms_unexpected *ms_unexpected_take(struct ms_comm *comm, int source, int tag);

/* Takes the message that the MPI's probe has shown, and what its sender sent before it. It stops
 * early at one that another thread may be receiving. */
int ms_unexpected_fetch(struct ms_comm *comm, const MPI_Status *shown);

/* For a message that the MPI's matched probe has given. */
struct ms_unexpected *ms_unexpected_create(MPI_Message message, const MPI_Status *status);

/* Reads the message if it could be a placeholder. */
void ms_unexpected_identify(struct ms_comm *comm, struct ms_unexpected *unexpected);

/* Starts a receive that has its target with a message that is off the queue, and frees that. */
void ms_unexpected_receive(struct ms_unexpected *unexpected, struct ms_bypass_op *receive);

#endif
