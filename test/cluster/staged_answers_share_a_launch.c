/* Between nodes, the kernel that packs a small message also unpacks a prompt answer. Other answers
 * come when it is about to leave, or long after, or are too long for it. 2 ranks. */
#include <dlfcn.h>

#include "../graphs/recorder.h"
#include "../lib/harness.h"

enum {
    MOST_TRIES = 5000,
    LONGEST_LATE_US = 60 /* more than its patience */
};

static struct test_queue *q;
static struct test_pair pair;

/* The answer is there before the call. Gives the call's launches on rank 0. */
static int exchange_promptly(const struct test_recorder *recorder, int seed)
{
    MPI_Request request;

    test_fill(q, pair.out, TEST_SMALL, seed + test_rank);
    if (test_rank)
        OK(MPI_Isend(pair.out, TEST_SMALL, MPI_BYTE, 0, 0, q->comm, &request));
    test_barrier();

    const int before = recorder->count_launches();
    if (test_rank) {
        OK(MPI_Recv(pair.in, TEST_SMALL, MPI_BYTE, 0, 0, q->comm, MPI_STATUS_IGNORE));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    } else {
        OK(MPI_Sendrecv(pair.out, TEST_SMALL, MPI_BYTE, 1, 0, pair.in, TEST_SMALL, MPI_BYTE, 1, 0,
                        q->comm, MPI_STATUS_IGNORE));
    }

    const int launches = recorder->count_launches() - before;
    EXPECT(q, pair.in, TEST_SMALL, seed + test_peer);
    return launches;
}

static void exchange_late(int round)
{
    static const int lengths[] = {8, 12, TEST_SMALL, TEST_INLINE, TEST_LARGE};
    const int sent = lengths[(round + test_rank * round / 5) % COUNT_OF(lengths)];
    const int received = lengths[(round + test_peer * round / 5) % COUNT_OF(lengths)];

    test_case("round %d, sending %d bytes and receiving %d", round, sent, received);
    test_fill(q, pair.out, (size_t)sent, round + test_rank);
    test_barrier();
    for (double until = MPI_Wtime() + round * 7 % LONGEST_LATE_US * 1e-6;
         test_rank == round % 2 && MPI_Wtime() < until;)
        ;
    OK(MPI_Sendrecv(pair.out, sent, MPI_BYTE, test_peer, 0, pair.in, received, MPI_BYTE, test_peer,
                    0, q->comm, MPI_STATUS_IGNORE));
    EXPECT(q, pair.in, (size_t)received, round + test_peer);
}

int main(int argc, char **argv)
{
    const struct test_recorder *recorder = dlsym(RTLD_DEFAULT, "test_recorder");

    test_init();
    q = test_queue_create_plain();
    pair = test_pair_alloc(TEST_DEVICE, TEST_LARGE);

    test_case("a prompt answer");
    CHECK(test_on_cuda || recorder);
    for (int try = 0;
         !test_on_cuda && !test_all_agree(exchange_promptly(recorder, try) == 1 || test_rank);
         try++)
        CHECK(try < MOST_TRIES);
    for (int round = 0; round < test_argument(argc, argv, 1, 200); round++)
        exchange_late(round);

    test_pair_free(pair);
    test_queue_destroy(q);
    return test_finish();
}
