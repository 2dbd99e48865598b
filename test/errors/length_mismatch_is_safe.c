/* A short message leaves the rest of the buffer alone. A long one gives MPI_ERR_TRUNCATE, writes
 * nothing past the buffer and leaves the communicator usable. 2 ranks. */
#include "../lib/harness.h"

enum {
    ROOM = 2 * TEST_LARGE
};

static void transfer(struct test_queue *q, enum test_form form, char *buffer, int sent, int room)
{
    static int seed;
    MPI_Status status;

    seed++;
    if (test_rank == 0) {
        test_produce(q, buffer, sent, seed);
        OK(test_send(q, form, buffer, sent, 5));
        test_sync(q);
        return;
    }

    test_fill(q, buffer, ROOM, 0);
    int err = test_recv(q, form, buffer, room, 5, &status);
    if (form == TEST_ENQUEUED) {
        OK(err);
        err = MPIX_Stream_synchronize(q->stream);
    }
    CHECK_CLASS(err, sent > room ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    if (sent <= room) {
        CHECK_STATUS(&status, 0, 5, sent);
        EXPECT(q, buffer, sent, seed);
    }
    EXPECT_RANGE(q, buffer, sent < room ? sent : room, ROOM, 0);
    test_sync(q);
}

static void cases(struct test_queue *q)
{
    static const struct {
        int sent, room;
    } lengths[] = {
        {TEST_SMALL, 7}, {0, TEST_SMALL},          {TEST_SMALL, 0},
        {7, TEST_SMALL}, {TEST_LARGE, TEST_SMALL}, {TEST_SMALL, TEST_LARGE},
        {TEST_LARGE, 0}, {ROOM, TEST_LARGE + 1},   {TEST_LARGE + 1, ROOM},
    };

    test_return_errors(q->comm);
    for (int kind = 0; kind < test_kinds; kind++) {
        /* Host memory on a plain communicator is the MPI's own business. */
        if (q->plain && (kind == TEST_PAGEABLE || kind == TEST_PINNED))
            continue;

        char *buffer = test_alloc(kind, ROOM);
        for (int form = q->plain ? TEST_LEGACY : TEST_ENQUEUED; form <= TEST_LEGACY; form++) {
            for (int i = 0; i < COUNT_OF(lengths); i++) {
                test_case("%d bytes into %d of %s memory, %s", lengths[i].sent, lengths[i].room,
                          test_kind_names[kind], test_form_names[form]);
                transfer(q, form, buffer, lengths[i].sent, lengths[i].room);
            }
        }
        test_free(buffer);
    }
}

int main(void)
{
    test_init();
    test_on_both_comms(cases);
    return test_finish();
}
