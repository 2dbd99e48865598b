/* The library's arithmetic gives one result for NaNs, infinities and signed zeros, in any order of
 * the operands: in every reduction and accumulate, in any memory, and whoever is late. A NaN that
 * it computes has all bits set but the sign. Up to 3 ranks. */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "../lib/collective.h"

enum {
    VALUES = 9,
    FEW = VALUES * VALUES * VALUES, /* each choice of a value for each of 3 ranks */
    MANY = 12 * FEW,                /* beyond 16 KiB, also in halves */
    MOST_BYTES = 3 * MANY * 16
};

/* Sums and products of these are exact. The last three stand for NaNs with different bits. */
static const double values[VALUES] = {0.0, -0.0, 1, -2, INFINITY, -INFINITY, NAN, NAN, NAN};

static struct format {
    const char *name;
    MPI_Datatype type;
    int bytes, fraction; /* of a real number: its size, and the bits of its fraction */
    enum {
        REAL,
        COMPLEX,
        PAIR
    } shape;
} * format;

struct element {
    double re, im;
    int index;
};

static struct test_queue *q;
static char *buffers[2][2]; /* on the host and on the device: input and output */
static unsigned char inputs[3][MOST_BYTES], results[3][MOST_BYTES], staged[MOST_BYTES];

static size_t extent(void)
{
    return (size_t)format->bytes * (format->shape == REAL ? 1 : 2);
}

/* which_nan is 0 for the one that the library gives. */
static void encode(double value, int which_nan, unsigned char *to)
{
    const uint64_t sign = (uint64_t)1 << (8 * format->bytes - 1);
    const uint64_t unit = (uint64_t)1 << format->fraction, infinite = sign - unit;
    const uint64_t nans[] = {sign - 1, infinite | unit / 2, sign | infinite | unit / 2 | 5,
                             infinite | 3};
    uint64_t bits = isinf(value) ? infinite : 0;

    if (isfinite(value) && value != 0) {
        int exponent = ilogb(value);
        bits = (infinite / 2 & infinite) + (uint64_t)exponent * unit +
               (uint64_t)(ldexp(fabs(value), format->fraction - exponent) - (double)unit);
    }
    bits = isnan(value) ? nans[which_nan] : bits | (signbit(value) ? sign : 0);
    memcpy(to, &bits, (size_t)format->bytes);
}

static void store(struct element element, int which_nan, unsigned char *to)
{
    memset(to, 0, extent());
    encode(element.re, which_nan, to);
    if (format->shape == COMPLEX)
        encode(element.im, which_nan, to + format->bytes);
    if (format->shape == PAIR)
        memcpy(to + format->bytes, &element.index, sizeof element.index);
}

static double extreme(bool is_minimum, double a, double b)
{
    if (isnan(a) || isnan(b))
        return NAN;
    if (a == b)
        return !!signbit(a) == is_minimum ? a : b;
    return (a < b) == is_minimum ? a : b;
}

static struct element apply(MPI_Op op, struct element a, struct element b)
{
    if (op == MPI_SUM)
        return (struct element){a.re + b.re, a.im + b.im, 0};
    if (op == MPI_PROD && format->shape == COMPLEX)
        return (struct element){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re, 0};
    if (op == MPI_PROD)
        return (struct element){a.re * b.re, 0, 0};

    double best = extreme(op == MPI_MIN || op == MPI_MINLOC, a.re, b.re);
    bool ties = a.re == b.re || (isnan(a.re) && isnan(b.re));
    bool a_wins = ties ? a.index < b.index : isnan(a.re) || a.re == best;
    return (struct element){best, 0, a_wins ? a.index : b.index};
}

/* results[r] is that of the ranks up to r. The order would matter to complex products of three. */
static void generate(MPI_Op op)
{
    for (int i = 0; i < MANY; i++) {
        struct element prefix = {0};

        for (int rank = 0, digits = i; rank < test_size; rank++, digits /= VALUES) {
            int pick = digits % VALUES, which_nan = pick < VALUES - 3 ? 0 : VALUES - pick;
            struct element own = {values[pick], values[(pick + i / FEW) % VALUES],
                                  (i / 7 + rank * (i % 3)) % 3};

            store(own, which_nan, &inputs[rank][i * extent()]);
            prefix = rank ? apply(op, own, prefix) : own;
            store(prefix, rank ? 0 : which_nan, &results[rank][i * extent()]);
        }
    }
}

static void check(const char *buffer, int ranks, int count)
{
    const size_t bytes = format->shape == PAIR ? format->bytes + sizeof(int) : extent();
    const unsigned char *got = test_download(q, buffer, count * extent());

    test_sync(q);
    for (size_t at = 0; at < count * extent() && ranks; at += extent())
        if (memcmp(got + at, &results[ranks - 1][at], bytes) != 0)
            test_fail(HERE, "element %zu has other bits than the model's", at / extent());
}

static void reduce(struct test_arguments *a, enum test_collective which, enum test_call call,
                   int count, int late)
{
    int blocks = which == TEST_REDUCE_SCATTER_BLOCK ? test_size : 1;
    int ranks = which == TEST_SCAN ? test_rank + 1 : which == TEST_EXSCAN ? test_rank : test_size;
    MPI_Request request = MPI_REQUEST_NULL;

    for (int i = 0; i < blocks; i++)
        memcpy(staged + i * extent() * count, inputs[test_rank], count * extent());
    test_upload(q, a->send.buffer, staged, blocks * extent() * count);
    a->send.count = a->recv.count = count;
    if (test_rank == late)
        usleep(300);
    OK(test_collective_call(which, call, false, a, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    check(a->recv.buffer, which == TEST_REDUCE && test_rank != a->root ? 0 : ranks, count);
}

static void try_collectives(MPI_Op op, int op_number)
{
    static const enum test_collective collectives[] = {
        TEST_ALLREDUCE, TEST_REDUCE, TEST_REDUCE_SCATTER_BLOCK, TEST_SCAN, TEST_EXSCAN};
    static const enum test_call calls[] = {TEST_ON_STREAM, TEST_BLOCKING, TEST_NONBLOCKING};
    static int round;

    for (int i = 0; i < COUNT_OF(collectives); i++, round++)
        for (int way = 0; way < 6; way++, round++) {
            bool on_device = way % 3 == 2 ? test_rank % 2 : way % 3;
            struct test_arguments a = {.send.buffer = buffers[on_device][0],
                                       .recv = {buffers[on_device][1], .type = format->type},
                                       .op = op,
                                       .root = round % test_size,
                                       .comm = q->comm};

            test_case("%s, op %d, collective %d, way %d, round %d", format->name, op_number,
                      collectives[i], way, round);
            reduce(&a, collectives[i], calls[round % 3], way < 3 ? FEW : MANY, round % 4);
        }
}

/* Rank 0's window starts with the input of one of the first two ranks, and gets the other's. */
static void try_accumulates(MPI_Op op, int op_number, const MPI_Win windows[2])
{
    for (int way = 0; way < 8 && test_size > 1; way++) {
        char *exposed = buffers[way % 2][1], *origin = buffers[way / 2 % 2][0];
        int first = way / 4;

        test_case("%s, op %d, accumulate %d", format->name, op_number, way);
        test_upload(q, exposed, inputs[first], FEW * extent());
        test_upload(q, origin, inputs[!first], FEW * extent());
        test_sync(q);
        OK(MPI_Win_fence(0, windows[way % 2]));
        if (test_rank == 1)
            OK(MPI_Accumulate(origin, FEW, format->type, 0, 0, FEW, format->type, op,
                              windows[way % 2]));
        OK(MPI_Win_fence(0, windows[way % 2]));
        check(exposed, test_rank ? 0 : 2, FEW);
    }
}

/* The ops that the MPI is given for a type that it cannot compute. */
static void try_stand_in(MPI_Op op, int op_number)
{
    for (int first = 0; first < 2 && test_size > 1; first++) {
        test_case("%s, op %d, MPI_Reduce_local %d", format->name, op_number, first);
        memcpy(buffers[0][1], inputs[first], FEW * extent());
        OK(MPI_Reduce_local(inputs[!first], buffers[0][1], FEW, format->type, op));
        check(buffers[0][1], 2, FEW);
    }
}

static void try_format(const MPI_Win windows[2])
{
    const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_MINLOC, MPI_MAXLOC};
    static const int first_op[] = {[PAIR] = 4}, end_op[] = {[REAL] = 4, [COMPLEX] = 2, [PAIR] = 6};

    for (int i = first_op[format->shape]; i < end_op[format->shape]; i++) {
        generate(ops[i]);
        if (format->shape == REAL || ops[i] != MPI_PROD || test_size < 3)
            try_collectives(ops[i], i);
        try_accumulates(ops[i], i, windows);
        if (format->type == MPIX_BFLOAT16)
            try_stand_in(ops[i], i);
    }
}

int main(void)
{
    MPI_Win windows[2];
    MPI_Info info;

    test_init();
    CHECK(test_size <= 3);
    q = test_queue_create(MPI_COMM_WORLD);
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpistream_direct", "true");
    for (int on_device = 0; on_device < 2; on_device++) {
        for (int i = 0; i < 2; i++)
            buffers[on_device][i] = test_alloc(on_device ? TEST_DEVICE : TEST_PAGEABLE, MOST_BYTES);
        OK(MPI_Win_create(buffers[on_device][1], MOST_BYTES, 1, info, q->comm,
                          &windows[on_device]));
    }
    MPI_Info_free(&info);

    struct format formats[] = {{"float", MPI_FLOAT, 4, 23, REAL},
                               {"double", MPI_DOUBLE, 8, 52, REAL},
                               {"float16", MPIX_C_FLOAT16, 2, 10, REAL},
                               {"bfloat16", MPIX_BFLOAT16, 2, 7, REAL},
                               {"float complex", MPI_C_FLOAT_COMPLEX, 4, 23, COMPLEX},
                               {"double complex", MPI_C_DOUBLE_COMPLEX, 8, 52, COMPLEX},
                               {"float and int", MPI_FLOAT_INT, 4, 23, PAIR},
                               {"double and int", MPI_DOUBLE_INT, 8, 52, PAIR}};
    for (format = formats; format < formats + COUNT_OF(formats); format++)
        try_format(windows);

    for (int on_device = 0; on_device < 2; on_device++) {
        OK(MPI_Win_free(&windows[on_device]));
        test_free(buffers[on_device][0]);
        test_free(buffers[on_device][1]);
    }
    test_queue_destroy(q);
    return test_finish();
}
