/* Ordinary operations between the ranks of a node end while every progress thread is stopped, with
 * the bits that a legacy call gives. Where streams may spin. The arguments are the length of a
 * block, 1 for memory that peers cannot map, and 1 for enqueued collectives alone. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../lib/collective.h"
#include "freeze.h"

enum {
    TRIES = 60, /* the first ones connect and register, and a late rank makes a start give up */
    MESSAGES = 6,
    GAP = 24,
    LATE_US = 3000 /* most blocks of a waiting kernel have left by then */
};

enum form {
    EAGER,
    PERSISTENT,
    CAPTURED,
    FORMS
};

static struct test_queue *q;
static char *out, *in;
static char *expected;
static size_t room;
static bool is_mappable;

/* A graph lives on a communicator of its own, since it changes what eager calls may do. */
static MPI_Comm comms[FORMS];

struct operation {
    void (*call)(const struct operation *operation, bool enqueue);
    enum form form;
    int bytes;
    enum test_collective collective;
    struct test_arguments arguments;
    MPI_Datatype type;
    bool is_shuffled, has_late_rank;
    MPI_Request requests[2 * MESSAGES];
    int request_count;
};

static void call_collective(const struct operation *operation, bool enqueue)
{
    OK(test_collective_call(operation->collective, enqueue ? TEST_ON_STREAM : TEST_BLOCKING, false,
                            &operation->arguments, NULL));
}

static void enqueue(struct operation *operation)
{
    if (operation->form != PERSISTENT) {
        operation->call(operation, true);
        return;
    }
    /* On a busy host the ranks would seldom be close enough for their starts. */
    if (operation->call == call_collective)
        OK(MPIX_Barrier_enqueue(comms[PERSISTENT]));
    OK(MPIX_Startall_enqueue(operation->request_count, operation->requests));
    OK(MPIX_Waitall_enqueue(operation->request_count, operation->requests, MPI_STATUSES_IGNORE));
}

static void check(struct operation *operation)
{
    struct test_exec *exec = NULL;
    bool was_alone = false;

    test_fill(q, in, room, 1);
    operation->call(operation, false);
    const void *result = test_download(q, in, room);
    test_sync(q);
    memcpy(expected, result, room);

    if (operation->form == CAPTURED) {
        test_capture_begin(q);
        enqueue(operation);
        exec = test_instantiate(test_capture_end(q));
    }
    for (int try = 0; !was_alone; try++) {
        CHECK(try < TRIES);
        test_fill(q, in, room, 1);
        test_sync(q);
        if (try > 1)
            freeze_engine();
        test_barrier();
        if (operation->has_late_rank && test_rank == test_size - 1)
            usleep(LATE_US);
        if (exec)
            test_replay(q, exec, 1);
        else
            enqueue(operation);
        test_sync(q);
        was_alone = test_all_agree(thaw_engine());
        EXPECT_SAME(q, in, expected, room);
        test_sync(q);
    }
    if (exec)
        test_exec_destroy(exec);
}

static void free_requests(struct operation *operation)
{
    for (int i = 0; i < operation->request_count; i++)
        OK(MPI_Request_free(&operation->requests[i]));
}

/* ---- Collectives ---- */

static struct test_side side_of(char *buffer, int count, bool in_bytes)
{
    struct test_side side = {buffer, count, MPI_FLOAT, .counts = {0}};

    for (int peer = 0; peer < TEST_MAX_PEERS; peer++) {
        side.counts[peer] = count;
        side.displs[peer] = peer * (count + GAP) * (in_bytes ? (int)sizeof(float) : 1);
        side.wide_displs[peer] = side.displs[peer];
        side.types[peer] = MPI_FLOAT;
    }
    return side;
}

static void check_collective(enum form form, enum test_collective collective, int bytes)
{
    bool in_bytes = collective == TEST_ALLTOALLW || collective == TEST_NEIGHBOR_ALLTOALLW;
    int count = bytes / (int)sizeof(float);
    int root = test_size / 2;
    struct operation operation = {
        call_collective, form, bytes, collective,
        .arguments = {
            side_of(out, count, in_bytes),
            side_of(collective == TEST_BCAST && test_rank == root ? out : in, count, in_bytes),
            MPI_SUM, root, comms[form]}};

    test_case("collective %d, form %d, %d bytes", collective, form, bytes);
#ifndef MS_HAVE_PERSISTENT_COLL
    if (form == PERSISTENT)
        return;
#endif
    if (form == PERSISTENT)
        OK(test_collective_call(collective, TEST_PERSISTENT, false, &operation.arguments,
                                &operation.requests[operation.request_count++]));
    check(&operation);
    free_requests(&operation);

    operation.has_late_rank = true;
    if (form == EAGER)
        check(&operation);
}

/* ---- Messages ---- */

/* Message i goes i ranks up, so some share their peer and their tag, and some stay at home. */
#define SEND(operation, i)                                                                         \
    out + (size_t)(i)*room / MESSAGES / 16 * 16, 1, (operation)->type,                             \
        (test_rank + (i)) % test_size, (i) % 4, comms[(operation)->form]
#define RECEIVE(operation, i)                                                                      \
    in + (size_t)(i)*room / MESSAGES / 16 * 16, 1, (operation)->type,                              \
        (test_rank + MESSAGES * test_size - (i)) % test_size, (i) % 4, comms[(operation)->form]

static int nth_send(const struct operation *operation, int n)
{
    static const int shuffled[MESSAGES] = {3, 2, 1, 0, 5, 4};

    return operation->is_shuffled ? shuffled[n] : n;
}

static void call_halo(const struct operation *operation, bool enqueue)
{
    MPI_Request requests[2 * MESSAGES];

    for (int i = 0; i < MESSAGES; i++)
        OK((enqueue ? MPIX_Irecv_enqueue : MPI_Irecv)(RECEIVE(operation, i),
                                                      &requests[2 * MESSAGES - 1 - i]));
    for (int i = 0; i < MESSAGES; i++)
        OK((enqueue ? MPIX_Isend_enqueue : MPI_Isend)(SEND(operation, nth_send(operation, i)),
                                                      &requests[i]));
    if (enqueue && operation->is_shuffled) /* so the starts and the wait cannot be done as one */
        test_fill(q, out + room, 4, 0);
    OK((enqueue ? MPIX_Waitall_enqueue : MPI_Waitall)(2 * MESSAGES, requests, MPI_STATUSES_IGNORE));
}

static void call_sendrecv(const struct operation *operation, bool enqueue)
{
    OK((enqueue ? MPIX_Sendrecv_enqueue : MPI_Sendrecv)(out, 1, operation->type,
                                                        (test_rank + 1) % test_size, 1,
                                                        RECEIVE(operation, 1), MPI_STATUS_IGNORE));
}

static void check_messages(enum form form, int bytes, bool is_strided, bool is_shuffled)
{
    struct operation operation = {call_halo, form, bytes, .is_shuffled = is_shuffled};

    test_case("messages, form %d, %d bytes, strided %d, shuffled %d", form, bytes, is_strided,
              is_shuffled);
    OK(MPI_Type_vector(4, bytes / 4, bytes / 4 + (is_strided ? GAP : 0), MPI_BYTE,
                       &operation.type));
    OK(MPI_Type_commit(&operation.type));
    for (int i = 0; i < MESSAGES && form == PERSISTENT; i++) {
        OK(MPI_Recv_init(RECEIVE(&operation, i), &operation.requests[operation.request_count++]));
        OK(MPI_Send_init(SEND(&operation, nth_send(&operation, i)),
                         &operation.requests[operation.request_count++]));
    }
    if (is_mappable || (form == CAPTURED && !is_shuffled)) /* else a start has to pack */
        check(&operation);
    free_requests(&operation);

    operation.call = call_sendrecv;
    if (form != PERSISTENT && !is_shuffled)
        check(&operation);
    OK(MPI_Type_free(&operation.type));
}

/* Sums of these depend on their order. */
static void write_input(void)
{
    uint64_t random = test_seed(test_rank);
    float *values = (float *)expected;

    for (size_t i = 0; i < room / sizeof *values; i++)
        values[i] =
            (float)(test_random(&random, 2000) - 1000) / (float)(1 + test_random(&random, 999));
    test_upload(q, out, values, room);
    test_sync(q);
}

int main(int argc, char **argv)
{
    const int bytes = (int)test_argument(argc, argv, 1, TEST_SMALL + 4);
    const bool is_brief = test_argument(argc, argv, 3, false);
    int periodic = 1;

    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    room = (size_t)(test_size > MESSAGES ? test_size : MESSAGES) * (size_t)(bytes / 16 * 16 + 1024);
    is_mappable = !test_argument(argc, argv, 2, false);
    out = test_alloc(is_mappable ? TEST_DEVICE : TEST_POOL, room + 4);
    in = test_alloc(is_mappable ? TEST_DEVICE : TEST_POOL, room);
    CHECK((expected = malloc(room)));
    write_input();
    if (test_is_time_sliced(q)) /* a start gives up before its peers' kernels get to run */
        test_skip("needs MPS");

    for (int form = 0; form < (is_brief ? EAGER + 1 : FORMS); form++) {
        OK(MPI_Cart_create(q->comm, 1, &test_size, &periodic, false, &comms[form]));
        for (int i = 0; i < 4 && !is_brief; i++)
            check_messages(form, bytes, i & 1, i & 2);
        for (int collective = TEST_COLLECTIVES; collective--;) /* a barrier opens no channel */
            check_collective(form, collective, bytes);
        OK(MPI_Comm_free(&comms[form]));
    }
    free(expected);
    test_queue_destroy(q);
    return test_finish();
}
