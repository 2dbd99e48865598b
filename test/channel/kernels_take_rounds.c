/* Kernels carry data that peers cannot map through a ring, however many times as long as that it
 * is. Where streams may spin. */
#include "../lib/summary.h"

enum {
    BYTES = 26 * MIB + 12, /* both steps of a ring are used again, and one is not full */
    SHORT = 100 * KIB,
    ROW = 1000,
    PITCH = 1024,
    ROUNDS = 4 /* the first ones connect, and map the rings */
};

static struct test_queue *q;
static char *out, *in;
static int next, previous;

static void send_and_receive(int seed)
{
    test_fill(q, out, BYTES, seed + test_rank);
    OK(MPIX_Sendrecv_enqueue(out, BYTES, MPI_BYTE, next, 0, in, BYTES, MPI_BYTE, previous, 0,
                             q->comm, MPI_STATUS_IGNORE));
    EXPECT(q, in, BYTES, seed + previous);
}

/* Two messages share the ring. They go out with gaps and come back, into the order of their tags.
 */
static void group_with_gaps(MPI_Datatype rows, int seed)
{
    const int bytes = BYTES / 2 / PITCH * ROW;

    test_fill(q, out, (size_t)bytes + SHORT, seed);
    OK(MPIX_Stream_group_start(q->stream));
    OK(MPIX_Recv_enqueue(in + BYTES / 2, SHORT, MPI_BYTE, previous, 2, q->comm, MPI_STATUS_IGNORE));
    OK(MPIX_Recv_enqueue(in, 1, rows, previous, 1, q->comm, MPI_STATUS_IGNORE));
    OK(MPIX_Send_enqueue(out, bytes, MPI_BYTE, next, 1, q->comm));
    OK(MPIX_Send_enqueue(out + bytes, SHORT, MPI_BYTE, next, 2, q->comm));
    OK(MPIX_Stream_group_end(q->stream));

    test_fill(q, out, (size_t)bytes + SHORT, 0);
    OK(MPIX_Stream_group_start(q->stream));
    OK(MPIX_Send_enqueue(in, 1, rows, previous, 1, q->comm));
    OK(MPIX_Send_enqueue(in + BYTES / 2, SHORT, MPI_BYTE, previous, 2, q->comm));
    OK(MPIX_Recv_enqueue(out, bytes, MPI_BYTE, next, 1, q->comm, MPI_STATUS_IGNORE));
    OK(MPIX_Recv_enqueue(out + bytes, SHORT, MPI_BYTE, next, 2, q->comm, MPI_STATUS_IGNORE));
    OK(MPIX_Stream_group_end(q->stream));
    EXPECT(q, out, (size_t)bytes + SHORT, seed);
}

static void reduce_in_place(int seed)
{
    const int count = BYTES / sizeof(int);

    test_fill_ints(q, in, count, seed, test_rank + 1);
    OK(MPIX_Allreduce_enqueue(MPI_IN_PLACE, in, count, MPI_INT, MPI_SUM, q->comm));
    EXPECT_INTS(q, in, count, seed, test_size * (test_size + 1) / 2);
}

static void broadcast(int seed)
{
    test_fill(q, in, BYTES, test_rank == 1 ? seed : 0);
    OK(MPIX_Bcast_enqueue(in, BYTES, MPI_BYTE, 1, q->comm));
    EXPECT(q, in, BYTES, seed);
}

int main(void)
{
    static const char *const calls[] = {"MPIX_Sendrecv_enqueue", "MPIX_Send_enqueue",
                                        "MPIX_Allreduce_enqueue", "MPIX_Bcast_enqueue"};
    MPI_Datatype rows;

    summary_init(MPI_THREAD_MULTIPLE);
    q = test_queue_create(MPI_COMM_WORLD);
    next = (test_rank + 1) % test_size;
    previous = (test_rank + test_size - 1) % test_size;
    out = test_alloc(TEST_POOL, BYTES);
    in = test_alloc(TEST_POOL, BYTES);
    OK(MPI_Type_vector(BYTES / 2 / PITCH, ROW, PITCH, MPI_BYTE, &rows));
    OK(MPI_Type_commit(&rows));

    for (int round = 0; round < ROUNDS; round++) {
        test_case("round %d", round);
        reduce_in_place(10 * round + 1);
        send_and_receive(10 * round + 2);
        broadcast(10 * round + 6);
        group_with_gaps(rows, 10 * round + 7);
        test_sync(q);
        test_barrier();
    }
    OK(MPI_Type_free(&rows));
    test_queue_destroy(q);
    summary_finish();
    for (int i = 0; i < COUNT_OF(calls); i++)
        CHECK(summary_count(calls[i], SUMMARY_BY_KERNELS) > 0);
    CHECK(summary_relayed("MPIX_Sendrecv_enqueue") > 0);
    return 0;
}
