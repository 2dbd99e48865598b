/* Which collectives a twin takes. */
#include "config.h"

#include "bypass/twin.h"

#include "bypass/signpost.h"
#include "coll/reducer.h"
#include "engine/progress.h"
#include "util/log.h"

bool ms_twin_enter(struct ms_circle *circle, enum ms_verb verb, MPI_Op op, MPI_Datatype type,
                   bool has_device_data)
{
    bool reduces = ms_verb_has(verb, MS_REDUCES);

    /* All ranks see this alike. Only the MPI may run the ops that our kernels lack. */
    if (!circle->is_whole || verb == MS_BARRIER || (reduces && !ms_reducer_has(op, type)))
        return false;
    if (!circle->has_chosen_twin)
        circle->has_chosen_twin = ms_signpost_enter(circle, has_device_data, reduces);
    return circle->has_chosen_twin;
}

/* Any answer is safe, since both ways take all memory. So two pointers are enough to look at. */
bool ms_twin_takes(struct ms_circle *circle, const struct ms_call *call)
{
    bool has_device_data =
        circle->is_whole && ms_memory_has_devices() && ms_settings.native.value != MS_ON &&
        (ms_memory_is_device(call->recv.buf) || ms_memory_is_device(call->send.buf));

    return ms_twin_enter(circle, call->verb, call->op, call->send.type, has_device_data);
}

struct ms_comm *ms_twin_open(struct ms_circle *circle, const struct ms_comm *comm)
{
    circle->has_chosen_twin = false;
    ms_must(ms_progress_start()); /* the other ranks are on their way */
    if (!circle->twin) {
        ms_must(ms_comm_create_hidden(circle->handle, ms_neighbours.fabric, circle->context,
                                      ms_comm_stream(comm, 0), &circle->twin));
        ms_info("device collectives on communicator %s bypass the MPI: all its ranks are on this "
                "node, and have the library",
                circle->twin->name);
    }
    return circle->twin;
}
