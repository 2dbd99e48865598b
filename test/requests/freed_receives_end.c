/* MPI_Finalize serves a freed receive whose message is still to come, and gives up those that
 * nothing matches. With an argument, only ranks 0 and 1 have the stream communicator, and if that
 * is 1 they free it. */
#include "../lib/harness.h"

enum {
    LATE,
    NEVER
};

static void post_and_free(MPI_Comm comm, enum test_form form, void *buffer, int bytes, int tag)
{
    MPI_Request request;

    OK((form == TEST_LEGACY ? MPI_Irecv : MPIX_Irecv_enqueue)(buffer, bytes, MPI_BYTE,
                                                              MPI_ANY_SOURCE, tag, comm, &request));
    OK(MPI_Request_free(&request));
}

static char late[MIB];

static void send_late(struct test_queue *q)
{
    if (test_rank) {
        for (int i = 0; i < 20; i++) /* until the receiver is well into MPI_Finalize */
            test_linger();
        late[MIB - 1] = 1;
        OK(MPI_Ssend(late, MIB, MPI_BYTE, 0, LATE, q->comm));
    } else {
        post_and_free(q->comm, TEST_LEGACY, late, MIB, LATE);
    }
}

static void among_some_ranks(bool frees)
{
    MPI_Comm pair;

    OK(MPI_Comm_split(MPI_COMM_WORLD, test_rank < 2 ? 0 : MPI_UNDEFINED, 0, &pair));
    if (pair == MPI_COMM_NULL)
        return;

    struct test_queue *q = test_queue_create(pair);
    send_late(q);
    if (frees) {
        test_queue_destroy(q);
        OK(MPI_Comm_free(&pair));
    }
}

static void among_all_ranks(void)
{
    static char never[TEST_SMALL];
    MPI_Comm half, between;

    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    char *device = test_alloc(TEST_DEVICE, TEST_SMALL);
    OK(MPI_Comm_split(q->comm, test_rank, 0, &half));
    OK(MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, test_peer, 0, &between));

    for (enum test_form form = TEST_ENQUEUED; form <= TEST_LEGACY; form++) {
        post_and_free(q->comm, form, never, TEST_SMALL, NEVER);
        post_and_free(q->comm, form, device, TEST_SMALL, NEVER);
        post_and_free(between, form, never, TEST_SMALL, NEVER);
    }
    test_sync(q);
    test_linger(); /* the progress thread is then polling those that the MPI has */
    send_late(q);
}

int main(int argc, char **argv)
{
    test_init();
    if (argc > 1)
        among_some_ranks(test_argument(argc, argv, 1, 0));
    else
        among_all_ranks();
    return test_finish() || (test_rank < 2 && late[MIB - 1] != 1);
}
