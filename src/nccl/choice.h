/* Which communicators use NCCL. All of these are collective over a full stream communicator. */
#ifndef MS_NCCL_CHOICE_H
#define MS_NCCL_CHOICE_H

#include "comm/comm.h"

/* For a stream communicator that has been made from base. Without may_connect, or if the ranks have
 * not chosen their GPUs, the first use connects. */
int ms_nccl_begin(MPI_Comm base, struct ms_comm *comm, bool may_connect);

/* After a constructor, which may have no info. parent is NULL for a plain communicator. */
int ms_nccl_inherit(const struct ms_comm *parent, enum ms_derivation derivation,
                    const MPI_Info *info, MPI_Comm child);

int ms_nccl_set_info(MPI_Comm handle, MPI_Info info);

/* When the program frees a communicator. */
void ms_nccl_forget(MPI_Comm handle);

void ms_nccl_forget_all(void);

#endif
