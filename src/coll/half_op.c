/* The ops that stand in for MPI_SUM, MPI_PROD, MPI_MIN and MPI_MAX. */
#include "config.h"

#include "coll/half_op.h"

#include "coll/reducer.h"
#include "device/cpu.h"
#include "util/error.h"
#include "util/runtime.h"

#ifdef MS_HAVE_LARGE_COUNT
typedef MPI_Count length;
#define create_op PMPI_Op_create_c
#else
typedef int length;
#define create_op PMPI_Op_create
#endif

enum {
    OPS = MS_MAXIMUM + 1
};

static MPI_Op stand_ins[OPS];

#define DEFINE_OP(name, op)                                                                        \
    static void name(void *in, void *inout, length *count, MPI_Datatype *type)                     \
    {                                                                                              \
        ms_cpu_combine(ms_half_of(*type) == MS_FLOAT16 ? MS_F16 : MS_BF16, op, in, inout,          \
                       (size_t)*count);                                                            \
    }
// NOLINTBEGIN(readability-non-const-parameter): MPI_User_function has these
DEFINE_OP(add, MS_SUM)
DEFINE_OP(multiply, MS_PROD)
DEFINE_OP(take_minimum, MS_MINIMUM)
DEFINE_OP(take_maximum, MS_MAXIMUM)
// NOLINTEND(readability-non-const-parameter)

/* Ranks without the library may take part in such a reduction, so it stays the MPI's. MPICH before
 * 5.0 accepts the type, and then fails an assertion. */
static bool mpi_computes(MPI_Datatype type)
{
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 50000000
    (void)type;
    return false;
#else
    return ms_half_of(type) == MS_FLOAT16 && !ms_half_is_made(type);
#endif
}

MPI_Op ms_half_replace_op(MPI_Op op, MPI_Datatype type)
{
    enum ms_reduce_op reduction;

    if (!ms_reducer_knows_op(op, &reduction))
        return op;
    if (reduction > MS_MAXIMUM)
        return MPI_OP_NULL;
    return mpi_computes(type) ? op : stand_ins[reduction];
}

/* Only Open MPI can, on its own float16. MPICH 5.0 adds the bits as integers. */
bool ms_half_defeats_accumulate(MPI_Op op, MPI_Datatype type)
{
    enum ms_reduce_op reduction;
    struct ms_layout *layout;

    if (!ms_halves[MS_FLOAT16].handle || !ms_reducer_knows_op(op, &reduction))
        return false;
    if (ms_layout_find(type, &layout)) {
        ms_error_forget();
        return false;
    }
    return ms_type_is_half(layout->element) &&
           (ms_half_op(op, layout->element) != op || !ms_runtime_is_open_mpi());
}

int ms_half_op_open(void)
{
    static __typeof__(add) *const functions[OPS] = {[MS_SUM] = add,
                                                    [MS_PROD] = multiply,
                                                    [MS_MINIMUM] = take_minimum,
                                                    [MS_MAXIMUM] = take_maximum};
    int code = MPI_SUCCESS;

    for (int op = 0; op < OPS && !code; op++)
        code = stand_ins[op] ? MPI_SUCCESS : create_op(functions[op], true, &stand_ins[op]);
    return ms_error_from_mpi(code, "making the operations on half precision");
}

void ms_half_op_close(void)
{
    for (int op = 0; op < OPS; op++) {
        if (stand_ins[op])
            PMPI_Op_free(&stand_ins[op]);
        stand_ins[op] = 0;
    }
}
