/* Point-to-point calls that take the bypass, and their requests. comm is NULL for a plain
 * communicator. */
#ifndef MS_REQUEST_BYPASS_H
#define MS_REQUEST_BYPASS_H

#include "bypass/call.h"
#include "bypass/probe.h"
#include "request/request.h"

int ms_issue_bypass(struct ms_call *call, struct ms_circle *circle, struct ms_comm *comm);

/* For a message that has a handoff. It destroys the message, unless it fails to start. */
int ms_issue_probed(struct ms_call *call, struct ms_message *message);

/* These pass over NULL, and over requests without passages. */
int ms_request_start_passages(struct ms_request *const *requests, size_t count);
void ms_request_advance_passages(struct ms_request *const *requests, size_t count, bool may_wait);

#endif
