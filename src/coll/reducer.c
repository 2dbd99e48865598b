/* Which operations the standard defines on which types, and who computes them. */
#include "config.h"

#include "coll/reducer.h"

#include <limits.h>
#include <pthread.h>

#include "datatype/half.h"
#include "device/copier.h"
#include "device/cpu.h"
#include "util/error.h"
#include "util/fallback.h"
#include "util/list.h"
#include "util/runtime.h"

enum family {
    ORDER = 1,
    ARITHMETIC = 2,
    LOGIC = 4,
    BITS = 8,
    LOCATION = 16
};
enum {
    NUMBER = ORDER | ARITHMETIC,
    INTEGER = NUMBER | LOGIC | BITS
};

static const struct {
    MPI_Op op;
    enum ms_reduce_op reduction;
    enum family family;
} ops[] = {
    {MPI_SUM, MS_SUM, ARITHMETIC},     {MPI_MAX, MS_MAXIMUM, ORDER},
    {MPI_MIN, MS_MINIMUM, ORDER},      {MPI_PROD, MS_PROD, ARITHMETIC},
    {MPI_LAND, MS_LAND, LOGIC},        {MPI_LOR, MS_LOR, LOGIC},
    {MPI_LXOR, MS_LXOR, LOGIC},        {MPI_BAND, MS_BAND, BITS},
    {MPI_BOR, MS_BOR, BITS},           {MPI_BXOR, MS_BXOR, BITS},
    {MPI_MINLOC, MS_MINLOC, LOCATION}, {MPI_MAXLOC, MS_MAXLOC, LOCATION},
};

_Static_assert(sizeof(long) == 8 && sizeof(int) == 4 && sizeof(MPI_Count) == 8,
               "as the table says");

/* size guards against a Fortran compiler with other defaults. */
static const struct type_row {
    MPI_Datatype type;
    enum ms_reduce_type reduction;
    unsigned families;
    unsigned char size, alignment;
} types[] = {
    {MPI_DOUBLE, MS_F64, NUMBER, 8, 8},
    {MPI_FLOAT, MS_F32, NUMBER, 4, 4},
    {MPI_INT, MS_I32, INTEGER, 4, 4},
    {MPI_LONG, MS_I64, INTEGER, 8, 8},
    {MPI_LONG_LONG, MS_I64, INTEGER, 8, 8},
    {MPI_SHORT, MS_I16, INTEGER, 2, 2},
    {MPI_SIGNED_CHAR, MS_I8, INTEGER, 1, 1},
    {MPI_UNSIGNED, MS_U32, INTEGER, 4, 4},
    {MPI_UNSIGNED_LONG, MS_U64, INTEGER, 8, 8},
    {MPI_UNSIGNED_LONG_LONG, MS_U64, INTEGER, 8, 8},
    {MPI_UNSIGNED_SHORT, MS_U16, INTEGER, 2, 2},
    {MPI_UNSIGNED_CHAR, MS_U8, INTEGER, 1, 1},
    {MPI_INT8_T, MS_I8, INTEGER, 1, 1},
    {MPI_INT16_T, MS_I16, INTEGER, 2, 2},
    {MPI_INT32_T, MS_I32, INTEGER, 4, 4},
    {MPI_INT64_T, MS_I64, INTEGER, 8, 8},
    {MPI_UINT8_T, MS_U8, INTEGER, 1, 1},
    {MPI_UINT16_T, MS_U16, INTEGER, 2, 2},
    {MPI_UINT32_T, MS_U32, INTEGER, 4, 4},
    {MPI_UINT64_T, MS_U64, INTEGER, 8, 8},
    {MPI_AINT, MS_I64, NUMBER | BITS, 8, 8},
    {MPI_OFFSET, MS_I64, NUMBER | BITS, 8, 8},
    {MPI_COUNT, MS_I64, NUMBER | BITS, 8, 8},
    {MPI_BYTE, MS_U8, BITS, 1, 1},
    {MPI_C_BOOL, MS_U8, LOGIC, 1, 1},
    {MPI_CXX_BOOL, MS_U8, LOGIC, 1, 1},
    {MPI_C_FLOAT_COMPLEX, MS_C32, ARITHMETIC, 8, 4},
    {MPI_C_DOUBLE_COMPLEX, MS_C64, ARITHMETIC, 16, 8},
    {MPI_CXX_FLOAT_COMPLEX, MS_C32, ARITHMETIC, 8, 4},
    {MPI_CXX_DOUBLE_COMPLEX, MS_C64, ARITHMETIC, 16, 8},
    {MPI_2INT, MS_I32_INT, LOCATION, 8, 4},
    {MPI_SHORT_INT, MS_I16_INT, LOCATION, 6, 4},
    {MPI_LONG_INT, MS_I64_INT, LOCATION, 12, 8},
    {MPI_FLOAT_INT, MS_F32_INT, LOCATION, 8, 4},
    {MPI_DOUBLE_INT, MS_F64_INT, LOCATION, 12, 8},
    {MPI_INTEGER, MS_I32, NUMBER | BITS, 4, 4},
    {MPI_REAL, MS_F32, NUMBER, 4, 4},
    {MPI_DOUBLE_PRECISION, MS_F64, NUMBER, 8, 8},
    {MPI_COMPLEX, MS_C32, ARITHMETIC, 8, 4},
    {MPI_DOUBLE_COMPLEX, MS_C64, ARITHMETIC, 16, 8},
};

/* By enum ms_half, since their handles are not constants. */
static const struct type_row halves[] = {{0, MS_F16, NUMBER, 2, 2}, {0, MS_BF16, NUMBER, 2, 2}};

/* Its row in the table, or -1. */
static int find_op(MPI_Op op)
{
    for (int row = 0; row < (int)(sizeof ops / sizeof *ops); row++)
        if (ops[row].op == op)
            return row;
    return -1;
}

/* The type's row, if the op is defined on it. */
static const struct type_row *find_pair(int op, MPI_Datatype type)
{
    const struct type_row *row = ms_type_is_half(type) ? &halves[ms_half_of(type)] : NULL;

    if (op < 0 || type == MPI_DATATYPE_NULL)
        return NULL;
    for (size_t i = 0; i < sizeof types / sizeof *types && !row; i++)
        row = types[i].type == type ? &types[i] : NULL;
    return row && row->families & ops[op].family ? row : NULL;
}

bool ms_reducer_knows_op(MPI_Op op, enum ms_reduce_op *reduction)
{
    int row = find_op(op);

    if (row >= 0)
        *reduction = ops[row].reduction;
    return row >= 0;
}

void ms_reducer_note_op(const char *name, MPI_Op op, size_t bytes)
{
    if (find_op(op) < 0)
        ms_fallback_note(
            MS_FALLBACK_USER_OP, bytes,
            "%s has a user-defined op, which the GPU cannot run; use a predefined one, "
            "or gather the operands and reduce them in a kernel",
            name);
}

bool ms_reducer_has(MPI_Op op, MPI_Datatype type)
{
    static atomic_int sizes[sizeof types / sizeof *types]; /* the MPI's, once asked for */
    const struct type_row *row = find_pair(find_op(op), type);
    int size = 0;

    if (!row || ms_type_is_half(type))
        return row;
    if (!sizes[row - types] && !PMPI_Type_size(type, &size))
        sizes[row - types] = size;
    return sizes[row - types] == row->size;
}

bool ms_reducer_is_floating(MPI_Op op, MPI_Datatype type)
{
    enum ms_reduce_type reduction = find_pair(find_op(op), type)->reduction;

    return reduction >= MS_F32 && (reduction < MS_I16_INT || reduction > MS_I64_INT);
}

static bool look_up(struct ms_reducer *reducer)
{
    int op = find_op(reducer->op);
    const struct type_row *row = find_pair(op, reducer->type);

    if (!row || row->size != reducer->layout->size)
        return false;
    reducer->reduce_op = ops[op].reduction;
    reducer->reduce_type = row->reduction;
    reducer->alignment = row->alignment;
    reducer->widens = row->reduction >= MS_F16 && ops[op].family == ARITHMETIC;
    return true;
}

/* Lets the MPI judge the pair, where its verdict reaches no handler of the program's. */
static int validate(MPI_Op op, MPI_Datatype type)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    char unused[2] = "";
    MPI_Comm self;

    if (!op || op == MPI_OP_NULL || op == MPI_REPLACE || op == MPI_NO_OP)
        return ms_fail(MPI_ERR_OP, "the operation is MPI_OP_NULL, or only for RMA");
    if (ms_type_is_half(type) && find_op(op) >= 0)
        return ms_fail(MPI_ERR_OP,
                       "half precision has MPI_SUM, MPI_PROD, MPI_MIN and MPI_MAX; make "
                       "other operations with MPI_Op_create");

    int err = ms_runtime_self(&self);
    if (err)
        return err;
    pthread_mutex_lock(&lock);
    int code = PMPI_Allreduce(unused, unused + 1, 0, type, op, self);
    pthread_mutex_unlock(&lock);
    return code ? ms_fail(MPI_ERR_OP, "the operation is invalid, or not defined for this datatype; "
                                      "make one with MPI_Op_create")
                : MPI_SUCCESS;
}

int ms_reducer_open(MPI_Op op, MPI_Datatype type, struct ms_reducer *reducer)
{
    struct ms_layout *layout;
    int commutes = 1;

    int err = ms_layout_find(type, &layout);
    if (err)
        return err;
    ms_layout_retain(reducer->layout = layout);
    reducer->op = op;
    reducer->type = type;
    reducer->is_ours = look_up(reducer);
    reducer->is_user_defined = find_op(op) < 0;
    if (!reducer->is_ours) {
        fegetmode(&reducer->modes);
        err = validate(op, type);
        err = err ? err : ms_holds_add(&reducer->holds, MS_HOLD_OP, MS_KEY(op));
        err = err ? err : ms_holds_add(&reducer->holds, MS_HOLD_TYPE, MS_KEY(type));
        err = err ? err : PMPI_Op_commutative(op, &commutes);
    }
    reducer->commutes = commutes;
    return err;
}

void ms_reducer_close(struct ms_reducer *reducer)
{
    ms_layout_release(reducer->layout);
    ms_holds_release(&reducer->holds);
}

int ms_reducer_combine(const struct ms_reducer *reducer, char *in, char *inout, size_t count)
{
    int code = MPI_SUCCESS;

    if (reducer->is_ours) {
        if (count > MS_BOUNCE_BYTES)
            ms_assert_may_block();
        ms_cpu_combine(reducer->reduce_type, reducer->reduce_op, in, inout, count);
        return MPI_SUCCESS;
    }

    femode_t own = ms_arithmetic_enter(&reducer->modes);
    for (size_t done = 0; done < count && !code; done += INT_MAX) {
        MPI_Aint offset = (MPI_Aint)done * reducer->layout->extent;
        code = PMPI_Reduce_local(in + offset, inout + offset, (int)MS_MIN(count - done, INT_MAX),
                                 reducer->type, reducer->op);
    }
    fesetmode(&own);
    return ms_error_from_mpi(code, "reducing");
}
