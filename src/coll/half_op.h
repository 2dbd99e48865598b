/* Where the MPI itself reduces, it is given ops of ours for half precision. */
#ifndef MS_COLL_HALF_OP_H
#define MS_COLL_HALF_OP_H

#include "datatype/half.h"

/* ms_half_op(), once the type is known to be a half. */
MPI_Op ms_half_replace_op(MPI_Op op, MPI_Datatype type);

/* The op that the MPI gets. That is MPI_OP_NULL for a predefined op that the type does not have. */
static inline MPI_Op ms_half_op(MPI_Op op, MPI_Datatype type)
{
    return ms_type_is_half(type) ? ms_half_replace_op(op, type) : op;
}

/* Whether an accumulate would need such an op, which the MPI's windows cannot be given. */
bool ms_half_defeats_accumulate(MPI_Op op, MPI_Datatype type);

int ms_half_op_open(void);
void ms_half_op_close(void);

#endif
