/* Checks and pieces of point-to-point calls. */
#ifndef MS_P2P_CALL_H
#define MS_P2P_CALL_H

#include "call/call.h"
#include "p2p/transfer.h"

int ms_p2p_check_address(const struct ms_comm *comm, int rank, int tag, bool sends);

/* The transfer for one side of a call on a full stream communicator. */
int ms_p2p_make(const struct ms_call *call, struct ms_comm *comm, const struct ms_place *place,
                bool sends, struct ms_task **task);

#endif
