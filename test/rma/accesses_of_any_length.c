/* Accesses to memory that is not mapped arrive whole, whether they fit in one message, need a bulk
 * transfer or take several packets; and whoever does the arithmetic. 2 ranks. */
#include "../lib/window.h"

static const long lengths[] = {TEST_INLINE - 128, TEST_INLINE, 4 * MIB + TEST_LARGE};
static const enum test_epoch epochs[] = {TEST_FENCE, TEST_LOCK};

static void put_add_and_get(const struct test_window *w, enum test_epoch epoch, int target,
                            struct test_pair pair, int seed)
{
    int ints = pair.bytes / (int)sizeof(int);

    test_fill_ints(w->q, pair.out, (size_t)ints, seed, 1);
    test_epoch_open(w, epoch);
    RMA(w->form, Put, pair.out, ints, MPI_INT, target, 0, ints, MPI_INT, w->win);
    test_epoch_close(w, epoch);

    test_epoch_open(w, epoch);
    RMA(w->form, Get_accumulate, pair.out, ints, MPI_INT, pair.in, ints, MPI_INT, target, 0, ints,
        MPI_INT, MPI_SUM, w->win);
    test_epoch_close(w, epoch);
    EXPECT_INTS(w->q, pair.in, (size_t)ints, seed, 1);

    test_epoch_open(w, epoch);
    RMA(w->form, Get, pair.in, ints, MPI_INT, target, 0, ints, MPI_INT, w->win);
    test_epoch_close(w, epoch);
    EXPECT_INTS(w->q, pair.in, (size_t)ints, seed, 2);
    test_sync(w->q);
}

/* The library's kernels lack this type. A block without elements adds no second type. */
static void add_long_doubles(const struct test_window *w, enum test_epoch epoch)
{
    const long double given[] = {1.5L, -4};
    long double got[2];
    MPI_Datatype types[] = {MPI_INT, MPI_LONG_DOUBLE}, both;

    MPI_Type_create_struct(2, (int[]){0, 2}, (MPI_Aint[]){0, 0}, types, &both);
    MPI_Type_commit(&both);
    test_epoch_open(w, epoch);
    RMA(w->form, Accumulate, given, 1, both, test_peer, 0, 1, both, MPI_REPLACE, w->win);
    RMA(w->form, Accumulate, given, 2, MPI_LONG_DOUBLE, test_peer, 0, 1, both, MPI_SUM, w->win);
    RMA(w->form, Get_accumulate, given, 1, both, got, 1, both, test_peer, 0, 1, both, MPI_NO_OP,
        w->win);
    test_epoch_close(w, epoch);
    test_sync(w->q);
    CHECK(got[0] == 3 && got[1] == -8);
    MPI_Type_free(&both);
}

static void refuse_mixed_type(const struct test_window *w)
{
    const int given[2] = {0};
    MPI_Datatype types[] = {MPI_INT, MPI_FLOAT}, mixed;

    test_case("an accumulate of two types that adjoin");
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, sizeof(int)}, types, &mixed);
    MPI_Type_commit(&mixed);
    MPI_Win_set_errhandler(w->win, MPI_ERRORS_RETURN);
    test_epoch_open(w, TEST_FENCE);
    CHECK_CLASS(MPI_Accumulate(given, 1, mixed, test_peer, 0, 1, mixed, MPI_SUM, w->win),
                MPI_ERR_TYPE);
    test_epoch_close(w, TEST_FENCE);
    MPI_Type_free(&mixed);
}

static void cases(struct test_queue *q, enum test_kind kind, enum test_form form)
{
    const int most = (int)lengths[COUNT_OF(lengths) - 1];
    MPI_Info info = test_info("mpistream_direct", "true");
    struct test_window w = test_window_create(q, kind, (size_t)most, info);
    struct test_pair pair = test_pair_alloc(test_rank ? TEST_DEVICE : TEST_PAGEABLE, most);

    w.form = form;
    for (int i = 0; i < COUNT_OF(epochs); i++) {
        test_case("%s memory, %s, %s", test_kind_names[kind], test_form_names[form],
                  test_epoch_names[epochs[i]]);
        for (int k = 0; k < COUNT_OF(lengths); k++) {
            pair.bytes = (int)lengths[k];
            put_add_and_get(&w, epochs[i], test_peer, pair, 10 * i + k);
        }
        add_long_doubles(&w, epochs[i]);
    }
    test_case("a rank's own %s memory, %s", test_kind_names[kind], test_form_names[form]);
    put_add_and_get(&w, TEST_FENCE, test_rank, pair, 20);
    refuse_mixed_type(&w);
    test_window_free(&w);
    test_pair_free(pair);
    MPI_Info_free(&info);
}

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);

    cases(q, TEST_PAGEABLE, TEST_ENQUEUED);
    cases(q, TEST_PAGEABLE, TEST_LEGACY);
    cases(q, TEST_POOL, TEST_ENQUEUED);
    cases(q, TEST_POOL, TEST_LEGACY);
    test_queue_destroy(q);
    return test_finish();
}
