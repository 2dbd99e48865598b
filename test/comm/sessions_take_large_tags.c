/* In a program that uses only sessions, a stream communicator takes the tags that its parent does.
 * With an argument, the world model ends while a receive is enqueued. 2 ranks. */
#include "../lib/harness.h"

#ifdef MS_HAVE_SESSIONS
enum {
    TAG = 100000
};

int main(int argc, char **argv)
{
    bool has_world = test_argument(argc, argv, 1, 0);
    MPI_Request request;
    MPI_Session session;
    MPI_Group group;
    MPI_Comm parent, comm;
    MPI_Info info;
    MPIX_Stream stream;
    int rank, got = -1;

    if (has_world)
        OK(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &rank));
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

    OK(MPIX_Irecv_enqueue(&got, 1, MPI_INT, 1 - rank, TAG, comm, &request));
    if (has_world)
        OK(MPI_Finalize());
    OK(MPIX_Send_enqueue(&rank, 1, MPI_INT, 1 - rank, TAG, comm));
    OK(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE));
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
