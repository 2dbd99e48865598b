/* Every collective, on 1 to 130 ranks, gives the standard's result without deadlock, with as many
 * messages as its algorithm should take, and leaves none over. Every row of the tables runs.
 *
 * Arguments: "ranks" for small calls on each number of ranks, "thresholds" for both sides of each
 * limit in the tables, or "scale" for what a rank sends among 1,024 and what the network carries.
 * TEST_SEED changes the random choices. */
#include "simulator.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/runtime.h"
#include "util/settings.h"

enum {
    MOST_LIMITS = 128,
    /* What a trial at a threshold costs is about its bytes of input. Cheap ones are repeated to
     * fill the budget, and those past SURE_COST run by chance. */
    BUDGET = 512 << 10,
    SURE_COST = 3 << 20,
    MOST_COST = 40 << 20,
    RANK_COST = 8 << 10,
    MESSAGE_COST = 1 << 10
};

#define VERB(name)                                                                                 \
    {                                                                                              \
        MS_##name, #name                                                                           \
    }
static const struct {
    enum ms_verb verb;
    const char *name;
} verbs[] = {
    VERB(BARRIER),
    VERB(BCAST),
    VERB(GATHER),
    VERB(GATHERV),
    VERB(SCATTER),
    VERB(SCATTERV),
    VERB(ALLGATHER),
    VERB(ALLGATHERV),
    VERB(ALLTOALL),
    VERB(ALLTOALLV),
    VERB(ALLTOALLW),
    VERB(NEIGHBOR_ALLGATHER),
    VERB(NEIGHBOR_ALLGATHERV),
    VERB(NEIGHBOR_ALLTOALL),
    VERB(NEIGHBOR_ALLTOALLV),
    VERB(NEIGHBOR_ALLTOALLW),
    VERB(REDUCE),
    VERB(ALLREDUCE),
    VERB(REDUCE_SCATTER),
    VERB(REDUCE_SCATTER_BLOCK),
    VERB(SCAN),
    VERB(EXSCAN),
};

struct trial trial;

static uint64_t seed, draws;
static long trials, messages;

void fail(const char *format, ...)
{
    va_list arguments;

    fprintf(stderr,
            "FAILED in %s on %d ranks (layout %d, timing %d, count %d, root %d, in place %d, gaps "
            "%d, rendezvous %d, op %d, topology %d, memory %d, odd rank %d): ",
            trial.name, trial.ranks, trial.layout, trial.timing, trial.count, trial.root,
            trial.in_place, trial.gaps, trial.rendezvous, trial.op, trial.topology, trial.memory,
            trial.odd);
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _Exit(1);
}

int random_below(int limit)
{
    return (int)((ms_mix(seed, ++draws) >> 32) * (uint64_t)limit >> 32);
}

static bool scatters_result(enum ms_verb verb)
{
    return verb == MS_REDUCE_SCATTER || verb == MS_REDUCE_SCATTER_BLOCK;
}

static bool talks_to_all(enum ms_verb verb)
{
    return scatters_result(verb) ||
           (verb != MS_BARRIER && !ms_verb_has(verb, MS_REDUCES) && !ms_verb_has(verb, MS_ROOTED) &&
            !ms_verb_has(verb, MS_NEIGHBORLY));
}

/* Half of the reductions are such as the kernels can do. */
static void choose_variant(void)
{
    static const enum ms_timing timings[] = {MS_BLOCKING, MS_NONBLOCKING, MS_PERSISTENT};
    int roots[] = {0, trial.ranks - 1, random_below(trial.ranks), random_below(trial.ranks)};
    bool reduces = ms_verb_has(trial.verb, MS_REDUCES);
    bool plain = random_below(2);

    trial.timing = plain ? MS_BLOCKING : timings[random_below(COUNT_OF(timings))];
    trial.op = plain || !reduces ? SUM : random_below(OPS);
    trial.widens = trial.op == SUM && !random_below(3);
    trial.gaps = (!reduces || trial.op != SUM) && !random_below(3);
    trial.root = roots[random_below(COUNT_OF(roots))];
    trial.in_place = random_below(2) && trial.verb != MS_BARRIER && trial.verb != MS_BCAST &&
                     !ms_verb_has(trial.verb, MS_NEIGHBORLY);
    trial.rendezvous = random_below(4);
    trial.topology = random_below(TOPOLOGIES);
    trial.memory = random_below(MEMORIES);
    trial.odd = node_of[random_below(trial.ranks)];
}

static struct counts run_once(struct ms_task *const *tasks)
{
    trial.salt = (uint32_t)random_below(1 << 30);
    for (int rank = 0; rank < trial.ranks; rank++)
        model_fill(rank);

    struct counts got = engine_run(tasks);
    for (int rank = 0; rank < trial.ranks; rank++)
        model_check(rank);

    struct counts want = expected_counts(tasks);
    if (got.messages != want.messages || got.kernel_reductions != want.kernel_reductions)
        fail("\"%s\" took %ld messages and %ld kernels, not %ld and %ld",
             ms_collective_of(tasks[0])->plan->choice->name, got.messages, got.kernel_reductions,
             want.messages, want.kernel_reductions);
    messages += got.messages;
    trials++;
    return got;
}

static struct counts try(int verb, int count)
{
    struct ms_task *tasks[MOST_RANKS] = {0};

    trial.verb = verbs[verb].verb;
    trial.name = verbs[verb].name;
    trial.count = count;
    choose_variant();
    for (current = 0; current < trial.ranks; current++) {
        struct ms_call call = model_call(current);
        if (ms_collective_make(&call, &comms[current], NULL, &tasks[current]))
            fail("rank %d is refused: %s", current, ms_error_forget());
    }
    struct counts counts = run_once(tasks);
    if (trial.timing == MS_PERSISTENT && trial.ranks < EACH_UP_TO / 3)
        run_once(tasks);
    for (int rank = 0; rank < trial.ranks; rank++)
        ms_task_release(tasks[rank]);
    return counts;
}

/* Verbs whose algorithm is the same on all layouts get those in turn, if the ranks are many. */
static void try_small_calls(void)
{
    static const int counts[] = {0, 1, 1, 2, 3, 7, 7, 70};

    for (int verb = 0; verb < COUNT_OF(verbs); verb++) {
        enum ms_verb which = verbs[verb].verb;
        if (which == MS_BCAST || which == MS_REDUCE || which == MS_ALLREDUCE ||
            trial.ranks <= 2 * LAYOUTS || (trial.ranks + verb) % LAYOUTS == (int)trial.layout)
            try(verb, counts[random_below(COUNT_OF(counts) - talks_to_all(which))]);
    }
}

struct limits {
    long at[MOST_LIMITS];
    int count;
};

/* Notes a number that is the last before a change. */
static void add_limit(struct limits *limits, long last)
{
    for (int i = 0; i < limits->count; i++)
        if (limits->at[i] == last)
            return;
    CHECK(limits->count < MOST_LIMITS);
    if (last > 0)
        limits->at[limits->count++] = last;
}

/* In elements, for a team of so many ranks that gets one of so many shares. */
static void add_sizes(struct limits *sizes, const struct ms_choice *row, int ranks, int shares)
{
    const long unit = sizeof(uint32_t);

    add_limit(sizes, ((long)row->min_bytes - 1) / unit * shares);
    add_limit(sizes, (long)row->max_bytes / unit * shares);
    add_limit(sizes, (long)row->max_total / ranks / unit * shares);
    for (long segments = 2; segments <= (long)ms_most_segments + 1; segments++)
        add_limit(sizes, ((long)row->segment_bytes * segments - 1) / unit);
}

static void try_count(int verb, long count)
{
    bool all = talks_to_all(verbs[verb].verb);
    long cost = trial.ranks * (RANK_COST + (all ? trial.ranks : 1) *
                                               (count * (long)sizeof(uint32_t) + MESSAGE_COST));
    long times = cost <= SURE_COST ? BUDGET / cost + 1
                                   : cost <= MOST_COST && random_below((int)cost) < BUDGET;

    while (times--)
        try(verb, (int)count);
}

static void try_thresholds(void)
{
    const struct ms_group *group = comms[0].group;

    for (int verb = 0; verb < COUNT_OF(verbs); verb++) {
        enum ms_verb which = verbs[verb].verb;
        struct limits sizes = {{MS_EAGER_BYTES / sizeof(uint32_t)}, 1};

        for (const struct ms_choice *row = ms_choices; row->name; row++)
            if (row->verbs >> which & 1)
                add_sizes(&sizes, row, trial.ranks, 1);
        for (const struct ms_choice *row = ms_team_choices;
             row->name && (which == MS_REDUCE || which == MS_ALLREDUCE); row++) {
            add_sizes(&sizes, row, trial.ranks, 1);
            add_sizes(&sizes, row, group->node_count, group->fewest);
        }
        for (int i = 0; i < sizes.count; i++) {
            long count = sizes.at[i] / (scatters_result(which) ? trial.ranks : 1);
            try_count(verb, count);
            try_count(verb, count + 1);
        }
    }
}

/* A limit on ranks may be met by all of them, or by those on one of two nodes. */
static bool is_near_limit(int ranks)
{
    const struct ms_choice *const tables[] = {ms_choices, ms_team_choices};
    bool near = ranks <= 3 || ranks == 5 || ranks == EACH_UP_TO;

    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const struct ms_choice *row = tables[i]; row->name; row++)
            near = near || ranks == row->min_ranks || ranks == row->max_ranks ||
                   ranks == row->max_ranks + 1 || ranks == row->max_node_ranks ||
                   ranks == row->max_node_ranks + 1 || ranks == 2 * row->max_node_ranks + 1;
    return near;
}

static struct counts try_verb(enum ms_verb verb, long bytes)
{
    int index = 0;

    while (verbs[index].verb != verb)
        index++;
    return try(index, (int)(bytes / (long)sizeof(uint32_t)));
}

static size_t memory_in_use(void)
{
    struct mallinfo2 heap = mallinfo2();

    return heap.uordblks + heap.hblkhd;
}

/* Small calls take a few messages for each doubling of the ranks. In large ones, a rank sends at
 * most twice what some rank has to. Afterward a rank keeps only a few bytes for each peer. */
static void try_at_scale(enum layout layout)
{
    static const enum ms_verb small[] = {MS_ALLREDUCE, MS_BCAST, MS_GATHER, MS_SCATTER,
                                         MS_ALLGATHER};
    const long bytes = 80 << 10, block = 4 << 10, doublings = 10;

    trial.layout = layout;
    trial.ranks = MOST_RANKS;
    size_t before = memory_in_use();
    cluster_open();
    for (int i = 0; i < COUNT_OF(small) - (layout != EVEN); i++)
        CHECK(try_verb(small[i], 8).most_messages <= 3 * doublings);
    CHECK(try_verb(MS_BCAST, bytes).most_bytes <= 2 * bytes);
    CHECK(try_verb(MS_ALLREDUCE, bytes / 2).most_bytes <= 2 * bytes);
    CHECK(try_verb(MS_GATHER, block).most_bytes == block);
    CHECK(try_verb(MS_SCATTER, block).most_bytes <= block * trial.ranks);
    CHECK(memory_in_use() < before + (size_t)MOST_RANKS * MOST_RANKS * 32);
    cluster_close();

    trial.ranks = 48; /* each has all the blocks */
    cluster_open();
    CHECK(try_verb(MS_ALLGATHER, bytes / 4).most_bytes <= bytes / 4 * trial.ranks);
    cluster_close();
}

/* A broadcast of any length enters each node about once, if those are about alike. The ranks that
 * pass a scatter on get some of it twice. */
static void try_network(int ranks, enum layout layout)
{
    trial.layout = layout;
    trial.ranks = ranks;
    cluster_open();

    const long others = comms[0].group->node_count - 1;
    for (long bytes = 8; bytes < 4 << 20; bytes *= 4)
        CHECK(try_verb(MS_BCAST, bytes).network_bytes <= bytes * others * 5 / 4);
    cluster_close();
}

int main(int argc, char **argv)
{
    bool thresholds = argc > 1 && !strcmp(argv[1], "thresholds");
    bool scales = argc > 1 && !strcmp(argv[1], "scale");
    int listed = 0;
    int provided;

    mallopt(M_MMAP_THRESHOLD, 16 << 20); /* or page faults take much of the time */
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    PMPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    ms_settings.kernels.value = true;
    const char *given = getenv("TEST_SEED");
    seed = given ? strtoull(given, NULL, 0) : 0;
    for (int verb = 0; verb < MS_VERBS; verb++)
        listed += ms_verb_has(verb, MS_COLLECTIVE);
    CHECK(listed == COUNT_OF(verbs));
    model_open();

    for (trial.ranks = 1; trial.ranks <= EACH_UP_TO && !scales; trial.ranks++)
        for (trial.layout = 0; trial.layout < LAYOUTS; trial.layout++) {
            if (thresholds && !is_near_limit(trial.ranks))
                continue;
            cluster_open();
            (thresholds ? try_thresholds : try_small_calls)();
            cluster_close();
        }
    for (enum layout layout = 0; layout < LAYOUTS && scales; layout++)
        try_at_scale(layout);
    if (scales) {
        try_network(15, HALVES);
        try_network(16, INTERLEAVED);
        try_network(25, EVEN);
    }
    printf("%ld collectives, %ld messages\n", trials, messages);

    model_close();
    ms_layout_forget_all();
    ms_device_close_all();
    ms_runtime_close();
    PMPI_Finalize();
    return thresholds && !all_rows_ran();
}
