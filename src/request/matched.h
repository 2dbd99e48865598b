/* Requests that are matched once: see matched/matched.h. Those whose rounds kernels run have a
 * table of their own, and the others keep theirs. */
#ifndef MS_REQUEST_MATCHED_H
#define MS_REQUEST_MATCHED_H

#include "matched/matched.h"
#include "request/request.h"

extern const struct ms_request_ops ms_request_of_matched;

/* Raises its own errors. */
int ms_match_all(int count, const MPI_Request *handles);

/* For one with that table; else NULL. Takes NULL. */
static inline struct ms_matched *ms_request_on_kernels(const struct ms_request *request)
{
    return request && request->ops == &ms_request_of_matched ? request->matched : NULL;
}

/* The status of each of its rounds. */
void ms_request_matched_status(const struct ms_request *request, MPI_Status *status);

#endif
