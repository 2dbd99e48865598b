/* MPI_Finalize serves a freed receive whose message is still to come, and gives up those that
 * nothing matches. 2 ranks. */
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

int main(void)
{
    static char late[MIB], never[TEST_SMALL];
    MPI_Comm half, between;

    test_init();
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

    if (test_rank) {
        test_linger();
        late[MIB - 1] = 1;
        OK(MPI_Ssend(late, MIB, MPI_BYTE, 0, LATE, q->comm));
    } else {
        post_and_free(q->comm, TEST_LEGACY, late, MIB, LATE);
    }
    return test_finish() || late[MIB - 1] != 1;
}
