/* Small messages to a rank that is busy take a bounded amount of memory, in collectives too. Yet
 * two ranks may send each other more than that before either receives. 2 ranks. */
#include <unistd.h>

#include "../lib/harness.h"

enum {
    MESSAGES = 256 * MIB / TEST_INLINE,
    MUTUAL = 64 * MIB / TEST_INLINE,
    MOST_GROWTH = 100 * MIB
};

static int data[TEST_INLINE / sizeof(int)];

static void pass(MPI_Comm comm, int number, bool by_broadcast)
{
    *data = test_rank ? -1 : number;
    if (by_broadcast)
        OK(MPI_Bcast(data, TEST_INLINE, MPI_BYTE, 0, comm));
    else if (test_rank)
        OK(MPI_Recv(data, TEST_INLINE, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE));
    else
        OK(MPI_Send(data, TEST_INLINE, MPI_BYTE, 1, 0, comm));
    CHECK_EQ(*data, number);
}

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    long before = test_host_memory();

    for (int by_broadcast = 0; by_broadcast < 2; by_broadcast++) {
        test_case("%s to a rank that sleeps", by_broadcast ? "broadcasts" : "sends");
        if (test_rank)
            sleep(1);
        for (int i = 0; i < MESSAGES; i++) {
            if (i % 512 == 0)
                CHECK(test_host_memory() - before < MOST_GROWTH);
            pass(q->comm, i, by_broadcast);
        }
        test_barrier();
    }

    test_case("both send first");
    for (int i = 0; i < MUTUAL; i++) {
        *data = i;
        OK(MPI_Send(data, TEST_INLINE, MPI_BYTE, test_peer, 0, q->comm));
    }
    for (int i = 0; i < MUTUAL; i++) {
        OK(MPI_Recv(data, TEST_INLINE, MPI_BYTE, test_peer, 0, q->comm, MPI_STATUS_IGNORE));
        CHECK_EQ(*data, i);
    }
    test_queue_destroy(q);
    return test_finish();
}
