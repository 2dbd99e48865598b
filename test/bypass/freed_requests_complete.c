/* A receive whose request was freed has its data after any call that orders the two ranks, and
 * freed requests do not pile up. Rank 0 sends, and rank 1 receives. */
#include "../lib/summary.h"

enum {
    POISON = 99,
    STEPS = 3000,
    STEP_BYTES = 32 * KIB
};

enum ordering {
    BY_MESSAGE,
    BY_PROBE,
    BY_BARRIER,
    BY_ALLREDUCE,
    BY_BCAST,
    BY_FENCE,
    BY_CONSTRUCTOR,
    ORDERINGS
};

static struct test_queue *q;
static MPI_Win win;

/* On MPI_COMM_WORLD, which has nothing to do with the message. */
static void order_ranks(enum ordering how)
{
    MPI_Comm comm;
    int word = 0;

    if (how <= BY_PROBE && !test_rank)
        OK(MPI_Send(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD));
    else if (how == BY_MESSAGE)
        OK(MPI_Recv(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    else if (how == BY_PROBE)
        OK(MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    else if (how == BY_BARRIER)
        OK(MPI_Barrier(MPI_COMM_WORLD));
    else if (how == BY_ALLREDUCE)
        OK(MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
    else if (how == BY_BCAST)
        OK(MPI_Bcast(&word, 1, MPI_INT, 0, MPI_COMM_WORLD));
    else if (how == BY_FENCE)
        OK(MPI_Win_fence(0, win));
    else if (!MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &comm))
        OK(MPI_Comm_free(&comm));
}

static void receive_is_filled(struct test_pair pair, bool is_persistent, enum ordering how)
{
    MPI_Request request;

    test_fill(q, pair.in, pair.bytes, POISON);
    test_fill(q, pair.out, pair.bytes, how);
    test_sync(q);
    if (!test_rank) {
        OK(MPI_Ssend(pair.out, pair.bytes, MPI_BYTE, 1, 1, q->comm));
    } else {
        OK((is_persistent ? MPI_Recv_init : MPI_Irecv)(pair.in, pair.bytes, MPI_BYTE, 0, 1, q->comm,
                                                       &request));
        if (is_persistent)
            OK(MPI_Start(&request));
        OK(MPI_Request_free(&request));
    }
    order_ranks(how);
    EXPECT(q, pair.in, (size_t)test_rank * pair.bytes, how);
    test_sync(q);
    if (how == BY_PROBE && test_rank)
        order_ranks(BY_MESSAGE);
    test_barrier();
}

static void receives_are_filled(struct test_queue *queue)
{
    char *buffers[2][TEST_PAGEABLE + 1];

    q = queue;
    for (int i = 0; i < 2 * (TEST_PAGEABLE + 1); i++)
        buffers[i % 2][i / 2] = test_alloc(i / 2, TEST_LARGE);
    for (int i = 0; i < 2 * 3 * 3 * ORDERINGS; i++) {
        int from = i / 2 % 3, to = i / 6 % 3;
        struct test_pair pair = {buffers[0][from], buffers[1][to], test_lengths[i % 2]};
        enum ordering how = i / 18;

        test_case("%d bytes from %s to %s memory, with ordering %d", pair.bytes,
                  test_kind_names[from], test_kind_names[to], how);
        receive_is_filled(pair, (from + to + how) % 2, how);
    }
}

static void sends_are_forgotten(char *buffer)
{
    long before = 0;
    MPI_Request request;

    test_case("many freed sends");
    for (int i = 0; i < STEPS; i++) {
        if (test_rank) {
            OK(MPI_Irecv(buffer, STEP_BYTES, MPI_BYTE, 0, 2, MPI_COMM_WORLD, &request));
            OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        } else {
            OK(MPI_Isend(buffer, STEP_BYTES, MPI_BYTE, 1, 2, MPI_COMM_WORLD, &request));
            OK(MPI_Request_free(&request));
        }
        test_barrier();
        if (i == 100)
            before = test_host_memory();
    }
    CHECK(test_host_memory() - before < 16 * MIB);
}

int main(void)
{
    static char late[MIB];
    MPI_Request request;
    void *base;

    summary_init(MPI_THREAD_SINGLE);
    char *device = test_alloc(TEST_DEVICE, MIB);
    OK(MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win));
    test_on_both_comms(receives_are_filled);
    OK(MPI_Win_free(&win));
    sends_are_forgotten(device);

    test_case("a receive that is matched once its rank is in MPI_Finalize");
    q = test_queue_create_plain();
    test_upload(q, device + MIB - 1, "!", 1);
    test_sync(q);
    if (test_rank) {
        OK(MPI_Irecv(late, MIB, MPI_BYTE, 0, 3, MPI_COMM_WORLD, &request));
        OK(MPI_Request_free(&request));
    } else {
        test_linger();
        OK(MPI_Send(device, MIB, MPI_BYTE, 1, 3, MPI_COMM_WORLD));
    }
    summary_finish();
    CHECK(!test_rank || late[MIB - 1] == '!');
    CHECK_EQ(summary_bypassed("MPI_Isend"), test_rank ? 0 : (long)STEPS * STEP_BYTES);
    CHECK_EQ(summary_bypassed("MPI_Send"), test_rank ? 0 : MIB);
    return 0;
}
