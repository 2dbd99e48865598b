/* An operation and a datatype, ready to reduce with. */
#ifndef MS_COLL_REDUCER_H
#define MS_COLL_REDUCER_H

#include "datatype/layout.h"
#include "device/batch.h"
#include "util/arithmetic.h"
#include "util/hold.h"

struct ms_reducer {
    struct ms_layout *layout;
    bool commutes;
    bool is_ours; /* the kernels know the pair; otherwise the MPI does the arithmetic */
    bool is_user_defined;
    bool widens; /* it accumulates in float, so operands are best combined all at once */
    enum ms_reduce_type reduce_type;
    enum ms_reduce_op reduce_op;
    size_t alignment; /* that the kernels need */
    MPI_Datatype type;
    MPI_Op op;
    struct ms_holds holds;
    femode_t modes; /* of the calling thread, for an op that the MPI computes */
};

/* Fills a zeroed reducer, which the caller closes even after a failure. */
int ms_reducer_open(MPI_Op op, MPI_Datatype type, struct ms_reducer *reducer);
void ms_reducer_close(struct ms_reducer *reducer);

/* Whether kernels can reduce whole vectors of it. Even a lone pair may have padding. */
static inline bool ms_reducer_is_dense(const struct ms_reducer *reducer)
{
    return reducer->is_ours && reducer->layout->extent == (MPI_Aint)reducer->layout->size;
}

/* inout = in op inout, on host arrays. */
int ms_reducer_combine(const struct ms_reducer *reducer, char *in, char *inout, size_t count);

/* Whether the op is one of the predefined reductions, and which. */
bool ms_reducer_knows_op(MPI_Op op, enum ms_reduce_op *reduction);

/* Whether our kernels, and our code on the host, compute this pair. */
bool ms_reducer_has(MPI_Op op, MPI_Datatype type);

/* For a call that reduces so many bytes of device memory on the host, where with a predefined op
 * the kernels would: see util/fallback.h. */
void ms_reducer_note_op(const char *name, MPI_Op op, size_t bytes);

/* Of such a pair: whether its result can depend on the order of the operands. */
bool ms_reducer_is_floating(MPI_Op op, MPI_Datatype type);

#endif
