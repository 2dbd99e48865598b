/* MPIX_Comm_describe gives the route that the last large message took, and refuses bad input. */
#include <stdlib.h>
#include <string.h>

#include "../lib/harness.h"

/* An absent key reads as an empty string. */
static void expect_key(MPI_Comm comm, int rank, const char *key, const char *wanted)
{
    char value[MPI_MAX_INFO_VAL + 1] = "";
    MPI_Info info;
    int found;

    OK(MPIX_Comm_describe(comm, rank, &info));
    MPI_Info_get(info, key, MPI_MAX_INFO_VAL, value, &found);
    MPI_Info_free(&info);
    if (strcmp(value, wanted) != 0)
        test_fail(HERE, "%s is \"%s\", not \"%s\"", key, value, wanted);
}

static void expect_route(struct test_queue *q, enum test_kind kind, const char *wanted)
{
    struct test_pair pair = test_pair_alloc(kind, TEST_LARGE);

    test_case("the route of %s memory", test_kind_names[kind]);
    test_exchange(q, q->comm, TEST_ENQUEUED, pair, (int)kind);
    test_sync(q);
    expect_key(q->comm, test_peer, "route", wanted);
    test_pair_free(pair);
}

static void check_refusals(MPI_Comm comm)
{
    MPI_Info info;

    test_case("bad arguments");
    test_return_errors(comm);
    CHECK_CLASS(MPIX_Comm_describe(comm, test_size, &info), MPI_ERR_RANK);
    CHECK_CLASS(MPIX_Comm_describe(comm, MPI_ANY_SOURCE, &info), MPI_ERR_RANK);
    CHECK_CLASS(MPIX_Comm_describe(comm, 0, NULL), MPI_ERR_ARG);
    CHECK_CLASS(MPIX_Comm_describe(MPI_COMM_WORLD, 0, &info), MPI_ERR_COMM);
    CHECK_CLASS(MPIX_Comm_describe(MPI_COMM_NULL, MPI_PROC_NULL, &info), MPI_ERR_COMM);
}

int main(void)
{
    test_init();
    bool near = !getenv("MPISTREAM_PRETEND_NODES");
    bool maps = near && !getenv("TEST_REFUSE");
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);

    expect_key(MPI_COMM_WORLD, MPI_PROC_NULL, "version", PACKAGE_VERSION);
    expect_key(MPI_COMM_WORLD, MPI_PROC_NULL, "MPISTREAM_PRETEND_NODES", near ? "" : "0,1");
    expect_key(q->comm, MPI_PROC_NULL, "route", "");
    expect_key(q->comm, test_peer, "transport", near ? "shared memory" : "MPI");
    expect_key(q->comm, test_peer, "route", near ? "untried" : "host");
    expect_route(q, TEST_DEVICE, maps ? "direct" : "host");
    expect_route(q, TEST_POOL, maps ? "relayed" : "host");
    expect_route(q, TEST_PAGEABLE, "host");
    check_refusals(q->comm);

    test_queue_destroy(q);
    return test_finish();
}
