/* The checks of a point-to-point call's arguments that are the same on every route. */
#ifndef MS_DISPATCH_ARGUMENTS_H
#define MS_DISPATCH_ARGUMENTS_H

#include "call/call.h"
#include "comm/comm.h"

/* Refuses a blocking receive whose status is NULL, unless that is MPI_STATUS_IGNORE. */
int ms_check_status(const struct ms_call *call);

/* Checks the stream indices, if the call has any, and the status. comm may be NULL. */
int ms_check_message(const struct ms_call *call, const struct ms_comm *comm);

#endif
