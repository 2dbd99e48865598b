/* The staging of a partitioned operation, which goes partition by partition. */
#ifndef MS_STAGED_PARTITIONED_H
#define MS_STAGED_PARTITIONED_H

#include "staged/staged.h"
#include "util/runtime.h"

/* Open MPI 5.0 loses partitions if it makes progress between the start of a send and its last
 * MPI_Pready, as our waits would have it do. So it gets both at once.
 * Its MPI_Parrived can be true too early, so there a partition arrives with the whole. */
static inline bool ms_partitions_are_frail(void)
{
    return ms_runtime_is_open_mpi();
}

int ms_staged_start_partitions(struct ms_staged *staged);
int ms_staged_partitions_ready(struct ms_staged *staged, int first, int last);
int ms_staged_partition_arrived(struct ms_staged *staged, bool active, int partition, int *flag);

/* Queues the copies of the partitions that MPI_Parrived has not been asked about. */
int ms_staged_copy_late_partitions(struct ms_staged *staged, struct ms_copier *copier);

#endif
