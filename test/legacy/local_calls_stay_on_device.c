/* MPI_Pack, MPI_Unpack and MPI_Reduce_local stage nothing that the kernels can do, and a reduction
 * has the library's bits wherever it runs. Argument: 0 if there are no kernels. 1 rank. */
#include <math.h>
#include <string.h>

#include "../lib/summary.h"

enum {
    COUNT = 20001,
    ROOM = 16 * COUNT + 16,
    EDGE = 18
};

static struct test_queue *q;
static bool has_kernels;
static long staged; /* bytes, as the summary should count them */

struct operands {
    const void *in, *inout, *result; /* on the host */
    MPI_Datatype type;
    MPI_Op op;
};

/* A staged input is copied once, and a staged output twice. */
static void reduce(struct operands operands, char *in, char *inout, int staged_copies)
{
    MPI_Aint lower, extent;
    int size;

    MPI_Type_get_extent(operands.type, &lower, &extent);
    MPI_Type_size(operands.type, &size);
    test_upload(q, in, operands.in, COUNT * extent);
    test_upload(q, inout, operands.inout, COUNT * extent);
    test_fill(q, inout + COUNT * extent, 8, 1);
    test_sync(q);
    OK(MPI_Reduce_local(in, inout, COUNT, operands.type, operands.op));
    EXPECT_SAME(q, in, operands.in, COUNT * extent);
    EXPECT_SAME(q, inout, operands.result, COUNT * extent);
    EXPECT(q, inout + COUNT * extent, 8, 1);
    test_sync(q);
    staged += (long)staged_copies * COUNT * size;
}

/* An MPI's maximum drops a NaN on one side, and takes either zero. */
static void reduce_floats(struct test_pair device, struct test_pair host)
{
    static float in[COUNT], inout[COUNT], result[COUNT];
    const struct operands operands = {in, inout, result, MPI_FLOAT, MPI_MAX};
    float nan;

    memcpy(&nan, &(uint32_t){0x7fffffff}, sizeof nan);
    for (int i = 0; i < COUNT; i++) {
        const float rows[][3] = {
            {NAN, 1, nan}, {1, NAN, nan}, {-0.0F, 0, 0}, {0, -0.0F, 0}, {(float)i, 1, (float)i}};
        const float *row = rows[i % COUNT_OF(rows)];

        in[i] = row[0], inout[i] = row[1], result[i] = row[2];
    }
    test_case("floats on the device");
    reduce(operands, device.out, device.in, has_kernels ? 0 : 3);
    reduce(operands, device.out + 4, device.in + 8, has_kernels ? 0 : 3);
    test_case("floats that are not aligned");
    reduce(operands, device.out + 1, device.in, 3);
    reduce(operands, device.out, device.in + 2, 3);
    test_case("floats on both host and device");
    reduce(operands, host.out, device.in, 2);
    reduce(operands, device.out, host.in, 1);
}

static void reduce_pairs(struct test_pair device)
{
    static struct {
        double value;
        int index, gap;
    } in[COUNT], inout[COUNT], result[COUNT];

    for (int i = 0; i < COUNT; i++) {
        in[i].value = i % 3, in[i].index = 1, in[i].gap = 5;
        inout[i].value = 1, inout[i].index = 2, inout[i].gap = 6;
        result[i] = i % 3 <= 1 ? in[i] : inout[i];
        result[i].gap = 6;
    }
    test_case("pairs with a gap");
    reduce((struct operands){in, inout, result, MPI_DOUBLE_INT, MPI_MINLOC}, device.out, device.in,
           has_kernels ? 0 : 3);
}

// NOLINTNEXTLINE(readability-non-const-parameter): MPI_User_function has these
static void subtract(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++)
        ((int *)inout)[i] = ((int *)in)[i] - ((int *)inout)[i];
}

static void reduce_by_own_op(struct test_pair device)
{
    static int in[COUNT], inout[COUNT], result[COUNT];
    MPI_Op op;

    for (int i = 0; i < COUNT; i++)
        in[i] = 3 * i, inout[i] = i, result[i] = 2 * i;
    test_case("a user-defined op");
    MPI_Op_create(subtract, false, &op);
    reduce((struct operands){in, inout, result, MPI_INT, op}, device.out, device.in, 3);
    MPI_Op_free(&op);
}

/* Packs each face of a cube, and unpacks it into a second one. */
static void copy_faces(struct test_pair device)
{
    static double from[EDGE * EDGE * EDGE], to[COUNT_OF(from)], packed[EDGE * EDGE];
    char *flat = test_alloc(TEST_DEVICE, sizeof packed);

    for (int i = 0; i < COUNT_OF(from); i++)
        from[i] = i;
    test_upload(q, device.out, from, sizeof from);
    test_upload(q, device.in, to, sizeof to);
    test_sync(q);
    for (int face = 0; face < 6; face++) {
        int lengths[] = {EDGE - 2, EDGE - 2, EDGE - 2}, starts[] = {1, 1, 1};
        MPI_Datatype type;

        test_case("face %d", face);
        lengths[face / 2] = 1;
        starts[face / 2] = face % 2 * (EDGE - 1);
        MPI_Type_create_subarray(3, (int[]){EDGE, EDGE, EDGE}, lengths, starts, MPI_ORDER_C,
                                 MPI_DOUBLE, &type);
        MPI_Type_commit(&type);
        OK(MPI_Pack(device.out, 1, type, flat, sizeof packed, &(int){0}, MPI_COMM_WORLD));
        OK(MPI_Unpack(flat, sizeof packed, &(int){0}, device.in, 1, type, MPI_COMM_WORLD));
        BARE(Pack)(from, 1, type, packed, sizeof packed, &(int){0}, MPI_COMM_WORLD);
        BARE(Unpack)(packed, sizeof packed, &(int){0}, to, 1, type, MPI_COMM_WORLD);
        EXPECT_SAME(q, device.in, to, sizeof to);
        test_sync(q);
        MPI_Type_free(&type);
    }
    test_free(flat);
}

int main(int argc, char **argv)
{
    has_kernels = test_argument(argc, argv, 1, 1);
    summary_init(MPI_THREAD_SINGLE);
    q = test_queue_create(MPI_COMM_NULL);

    struct test_pair device = test_pair_alloc(TEST_DEVICE, ROOM);
    struct test_pair host = test_pair_alloc(TEST_PAGEABLE, ROOM);
    reduce_floats(device, host);
    reduce_pairs(device);
    reduce_by_own_op(device);
    copy_faces(device);
    test_pair_free(device);
    test_pair_free(host);
    test_queue_destroy(q);

    summary_finish();
    CHECK_EQ(summary_staged("MPI_Reduce_local"), staged);
    CHECK_EQ(summary_staged("MPI_Pack") + summary_staged("MPI_Unpack"), 0);
    return 0;
}
