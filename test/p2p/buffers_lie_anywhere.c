/* A message arrives whole from any address to any other, and nothing beside it is written.
 * 2 ranks. */
#include <string.h>

#include "../lib/harness.h"

enum {
    VECTOR = 16,
    ROOM = TEST_LARGE + 4096
};

static void shift(struct test_queue *q, struct test_pair pair, const char *sent, int from, int to,
                  int bytes)
{
    static char want[ROOM];

    test_case("%d bytes from offset %d to %d", bytes, from, to);
    memset(want, 0, ROOM);
    test_upload(q, pair.in, want, ROOM);
    OK(MPIX_Sendrecv_enqueue(pair.out + from, bytes, MPI_BYTE, test_peer, 0, pair.in + to, bytes,
                             MPI_BYTE, test_peer, 0, q->comm, MPI_STATUS_IGNORE));
    memcpy(want + to, sent + from, bytes);
    EXPECT_SAME(q, pair.in, want, ROOM);
    test_sync(q);
}

int main(void)
{
    /* A put, a copy by one block, and one that many share. */
    static const int lengths[] = {1, 70000, TEST_LARGE};
    static char sent[ROOM];

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, ROOM);
    uint64_t state = test_seed(0);

    test_random_bytes(&state, sent, ROOM);
    test_upload(q, pair.out, sent, ROOM);
    for (int from = 0; from < VECTOR; from++)
        for (int to = 0; to < VECTOR; to++)
            for (int i = 0; i < COUNT_OF(lengths); i++)
                shift(q, pair, sent, from, to + VECTOR * test_random(&state, 8),
                      lengths[i] + test_random(&state, 3000));

    test_pair_free(pair);
    test_queue_destroy(q);
    return test_finish();
}
