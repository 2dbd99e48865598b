/* Probes on stream communicators, and the messages that matched probes take. */
#ifndef MS_P2P_PROBE_H
#define MS_P2P_PROBE_H

#include "stream/comm.h"

extern struct ms_map ms_messages;

static inline struct ms_message *ms_message_find(const MPI_Message *handle)
{
    return handle ? ms_map_get(&ms_messages, MS_KEY(*handle)) : NULL;
}

/* Waits for a message unless flag is given, and takes the message if handle is given. */
int ms_probe(struct ms_comm *comm, int source, int tag, int *flag, MPI_Message *handle,
             MPI_Status *status);

void ms_probe_close(void);

#endif
