/* In a nonblocking reduction that spans nodes, kernels reduce each node's inputs, and yet no start
 * waits for a late rank. Each node needs two ranks or more, and the log has to trace. */
#include "../lib/collective.h"
#include "../lib/summary.h"

enum {
    INTS = 300001,
    NOBODY = -1
};

struct variant {
    enum test_collective which;
    enum test_kind kind;
    bool in_place, on_stream;
};

static struct test_queue *q;
static struct test_pair pairs[TEST_MAX_KINDS];

static void start(struct variant variant, int root, MPI_Request *request)
{
    struct test_pair pair = pairs[variant.kind];
    bool in_place = variant.in_place && (variant.which == TEST_ALLREDUCE || test_rank == root);
    struct test_arguments a = {.send = {in_place ? MPI_IN_PLACE : pair.out, INTS, MPI_INT},
                               .recv = {pair.in, INTS, MPI_INT},
                               .op = MPI_SUM,
                               .root = root,
                               .comm = q->comm};

    OK(test_collective_call(variant.which, variant.on_stream ? TEST_PERSISTENT : TEST_NONBLOCKING,
                            false, &a, request));
    if (variant.on_stream)
        OK(MPIX_Start_enqueue(request));
    test_sync(q);
}

/* The early rank's start is over before the others begin. True if kernels have reduced. */
static bool reduce(struct variant variant, int early)
{
    static int seed;
    struct test_pair pair = pairs[variant.kind];
    int root = ++seed % test_size;
    MPI_Request request;

    test_fill_ints(q, pair.out, INTS, seed, test_rank + 1);
    test_fill_ints(q, pair.in, INTS, seed, variant.in_place ? test_rank + 1 : 0);
    test_sync(q);
    log_begin();
    if (test_rank == early)
        start(variant, root, &request);
    test_barrier();
    if (test_rank != early)
        start(variant, root, &request);
    OK((variant.on_stream ? MPIX_Wait_enqueue : MPI_Wait)(&request, MPI_STATUS_IGNORE));
    test_fill_ints(q, pair.out, INTS, seed, 0); /* which nobody may read any more */
    test_sync(q);
    log_end();

    if (variant.which == TEST_ALLREDUCE || test_rank == root)
        EXPECT_INTS(q, pair.in, INTS, seed, test_size * (test_size + 1) / 2);
    test_sync(q);
    if (variant.on_stream)
        OK(MPI_Request_free(&request));
    return log_count("kernels reduce the node's inputs");
}

/* Once a process has enqueued, they do so only if the node's ranks start at about the same time,
 * which ranks that take turns on a GPU may never do. */
static void reduce_until_kernels_do(struct variant variant)
{
    bool have_reduced = false;

    while (!test_all_agree(have_reduced))
        have_reduced |= reduce(variant, NOBODY);
}

int main(void)
{
    struct variant variants[] = {{.which = TEST_ALLREDUCE, .kind = TEST_DEVICE},
                                 {.which = TEST_ALLREDUCE, .kind = TEST_POOL, .in_place = true},
                                 {.which = TEST_REDUCE, .kind = TEST_DEVICE, .in_place = true},
                                 {.which = TEST_REDUCE, .kind = TEST_POOL}};

    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    pairs[TEST_DEVICE] = test_pair_alloc(TEST_DEVICE, INTS * sizeof(int));
    pairs[TEST_POOL] = test_pair_alloc(TEST_POOL, INTS * sizeof(int));
    for (int i = 0; i < COUNT_OF(variants); i++) {
        CHECK(reduce(variants[i], NOBODY));
        CHECK(reduce(variants[i], i));
    }

    OK(MPIX_Barrier_enqueue(q->comm));
    for (int i = 0; i < COUNT_OF(variants); i++) {
#ifdef MS_HAVE_PERSISTENT_COLL
        variants[i].on_stream = i % 3;
#endif
        reduce(variants[i], i);
        if (test_is_time_sliced(q))
            reduce(variants[i], NOBODY);
        else
            reduce_until_kernels_do(variants[i]);
    }
    test_queue_destroy(q);
    return test_finish();
}
