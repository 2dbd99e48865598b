/* Communicators take no device memory until they move device data, and at most 64 MiB for each rank
 * after that. Those that get none still work, and a freed one's memory serves another. */
#include "../lib/harness.h"
#include "freeze.h"

enum {
    COMMS = 80
};

static struct test_queue *q;
static MPI_Comm comms[COMMS];

static void step(MPI_Comm comm, struct test_pair pair)
{
    test_exchange(q, comm, TEST_ENQUEUED, pair, 1);
    test_allreduce(q, comm, TEST_ENQUEUED, pair, 2);
    test_sync(q);
}

/* For each rank, after a step on each communicator. */
static long memory_after(struct test_pair pair)
{
    for (int i = 0; i < 2 * COMMS; i++)
        step(comms[i % COMMS], pair);
    test_barrier();
    long bytes = test_device_memory();
    test_barrier();
    return bytes / test_size;
}

static bool kernels_serve(MPI_Comm comm, struct test_pair pair)
{
    int own, all;
    MPI_Request request;

    step(comm, pair);
    test_barrier();
    freeze_engine();
    step(comm, pair);
    own = thaw_engine();
    BARE(Iallreduce)(&own, &all, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD, &request);
    test_await_bare(&request);
    return all;
}

int main(void)
{
    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair host = test_pair_alloc(test_on_cuda ? TEST_PINNED : TEST_PAGEABLE, 8);
    struct test_pair device = test_pair_alloc(TEST_DEVICE, 8);

    test_case("many communicators");
    step(q->comm, host);
    test_barrier();
    long before = test_device_memory() / test_size;
    for (int i = 0; i < COMMS; i++)
        OK(MPI_Comm_dup(q->comm, &comms[i]));
    long idle = memory_after(host);
    long busy = memory_after(device);
    if (test_on_cuda) { /* guarded memory counts only where it is touched */
        CHECK(idle - before < MIB);
        CHECK(busy > idle && busy - before <= 64 * MIB);
    }
    CHECK(!kernels_serve(comms[COMMS - 1], device));

    test_case("after all but one are freed");
    for (int i = 0; i < COMMS - 1; i++)
        OK(MPI_Comm_free(&comms[i]));
    for (int try = 0; !kernels_serve(comms[COMMS - 1], device); try++)
        CHECK(try < 10);
    OK(MPI_Comm_free(&comms[COMMS - 1]));
    test_queue_destroy(q);
    return test_finish();
}
