/* Each launch of a graph makes its one-sided calls once, with that launch's data. 2 ranks. */
#include "../lib/window.h"

enum {
    LAUNCHES = 20
};

static bool gpu_reaches_window;

static void step(const struct test_window *w, enum test_epoch epoch, struct test_pair pair)
{
    struct test_queue *q = w->q;
    int ints = pair.bytes / (int)sizeof(int);

    test_advance(q);
    test_fill_ints(q, w->base, (size_t)ints, 1, 1);
    test_fill_ints(q, pair.out, (size_t)ints, 1, 2 + test_rank);
    if (w->form == TEST_LEGACY && !gpu_reaches_window) /* or MPI_Win_post would do this */
        test_sync(q);
    test_epoch_open(w, epoch);
    RMA(w->form, Get_accumulate, pair.out, ints, MPI_INT, pair.in, ints, MPI_INT, test_peer, 0,
        ints, MPI_INT, MPI_SUM, w->win);
    RMA(w->form, Put, pair.out, ints, MPI_INT, test_peer, pair.bytes, ints, MPI_INT, w->win);
    test_epoch_close(w, epoch);
    EXPECT_INTS(q, pair.in, (size_t)ints, 1, 1);
    EXPECT_INTS(q, w->base, (size_t)ints, 1, 3 + test_peer);
    EXPECT_INTS(q, w->base + pair.bytes, (size_t)ints, 1, 2 + test_peer);
}

/* Rank 0 replays a graph. Rank 1 does the same for a fence, and otherwise makes legacy calls. */
static void replay(struct test_window *w, enum test_epoch epoch, struct test_pair pair)
{
    w->form = test_rank && epoch == TEST_PSCW ? TEST_LEGACY : TEST_ENQUEUED;
    if (w->form == TEST_LEGACY) {
        for (int i = 0; i < LAUNCHES; i++)
            step(w, epoch, pair);
        test_sync(w->q);
        return;
    }
    test_capture_begin(w->q);
    step(w, epoch, pair);
    struct test_exec *exec = test_instantiate(test_capture_end(w->q));
    test_replay(w->q, exec, LAUNCHES);
    test_sync(w->q);
    test_exec_destroy(exec);
}

int main(void)
{
    const enum test_kind kinds[] = {TEST_DEVICE, TEST_POOL, TEST_PINNED};

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_LARGE);

    for (int k = 0; k < COUNT_OF(kinds); k++) {
        struct test_window w = test_window_create(q, kinds[k], 2L * TEST_LARGE, MPI_INFO_NULL);
        gpu_reaches_window = test_on_cuda || kinds[k] != TEST_PINNED;
        for (int i = 0; i < 2 * COUNT_OF(test_lengths); i++) {
            enum test_epoch epoch = i % 2 ? TEST_PSCW : TEST_FENCE;
            pair.bytes = test_lengths[i / 2];
            test_case("%s window, %s, %d bytes", test_kind_names[kinds[k]], test_epoch_names[epoch],
                      pair.bytes);
            replay(&w, epoch, pair);
        }
        test_window_free(&w);
    }
    test_queue_destroy(q);
    return test_finish();
}
