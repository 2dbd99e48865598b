/* CUDA may keep the watchdog in the closing of a mapping, behind work that was launched at that
 * moment. That is reported too. 2 ranks, with the recorder. */
#include <dlfcn.h>
#include <unistd.h>

#include "../graphs/recorder.h"
#include "../lib/harness.h"

static void exchange_in_new_buffers(struct test_queue *q)
{
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_LARGE);

    for (int seed = 1; seed < 4; seed++)
        test_exchange(q, q->comm, TEST_LEGACY, pair, seed);
    test_sync(q);
    test_barrier();
    test_pair_free(pair);
}

int main(void)
{
    test_init();
    const struct test_recorder *recorder = dlsym(RTLD_DEFAULT, "test_recorder");
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);

    CHECK(recorder);
    test_case("a mapping that does not close");
    exchange_in_new_buffers(q);
    recorder->hold_unmapping();
    exchange_in_new_buffers(q);
    sleep(15);
    test_fail(HERE, "the job is still running");
}
