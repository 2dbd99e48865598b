/* Every predefined op works on every C type that it is defined for, in an enqueued allreduce and in
 * MPI_Reduce_local. The values are small, so that every order gives the same. 2 to 4 ranks. */
#include <complex.h>
#include <string.h>

#include "../lib/harness.h"

enum {
    ORDERED = 1,
    ARITHMETIC = 2,
    LOGICAL = 4,
    BITWISE = 8,
    LOCATED = 16
};
enum {
    ADDRESS = ORDERED | ARITHMETIC | BITWISE,
    INTEGER = ADDRESS | LOGICAL
};
enum {
    REAL = ORDERED | ARITHMETIC,
    WIDEST = 32,
    MAX_COUNT = 5003
};

/* The MPI type, the C type, its ops, and a value made of the small numbers a and b. */
#define SCALARS(X)                                                                                 \
    X(MPI_SIGNED_CHAR, signed char, INTEGER, a - b)                                                \
    X(MPI_UNSIGNED_CHAR, unsigned char, INTEGER, a)                                                \
    X(MPI_SHORT, short, INTEGER, a - b)                                                            \
    X(MPI_UNSIGNED_SHORT, unsigned short, INTEGER, a + b)                                          \
    X(MPI_INT, int, INTEGER, a - b)                                                                \
    X(MPI_UNSIGNED, unsigned, INTEGER, a + b)                                                      \
    X(MPI_LONG, long, INTEGER, (a - b) * 1001)                                                     \
    X(MPI_UNSIGNED_LONG, unsigned long, INTEGER, (a + b) * 1001)                                   \
    X(MPI_LONG_LONG, long long, INTEGER, (a - b) * 1001)                                           \
    X(MPI_UNSIGNED_LONG_LONG, unsigned long long, INTEGER, (a + b) * 1001)                         \
    X(MPI_INT8_T, int8_t, INTEGER, a - b)                                                          \
    X(MPI_UINT8_T, uint8_t, INTEGER, a)                                                            \
    X(MPI_INT16_T, int16_t, INTEGER, a - b)                                                        \
    X(MPI_UINT16_T, uint16_t, INTEGER, a + b)                                                      \
    X(MPI_INT32_T, int32_t, INTEGER, a - b)                                                        \
    X(MPI_UINT32_T, uint32_t, INTEGER, a + b)                                                      \
    X(MPI_INT64_T, int64_t, INTEGER, (a - b) * 1001)                                               \
    X(MPI_UINT64_T, uint64_t, INTEGER, (a + b) * 1001)                                             \
    X(MPI_AINT, MPI_Aint, ADDRESS, a + b)                                                          \
    X(MPI_OFFSET, MPI_Offset, ADDRESS, a + b)                                                      \
    X(MPI_COUNT, MPI_Count, ADDRESS, a + b)                                                        \
    X(MPI_BYTE, unsigned char, BITWISE, 64 * a + b)                                                \
    X(MPI_C_BOOL, bool, LOGICAL, a > b)                                                            \
    X(MPI_FLOAT, float, REAL, a - b / 4.0)                                                         \
    X(MPI_DOUBLE, double, REAL, a - b / 4.0)                                                       \
    X(MPI_LONG_DOUBLE, long double, REAL, a - b / 4.0)                                             \
    X(MPI_C_FLOAT_COMPLEX, float complex, ARITHMETIC, CMPLX(a, -b))                                \
    X(MPI_C_DOUBLE_COMPLEX, double complex, ARITHMETIC, CMPLX(a, -b))                              \
    X(MPI_C_LONG_DOUBLE_COMPLEX, long double complex, ARITHMETIC, CMPLX(a, -b))

#define PAIRS(X)                                                                                   \
    X(MPI_FLOAT_INT, float)                                                                        \
    X(MPI_DOUBLE_INT, double)                                                                      \
    X(MPI_LONG_INT, long)                                                                          \
    X(MPI_2INT, int)                                                                               \
    X(MPI_SHORT_INT, short)                                                                        \
    X(MPI_LONG_DOUBLE_INT, long double)

/* Results are compared as values, since padding and the sign of zero are free. */
#define SCALAR_ACCESS(mpi, type, ops, value)                                                       \
    static void set_##mpi(void *array, int i, int a, int b)                                        \
    {                                                                                              \
        (void)b;                                                                                   \
        ((type *)array)[i] = (type)(value);                                                        \
    }                                                                                              \
    static bool same_##mpi(const void *x, const void *y, int i)                                    \
    {                                                                                              \
        return ((const type *)x)[i] == ((const type *)y)[i];                                       \
    }

#define PAIR_ACCESS(mpi, type)                                                                     \
    struct pair_##mpi {                                                                            \
        type value;                                                                                \
        int index;                                                                                 \
    };                                                                                             \
    static void set_##mpi(void *array, int i, int a, int b)                                        \
    {                                                                                              \
        ((struct pair_##mpi *)array)[i] = (struct pair_##mpi){(type)(a - 2), b};                   \
    }                                                                                              \
    static bool same_##mpi(const void *x, const void *y, int i)                                    \
    {                                                                                              \
        const struct pair_##mpi *p = x, *r = y;                                                    \
        return p[i].value == r[i].value && p[i].index == r[i].index;                               \
    }

SCALARS(SCALAR_ACCESS)
PAIRS(PAIR_ACCESS)

struct type {
    const char *name;
    MPI_Datatype handle;
    int ops;
    size_t extent;
    void (*set)(void *array, int i, int a, int b);
    bool (*same)(const void *x, const void *y, int i);
};

struct op {
    const char *name;
    MPI_Op handle;
    int family;
};

static struct test_queue *q;
static struct test_pair pair;
static _Alignas(WIDEST) char input[MAX_COUNT * WIDEST], want[MAX_COUNT * WIDEST];

static void generate(const struct type *type, int rank, int count, void *array)
{
    uint64_t state = test_seed(rank);

    for (int i = 0; i < count; i++) {
        int both = test_random(&state, 16);
        type->set(array, i, both % 4, both / 4);
    }
}

static void fold_on_host(const struct type *type, const struct op *op, int ranks, int count)
{
    generate(type, 0, count, want);
    for (int rank = 1; rank < ranks; rank++) {
        generate(type, rank, count, input);
        OK(BARE(Reduce_local)(input, want, count, type->handle, op->handle));
    }
}

static void upload(const struct type *type, int rank, int count, char *buffer)
{
    generate(type, rank, count, input);
    test_upload(q, buffer, input, count * type->extent);
}

static void check_result(const struct type *type, int count)
{
    const void *got = test_download(q, pair.in, count * type->extent);

    test_sync(q);
    for (int i = 0; i < count; i++)
        if (!type->same(got, want, i))
            test_fail(HERE, "element %d differs", i);
}

static void reduce(const struct type *type, const struct op *op, int count, bool local)
{
    test_case("%s on %d of %s, enqueued", op->name, count, type->name);
    upload(type, test_rank, count, pair.out);
    MPIX_Allreduce_enqueue(pair.out, pair.in, count, type->handle, op->handle, q->comm);
    fold_on_host(type, op, test_size, count);
    check_result(type, count);
    if (!local)
        return;

    test_case("%s on %d of %s, MPI_Reduce_local", op->name, count, type->name);
    upload(type, 0, count, pair.in);
    upload(type, 1, count, pair.out);
    test_sync(q);
    OK(MPI_Reduce_local(pair.out, pair.in, count, type->handle, op->handle));
    fold_on_host(type, op, 2, count);
    check_result(type, count);
}

#define SCALAR_ROW(mpi, type, ops, value) {#mpi, mpi, ops, sizeof(type), set_##mpi, same_##mpi},
#define PAIR_ROW(mpi, type) {#mpi, mpi, LOCATED, sizeof(struct pair_##mpi), set_##mpi, same_##mpi},
#define OP_ROW(mpi, family)                                                                        \
    {                                                                                              \
#mpi, mpi, family                                                                          \
    }

int main(void)
{
    const struct type types[] = {SCALARS(SCALAR_ROW) PAIRS(PAIR_ROW)};
    const struct op ops[] = {
        OP_ROW(MPI_MAX, ORDERED),     OP_ROW(MPI_MIN, ORDERED),    OP_ROW(MPI_SUM, ARITHMETIC),
        OP_ROW(MPI_PROD, ARITHMETIC), OP_ROW(MPI_LAND, LOGICAL),   OP_ROW(MPI_LOR, LOGICAL),
        OP_ROW(MPI_LXOR, LOGICAL),    OP_ROW(MPI_BAND, BITWISE),   OP_ROW(MPI_BOR, BITWISE),
        OP_ROW(MPI_BXOR, BITWISE),    OP_ROW(MPI_MINLOC, LOCATED), OP_ROW(MPI_MAXLOC, LOCATED),
    };
    int turn = 0;

    test_init();
    CHECK(test_size >= 2 && test_size <= 4);
    q = test_queue_create(MPI_COMM_WORLD);
    pair = test_pair_alloc(TEST_DEVICE, sizeof input);
    for (int i = 0; i < COUNT_OF(types); i++) {
        for (int j = 0; j < COUNT_OF(ops); j++) {
            if (!(types[i].ops & ops[j].family))
                continue;
            reduce(&types[i], &ops[j], turn % 3 ? 131 : MAX_COUNT, turn % test_size == test_rank);
            turn++;
        }
    }
    test_queue_destroy(q);
    return test_finish();
}
