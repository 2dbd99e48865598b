/* A NULL for a call's output, and a copy of a request that has completed, give an error and lose no
 * message. 1 rank. */
#include "../lib/harness.h"

static void refuse_null_statuses(MPI_Comm comm, MPI_Request *request)
{
    int got;

    CHECK_CLASS(MPI_Recv(&got, 1, MPI_INT, 0, 1, comm, NULL), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Probe(0, 1, comm, NULL), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Wait(request, NULL), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Waitall(1, request, NULL), MPI_ERR_ARG);
}

int main(void)
{
    const MPI_Status *volatile ignore = MPI_STATUS_IGNORE;
    int sent = 7, got = 0, number;
    MPI_Request request;
    MPI_Status status;

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    test_return_errors(q->comm);

    test_case("NULL outputs");
    CHECK_CLASS(MPI_Isend(&sent, 1, MPI_INT, 0, 0, q->comm, NULL), MPI_ERR_ARG);
    OK(MPI_Irecv(&got, 1, MPI_INT, 0, 0, q->comm, &request));
    CHECK_CLASS(MPI_Test(&request, NULL, &status), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Waitany(1, &request, NULL, &status), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Waitsome(1, &request, NULL, &number, &status), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Waitsome(1, &request, &number, NULL, &status), MPI_ERR_ARG);
    if (ignore) /* on Open MPI, NULL is MPI_STATUS_IGNORE */
        refuse_null_statuses(q->comm, &request);

    MPI_Request copy = request;
    OK(MPI_Send(&sent, 1, MPI_INT, 0, 0, q->comm));
    OK(MPI_Wait(&request, &status));
    CHECK_EQ(got, sent);

    test_case("a stale request");
    CHECK_CLASS(MPI_Wait(&copy, &status), MPI_ERR_REQUEST);
    test_queue_destroy(q);
    return test_finish();
}
