/* --check: exchanges checked data between pairs of ranks, and sums up each kind of pair. */

#include "info.h"

#include <string.h>

enum {
    LARGEST = 8 << 20,
    MOST_KINDS = 12,
    SECONDS = 20, /* after which no round begins */
    LATENCY_STEPS = 20,
    BANDWIDTH_STEPS = 2
};

/* What one rank, or all, have seen of the pairs that have one route. */
struct kind {
    char route[160], remedy[200];
    long pairs, wrong;
    int from, to;              /* one of them, which is a wrong one if there is any */
    double latency, bandwidth; /* sums */
};

/* Gives the seconds of one exchange. Without steps, it is a legacy call on MPI_COMM_WORLD. */
static double exchange(const struct trial *trial, int peer, int bytes, int steps)
{
    double began = MPI_Wtime();

    if (!steps)
        MPI_Sendrecv(trial->out, bytes, MPI_BYTE, peer, 1, trial->in, bytes, MPI_BYTE, peer, 1,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int step = 0; step < steps; step++)
        MPIX_Sendrecv_enqueue(trial->out, bytes, MPI_BYTE, peer, 0, trial->in, bytes, MPI_BYTE,
                              peer, 0, trial->comm, MPI_STATUS_IGNORE);
    if (MPIX_Stream_synchronize(trial->stream))
        fail("exchanging %d bytes with rank %d failed", bytes, peer);
    return (MPI_Wtime() - began) / (steps ? steps : 1);
}

/* The lengths lie within each protocol. Gives whether the peer has got our data intact. */
static bool deliver(const struct trial *trial, int peer)
{
    static const int lengths[] = {8, 8 << 10, 256 << 10, LARGEST};
    int intact = true;

    for (int round = 0; round < 2 * (int)(sizeof lengths / sizeof *lengths); round++) {
        size_t bytes = (size_t)lengths[round / 2];

        trial_fill(trial, peer, round, bytes);
        exchange(trial, peer, (int)bytes, round % 2);
        intact &= trial_is_intact(trial, peer, round, bytes);
    }
    MPI_Sendrecv_replace(&intact, 1, MPI_INT, peer, 1, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return intact;
}

/* The last kind takes those that there is no room for. */
static void add(struct kind *kinds, const struct kind *more)
{
    struct kind *kind = kinds;

    while (kind < kinds + MOST_KINDS - 1 && kind->pairs &&
           (strcmp(kind->route, more->route) != 0 || strcmp(kind->remedy, more->remedy) != 0))
        kind++;

    struct kind sum = !kind->pairs || (more->wrong && !kind->wrong) ? *more : *kind;
    sum.pairs = kind->pairs + more->pairs;
    sum.wrong = kind->wrong + more->wrong;
    sum.latency = kind->latency + more->latency;
    sum.bandwidth = kind->bandwidth + more->bandwidth;
    *kind = sum;
}

static void try_pair(const struct trial *trial, struct kind *kinds, int peer)
{
    struct kind pair = {.pairs = 1, .wrong = !deliver(trial, peer), .from = world_rank, .to = peer};

    pair.latency = exchange(trial, peer, 8, LATENCY_STEPS);
    pair.bandwidth = LARGEST / exchange(trial, peer, LARGEST, BANDWIDTH_STEPS);
    snprintf(pair.route, sizeof pair.route, "To %.16s: %.128s",
             ask(trial->comm, peer, "place").text, routes_describe(trial->comm, peer).text);
    snprintf(pair.remedy, sizeof pair.remedy, "%.199s", ask(trial->comm, peer, "remedy").text);
    add(kinds, &pair);
}

/* In a round, partners differ in the bits of a mask. Single bits come first: they have near and far
 * pairs however the ranks are placed. */
static void try_rounds(const struct trial *trial, struct kind *kinds)
{
    double began = MPI_Wtime();
    int is_late = false;
    int masks = 1;

    while (masks < world_size)
        masks *= 2;
    for (int turn = 1; turn < 2 * masks && !is_late; turn++) {
        int mask = turn % masks;
        if (!mask || (turn < masks) != !(mask & (mask - 1)))
            continue;
        if ((world_rank ^ mask) < world_size)
            try_pair(trial, kinds, world_rank ^ mask);
        is_late = MPI_Wtime() - began > SECONDS;
        MPI_Allreduce(MPI_IN_PLACE, &is_late, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
    }
}

/* This goes through NCCL, if that is on. */
static bool try_allreduce(const struct trial *trial)
{
    const size_t count = LARGEST / sizeof(uint64_t);
    uint64_t ranks = (uint64_t)world_size;
    int intact = true;

    for (size_t i = 0; i < count; i++)
        trial->expected[i] = i * ((uint64_t)world_rank + 1);
    trial->memory->write(trial->out, trial->expected, LARGEST);
    MPIX_Allreduce_enqueue(trial->out, trial->in, (int)count, MPI_UINT64_T, MPI_SUM, trial->comm);
    if (MPIX_Stream_synchronize(trial->stream))
        fail("an allreduce failed");
    trial->memory->read(trial->arrived, trial->in, LARGEST);
    for (size_t i = 0; i < count; i++)
        intact = intact && trial->arrived[i] == i * (ranks * (ranks + 1) / 2);
    MPI_Allreduce(MPI_IN_PLACE, &intact, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    return intact;
}

/* Rank 0 then has those of all ranks. */
static void gather_kinds(struct kind *kinds)
{
    struct kind theirs[MOST_KINDS];

    if (world_rank)
        MPI_Ssend(kinds, sizeof theirs, MPI_BYTE, 0, 2, MPI_COMM_WORLD);
    for (int rank = 1; rank < world_size && !world_rank; rank++) {
        MPI_Recv(theirs, sizeof theirs, MPI_BYTE, rank, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < MOST_KINDS && theirs[i].pairs; i++)
            add(kinds, &theirs[i]);
    }
}

static bool print_kinds(const struct kind *kinds)
{
    long pairs = 0;
    long wrong = 0;

    for (const struct kind *kind = kinds; kind < kinds + MOST_KINDS && kind->pairs; kind++) {
        printf("\n%s\n  %ld pairs, such as %d to %d: %.1f us, %.2f GB/s each way, ", kind->route,
               kind->pairs, kind->from, kind->to, kind->latency / (double)kind->pairs * 1e6,
               kind->bandwidth / (double)kind->pairs / 1e9);
        if (kind->wrong)
            printf("WRONG DATA in %ld\n", kind->wrong);
        else
            puts("verified");
        if (*kind->remedy)
            printf("  Remedy: %s\n", kind->remedy);
        pairs += kind->pairs;
        wrong += kind->wrong;
    }
    printf("\nTried %ld of %ld pairs\n", pairs, (long)world_size * (world_size - 1));
    return !wrong;
}

bool check_pairs(MPI_Comm comm, const struct memory *memory)
{
    struct trial trial = trial_open(comm, memory, LARGEST);
    struct kind kinds[MOST_KINDS] = {0};

    try_rounds(&trial, kinds);
    gather_kinds(kinds);

    int intact = world_rank || print_kinds(kinds);
    bool sums = try_allreduce(&trial);
    if (!world_rank)
        printf("An allreduce of all ranks: %s\n", sums ? "verified" : "WRONG DATA");
    MPI_Bcast(&intact, 1, MPI_INT, 0, MPI_COMM_WORLD);

    trial_close(&trial);
    return intact && sums;
}
