/* Start and end of a test, and the small services that need no stream. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "backend.h"

int test_rank, test_size, test_peer, test_kinds;
bool test_on_cuda;
const struct test_backend *test_backend;
struct test_board *test_board;

static const struct test_backend *choose_backend(void)
{
    const char *name = getenv("TEST_BACKEND");

    if (!name || strcmp(name, "cpu") == 0)
        return &test_backend_cpu;
    if (strcmp(name, "cuda") != 0)
        test_fail(HERE, "TEST_BACKEND is '%s': set it to cpu or cuda", name);
#ifdef MS_HAVE_CUDA
    return &test_backend_cuda;
#else
    test_skip("built without CUDA");
#endif
}

void test_init(void)
{
    MPI_Init(NULL, NULL);
    test_start();
}

void test_start(void)
{
    MPI_Comm_rank(MPI_COMM_WORLD, &test_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &test_size);
    test_peer = test_rank ^ 1;
    test_report_start();

    test_backend = choose_backend();
    if (!test_backend->start())
        test_skip("there is no GPU");
    test_on_cuda = test_backend != &test_backend_cpu;
    test_kinds = test_backend->kinds;
    test_board = (struct test_board *)test_alloc(TEST_PINNED, sizeof *test_board);
    memset(test_board, 0, sizeof *test_board);
}

int test_finish(void)
{
    test_case("MPI_Finalize");
    CHECK_EQ(MPI_Finalize(), MPI_SUCCESS);
    return 0;
}

void test_skip(const char *why)
{
    if (test_rank == 0)
        printf("skipped: %s\n", why);
    MPI_Finalize();
    exit(77);
}

int test_argument(int argc, char **argv, int index, int fallback)
{
    return index < argc ? (int)strtol(argv[index], NULL, 10) : fallback;
}

void test_await_bare(MPI_Request *request)
{
    int done;

    while (MPI_Test(request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done)
        sched_yield();
}

void test_barrier(void)
{
    MPI_Request request;

    PMPI_Ibarrier(MPI_COMM_WORLD, &request);
    test_await_bare(&request);
}

bool test_all_agree(bool claim)
{
    int own = claim, all;
    MPI_Request request;

    BARE(Iallreduce)(&own, &all, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD, &request);
    test_await_bare(&request);
    return all;
}

void test_linger(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
}

uint64_t test_seed(int sequence)
{
    const char *seed = getenv("TEST_SEED");

    return test_hash((seed ? strtoull(seed, NULL, 10) : 1) << 32 | (unsigned)sequence);
}

int test_random(uint64_t *state, int limit)
{
    return (int)(test_hash(++*state) % (unsigned)limit);
}

void test_random_bytes(uint64_t *state, void *host, size_t bytes)
{
    uint64_t key = test_hash(++*state);

    for (size_t at = 0; at < bytes; at += 8) {
        uint64_t word = test_hash(key + at);
        memcpy((char *)host + at, &word, bytes - at < 8 ? bytes - at : 8);
    }
}
