/* Where the generated wrappers hand their calls: one function for each family of the call table. */
#ifndef MS_DISPATCH_DISPATCH_H
#define MS_DISPATCH_DISPATCH_H

#include "bypass/comm.h"
#include "request/request.h"
#include "rma/window.h"
#include "util/hold.h"

int ms_call_p2p(struct ms_call *call);
int ms_call_mrecv(struct ms_call *call); /* raises its own errors */
int ms_call_part(struct ms_call *call);
int ms_call_coll(struct ms_call *call);
int ms_call_local(struct ms_call *call);
int ms_call_file(struct ms_call *call);
int ms_call_rma(struct ms_call *call);
int ms_call_rma_request(struct ms_call *call);

/* Before a constructor, or any other collective call that has no route: waits for the collectives
 * that it must not overtake. */
void ms_settle_comm(MPI_Comm handle);

/* Waits for a message unless flag is given, and takes the message if message is given. */
int ms_call_probe(MPI_Comm comm, int source, int tag, int *flag, MPI_Message *message,
                  MPI_Status *status);

/* After a constructor, which may have no info. child may be MPI_COMM_NULL; a failure frees it. */
int ms_derive_comm(MPI_Comm parent_handle, enum ms_derivation derivation, const MPI_Info *info,
                   MPI_Comm *child);

/* True if an enqueued operation still needs the handle, which will then be freed later. */
bool ms_put_off_free(enum ms_hold_kind kind, uint64_t key);

int ms_free_comm(MPI_Comm *comm);
int ms_disconnect_comm(MPI_Comm *comm);

/* Waits until nothing, here or on a peer, is under way in the window. */
int ms_win_settle(struct ms_win *win);

/* Whether even a partitioned request on host memory has to be ours. */
bool ms_partitions_are_ours(MPI_Comm comm);

int ms_partitions_ready(struct ms_request *request, int first, int last);
int ms_partition_arrived(struct ms_request *request, int partition, int *flag);

#endif
