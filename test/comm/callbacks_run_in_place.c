/* The program's callbacks run once, on the calling thread and when the MPI would run them, and they
 * may use stream communicators. 2 ranks. */
#include <pthread.h>

#include "../lib/harness.h"

enum {
    ROUNDS = 100
};

static struct test_queue *q;
static pthread_t main_thread;
static int calls;

static void count_call(void)
{
    CHECK(pthread_equal(pthread_self(), main_thread));
    calls++;
}

static int receive_on_delete(MPI_Comm comm, int keyval, void *value, void *state)
{
    (void)keyval, (void)state;
    count_call();
    return MPI_Recv(value, 1, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE);
}

static void communicator_is_whole_in_its_callback(void)
{
    int keyval, got = -1;
    MPI_Comm comm;

    test_case("a delete callback receives on the communicator that is being freed");
    calls = 0;
    OK(MPI_Comm_dup(q->comm, &comm));
    OK(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, receive_on_delete, &keyval, NULL));
    if (test_rank)
        OK(MPI_Send(&test_rank, 1, MPI_INT, 0, 0, comm));
    else
        OK(MPI_Comm_set_attr(comm, keyval, &got));
    OK(MPI_Comm_free(&comm));
    OK(MPI_Comm_free_keyval(&keyval));
    CHECK_EQ(calls, !test_rank);
    CHECK_EQ(got, test_rank ? -1 : 1);
}

static int count_deletion(MPI_Datatype type, int keyval, void *value, void *state)
{
    (void)type, (void)keyval, (void)value, (void)state;
    count_call();
    return MPI_SUCCESS;
}

// NOLINTNEXTLINE(readability-non-const-parameter): it is an MPI_User_function
static void keep(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)in, (void)inout, (void)count, (void)type;
}

static void passed_datatype_is_held_by_nothing(void)
{
    int keyval, pair[2] = {0};
    MPI_Datatype type;
    MPI_Op op;

    test_case("a datatype is freed once the stream has passed it");
    calls = 0;
    OK(MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, count_deletion, &keyval, NULL));
    OK(MPI_Op_create(keep, 1, &op));
    for (int round = 1; round <= ROUNDS; round++) {
        OK(MPI_Type_contiguous(2, MPI_INT, &type));
        OK(MPI_Type_commit(&type));
        OK(MPI_Type_set_attr(type, keyval, NULL));
        OK(MPIX_Allreduce_enqueue(MPI_IN_PLACE, pair, 1, type, op, q->comm));
        test_sync(q);
        OK(MPI_Type_free(&type));
        CHECK_EQ(calls, round);
    }
    OK(MPI_Op_free(&op));
    OK(MPI_Type_free_keyval(&keyval));
}

// NOLINTNEXTLINE(readability-non-const-parameter): it is an MPI_Comm_errhandler_function
static void count_error(MPI_Comm *comm, int *code, ...)
{
    (void)comm;
    CHECK_CLASS(*code, MPI_ERR_TRUNCATE);
    count_call();
}

static void handler_runs_once(MPI_Comm comm, int peer)
{
    MPI_Errhandler counting;
    int pair[2] = {0};

    calls = 0;
    OK(MPI_Comm_create_errhandler(count_error, &counting));
    OK(MPI_Comm_set_errhandler(comm, counting));
    OK(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL));
    OK(MPI_Errhandler_free(&counting));
    if (test_rank) {
        OK(MPI_Send(pair, 2, MPI_INT, peer, 0, comm));
    } else {
        OK(MPIX_Recv_enqueue(pair, 1, MPI_INT, peer, 0, comm, MPI_STATUS_IGNORE));
        CHECK_CLASS(MPI_Send(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, comm), MPI_ERR_TRUNCATE);
    }
    CHECK_EQ(calls, !test_rank);
    test_return_errors(comm);
}

static void handlers_run_once(void)
{
    MPI_Comm half, between;

    test_case("a truncation on the stream");
    handler_runs_once(q->comm, test_peer);

    test_case("a truncation on the stream, on an intercommunicator");
    OK(MPI_Comm_split(q->comm, test_rank, 0, &half));
    OK(MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, test_peer, 0, &between));
    handler_runs_once(between, 0);
    OK(MPI_Comm_free(&between));
    OK(MPI_Comm_free(&half));
}

static int communicate_at_the_end(MPI_Comm self, int keyval, void *value, void *state)
{
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_LARGE);

    (void)self, (void)keyval, (void)value, (void)state;
    count_call();
    for (int round = 0; round < ROUNDS / 10; round++) {
        test_allreduce(q, q->comm, TEST_ENQUEUED, pair, round);
        test_barrier();
    }
    test_exchange(q, q->comm, TEST_LEGACY, pair, 0);
    test_queue_destroy(q);
    test_pair_free(pair);
    return MPI_SUCCESS;
}

int main(void)
{
    int keyval;

    test_init();
    main_thread = pthread_self();
    q = test_queue_create(MPI_COMM_WORLD);
    communicator_is_whole_in_its_callback();
    passed_datatype_is_held_by_nothing();
    handlers_run_once();

    calls = 0;
    OK(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, communicate_at_the_end, &keyval, NULL));
    OK(MPI_Comm_set_attr(MPI_COMM_SELF, keyval, NULL));
    OK(MPI_Comm_free_keyval(&keyval));
    return test_finish() || calls != 1;
}
