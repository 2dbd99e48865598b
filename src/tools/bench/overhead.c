/* The overhead command: the library against the MPI alone, on host buffers and a plain
 * communicator. Each rank sends its messages to itself, so that the difference is not lost in a
 * peer's jitter. */

#include <sys/mman.h>

#include "bench.h"

enum {
    ROUNDS = 1000,
    SAMPLES = 2000
};

struct probe {
    const char *name;
    int calls; /* in one round */
    void (*round)(const struct calls *calls, const float *send, float *recv, MPI_Comm comm);
};

static void exchange(const struct calls *calls, const float *send, float *recv, MPI_Comm comm)
{
    MPI_Request requests[2];

    calls->irecv(recv, 1, MPI_FLOAT, job.rank, 0, comm, &requests[0]);
    calls->isend(send, 1, MPI_FLOAT, job.rank, 0, comm, &requests[1]);
    calls->waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void sendrecv(const struct calls *calls, const float *send, float *recv, MPI_Comm comm)
{
    calls->sendrecv(send, 1, MPI_FLOAT, job.rank, 0, recv, 1, MPI_FLOAT, job.rank, 0, comm,
                    MPI_STATUS_IGNORE);
}

static void allreduce(const struct calls *calls, const float *send, float *recv, MPI_Comm comm)
{
    calls->allreduce(send, recv, 1, MPI_FLOAT, MPI_MAX, comm);
}

static const struct probe probes[] = {
    {"exchange", 3, exchange},
    {"sendrecv", 1, sendrecv},
    {"allreduce", 1, allreduce},
};

/* Returns nanoseconds for each call. */
static double time_calls(const struct probe *probe, const struct calls *calls, MPI_Comm comm,
                         float *pair, bool *right)
{
    double start = PMPI_Wtime();

    for (int i = 1; i <= ROUNDS; i++) {
        pair[0] = (float)i;
        probe->round(calls, &pair[0], &pair[1], comm);
        *right &= pair[1] == pair[0];
    }
    return (PMPI_Wtime() - start) * 1e9 / ROUNDS / probe->calls;
}

static bool measure(const struct probe *probe, const char *context, const char *memory, float *pair,
                    MPI_Comm comm, double seconds)
{
    double bare[SAMPLES], ours[SAMPLES];
    bool right = true;
    int count = 0;

    /* Short samples in turn, so that both sides see the same clock speed and neighbours. */
    time_calls(probe, &calls_legacy, comm, pair, &right);
    double end = PMPI_Wtime() + seconds;
    do {
        bare[count] = time_calls(probe, &calls_bare, comm, pair, &right);
        ours[count] = time_calls(probe, &calls_legacy, comm, pair, &right);
    } while (++count < SAMPLES && !job_any(PMPI_Wtime() > end));

    double without = timing_of(bare, count).median, with = timing_of(ours, count).median;
    right = job_max(!right) == 0;
    job_print("%-12s%8s%14s%12.1f%14.1f%10.1f%s\n", probe->name, memory, context, without, with,
              with - without, right ? "" : "  WRONG");
    job_print_csv("%s,%s,%s,%.2f,%.2f,%.2f,%s\n", probe->name, memory, context, without, with,
                  with - without, right ? "yes" : "no");
    return right;
}

/* The library knows the stack and the heap for host memory. About a mapping, which is what a large
 * malloc gives, it has to ask CUDA. */
static bool measure_all(const char *context, MPI_Comm comm, double seconds)
{
    float on_stack[2];
    float *mapped =
        mmap(NULL, sizeof on_stack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    bool right = mapped != MAP_FAILED;

    for (size_t i = 0; mapped != MAP_FAILED && i < sizeof probes / sizeof *probes; i++) {
        right &= measure(&probes[i], context, "stack", on_stack, comm, seconds);
        right &= measure(&probes[i], context, "mapping", mapped, comm, seconds);
    }
    munmap(mapped, sizeof on_stack);
    return right;
}

bool overhead_run(const struct options *options)
{
    MPI_Comm comm;

    job_start(options, false);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    job_print("Nanoseconds per call on rank 0, for host buffers on a plain communicator\n\n");
    job_print("%-12s%8s%14s%12s%14s%10s\n", "operation", "memory", "CUDA context", "MPI alone",
              "with library", "added");
    job_print_csv("operation,memory,cuda_context,bare_ns,library_ns,added_ns,verified\n");

    bool right = measure_all("no", comm, options->seconds);
    job_open_device(options);
    if (job_max(job.device == &device_cpu) == 0)
        right &= measure_all("yes", comm, options->seconds);

    MPI_Comm_free(&comm);
    job_stop();
    return right;
}
