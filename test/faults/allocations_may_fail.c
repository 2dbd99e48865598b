/* On rank 0, each allocation of the library fails once. The call gives MPI_ERR_NO_MEM and a cause,
 * and works when it is made again; or it takes a slower way. Nothing leaks. 2 or more ranks.
 *
 * Argument: the file of failing_memory_start(). */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../lib/harness.h"
#include "failing_memory.h"

enum {
    INTS = TEST_LARGE / 4,
    FEW = 16,
    MANY_REQUESTS = 300
};

static int refusals;

static bool is_refused(int err)
{
    char text[MPI_MAX_ERROR_STRING];
    int length;

    if (!err)
        return false;
    CHECK_CLASS(err, MPI_ERR_NO_MEM);
    MPI_Error_string(err, text, &length);
    CHECK(strstr(text, "mpistream: "));
    CHECK(++refusals < 1000);
    return true;
}

#define RETRY(call)                                                                                \
    do                                                                                             \
        test_case("%s", #call);                                                                    \
    while (is_refused(call))

static MPIX_Stream stream;
static int *host_out, *host_in;

/* Guarded memory and its twin. The harness's own would not survive a failure. */
struct array {
    int *at, *twin;
};

static struct array make_array(const char *kind)
{
    struct array array;
    MPI_Info info;

    MPI_Info_create(&info);
    MPI_Info_set(info, "mpistream_guarded", kind);
    RETRY(MPI_Alloc_mem(4L * INTS * sizeof(int), info, &array.at));
    MPI_Info_free(&info);
    array.twin = (int *)((char *)array.at + MPIX_GUARDED_TWIN);
    return array;
}

static void fill(int *to, int count, int base)
{
    for (int i = 0; i < count; i++)
        to[i] = base + i;
}

static void expect(const int *at, int count, int stride, int base, int step)
{
    OK(MPIX_Stream_synchronize(stream));
    for (int i = 0; i < count; i++)
        CHECK_EQ(at[(size_t)i * stride], base + i * step);
}

static int next_rank(void)
{
    return (test_rank + 1) % test_size;
}

static int previous_rank(void)
{
    return (test_rank + test_size - 1) % test_size;
}

static MPI_Comm make_comms(void)
{
    MPI_Comm comm, other;
    MPI_Request request;

    RETRY(MPIX_Stream_comm_create(MPI_COMM_WORLD, stream, &comm));
    RETRY(MPI_Comm_split(comm, 0, -test_rank, &other));
    MPI_Comm_free(&other);

    MPI_Comm multiplex;
    RETRY(MPIX_Stream_comm_create_multiplex(MPI_COMM_WORLD, 1, &stream, &multiplex));
    RETRY(MPI_Comm_dup(multiplex, &other));
    MPI_Comm_free(&other);
    OK(MPI_Comm_idup(multiplex, &other, &request));
    test_await_bare(&request);
    MPI_Comm_free(&other);
    MPI_Comm_free(&multiplex);
    return comm;
}

/* Every other int, by way of nested constructors. */
static MPI_Datatype make_strided(int count)
{
    MPI_Datatype spaced, halves, type;

    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Type_indexed(2, (int[]){1, count - 2}, (int[]){0, 1}, spaced, &halves);
    MPI_Type_create_struct(2, (int[]){1, 1},
                           (MPI_Aint[]){0, (count - 1) * (MPI_Aint)sizeof(int[2])},
                           (MPI_Datatype[]){halves, MPI_INT}, &type);
    MPI_Type_commit(&type);
    MPI_Type_free(&halves);
    MPI_Type_free(&spaced);
    return type;
}

/* A message to itself, which it can send again should staging fail on the way. */
static void pass_to_self(MPI_Comm comm, struct array out, struct array in, int count)
{
    MPI_Request send, receive;

    fill(out.twin, count, count);
    do {
        RETRY(MPI_Irecv(in.at, count, MPI_INT, test_rank, 0, comm, &receive));
        do
            RETRY(MPI_Isend(out.at, count, MPI_INT, test_rank, 0, comm, &send));
        while (is_refused(MPI_Wait(&send, MPI_STATUS_IGNORE)));
    } while (is_refused(MPI_Wait(&receive, MPI_STATUS_IGNORE)));
    expect(in.twin, count, 1, count, 1);
}

static void pass_messages(MPI_Comm comm, struct array out, struct array in, int count)
{
    MPI_Datatype strided = make_strided(count);
    MPI_Request requests[2];
    MPI_Message message;

    fill(out.twin, 2 * count, test_rank);
    RETRY(MPIX_Irecv_enqueue(in.at, count, MPI_INT, previous_rank(), 0, comm, &requests[0]));
    RETRY(MPIX_Isend_enqueue(out.at, 1, strided, next_rank(), 0, comm, &requests[1]));
    RETRY(MPIX_Waitall_enqueue(2, requests, MPI_STATUSES_IGNORE));
    expect(in.twin, count, 1, previous_rank(), 2);

    RETRY(MPI_Issend(out.at, count, MPI_INT, next_rank(), 1, comm, &requests[0]));
    RETRY(MPI_Mprobe(previous_rank(), 1, comm, &message, MPI_STATUS_IGNORE));
    RETRY(MPI_Imrecv(in.at, 1, strided, &message, &requests[1]));
    RETRY(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    expect(in.twin, count, 2, previous_rank(), 1);

    RETRY(MPI_Recv_init(in.at, count, MPI_INT, previous_rank(), 2, comm, &requests[0]));
    RETRY(MPI_Send_init(out.at, count, MPI_INT, next_rank(), 2, comm, &requests[1]));
    RETRY(MPIX_Startall_enqueue(2, requests));
    RETRY(MPIX_Waitall_enqueue(2, requests, MPI_STATUSES_IGNORE));
    expect(in.twin, count, 1, previous_rank(), 1);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    MPI_Type_free(&strided);
}

/* If the end fails, the group's requests are complete with its error. */
static void pass_in_group(MPI_Comm comm, struct array out, struct array in)
{
    MPI_Request requests[2];
    bool has_failed;

    fill(out.twin, FEW, FEW);
    do {
        RETRY(MPIX_Stream_group_start(stream));
        RETRY(MPIX_Irecv_enqueue(in.at, FEW, MPI_INT, test_rank, 0, comm, &requests[0]));
        RETRY(MPIX_Isend_enqueue(out.at, FEW, MPI_INT, test_rank, 0, comm, &requests[1]));
        has_failed = is_refused(MPIX_Stream_group_end(stream));
        for (int i = 0; i < 2; i++)
            CHECK_EQ(is_refused(MPI_Wait(&requests[i], MPI_STATUS_IGNORE)), has_failed);
    } while (has_failed);
    expect(in.twin, FEW, 1, FEW, 1);
}

/* More than the peer's ring holds, with handles freed early or waited for all at once. */
static void pass_many(MPI_Comm comm, struct array out, struct array in)
{
    MPI_Request requests[MANY_REQUESTS], freed;

    fill(out.twin, INTS, test_rank);
    for (int i = 0; i < MANY_REQUESTS; i++)
        RETRY(MPI_Isend(out.at, TEST_INLINE / 4, MPI_INT, next_rank(), i, comm, &requests[i]));
    RETRY(MPI_Waitall(MANY_REQUESTS, requests, MPI_STATUSES_IGNORE));
    RETRY(MPI_Issend(out.at, FEW, MPI_INT, next_rank(), MANY_REQUESTS, comm, &freed));
    OK(MPI_Request_free(&freed));
    test_barrier();
    for (int i = 0; i <= MANY_REQUESTS; i++)
        RETRY(
            MPI_Recv(in.at, TEST_INLINE / 4, MPI_INT, previous_rank(), i, comm, MPI_STATUS_IGNORE));
    expect(in.twin, TEST_INLINE / 4, 1, previous_rank(), 1);
}

static void add_ints(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

static void run_collectives(MPI_Comm comm, struct array out, struct array in, int count)
{
    const int ranks_sum = test_size * (test_size - 1) / 2;
    MPI_Op op;

    fill(out.twin, count * test_size, test_rank);
    RETRY(MPIX_Allreduce_enqueue(out.at, in.at, count, MPI_INT, MPI_SUM, comm));
    expect(in.twin, count, 1, ranks_sum, test_size);
    RETRY(MPI_Alltoall(out.at, count, MPI_INT, in.at, count, MPI_INT, comm));
    expect(in.twin, count, 1, count * test_rank, 1);

    MPI_Op_create(add_ints, 1, &op);
    RETRY(MPIX_Reduce_scatter_block_enqueue(out.at, in.at, count, MPI_INT, op, comm));
    MPI_Op_free(&op);
    expect(in.twin, count, 1, ranks_sum + test_size * count * test_rank, test_size);

#if MPI_VERSION >= 4
    MPI_Request request;
    RETRY(
        MPI_Allreduce_init(out.at, in.at, count, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, &request));
    RETRY(MPI_Start(&request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    MPI_Request_free(&request);
    expect(in.twin, count, 1, ranks_sum, test_size);
#endif
}

static void use_wire_format(struct array out, struct array in)
{
    MPI_Comm half, inter, comm;
    char path[256];
    MPI_File file;

    fill(out.twin, INTS * test_size, test_rank);
    RETRY(MPI_Alltoall(out.at, INTS, MPI_INT, in.at, INTS, MPI_INT, MPI_COMM_WORLD));
    expect(in.twin, INTS, 1, INTS * test_rank, 1);

    MPI_Comm_split(MPI_COMM_WORLD, test_rank > 0, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, !test_rank, 0, &inter);
    RETRY(MPIX_Stream_comm_create(inter, stream, &comm));
    RETRY(MPIX_Allgather_enqueue(out.at, FEW, MPI_INT, in.at, FEW, MPI_INT, comm));
    expect(in.twin, FEW, 1, !test_rank, 1);
    MPI_Comm_free(&comm);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);

    snprintf(path, sizeof path, "%s/file%d", getenv("TMPDIR"), test_rank);
    RETRY(MPIX_Stream_comm_create(MPI_COMM_SELF, stream, &comm));
    RETRY(MPI_File_open(comm, path, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    RETRY(MPI_File_write_at(file, 0, out.at, FEW, MPI_INT, MPI_STATUS_IGNORE));
    RETRY(MPI_File_read_at(file, 0, in.at, FEW, MPI_INT, MPI_STATUS_IGNORE));
    expect(in.twin, FEW, 1, test_rank, 1);
    MPI_File_close(&file);
    MPI_Comm_free(&comm);
}

static void use_window(MPI_Comm comm, int *exposed, struct array out, struct array in)
{
    MPI_Datatype strided = make_strided(FEW);
    MPI_Win win;

    fill(out.twin, 2 * FEW, test_rank);
    RETRY(MPI_Win_create(exposed, FEW * sizeof(int), sizeof(int), MPI_INFO_NULL, comm, &win));
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    RETRY(MPI_Win_fence(0, win));
    RETRY(MPI_Put(out.at, FEW, MPI_INT, next_rank(), 0, FEW, MPI_INT, win));
    RETRY(MPI_Win_fence(0, win));
    RETRY(MPI_Accumulate(out.at, 1, strided, next_rank(), 0, FEW, MPI_INT, MPI_SUM, win));
    RETRY(MPI_Win_fence(0, win));
    if (comm == MPI_COMM_WORLD)
        RETRY(MPI_Accumulate(out.at, FEW, MPI_INT, next_rank(), 0, FEW, MPI_INT, MPI_SUM, win));
    else
        RETRY(MPIX_Accumulate_enqueue(out.at, FEW, MPI_INT, next_rank(), 0, FEW, MPI_INT, MPI_SUM,
                                      win));
    RETRY(MPI_Win_fence(0, win));
    RETRY(MPI_Get(in.at, FEW, MPI_INT, next_rank(), 0, FEW, MPI_INT, win));
    RETRY(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    expect(in.twin, FEW, 1, 3 * test_rank, 4);
    RETRY(MPI_Win_free(&win));
    MPI_Type_free(&strided);
}

static void use_rarer_calls(MPI_Comm comm, struct array out, struct array in)
{
    MPI_Comm ring;
    MPI_Win win;
    MPI_Info info;
    void *base;
    int bytes;

    fill(out.twin, FEW, test_rank);
    RETRY(MPI_Cart_create(comm, 1, &test_size, (int[]){1}, 0, &ring));
    RETRY(MPI_Neighbor_allgather(out.at, FEW, MPI_INT, in.at, FEW, MPI_INT, ring));
    expect(in.twin, FEW, 1, previous_rank(), 1);
    MPI_Comm_free(&ring);

    RETRY(MPI_Buffer_attach(in.at, TEST_LARGE));
    MPI_Buffer_detach(&base, &bytes);
    CHECK(base == in.at);

    MPI_Info_create(&info);
    MPI_Info_set(info, "mpistream_direct", "true");
    RETRY(MPI_Win_allocate(FEW, 1, info, comm, &base, &win));
    MPI_Info_free(&info);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    RETRY(MPI_Win_free(&win));
    RETRY(MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &win));
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    RETRY(MPI_Win_attach(win, in.at, FEW));
    RETRY(MPI_Win_free(&win));

#ifdef MS_HAVE_PARTITIONED
    MPI_Request requests[2];
    RETRY(
        MPI_Precv_init(in.at, 1, FEW, MPI_INT, next_rank(), 0, comm, MPI_INFO_NULL, &requests[0]));
    RETRY(MPI_Psend_init(out.at, 1, FEW, MPI_INT, previous_rank(), 0, comm, MPI_INFO_NULL,
                         &requests[1]));
    RETRY(MPI_Startall(2, requests));
    RETRY(MPI_Pready(0, requests[1]));
    RETRY(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    expect(in.twin, FEW, 1, next_rank(), 1);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
#endif
}

static void use_everything(void)
{
    struct array out = make_array("true"), in = make_array("true"), exposed = make_array("true");
    struct array hidden_out = make_array("unexportable"), hidden_in = make_array("unexportable");
    struct array on_host = {host_in, host_in};
    MPI_Info info;

    MPI_Info_create(&info);
    MPI_Info_set(info, "type", "cpu");
    RETRY(MPIX_Stream_create(info, &stream));
    MPI_Info_free(&info);

    MPI_Comm comm = make_comms();
    pass_to_self(comm, (struct array){host_out, host_out}, in, INTS);
    pass_to_self(comm, hidden_out, on_host, INTS);
    for (int i = 0; i < 2; i++) {
        pass_messages(comm, out, in, test_lengths[i] / 4);
        pass_messages(comm, hidden_out, hidden_in, test_lengths[i] / 4);
        run_collectives(comm, out, in, test_lengths[i] / 4);
    }
    pass_in_group(comm, out, in);
    pass_many(comm, out, in);
    use_wire_format(out, in);
    use_rarer_calls(comm, out, in);
    use_window(comm, exposed.at, out, in);
    use_window(comm, host_in, out, in);
    use_window(MPI_COMM_WORLD, exposed.at, out, in);

    MPI_Comm_free(&comm);
    MPIX_Stream_free(&stream);
    int *arrays[] = {out.at, in.at, exposed.at, hidden_out.at, hidden_in.at};
    for (int i = 0; i < COUNT_OF(arrays); i++)
        MPI_Free_mem(arrays[i]);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    test_init();
    test_return_errors(MPI_COMM_WORLD);
    host_out = malloc(INTS * sizeof(int));
    host_in = malloc(INTS * sizeof(int));
    if (test_rank == 0)
        failing_memory_start(argv[1]);
    use_everything();
    test_finish();

    CHECK_EQ(failing_memory_leaks(), 0);
    if (test_rank == 0) {
        printf("%d places failed, and %d calls were refused\n", failing_memory_places(), refusals);
        CHECK(refusals > 40);
    }
    return 0;
}
