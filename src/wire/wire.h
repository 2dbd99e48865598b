/* Legacy calls that keep the MPI's wire format: those on plain communicators, and on stream
 * communicators that are not full. comm is NULL for a plain one. */
#ifndef MS_WIRE_WIRE_H
#define MS_WIRE_WIRE_H

#include "stream/request.h"
#include "wire/staged.h"

int ms_wire_message(struct ms_call *call, struct ms_comm *comm);
int ms_wire_collective(struct ms_call *call, struct ms_comm *comm);

/* Synchronizes the stream, and describes the staging of the parts. Gives NULL if the MPI can have
 * the call as it is. */
int ms_wire_begin(const struct ms_call *call, struct ms_comm *comm, const struct ms_parts *parts,
                  unsigned flags, struct ms_staged **staged);

/* Copies in and makes the call; and after a blocking one, copies out. It takes the reference,
 * except for a split collective. */
int ms_wire_run(const struct ms_call *call, struct ms_comm *comm, struct ms_staged *staged);

/* Both of those. */
int ms_wire_call(const struct ms_call *call, struct ms_comm *comm, const struct ms_parts *parts,
                 unsigned flags);

/* Copies out, given the MPI's result, and gives the call's. */
int ms_wire_finish(struct ms_staged *staged, int code, MPI_Status *status);

/* These pass over NULL, and over requests that have tasks. */
int ms_wire_start(struct ms_request *const *requests, size_t count);
int ms_wire_advance(struct ms_request *const *requests, size_t count);

static inline bool ms_wire_is_done(const struct ms_staged *staged)
{
    return staged->done;
}

int ms_wire_result(const struct ms_staged *staged, MPI_Status *status);
int ms_wire_cancel(struct ms_staged *staged);

/* Takes over an operation that nobody will wait for. Later calls finish it. */
void ms_wire_adopt(struct ms_staged *staged);

extern _Atomic(struct ms_staged *) ms_wire_orphans;

void ms_wire_serve_orphans(void);
void ms_wire_close(void);

/* Whether even a partitioned request on host memory has to be ours. */
bool ms_wire_takes_parts(MPI_Comm comm);

/* For a partitioned request. */
int ms_wire_partitions_ready(struct ms_request *request, int first, int last);
int ms_wire_partition_arrived(struct ms_request *request, int partition, int *flag);
int ms_wire_start_partitions(struct ms_staged *staged);
int ms_wire_copy_late_partitions(struct ms_staged *staged, struct ms_copier *copier);

#endif
