/* Turns the members of the bootstrap into a list of neighbours, in two rounds: who is willing, and
 * who could map all the others' memory. */
#include "config.h"

#include "bypass/neighbours.h"

#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bypass/launcher.h"
#include "util/error.h"
#include "util/fallback.h"
#include "util/log.h"

struct card {
    int64_t world_rank; /* -1 for a rank that stays out */
    unsigned launchers;
    bool is_world_full, is_threaded;
    struct ms_card card;
    struct ms_shared_name segment;
};

_Static_assert(sizeof(struct card) <= MS_BOOTSTRAP_BYTES, "the bootstrap has no more room");

struct ms_neighbours ms_neighbours;

static struct card cards[MS_MOST_NEIGHBOURS];

/* Why there is no bypass, if the user could do something about it. */
static char kept_objection[MS_ERROR_TEXT];
static bool has_node_to_itself;

static const char unknown_launcher[] =
    "the launcher's variables do not say which processes are this job's; start it with the MPI's "
    "mpiexec or with srun, and pass their variables on";
static const char alone[] =
    "no other rank on this node has the library, or can be seen in /proc; give it to every rank, "
    "and start containers with the host's PID and user namespaces";
static const char none_willing[] = "no other rank on this node takes part";

/* These two give the objection, if there is one. */
static const char *fill_in(struct card *own)
{
    if (!(own->launchers = ms_launchers_of_rank(ms_world_rank)))
        return unknown_launcher;
    if (ms_endpoint_card(&own->card) || ms_shared_create(sizeof(struct ms_segment), &own->segment))
        return ms_error_forget();
    own->world_rank = ms_world_rank;
    return NULL;
}

static const char *add(const struct card *other, int *world_ranks)
{
    struct ms_neighbour *neighbour = &ms_neighbours.all[ms_neighbours.count];
    void *segment;

    for (int i = 0; i < ms_neighbours.count; i++)
        if (world_ranks[i] == other->world_rank)
            return unknown_launcher;
    if (!(neighbour->endpoint = ms_endpoint_meet(&other->card)))
        return ms_endpoint_why_hidden;
    if (ms_shared_map(&other->segment, sizeof *neighbour->segment, &segment))
        return ms_error_forget();
    neighbour->segment = segment;
    neighbour->pid = other->segment.pid;
    neighbour->is_threaded = other->is_threaded;
    if (neighbour->endpoint == ms_self)
        ms_neighbours.self = ms_neighbours.count;
    world_ranks[ms_neighbours.count++] = (int)other->world_rank;
    return NULL;
}

static bool are_neighbours(const struct card *a, const struct card *b)
{
    return a->world_rank >= 0 && b->world_rank >= 0 && a->card.host == b->card.host &&
           a->card.pretend_node == b->card.pretend_node;
}

static const char *add_all(const struct card *own, int members)
{
    struct ms_endpoint *endpoints[MS_MOST_NEIGHBOURS];
    int world_ranks[MS_MOST_NEIGHBOURS] = {0};
    const char *objection = NULL;

    for (int i = 0; i < members && !objection; i++)
        if (are_neighbours(own, &cards[i]))
            objection = own->launchers & cards[i].launchers ? add(&cards[i], world_ranks)
                                                            : unknown_launcher;
    if (objection)
        return objection;
    if (ms_neighbours.count < 2)
        return none_willing;

    for (int i = 0; i < ms_neighbours.count; i++)
        endpoints[i] = ms_neighbours.all[i].endpoint;
    if (ms_fabric_create_local(endpoints, world_ranks, ms_neighbours.count, &ms_neighbours.fabric))
        return ms_error_forget();
    return NULL;
}

static bool is_threaded(void)
{
    int level;

    PMPI_Query_thread(&level);
    return level == MPI_THREAD_MULTIPLE;
}

/* MPICH chooses the collectives of a node by each rank's thread level, and hangs if they differ.
 * We may have raised a neighbour's level and not ours, so we choose as that one does. */
static void choose_as_threaded(void)
{
    MPI_T_cvar_handle handle;
    int level, index, count;

    if (PMPI_T_init_thread(MPI_THREAD_SINGLE, &level))
        return;
    if (!PMPI_T_cvar_get_index("MPIR_CVAR_POSIX_NUM_COLLS_THRESHOLD", &index) &&
        !PMPI_T_cvar_handle_alloc(index, NULL, &handle, &count)) {
        PMPI_T_cvar_write(handle, &(int){INT_MAX});
        PMPI_T_cvar_handle_free(&handle);
    }
    PMPI_T_finalize();
}

static int hold_rounds(int members, bool is_world_full, const char **objection)
{
    struct card own = {
        .world_rank = -1, .is_world_full = is_world_full, .is_threaded = is_threaded()};
    bool objects[MS_MOST_NEIGHBOURS];
    bool any_is_threaded = false;

    if (!*objection)
        *objection = fill_in(&own);
    int err = ms_bootstrap_allgather(&own, sizeof own, cards);
    for (int i = 0; i < members && !err; i++) {
        any_is_threaded |= cards[i].is_threaded;
        if (cards[i].is_world_full != is_world_full)
            err = ms_fail(MPI_ERR_ARG, "only some ranks have MPISTREAM_WORLD_DIRECT=1 or "
                                       "MPISTREAM_WORLD=cpu; give all of them the same settings");
    }
    if (any_is_threaded && !own.is_threaded)
        choose_as_threaded();
    if (!err && !*objection)
        *objection = add_all(&own, members);
    err = err ? err : ms_bootstrap_allgather(&(bool){*objection}, sizeof(bool), objects);

    for (int i = 0; i < members && !err && !*objection; i++)
        if (objects[i] && are_neighbours(&own, &cards[i]))
            *objection = "a rank on this node could not set it up, and its log says why";
    if (own.world_rank >= 0)
        close(own.segment.fd);
    return err;
}

/* It is no loss to a rank that has its node to itself. */
static bool is_loss(const char *objection)
{
    long local_size = ms_launcher_local_size();

    return objection != none_willing && (objection == alone ? local_size > 1 : local_size != 1);
}

int ms_neighbours_meet(bool is_world_full, const char *objection)
{
    bool is_willing = !objection;
    int members = ms_bootstrap_join();
    int err = members > 1 ? hold_rounds(members, is_world_full, &objection) : MPI_SUCCESS;

    ms_bootstrap_end();
    if (!objection && members < 2)
        objection = members ? alone : unknown_launcher;
    if (is_willing && objection && is_loss(objection))
        snprintf(kept_objection, sizeof kept_objection, "%s", objection);
    has_node_to_itself = is_willing && objection && !*kept_objection;
    if (err || objection)
        ms_neighbours_close();
    if (objection)
        ms_info("there is no bypass: %s", objection);
    else if (!err)
        ms_info("device data bypasses the MPI among %d ranks of this node, which all have the "
                "library",
                ms_neighbours.count);
    return err;
}

void ms_neighbours_note_staging(MPI_Comm comm, size_t bytes)
{
    int size = 0;

    if (*kept_objection && !PMPI_Comm_size(comm, &size) && size > 1)
        ms_fallback_note(MS_FALLBACK_NO_NEIGHBOURS, bytes, "%s", kept_objection);
}

bool ms_neighbours_are_known(void)
{
    return ms_neighbours.count || has_node_to_itself;
}

void ms_neighbours_end_sends(void)
{
    if (ms_neighbours.count)
        ms_own_segment()->has_sent_all = true;
}

bool ms_neighbours_have_sent_all(void)
{
    for (int i = 0; i < ms_neighbours.count; i++)
        if (!ms_neighbours.all[i].segment->has_sent_all)
            return false;
    return true;
}

void ms_neighbours_close(void)
{
    while (ms_neighbours.count)
        munmap(ms_neighbours.all[--ms_neighbours.count].segment, sizeof(struct ms_segment));
    if (ms_neighbours.fabric)
        ms_fabric_release(ms_neighbours.fabric);
    ms_neighbours.fabric = NULL;
}
