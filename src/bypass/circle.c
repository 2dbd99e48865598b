/* Gives communicators their circles. A failure ends the job: the neighbours cannot be told, and
 * would hand off what this rank does not look for. */
#include "config.h"

#include "bypass/circle.h"

#include "bypass/signpost.h"
#include "util/memory.h"
#include "util/runtime.h"

struct ms_map ms_circles;
struct ms_bypass_lock ms_the_bypass_lock;

/* Where the neighbours are in one group of a communicator. */
struct places {
    int ranks[MS_ROLL_MOST];
    int found, size;
};

/* Frees the group. */
static void locate(MPI_Group group, struct places *places)
{
    int all[MS_ROLL_MOST];

    for (int i = 0; i < ms_neighbours.count; i++)
        all[i] = i;
    PMPI_Group_size(group, &places->size);
    PMPI_Group_translate_ranks(ms_neighbours.fabric->group, ms_neighbours.count, all, group,
                               places->ranks);
    PMPI_Group_free(&group);
    places->found = 0;
    for (int i = 0; i < ms_neighbours.count; i++)
        places->found += places->ranks[i] != MPI_UNDEFINED;
}

/* Locates the ranks that messages can name. True if both groups hold only neighbours. */
static bool survey(MPI_Comm handle, int *is_inter, struct places *peers)
{
    MPI_Group group;

    PMPI_Comm_test_inter(handle, is_inter);
    PMPI_Comm_group(handle, &group);
    locate(group, peers);
    bool is_closed = peers->found == peers->size;
    if (*is_inter) {
        PMPI_Comm_remote_group(handle, &group);
        locate(group, peers);
    }
    return is_closed && peers->found == peers->size;
}

static void add(MPI_Comm handle, uint64_t context, const int *ranks, bool is_whole)
{
    size_t bytes = (size_t)ms_neighbours.count * sizeof *ranks;
    struct ms_circle *circle = ms_malloc(sizeof *circle + bytes);

    if (!circle)
        ms_error_abort(ms_fail(MPI_ERR_NO_MEM, "no host memory for a communicator"));
    *circle =
        (struct ms_circle){.handle = handle, .context = context, .is_whole = is_whole, .refs = 1};
    memcpy(circle->ranks, ranks, bytes);
    for (int i = 0; i < ms_neighbours.count; i++)
        if (ranks[i] != MPI_UNDEFINED)
            ms_must(ms_map_put(&circle->peers, (uint64_t)ranks[i], &ms_neighbours.all[i]));
    ms_must(ms_map_put(&ms_circles, MS_KEY(handle), circle));
}

static void attach(MPI_Comm handle, uint64_t context)
{
    struct places peers;
    int is_inter;
    bool is_closed = survey(handle, &is_inter, &peers);
    int first = 0;

    while (first < ms_neighbours.count && peers.ranks[first] == MPI_UNDEFINED)
        first++;
    if (!is_inter) /* the others that a split makes have the same parent */
        context = ms_mix(context, (uint64_t)first);
    if (is_inter || peers.found > 1)
        add(handle, context, peers.ranks, is_closed && !is_inter);
}

void ms_circle_attach_world(void)
{
    attach(MPI_COMM_WORLD, ms_neighbours.fabric->id);
}

/* No parent has all the ranks in one order of calls, so they have to talk. That is safe only where
 * all are neighbours. A rank that may enqueue objects, since its stream's calls are the MPI's. */
static void attach_by_agreement(MPI_Comm handle)
{
    const struct ms_comm *comm = ms_comm_find(handle);
    struct places peers;
    int is_inter;

    if (!survey(handle, &is_inter, &peers))
        return;

    uint64_t known[] = {ms_random_id() >> 1, comm && (comm->may_enqueue || comm->group)};
    for (int round = 0; round <= is_inter; round++) { /* a group hears only of the other */
        uint64_t heard[2];
        MPI_Request request;
        ms_must(PMPI_Iallreduce(known, heard, 2, MPI_UINT64_T, MPI_MAX, handle, &request));
        ms_must(ms_runtime_wait(&request, MPI_STATUS_IGNORE));
        for (int i = 0; i < 2; i++)
            known[i] = MS_MAX(known[i], heard[i]);
    }
    if (!known[1])
        attach(handle, known[0]);
}

void ms_circle_inherit(MPI_Comm parent_handle, enum ms_derivation derivation, MPI_Comm child)
{
    if (derivation == MS_DERIVE_PRIVATE || derivation == MS_DERIVE_FOREIGN) {
        if (ms_neighbours.count && child != MPI_COMM_NULL)
            attach_by_agreement(child);
        return;
    }

    struct ms_circle *parent = ms_circle_find(parent_handle);
    uint64_t context = parent ? ms_mix(parent->context, ++parent->children) : 0;
    if (!parent || child == MPI_COMM_NULL)
        return;
    if (derivation == MS_DERIVE_SUBSET)
        attach(child, context);
    else
        add(child, context, parent->ranks, parent->is_whole);
}

void ms_circle_release(struct ms_circle *circle)
{
    ms_bypass_lock();
    int left = --circle->refs;
    ms_bypass_unlock();
    if (left)
        return;
    ms_map_clear(&circle->peers, NULL);
    free(circle);
}

static void let_go(void *arg)
{
    struct ms_circle *circle = arg;

    ms_signpost_leave(circle);
    circle->handle = MPI_COMM_NULL;
    if (circle->twin)
        circle->twin->freed = true;
    ms_comm_release(circle->twin);
    ms_circle_release(circle);
}

void ms_circle_detach(MPI_Comm handle)
{
    if (ms_circle_find(handle))
        let_go(ms_map_remove(&ms_circles, MS_KEY(handle)));
}

void ms_circle_close_all(void)
{
    ms_map_clear(&ms_circles, let_go);
}
