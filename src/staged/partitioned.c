/* Starts partitioned operations, and copies their partitions. */
#include "config.h"

#include "staged/partitioned.h"

#include "util/runtime.h"
#include "util/summary.h"

static int start_in_mpi(struct ms_staged *staged)
{
    ms_lock(&ms_mpi_lock);
    int code = PMPI_Start(&staged->inner);
#ifdef MS_HAVE_PARTITIONED
    if (!code && ms_partitions_are_frail() && staged->call.verb == MS_SEND)
        code = PMPI_Pready_range(0, staged->call.partitions - 1, staged->inner);
#endif
    ms_unlock(&ms_mpi_lock);
    return code;
}

int ms_staged_start_partitions(struct ms_staged *staged)
{
    staged->unready =
        ms_partitions_are_frail() && staged->call.verb == MS_SEND ? staged->call.partitions : 0;
    staged->held_back = staged->unready;
    return staged->held_back ? MPI_SUCCESS : start_in_mpi(staged);
}

static int queue_copy(const struct ms_staged *staged, int first, int count,
                      struct ms_copier *copier)
{
    if (!staged->count)
        return MPI_SUCCESS;

    size_t each = staged->pieces->buffer.bytes / (size_t)staged->call.partitions;
    struct ms_copy copy = ms_piece_copy(staged->pieces, staged->pieces->in, (size_t)first * each,
                                        (size_t)count * each);
    ms_summary_add(staged->call.name, MS_BYTES_STAGED, copy.bytes);
    return ms_copier_add(copier, &copy);
}

int ms_staged_copy_late_partitions(struct ms_staged *staged, struct ms_copier *copier)
{
    int partitions = staged->call.verb == MS_RECV ? staged->call.partitions : 0;
    int err = MPI_SUCCESS;

    for (int first = 0, end = 0; first < partitions && !err; first = ++end) {
        while (end < partitions && !staged->arrived[end])
            end++;
        err = queue_copy(staged, first, end - first, copier);
    }
    return err;
}

#ifdef MS_HAVE_PARTITIONED
static int copy_now(const struct ms_staged *staged, int first, int count)
{
    struct ms_copier copier = {0};

    return ms_copier_flush(&copier, queue_copy(staged, first, count, &copier));
}

int ms_staged_partitions_ready(struct ms_staged *staged, int first, int last)
{
    int err = copy_now(staged, first, last - first + 1);
    if (err || !ms_partitions_are_frail())
        return err ? err : PMPI_Pready_range(first, last, staged->inner);

    int ready = last - first + 1;
    if (atomic_fetch_sub(&staged->unready, ready) != ready)
        return MPI_SUCCESS;
    err = start_in_mpi(staged);
    staged->held_back = false;
    return err;
}

int ms_staged_partition_arrived(struct ms_staged *staged, bool active, int partition, int *flag)
{
    int err = ms_partitions_are_frail()
                  ? PMPI_Request_get_status(staged->inner, flag, MPI_STATUS_IGNORE)
                  : PMPI_Parrived(staged->inner, partition, flag);
    if (err || !*flag || !active || staged->finished || staged->arrived[partition])
        return err;
    err = copy_now(staged, partition, 1);
    staged->arrived[partition] = !err;
    return err;
}
#endif
