/* In a program that uses only sessions, a stream communicator takes the tags that its parent does.
 * 2 ranks. */
#include "../lib/harness.h"

#ifdef MS_HAVE_SESSIONS
enum {
    TAG = 100000
};

int main(void)
{
    MPI_Session session;
    MPI_Group group;
    MPI_Comm parent, comm;
    MPI_Info info;
    MPIX_Stream stream;
    int rank, got = -1;

    OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
    OK(MPI_Group_from_session_pset(session, "mpi://WORLD", &group));
    OK(MPI_Comm_create_from_group(group, "tags", MPI_INFO_NULL, MPI_ERRORS_RETURN, &parent));
    OK(MPI_Group_free(&group));
    OK(MPI_Comm_rank(parent, &rank));
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "type", "cpu"));
    OK(MPIX_Stream_create(info, &stream));
    OK(MPI_Info_free(&info));
    OK(MPIX_Stream_comm_create(parent, stream, &comm));

    OK(MPIX_Sendrecv_enqueue(&rank, 1, MPI_INT, 1 - rank, TAG, &got, 1, MPI_INT, 1 - rank, TAG,
                             comm, MPI_STATUS_IGNORE));
    OK(MPIX_Stream_synchronize(stream));
    CHECK_EQ(got, 1 - rank);

    OK(MPI_Comm_free(&comm));
    OK(MPIX_Stream_free(&stream));
    OK(MPI_Comm_free(&parent));
    return MPI_Session_finalize(&session);
}
#else
int main(void)
{
    test_init();
    test_skip("the MPI has no sessions");
}
#endif
