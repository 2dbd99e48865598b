/* Each mistake with a matched request gets its error class, and leaves the request usable. */
#include "rounds.h"

static char *out, *in;

static void make_exchange(struct batch *batch, int sent, int room)
{
    batch->count = 2;
    OK(MPI_Send_init(out, sent, MPI_BYTE, test_peer, 0, q->comm, batch->requests));
    OK(MPI_Recv_init(in, room, MPI_BYTE, test_peer, 0, q->comm, &batch->requests[1]));
}

static void check_exchange(struct batch *batch, enum way way)
{
    static int seed;

    test_fill(q, out, 8, ++seed);
    run_round(batch, way);
    EXPECT(q, in, 8, seed);
    CHECK_EQ(kernel_error(), 0);
}

static void in_the_match(void)
{
    struct batch batch = {0};
    MPI_Request other;
    MPIX_Prequest handle;

    test_case("the match");
    make_exchange(&batch, 8, 8);
    CHECK_CLASS(MPIX_Matchall(-1, batch.requests), MPI_ERR_COUNT);
    CHECK_CLASS(MPIX_Matchall(1, NULL), MPI_ERR_ARG);
    CHECK_CLASS(MPIX_Matchall(2, (MPI_Request[]){*batch.requests, *batch.requests}),
                MPI_ERR_REQUEST);
    CHECK_CLASS(MPIX_Prequest_create(*batch.requests, MPI_INFO_NULL, &handle), MPI_ERR_REQUEST);
    OK(MPI_Send_init(out, 8, MPI_BYTE, test_peer, 0, MPI_COMM_WORLD, &other));
    CHECK_CLASS(MPIX_Matchall(2, (MPI_Request[]){*batch.requests, other}), MPI_ERR_REQUEST);
    OK(MPI_Request_free(&other));
    start_round(&batch, ON_HOST);
    CHECK_CLASS(MPIX_Matchall(2, batch.requests), MPI_ERR_REQUEST);
    end_round(&batch, ON_HOST);

    match(&batch, true);
    CHECK_CLASS(MPIX_Matchall(2, batch.requests), MPI_ERR_REQUEST);
    CHECK_CLASS(MPIX_Prequest_create(*batch.requests, MPI_INFO_NULL, NULL), MPI_ERR_ARG);
    OK(MPIX_Stream_group_start(q->stream));
    CHECK_CLASS(MPIX_Startall_enqueue(2, batch.requests), MPI_ERR_REQUEST);
    OK(MPIX_Stream_group_end(q->stream));
    check_exchange(&batch, ON_STREAM);
    handle = *batch.handles;
    free_batch(&batch);
    CHECK_CLASS(MPIX_Prequest_free(&handle), MPI_ERR_REQUEST);
}

/* The pair that fits is matched all the same. */
static void lengths_differ(void)
{
    struct batch batch = {0};
    MPIX_Prequest handle;

    test_case("a receive that is too short");
    make_exchange(&batch, 8, test_rank ? 4 : 8);
    CHECK_CLASS(MPIX_Matchall(2, batch.requests), MPI_ERR_TRUNCATE);
    CHECK_CLASS(MPIX_Prequest_create(batch.requests[test_rank], MPI_INFO_NULL, &handle),
                MPI_ERR_REQUEST);
    OK(MPIX_Prequest_create(batch.requests[!test_rank], MPI_INFO_NULL, &batch.handles[!test_rank]));
    free_batch(&batch);
}

static void what_kernels_do_not_take(void)
{
    struct batch batch = {.count = 2};
    MPI_Datatype spaced;
    MPIX_Prequest handle;

    test_case("gaps, and a buffered send");
    OK(MPI_Type_vector(2, 4, 8, MPI_BYTE, &spaced));
    OK(MPI_Type_commit(&spaced));
    OK(MPI_Bsend_init(out, 8, MPI_BYTE, test_peer, 0, q->comm, batch.requests));
    OK(MPI_Recv_init(in, 1, spaced, test_peer, 0, q->comm, &batch.requests[1]));
    match(&batch, false);
    CHECK_CLASS(MPIX_Prequest_create(batch.requests[0], MPI_INFO_NULL, &handle), MPI_ERR_REQUEST);
    CHECK_CLASS(MPIX_Prequest_create(batch.requests[1], MPI_INFO_NULL, &handle), MPI_ERR_TYPE);
    free_batch(&batch);
    OK(MPI_Type_free(&spaced));
}

static void in_a_kernel(void)
{
    struct batch batch = {0};

    test_case("a kernel's calls");
    make_exchange(&batch, 8, 8);
    match(&batch, true);
    log_begin();
    end_round(&batch, IN_KERNEL);
    CHECK_EQ(kernel_error(), 0);
    launch((struct calls){READY, {*batch.handles}, .partitions = 1});
    CHECK_EQ(kernel_error(), MPI_ERR_REQUEST);
    start_round(&batch, IN_KERNEL);
    launch((struct calls){START, {batch.handles[1]}, .count = 1});
    CHECK_EQ(kernel_error(), MPI_ERR_REQUEST);
    end_round(&batch, IN_KERNEL);
    check_exchange(&batch, IN_KERNEL);
    free_batch(&batch);
    log_end();
    CHECK_EQ(log_count("no partitioned send"), 1);
    CHECK_EQ(log_count("call MPIX_Pwait first"), 1);
}

#ifdef MS_HAVE_PARTITIONED
static void with_partitions(void)
{
    struct batch batch = {.count = 2};

    test_case("partitions");
    OK(MPI_Psend_init(out, 2, 4, MPI_BYTE, test_peer, 0, q->comm, MPI_INFO_NULL, batch.requests));
    OK(MPI_Precv_init(in, 2, 4, MPI_BYTE, test_peer, 0, q->comm, MPI_INFO_NULL,
                      &batch.requests[1]));
    match(&batch, true);
    log_begin();
    launch((struct calls){READY, {*batch.handles}, .partitions = 1});
    CHECK_EQ(kernel_error(), MPI_ERR_REQUEST);
    test_fill(q, out, 8, 1);
    start_round(&batch, ON_STREAM);
    launch((struct calls){READY, {*batch.handles}, .first = 2, .partitions = 1});
    CHECK_EQ(kernel_error(), MPI_ERR_ARG);
    OK(MPI_Pready_range(0, 1, *batch.requests));
    CHECK_CLASS(MPI_Pready(1, *batch.requests), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Cancel(&batch.requests[1]), MPI_ERR_REQUEST);
    end_round(&batch, ON_STREAM);
    EXPECT(q, in, 8, 1);
    free_batch(&batch);
    log_end();
}
#endif

int main(void)
{
    rounds_init();
    test_return_errors(MPI_COMM_WORLD);
    test_return_errors(q->comm);
    out = test_alloc(TEST_DEVICE, 16);
    in = test_alloc(TEST_DEVICE, 16);
    in_the_match();
    lengths_differ();
    what_kernels_do_not_take();
    in_a_kernel();
#ifdef MS_HAVE_PARTITIONED
    with_partitions();
#endif
    rounds_finish();
    return 0;
}
