/* Many legacy puts and gets of device memory are all done when their epoch ends, however that is
 * done. A put under a lock arrives even without a flush. 2 ranks. */
#include <unistd.h>

#include "../lib/harness.h"

enum {
    WORDS = 1000,
    BYTES = 8 * WORDS
};

static struct test_queue *q;
static char *exposed, *local;
static MPI_Win win;

static void access_all(bool puts)
{
    for (MPI_Aint at = 0; at < BYTES; at += 8)
        OK(puts ? MPI_Put(local + at, 8, MPI_BYTE, test_peer, at, 8, MPI_BYTE, win)
                : MPI_Get(local + at, 8, MPI_BYTE, test_peer, at, 8, MPI_BYTE, win));
}

static void in_fences(enum test_form form)
{
    test_case("puts and gets before a fence that is %s", test_form_names[form]);
    test_fill(q, local, BYTES, 2 * (int)form + test_rank);
    OK(MPI_Win_fence(0, win));
    for (int puts = 1; puts >= 0; puts--) {
        access_all(puts);
        OK((form == TEST_ENQUEUED ? MPIX_Win_fence_enqueue : MPI_Win_fence)(0, win));
        EXPECT(q, puts ? exposed : local, BYTES, 2 * form + (puts ? test_peer : test_rank));
        test_fill(q, local, BYTES, 9);
    }
    OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
}

static void without_flush(void)
{
    static const char mark[8] = "arrived";

    test_case("a put that nobody flushes");
    test_upload(q, local, mark, sizeof mark);
    OK(MPI_Win_lock_all(0, win));
    OK(MPI_Put(local, 8, MPI_BYTE, test_peer, 0, 8, MPI_BYTE, win));
    for (const char *seen = ""; *seen != *mark || seen[6] != mark[6]; usleep(1000)) {
        seen = test_download(q, exposed, sizeof mark);
        test_sync(q);
    }
    OK(MPI_Win_unlock_all(win));
}

int main(void)
{
    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    exposed = test_alloc(TEST_DEVICE, BYTES);
    local = test_alloc(TEST_DEVICE, BYTES);
    OK(MPI_Win_create(exposed, BYTES, 1, MPI_INFO_NULL, q->comm, &win));
    in_fences(TEST_ENQUEUED);
    in_fences(TEST_LEGACY);
    without_flush();
    OK(MPI_Win_free(&win));
    return test_finish();
}
