/* An MPI call with its arguments, as the generated wrappers hand it on. */
#ifndef MS_CALL_CALL_H
#define MS_CALL_CALL_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

#include "call/verb.h"

enum ms_timing {
    MS_BLOCKING,
    MS_NONBLOCKING,
    MS_PERSISTENT,
    MS_SPLIT
};

/* Who waits for the requests that one round of progress serves. */
enum ms_wait_mode {
    MS_AWAITS_ANY,
    MS_AWAITS_ALL, /* so their copies may be put off for a moment, and share a launch */
    MS_AWAITS_NONE /* they have been freed. Receives that have their messages are seen through */
};

/* An array of int, MPI_Count or MPI_Aint. */
struct ms_ints {
    void *at;
    size_t width;
};

static inline MPI_Count ms_ints_get(struct ms_ints ints, int index)
{
    return ints.width == sizeof(int) ? ((int *)ints.at)[index] : ((MPI_Count *)ints.at)[index];
}

struct ms_side {
    void *buf;
    MPI_Count count;
    MPI_Datatype type;
    int rank, tag;
    struct ms_ints counts, displs;
    const MPI_Datatype *types;
};

/* Which way a collective goes among neighbours: see bypass/selection.h. */
enum ms_selection {
    MS_SELECTION_NONE,
    MS_SELECTION_PENDING,
    MS_SELECTION_MPI,
    MS_SELECTION_NODE_COMM
};

/* A call sets the fields that it has; the rest are zero. */
struct ms_call {
    const char *name;
    enum ms_verb verb;
    enum ms_timing timing;
    bool enqueue, indexed;
    bool rides_stream;     /* a blocking legacy call that is enqueued, and then waited for */
    bool has_synchronized; /* its stream, so its route need not */
    bool is_numbered;      /* among the collectives that have a selection */
    enum ms_selection selection;
    /* Makes the MPI's own call with these arguments. For an enqueue call, that is the call that it
     * is named after; NULL if the MPI lacks it. */
    int (*forward)(const struct ms_call *call);
    struct ms_side send, recv;
    MPI_Comm comm;
    MPI_Op op;
    int root, from_index, to_index, partitions;
    MPI_Info info;
    MPI_Status *status;
    MPI_Request *request;
    MPI_Message *message;
    MPI_File fh;
    MPI_Offset offset;
    struct ms_ints position;
    const char *datarep;
    MPI_Win win;
    MPI_Group group;
    struct ms_side target, compare;
    int assertion, lock_type;
    struct ms_ints flag;
};

/* Leaves MPI_ERROR alone, as a call with one status does. Takes NULL and MPI_STATUS_IGNORE. */
static inline void ms_status_copy(MPI_Status *to, const MPI_Status *from)
{
    if (!to || to == MPI_STATUS_IGNORE)
        return;

    int untouched = to->MPI_ERROR;
    *to = *from;
    to->MPI_ERROR = untouched;
}

#endif
