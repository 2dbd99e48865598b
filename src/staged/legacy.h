/* Legacy calls that keep the MPI's wire format: those on plain communicators, and on stream
 * communicators that are not full. comm is NULL for a plain one. */
#ifndef MS_STAGED_LEGACY_H
#define MS_STAGED_LEGACY_H

#include "comm/comm.h"
#include "staged/staged.h"

/* Before a call into the MPI that must not overtake those that streams have got past. */
void ms_staged_catch_up(const struct ms_comm *comm);

/* Synchronizes the stream, and describes the staging of the parts. Gives NULL if the MPI can have
 * the call as it is. */
int ms_staged_begin(const struct ms_call *call, struct ms_comm *comm, const struct ms_parts *parts,
                    unsigned flags, struct ms_staged **staged);

/* The same for a point-to-point call. */
int ms_staged_begin_message(const struct ms_call *call, struct ms_comm *comm, unsigned flags,
                            struct ms_staged **staged);

/* Gives the shadows memory and, unless the call is persistent, copies in. */
int ms_staged_load(struct ms_staged *staged);

/* Copies out, given the MPI's result, and gives the call's. */
int ms_staged_finish(struct ms_staged *staged, int code, MPI_Status *status);

/* Queues the copies that come before a start. */
int ms_staged_restart(struct ms_staged *staged, struct ms_copier *copier);

/* Tests the MPI's request, and queues the copies that come after it. */
int ms_staged_poll(struct ms_staged *staged, struct ms_copier *copier);

int ms_staged_result(const struct ms_staged *staged, MPI_Status *status);
int ms_staged_cancel(struct ms_staged *staged);

/* At MPI_Finalize, before a receive's request is freed: a rank on another node may yet need it to
 * complete a send, so its shadow stays. */
void ms_staged_abandon(struct ms_staged *staged);

#endif
