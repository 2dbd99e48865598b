/* On a plain communicator, a reduction of host memory has the MPI's bits, and any other has the
 * same bits whichever rank is late. A nonblocking one is local, and goes on while its rank is in
 * another call. 4 ranks. */
#include <math.h>
#include <string.h>

#include "../lib/summary.h"

enum {
    COUNT = 4,
    MANY = 600 /* more than a rank can be ahead with the bypass */
};

enum placement {
    ALL_HOST,
    MIXED,
    ALL_DEVICE,
    PLACEMENTS
};

enum form {
    BLOCKING,
    SCAN,
    NONBLOCKING,
    FORMS
};

static struct test_queue *q;
static double *device, *host;

/* Their sums depend on the order, and so do their maxima. */
static const double terms[][COUNT] = {
    {1e16, 0.5, -0.0, NAN}, {-1e16, 1e16, 0.0, 1}, {0.5, 0.25, -0.0, 2}, {0.25, -1e16, -0.0, 0}};

/* Neither the late rank nor the broadcasts before may change the result. */
static void reduce(double *at, enum form form, MPI_Op op, int late, double result[COUNT])
{
    MPI_Request requests[3];
    int word = 0;

    test_upload(q, at, terms[test_rank], sizeof *terms);
    test_sync(q);
    OK(MPI_Ibcast(device + COUNT, 1, MPI_DOUBLE, 0, q->comm, &requests[0]));
    if (test_rank == late)
        test_linger();
    requests[1] = MPI_REQUEST_NULL;
    if (form == NONBLOCKING)
        OK(MPI_Iallreduce(MPI_IN_PLACE, at, COUNT, MPI_DOUBLE, op, q->comm, &requests[1]));
    else
        OK((form == SCAN ? MPI_Scan : MPI_Allreduce)(MPI_IN_PLACE, at, COUNT, MPI_DOUBLE, op,
                                                     q->comm));
    OK(MPI_Ibcast(&word, 1, MPI_INT, 0, q->comm, &requests[2]));

    /* The late rank completes them while the others are in a call of the MPI's. */
    if (test_rank == late)
        OK(MPI_Waitall(3, requests, MPI_STATUSES_IGNORE));
    test_barrier();
    OK(MPI_Waitall(3, requests, MPI_STATUSES_IGNORE));

    const void *got = test_download(q, at, sizeof *terms);
    test_sync(q);
    memcpy(result, got, sizeof *terms);
}

static void reduce_in_mpi(enum form form, MPI_Op op, double result[COUNT])
{
    MPI_Request request;

    memcpy(result, terms[test_rank], sizeof *terms);
    if (form == NONBLOCKING) {
        BARE(Iallreduce)(MPI_IN_PLACE, result, COUNT, MPI_DOUBLE, op, q->comm, &request);
        test_await_bare(&request);
    } else {
        (form == SCAN ? BARE(Scan) : BARE(Allreduce))(MPI_IN_PLACE, result, COUNT, MPI_DOUBLE, op,
                                                      q->comm);
    }
}

static void bits_repeat(enum placement placement, enum form form, MPI_Op op)
{
    bool is_on_device = placement == ALL_DEVICE || (placement == MIXED && test_rank % 2);
    double first[COUNT], result[COUNT];

    for (int late = 0; late < test_size; late++) {
        test_case("placement %d, form %d, with rank %d late", placement, form, late);
        reduce(is_on_device ? device : host, form, op, late, result);
        if (!late && placement == ALL_HOST)
            reduce_in_mpi(form, op, first);
        else if (!late)
            memcpy(first, result, sizeof first);
        CHECK(!memcmp((char *)first, (char *)result, sizeof first));
    }
}

static void starts_are_local(void)
{
    static MPI_Request requests[MANY];
    char *many = test_alloc(TEST_DEVICE, (size_t)MANY * TEST_INLINE);
    const int count = TEST_INLINE / sizeof(int);
    int token = 0;

    test_case("many nonblocking collectives before the other ranks' first");
    test_fill_ints(q, many, (size_t)MANY * count, 1, !test_rank);
    if (test_rank)
        OK(MPI_Recv(&token, 1, MPI_INT, 0, 0, q->comm, MPI_STATUS_IGNORE));
    for (int i = 0; i < MANY; i++) {
        char *at = many + (size_t)i * TEST_INLINE;
        OK(i >= 20
               ? MPI_Ibcast(at, count, MPI_INT, 0, q->comm, &requests[i])
               : MPI_Iallreduce(MPI_IN_PLACE, at, count, MPI_INT, MPI_SUM, q->comm, &requests[i]));
    }
    for (int rank = 1; rank < test_size && !test_rank; rank++)
        OK(MPI_Send(&token, 1, MPI_INT, rank, 0, q->comm));
    OK(MPI_Waitall(MANY, requests, MPI_STATUSES_IGNORE));
    EXPECT_INTS(q, many, (size_t)MANY * count, 1, 1);
    test_sync(q);
}

int main(void)
{
    summary_init(MPI_THREAD_SINGLE);
    q = test_queue_create_plain();
    device = (double *)test_alloc(TEST_DEVICE, sizeof terms);
    host = (double *)test_alloc(TEST_PAGEABLE, sizeof terms);
    starts_are_local();
    for (int i = 0; i < PLACEMENTS * FORMS * 2; i++)
        bits_repeat(i / 2 / FORMS, i / 2 % FORMS, i % 2 ? MPI_MAX : MPI_SUM);
    test_queue_destroy(q);

    summary_finish();
    CHECK(summary_bypassed("MPI_Allreduce") > 0 && summary_bypassed("MPI_Iallreduce") > 0);
    CHECK_EQ(summary_staged("MPI_Allreduce"), sizeof *terms * (test_rank % 2) * 2 * test_size * 2);
    return 0;
}
