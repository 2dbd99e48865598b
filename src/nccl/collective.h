/* Collectives through NCCL. Each rank decides by its own arguments, and all have to decide alike.
 */
#ifndef MS_NCCL_COLLECTIVE_H
#define MS_NCCL_COLLECTIVE_H

#include "call/call.h"
#include "comm/comm.h"

/* Whether NCCL has this call, should the buffers suit. comm may be NULL. */
bool ms_nccl_has(const struct ms_call *call, const struct ms_comm *comm);

/* Does nothing but clear *is_taken where they do not. Without a place's device, waits for the end.
 */
int ms_nccl_collective(const struct ms_call *call, struct ms_comm *comm,
                       const struct ms_place *place, bool *is_taken);

#endif
