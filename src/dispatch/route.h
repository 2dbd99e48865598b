/* The table of routes, for the calls that reach it by way of another file of this folder. */
#ifndef MS_DISPATCH_ROUTE_H
#define MS_DISPATCH_ROUTE_H

#include "call/call.h"
#include "comm/comm.h"

/* Sends a collective down its route, once its selection is known. comm may be NULL. */
int ms_route_collective(struct ms_call *call, struct ms_comm *comm);

/* A message's last route: the MPI's own call, on host shadows of any device buffers. */
int ms_route_staged(struct ms_call *call, struct ms_comm *comm);

#endif
