/* mpistream-bench: what its parts share.
 *
 * A step is one tiny kernel and then an operation. A workload is an operation at one size, a
 * method is one way of communicating, and a cell is a workload timed by one method. */

#ifndef MS_BENCH_BENCH_H
#define MS_BENCH_BENCH_H

#include "data.h"
#include "device.h"

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

/* options.c */

enum {
    MAX_CHOICES = 64,
    MAX_REPEATS = 99
};

struct options {
    const struct command *command;
    const struct operation *operations[MAX_CHOICES];
    const struct method *methods[MAX_CHOICES];
    size_t sizes[MAX_CHOICES];
    int operation_count, method_count, size_count;
    double seconds; /* for each cell */
    int repeats;
    int graph_steps;
    bool cpu;
    const char *csv, *plot;
    char problem[256];
};

enum verdict {
    OPTIONS_RUN,
    OPTIONS_HELP,
    OPTIONS_VERSION,
    OPTIONS_BAD
};

/* Prints nothing, since it runs on every rank before MPI_Init. */
enum verdict options_parse(int argc, char **argv, struct options *options);
void options_print_help(void);

/* main.c */

struct command {
    const char *name, *summary;
    /* Starts and stops the job, and returns whether every result was right. */
    bool (*run)(const struct options *options);
};

extern const struct command commands[]; /* ends with a NULL name */

bool steps_run(const struct options *options);
bool overhead_run(const struct options *options);
bool memory_run(const struct options *options);
bool thrift_run(const struct options *options);

/* job.c: the process's place in the job. Its own communication goes through PMPI. */

struct job {
    int rank, ranks;
    bool bare; /* the library was never initialized */
    const struct device *device;
    MPIX_Stream stream;
    MPI_Comm stream_comm, plain_comm;
};

extern struct job job;

void job_open_device(const struct options *options);
void job_start(const struct options *options, bool bare);
void job_create_comms(void);
void job_stop(void);
__attribute__((noreturn, format(printf, 1, 2))) void job_abort(const char *format, ...);
void *job_alloc(size_t count, size_t size);
double job_max(double mine);
bool job_any(bool mine);
/* Ends the job if it cannot. */
FILE *job_create_file(const char *path);
void job_close_file(FILE *file, const char *what);
/* Rank 0's table and CSV; nothing on the other ranks. */
__attribute__((format(printf, 1, 2))) void job_print(const char *format, ...);
__attribute__((format(printf, 1, 2))) void job_print_csv(const char *format, ...);

/* methods.c */

/* MPI_Foo, PMPI_Foo and MPIX_Foo_enqueue take the same arguments. */
struct calls {
    int (*type_commit)(MPI_Datatype *);
    int (*type_free)(MPI_Datatype *);
    int (*irecv)(void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
    int (*isend)(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
    int (*waitall)(int, MPI_Request *, MPI_Status *);
    int (*sendrecv)(const void *, int, MPI_Datatype, int, int, void *, int, MPI_Datatype, int, int,
                    MPI_Comm, MPI_Status *);
    int (*allreduce)(const void *, void *, int, MPI_Datatype, MPI_Op, MPI_Comm);
    int (*bcast)(void *, int, MPI_Datatype, int, MPI_Comm);
    int (*allgather)(const void *, int, MPI_Datatype, void *, int, MPI_Datatype, MPI_Comm);
    int (*alltoall)(const void *, int, MPI_Datatype, void *, int, MPI_Datatype, MPI_Comm);
    int (*reduce_scatter)(const void *, void *, const int *, MPI_Datatype, MPI_Op, MPI_Comm);
    int (*win_create)(void *, MPI_Aint, int, MPI_Info, MPI_Comm, MPI_Win *);
    int (*win_free)(MPI_Win *);
    int (*put)(const void *, int, MPI_Datatype, int, MPI_Aint, int, MPI_Datatype, MPI_Win);
    int (*fence)(int, MPI_Win);
};

extern const struct calls calls_enqueue, calls_legacy;
extern struct calls calls_bare;

struct method {
    const char *name, *summary;
    const struct calls *calls;
    /* Collective. Returns what the method needs and this job lacks, or NULL. */
    const char *(*open)(void);
    bool peer;       /* what users have without the library */
    bool ordered;    /* runs on the stream, so the step need not synchronize */
    bool staged;     /* copies through pinned buffers */
    bool replayed;   /* is captured once and launched as a graph */
    bool persistent; /* makes its requests once, and starts them in each step */
    bool grouped;    /* puts a step's messages into one group */
    bool registered; /* has its buffers in NCCL's symmetric windows */
};

extern const struct method methods[]; /* ends with a NULL name */

MPI_Comm method_comm(const struct method *method);

/* nccl.c */

extern const struct calls calls_nccl; /* has no datatypes and no windows */

const char *nccl_open(void);
const char *nccl_open_with_windows(void);
/* Collective. A registered buffer, which nccl_close() frees. There can be two. */
float *nccl_alloc_window(size_t count);
void nccl_close(void);

/* operations.c */

enum {
    HALO_MESSAGES = 26
};

struct workload {
    const struct operation *operation;
    size_t bytes;                  /* as reported */
    int count;                     /* floats in one message, or in one rank's block */
    size_t send_count, recv_count; /* floats that the two buffers span on this rank */
    struct layout layout;          /* of point-to-point messages */
    int messages;                  /* that an exchange sends; 0 for other operations */
    bool one_sided;
    bool local; /* no MPI call takes part */
};

/* A workload as one method issues it. */
struct transfer {
    const struct workload *workload;
    const struct calls *calls;
    MPI_Comm comm;
    float *send, *recv;
    MPI_Datatype types[MAX_SLICES]; /* for PACK_BY_TYPE and PACK_BY_CALLS */
    int *counts;                    /* the workload's count for each rank */
    MPI_Win win;                    /* over recv, for a one-sided workload */
    bool persistent;
    MPI_Request requests[2 * HALO_MESSAGES];
};

enum packing {
    PACK_NONE,
    PACK_BY_TYPE,
    PACK_BY_HAND,
    PACK_BY_CALLS /* MPI_Pack and MPI_Unpack */
};

struct operation {
    const char *name, *summary;
    enum packing packing; /* operations that pack have one size of their own */
    /* Completes a workload that has its operation and the bytes asked for. */
    void (*shape)(struct workload *workload);
    void (*issue)(struct transfer *transfer);
    /* How many floats of recv are wrong. Those that nothing should arrive in were zero. */
    size_t (*count_wrong)(const struct workload *workload, const float *recv, unsigned seed);
};

extern const struct operation operations[]; /* ends with a NULL name */

const struct operation *operation_find(const char *name);
struct workload workload_make(const struct operation *operation, size_t bytes);
/* The floats of a layout, packed. */
size_t workload_packed_count(const struct workload *workload);
void transfer_prepare(struct transfer *transfer);
/* Makes what has been written to recv precede the transfers to come. */
void transfer_open(const struct transfer *transfer);
/* A call of MPI_Pack, or of MPI_Unpack, for each slice. */
void transfer_pack(const struct transfer *transfer, const float *array);
void transfer_unpack(const struct transfer *transfer, float *array);
void transfer_release(struct transfer *transfer);

/* cell.c */

/* Allocated once, since an MPI that caches registrations is slow on a buffer's first use. */
struct buffers {
    float *send, *recv;
    float *packed_send, *packed_recv;
    float *pinned_send, *pinned_recv;
};

struct timing {
    double median, min, max; /* seconds; all zero if nothing was measured */
    bool wrong;
};

struct timing cell_measure(const struct workload *workload, const struct method *method,
                           const struct buffers *buffers, const struct options *options);
/* Reorders samples. */
struct timing timing_of(double *samples, int count);

/* plot.c */

/* A workload, timed by each of the chosen methods. */
struct row {
    struct workload workload;
    struct timing cells[MAX_CHOICES];
};

/* Writes SVG. The rows of one operation follow each other. */
void plot_rows(FILE *file, const struct row *rows, int count, const struct options *options);
/* Such as "8 KiB". */
void format_size(size_t bytes, char text[32]);

#endif
