/* Within a node, a long message that its receiver cannot map takes a ring of staging and not its
 * length, in every form, and gets through wherever the programs are. 2 or 3 ranks, with
 * MPISTREAM_CACHE=0. The argument is 1 for a plain communicator. */
#include "../lib/summary.h"

enum {
    WINDOW = 16 * MIB,
    HALF = 12 * MIB + 6, /* both halves of the ring are used again, and one for a few bytes */
    BYTES = 2 * HALF,
    SHORTEST = WINDOW + 1,
    GAP = 100,
    SLACK = 4 * KIB,
    MESSAGES = 3, /* a rank has two rings */
    POISON = 99
};

static struct test_queue *q;
static char *out, *in;
static int next, previous;

/* Each rank's out keeps one pattern, and each case sends it from another place. */
static int shift;

static void allocate(enum test_kind kind)
{
    out = test_alloc(kind, BYTES + SLACK);
    in = test_alloc(kind, BYTES + 2 * SLACK) + SLACK;
    test_fill(q, out, BYTES + SLACK, test_rank);
}

static void begin(const char *name, enum test_form form)
{
    test_case("%s, %s", name, test_form_names[form]);
    shift += 16;
    test_sync(q);
    test_barrier();
}

static void expect(int first, int end, int sender)
{
    EXPECT_RANGE(q, in - shift, shift + first, shift + end, sender);
    test_sync(q);
}

static void start_send(enum test_form form, int bytes, int to, MPI_Request *request)
{
    OK((form == TEST_LEGACY ? MPI_Isend : MPIX_Isend_enqueue)(out + shift, bytes, MPI_BYTE, to, 0,
                                                              q->comm, request));
}

static void start_receive(enum test_form form, int from, MPI_Request *request)
{
    OK((form == TEST_LEGACY ? MPI_Irecv : MPIX_Irecv_enqueue)(in, BYTES, MPI_BYTE, from, 0, q->comm,
                                                              request));
}

static void start(enum test_form form, bool sends, MPI_Request *request)
{
    if (sends)
        start_send(form, BYTES, next, request);
    else
        start_receive(form, previous, request);
}

static void wait_for(enum test_form form, int count, MPI_Request *requests)
{
    OK((form == TEST_LEGACY ? MPI_Waitall : MPIX_Waitall_enqueue)(count, requests,
                                                                  MPI_STATUSES_IGNORE));
}

/* ---- Two ranks ---- */

static void exchange(enum test_form form, bool sends_first)
{
    MPI_Request requests[2];

    begin(sends_first ? "an exchange that sends first" : "an exchange", form);
    start(form, sends_first, &requests[0]);
    start(form, !sends_first, &requests[1]);
    wait_for(form, 2, requests);
    expect(0, BYTES, previous);
}

static void send_between_post_and_wait(enum test_form form)
{
    MPI_Request request;

    begin("blocking sends to posted receives", form);
    start(form, false, &request);
    OK(test_send(q, form, out + shift, BYTES, 0));
    wait_for(form, 1, &request);
    expect(0, BYTES, previous);
}

/* Rank 0 comes to its wait only once rank 1 is through. If it tests first, the flow may stop
 * halfway. */
static void past_other_wait(enum test_form form, bool sends, bool tests)
{
    bool is_sender = sends != test_rank;
    MPI_Request request;
    int done = 0;

    begin(sends ? "a sender that is elsewhere" : "a receiver that is elsewhere", form);
    start(form, is_sender, &request);
    for (int i = 0; i < 3 && tests && !test_rank; i++) {
        OK(MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE));
        test_linger();
    }
    if (!test_rank)
        test_barrier();
    wait_for(form, 1, &request);
    expect(0, is_sender ? 0 : BYTES, previous);
    if (test_rank)
        test_barrier();
}

static void with_gaps(enum test_form form)
{
    MPI_Datatype type;

    begin("gaps on both sides", form);
    OK(MPI_Type_vector(2, HALF, HALF + GAP, MPI_BYTE, &type));
    OK(MPI_Type_commit(&type));
    test_fill(q, in + HALF, GAP, POISON);
    OK((form == TEST_LEGACY ? MPI_Sendrecv : MPIX_Sendrecv_enqueue)(
        out + shift, 1, type, next, 0, in, 1, type, previous, 0, q->comm, MPI_STATUS_IGNORE));
    EXPECT(q, in + HALF, GAP, POISON);
    expect(0, HALF, previous);
    expect(HALF + GAP, BYTES + GAP, previous);
    OK(MPI_Type_free(&type));
}

static void to_oneself(enum test_form form)
{
    begin("a message to oneself", form);
    OK((form == TEST_LEGACY ? MPI_Sendrecv : MPIX_Sendrecv_enqueue)(
        out + shift, BYTES, MPI_BYTE, test_rank, 0, in, BYTES, MPI_BYTE, test_rank, 0, q->comm,
        MPI_STATUS_IGNORE));
    expect(0, BYTES, test_rank);
}

static void truncated(void)
{
    begin("a receive that is too short", TEST_LEGACY);
    if (!test_rank) {
        OK(MPI_Ssend(out + shift, BYTES, MPI_BYTE, 1, 0, q->comm));
        return;
    }
    test_fill(q, in + HALF, GAP, POISON);
    test_return_errors(q->comm);
    CHECK_CLASS(MPI_Recv(in, HALF, MPI_BYTE, 0, 0, q->comm, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    EXPECT(q, in + HALF, GAP, POISON);
    expect(0, HALF, previous);
}

static void in_any_order(enum test_form form)
{
    exchange(form, false);
    exchange(form, true);
    send_between_post_and_wait(form);
    past_other_wait(form, true, false);
    past_other_wait(form, false, false);
    with_gaps(form);
    to_oneself(form);
}

/* The wait comes to its send first, when both have been matched. */
static void late_wait(void)
{
    MPI_Request requests[2];

    begin("a late wait for mappable buffers", TEST_ENQUEUED);
    start(TEST_ENQUEUED, false, &requests[1]);
    start(TEST_ENQUEUED, true, &requests[0]);
    test_sync(q);
    test_barrier();
    test_linger();
    wait_for(TEST_ENQUEUED, 2, requests);
    expect(0, BYTES, previous);
}

static void on_two_ranks(bool is_plain)
{
    in_any_order(TEST_LEGACY);
    past_other_wait(TEST_LEGACY, false, true);
    truncated();
    if (!is_plain) {
        in_any_order(TEST_ENQUEUED);
        exchange(TEST_LEGACY, false); /* whose start now blocks */
    }

    test_case("memory");
    if (!test_on_cuda) /* this rank's two buffers, and the two rings of each rank and its kernels'
                          one */
        CHECK(test_guarded_memory() < 2 * BYTES + 6 * WINDOW + 20 * MIB);
    if (!is_plain) {
        allocate(TEST_DEVICE);
        late_wait();
    }
}

/* ---- Three ranks ---- */

/* Rank 0 is elsewhere, and the others receive in turn. */
static void more_messages_than_rings(void)
{
    MPI_Request requests[MESSAGES];

    begin("more messages than rings", TEST_LEGACY);
    for (int i = 0; i < MESSAGES && !test_rank; i++)
        OK(MPI_Issend(out + shift, SHORTEST, MPI_BYTE, 1 + i % 2, 0, q->comm, &requests[i]));
    for (int i = 0; i < MESSAGES; i++) {
        if (test_rank == 1 + i % 2) {
            test_fill(q, in, SHORTEST, POISON);
            OK(MPI_Recv(in, SHORTEST, MPI_BYTE, 0, 0, q->comm, MPI_STATUS_IGNORE));
            expect(0, SHORTEST, 0);
        }
        test_barrier();
    }
    if (!test_rank)
        wait_for(TEST_LEGACY, MESSAGES, requests);
}

static void nonblocking_broadcast(void)
{
    MPI_Request request;

    begin("a nonblocking broadcast", TEST_LEGACY);
    OK(MPI_Ibcast(test_rank ? in : out + shift, SHORTEST, MPI_BYTE, 0, q->comm, &request));
    wait_for(TEST_LEGACY, 1, &request);
    expect(0, test_rank ? SHORTEST : 0, 0);
}

static void in_graph(int to, int from)
{
    MPI_Request requests[2];

    begin(to == test_rank ? "a graph that sends to itself" : "a graph", TEST_ENQUEUED);
    test_capture_begin(q);
    start_receive(TEST_ENQUEUED, from, &requests[1]);
    start_send(TEST_ENQUEUED, SHORTEST, to, &requests[0]);
    wait_for(TEST_ENQUEUED, 2, requests);

    struct test_exec *exec = test_instantiate(test_capture_end(q));
    test_replay(q, exec, 1);
    test_fill(q, in, SHORTEST, POISON);
    test_replay(q, exec, 1);
    expect(0, SHORTEST, from);
    test_exec_destroy(exec);
}

static void on_three_ranks(bool is_plain)
{
    more_messages_than_rings();
    if (is_plain)
        return;
    nonblocking_broadcast();
    in_graph(next, previous);
    in_graph(test_rank, test_rank);
    nonblocking_broadcast(); /* whose start now blocks */
}

/* A rank that is kept from its core is taken to be elsewhere, so most messages may have gone
 * through the host. Not so those to oneself, nor those of a bypass whose sender does not wait. */
static void check_routes(bool is_plain)
{
    if (test_size == 2 && !is_plain) {
        CHECK(summary_relayed("MPI_Sendrecv") > 0);
        CHECK(summary_relayed("MPIX_Sendrecv_enqueue") > 0);
    }
    if (test_size == 2 && is_plain && !test_rank)
        CHECK(summary_relayed("MPI_Isend") >= BYTES);
    if (test_size == 3 && is_plain && !test_rank)
        CHECK_EQ(summary_relayed("MPI_Issend"), MESSAGES * SHORTEST);
}

int main(int argc, char **argv)
{
    summary_init(MPI_THREAD_MULTIPLE);
    bool is_plain = test_argument(argc, argv, 1, 0);
    q = is_plain ? test_queue_create_plain() : test_queue_create(MPI_COMM_WORLD);
    next = (test_rank + 1) % test_size;
    previous = (test_rank + test_size - 1) % test_size;
    allocate(TEST_POOL);

    (test_size == 2 ? on_two_ranks : on_three_ranks)(is_plain);

    test_queue_destroy(q);
    summary_finish();
    check_routes(is_plain);
    return 0;
}
