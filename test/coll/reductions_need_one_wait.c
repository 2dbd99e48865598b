/* A nonblocking or persistent reduction of device memory completes on a rank that waits for it,
 * though the others get to their waits only after that. */
#include "../lib/collective.h"

enum {
    INTS = 20000
};

static struct test_queue *q;

static void start(enum test_collective which, bool on_stream, struct test_pair pair,
                  MPI_Request *request)
{
    struct test_arguments a = {.send = {pair.out, INTS, MPI_INT},
                               .recv = {pair.in, INTS, MPI_INT},
                               .op = MPI_SUM,
                               .comm = q->comm};

    for (int rank = 0; rank < test_size; rank++)
        test_fill_ints(q, pair.out + (size_t)rank * INTS * sizeof(int), INTS, 1, test_rank + 1);
    OK(test_collective_call(which, on_stream ? TEST_PERSISTENT : TEST_NONBLOCKING, false, &a,
                            request));
    if (on_stream)
        OK(MPIX_Start_enqueue(request));
}

static void finish(bool on_stream, MPI_Request *request)
{
    OK((on_stream ? MPIX_Wait_enqueue : MPI_Wait)(request, MPI_STATUS_IGNORE));
    test_sync(q);
    if (on_stream)
        OK(MPI_Request_free(request));
}

static void run(enum test_collective which, bool on_stream, enum test_kind kind, int first)
{
    struct test_pair pair = test_pair_alloc(kind, test_size * INTS * (int)sizeof(int));
    int ranks = which == TEST_SCAN ? test_rank + 1 : test_size;
    MPI_Request request;

    test_case("collective %d, %s, %s memory, rank %d first", which,
              on_stream ? "on the stream" : "nonblocking", test_kind_names[kind], first);
    start(which, on_stream, pair, &request);
    if (test_rank == first)
        finish(on_stream, &request);
    test_barrier();
    if (test_rank != first)
        finish(on_stream, &request);
    EXPECT_INTS(q, pair.in, INTS, 1, ranks * (ranks + 1) / 2);
    test_sync(q);
    test_barrier();
    test_pair_free(pair);
}

int main(void)
{
    const enum test_collective all[] = {TEST_ALLREDUCE, TEST_SCAN, TEST_REDUCE_SCATTER_BLOCK};
#ifdef MS_HAVE_PERSISTENT_COLL
    const int forms = 2;
#else
    const int forms = 1;
#endif

    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    for (int form = 0; form < forms; form++)
        for (int i = 0; i < COUNT_OF(all); i++) {
            run(all[i], form, TEST_DEVICE, i % test_size);
            run(all[i], form, TEST_POOL, (i + 1) % test_size);
            /* Then the others' inputs go through the host. */
            run(all[i], form, test_rank ? TEST_DEVICE : TEST_PAGEABLE, 0);
        }
    test_queue_destroy(q);
    return test_finish();
}
