/* Reductions of float16 and bfloat16 are computed in float and rounded once, to nearest even, in
 * device and in host memory. Where the MPI computes, with 2 ranks, the result is the same.
 * Argument: 1 to leave out the plain communicator. */
#include <math.h>
#include <string.h>

#include "../lib/harness.h"

enum {
    EVERY = 1 << 16, /* so rank 0 has each bit pattern */
    MOST_RANKS = 12
};

enum collective {
    ALLREDUCE,
    IALLREDUCE,
    REDUCE,
    REDUCE_SCATTER,
    SCAN,
    EXSCAN,
    COLLECTIVES
};

static struct format {
    const char *name;
    int fraction, bias;
    MPI_Datatype type;
} formats[] = {{"float16", 10, 15, 0}, {"bfloat16", 7, 127, 0}}, *format;

static uint16_t inputs[MOST_RANKS][EVERY];

/* The reference works by the definition, in double. */
static float decode(uint16_t bits)
{
    int exponent = (bits & 0x7fff) >> format->fraction;
    int fraction = bits % (1 << format->fraction);
    double value = ldexp(fraction + (exponent ? 1 << format->fraction : 0),
                         (exponent ? exponent : 1) - format->bias - format->fraction);

    if (exponent == 2 * format->bias + 1)
        value = fraction ? NAN : INFINITY;
    return (float)(bits >> 15 ? -value : value);
}

static float round_to_format(float value)
{
    if (!isfinite(value) || value == 0)
        return value;

    int last = (int)fmax(ilogbf(value), 1 - format->bias) - format->fraction;
    double rounded = ldexp(nearbyint(ldexp(value, -last)), last);
    return (float)(fabs(rounded) < ldexp(2, format->bias) ? rounded : rounded * INFINITY);
}

static float apply(MPI_Op op, float a, float b)
{
    if (op == MPI_SUM || op == MPI_PROD)
        return op == MPI_SUM ? a + b : a * b;
    return op == MPI_MIN ? fminf(a, b) : fmaxf(a, b);
}

/* The other ranks' numbers are within a few binades of rank 0's, or of 1 for a product, so that
 * each step of a sum would round. */
static void generate(MPI_Op op)
{
    uint64_t state = test_seed(0);

    for (int rank = 0; rank < test_size; rank++)
        for (int i = 0; i < EVERY; i++) {
            uint16_t near = op == MPI_PROD ? format->bias << format->fraction : inputs[0][i];
            uint16_t bits =
                rank ? near ^ test_random(&state, 4 << format->fraction) : (uint16_t)(i * 40503U);

            bits ^= rank && !test_random(&state, 4) ? 0x8000 : 0;
            inputs[rank][i] = op != MPI_SUM && op != MPI_PROD && isnan(decode(bits)) ? 0 : bits;
        }
}

static void check(const uint16_t *got, MPI_Op op, int ranks, bool upward, int first, int count)
{
    for (int i = first; i < first + count && ranks; i++) {
        float want = decode(inputs[upward ? 0 : ranks - 1][i]);

        for (int k = 1; k < ranks; k++)
            want = apply(op, decode(inputs[upward ? k : ranks - 1 - k][i]), want);
        want = round_to_format(want);
        if (isnan(want) ? !isnan(decode(got[i - first])) : decode(got[i - first]) != want)
            test_fail(HERE, "element %d is %a, not %a", i, decode(got[i - first]), want);
    }
}

#define EITHER(name, ...) OK((q->plain ? MPI_##name : MPIX_##name##_enqueue)(__VA_ARGS__, q->comm))

static void reduce(struct test_queue *q, enum collective which, MPI_Op op, char *in, char *out,
                   int count)
{
    int share = count / test_size, ranks = test_size;
    MPI_Request request;

    test_upload(q, in, inputs[test_rank], 2 * (size_t)count);
    if (which == ALLREDUCE) {
        EITHER(Allreduce, in, out, count, format->type, op);
    } else if (which == IALLREDUCE) {
        OK(MPI_Iallreduce(MPI_IN_PLACE, out = in, count, format->type, op, q->comm, &request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    } else if (which == REDUCE) {
        EITHER(Reduce, in, out, count, format->type, op, 1);
        ranks = test_rank == 1 ? ranks : 0;
    } else if (which == REDUCE_SCATTER) {
        EITHER(Reduce_scatter_block, in, out, count = share, format->type, op);
    } else if (which == SCAN) {
        EITHER(Scan, MPI_IN_PLACE, out = in, count, format->type, op);
        ranks = test_rank + 1;
    } else {
        EITHER(Exscan, in, out, count, format->type, op);
        ranks = test_rank;
    }

    const void *got = test_download(q, out, 2 * (size_t)count);
    test_sync(q);
    check(got, op, ranks, which >= SCAN, which == REDUCE_SCATTER ? test_rank * share : 0, count);
}

static void try_collectives(struct test_queue *q, enum test_kind kind)
{
    const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};
    struct test_pair pair = test_pair_alloc(kind, 2 * EVERY + 2);

    for (int op = 0; op < COUNT_OF(ops); op++) {
        generate(ops[op]);
        for (enum collective which = 0; which < (op ? REDUCE : COLLECTIVES); which++) {
            test_case("op %d, collective %d, %s in %s memory, %s communicator", op, which,
                      format->name, test_kind_names[kind], q->plain ? "plain" : "stream");
            reduce(q, which, ops[op], pair.out, pair.in, which ? EVERY / 4 + 1 : EVERY);
            reduce(q, which, ops[op], pair.out + 2, pair.in + 2, 1001);
            reduce(q, which, ops[op], pair.out, pair.in, 1000);
        }
    }
    test_pair_free(pair);
}

static void try_local_calls(MPI_Comm comm)
{
    uint16_t sums[2] = {0};
    MPI_Datatype copy = format->type;
    int size;

    test_case("local calls on %s", format->name);
    generate(MPI_SUM);
    OK(MPI_Type_size(format->type, &size));
    CHECK_EQ(size, 2);
    OK(MPI_Reduce_local(inputs[0], memcpy(sums, inputs[1], 4), 2, format->type, MPI_SUM));
    check(sums, MPI_SUM, 2, false, 0, 2);
    CHECK_CLASS(MPI_Reduce_local(inputs[0], sums, 2, format->type, MPI_LAND), MPI_ERR_OP);
    CHECK_CLASS(MPIX_Allreduce_enqueue(inputs[0], sums, 2, format->type, MPI_BXOR, comm),
                MPI_ERR_OP);
    MPI_Type_free(&copy); /* refused, or ignored */
}

/* In a window of the MPI's, it is right or refused. */
static void try_accumulate(struct test_queue *q)
{
    uint16_t *exposed;
    MPI_Datatype four;
    MPI_Info info;
    MPI_Win win;

    test_case("accumulating %s, %s communicator", format->name, q->plain ? "plain" : "stream");
    OK(MPI_Type_contiguous(4, format->type, &four));
    OK(MPI_Type_commit(&four));
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpistream_direct", q->plain ? "false" : "true");
    OK(MPI_Win_allocate(64, 2, info, q->comm, &exposed, &win));
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    for (int i = 0; i < 4; i++)
        exposed[i] = format->bias << format->fraction; /* 1 */

    const uint16_t ones[] = {exposed[0], exposed[0], exposed[0], exposed[0]};
    OK(MPI_Win_fence(0, win));
    int err = MPI_Accumulate(ones, 4, format->type, (test_rank + 1) % test_size, 0, 1, four,
                             MPI_SUM, win);
    CHECK_CLASS(err, err && q->plain ? MPI_ERR_OP : MPI_SUCCESS);
    OK(MPI_Win_fence(0, win));
    CHECK(decode(exposed[3]) == (err ? 1 : 2));
    OK(MPI_Win_free(&win));
    MPI_Type_free(&four);
    MPI_Info_free(&info);
}

int main(int argc, char **argv)
{
    test_init();
    CHECK(test_size >= 2 && test_size <= MOST_RANKS);
    struct test_queue *queues[] = {test_queue_create(MPI_COMM_WORLD), test_queue_create_plain()};
    int count = test_argument(argc, argv, 1, 0) ? 1 : 2;

    test_return_errors(queues[0]->comm);
    formats[0].type = MPIX_C_FLOAT16;
    formats[1].type = MPIX_BFLOAT16;
    for (format = formats; format < formats + COUNT_OF(formats); format++) {
        try_local_calls(queues[0]->comm);
        for (int i = 0; i < count; i++) {
            try_accumulate(queues[i]);
            try_collectives(queues[i], TEST_DEVICE);
            try_collectives(queues[i], TEST_PAGEABLE);
        }
    }
    test_queue_destroy(queues[0]);
    test_queue_destroy(queues[1]);
    return test_finish();
}
