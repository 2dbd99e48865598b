/* Probes on a communicator with a circle, which show a handoff's length in place of its
 * placeholder's. */
#ifndef MS_BYPASS_PROBE_H
#define MS_BYPASS_PROBE_H

#include "bypass/passage.h"
#include "p2p/probe.h"

/* As ms_probe(), but comm may be NULL. */
int ms_bypass_probe(struct ms_circle *circle, struct ms_comm *comm, int source, int tag, int *flag,
                    MPI_Message *handle, MPI_Status *status);

/* Receives a message that has a handoff, and frees its handle. The passage is NULL after a failure.
 */
int ms_bypass_receive_probed(const struct ms_call *call, struct ms_message *message,
                             struct ms_passage **passage);

#endif
