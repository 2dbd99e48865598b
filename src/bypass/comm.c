/* Gives communicators the bypass. A failure ends the job: the neighbours cannot be told, and
 * would send placeholders that this rank does not look for. */
#include "config.h"

#include "bypass/comm.h"

#include "bypass/selection.h"
#include "bypass/unexpected.h"
#include "util/memory.h"
#include "util/runtime.h"

struct ms_bypass_lock ms_the_bypass_lock;

/* Appends the neighbours in a group of the MPI's, and frees that. */
static struct ms_span append(MPI_Group in_mpi, struct ms_local_group *group)
{
    struct ms_span span = {.first = group->count};
    int all[MS_MOST_NEIGHBOURS];
    int ranks[MS_MOST_NEIGHBOURS];
    int size;

    for (int i = 0; i < ms_neighbours.count; i++)
        all[i] = i;
    PMPI_Group_size(in_mpi, &size);
    PMPI_Group_translate_ranks(ms_neighbours.fabric->group, ms_neighbours.count, all, in_mpi,
                               ranks);
    PMPI_Group_free(&in_mpi);

    for (int i = 0; i < ms_neighbours.count; i++) {
        if (ranks[i] == MPI_UNDEFINED)
            continue;
        int at = span.first;
        for (int k = 0; k < ms_neighbours.count; k++)
            at += ranks[k] != MPI_UNDEFINED && ranks[k] < ranks[i];
        group->members[at] = i;
        group->ranks[at] = ranks[i];
        group->lacks_threads |= !ms_neighbours.all[i].is_threaded;
        span.size++;
    }
    group->count += span.size;
    group->is_whole = group->is_whole && span.size == size;
    return span;
}

static void list_groups(MPI_Comm handle, bool is_remote_first, struct ms_local_group *group)
{
    MPI_Group in_mpi;

    group->count = 0;
    for (int turn = 0; turn < 2; turn++) {
        bool is_remote = turn != is_remote_first;
        (is_remote ? PMPI_Comm_remote_group : PMPI_Comm_group)(handle, &in_mpi);
        *(is_remote ? &group->remote : &group->local) = append(in_mpi, group);
    }
}

/* Both groups of an intercommunicator put the one first whose leader is the lower neighbour. */
static void list_members(MPI_Comm handle, struct ms_local_group *group)
{
    MPI_Group in_mpi;
    int is_inter;

    *group = (struct ms_local_group){.is_whole = true};
    PMPI_Comm_test_inter(handle, &is_inter);
    if (!is_inter) {
        PMPI_Comm_group(handle, &in_mpi);
        append(in_mpi, group);
        return;
    }
    list_groups(handle, false, group);
    if (group->is_whole && group->members[group->remote.first] < group->members[0])
        list_groups(handle, true, group);
}

static int own_rank(const struct ms_local_group *group)
{
    int member = 0;

    while (group->members[member] != ms_neighbours.self)
        member++;
    return group->ranks[member];
}

/* The node communicator ends with the handle. The rest serves the requests that outlive that. */
static void detach(struct ms_comm *comm)
{
    struct ms_bypass_comm *bypass = comm->bypass;

    ms_selection_leave(bypass);
    if (bypass->node_comm)
        bypass->node_comm->freed = true;
    ms_comm_release(bypass->node_comm);
    bypass->node_comm = NULL;
}

static void destroy(struct ms_comm *comm)
{
    MS_EACH(link, &comm->bypass->unexpected)
        free(MS_CONTAINER(link, struct ms_unexpected, link));
    ms_map_clear(&comm->bypass->peers, NULL);
    free(comm->bypass);
}

static void attach(MPI_Comm handle, uint64_t context, const struct ms_local_group *group)
{
    static const struct ms_comm_ops ops = {.detach = detach, .destroy = destroy};
    struct ms_span peers = group->remote.size ? group->remote : (struct ms_span){0, group->count};
    struct ms_comm *comm = ms_comm_find(handle);

    if (group->count < 2)
        return;
    if (!comm)
        ms_must(ms_comm_attach_plain(handle, &comm));

    struct ms_bypass_comm *bypass = ms_malloc(sizeof *bypass);
    if (!bypass)
        ms_error_abort(ms_fail(MPI_ERR_NO_MEM, "no host memory for a communicator"));
    *bypass = (struct ms_bypass_comm){.comm = comm, .rank = own_rank(group), .group = *group};
    for (int i = peers.first; i < peers.first + peers.size && !group->has_streams; i++)
        ms_must(ms_map_put(&bypass->peers, (uint64_t)group->ranks[i],
                           &ms_neighbours.all[group->members[i]]));
    /* The others that a split makes have the same parent, and the same place among its children. */
    comm->context = ms_mix(context, (uint64_t)group->members[0]);
    comm->bypass = bypass;
    comm->ops = &ops;
}

void ms_bypass_attach_world(void)
{
    struct ms_local_group group;

    list_members(MPI_COMM_WORLD, &group);
    attach(MPI_COMM_WORLD, ms_neighbours.fabric->id, &group);
}

/* No parent has all the ranks in one order of calls, so they have to talk. That is safe only where
 * all are neighbours. */
static void attach_by_agreement(MPI_Comm handle)
{
    const struct ms_comm *comm = ms_comm_find(handle);
    struct ms_local_group group;
    enum {
        CONTEXT,
        HAS_STREAMS,
        FACTS
    };

    list_members(handle, &group);
    if (!group.is_whole || ms_comm_is_full(comm))
        return;

    uint64_t known[FACTS] = {ms_random_id() >> 1, comm && comm->may_enqueue};
    int rounds = group.remote.size ? 2 : 1; /* a group hears only of the other */
    for (int round = 0; round < rounds; round++) {
        uint64_t heard[FACTS];
        MPI_Request request;
        ms_must(PMPI_Iallreduce(known, heard, FACTS, MPI_UINT64_T, MPI_MAX, handle, &request));
        ms_must(ms_runtime_wait(&request, MPI_STATUS_IGNORE));
        for (int i = 0; i < FACTS; i++)
            known[i] = MS_MAX(known[i], heard[i]);
    }
    group.has_streams = known[HAS_STREAMS];
    attach(handle, known[CONTEXT], &group);
}

void ms_bypass_inherit(const struct ms_comm *parent, enum ms_derivation derivation, MPI_Comm handle)
{
    if (!ms_neighbours.count || handle == MPI_COMM_NULL)
        return;
    if (derivation == MS_DERIVE_PRIVATE || derivation == MS_DERIVE_FOREIGN) {
        attach_by_agreement(handle);
        return;
    }
    if (!ms_bypass_of(parent))
        return;

    struct ms_local_group group = parent->bypass->group;
    if (derivation == MS_DERIVE_SUBSET)
        list_members(handle, &group);
    group.has_streams = parent->bypass->group.has_streams;
    attach(handle, ms_comm_find(handle)->context, &group);
}
