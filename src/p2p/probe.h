/* Probes on stream communicators, and the messages that matched probes take. */
#ifndef MS_P2P_PROBE_H
#define MS_P2P_PROBE_H

#include "call/call.h"
#include "comm/comm.h"
#include "engine/task.h"

struct ms_message {
    struct ms_comm *comm;
    struct ms_arrival *arrival; /* NULL in the wire format, where the handle is the MPI's own */

    /* If the bypass has read it: see bypass/unexpected.h. */
    struct ms_unexpected *unexpected;
};

extern struct ms_map ms_messages;

static inline struct ms_message *ms_message_find(const MPI_Message *handle)
{
    return handle ? ms_map_get(&ms_messages, MS_KEY(*handle)) : NULL;
}

/* Waits for a message unless flag is given, and takes the message if handle is given. */
int ms_probe(struct ms_comm *comm, int source, int tag, int *flag, MPI_Message *handle,
             MPI_Status *status);

/* The MPI's own probe of that kind. */
int ms_probe_in_mpi(MPI_Comm comm, int source, int tag, int *flag, MPI_Message *handle,
                    MPI_Status *status);

int ms_message_remember(struct ms_comm *comm, MPI_Message handle);

/* A message with a handle of ours, and the end of one. */
int ms_message_create(struct ms_comm *comm, MPI_Message *handle);
void ms_message_free(MPI_Message *handle);

/* The receive for a message on a full communicator. It takes the arrival, and frees the handle. */
int ms_message_receive(struct ms_call *call, struct ms_message *message, struct ms_task **task);
void ms_message_destroy(void *message);

void ms_probe_close(void);

#endif
