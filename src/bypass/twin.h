/* A twin: a full communicator that the program does not see, with the ranks of a whole circle. It
 * runs their collectives on device memory. */
#ifndef MS_BYPASS_TWIN_H
#define MS_BYPASS_TWIN_H

#include "bypass/circle.h"
#include "call/call.h"

/* What all ranks know alike of a collective. op and type count only in a reduction. */
struct ms_collective_kind {
    enum ms_verb verb;
    enum ms_timing timing;
    MPI_Op op;
    MPI_Datatype type;
};

/* Collectives that wait for their selection, on all circles: see dispatch/deferred.h. */
extern atomic_size_t ms_twin_deferred;

bool ms_twin_select_for_host(struct ms_circle *circle, const struct ms_collective_kind *kind);

/* The wrappers' question, for a call on host memory. If it is true, ms_twin_select() follows. */
static inline bool ms_twin_wants_host(MPI_Comm comm, const struct ms_collective_kind *kind)
{
    if (kind->verb == MS_BARRIER && !atomic_load_explicit(&ms_twin_deferred, memory_order_relaxed))
        return false;

    struct ms_circle *circle = ms_circle_find(comm);
    return circle && ms_twin_select_for_host(circle, kind);
}

/* Sets the call's selection. While that is pending, it has to be called again. */
void ms_twin_select(struct ms_circle *circle, struct ms_call *call);

/* After a collective has failed, either way. These give the code. */
int ms_twin_take_back_host(MPI_Comm comm, const struct ms_collective_kind *kind, int code);
int ms_twin_take_back(struct ms_circle *circle, const struct ms_call *call, int code);

/* comm, if given, has the stream. */
int ms_twin_open(struct ms_circle *circle, const struct ms_comm *comm, struct ms_comm **twin);

#endif
