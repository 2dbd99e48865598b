/* Sends a small and a large message to every peer, and reports how they went. */

#include "info.h"

#include <string.h>

enum {
    SMALL_BYTES = 256,
    LARGE_BYTES = 256 << 10,
    ALL_BYTES = SMALL_BYTES + LARGE_BYTES
};

struct outcome {
    char text[160];
};

static void exchange(const struct trial *trial, int offset, int bytes, int to, int from)
{
    MPIX_Sendrecv_enqueue(trial->out + offset, bytes, MPI_BYTE, to, 0, trial->in + offset, bytes,
                          MPI_BYTE, from, 0, trial->comm, MPI_STATUS_IGNORE);
}

/* Whether the rank to has received our data intact. */
static bool deliver(const struct trial *trial, int to, int from)
{
    trial_fill(trial, to, 0, ALL_BYTES);
    exchange(trial, 0, SMALL_BYTES, to, from);
    exchange(trial, SMALL_BYTES, LARGE_BYTES, to, from);
    if (MPIX_Stream_synchronize(trial->stream))
        fail("sending to rank %d and receiving from rank %d failed", to, from);

    int intact = trial_is_intact(trial, from, 0, ALL_BYTES);
    MPI_Sendrecv_replace(&intact, 1, MPI_INT, from, 1, to, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return intact;
}

static const char *explain(const char *route)
{
    if (strcmp(route, "direct") == 0)
        return "from device memory, by mapping";
    if (strcmp(route, "relayed") == 0)
        return "through the library's device memory";
    if (strcmp(route, "gpudirect") == 0)
        return "from device memory, through MPI";
    return strcmp(route, "host") == 0 ? "through host memory and MPI" : route;
}

struct answer routes_describe(MPI_Comm comm, int peer)
{
    struct answer answer;

    snprintf(answer.text, sizeof answer.text, "small by %.32s, large %.64s",
             ask(comm, peer, "transport").text, explain(ask(comm, peer, "route").text));
    return answer;
}

/* One line for each run of peers that fared alike. Our own outcome is empty. */
static void print_outcomes(FILE *section, const struct outcome *outcomes)
{
    for (int first = 0, last = 0; first < world_size; first = ++last) {
        while (last + 1 < world_size && !strcmp(outcomes[last + 1].text, outcomes[first].text))
            last++;
        if (first == world_rank)
            continue;
        fprintf(section, "  %d to %d", world_rank, first);
        if (last > first)
            fprintf(section, "-%d", last);
        fprintf(section, ": %s\n", outcomes[first].text);
    }
}

bool routes_try(MPI_Comm comm, const struct memory *memory)
{
    FILE *section = section_open("Routes");
    struct outcome *outcomes = memory_host.alloc((size_t)world_size * sizeof *outcomes);
    struct trial trial = trial_open(comm, memory, ALL_BYTES);
    int all_intact = 1;

    for (int shift = 1; shift < world_size; shift++) {
        int to = (world_rank + shift) % world_size;
        bool intact = deliver(&trial, to, (world_rank + world_size - shift) % world_size);

        snprintf(outcomes[to].text, sizeof outcomes->text, "%.128s: %s",
                 routes_describe(comm, to).text, intact ? "verified" : "WRONG DATA");
        all_intact = all_intact && intact;
    }
    print_outcomes(section, outcomes);
    section_close(section);
    MPI_Allreduce(MPI_IN_PLACE, &all_intact, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);

    trial_close(&trial);
    memory_host.free(outcomes);
    return all_intact;
}
