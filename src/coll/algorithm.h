/* The algorithms of the collectives, the choice among them, and what they share. */
#ifndef MS_COLL_ALGORITHM_H
#define MS_COLL_ALGORITHM_H

#include "coll/collective.h"

struct ms_algorithm {
    /* On the program's thread, if a buffer is on a device: fills the estimate, and reserves. */
    void (*estimate)(struct ms_collective *collective);
    /* When the collective starts. */
    void (*build)(struct ms_schedule *schedule);
};

extern const struct ms_algorithm ms_algorithm_meet, ms_algorithm_dissemination,
    ms_algorithm_exchange, ms_algorithm_tree, ms_algorithm_host, ms_algorithm_mapped,
    ms_algorithm_pair, ms_algorithm_across, ms_algorithm_gather, ms_algorithm_scatter,
    ms_algorithm_allgather, ms_algorithm_ring, ms_algorithm_spread, ms_algorithm_rails,
    ms_algorithm_alltoall;

enum {
    MS_EVERYONE = -1
};

/* A reduction in host memory, where the elements lie as their datatype says. */
struct ms_operands {
    struct ms_team team;
    struct ms_view in, out;
    size_t bytes;
    int root; /* the member that gets the result, or MS_EVERYONE */
};

typedef void ms_reduce_fn(struct ms_schedule *schedule, struct ms_operands operands);

ms_reduce_fn ms_reduce_as_team, ms_reduce_by_nodes, ms_reduce_blocks, ms_scan_in_chain,
    ms_scan_from_inputs, ms_scan_by_doubling, ms_reduce_in_one_shot, ms_reduce_in_two_shots,
    ms_reduce_in_tree, ms_reduce_by_leaders, ms_reduce_by_doubling, ms_reduce_by_halving;

/* A row of select.c's tables. It accepts a call that meets all its conditions; a zero is no
 * condition. */
struct ms_choice {
    const char *name;
    uint64_t verbs; /* a bit for each */
    unsigned needs; /* facts */
    int min_ranks, max_ranks, max_node_ranks;
    size_t min_bytes, max_bytes;
    size_t max_total; /* the bytes times the ranks */

    const struct ms_algorithm *algorithm;
    ms_reduce_fn *on_host; /* how ms_algorithm_host reduces, also as the fallback of a vote */
    size_t segment_bytes;  /* if given, the least in a segment */
};

/* Each ends with a row that has no name. */
extern const struct ms_choice ms_choices[], ms_team_choices[];
extern const unsigned ms_most_segments;

/* Sets the plan's choice, owners, and all about its segments. */
void ms_select(struct ms_plan *plan, const struct ms_comm *comm);

const struct ms_choice *ms_select_for_team(int ranks, size_t bytes, bool widens);

/* The most that the kernels of so many ranks push to each other in one shot. */
size_t ms_select_one_shot_bytes(int ranks);

/* How the kernels of a node's ranks move what is longer than that. */
struct ms_link_policy {
    bool spares_root;  /* the other ranks share the work of a broadcast or a reduction to a root */
    bool avoids_reads; /* what would be read from a peer is pushed through the rings... */
    bool avoids_peers; /* ...and so is all else, since some of those are in host memory */
    unsigned blocks;   /* that fill the links, or 0 for the whole GPU */
};

const struct ms_link_policy *ms_select_link_policy(const struct ms_group *group,
                                                   const struct ms_device *device,
                                                   bool in_background);

/* The rank of a member. Indices go round. */
static inline int ms_team_rank(struct ms_team team, long index)
{
    index = (index + team.size) % team.size;
    return team.ranks ? team.ranks[index] : (int)index;
}

/* The member that is this rank, or -1. */
static inline int ms_team_place(struct ms_team team, int rank)
{
    int place = team.size - 1;

    while (place >= 0 && ms_team_rank(team, place) != rank)
        place--;
    return place;
}

/* The ranks that have this one's place on each node. Only for those before the plan's owners. */
static inline struct ms_team ms_team_of_rail(const struct ms_schedule *schedule)
{
    const struct ms_group *group = schedule->task->comm->group;

    return (struct ms_team){group->rail, group->node_count, group->rail_rank};
}

/* Sends a view down a binomial tree, from the member at root. */
void ms_team_broadcast(struct ms_schedule *schedule, struct ms_team team, int root,
                       struct ms_view view, size_t bytes);

/* The same as a scatter and an allgather, so that no member sends the data more than twice. */
void ms_team_spread(struct ms_schedule *schedule, struct ms_team team, int root,
                    struct ms_view view, size_t bytes);

/* Sends this member's entry of an array to each of the others; receives theirs; and both, with a
 * fence. */
void ms_team_tell(struct ms_schedule *schedule, struct ms_team team, void *entries, size_t size);
void ms_team_hear(struct ms_schedule *schedule, struct ms_team team, void *entries, size_t size);
void ms_team_allgather(struct ms_schedule *schedule, struct ms_team team, void *entries,
                       size_t size);

/* The part of bytes that a member reduces or passes on, which is empty for those past the owners.
 */
struct ms_range ms_reduce_share(const struct ms_plan *plan, size_t bytes, int owners, int index);

/* The schedule's part of the input, in host memory and not packed; and the steps that follow. */
struct ms_view ms_reduce_host_input(struct ms_schedule *schedule);
void ms_reduce_on_host(struct ms_schedule *schedule, struct ms_view input);

/* The steps of ms_reduce_by_nodes() after its first level. This rank's share of that is in its
 * place among the sums, which are scratch for the whole segment. */
void ms_reduce_from_shares(struct ms_schedule *schedule, struct ms_view sums);

/* Host memory for packed bytes of the reduction's elements. */
struct ms_view ms_reduce_scratch(struct ms_schedule *schedule, size_t bytes, bool pinned);

/* Adds the step in which a kernel reduces bytes from so many sources. The caller fills in their
 * addresses, and the targets. */
struct ms_reduction *ms_reduce_add_kernel(struct ms_schedule *schedule, size_t bytes, int sources);

/* Allreduces a share with the ranks that have it on the other nodes. */
void ms_reduce_across_nodes(struct ms_schedule *schedule, struct ms_view in, struct ms_view out,
                            size_t bytes);

#endif
