/* Datatypes, ops, communicators and streams may be freed, and argument arrays overwritten, as soon
 * as the enqueue call returns. The stream is held meanwhile. 2 ranks. */
#include <string.h>

#include "../lib/harness.h"

static void add_ints(void *in, void *inout, int *count, MPI_Datatype *type)
{
    CHECK(*type == MPI_INT);
    for (int i = 0; i < *count; i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

static void never_called(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)in, (void)inout, (void)count, (void)type;
    test_fail(HERE, "a new op ran in place of the one that was freed");
}

static void datatype(struct test_queue *q, struct test_pair pair)
{
    MPI_Datatype type, successor;

    test_case("the datatype, %d bytes", pair.bytes);
    MPI_Type_vector(2, pair.bytes / 4, pair.bytes / 2, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    test_hold(q);
    test_fill(q, pair.out, pair.bytes, 1 + test_rank);
    test_fill(q, pair.in, pair.bytes, 0);
    MPIX_Sendrecv_enqueue(pair.out, 1, type, test_peer, 0, pair.in, 1, type, test_peer, 0, q->comm,
                          MPI_STATUS_IGNORE);
    MPI_Type_free(&type);
    MPI_Type_vector(3, 1, 2, MPI_BYTE, &successor);
    MPI_Type_commit(&successor);
    test_release();
    for (size_t quarter = pair.bytes / 4, i = 0; i < 4; i++)
        EXPECT_RANGE(q, pair.in, i * quarter, (i + 1) * quarter, i % 2 ? 0 : 1 + test_peer);
    test_sync(q);
    MPI_Type_free(&successor);
}

static void op(struct test_queue *q, struct test_pair pair)
{
    int count = pair.bytes / (int)sizeof(int);
    MPI_Op sum, successor;

    test_case("the op, %d bytes", pair.bytes);
    MPI_Op_create(add_ints, true, &sum);
    test_hold(q);
    test_fill_ints(q, pair.out, count, 3, test_rank + 1);
    MPIX_Allreduce_enqueue(pair.out, pair.in, count, MPI_INT, sum, q->comm);
    MPI_Op_free(&sum);
    CHECK(sum == MPI_OP_NULL);
    MPI_Op_create(never_called, true, &successor);
    test_release();
    EXPECT_INTS(q, pair.in, count, 3, 3);
    test_sync(q);
    MPI_Op_free(&successor);
}

static void arrays(struct test_queue *q, struct test_pair pair)
{
    int half = pair.bytes / 2, counts[] = {half, half}, displacements[] = {half, 0};

    test_case("counts and displacements, %d bytes", pair.bytes);
    test_hold(q);
    test_fill(q, pair.out, half, 4 + test_rank);
    MPIX_Allgatherv_enqueue(pair.out, half, MPI_BYTE, pair.in, counts, displacements, MPI_BYTE,
                            q->comm);
    explicit_bzero(counts, sizeof counts);
    explicit_bzero(displacements, sizeof displacements);
    test_release();
    EXPECT(q, pair.in, half, 5);
    EXPECT(q, pair.in + half, half, 4);
    test_sync(q);
}

static void communicator(struct test_queue *q, struct test_pair pair)
{
    MPI_Comm comm;

    test_case("the communicator, %d bytes", pair.bytes);
    MPI_Comm_dup(q->comm, &comm);
    for (int i = 0; i < 10; i++)
        test_slow(q);
    test_exchange(q, comm, TEST_ENQUEUED, pair, 6);
    test_allreduce(q, comm, TEST_ENQUEUED, pair, 7);
    MPI_Comm_free(&comm);
    CHECK(comm == MPI_COMM_NULL);
    MPI_Comm_dup(q->comm, &comm);
    test_exchange(q, comm, TEST_ENQUEUED, pair, 8);
    MPI_Comm_free(&comm);
    test_sync(q);
}

/* A cpu stream is out of reach once its handle is gone, so another queue does the checking. */
static void stream(struct test_queue *checker, struct test_pair pair)
{
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    int count = pair.bytes / (int)sizeof(int);

    test_case("the stream before its communicator, %d bytes", pair.bytes);
    test_hold(q);
    test_fill_ints(q, pair.out, count, 9, test_rank + 1);
    MPIX_Allreduce_enqueue(pair.out, pair.in, count, MPI_INT, MPI_SUM, q->comm);
    OK(MPIX_Stream_free(&q->stream));
    MPIX_Allreduce_enqueue(pair.in, pair.out, count, MPI_INT, MPI_SUM, q->comm);
    test_release();
    MPI_Barrier(q->comm);
    EXPECT_INTS(checker, pair.out, count, 9, 6);
    test_sync(checker);
    test_queue_destroy(q);
}

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);

    for (int i = 0; i < COUNT_OF(test_lengths); i++) {
        struct test_pair pair = test_pair_alloc(TEST_DEVICE, test_lengths[i]);

        datatype(q, pair);
        op(q, pair);
        arrays(q, pair);
        communicator(q, pair);
        stream(q, pair);
        test_pair_free(pair);
    }
    test_queue_destroy(q);
    return test_finish();
}
