/* Allocated and dynamic windows take device memory; a target need not take part; and a window on a
 * plain communicator has room for a rank without the library. 2 ranks. */
#include <stdlib.h>

#include "../lib/window.h"

enum {
    BYTES = 1024 /* MPICH 4.0 misplaces allocated windows whose size is not a multiple of 16 */
};

static int int_attribute(MPI_Win win, int key)
{
    int *value;
    int found;

    OK(MPI_Win_get_attr(win, key, &value, &found));
    CHECK(found);
    return *value;
}

static void check_attributes(const struct test_window *w, int flavor, int model)
{
    MPI_Aint *size;
    void *base;
    int found;

    OK(MPI_Win_get_attr(w->win, MPI_WIN_BASE, &base, &found));
    CHECK(found && base == w->base);
    OK(MPI_Win_get_attr(w->win, MPI_WIN_SIZE, &size, &found));
    CHECK_EQ(*size, BYTES);
    CHECK_EQ(int_attribute(w->win, MPI_WIN_CREATE_FLAVOR), flavor);
    CHECK_EQ(int_attribute(w->win, MPI_WIN_MODEL), model);
}

/* Goes through the request forms, with device buffers. */
static void write_and_read_back(const struct test_window *w, MPI_Aint disp, int seed)
{
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, BYTES);
    const int ints = BYTES / sizeof(int);
    MPI_Request requests[2];

    test_fill_ints(w->q, pair.out, ints, seed, 1);
    test_epoch_open(w, TEST_LOCK_ALL);
    OK(MPI_Rput(pair.out, ints, MPI_INT, test_peer, disp, ints, MPI_INT, w->win, &requests[0]));
    OK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
    OK(MPI_Win_flush(test_peer, w->win));
    OK(MPI_Raccumulate(pair.out, ints, MPI_INT, test_peer, disp, ints, MPI_INT, MPI_SUM, w->win,
                       &requests[0]));
    OK(MPI_Rget_accumulate(NULL, 0, MPI_INT, pair.in, ints, MPI_INT, test_peer, disp, ints, MPI_INT,
                           MPI_NO_OP, w->win, &requests[1]));
    OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    EXPECT_INTS(w->q, pair.in, ints, seed, 2);
    test_sync(w->q);
    test_epoch_close(w, TEST_LOCK_ALL);
    test_pair_free(pair);
}

static void allocated(struct test_queue *q)
{
    MPI_Info info = test_on_cuda ? test_info("mpi_assert_memory_alloc_kinds", "cuda:device")
                                 : test_info("mpistream_guarded", "true");
    struct test_window w = {.q = q, .form = TEST_LEGACY};
    char *copy = test_alloc(TEST_DEVICE, BYTES);

    test_case("MPI_Win_allocate, on the device on rank 0");
    if (!test_on_cuda)
        OK(MPI_Info_set(info, "mpi_assert_memory_alloc_kinds",
                        "system,mpi:alloc_mem,mpi:win_allocate"));
    OK(MPI_Win_allocate(BYTES, 1, test_rank ? MPI_INFO_NULL : info, q->comm, &w.base, &w.win));
    if (test_rank == 0)
        check_attributes(&w, MPI_WIN_FLAVOR_ALLOCATE,
                         q->plain ? MPI_WIN_SEPARATE : MPI_WIN_UNIFIED);
    write_and_read_back(&w, 0, 1);
    OK(MPI_Sendrecv(w.base, BYTES, MPI_BYTE, test_rank, 0, copy, BYTES, MPI_BYTE, test_rank, 0,
                    q->comm, MPI_STATUS_IGNORE));
    EXPECT_INTS(q, copy, BYTES / sizeof(int), 1, 2);
    test_sync(q);
    OK(MPI_Win_free(&w.win));
    test_free(copy);
    MPI_Info_free(&info);
}

static void dynamic(struct test_queue *q)
{
    MPI_Info info = test_info("mpistream_direct", q->plain ? "true" : "false");
    struct test_window w = {.q = q, .base = test_alloc(TEST_DEVICE, BYTES), .form = TEST_LEGACY};
    MPI_Aint own, theirs;

    test_case("MPI_Win_create_dynamic");
    OK(MPI_Win_create_dynamic(info, q->comm, &w.win));
    OK(MPI_Win_attach(w.win, w.base + BYTES / 2, BYTES / 2));
    OK(MPI_Win_attach(w.win, w.base, BYTES / 2));
    MPI_Get_address(w.base, &own);
    OK(MPI_Sendrecv(&own, 1, MPI_AINT, test_peer, 0, &theirs, 1, MPI_AINT, test_peer, 0, q->comm,
                    MPI_STATUS_IGNORE));
    write_and_read_back(&w, theirs, 2);

    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    OK(MPI_Win_fence(0, w.win));
    OK(MPI_Put(&own, 1, MPI_AINT, test_peer, theirs + BYTES - 4, 1, MPI_AINT, w.win));
    CHECK_CLASS(MPI_Win_fence(0, w.win), MPI_ERR_RMA_RANGE);
    EXPECT_INTS(q, w.base, BYTES / sizeof(int), 2, 2);
    OK(MPI_Win_detach(w.win, w.base));
    CHECK_CLASS(MPI_Win_detach(w.win, w.base), MPI_ERR_BASE);
    test_window_free(&w);
    MPI_Info_free(&info);
}

/* Rank 0 only watches its memory. */
static void passive_target(struct test_queue *q, enum test_kind kind)
{
    MPI_Info info = test_info("mpistream_direct", "true");
    struct test_window w = test_window_create(q, kind, BYTES, info);
    const char mark = 77;

    test_case("a passive target, %s memory", test_kind_names[kind]);
    check_attributes(&w, MPI_WIN_FLAVOR_CREATE, MPI_WIN_UNIFIED);
    test_upload(q, w.base, "", 1);
    test_sync(q);
    test_barrier();
    if (test_rank == 1) {
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win));
        OK(MPI_Put(&mark, 1, MPI_CHAR, 0, 0, 1, MPI_CHAR, w.win));
        OK(MPI_Win_unlock(0, w.win));
    }
    for (const char *seen = ""; test_rank == 0 && *seen != mark; test_sync(q))
        seen = test_download(q, w.base, 1);
    test_window_free(&w);
    MPI_Info_free(&info);
}

/* Rank 0 comes to its wait only after rank 1 has completed, and then polls. */
static void late_wait(struct test_queue *q)
{
    struct test_window w = test_window_create(q, TEST_POOL, BYTES, MPI_INFO_NULL);
    char *got = test_alloc(TEST_DEVICE, BYTES);
    MPI_Group all, peer;

    test_case("MPI_Win_complete before MPI_Win_test");
    MPI_Win_get_group(w.win, &all);
    MPI_Group_incl(all, 1, &test_peer, &peer);
    if (test_rank == 0) {
        int over = 0;
        test_produce(q, w.base, BYTES, 3);
        OK(MPI_Win_post(peer, 0, w.win));
        OK(MPI_Win_test(w.win, &over));
        CHECK(!over);
        test_barrier();
        test_barrier();
        while (!over)
            OK(MPI_Win_test(w.win, &over));
    } else {
        test_barrier();
        OK(MPI_Win_start(peer, 0, w.win));
        OK(MPI_Get(got, BYTES, MPI_BYTE, 0, 0, BYTES, MPI_BYTE, w.win));
        OK(MPI_Win_complete(w.win));
        EXPECT(q, got, BYTES, 3);
        test_barrier();
    }
    MPI_Group_free(&peer);
    MPI_Group_free(&all);
    test_window_free(&w);
    test_free(got);
}

/* With nothing enqueued on it, a window of pageable memory is synchronized past a held stream. */
static void host_window_ignores_the_stream(struct test_queue *q)
{
    struct test_window w = test_window_create(q, TEST_PAGEABLE, BYTES, MPI_INFO_NULL);

    test_case("a fence on host memory");
    OK(MPIX_Win_fence_enqueue(0, w.win));
    test_sync(q);
    test_hold(q);
    OK(MPI_Win_fence(0, w.win));
    test_release();
    test_window_free(&w);
}

/* The MPI needs the target's progress, while that waits in the library's own protocol. */
static void host_target_in_a_barrier(struct test_queue *q)
{
    struct test_window w = test_window_create(q, TEST_PAGEABLE, BYTES, MPI_INFO_NULL);
    static const char bytes[BYTES] = {1, 2, 3};

    test_case("a target of host memory that waits in a barrier");
    if (test_rank == 1) {
        test_linger();
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win));
        OK(MPI_Put(bytes, BYTES, MPI_BYTE, 0, 0, BYTES, MPI_BYTE, w.win));
        OK(MPI_Win_unlock(0, w.win));
    }
    OK(MPI_Barrier(q->comm));
    if (test_rank == 0)
        EXPECT_SAME(q, w.base, bytes, BYTES);
    test_window_free(&w);
}

/* Rank 1 uses only the bare MPI. */
static void with_a_stranger(struct test_queue *q)
{
    char *memory = test_alloc(test_rank ? TEST_PAGEABLE : TEST_DEVICE, 2 * (size_t)BYTES);
    __typeof__(MPI_Win_fence) *fence = test_rank ? BARE(Win_fence) : MPI_Win_fence;
    MPI_Win win;

    test_case("a rank without the library");
    test_fill(q, memory, BYTES, 4 + test_rank);
    OK((test_rank ? BARE(Win_create) : MPI_Win_create)(memory, 2L * BYTES, BYTES, MPI_INFO_NULL,
                                                       q->comm, &win));
    OK(fence(0, win));
    OK((test_rank ? BARE(Put) : MPI_Put)(memory, BYTES, MPI_BYTE, test_peer, 1, BYTES, MPI_BYTE,
                                         win));
    OK(fence(0, win));
    EXPECT(q, memory + BYTES, BYTES, 4 + test_peer);
    test_sync(q);
    OK((test_rank ? BARE(Win_free) : MPI_Win_free)(&win));
    test_free(memory);
}

static void cases(struct test_queue *q)
{
    allocated(q);
    dynamic(q);
    passive_target(q, TEST_DEVICE);
    passive_target(q, TEST_POOL);
    late_wait(q);
    host_target_in_a_barrier(q);
    if (q->plain)
        with_a_stranger(q);
    else
        host_window_ignores_the_stream(q);
}

int main(void)
{
    setenv("MPISTREAM_BYPASS", "0", 1); /* as beside a rank that lacks the library */
    test_init();
    test_on_both_comms(cases);
    return test_finish();
}
