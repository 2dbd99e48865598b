/* Starting and stopping MPI, the communicators under test, and rank 0's output. */

#include "config.h"

#include "bench.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

struct job job;

static FILE *table, *csv;

void job_open_device(const struct options *options)
{
#ifdef MS_HAVE_CUDA
    if (!options->cpu)
        job.device = device_cuda_open();
#else
    (void)options;
#endif
    if (!job.device)
        job.device = &device_cpu;
}

FILE *job_create_file(const char *path)
{
    FILE *file = fopen(path, "w");

    if (!file)
        job_abort("cannot write %s: %s", path, strerror(errno));
    return file;
}

void job_close_file(FILE *file, const char *what)
{
    if (ferror(file) || fclose(file))
        job_abort("cannot write the %s file: %s", what, strerror(errno));
}

static void open_output(const char *path)
{
    if (path && strcmp(path, "-") == 0) {
        csv = stdout;
        return;
    }
    table = stdout;
    csv = path ? job_create_file(path) : NULL;
}

void job_start(const struct options *options, bool bare)
{
    job.bare = bare;
    job.stream_comm = MPI_COMM_NULL;
    if (bare)
        PMPI_Init(NULL, NULL);
    else
        MPI_Init(NULL, NULL);

    PMPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &job.ranks);
    if (job.rank == 0)
        open_output(options->csv);
}

void job_create_comms(void)
{
    job.stream = job.device->create_stream();
    MPIX_Stream_comm_create(MPI_COMM_WORLD, job.stream, &job.stream_comm);
    MPI_Comm_dup(MPI_COMM_WORLD, &job.plain_comm);
}

void job_stop(void)
{
    if (csv && csv != stdout)
        job_close_file(csv, "CSV");

    if (job.stream_comm != MPI_COMM_NULL) {
        MPI_Comm_free(&job.plain_comm);
        MPI_Comm_free(&job.stream_comm);
        MPIX_Stream_free(&job.stream);
    }
    MPI_Finalize();
}

void job_abort(const char *format, ...)
{
    char message[512];
    va_list args;
    int started;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fprintf(stderr, "mpistream-bench: %s\n", message);

    PMPI_Initialized(&started);
    if (started)
        PMPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    exit(EXIT_FAILURE);
}

void *job_alloc(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    if (!memory)
        job_abort("no host memory for %zu bytes: choose smaller --sizes", count * size);
    return memory;
}

double job_max(double mine)
{
    double max;

    MPI_Allreduce(&mine, &max, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return max;
}

bool job_any(bool mine)
{
    return job_max(mine) > 0;
}

/* Flushes, so that a run that is cut short still shows how far it got. */
static void print_to(FILE *file, const char *format, va_list args)
{
    if (!file)
        return;
    vfprintf(file, format, args);
    fflush(file);
}

void job_print(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print_to(table, format, args);
    va_end(args);
}

void job_print_csv(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print_to(csv, format, args);
    va_end(args);
}
