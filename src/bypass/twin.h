/* A twin: a full communicator that the program does not see, with the ranks of a whole circle. It
 * runs their collectives on device memory. */
#ifndef MS_BYPASS_TWIN_H
#define MS_BYPASS_TWIN_H

#include "bypass/circle.h"
#include "call/call.h"

/* Enters a collective. True if it is the twin's; a second question about that call gets the same
 * answer. op and type count only in a reduction. */
bool ms_twin_enter(struct ms_circle *circle, enum ms_verb verb, MPI_Op op, MPI_Datatype type,
                   bool has_device_data);

/* The wrappers' question, for a call on host memory. */
static inline bool ms_twin_takes_host(MPI_Comm comm, enum ms_verb verb, MPI_Op op,
                                      MPI_Datatype type)
{
    struct ms_circle *circle = verb == MS_BARRIER ? NULL : ms_circle_find(comm);

    return circle && ms_twin_enter(circle, verb, op, type, false);
}

/* After a collective has failed, either way. Gives the code. */
int ms_twin_take_back(MPI_Comm comm, enum ms_verb verb, MPI_Op op, MPI_Datatype type, int code);

/* The question for any call. */
bool ms_twin_takes(struct ms_circle *circle, const struct ms_call *call);

/* The twin, for the call that it has taken. comm, if given, has the stream. */
struct ms_comm *ms_twin_open(struct ms_circle *circle, const struct ms_comm *comm);

#endif
