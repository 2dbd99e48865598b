/* Buffers for checked messages, and the patterns in them. */

#include "info.h"

#include <string.h>

struct trial trial_open(MPI_Comm comm, const struct memory *memory, size_t bytes)
{
    struct trial trial = {.comm = comm,
                          .memory = memory,
                          .out = memory->alloc(bytes),
                          .in = memory->alloc(bytes),
                          .expected = memory_host.alloc(bytes),
                          .arrived = memory_host.alloc(bytes)};

    MPIX_Comm_get_stream(comm, 0, &trial.stream);
    memory->write(trial.in, trial.arrived, bytes);
    return trial;
}

void trial_close(const struct trial *trial)
{
    trial->memory->free(trial->out);
    trial->memory->free(trial->in);
    memory_host.free(trial->expected);
    memory_host.free(trial->arrived);
}

static void make_pattern(const struct trial *trial, int from, int to, int round, size_t bytes)
{
    uint64_t ranks = (uint64_t)world_size;
    uint64_t pair = ((uint64_t)round * ranks + (uint64_t)from) * ranks + (uint64_t)to;
    size_t count = bytes / sizeof *trial->expected;

    for (size_t i = 0; i < count; i++)
        trial->expected[i] = (pair * count + i + 1) * 0x9e3779b97f4a7c15;
}

void trial_fill(const struct trial *trial, int to, int round, size_t bytes)
{
    make_pattern(trial, world_rank, to, round, bytes);
    trial->memory->write(trial->out, trial->expected, bytes);
}

bool trial_is_intact(const struct trial *trial, int from, int round, size_t bytes)
{
    make_pattern(trial, from, world_rank, round, bytes);
    trial->memory->read(trial->arrived, trial->in, bytes);
    return memcmp(trial->arrived, trial->expected, bytes) == 0;
}
