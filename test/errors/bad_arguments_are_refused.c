/* A bad argument gives the standard's error class and a message that names it, and the
 * communicator goes on working. */
#include <string.h>

#include "../lib/harness.h"

#define CHECK_MENTIONS(err, text) check_mentions(HERE, err, text)

static struct test_queue *q;
static char *out, *in;

static void check_mentions(const char *file, int line, int err, const char *text)
{
    char message[MPI_MAX_ERROR_STRING];
    int length;

    MPI_Error_string(err, message, &length);
    if (!strstr(message, text))
        test_fail(file, line, "'%s' is missing from the message '%s'", text, message);
}

static void point_to_point(const char *what, int count, MPI_Datatype type, int rank, int tag,
                           MPI_Comm comm, int class)
{
    MPI_Request request;

    test_case("point-to-point with a bad %s", what);
    CHECK_CLASS(MPIX_Send_enqueue(out, count, type, rank, tag, comm), class);
    CHECK_CLASS(MPIX_Isend_enqueue(out, count, type, rank, tag, comm, &request), class);
    CHECK_CLASS(MPIX_Recv_enqueue(in, count, type, rank, tag, comm, MPI_STATUS_IGNORE), class);
    CHECK_CLASS(MPIX_Irecv_enqueue(in, count, type, rank, tag, comm, &request), class);
    CHECK_CLASS(MPIX_Sendrecv_enqueue(out, 1, MPI_INT, 0, 0, in, count, type, rank, tag, comm,
                                      MPI_STATUS_IGNORE),
                class);
    CHECK_CLASS(MPI_Send(out, count, type, rank, tag, comm), class);
    CHECK_CLASS(MPI_Irecv(in, count, type, rank, tag, comm, &request), class);
}

static void wildcards_in_sends(void)
{
    test_case("wildcards in a send");
    CHECK_CLASS(MPIX_Send_enqueue(out, 1, MPI_INT, MPI_ANY_SOURCE, 0, q->comm), MPI_ERR_RANK);
    CHECK_CLASS(MPIX_Send_enqueue(out, 1, MPI_INT, 0, MPI_ANY_TAG, q->comm), MPI_ERR_TAG);
}

static void collectives(void)
{
    MPI_Comm comm = q->comm;

    test_case("collectives");
    CHECK_CLASS(MPIX_Allreduce_enqueue(out, in, -1, MPI_INT, MPI_SUM, comm), MPI_ERR_COUNT);
    CHECK_CLASS(MPIX_Allreduce_enqueue(out, in, 1, MPI_INT, MPI_OP_NULL, comm), MPI_ERR_OP);
    CHECK_CLASS(MPIX_Allreduce_enqueue(out, in, 1, MPI_DOUBLE, MPI_BAND, comm), MPI_ERR_OP);
    CHECK_CLASS(MPIX_Bcast_enqueue(in, 1, MPI_DATATYPE_NULL, 0, comm), MPI_ERR_TYPE);
    CHECK_CLASS(MPIX_Bcast_enqueue(in, 1, MPI_INT, test_size, comm), MPI_ERR_ROOT);
    CHECK_CLASS(MPI_Reduce(out, in, 1, MPI_INT, MPI_SUM, test_size, comm), MPI_ERR_ROOT);
}

static void streams(void)
{
    MPIX_Stream stream = test_stream_create(q->native), stale = stream;

    test_case("enqueue calls without a stream");
    CHECK(MPIX_Send_enqueue(out, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD) != MPI_SUCCESS);
    CHECK(MPIX_Allreduce_enqueue(out, in, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF) != MPI_SUCCESS);

    test_case("a stream handle that has been freed");
    OK(MPIX_Stream_free(&stream));
    CHECK(stream == MPIX_STREAM_NULL);
    CHECK(MPIX_Stream_synchronize(stale) != MPI_SUCCESS);
    CHECK(MPIX_Stream_free(&stale) != MPI_SUCCESS);
}

static int create_stream(const char *type, const char *value)
{
    MPIX_Stream stream;
    MPI_Info info;

    test_case("a stream of type '%s' and value '%s'", type, value ? value : "(none)");
    MPI_Info_create(&info);
    MPI_Info_set(info, "type", type);
    if (value)
        MPI_Info_set(info, "value", value);
    int err = MPIX_Stream_create(info, &stream);
    MPI_Info_free(&info);
    return err;
}

static void info_values(void)
{
    static const char *const malformed[] = {"stream", "000", "00", "[9]", "[8", "[8]00", "[x]"};

    CHECK_CLASS(create_stream("abacus", NULL), MPI_ERR_INFO_VALUE);
    if (!test_on_cuda)
        return;
    CHECK(create_stream("cudaStream_t", NULL) != MPI_SUCCESS);
    for (int i = 0; i < COUNT_OF(malformed); i++)
        CHECK_CLASS(create_stream("cudaStream_t", malformed[i]), MPI_ERR_INFO_VALUE);
}

static void messages(void)
{
    int err = create_stream("abacus", NULL);

    CHECK_MENTIONS(err, "cudaStream_t");
    CHECK_MENTIONS(err, "cpu");
    test_case("messages give the bad value");
    CHECK_MENTIONS(MPIX_Send_enqueue(out, 1, MPI_INT, 7777, 0, q->comm), "7777");
    CHECK_MENTIONS(MPIX_Send_enqueue(out, -6666, MPI_INT, 0, 0, q->comm), "-6666");
    CHECK_MENTIONS(MPIX_Send_enqueue(out, 1, MPI_INT, 0, -5555, q->comm), "-5555");
}

int main(void)
{
    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);
    out = pair.out;
    in = pair.in;

    test_return_errors(q->comm);
    point_to_point("rank", 1, MPI_INT, test_size, 0, q->comm, MPI_ERR_RANK);
    point_to_point("negative rank", 1, MPI_INT, -77, 0, q->comm, MPI_ERR_RANK);
    point_to_point("count", -1, MPI_INT, 0, 0, q->comm, MPI_ERR_COUNT);
    point_to_point("tag", 1, MPI_INT, 0, -77, q->comm, MPI_ERR_TAG);
    point_to_point("datatype", 1, MPI_DATATYPE_NULL, 0, 0, q->comm, MPI_ERR_TYPE);
    point_to_point("communicator", 1, MPI_INT, 0, 0, MPI_COMM_NULL, MPI_ERR_COMM);
    wildcards_in_sends();
    collectives();
    streams();
    info_values();

    test_case("the communicator afterwards");
    test_exchange(q, q->comm, TEST_ENQUEUED, pair, 0);
    test_allreduce(q, q->comm, TEST_ENQUEUED, pair, 1);
    test_sync(q);
    messages();
    test_queue_destroy(q);
    return test_finish();
}
