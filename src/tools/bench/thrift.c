/* The thrift command: what the library costs while it waits, and when it holds many things. */

#include "bench.h"

#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    COMMS = 400,
    FEW = 10,
    MANY = 10000,
    SAMPLES = 5
};

static void print_figure(const char *what, double value, const char *unit)
{
    value = job_max(value);
    job_print("%-52s%10.2f %s\n", what, value, unit);
    job_print_csv("\"%s\",%.3f,%s\n", what, value, unit);
}

static double processor_seconds(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

static double resident_bytes(void)
{
    char text[128] = "";
    char *second;
    FILE *file = fopen("/proc/self/statm", "r");

    if (!file || !fgets(text, sizeof text, file))
        job_abort("cannot read /proc/self/statm");
    fclose(file);
    strtol(text, &second, 10);
    return (double)strtol(second, NULL, 10) * (double)sysconf(_SC_PAGESIZE);
}

static void measure_idling(void)
{
    MPIX_Barrier_enqueue(job.stream_comm);
    job.device->synchronize();

    double start = PMPI_Wtime(), used = processor_seconds();
    sleep(1);
    print_figure("idle for the second after an operation",
                 100 * (processor_seconds() - used) / (PMPI_Wtime() - start), "% of a core");
}

static void measure_comms(void)
{
    MPI_Comm comms[COMMS];

    PMPI_Barrier(MPI_COMM_WORLD);
    double memory = resident_bytes() + (double)job.device->memory_used();
    double start = PMPI_Wtime();
    for (int i = 0; i < COMMS; i++)
        MPIX_Stream_comm_create(MPI_COMM_WORLD, job.stream, &comms[i]);
    double seconds = PMPI_Wtime() - start;

    for (int i = 0; i < COMMS; i++)
        MPIX_Barrier_enqueue(comms[i]);
    job.device->synchronize();
    memory = resident_bytes() + (double)job.device->memory_used() - memory;
    print_figure("making one of 400 stream communicators", seconds / COMMS * 1e6, "us");
    print_figure("its memory on host and device, once used", memory / COMMS / 1024, "KiB");
    for (int i = 0; i < COMMS; i++)
        MPI_Comm_free(&comms[i]);
}

/* Seconds for each message. They are sent in the reverse of the order of their receives. */
static double time_messages(const struct calls *calls, int count, const float *send, float *recv,
                            MPI_Request *requests)
{
    const int next = (job.rank + 1) % job.ranks, previous = (job.rank + job.ranks - 1) % job.ranks;

    PMPI_Barrier(MPI_COMM_WORLD);
    double start = PMPI_Wtime();
    for (int first = 0; first < MANY; first += count) {
        for (int i = 0; i < count; i++)
            calls->irecv(recv + first + i, 1, MPI_FLOAT, previous, i, job.stream_comm,
                         &requests[i]);
        for (int i = count - 1; i >= 0; i--)
            calls->isend(send + first + i, 1, MPI_FLOAT, next, i, job.stream_comm,
                         &requests[count + i]);
        calls->waitall(2 * count, requests, MPI_STATUSES_IGNORE);
    }
    job.device->synchronize();
    return (PMPI_Wtime() - start) / MANY;
}

static bool measure_outstanding(const char *name, const struct calls *calls, int count,
                                struct workload *workload, float *send, float *recv)
{
    static unsigned seed;
    MPI_Request *requests = job_alloc(2 * (size_t)count, sizeof(MPI_Request));
    double samples[SAMPLES];
    char what[64];

    job.device->fill(send, MANY, (struct pattern){++seed, job.rank, 1, 0});
    for (int i = 0; i < SAMPLES; i++)
        samples[i] = time_messages(calls, count, send, recv, requests);
    free(requests);

    bool right = job_max((double)workload->operation->count_wrong(workload, recv, seed)) == 0;
    snprintf(what, sizeof what, "%s message, with %d outstanding%s", name, count,
             right ? "" : " WRONG");
    print_figure(what, timing_of(samples, SAMPLES).median * 1e6, "us");
    return right;
}

bool thrift_run(const struct options *options)
{
    bool right = true;

    job_open_device(options);
    job_start(options, false);
    job_create_comms();
    job_print("The most for any of %d rank%s on %s\n\n", job.ranks, job.ranks == 1 ? "" : "s",
              job.device->name());
    job_print_csv("figure,value,unit\n");
    measure_idling();
    measure_comms();

    struct workload workload = workload_make(operation_find("exchange"), MANY * sizeof(float));
    float *send = job.device->alloc(MANY), *recv = job.device->alloc(MANY);
    for (int count = FEW; count <= MANY; count *= MANY / FEW) {
        right &= measure_outstanding("an enqueued", &calls_enqueue, count, &workload, send, recv);
        right &= measure_outstanding("a legacy", &calls_legacy, count, &workload, send, recv);
    }

    job_stop();
    job.device->free(send);
    job.device->free(recv);
    return right;
}
