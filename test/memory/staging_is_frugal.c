/* What the ranks of a collective all get is staged once. And staging on a plain communicator is
 * given back too. 4 ranks, with MPISTREAM_CACHE=0. */
#include <unistd.h>

#include "../lib/harness.h"

enum {
    BYTES = 16 * MIB
};

static void expect_memory_back_at(long before)
{
    for (int tenths = 0; test_host_memory() - before > BYTES; tenths++) {
        CHECK(tenths < 100);
        usleep(100000);
    }
}

static void given_back(void)
{
    struct test_queue *q = test_queue_create_plain();
    char *buffer = test_alloc(TEST_DEVICE, 4L * BYTES);

    test_case("staging on a plain communicator");
    test_fill(q, buffer, 4L * BYTES, 1);
    long before = test_host_memory();
    OK(MPI_Sendrecv_replace(buffer, 4 * BYTES, MPI_BYTE, 0, 0, 0, 0, MPI_COMM_SELF,
                            MPI_STATUS_IGNORE));
    expect_memory_back_at(before);

    test_case("staging that a request has held while the library was idle");
    MPI_Request request;
    OK(MPI_Ibcast(buffer, 4 * BYTES, MPI_BYTE, 0, MPI_COMM_SELF, &request));
    CHECK(test_host_memory() - before > BYTES);
    sleep(3);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    expect_memory_back_at(before);
    test_queue_destroy(q);
}

static void staged_once(void)
{
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    char *buffer = test_alloc(TEST_POOL, BYTES);

    test_case("a broadcast from memory that peers cannot map");
    test_fill(q, buffer, BYTES, test_rank);
    test_sync(q);
    long before = test_host_memory();
    OK(MPI_Bcast(buffer, BYTES, MPI_BYTE, 0, q->comm));
    CHECK(test_rank || test_host_memory() - before < 2L * BYTES);
    EXPECT(q, buffer, BYTES, 0);
    test_queue_destroy(q);
}

int main(void)
{
    test_init();
    given_back();
    staged_once();
    return test_finish();
}
