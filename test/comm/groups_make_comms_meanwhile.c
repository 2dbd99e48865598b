/* Communicators can be made from a session's groups while the progress thread drives the MPI. */
#include <stdio.h>

#include "../lib/harness.h"

int main(void)
{
    test_init();
#ifdef MS_HAVE_SESSIONS
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);
    MPI_Session session;
    MPI_Group group;

    OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session));
    OK(MPI_Group_from_session_pset(session, "mpi://WORLD", &group));
    test_hold(q);
    test_allreduce(q, q->comm, TEST_ENQUEUED, pair, 1);
    for (int i = 0; i < 40; i++) {
        MPI_Comm comm;
        char tag[16];

        snprintf(tag, sizeof tag, "%d", i);
        OK(MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm));
        OK(MPI_Comm_free(&comm));
    }
    test_release();
    test_queue_destroy(q);
    OK(MPI_Group_free(&group));
    OK(MPI_Session_finalize(&session));
    return test_finish();
#else
    test_skip("this MPI has no sessions");
#endif
}
