/* How many messages each algorithm sends, over all ranks, and which rows of the tables have run. */
#include "simulator.h"

#include <stdio.h>

enum {
    MOST_ROWS = 64,
    SEGMENT_GRAIN = 256, /* elements */
    SHARE_GRAIN = 64,
    EVERYONE = -1,
    NOBODY = MOST_RANKS
};

/* For each row, the verbs that have run, and those that have run as its fallback. */
static uint64_t ran[MOST_ROWS], fell_back[MOST_ROWS];
static bool team_ran[MOST_ROWS];

static long pairs(long ranks)
{
    return ranks * (ranks - 1);
}

static long rounds_for(long ranks)
{
    long rounds = 0;

    while (1 << rounds < ranks)
        rounds++;
    return rounds;
}

static long share_length(long elements, int owners)
{
    if (owners < 1)
        fail("a reduction has no owners");
    return (((elements + owners - 1) / owners) + SHARE_GRAIN - 1) / SHARE_GRAIN * SHARE_GRAIN;
}

/* Of the owners, those for which some elements are left. */
static long shares(long elements, int owners)
{
    return (elements - 1) / share_length(elements, owners) + 1;
}

static long two_shots(int ranks, long shares, int root)
{
    long inward = shares * (ranks - 1);

    if (root == EVERYONE)
        return 2 * inward;
    return root == NOBODY ? inward : inward + shares - (root < shares);
}

static long team(int ranks, long elements, int root)
{
    const struct ms_choice *row =
        ms_select_for_team(ranks, (size_t)elements * sizeof(uint32_t), trial.widens);

    team_ran[row - ms_team_choices] = true;
    if (row->on_host == ms_reduce_in_one_shot)
        return root == EVERYONE ? pairs(ranks) : ranks - 1;
    if (row->on_host == ms_reduce_in_two_shots)
        return two_shots(ranks, shares(elements, ranks), root);
    if (root != EVERYONE)
        return ranks - 1 + (root > 0);

    long rounds = 63 - __builtin_clzl((unsigned long)ranks);
    long cube = 1L << rounds;
    if (row->on_host == ms_reduce_by_doubling || row->on_host == ms_reduce_by_halving)
        return 2 * (ranks - cube) + cube * rounds * (row->on_host == ms_reduce_by_halving ? 2 : 1);
    fail("\"%s\" has no formula", row->name);
}

static int ranks_before(int end, int node)
{
    int count = 0;

    for (int rank = 0; rank < end; rank++)
        count += node_of[rank] == node;
    return count;
}

static int owners(const struct ms_choice *row)
{
    int fewest = trial.ranks;

    for (int rank = 0; rank < trial.ranks; rank++)
        if (node_of[rank] == rank)
            fewest = MS_MIN(fewest, ranks_before(trial.ranks, rank));
    return row->on_host == ms_reduce_by_leaders ? 1 : fewest;
}

static int node_count(void)
{
    int nodes = 1; /* rank 0's */

    for (int rank = 1; rank < trial.ranks; rank++)
        nodes += node_of[rank] == rank;
    return nodes;
}

static long across_nodes(long elements, int owners)
{
    long each = share_length(elements, owners);
    long messages = 0;

    for (; elements > 0; elements -= each)
        messages += team(node_count(), MS_MIN(each, elements), EVERYONE);
    return messages;
}

static long blocks_with_elements(void)
{
    long blocks = 0;

    for (int rank = 0; rank < trial.ranks; rank++)
        blocks += block_length(0, rank) > 0;
    return blocks;
}

/* Within a node if the row goes by nodes, and otherwise among all ranks. */
static long on_host(const struct ms_choice *row, int node, long elements, int owners)
{
    int root = trial.verb == MS_REDUCE ? trial.root : EVERYONE;
    long messages = trial.verb == MS_EXSCAN ? trial.ranks - 1 : 0;

    if (row->on_host == ms_reduce_as_team)
        return team(trial.ranks, elements, root);
    if (row->on_host == ms_reduce_blocks)
        return blocks_with_elements() * (trial.ranks - 1);
    if (row->on_host == ms_scan_from_inputs)
        return pairs(trial.ranks) / 2;
    if (row->on_host == ms_scan_in_chain)
        return trial.ranks - 1;
    if (row->on_host == ms_reduce_by_nodes || row->on_host == ms_reduce_by_leaders) {
        if (root != EVERYONE)
            root = node_of[root] == node ? ranks_before(root, node) : NOBODY;
        return two_shots(ranks_before(trial.ranks, node), shares(elements, owners), root);
    }
    if (row->on_host != ms_scan_by_doubling)
        fail("\"%s\" has no formula", row->name);
    for (int reach = 1; reach < trial.ranks; reach *= 2)
        messages += trial.ranks - reach;
    return messages;
}

/* A round of offers, then one of votes, and if those are for it, a last one after the kernels.
 * A rank that has hoped for a ring in vain says so in a second round of offers. */
static int mapped_rounds(const struct ms_task *task, int node)
{
    bool odd = node == trial.odd;

    if (trial.memory == HOST || (odd && trial.memory == ODD_ON_HOST))
        return 1;
    if (odd && trial.memory == ODD_WITHOUT_POOL)
        return task->comm->group->node_count == 1 && task->device->rings.bytes ? 2 : 1;
    return odd && trial.memory == ODD_CANNOT_MAP ? 2 : 3;
}

static void add_reduction(struct counts *counts, struct ms_task *const *tasks, long elements)
{
    const struct ms_choice *first = ms_collective_of(tasks[0])->plan->choice;
    bool by_nodes = first->on_host == ms_reduce_by_nodes || first->on_host == ms_reduce_by_leaders;
    int owning = owners(first);

    for (int node = 0; node < (by_nodes ? trial.ranks : 1); node++) {
        const struct ms_choice *row = ms_collective_of(tasks[node])->plan->choice;
        int rounds = row->algorithm == &ms_algorithm_mapped ? mapped_rounds(tasks[node], node) : 0;

        if (node_of[node] != node)
            continue;
        (rounds == 1 || rounds == 2 ? fell_back : ran)[row - ms_choices] |= 1ULL << trial.verb;
        counts->messages += rounds * pairs(ranks_before(trial.ranks, node));
        if (rounds < 3)
            counts->messages += on_host(row, node, elements, owning);
        else if (row->on_host == ms_reduce_blocks)
            counts->kernel_reductions += blocks_with_elements();
        else
            counts->kernel_reductions += shares(elements, owning);
        if (rounds == 3 && by_nodes && !ms_collective_of(tasks[node])->plan->blocking)
            counts->messages += on_host(row, node, elements, owning) - /* but for the inputs */
                                shares(elements, owning) * (ranks_before(trial.ranks, node) - 1);
    }
    if (by_nodes)
        counts->messages += across_nodes(elements, owning);
}

static void add_pair(struct counts *counts, const struct ms_choice *row)
{
    ran[row - ms_choices] |= 1ULL << trial.verb;
    for (int rank = 0; rank < 2; rank++) {
        bool has_result = trial.verb == MS_ALLREDUCE || rank == trial.root;
        bool is_odd =
            rank == trial.odd && (trial.memory == ODD_ON_HOST || trial.memory == ODD_WITHOUT_POOL);

        counts->messages += has_result;
        counts->kernel_reductions += has_result && trial.memory != HOST && !is_odd;
    }
}

static long exchange(void)
{
    long edges = 0;

    if (ms_verb_has(trial.verb, MS_ROOTED))
        return trial.ranks - (trial.in_place || trial.verb == MS_BCAST);
    if (!ms_verb_has(trial.verb, MS_NEIGHBORLY))
        return pairs(trial.ranks) + (trial.in_place ? 0 : trial.ranks);
    for (int i = 0; i < trial.ranks * edge_count(); i++)
        edges += neighbour(i / edge_count(), i % edge_count(), false) != MPI_PROC_NULL;
    return edges;
}

/* A run of places takes a message for each side of the row's end on which it has bytes. */
static long runs(long places, long first, long count, long filled)
{
    first %= places;
    return (first < filled) + (first + count > places);
}

/* In a broadcast, the root's place gets nothing. */
static long bruck(long places, long filled, bool spares_root)
{
    long messages = 0;

    for (long reach = 1; reach < places; reach *= 2)
        for (long place = spares_root; place < places; place++)
            messages += runs(places, place + reach, MS_MIN(reach, places - reach), filled);
    return messages;
}

static long spread(long ranks, long bytes)
{
    long filled = (bytes - 1) / ((bytes - 1) / ranks + 1) + 1;

    return filled - 1 + bruck(ranks, filled, true);
}

/* Every rank but the root gets each share once: along its rail, or from within its node. */
static long by_rails(const struct ms_choice *row, long bytes)
{
    long each = share_length(bytes, owners(row));
    long messages = 0;

    for (; bytes > 0; bytes -= each)
        messages += spread(node_count(), MS_MIN(each, bytes)) + trial.ranks - node_count();
    return messages;
}

static long long_broadcast(const struct ms_choice *row, long bytes, long segments)
{
    long each = (bytes / segments / SEGMENT_GRAIN + 1) * SEGMENT_GRAIN;
    long messages = 0;

    for (; bytes > 0; bytes -= each)
        messages += row->algorithm == &ms_algorithm_rails
                        ? by_rails(row, MS_MIN(each, bytes))
                        : spread(trial.ranks, MS_MIN(each, bytes));
    return messages;
}

static long move(const struct ms_choice *row, long bytes, long segments)
{
    ran[row - ms_choices] |= 1ULL << trial.verb;
    if (row->algorithm == &ms_algorithm_exchange)
        return exchange();
    if (row->algorithm == &ms_algorithm_tree)
        return segments * (trial.ranks - 1);
    if (row->algorithm == &ms_algorithm_meet)
        return pairs(trial.ranks);
    if (row->algorithm == &ms_algorithm_dissemination)
        return rounds_for(trial.ranks) * trial.ranks;
    if (!bytes)
        return 0;
    if (row->algorithm == &ms_algorithm_gather || row->algorithm == &ms_algorithm_scatter)
        return trial.ranks - 1;
    if (row->algorithm == &ms_algorithm_alltoall)
        return rounds_for(trial.ranks) * trial.ranks;
    if (row->algorithm == &ms_algorithm_ring)
        return pairs(trial.ranks);
    if (row->algorithm == &ms_algorithm_allgather)
        return bruck(trial.ranks, trial.ranks, false);
    if (row->algorithm != &ms_algorithm_spread && row->algorithm != &ms_algorithm_rails)
        fail("\"%s\" has no formula", row->name);
    return long_broadcast(row, bytes, segments);
}

struct counts expected_counts(struct ms_task *const *tasks)
{
    const struct ms_plan *plan = ms_collective_of(tasks[0])->plan;
    const struct ms_choice *row = plan->choice;
    long elements = (long)(plan->bytes / sizeof(uint32_t));
    long segments = row->segment_bytes ? (long)(plan->bytes / row->segment_bytes) : 1;
    struct counts counts = {0};

    CHECK(row - ms_choices < MOST_ROWS);
    segments = MS_MIN(MS_MAX(segments, 1), (long)ms_most_segments);
    if (!ms_verb_has(trial.verb, MS_REDUCES))
        return (struct counts){.messages = move(row, (long)plan->bytes, segments)};

    long each = (elements / segments / SEGMENT_GRAIN + 1) * SEGMENT_GRAIN;
    for (; elements > 0; elements -= each)
        if (row->algorithm == &ms_algorithm_pair)
            add_pair(&counts, row);
        else
            add_reduction(&counts, tasks, MS_MIN(each, elements));
    return counts;
}

bool all_rows_ran(void)
{
    int missed = 0;

    for (int i = 0; ms_choices[i].name; i++) {
        const struct ms_choice *row = &ms_choices[i];
        if (!ran[i] || row->verbs & ~ran[i])
            missed += fprintf(stderr, "FAILED: \"%s\" has not run for all its verbs\n", row->name);
        if (row->algorithm == &ms_algorithm_mapped && row->verbs & ~fell_back[i])
            missed += fprintf(stderr, "FAILED: \"%s\" has not fallen back for all its verbs\n",
                              row->name);
    }
    for (int i = 0; ms_team_choices[i].name; i++)
        if (!team_ran[i])
            missed += fprintf(stderr, "FAILED: \"%s\" has not run\n", ms_team_choices[i].name);
    return !missed;
}
