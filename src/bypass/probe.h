/* Probes for a neighbour's message, which show the length of a rendezvous in place of its
 * placeholder's. */
#ifndef MS_BYPASS_PROBE_H
#define MS_BYPASS_PROBE_H

#include "bypass/op.h"
#include "p2p/probe.h"

/* As ms_probe(), but comm may be NULL. */
int ms_bypass_probe(struct ms_comm *comm, int source, int tag, int *flag, MPI_Message *handle,
                    MPI_Status *status);

/* Starts the receive of a message that a matched probe has read, and frees its handle. After a
 * failure the message stays. */
int ms_bypass_receive_probed(struct ms_call *call, struct ms_message *message,
                             struct ms_bypass_op **op);

#endif
