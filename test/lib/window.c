/* Windows for tests. */
#include "window.h"

const char *const test_epoch_names[] = {"fence", "post and start", "lock", "lock_all"};

struct test_window test_window_create(struct test_queue *q, enum test_kind kind, size_t bytes,
                                      MPI_Info info)
{
    struct test_window w = {.q = q, .base = test_alloc(kind, bytes), .form = TEST_LEGACY};

    OK(MPI_Win_create(w.base, (MPI_Aint)bytes, 1, info, q->comm, &w.win));
    return w;
}

void test_window_free(struct test_window *w)
{
    test_sync(w->q);
    OK(MPI_Win_free(&w->win));
    CHECK(w->win == MPI_WIN_NULL);
    test_free(w->base);
}

/* The standard's way for an owner to make its window's two copies agree. */
static void lock_own(const struct test_window *w)
{
    OK(MPI_Win_lock(MPI_LOCK_SHARED, test_rank, 0, w->win));
    OK(MPI_Win_unlock(test_rank, w->win));
}

static void post_and_start(const struct test_window *w)
{
    MPI_Group all, peer;

    MPI_Win_get_group(w->win, &all);
    MPI_Group_incl(all, 1, &test_peer, &peer);
    RMA(w->form, Win_post, peer, 0, w->win);
    RMA(w->form, Win_start, peer, 0, w->win);
    MPI_Group_free(&peer);
    MPI_Group_free(&all);
}

void test_epoch_open(const struct test_window *w, enum test_epoch epoch)
{
    if (epoch == TEST_FENCE) {
        RMA(w->form, Win_fence, MPI_MODE_NOPRECEDE, w->win);
        return;
    }
    if (epoch == TEST_PSCW) {
        post_and_start(w);
        return;
    }
    test_sync(w->q);
    lock_own(w);
    test_barrier();
    OK(epoch == TEST_LOCK ? MPI_Win_lock(MPI_LOCK_EXCLUSIVE, test_peer, 0, w->win)
                          : MPI_Win_lock_all(0, w->win));
}

void test_epoch_close(const struct test_window *w, enum test_epoch epoch)
{
    if (epoch == TEST_FENCE) {
        RMA(w->form, Win_fence, MPI_MODE_NOSUCCEED, w->win);
        return;
    }
    if (epoch == TEST_PSCW) {
        RMA(w->form, Win_complete, w->win);
        RMA(w->form, Win_wait, w->win);
        return;
    }
    OK(epoch == TEST_LOCK ? MPI_Win_unlock(test_peer, w->win) : MPI_Win_unlock_all(w->win));
    test_barrier();
    lock_own(w);
}

MPI_Info test_info(const char *key, const char *value)
{
    MPI_Info info;

    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}
