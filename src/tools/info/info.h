/* What the parts of mpistream-info share. Rank 0 prints, and any failure ends the job. */

#ifndef MS_INFO_INFO_H
#define MS_INFO_INFO_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

extern int world_rank, world_size;

/* A kind of memory, and the stream that goes with it. */
struct memory {
    void (*describe_stream)(MPI_Info info);
    void *(*alloc)(size_t bytes);
    void (*free)(void *buffer);
    /* Both are done when they return. */
    void (*write)(void *buffer, const void *host, size_t bytes);
    void (*read)(void *host, const void *buffer, size_t bytes);
};

extern const struct memory memory_host, memory_guarded;

/* gpu_cuda.c, or gpu_absent.c */

struct gpu {
    const struct memory *memory;
    int ordinal;
    char bus_id[32];
};

/* Prints the toolkit, the driver and the GPUs that this process sees. */
void gpu_print_all(void);

int gpu_count(void);

/* Creates a context and a stream. */
void gpu_open(int ordinal, struct gpu *gpu);

/* report.c */

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

void print_fact(const char *label, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A value from MPIX_Comm_describe. It is empty if the key is absent. */
struct answer {
    char text[MPI_MAX_INFO_VAL + 1];
};

struct answer ask(MPI_Comm comm, int rank, const char *key);

/* Collective: what each rank writes between the two is printed in rank order. */
FILE *section_open(const char *title);
void section_close(FILE *section);

/* trial.c */

struct trial {
    MPI_Comm comm;
    MPIX_Stream stream;
    const struct memory *memory;
    char *out, *in;
    uint64_t *expected, *arrived; /* on the host */
};

struct trial trial_open(MPI_Comm comm, const struct memory *memory, size_t bytes);
void trial_close(const struct trial *trial);

/* These write out, and check in. The words differ for each pair, and each of its rounds. */
void trial_fill(const struct trial *trial, int to, int round, size_t bytes);
bool trial_is_intact(const struct trial *trial, int from, int round, size_t bytes);

/* These three are collective. gpu may be NULL. */

void settings_print(void);
void ranks_print(MPI_Comm comm, const struct gpu *gpu);

/* Sends to every other rank. False if any rank's data arrived wrong. */
bool routes_try(MPI_Comm comm, const struct memory *memory);

/* The same for pairs of ranks, as many as there is time for. It prints figures for each kind. */
bool check_pairs(MPI_Comm comm, const struct memory *memory);

/* How the last large message has gone to a peer. */
struct answer routes_describe(MPI_Comm comm, int peer);

#endif
