/* Point-to-point calls that take the bypass, and their requests. comm is NULL for a plain
 * communicator. */
#ifndef MS_REQUEST_BYPASS_H
#define MS_REQUEST_BYPASS_H

#include "bypass/call.h"
#include "bypass/probe.h"
#include "request/request.h"

extern const struct ms_request_ops ms_request_of_bypass;

int ms_issue_bypass(struct ms_call *call, struct ms_comm *comm);

/* For a message that the bypass has read. It destroys the message, unless it fails to start. */
int ms_issue_probed(struct ms_call *call, struct ms_message *message);

#endif
