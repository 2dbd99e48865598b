/* Which collectives a twin takes. */
#include "config.h"

#include "bypass/twin.h"

#include "bypass/signpost.h"
#include "coll/reducer.h"
#include "datatype/half.h"
#include "engine/progress.h"
#include "util/log.h"

/* All ranks have to see this alike. The ops that our kernels lack are left to the MPI, which may
 * have to run them on the calling thread. But between two groups, some ranks of a reduce give no
 * op. */
static bool is_eligible(const struct ms_roster *roster, enum ms_verb verb, MPI_Op op,
                        MPI_Datatype type)
{
    if (!roster->is_whole || verb == MS_BARRIER || !ms_verb_has(verb, MS_REDUCES))
        return roster->is_whole && verb != MS_BARRIER;
    if (roster->remote.size && verb != MS_ALLREDUCE && verb != MS_REDUCE_SCATTER &&
        verb != MS_REDUCE_SCATTER_BLOCK)
        return verb == MS_REDUCE && !roster->lacks_threads;
    return ms_reducer_has(op, type);
}

bool ms_twin_enter(struct ms_circle *circle, enum ms_verb verb, MPI_Op op, MPI_Datatype type,
                   bool has_device_data)
{
    /* They would round otherwise in the MPI, and the bits would depend on the kind of memory. */
    bool sums_halves = (op == MPI_SUM || op == MPI_PROD) && ms_type_is_half(type);

    if (!is_eligible(&circle->roster, verb, op, type))
        return false;
    if (!circle->has_chosen_twin)
        circle->has_chosen_twin =
            circle->roster.has_streams || ms_signpost_enter(circle, has_device_data || sums_halves,
                                                            ms_verb_has(verb, MS_REDUCES));
    return circle->has_chosen_twin;
}

/* A call whose arguments were refused has not met the other ranks, and may be made again. */
int ms_twin_take_back(MPI_Comm comm, enum ms_verb verb, MPI_Op op, MPI_Datatype type, int code)
{
    struct ms_circle *circle = ms_circle_find(comm);
    int class = MPI_SUCCESS;

    if (circle && circle->signpost && is_eligible(&circle->roster, verb, op, type))
        PMPI_Error_class(code, &class);
    if (class == MPI_ERR_ARG || class == MPI_ERR_BUFFER || class == MPI_ERR_COUNT ||
        class == MPI_ERR_TYPE || class == MPI_ERR_ROOT || class == MPI_ERR_TOPOLOGY)
        circle->entered--;
    return code;
}

/* Any answer is safe, since both ways take all memory. So two pointers are enough to look at. */
bool ms_twin_takes(struct ms_circle *circle, const struct ms_call *call)
{
    bool has_device_data =
        circle->roster.is_whole && ms_memory_has_devices() && ms_settings.native.value != MS_ON &&
        (ms_memory_is_device(call->recv.buf) || ms_memory_is_device(call->send.buf));

    if (call->enqueue && !circle->roster.has_streams) /* which is refused */
        return false;
    return ms_twin_enter(circle, call->verb, call->op, call->send.type, has_device_data);
}

struct ms_comm *ms_twin_open(struct ms_circle *circle, const struct ms_comm *comm)
{
    circle->has_chosen_twin = false;
    ms_must(ms_progress_start()); /* the other ranks are on their way */
    if (!circle->twin) {
        const struct ms_roster *roster = &circle->roster;
        struct ms_group *group = NULL;

        ms_must(ms_group_create_from(ms_neighbours.fabric, roster->members, roster->count, &group));
        ms_must(ms_comm_create_hidden(circle->handle, group, circle->context, comm, &circle->twin));
        circle->twin->local = roster->local;
        circle->twin->remote = roster->remote;
        ms_info("device collectives on communicator %s bypass the MPI: all its ranks are on this "
                "node, and have the library",
                circle->twin->name);
    }
    return circle->twin;
}
