/* On a stream communicator, the user-defined op of a blocking reduction runs on the calling thread.
 * Without threads, that of a nonblocking one never runs beside the program, and still makes
 * progress. Argument: 1 for MPI_THREAD_MULTIPLE, with a second thread in MPI. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "../lib/collective.h"

enum {
    MOST_INTS = 150000, /* several segments, between nodes */
    NAP_US = 3000
};

static const int counts[] = {1, 5000, MOST_INTS};
static _Thread_local bool is_caller;
static atomic_int calls_elsewhere, ops_running;
static atomic_bool is_computing, has_overlapped, is_over;
static useconds_t op_us;
static struct test_queue *q;
static MPI_Op ops[2];

// NOLINTNEXTLINE(readability-non-const-parameter): it is an MPI_User_function
static void add(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)type;
    ops_running++;
    calls_elsewhere += !is_caller;
    if (op_us)
        usleep(op_us);
    for (int i = 0; i < *count; i++)
        ((int *)inout)[i] += ((int *)in)[i];
    if (is_computing)
        has_overlapped = true;
    ops_running--;
}

static void compute(useconds_t us)
{
    is_computing = true;
    usleep(us);
    is_computing = false;
    CHECK(!has_overlapped);
}

static void reduce(enum test_collective which, enum test_call call, struct test_pair pair,
                   int count, int round)
{
    bool scatters = which == TEST_REDUCE_SCATTER || which == TEST_REDUCE_SCATTER_BLOCK;
    int ranks = which == TEST_SCAN ? test_rank + 1 : which == TEST_EXSCAN ? test_rank : test_size;
    struct test_arguments a = {.send = {pair.out, count},
                               .recv = {pair.in, count, MPI_INT},
                               .op = ops[round % 2],
                               .root = round % test_size,
                               .comm = q->comm};
    MPI_Request request = MPI_REQUEST_NULL;

    test_case("collective %d, form %d, %d ints, round %d", which, call, count, round);
    for (int rank = 0; rank < (scatters ? test_size : 1); rank++) {
        a.send.counts[rank] = count;
        test_fill_ints(q, pair.out + rank * sizeof(int) * count, count, round, test_rank + 1);
    }
    test_sync(q);
    usleep(round / 2 % test_size == test_rank ? NAP_US : 0);
    OK(test_collective_call(which, call, false, &a, &request));
    if (call == TEST_PERSISTENT)
        OK(MPI_Start(&request));
    if (call != TEST_BLOCKING)
        compute(2 * NAP_US);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    if (call == TEST_PERSISTENT)
        OK(MPI_Request_free(&request));
    if (which != TEST_REDUCE || test_rank == a.root)
        EXPECT_INTS(q, pair.in, ranks ? count : 0, round, ranks * (ranks + 1) / 2);
    test_sync(q);
    CHECK_EQ(calls_elsewhere, 0);
}

static void reduce_in_every_way(enum test_call call, const struct test_pair pairs[2])
{
    int round = 0;

    for (enum test_collective which = TEST_REDUCE; which <= TEST_EXSCAN; which++)
        for (int i = 0; i < COUNT_OF(counts); i++, round++)
            for (int k = 0; k < (call == TEST_BLOCKING ? 4 : 1); k++, round++)
                reduce(which, call, pairs[round / (call == TEST_BLOCKING ? 1 : 2) % 3 % 2],
                       counts[i], round);
}

enum patch {
    RECEIVE,
    POLL,
    STREAM,
    UNSEEN,
    PATCHES
};

/* Rank 0 has a share to reduce, and does not wait until rank 1 has the result. */
static void depend_on_peer(enum patch patch, struct test_pair pair)
{
    MPI_Request request, message;
    int has_come = 0;

    test_case("patch %d", patch);
    test_fill_ints(q, pair.out, MOST_INTS, patch, 1);
    OK(MPI_Iallreduce(pair.out, pair.in, MOST_INTS, MPI_INT, ops[1], q->comm, &request));
    if (test_rank) {
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        if (test_rank == 1 && patch != STREAM)
            OK(MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD));
    } else if (patch == RECEIVE) {
        OK(MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    } else if (patch == POLL) {
        OK(MPI_Irecv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &message));
        for (; !has_come; compute(100))
            OK(MPI_Test(&message, &has_come, MPI_STATUS_IGNORE));
    } else if (patch == STREAM) {
        OK(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE));
        test_sync(q);
    } else {
        BARE(Recv)(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT_INTS(q, pair.in, MOST_INTS, patch, test_size);
    test_sync(q);
}

/* Rank 0's receive gets its message while a worker is in the op. */
static void call_outlasts_op(struct test_pair pair)
{
    MPI_Request request;

    test_case("a slow op");
    test_barrier();
    op_us = test_rank ? 0 : 600000;
    OK(MPI_Iallreduce(pair.out, pair.in, 20000, MPI_INT, ops[0], q->comm, &request));
    if (test_rank == 0)
        OK(MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    CHECK_EQ(ops_running, 0);
    if (test_rank == 1) {
        compute(400000);
        OK(MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD));
    }
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    op_us = 0;
}

/* Its tests make the engine's passes too. */
static void *keep_testing(void *comm)
{
    MPI_Request request;
    int done;

    OK(MPI_Irecv(NULL, 0, MPI_BYTE, test_rank, 0, *(MPI_Comm *)comm, &request));
    for (; !is_over; usleep(20))
        OK(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    OK(MPI_Send(NULL, 0, MPI_BYTE, test_rank, 0, *(MPI_Comm *)comm));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    return NULL;
}

static void with_threads(const struct test_pair pairs[2])
{
    pthread_t thread;
    MPI_Comm comm;

    OK(MPIX_Stream_comm_create(MPI_COMM_WORLD, MPIX_STREAM_NULL, &comm));
    CHECK_EQ(pthread_create(&thread, NULL, keep_testing, &comm), 0);
    reduce_in_every_way(TEST_BLOCKING, pairs);
    is_over = true;
    pthread_join(thread, NULL);
    OK(MPI_Comm_free(&comm));
}

static void without_threads(const struct test_pair pairs[2])
{
    reduce_in_every_way(TEST_BLOCKING, pairs);
    reduce_in_every_way(TEST_NONBLOCKING, pairs);
#ifdef MS_HAVE_PERSISTENT_COLL
    reduce_in_every_way(TEST_PERSISTENT, pairs);
#endif
    call_outlasts_op(pairs[0]);
    for (enum patch patch = 0; patch < UNSEEN; patch++) {
        depend_on_peer(patch, pairs[0]);
        depend_on_peer(patch, pairs[1]);
    }
    if (test_size == 2) /* it takes 10 s */
        depend_on_peer(UNSEEN, pairs[0]);
}

int main(int argc, char **argv)
{
    bool has_threads = test_argument(argc, argv, 1, 0);
    int provided;

    MPI_Init_thread(NULL, NULL, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    test_start();
    is_caller = true;
    q = test_queue_create(MPI_COMM_WORLD);

    const int bytes = MOST_INTS * test_size * (int)sizeof(int);
    struct test_pair pairs[] = {test_pair_alloc(TEST_PAGEABLE, bytes),
                                test_pair_alloc(TEST_DEVICE, bytes)};
    for (int commutes = 0; commutes < 2; commutes++)
        OK(MPI_Op_create(add, commutes, &ops[commutes]));
    (has_threads ? with_threads : without_threads)(pairs);
    for (int i = 0; i < 2; i++) {
        OK(MPI_Op_free(&ops[i]));
        test_pair_free(pairs[i]);
    }
    test_queue_destroy(q);
    return test_finish();
}
