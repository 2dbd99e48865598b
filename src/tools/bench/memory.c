/* The memory command: device memory that the library takes for an enqueued allreduce.
 * CUDA reports a whole GPU's use, so nothing else may be running on it. */

#include "bench.h"

#define MIB (1024.0 * 1024.0)

/* Reads at a moment when every rank has got this far, and none further. */
static double memory_used(void)
{
    PMPI_Barrier(MPI_COMM_WORLD);
    double used = (double)job.device->memory_used();
    PMPI_Barrier(MPI_COMM_WORLD);
    return used;
}

static int ranks_sharing_memory(void)
{
    MPI_Comm node, sharers;
    int count;

    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_split(node, job.device->memory_id(), 0, &sharers);
    PMPI_Comm_size(sharers, &count);
    MPI_Comm_free(&sharers);
    MPI_Comm_free(&node);
    return count;
}

/* Returns the bytes taken, which are the more of those in flight and those kept afterwards. */
static double measure(const struct workload *workload, float *send, float *recv, bool *right)
{
    const unsigned seed = 1;

    job.device->fill(send, workload->send_count, (struct pattern){seed, job.rank, 1, 0});
    job.device->fill(recv, workload->recv_count, (struct pattern){0});

    double before = memory_used();
    MPIX_Allreduce_enqueue(send, recv, workload->count, MPI_FLOAT, MPI_SUM, job.stream_comm);
    double during = memory_used();
    job.device->synchronize();
    double after = memory_used();

    *right = job_max((double)workload->operation->count_wrong(workload, recv, seed)) == 0;
    return (during > after ? during : after) - before;
}

bool memory_run(const struct options *options)
{
    size_t bytes = options->size_count ? options->sizes[0] : (size_t)1 << 30;
    bool right;

    job_open_device(options);
    job_start(options, false);

    const int sharers = ranks_sharing_memory();
    struct workload workload = workload_make(operation_find("allreduce"), bytes);
    float *send = job.device->alloc(workload.send_count);
    float *recv = job.device->alloc(workload.recv_count);

    double start = memory_used();
    job_create_comms();
    double comm = job_max((memory_used() - start) / sharers) / MIB;
    double allreduce = job_max(measure(&workload, send, recv, &right) / sharers) / MIB;

    job_print("MiB per rank for an allreduce of %g MiB, %d rank%s on %s\n\n", (double)bytes / MIB,
              job.ranks, job.ranks == 1 ? "" : "s", job.device->name());
    job_print("%-24s%10.1f\n", "stream and communicator", comm);
    job_print("%-24s%10.1f%s\n", "allreduce", allreduce, right ? "" : "  WRONG");
    job_print("%-24s%10.1f\n", "total", comm + allreduce);
    job_print_csv("bytes,ranks,communicator_mib,allreduce_mib,verified\n");
    job_print_csv("%zu,%d,%.1f,%.1f,%s\n", bytes, job.ranks, comm, allreduce, right ? "yes" : "no");

    job_stop();
    job.device->free(send);
    job.device->free(recv);
    return right;
}
