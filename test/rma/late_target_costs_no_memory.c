/* Puts that go as packets do not pile up at a target that is late for its fence, and a program that
 * counts on that still ends. 2 ranks, with MPISTREAM_LOG=info. */
#include <unistd.h>

#include "../lib/summary.h"

enum {
    PUT = 256 * KIB,
    FLOOD = 160 * MIB,
    MOST_GROWTH = 112 * MIB, /* the pool, which malloc may keep for each of three threads */
    BEYOND_POOL = 44 * MIB,
    LATE_US = 400000
};

static struct test_queue *q;
static char *out, *exposed;
static MPI_Win win;
static int seed;

static void fence(enum test_form form)
{
    OK((form == TEST_LEGACY ? MPI_Win_fence : MPIX_Win_fence_enqueue)(0, win));
}

static void open_epoch(enum test_form form)
{
    test_fill(q, out, PUT, ++seed);
    fence(form);
    test_sync(q);
}

static void flood(enum test_form form, long bytes)
{
    for (long put = 0; put < bytes; put += PUT)
        OK((form == TEST_LEGACY ? MPI_Put : MPIX_Put_enqueue)(out, PUT, MPI_BYTE, test_peer, 0, PUT,
                                                              MPI_BYTE, win));
}

static void close_epoch(enum test_form form, bool is_target)
{
    fence(form);
    if (is_target)
        EXPECT(q, exposed, PUT, seed);
    test_sync(q);
}

static void target_is_late(enum test_form form)
{
    long before = test_host_memory();

    test_case("a late target, %s", test_form_names[form]);
    open_epoch(form);
    if (test_rank) {
        usleep(LATE_US);
        CHECK(test_host_memory() - before < MOST_GROWTH);
    } else {
        flood(form, FLOOD);
    }
    close_epoch(form, test_rank);
}

static void both_flood(enum test_form form)
{
    test_case("both flood");
    open_epoch(form);
    flood(form, BEYOND_POOL);
    close_epoch(form, true);
}

static void target_waits_for_origin(enum test_form form)
{
    test_case("a target that waits for the origin, %s", test_form_names[form]);
    open_epoch(form);
    if (test_rank) {
        OK(test_recv(q, form, NULL, 0, 0, MPI_STATUS_IGNORE));
    } else {
        flood(form, BEYOND_POOL);
        OK(test_send(q, form, NULL, 0, 0));
    }
    close_epoch(form, test_rank);
}

static bool makes_pool_grow(void (*epoch)(enum test_form form), enum test_form form)
{
    log_begin();
    epoch(form);
    log_end();
    return log_count("will be buffered");
}

int main(void)
{
    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    out = test_alloc(TEST_DEVICE, PUT);
    exposed = test_alloc(TEST_POOL, PUT);
    OK(MPI_Win_create(exposed, PUT, 1, MPI_INFO_NULL, q->comm, &win));

    target_is_late(TEST_LEGACY);
    CHECK(!makes_pool_grow(target_waits_for_origin, TEST_LEGACY));
    target_is_late(TEST_ENQUEUED);
    CHECK(!makes_pool_grow(both_flood, TEST_ENQUEUED));
    CHECK_EQ(makes_pool_grow(target_waits_for_origin, TEST_ENQUEUED), test_rank);

    OK(MPI_Win_free(&win));
    test_queue_destroy(q);
    return test_finish();
}
