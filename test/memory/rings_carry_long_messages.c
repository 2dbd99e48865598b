/* Within a node, a long message that its receiver cannot map takes a ring of staging and not its
 * length, in every form, and gets through wherever the two programs are. 2 ranks, with
 * MPISTREAM_CACHE=0. The argument is 1 for a plain communicator. */
#include "../lib/summary.h"

enum {
    WINDOW = 16 * MIB,
    HALF = 20 * MIB + 6, /* the ring goes round more than twice, and ends within a step */
    BYTES = 2 * HALF,
    GAP = 100,
    POISON = 99
};

static struct test_queue *q;
static char *out, *in;
static int seed;

static void begin(const char *name, enum test_form form)
{
    test_case("%s, %s", name, test_form_names[form]);
    test_fill(q, out, BYTES, (seed += 2) + test_rank);
    test_sync(q);
    test_barrier();
}

static void start(enum test_form form, bool sends, MPI_Request *request)
{
    if (sends)
        OK((form == TEST_LEGACY ? MPI_Isend : MPIX_Isend_enqueue)(out, BYTES, MPI_BYTE, test_peer,
                                                                  0, q->comm, request));
    else
        OK((form == TEST_LEGACY ? MPI_Irecv : MPIX_Irecv_enqueue)(in, BYTES, MPI_BYTE, test_peer, 0,
                                                                  q->comm, request));
}

static void finish(enum test_form form, int count, MPI_Request *requests, bool has_received)
{
    OK((form == TEST_LEGACY ? MPI_Waitall : MPIX_Waitall_enqueue)(count, requests,
                                                                  MPI_STATUSES_IGNORE));
    if (has_received)
        EXPECT(q, in, BYTES, seed + test_peer);
    test_sync(q);
}

static void exchange(enum test_form form, bool sends_first)
{
    MPI_Request requests[2];

    begin(sends_first ? "an exchange that sends first" : "an exchange", form);
    start(form, sends_first, &requests[0]);
    start(form, !sends_first, &requests[1]);
    finish(form, 2, requests, true);
}

static void send_between_post_and_wait(enum test_form form)
{
    MPI_Request request;

    begin("blocking sends to posted receives", form);
    start(form, false, &request);
    OK(test_send(q, form, out, BYTES, 0));
    finish(form, 1, &request, true);
}

/* Rank 0 comes to its wait only once rank 1 is through. If it tests first, the flow may stop
 * halfway. */
static void past_other_wait(enum test_form form, bool sends, bool tests)
{
    MPI_Request request;
    int done = 0;

    begin(sends ? "a sender that is elsewhere" : "a receiver that is elsewhere", form);
    start(form, sends != test_rank, &request);
    for (int i = 0; i < 3 && tests && !test_rank; i++) {
        OK(MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE));
        test_linger();
    }
    if (test_rank) {
        finish(form, 1, &request, sends);
        test_barrier();
    } else {
        test_barrier();
        finish(form, 1, &request, !sends);
    }
}

static void with_gaps(enum test_form form)
{
    MPI_Datatype type;

    test_case("gaps on both sides, %s", test_form_names[form]);
    OK(MPI_Type_vector(2, HALF, HALF + GAP, MPI_BYTE, &type));
    OK(MPI_Type_commit(&type));
    test_fill(q, out, BYTES + GAP, seed += 2);
    test_fill(q, in, BYTES + GAP, POISON);
    OK((form == TEST_LEGACY ? MPI_Sendrecv : MPIX_Sendrecv_enqueue)(
        out, 1, type, test_peer, 0, in, 1, type, test_peer, 0, q->comm, MPI_STATUS_IGNORE));
    EXPECT(q, in, HALF, seed);
    EXPECT_RANGE(q, in, HALF, HALF + GAP, POISON);
    EXPECT_RANGE(q, in, HALF + GAP, BYTES + GAP, seed);
    test_sync(q);
    OK(MPI_Type_free(&type));
}

static void truncated(void)
{
    begin("a receive that is too short", TEST_LEGACY);
    test_fill(q, in, BYTES, POISON);
    if (!test_rank) {
        OK(MPI_Ssend(out, BYTES, MPI_BYTE, 1, 0, q->comm));
        return;
    }
    test_return_errors(q->comm);
    CHECK_CLASS(MPI_Recv(in, HALF, MPI_BYTE, 0, 0, q->comm, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    EXPECT(q, in, HALF, seed);
    EXPECT_RANGE(q, in, HALF, BYTES, POISON);
    test_sync(q);
}

static void in_any_order(enum test_form form)
{
    exchange(form, false);
    exchange(form, true);
    send_between_post_and_wait(form);
    past_other_wait(form, true, false);
    past_other_wait(form, false, false);
    with_gaps(form);
}

int main(int argc, char **argv)
{
    summary_init(MPI_THREAD_MULTIPLE);
    bool is_plain = test_argument(argc, argv, 1, 0);
    q = is_plain ? test_queue_create_plain() : test_queue_create(MPI_COMM_WORLD);
    out = test_alloc(TEST_POOL, BYTES + GAP);
    in = test_alloc(TEST_POOL, BYTES + GAP);

    in_any_order(TEST_LEGACY);
    past_other_wait(TEST_LEGACY, false, true);
    truncated();
    if (!is_plain) {
        in_any_order(TEST_ENQUEUED);
        exchange(TEST_LEGACY, false); /* whose start now blocks */
    }

    test_case("memory");
    if (!test_on_cuda) /* this rank's two buffers, and the two rings of each rank */
        CHECK(test_guarded_memory() < 2 * BYTES + 4 * WINDOW + 16 * MIB);
    test_queue_destroy(q);
    summary_finish();
    CHECK(summary_relayed("MPI_Isend") > 0);
    CHECK(is_plain || summary_relayed("MPIX_Isend_enqueue") > 0);
    return 0;
}
