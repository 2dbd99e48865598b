/* Point-to-point calls on a communicator with a circle. comm, if given, has the stream. */
#ifndef MS_BYPASS_CALL_H
#define MS_BYPASS_CALL_H

#include "bypass/passage.h"

static inline bool ms_bypass_may_receive_from(struct ms_circle *circle, int source)
{
    return circle && (source == MPI_ANY_SOURCE || ms_circle_peer(circle, source));
}

/* Whether a send looks like a placeholder. */
static inline bool ms_bypass_is_empty(MPI_Count count, MPI_Datatype type)
{
    MPI_Count size = 1;

    if (count > 0 && type && type != MPI_DATATYPE_NULL)
        PMPI_Type_size_x(type, &size);
    return !count || !size;
}

/* The wrappers' questions: whether a call is ours even on host memory. */
static inline bool ms_bypass_minds_receive(MPI_Comm comm, int source)
{
    return ms_bypass_may_receive_from(ms_circle_find(comm), source);
}

static inline bool ms_bypass_minds_send(MPI_Count count, MPI_Datatype type)
{
    return ms_neighbours.count && ms_bypass_is_empty(count, type);
}

/* The question for any call. */
bool ms_bypass_takes(struct ms_circle *circle, const struct ms_call *call);

int ms_bypass_run(struct ms_call *call, struct ms_circle *circle, struct ms_comm *comm);

/* For a nonblocking or a persistent call: its passages, the receive first. The caller frees them,
 * also after a failure. */
int ms_bypass_issue(struct ms_call *call, struct ms_circle *circle, struct ms_comm *comm,
                    struct ms_passage *passages[2]);

/* Starts persistent passages, in order, with one launch for their copies. */
int ms_bypass_start(struct ms_passage *const *passages, size_t count);

#endif
