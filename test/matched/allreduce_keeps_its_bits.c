/* A matched allreduce has the bits of MPI_Allreduce, however each rank starts it. */
#include <stdlib.h>
#include <string.h>

#include "rounds.h"

#ifdef MS_HAVE_PERSISTENT_COLL

enum {
    LONGEST = 520 * KIB /* which is too much for the direct route from three ranks on */
};

static uint64_t common, own; /* random sequences */
static char *input, *output, *on_host;
static char expected[LONGEST];

static void add_unsigned(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++)
        ((unsigned *)inout)[i] += ((unsigned *)in)[i];
}

/* Random bytes have subnormal numbers and NaNs too. The padding of the output has to stay. */
static void write_buffers(char *from, size_t bytes)
{
    static char host[LONGEST];

    test_random_bytes(&own, host, bytes);
    test_upload(q, output, host, bytes);
    test_random_bytes(&own, host, bytes);
    test_upload(q, from, host, bytes);
}

/* With as many elements as fit. */
static void try(MPI_Datatype type, MPI_Op op, int room, bool has_host_memory)
{
    MPI_Aint low, extent;

    OK(MPI_Type_get_extent(type, &low, &extent));
    const int count = room / (int)extent;
    const bool in_place = test_random(&common, 2);
    const size_t bytes = (size_t)count * extent;
    char *from = in_place ? output : has_host_memory && test_rank == 1 ? on_host : input;
    struct batch batch = {.count = 1};

    OK(MPI_Allreduce_init(in_place ? MPI_IN_PLACE : from, output, count, type, op, q->comm,
                          MPI_INFO_NULL, batch.requests));
    match(&batch, true);
    for (int round = 0; round < 3; round++) {
        const enum way way = round ? (enum way)test_random(&own, WAYS) : IN_KERNEL;
        uint64_t before = own;

        test_case("%d elements of %ld bytes, round %d, way %d", count, (long)extent, round, way);
        write_buffers(from, bytes);
        OK(MPI_Allreduce(in_place ? MPI_IN_PLACE : from, output, count, type, op, q->comm));
        test_memcpy(expected, output, bytes);
        own = before;
        write_buffers(from, bytes);
        if (!test_random(&own, 3))
            test_slow(q);
        run_round(&batch, way);
        EXPECT_SAME(q, output, expected, bytes);
    }
    free_batch(&batch);
}

/* Ranks may match them in any order, and a collective that kernels do not take stays as it was. */
static void match_several(void)
{
    struct batch batch = {.count = 3};

    test_case("several collectives");
    OK(MPI_Bcast_init(input, TEST_SMALL, MPI_BYTE, 0, q->comm, MPI_INFO_NULL, &batch.requests[0]));
    OK(MPI_Barrier_init(q->comm, MPI_INFO_NULL, &batch.requests[1]));
    OK(MPI_Allreduce_init(MPI_IN_PLACE, output, 5, MPI_INT, MPI_SUM, q->comm, MPI_INFO_NULL,
                          &batch.requests[2]));

    MPI_Request turned[] = {batch.requests[2], MPI_REQUEST_NULL, batch.requests[1],
                            batch.requests[0]};
    OK(test_rank ? MPIX_Matchall(COUNT_OF(turned), turned) : MPIX_Matchall(3, batch.requests));
    test_fill(q, input, TEST_SMALL, test_rank);
    test_fill_ints(q, output, 5, 1, test_rank + 1);
    run_round(&batch, ON_STREAM);
    EXPECT(q, input, TEST_SMALL, 0);
    EXPECT_INTS(q, output, 5, 1, test_size * (test_size + 1) / 2);
    free_batch(&batch);
}

int main(void)
{
    MPI_Op user_op;

    rounds_init();
    common = test_seed(0);
    own = test_seed(1 + test_rank);
    input = test_alloc(TEST_DEVICE, LONGEST);
    output = test_alloc(TEST_POOL, LONGEST);
    on_host = test_alloc(TEST_PAGEABLE, LONGEST);
    OK(MPI_Op_create(add_unsigned, true, &user_op));

    const struct {
        MPI_Datatype type;
        MPI_Op op;
    } pairs[] = {
        {MPI_FLOAT, MPI_SUM},        {MPI_DOUBLE, MPI_SUM},        {MPI_FLOAT, MPI_MIN},
        {MPI_DOUBLE, MPI_PROD},      {MPIX_C_FLOAT16, MPI_SUM},    {MPIX_BFLOAT16, MPI_MAX},
        {MPI_INT8_T, MPI_MAX},       {MPI_UINT64_T, MPI_BXOR},     {MPI_C_FLOAT_COMPLEX, MPI_PROD},
        {MPI_FLOAT_INT, MPI_MAXLOC}, {MPI_DOUBLE_INT, MPI_MINLOC}, {MPI_UNSIGNED, user_op},
        {MPI_SHORT_INT, MPI_MAXLOC}, {MPI_LONG_INT, MPI_MINLOC}};
    for (int i = 0; i < COUNT_OF(pairs); i++)
        try(pairs[i].type, pairs[i].op, test_random(&common, i % 3 ? 100 : 20000), false);
    for (int count = 0; count < 3; count++)
        try(MPI_DOUBLE_INT, MPI_MINLOC, 16 * count, false);
    try(MPI_FLOAT, MPI_SUM, LONGEST, false);
    try(MPI_DOUBLE_INT, MPI_MAXLOC, LONGEST, false);
    for (int i = 0; i < 3; i++)
        try(MPI_DOUBLE, MPI_SUM, test_random(&common, 1000), true);
    match_several();
    OK(MPI_Op_free(&user_op));
    rounds_finish();
    return 0;
}

#else

int main(void)
{
    test_init();
    test_skip("the MPI has no persistent collectives");
}

#endif
