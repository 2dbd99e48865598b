/* A one-sided call that is wrong gets its error class, and writes nothing. 2 ranks. */
#include "../lib/window.h"

enum {
    INTS = 16,
    BYTES = INTS * sizeof(int)
};

static int data[2 * INTS];
static MPI_Win win;

static int put(enum test_form form, int rank, MPI_Aint disp, int count, MPI_Datatype type)
{
    return (form == TEST_LEGACY ? MPI_Put : MPIX_Put_enqueue)(data, count, type, rank, disp, count,
                                                              type, win);
}

static int accumulate(MPI_Datatype origin, MPI_Op op)
{
    return MPI_Accumulate(data, 1, origin, test_peer, 0, 1, MPI_FLOAT, op, win);
}

static void outside_an_epoch(enum test_form form)
{
    int flag;

    test_case("outside an epoch, %s", test_form_names[form]);
    CHECK_CLASS(put(form, test_peer, 0, 1, MPI_INT), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_unlock(test_peer, win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_unlock_all(win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPIX_Win_flush_enqueue(test_peer, win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPIX_Win_complete_enqueue(win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_test(win, &flag), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_lock(-7, test_peer, 0, win), MPI_ERR_LOCKTYPE);
    CHECK_CLASS(MPI_Win_post(MPI_GROUP_NULL, 0, win), MPI_ERR_GROUP);

    OK(MPI_Win_lock(MPI_LOCK_SHARED, test_rank, 0, win));
    CHECK_CLASS(put(form, test_peer, 0, 1, MPI_INT), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, test_rank, 0, win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_fence(0, win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_free(&win), MPI_ERR_RMA_SYNC);
    OK(MPI_Win_unlock(test_rank, win));
}

static void in_an_epoch(enum test_form form)
{
    MPI_Datatype wide;
    int result;

    test_case("in an epoch, %s", test_form_names[form]);
    MPI_Type_vector(2, 1, INTS, MPI_INT, &wide);
    MPI_Type_commit(&wide);
    OK(MPI_Win_fence(0, win));
    CHECK_CLASS(put(form, test_peer, 0, INTS + 1, MPI_INT), MPI_ERR_RMA_RANGE);
    CHECK_CLASS(put(form, test_peer, BYTES - 3, 1, MPI_INT), MPI_ERR_RMA_RANGE);
    CHECK_CLASS(put(form, test_peer, INT64_MAX, 1, MPI_INT), MPI_ERR_RMA_RANGE);
    CHECK_CLASS(put(form, test_peer, 0, 1, wide), MPI_ERR_RMA_RANGE);
    CHECK_CLASS(put(form, test_peer, -1, 1, MPI_INT), MPI_ERR_DISP);
    CHECK_CLASS(put(form, test_size, 0, 1, MPI_INT), MPI_ERR_RANK);
    CHECK_CLASS(put(form, test_peer, 0, -1, MPI_INT), MPI_ERR_COUNT);
    CHECK_CLASS(put(form, test_peer, 0, 1, MPI_DATATYPE_NULL), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Get(&result, 1, MPI_INT, test_peer, 0, 2, MPI_INT, win), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Rput(data, 1, MPI_INT, test_peer, 0, 1, MPI_INT, win, NULL), MPI_ERR_ARG);
    CHECK_CLASS(accumulate(MPI_INT, MPI_SUM), MPI_ERR_TYPE);
    CHECK_CLASS(accumulate(MPI_FLOAT, MPI_BAND), MPI_ERR_OP);
    CHECK_CLASS(accumulate(MPI_FLOAT, MPI_NO_OP), MPI_ERR_OP);
    OK(put(form, test_peer, BYTES, 0, MPI_INT));
    OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    MPI_Type_free(&wide);
}

static void on_a_plain_communicator(void)
{
    struct test_queue *q = test_queue_create_plain();
    struct test_window w = test_window_create(q, TEST_DEVICE, BYTES, MPI_INFO_NULL);

    test_case("on a plain communicator");
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    CHECK(MPIX_Win_fence_enqueue(0, w.win) != MPI_SUCCESS);
    OK(MPI_Win_create_dynamic(MPI_INFO_NULL, q->comm, &win));
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Win_attach(win, w.base, BYTES), MPI_ERR_RMA_ATTACH);
    CHECK_CLASS(MPIX_Win_fence_enqueue(0, win), MPI_ERR_WIN);
    OK(MPI_Win_free(&win));
    test_window_free(&w);
    test_queue_destroy(q);
}

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    char *memory = test_alloc(TEST_DEVICE, 2 * (size_t)BYTES);

    test_fill(q, memory, 2 * (size_t)BYTES, 1);
    OK(MPI_Win_create(memory, BYTES, 1, MPI_INFO_NULL, q->comm, &win));
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    for (int form = TEST_ENQUEUED; form <= TEST_LEGACY; form++) {
        outside_an_epoch(form);
        in_an_epoch(form);
    }
    EXPECT(q, memory, 2 * (size_t)BYTES, 1);
    OK(MPI_Win_free(&win));
    test_queue_destroy(q);
    test_free(memory);
    on_a_plain_communicator();
    return test_finish();
}
