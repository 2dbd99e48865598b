/* The agent: a thread that serves the packets which cannot wait for a call of the target's. It may
 * be stuck while a stream waits, so it leaves to those calls what it can. */
#ifndef MS_RMA_AGENT_H
#define MS_RMA_AGENT_H

#include "rma/peers.h"

/* Starts the thread if need be. */
int ms_agent_add(struct ms_rma *rma);

/* Returns once the agent has let go of the window, which it need not have been given. */
void ms_agent_remove(struct ms_rma *rma);

void ms_agent_stop(void);

#endif
