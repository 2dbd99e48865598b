/* MPI_Comm_free runs the delete callbacks before it returns, on its own thread and newest first,
 * whatever still uses the communicator. They may call MPI. 2 ranks. */
#include <pthread.h>

#include "../lib/harness.h"

enum {
    ATTRIBUTES = 3,
    KEYVAL_ROUNDS = 200
};

enum origin {
    SET,
    DUP,
    IDUP,
    STREAM_COMM_CREATE,
    ORIGINS
};

static struct test_queue *q;
static pthread_t main_thread;
static int numbers[ATTRIBUTES] = {1, 2, 3};
static int deleted; /* a digit for each, in their order */

static int note_deletion(MPI_Comm comm, int keyval, void *number, void *state)
{
    (void)comm, (void)keyval, (void)state;
    CHECK(pthread_equal(pthread_self(), main_thread));
    deleted = 10 * deleted + *(int *)number;
    return MPI_Barrier(MPI_COMM_WORLD);
}

static void free_and_expect(MPI_Comm *comm, int order)
{
    deleted = 0;
    OK(MPI_Comm_free(comm));
    CHECK_EQ(deleted, order);
}

/* The second is not copied. Their keyvals are freed at once. */
static void set_attributes(MPI_Comm comm)
{
    for (int i = 0; i < ATTRIBUTES; i++) {
        int keyval;

        OK(MPI_Comm_create_keyval(i == 1 ? MPI_COMM_NULL_COPY_FN : MPI_COMM_DUP_FN, note_deletion,
                                  &keyval, NULL));
        OK(MPI_Comm_set_attr(comm, keyval, &numbers[i]));
        OK(MPI_Comm_free_keyval(&keyval));
    }
}

static MPI_Comm copy_of(MPI_Comm parent, enum origin origin)
{
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Comm copy;

    if (origin == DUP)
        OK(MPI_Comm_dup(parent, &copy));
    else if (origin == IDUP)
        OK(MPI_Comm_idup(parent, &copy, &request));
    else
        OK(MPIX_Stream_comm_create(parent, MPIX_STREAM_NULL, &copy));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    return copy;
}

static void free_beside_a_request(MPI_Comm base, enum origin origin)
{
    MPI_Request request;
    MPI_Comm comm;

    test_case("a collective is under way, with attributes of origin %d", origin);
    OK(MPI_Comm_dup(base, &comm));
    set_attributes(comm);
    if (origin != SET) {
        MPI_Comm parent = comm;

        comm = copy_of(parent, origin);
        free_and_expect(&parent, 321);
    }
    OK(MPI_Ibarrier(comm, &request));
    free_and_expect(&comm, origin == SET ? 321 : 31);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
}

static int enqueue_on_delete(MPI_Comm comm, int keyval, void *value, void *state)
{
    struct test_pair *pair = value;

    (void)keyval, (void)state;
    deleted = 1;
    return MPIX_Sendrecv_enqueue(pair->out, (int)pair->bytes, MPI_BYTE, 0, 0, pair->in,
                                 (int)pair->bytes, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE);
}

/* The MPI gets such a call only when the stream reaches it. */
static void enqueue_on_a_dying_intercommunicator(bool is_in_use)
{
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);
    MPI_Comm half, between;
    int keyval;

    test_case("the callback enqueues on an intercommunicator%s", is_in_use ? " in use" : "");
    OK(MPI_Comm_split(q->comm, test_rank, 0, &half));
    OK(MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, test_peer, 0, &between));
    OK(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, enqueue_on_delete, &keyval, NULL));
    OK(MPI_Comm_set_attr(between, keyval, &pair));
    test_hold(q);
    test_fill(q, pair.out, pair.bytes, 1 + test_rank);
    if (is_in_use)
        OK(MPIX_Barrier_enqueue(between));
    free_and_expect(&between, 1);
    test_release();
    EXPECT(q, pair.in, pair.bytes, 1 + test_peer);
    test_sync(q);
    OK(MPI_Comm_free_keyval(&keyval));
    OK(MPI_Comm_free(&half));
    test_pair_free(pair);
}

/* An MPI gives the number of a keyval out again once it is really free. */
static void keyvals_go_with_their_attributes(void)
{
    int last[2] = {MPI_KEYVAL_INVALID, MPI_KEYVAL_INVALID}, reused = 0;

    test_case("keyvals are freed with their last attribute");
    for (int round = 0; round < KEYVAL_ROUNDS; round++) {
        MPI_Comm comm = MPI_COMM_WORLD;
        int keyval;

        OK(MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &keyval, NULL));
        reused += keyval == last[0] || keyval == last[1];
        last[round % 2] = keyval;
        OK(MPI_Comm_set_attr(comm, keyval, NULL));
        OK(MPI_Comm_set_attr(comm, keyval, numbers));
        OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
        OK(MPI_Comm_delete_attr(MPI_COMM_WORLD, keyval));
        OK(MPI_Comm_free_keyval(&keyval));
        OK(MPI_Comm_free(&comm));
    }
    CHECK(reused > KEYVAL_ROUNDS / 2);
}

int main(void)
{
    test_init();
    main_thread = pthread_self();
    q = test_queue_create(MPI_COMM_WORLD);
    for (enum origin origin = SET; origin < ORIGINS; origin++) {
        free_beside_a_request(MPI_COMM_WORLD, origin);
        free_beside_a_request(q->comm, origin);
    }
    enqueue_on_a_dying_intercommunicator(false);
    enqueue_on_a_dying_intercommunicator(true);
    keyvals_go_with_their_attributes();
    test_queue_destroy(q);
    return test_finish();
}
