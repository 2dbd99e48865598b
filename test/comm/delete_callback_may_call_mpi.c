/* A communicator may be freed as soon as an enqueue call returns, and the delete callback of its
 * attribute may communicate, as PETSc's does. 2 ranks. */
#include "../lib/harness.h"

static int on_delete(MPI_Comm comm, int keyval, void *inner, void *state)
{
    (void)comm, (void)keyval, (void)state;
    MPI_Barrier(*(MPI_Comm *)inner);
    MPI_Comm_free(inner);
    return MPI_SUCCESS;
}

static void free_while_enqueued(struct test_queue *q, MPI_Comm outer, int peer, int keyval)
{
    struct test_queue *other = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);
    MPI_Comm inner;

    MPI_Comm_dup(other->comm, &inner);
    MPI_Comm_set_attr(outer, keyval, &inner);
    test_hold(q);
    test_fill(q, pair.out, pair.bytes, 1 + test_rank);
    MPIX_Sendrecv_enqueue(pair.out, pair.bytes, MPI_BYTE, peer, 0, pair.in, pair.bytes, MPI_BYTE,
                          peer, 0, outer, MPI_STATUS_IGNORE);
    MPI_Comm_free(&outer);
    CHECK(inner == MPI_COMM_NULL);
    test_release();
    EXPECT(q, pair.in, pair.bytes, 1 + test_peer);
    test_sync(q);
    test_pair_free(pair);
    test_queue_destroy(other);
}

int main(void)
{
    MPI_Comm half, outer;
    int keyval;

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &keyval, NULL);

    test_case("an intracommunicator");
    MPI_Comm_dup(q->comm, &outer);
    free_while_enqueued(q, outer, test_peer, keyval);

    test_case("an intercommunicator");
    MPI_Comm_split(q->comm, test_rank, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, test_peer, 0, &outer);
    free_while_enqueued(q, outer, 0, keyval);

    MPI_Comm_free(&half);
    MPI_Comm_free_keyval(&keyval);
    test_queue_destroy(q);
    return test_finish();
}
