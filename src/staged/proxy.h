/* Enqueued operations in the MPI's wire format, as intercommunicators need them. */
#ifndef MS_STAGED_PROXY_H
#define MS_STAGED_PROXY_H

#include "engine/engine.h"
#include "staged/staged.h"

/* The task for one side of a point-to-point call, for a collective, and for one start of a
 * persistent request. */
int ms_proxy_of_message(const struct ms_call *call, struct ms_comm *comm,
                        const struct ms_place *place, bool sends, struct ms_task **task);
int ms_proxy_of_collective(const struct ms_call *call, struct ms_comm *comm,
                           const struct ms_place *place, struct ms_task **task);
int ms_proxy_of_request(struct ms_staged *staged, struct ms_comm *comm, struct ms_task **task);

#endif
