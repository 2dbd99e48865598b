/* MPISTREAM_WORLD and MPISTREAM_WORLD_DIRECT put a stream on MPI_COMM_WORLD and MPI_COMM_SELF.
 * 2 ranks. */
#include <stdlib.h>
#include <string.h>

#include "../lib/harness.h"

static bool is_set(const char *name, const char *value)
{
    const char *actual = getenv(name);

    return actual && strcmp(actual, value) == 0;
}

static bool mode_is(const char *mode)
{
    return is_set("MPISTREAM_WORLD", mode);
}

/* The stream that legacy calls wait for, or a plain queue if they wait for none. */
static struct test_queue *queue_of(MPI_Comm comm)
{
    MPIX_Stream stream;

    if (mode_is("cpu")) {
        MPIX_Comm_get_stream(comm, 0, &stream);
        CHECK(stream != MPIX_STREAM_NULL);
        return test_queue_adopt(NULL, stream);
    }
    if (test_on_cuda && mode_is("legacy"))
        return test_queue_adopt(TEST_CUDA_LEGACY, MPIX_STREAM_NULL);
    if (test_on_cuda && mode_is("per-thread"))
        return test_queue_adopt(TEST_CUDA_PER_THREAD, MPIX_STREAM_NULL);

    struct test_queue *q = test_queue_create(MPI_COMM_NULL);
    q->plain = !(test_on_cuda && mode_is("device"));
    return q;
}

static void steps(const char *name, MPI_Comm comm, enum test_form form)
{
    static int seed;
    struct test_queue *q = queue_of(comm);

    for (int kind = 0; kind <= TEST_PAGEABLE; kind++) {
        for (int i = 0; i < COUNT_OF(test_lengths); i++) {
            struct test_pair pair = test_pair_alloc(kind, test_lengths[i]);

            test_case("%s, %s, %d bytes of %s memory", name, test_form_names[form], pair.bytes,
                      test_kind_names[kind]);
            test_slow(q);
            test_exchange(q, comm, form, pair, ++seed);
            test_slow(q);
            test_allreduce(q, comm, form, pair, ++seed);
            test_sync(q);
            test_pair_free(pair);
        }
    }
    test_queue_destroy(q);
}

/* Rank 1 goes past the library, as a rank that lacks it would. */
static void wire_format(void)
{
    struct test_queue *q = queue_of(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(test_rank ? TEST_PAGEABLE : TEST_DEVICE, TEST_LARGE);
    int count = TEST_LARGE / sizeof(int);

    test_case("a rank that calls the bare MPI");
    test_slow(q);
    test_fill_ints(q, pair.out, count, 1, test_rank + 1);
    if (test_rank == 0) {
        MPI_Send(pair.out, count, MPI_INT, 1, 0, MPI_COMM_WORLD);
        MPI_Allreduce(pair.out, pair.in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    } else {
        BARE(Recv)(pair.in, count, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        EXPECT_INTS(q, pair.in, count, 1, 1);
        test_sync(q);
        BARE(Allreduce)(pair.out, pair.in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    EXPECT_INTS(q, pair.in, count, 1, 3);
    test_queue_destroy(q);
}

int main(void)
{
    bool one_cuda_stream = mode_is("legacy") || mode_is("per-thread");
    bool direct = mode_is("cpu") || is_set("MPISTREAM_WORLD_DIRECT", "1");
    MPI_Comm copy;

    setenv("MPISTREAM_BYPASS", "0", 1); /* as beside a rank that lacks the library */
    test_init();
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    steps("MPI_COMM_WORLD", MPI_COMM_WORLD, TEST_LEGACY);
    steps("MPI_COMM_SELF", MPI_COMM_SELF, TEST_LEGACY);
    steps("a duplicate", copy, TEST_LEGACY);
    if (!direct)
        wire_format();

    if (mode_is("cpu") || (direct && one_cuda_stream && test_on_cuda)) {
        steps("MPI_COMM_WORLD", MPI_COMM_WORLD, TEST_ENQUEUED);
        steps("MPI_COMM_SELF", MPI_COMM_SELF, TEST_ENQUEUED);
    } else if (!direct || !one_cuda_stream) {
        test_case("enqueue calls are refused");
        test_return_errors(MPI_COMM_WORLD);
        CHECK(MPIX_Barrier_enqueue(MPI_COMM_WORLD) != MPI_SUCCESS);
    }
    MPI_Comm_free(&copy);
    return test_finish();
}
