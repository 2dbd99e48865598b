/* Put, Get and the accumulates move the right bytes, in stream order, whatever the memory, the
 * epoch and the form of the calls. 2 ranks. */
#include "../lib/window.h"

enum {
    AREAS = 4 /* of a window, and of the local buffer: one for each operation */
};

static int seed;

static void operate(const struct test_window *w, char *local, char *result, int bytes)
{
    MPI_Aint area = bytes;
    int ints = bytes / (int)sizeof(int);

    RMA(w->form, Put, local, bytes, MPI_BYTE, test_peer, 0, bytes, MPI_BYTE, w->win);
    RMA(w->form, Get, local + area, bytes, MPI_BYTE, test_peer, area, bytes, MPI_BYTE, w->win);
    RMA(w->form, Accumulate, local + 2 * area, ints, MPI_INT, test_peer, 2 * area, ints, MPI_INT,
        MPI_SUM, w->win);
    RMA(w->form, Get_accumulate, local + 2 * area, ints, MPI_INT, result, ints, MPI_INT, test_peer,
        2 * area, ints, MPI_INT, MPI_SUM, w->win);
    RMA(w->form, Put, local, bytes, MPI_BYTE, MPI_PROC_NULL, 0, bytes, MPI_BYTE, w->win);
}

/* A legacy synchronization does not wait for work on memory that no GPU reaches. */
static void one_epoch(const struct test_window *w, bool reachable, enum test_epoch epoch,
                      char *local, int bytes)
{
    struct test_queue *q = w->q;
    size_t area = (size_t)bytes;
    size_t ints = area / sizeof(int);
    char *result = local + 3 * area;

    seed += 8;
    test_slow(q);
    test_fill(q, w->base, area, 0);
    test_fill(q, w->base + area, area, seed + 2 + test_rank);
    test_fill_ints(q, w->base + 2 * area, ints, seed, 1);
    test_fill(q, w->base + 3 * area, area, seed + 4);
    if (!reachable && w->form == TEST_LEGACY)
        test_sync(q);

    test_epoch_open(w, epoch);
    test_fill(q, local, area, seed + test_rank);
    test_fill_ints(q, local + 2 * area, ints, seed, 2 + test_rank);
    operate(w, local, result, bytes);
    if (epoch >= TEST_LOCK) {
        if (epoch == TEST_LOCK)
            RMA(w->form, Win_flush, test_peer, w->win);
        else
            RMA(w->form, Win_flush_all, w->win);
        EXPECT(q, local + area, area, seed + 2 + test_peer);
    }
    test_epoch_close(w, epoch);

    EXPECT(q, w->base, area, seed + test_peer);
    EXPECT(q, local + area, area, seed + 2 + test_peer);
    EXPECT_INTS(q, w->base + 2 * area, ints, seed, 1 + 2 * (2 + test_peer));
    EXPECT_INTS(q, result, ints, seed, 3 + test_rank);
    EXPECT(q, w->base + 3 * area, area, seed + 4);
    test_sync(q);
}

static void one_window(struct test_queue *q, enum test_kind kind, enum test_kind local_kind)
{
    static const int lengths[] = {8, TEST_SMALL, TEST_LARGE};
    static int windows;
    struct test_window w = test_window_create(q, kind, AREAS * (size_t)TEST_LARGE, MPI_INFO_NULL);
    char *local = test_alloc(local_kind, AREAS * (size_t)TEST_LARGE);

    /* Both enqueued, one of each, both legacy. */
    for (int legacy = q->plain ? 2 : 0; legacy <= 2; legacy++)
        for (int epoch = 0; epoch < TEST_EPOCHS; epoch++) {
            int bytes = lengths[(windows + legacy + epoch) % COUNT_OF(lengths)];
            w.form = test_rank < legacy ? TEST_LEGACY : TEST_ENQUEUED;
            test_case("%s window, %s buffers, %s, %s, %d bytes", test_kind_names[kind],
                      test_kind_names[local_kind], test_epoch_names[epoch], test_form_names[w.form],
                      bytes);
            one_epoch(&w, kind != TEST_PAGEABLE, epoch, local, bytes);
        }
    windows++;
    test_window_free(&w);
    test_free(local);
}

/* More than one packet, and more than one piece of a mirror. */
static void large(struct test_queue *q)
{
    const int bytes = 9 * MIB + 4;
    struct test_window w = test_window_create(q, TEST_DEVICE, AREAS * (size_t)bytes, MPI_INFO_NULL);
    char *local = test_alloc(TEST_DEVICE, AREAS * (size_t)bytes);

    test_case("%d bytes", bytes);
    w.form = q->plain || test_rank ? TEST_LEGACY : TEST_ENQUEUED;
    one_epoch(&w, true, TEST_FENCE, local, bytes);
    test_window_free(&w);
    test_free(local);
}

static void cases(struct test_queue *q)
{
    for (int kind = 0; kind < test_kinds; kind++)
        one_window(q, kind, kind == TEST_PAGEABLE ? TEST_DEVICE : kind);
    one_window(q, test_rank ? TEST_PAGEABLE : TEST_DEVICE, test_rank ? TEST_PAGEABLE : TEST_DEVICE);
    large(q);
}

int main(void)
{
    test_init();
    test_on_both_comms(cases);
    return test_finish();
}
