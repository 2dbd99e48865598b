/* Each block of a collective's kernel has its own patience. A rank that comes just as that ends
 * leaves some blocks on the quick way and some on the full one, and one that comes much later finds
 * most of them gone. No byte is lost between them. The argument is the number of rounds. */
#include "../lib/harness.h"

enum {
    PATIENCE_US = 80, /* more than any block's */
    GONE_US = 3000,
    TIME_SLICED_ROUNDS = 8, /* in which every rank is late, by a whole slice */
    LONGEST = 400 * KIB
};

static struct test_queue *q;
static char *out, *in;

static void begin(int round)
{
    const int late_us = round % 16 == 15 ? GONE_US : round * 7 % PATIENCE_US;

    test_sync(q);
    test_barrier();
    for (double until = MPI_Wtime() + late_us * 1e-6;
         test_rank == round % test_size && MPI_Wtime() < until;)
        ;
}

static void reduce_in_place(int bytes, int round)
{
    const int count = bytes / (int)sizeof(int);

    test_fill_ints(q, in, (size_t)count, round, test_rank + 1);
    begin(round);
    OK(MPIX_Allreduce_enqueue(MPI_IN_PLACE, in, count, MPI_INT, MPI_SUM, q->comm));
    EXPECT_INTS(q, in, (size_t)count, round, test_size * (test_size + 1) / 2);
}

static void gather_all(int bytes, int round)
{
    test_fill(q, out, (size_t)bytes, round + test_rank);
    begin(round);
    OK(MPIX_Allgather_enqueue(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, q->comm));
    for (int rank = 0; rank < test_size; rank++)
        EXPECT(q, in + (long)rank * bytes, (size_t)bytes, round + rank);
}

static void exchange_all(int bytes, int round)
{
    for (int rank = 0; rank < test_size; rank++)
        test_fill(q, out + (long)rank * bytes, (size_t)bytes, round + 8 * test_rank + rank + 9);
    begin(round);
    OK(MPIX_Alltoall_enqueue(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, q->comm));
    for (int rank = 0; rank < test_size; rank++)
        EXPECT(q, in + (long)rank * bytes, (size_t)bytes, round + 8 * rank + test_rank + 9);
}

int main(int argc, char **argv)
{
    static const int lengths[] = {30 * KIB + 4, LONGEST};

    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    const int rounds =
        test_is_time_sliced(q) ? TIME_SLICED_ROUNDS : (int)test_argument(argc, argv, 1, 16);

    for (enum test_kind kind = TEST_DEVICE; kind <= TEST_POOL; kind++) {
        out = test_alloc(kind, (size_t)test_size * LONGEST);
        in = test_alloc(kind, (size_t)test_size * LONGEST);
        for (int round = 0; round < (kind == TEST_POOL ? rounds / 4 : rounds); round++)
            for (int i = 0; i < COUNT_OF(lengths); i++) {
                test_case("%s, round %d, %d bytes", test_kind_names[kind], round, lengths[i]);
                reduce_in_place(lengths[i], round);
                gather_all(lengths[i], round);
                exchange_all(lengths[i], round);
            }
    }
    test_queue_destroy(q);
    return test_finish();
}
