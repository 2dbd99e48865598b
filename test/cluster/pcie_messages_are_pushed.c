/* Between GPUs that only PCIe joins, the sender of a long message writes it, unless it is away.
 * Over NVLink nobody asks for that. 2 ranks, with MPISTREAM_LOG=trace. */
#include <stdlib.h>

#include "../lib/summary.h"

enum {
    BYTES = 4 * MIB,
    FIRST_ROUNDS = 4, /* in which the GPUs have their trial */
    MOST_ROUNDS = 200
};

static struct test_pair pair;
static bool is_on_pcie;

static int count_pushes(void)
{
    return log_count("the receiver has asked for") + log_count("as the receiver has asked");
}

static void pass(struct test_queue *q, enum test_form form, int seed)
{
    test_fill(q, pair.out, BYTES, test_rank ? 0 : seed);
    test_sync(q);
    test_barrier();
    OK(test_rank ? test_recv(q, form, pair.out, BYTES, 0, MPI_STATUS_IGNORE)
                 : test_send(q, form, pair.out, BYTES, 0));
    EXPECT(q, pair.out, BYTES, seed);
    test_sync(q);
}

/* A sender that has lost its core is as good as away, so this may take several rounds. */
static void sender_writes(struct test_queue *q, enum test_form form)
{
    const int before = count_pushes();
    int round = 0;

    test_case("%s", test_form_names[form]);
    do {
        CHECK(round < MOST_ROUNDS);
        pass(q, form, ++round);
    } while (round < FIRST_ROUNDS ||
             !test_all_agree(test_rank || !is_on_pcie || count_pushes() > before));
    CHECK(is_on_pcie || count_pushes() == before);
}

static void receiver_reads_if_sender_is_away(struct test_queue *q)
{
    MPI_Request request;

    test_case("a sender that is away");
    test_fill(q, pair.out, BYTES, test_rank ? 0 : 1);
    if (test_rank)
        OK(MPI_Recv(pair.out, BYTES, MPI_BYTE, 0, 0, q->comm, MPI_STATUS_IGNORE));
    else
        OK(MPI_Isend(pair.out, BYTES, MPI_BYTE, 1, 0, q->comm, &request));
    test_barrier();
    if (!test_rank)
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT(q, pair.out, BYTES, 1);
}

static void cases(struct test_queue *q)
{
    sender_writes(q, TEST_LEGACY);
    if (!q->plain)
        sender_writes(q, TEST_ENQUEUED);
    receiver_reads_if_sender_is_away(q);
    test_exchange(q, q->comm, TEST_LEGACY, pair, 2);
}

int main(void)
{
    test_init();
    is_on_pcie = getenv("TEST_SOCKETS");
    pair = test_pair_alloc(TEST_DEVICE, BYTES);
    log_begin();
    test_on_both_comms(cases);
    log_end();
    test_pair_free(pair);
    return test_finish();
}
