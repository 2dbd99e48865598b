/* The progress thread may complete a nonblocking collective of the program's. A datatype that is
 * freed after the wait still has its delete callback run in that call. And an op may free a
 * datatype while it keeps that thread from getting through the MPI. 2 ranks on two nodes, where the
 * thread drives the MPI. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "../lib/harness.h"

enum {
    ROUNDS = 300,
    ONE_LOCK_IN = 4,
    PAUSE_US = 200,
    OP_ROUNDS = 20,
    OP_US = 10000
};

static atomic_int deleted;
static atomic_bool slows_down;

/* Makes other threads late within the MPI, as a busy machine does at times. */
__attribute__((visibility("default"))) int pthread_mutex_lock(pthread_mutex_t *mutex)
{
    static int (*_Atomic real)(pthread_mutex_t *);
    static _Thread_local unsigned seed;

    if (!real)
        real = (int (*)(pthread_mutex_t *))(uintptr_t)dlsym(RTLD_NEXT, "pthread_mutex_lock");
    if (slows_down && gettid() != getpid() && rand_r(&seed) % ONE_LOCK_IN == 0)
        usleep(PAUSE_US);
    return real(mutex);
}

static int count_deletion(MPI_Datatype type, int keyval, void *value, void *state)
{
    (void)type, (void)keyval, (void)value, (void)state;
    deleted++;
    return MPI_SUCCESS;
}

static void gather_and_free(int keyval)
{
    int mine[2] = {0}, all[4];
    MPI_Request request;
    MPI_Datatype type;

    OK(MPI_Type_contiguous(2, MPI_INT, &type));
    OK(MPI_Type_commit(&type));
    OK(MPI_Type_set_attr(type, keyval, NULL));
    OK(MPI_Iallgather(mine, 1, type, all, 1, type, MPI_COMM_WORLD, &request));
    for (int done = 0; !done; usleep(PAUSE_US / 4))
        OK(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    OK(MPI_Type_free(&type));
}

static atomic_int frees_in_ops;

// NOLINTNEXTLINE(readability-non-const-parameter): it is an MPI_User_function
static void free_a_datatype(void *in, void *inout, int *count, MPI_Datatype *type)
{
    MPI_Datatype made;

    (void)in, (void)inout;
    usleep(OP_US);
    OK(MPI_Type_contiguous(*count, *type, &made));
    OK(MPI_Type_free(&made));
    frees_in_ops++;
}

static void free_within_the_mpi(void)
{
    MPI_Request request;
    int word = 0;
    MPI_Op op;

    OK(MPI_Op_create(free_a_datatype, 1, &op));
    for (int round = 0; round < OP_ROUNDS; round++) {
        OK(MPI_Iallreduce(MPI_IN_PLACE, &word, 1, MPI_INT, op, MPI_COMM_WORLD, &request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    }
    OK(MPI_Op_free(&op));
    CHECK(!test_all_agree(frees_in_ops < OP_ROUNDS / 2));
}

int main(void)
{
    MPI_Request pending;
    int keyval, word;

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    OK(MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, count_deletion, &keyval, NULL));
    OK(MPI_Irecv(&word, 1, MPI_INT, test_peer, 0, q->comm, &pending));

    slows_down = true;
    for (int round = 1; round <= ROUNDS; round++) {
        gather_and_free(keyval);
        CHECK_EQ(deleted, round);
    }
    slows_down = false;
    free_within_the_mpi();

    OK(MPI_Send(&test_rank, 1, MPI_INT, test_peer, 0, q->comm));
    OK(MPI_Wait(&pending, MPI_STATUS_IGNORE));
    OK(MPI_Type_free_keyval(&keyval));
    test_queue_destroy(q);
    return test_finish();
}
