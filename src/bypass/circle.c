/* Gives communicators their circles. A failure ends the job: the neighbours cannot be told, and
 * would send placeholders that this rank does not look for. */
#include "config.h"

#include "bypass/circle.h"

#include "bypass/selection.h"
#include "bypass/unexpected.h"
#include "util/memory.h"
#include "util/runtime.h"

struct ms_map ms_circles;
struct ms_bypass_lock ms_the_bypass_lock;

/* Appends the neighbours in a group, and frees that. */
static struct ms_span enlist(MPI_Group group, struct ms_roster *roster)
{
    struct ms_span span = {.first = roster->count};
    int all[MS_ROLL_MOST];
    int ranks[MS_ROLL_MOST];
    int size;

    for (int i = 0; i < ms_neighbours.count; i++)
        all[i] = i;
    PMPI_Group_size(group, &size);
    PMPI_Group_translate_ranks(ms_neighbours.fabric->group, ms_neighbours.count, all, group, ranks);
    PMPI_Group_free(&group);

    for (int i = 0; i < ms_neighbours.count; i++) {
        if (ranks[i] == MPI_UNDEFINED)
            continue;
        int at = span.first;
        for (int k = 0; k < ms_neighbours.count; k++)
            at += ranks[k] != MPI_UNDEFINED && ranks[k] < ranks[i];
        roster->members[at] = i;
        roster->ranks[at] = ranks[i];
        roster->lacks_threads |= !ms_neighbours.all[i].is_threaded;
        span.size++;
    }
    roster->count += span.size;
    roster->is_whole = roster->is_whole && span.size == size;
    return span;
}

static void list_groups(MPI_Comm handle, bool is_remote_first, struct ms_roster *roster)
{
    MPI_Group group;

    roster->count = 0;
    for (int turn = 0; turn < 2; turn++) {
        bool is_remote = turn != is_remote_first;
        (is_remote ? PMPI_Comm_remote_group : PMPI_Comm_group)(handle, &group);
        *(is_remote ? &roster->remote : &roster->local) = enlist(group, roster);
    }
}

/* Both groups of an intercommunicator put the one first whose leader is the lower neighbour. */
static void list_members(MPI_Comm handle, struct ms_roster *roster)
{
    MPI_Group group;
    int is_inter;

    *roster = (struct ms_roster){.is_whole = true};
    PMPI_Comm_test_inter(handle, &is_inter);
    if (!is_inter) {
        PMPI_Comm_group(handle, &group);
        enlist(group, roster);
        return;
    }
    list_groups(handle, false, roster);
    if (roster->is_whole && roster->members[roster->remote.first] < roster->members[0])
        list_groups(handle, true, roster);
}

static int own_rank(const struct ms_roster *roster)
{
    int member = 0;

    while (roster->members[member] != ms_neighbours.self)
        member++;
    return roster->ranks[member];
}

static void add(MPI_Comm handle, uint64_t context, const struct ms_roster *roster)
{
    struct ms_span peers =
        roster->remote.size ? roster->remote : (struct ms_span){0, roster->count};

    if (roster->count < 2)
        return;

    struct ms_circle *circle = ms_malloc(sizeof *circle);
    if (!circle)
        ms_error_abort(ms_fail(MPI_ERR_NO_MEM, "no host memory for a communicator"));
    /* The others that a split makes have the same parent, and the same place among its children. */
    *circle = (struct ms_circle){.handle = handle,
                                 .context = ms_mix(context, (uint64_t)roster->members[0]),
                                 .rank = own_rank(roster),
                                 .refs = 1,
                                 .roster = *roster};
    for (int i = peers.first; i < peers.first + peers.size && !roster->has_streams; i++)
        ms_must(ms_map_put(&circle->peers, (uint64_t)roster->ranks[i],
                           &ms_neighbours.all[roster->members[i]]));
    ms_must(ms_map_put(&ms_circles, MS_KEY(handle), circle));
}

void ms_circle_attach_world(void)
{
    struct ms_roster roster;

    list_members(MPI_COMM_WORLD, &roster);
    add(MPI_COMM_WORLD, ms_neighbours.fabric->id, &roster);
}

/* No parent has all the ranks in one order of calls, so they have to talk. That is safe only where
 * all are neighbours. */
static void attach_by_agreement(MPI_Comm handle)
{
    const struct ms_comm *comm = ms_comm_find(handle);
    struct ms_roster roster;
    enum {
        CONTEXT,
        HAS_STREAMS,
        FACTS
    };

    list_members(handle, &roster);
    if (!roster.is_whole || (comm && comm->group))
        return;

    uint64_t known[FACTS] = {ms_random_id() >> 1, comm && comm->may_enqueue};
    for (int round = 0; round <= !!roster.remote.size;
         round++) { /* a group hears only of the other */
        uint64_t heard[FACTS];
        MPI_Request request;
        ms_must(PMPI_Iallreduce(known, heard, FACTS, MPI_UINT64_T, MPI_MAX, handle, &request));
        ms_must(ms_runtime_wait(&request, MPI_STATUS_IGNORE));
        for (int i = 0; i < FACTS; i++)
            known[i] = MS_MAX(known[i], heard[i]);
    }
    roster.has_streams = known[HAS_STREAMS];
    add(handle, known[CONTEXT], &roster);
}

void ms_circle_inherit(MPI_Comm parent_handle, enum ms_derivation derivation, MPI_Comm child)
{
    struct ms_roster roster;

    if (derivation == MS_DERIVE_PRIVATE || derivation == MS_DERIVE_FOREIGN) {
        if (ms_neighbours.count && child != MPI_COMM_NULL)
            attach_by_agreement(child);
        return;
    }

    struct ms_circle *parent = ms_circle_find(parent_handle);
    uint64_t context = parent ? ms_mix(parent->context, ++parent->children) : 0;
    if (!parent || child == MPI_COMM_NULL)
        return;
    roster = parent->roster;
    if (derivation == MS_DERIVE_SUBSET)
        list_members(child, &roster);
    roster.has_streams = parent->roster.has_streams;
    add(child, context, &roster);
}

struct ms_circle *ms_circle_retain(struct ms_circle *circle)
{
    if (!circle)
        return NULL;
    ms_bypass_lock();
    circle->refs++;
    ms_bypass_unlock();
    return circle;
}

void ms_circle_release(struct ms_circle *circle)
{
    ms_bypass_lock();
    int left = --circle->refs;
    ms_bypass_unlock();
    if (left)
        return;
    MS_EACH(link, &circle->unexpected)
        free(MS_CONTAINER(link, struct ms_unexpected, link));
    ms_map_clear(&circle->peers, NULL);
    free(circle);
}

static void let_go(void *arg)
{
    struct ms_circle *circle = arg;

    ms_selection_leave(circle);
    circle->handle = MPI_COMM_NULL;
    if (circle->twin)
        circle->twin->freed = true;
    ms_comm_release(circle->twin);
    ms_circle_release(circle);
}

void ms_circle_detach_if(MPI_Comm handle, struct ms_circle *circle)
{
    if (circle && ms_map_remove_if(&ms_circles, MS_KEY(handle), circle))
        let_go(circle);
}

void ms_circle_detach(MPI_Comm handle)
{
    ms_circle_detach_if(handle, ms_circle_find(handle));
}

void ms_circle_close_all(void)
{
    ms_map_clear(&ms_circles, let_go);
}
