/* With NCCL, every collective gives MPI's result, in stream order with those that it lacks, also in
 * a graph. No enqueue call waits for a peer, and a duplicate takes no memory. NCCL has to allow the
 * ranks one GPU. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "drill.h"

enum {
    COUNT = 50000,
    BYTES = COUNT * sizeof(int),
    KEPT = 9
};

static struct test_queue *q;
static char *out, *in;

static char *block(char *buffer, int rank)
{
    return buffer + (size_t)rank * BYTES;
}

static void move_blocks(bool in_place)
{
    int root = test_size - 1;
    void *own = in_place && test_rank == root ? MPI_IN_PLACE : out;

    test_case("moves, in place: %d", in_place);
    test_fill(q, in, BYTES, test_rank);
    OK(MPIX_Bcast_enqueue(in, COUNT, MPI_INT, root, q->comm));
    EXPECT(q, in, BYTES, root);

    test_fill(q, in_place ? block(in, test_rank) : out, BYTES, 10 + test_rank);
    OK(MPIX_Allgather_enqueue(in_place ? MPI_IN_PLACE : out, COUNT, MPI_INT, in, COUNT, MPI_INT,
                              q->comm));
    for (int rank = 0; rank < test_size; rank++)
        EXPECT(q, block(in, rank), BYTES, 10 + rank);

    test_fill(q, own == out ? out : block(in, root), BYTES, 20 + test_rank);
    OK(MPIX_Gather_enqueue(own, COUNT, MPI_INT, in, COUNT, MPI_INT, root, q->comm));
    test_fill(q, out, BYTES, KEPT);
    OK(MPIX_Scatter_enqueue(in, COUNT, MPI_INT, own, COUNT, MPI_INT, root, q->comm));
    EXPECT(q, out, BYTES, own == out ? 20 + test_rank : KEPT);

    for (int rank = 0; rank < test_size; rank++)
        test_fill(q, block(in_place ? in : out, rank), BYTES, 100 + 10 * test_rank + rank);
    OK(MPIX_Alltoall_enqueue(in_place ? MPI_IN_PLACE : out, COUNT, MPI_INT, in, COUNT, MPI_INT,
                             q->comm));
    for (int rank = 0; rank < test_size; rank++)
        EXPECT(q, block(in, rank), BYTES, 100 + 10 * rank + test_rank);
}

static void reduce_blocks(bool in_place)
{
    char *input = in_place ? in : out;

    test_case("reductions, in place: %d", in_place);
    for (int rank = 0; rank < test_size; rank++)
        test_fill_ints(q, block(input, rank), COUNT, 30 + rank, 1);
    OK(MPIX_Reduce_scatter_block_enqueue(in_place ? MPI_IN_PLACE : out, in, COUNT, MPI_INT, MPI_SUM,
                                         q->comm));
    EXPECT_INTS(q, in, COUNT, 30 + test_rank, test_size);

    test_fill_ints(q, input, COUNT, 40, test_rank + 1);
    OK(MPIX_Reduce_enqueue(in_place && test_rank == 1 ? MPI_IN_PLACE : input,
                           test_rank == 1 ? in : NULL, COUNT, MPI_INT, MPI_MAX, 1, q->comm));
    if (test_rank == 1)
        EXPECT_INTS(q, in, COUNT, 40, test_size);

    test_fill_ints(q, input, COUNT, 50, 1);
    OK(MPIX_Scan_enqueue(in_place ? MPI_IN_PLACE : out, in, COUNT, MPI_INT, MPI_SUM, q->comm));
    OK(MPIX_Allreduce_enqueue(MPI_IN_PLACE, in, COUNT, MPI_INT, MPI_MIN, q->comm));
    EXPECT_INTS(q, in, COUNT, 50, 1);
}

static void add_halves(MPI_Datatype type, uint16_t one)
{
    const uint16_t given = test_rank < 2 ? one : 0, two = 0x4000;

    test_upload(q, in, &given, sizeof given);
    OK(MPIX_Allreduce_enqueue(MPI_IN_PLACE, in, 1, type, MPI_SUM, q->comm));
    EXPECT_SAME(q, in, &two, sizeof two);
}

static void run_all(void)
{
    for (int in_place = 0; in_place < 2; in_place++) {
        move_blocks(in_place);
        reduce_blocks(in_place);
    }
    add_halves(MPIX_C_FLOAT16, 0x3c00);
    add_halves(MPIX_BFLOAT16, 0x3f80);
}

int main(void)
{
    char node[16];
    MPI_Comm copy;

    test_init_cuda();
    if (!dlopen("libnccl.so.2", RTLD_LAZY))
        test_skip("there is no libnccl.so.2");
    snprintf(node, sizeof node, "node%d", test_rank); /* NCCL then uses its network */
    setenv("NCCL_HOSTID", node, true);
    q = test_queue_create(MPI_COMM_NULL);
    out = test_alloc(TEST_DEVICE, DRILL_BYTES);
    in = test_alloc(TEST_POOL, DRILL_BYTES);

    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpistream_nccl", "all");
    test_barrier();
    long before = test_device_memory();
    OK(MPI_Comm_dup_with_info(MPI_COMM_WORLD, info, &copy));
    OK(MPIX_Stream_comm_create(copy, q->stream, &q->comm));
    OK(MPI_Comm_free(&copy));
    MPI_Info_free(&info);
    long connected = test_device_memory();
    OK(MPI_Comm_dup(q->comm, &copy));
    CHECK(connected - before > 128 * MIB && test_device_memory() - connected < 8 * MIB);

    if (test_rank)
        test_barrier();
    OK(MPIX_Allreduce_enqueue(out, in, DRILL_BYTES, MPI_INT8_T, MPI_SUM, copy));
    OK(MPIX_Alltoall_enqueue(out, COUNT, MPI_INT, in, COUNT, MPI_INT, copy));
    if (!test_rank)
        test_barrier();
    test_sync(q);
    OK(MPI_Comm_free(&copy));

    run_all();
    drill(q, (struct test_pair){out, in, 0});
    test_capture_begin(q);
    test_advance(q);
    run_all();
    struct test_exec *exec = test_instantiate(test_capture_end(q));
    test_replay(q, exec, 3);
    test_queue_destroy(q);
    test_exec_destroy(exec);
    return test_finish();
}
