/* A rank writes its number and then reads the decision; one that proposes the node communicator
 * writes the decision and then reads the numbers. All of those are sequentially consistent, so one
 * sees the other. */
#include "config.h"

#include "bypass/selection.h"

#include <string.h>

#include "util/log.h"

/* A decision is a collective's number and one of these. One that is not recorded is the MPI's. */
enum choice {
    FOR_MPI,
    PROPOSED,
    FOR_NODE_COMM,
    CHOICES
};

static struct ms_segment *leader(void)
{
    return ms_neighbours.all[0].segment;
}

static struct ms_selection_rank *rank_of(const struct ms_bypass_comm *bypass, int neighbour)
{
    return &ms_neighbours.all[neighbour].segment->selections[bypass->selection - leader()->users];
}

/* Once one rank has found no room, none is given out again, or a later rank would find some. */
static struct ms_selection_user *find_or_add(struct ms_segment *segment,
                                             const struct ms_bypass_comm *bypass)
{
    struct ms_selection_user *end = segment->users + segment->selection_count;
    struct ms_selection_user *unused = end;

    for (struct ms_selection_user *user = segment->users; user < end; user++) {
        if (user->ranks && user->context == bypass->comm->context)
            return user;
        if (!user->ranks && unused == end)
            unused = user;
    }
    segment->has_run_out = segment->has_run_out || unused == segment->users + MS_SELECTIONS;
    if (segment->has_run_out)
        return NULL;
    segment->selection_count += unused == end;
    *unused = (struct ms_selection_user){bypass->comm->context, bypass->group.count};
    return unused;
}

static bool join(struct ms_bypass_comm *bypass)
{
    ms_lock(&leader()->lock);
    bypass->selection = find_or_add(leader(), bypass);
    ms_unlock(&leader()->lock);
    if (!bypass->selection) {
        bypass->lacks_selection = true;
        ms_info("collectives go through the MPI: the node has had %d communicators at once",
                MS_SELECTIONS);
    }
    return bypass->selection;
}

static _Atomic uint64_t *decisions_of(const struct ms_bypass_comm *bypass)
{
    return leader()->decisions[bypass->selection - leader()->users];
}

void ms_selection_leave(struct ms_bypass_comm *bypass)
{
    if (!bypass->selection)
        return;
    ms_lock(&leader()->lock);
    if (!--bypass->selection->ranks) {
        for (int i = 0; i < bypass->group.count; i++)
            memset(rank_of(bypass, bypass->group.members[i]), 0, sizeof(struct ms_selection_rank));
        memset(decisions_of(bypass), 0, sizeof *leader()->decisions);
    }
    ms_unlock(&leader()->lock);
}

bool ms_selection_enter(struct ms_bypass_comm *bypass)
{
    if (bypass->lacks_selection || (!bypass->selection && !join(bypass)))
        return false;
    bypass->number += !bypass->repeats;
    bypass->repeats = false;
    return true;
}

/* What a rank has published of a collective stands, since the others may have acted on it. Gives
 * whether that is a vote. */
static bool publish(const struct ms_bypass_comm *bypass, bool votes)
{
    _Atomic uint64_t *entered = &rank_of(bypass, ms_neighbours.self)->entered;
    uint64_t published = atomic_load_explicit(entered, memory_order_relaxed);

    if (published / 2 == bypass->number)
        return published % 2;
    *entered = 2 * bypass->number + votes;
    return votes;
}

struct bounds {
    uint64_t lowest, highest;
};

static struct bounds numbers_entered(const struct ms_bypass_comm *bypass)
{
    struct bounds bounds = {UINT64_MAX, 0};

    for (int i = 0; i < bypass->group.count; i++) {
        uint64_t number = rank_of(bypass, bypass->group.members[i])->entered / 2;
        bounds.lowest = MS_MIN(bounds.lowest, number);
        bounds.highest = MS_MAX(bounds.highest, number);
    }
    return bounds;
}

/* An older decision gives way once all ranks are past it. So a rank that is far ahead of another
 * leaves its collectives to the MPI. */
static void propose(const struct ms_bypass_comm *bypass, _Atomic uint64_t *decision)
{
    uint64_t first = bypass->number * CHOICES;
    uint64_t seen = *decision;

    if (seen < first && (!seen || numbers_entered(bypass).lowest > seen / CHOICES) &&
        atomic_compare_exchange_strong(decision, &seen, first + PROPOSED))
        seen = first + PROPOSED;
    if (seen == first + PROPOSED && numbers_entered(bypass).highest < bypass->number)
        atomic_compare_exchange_strong(decision, &seen, first + FOR_NODE_COMM);
}

enum ms_selection ms_selection_by_first(struct ms_bypass_comm *bypass, bool has_device_data)
{
    _Atomic uint64_t *decision = &decisions_of(bypass)[bypass->number % MS_SELECTION_WINDOW];
    uint64_t first = bypass->number * CHOICES;

    if (has_device_data)
        propose(bypass, decision);
    publish(bypass, false);

    /* Whoever finds it undecided now may have been missed by the proposer. */
    uint64_t seen = *decision;
    if (seen == first + PROPOSED)
        atomic_compare_exchange_strong(decision, &seen, first + FOR_MPI);
    return seen == first + FOR_NODE_COMM ? MS_SELECTION_NODE_COMM : MS_SELECTION_MPI;
}

/* A rank that has gone on has recorded a unanimous vote first. It cannot record a later one, which
 * would need ours. */
enum ms_selection ms_selection_by_vote(struct ms_bypass_comm *bypass, bool has_device_data)
{
    uint64_t number = bypass->number;
    bool is_missing = false;

    if (!publish(bypass, has_device_data))
        return MS_SELECTION_MPI;
    for (int i = 0; i < bypass->group.count; i++) {
        const struct ms_selection_rank *rank = rank_of(bypass, bypass->group.members[i]);
        uint64_t entered = rank->entered;

        if (entered / 2 < number)
            is_missing = true;
        else if (entered != 2 * number + 1 && rank->agreed != number)
            return MS_SELECTION_MPI;
    }
    if (is_missing)
        return MS_SELECTION_PENDING;
    atomic_store_explicit(&rank_of(bypass, ms_neighbours.self)->agreed, number,
                          memory_order_release);
    return MS_SELECTION_NODE_COMM;
}
