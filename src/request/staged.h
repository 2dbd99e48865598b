/* Legacy calls on the staged route, and their requests. comm is NULL for a plain communicator. */
#ifndef MS_REQUEST_STAGED_H
#define MS_REQUEST_STAGED_H

#include "request/request.h"
#include "staged/legacy.h"

extern const struct ms_request_ops ms_request_of_staged;

/* Copies in and makes the call; and after a blocking one, copies out. It takes the reference,
 * except for a split collective. */
int ms_issue_staged(const struct ms_call *call, struct ms_comm *comm, struct ms_staged *staged);

/* ms_staged_begin(), and then that. */
int ms_stage_and_issue(const struct ms_call *call, struct ms_comm *comm,
                       const struct ms_parts *parts, unsigned flags);

#endif
