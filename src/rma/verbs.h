/* What the one-sided calls have in common. */
#ifndef MS_RMA_VERBS_H
#define MS_RMA_VERBS_H

#include "call/call.h"

/* Whether the call sends its origin buffer. */
static inline bool ms_rma_writes(const struct ms_call *call)
{
    return call->verb != MS_GET &&
           ((call->verb != MS_GET_ACCUMULATE && call->verb != MS_FETCH_AND_OP) ||
            call->op != MPI_NO_OP);
}

/* Whether it brings data back. */
static inline bool ms_rma_reads(const struct ms_call *call)
{
    return call->verb != MS_PUT && call->verb != MS_ACCUMULATE;
}

#endif
