/* Point-to-point calls with device memory or a stream, on a communicator that has the bypass. */
#ifndef MS_BYPASS_CALL_H
#define MS_BYPASS_CALL_H

#include "bypass/op.h"

/* False for a call that the staged route serves as well. */
bool ms_bypass_takes(const struct ms_comm *comm, const struct ms_call *call);

int ms_bypass_run(struct ms_call *call, struct ms_comm *comm);

/* For a nonblocking or a persistent call: its operations, the receive first. The caller destroys
 * them once they are done, also after a failure. */
int ms_bypass_issue(struct ms_call *call, struct ms_comm *comm, struct ms_bypass_op *ops[2]);

/* Starts persistent operations, in order, with one launch for their copies. */
int ms_bypass_start(struct ms_bypass_op *const *ops, size_t count);

#endif
